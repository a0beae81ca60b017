"""Judges a GPU's Xids by NVIDIA's classes, and the fatal errors of its node's NVLink switches."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from fleetmark.orchestrator.analysis.acceptance.findings import Verdict
from fleetmark.orchestrator.analysis.health.faults import HealthFault, Source, Step
from fleetmark.orchestrator.analysis.health.state import DeviceHealth
from fleetmark.orchestrator.model.health import HARMLESS_XIDS

NEEDS_RESET = {46, 48, 62, 64, 74, 95, 110, 119, 120, 136, 140, 143, 155, 156, 158}
NEEDS_REBOOT = {79}
GRAVE = NEEDS_RESET | NEEDS_REBOOT
# Any other Xid warns. The health tools disagree on 63, 94 and 109, and 144 to 150 are grave only
# if the kernel log calls them fatal.
MEANINGS = {
    48: "a double-bit ECC error",
    63: "memory was taken out of use",
    64: "memory could not be taken out of use",
    79: "fallen off the bus",
    94: "a contained memory error",
    95: "an uncontained memory error",
    109: "a context switch timed out",
    **dict.fromkeys([119, 120], "a GSP error"),
    **dict.fromkeys([74, *range(144, 151)], "an NVLink error"),
}


class Seen(NamedTuple):
    """How often and when one error came."""

    times: float
    case: str | None = None  # the first that it came during
    is_past: bool = False


def faults(pool: Sequence[DeviceHealth]) -> Iterator[HealthFault]:
    """Yield each error once for each device. One that is only in the log may predate a reset, and warns."""
    for device in pool:
        # Most are both in the log and live.
        xids, fatal = _new(device, "logged_xid") | _new(device, "xid"), _new(device, "fatal_xid")
        for xid, seen in xids.items():
            if xid not in HARMLESS_XIDS:
                yield _xid_fault(device, xid, seen, is_grave=xid in GRAVE or xid in fatal)
        past = {xid: seen for xid, seen in _past(device, "logged_xid").items() if xid in GRAVE}
        for xid, seen in (past | _past(device, "fatal_xid")).items():
            if xid not in xids:
                yield _xid_fault(device, xid, seen, is_grave=True)
        for sxid, seen in (_past(device, "fatal_sxid") | _new(device, "fatal_sxid")).items():
            subject = f"SXid {sxid} (a fatal error of one of the node's NVLink switches)"
            yield _fault(device, "sxid", subject, seen, Step.CHECK_SWITCHES, is_grave=True)


def _new(device: DeviceHealth, signal: str) -> dict[int, Seen]:
    """Count the errors that came during the runs, by their number."""
    found: dict[int, Seen] = {}
    for event in device.events.get(signal, ()):
        if event.part:
            first = found.get(int(event.part), Seen(0, event.case if event.growth else None))
            found[int(event.part)] = first._replace(times=first.times + (event.growth or 1))
    return found


def _past(device: DeviceHealth, signal: str) -> dict[int, Seen]:
    """Count all the errors of the kernel log, by their number."""
    logged = device.parts.get(signal, {})
    return {int(part): Seen(float(times), is_past=True) for part, times in logged.items()}


def _xid_fault(device: DeviceHealth, xid: int, seen: Seen, is_grave: bool) -> HealthFault:
    meaning = f" ({MEANINGS[xid]})" if xid in MEANINGS else ""
    step = Step.REBOOT if xid in NEEDS_REBOOT else Step.RESET
    return _fault(device, "xid", f"Xid {xid}{meaning}", seen, step if is_grave else Step.WATCH, is_grave)


def _fault(
    device: DeviceHealth, signal: str, subject: str, seen: Seen, step: Step, is_grave: bool
) -> HealthFault:
    when = " earlier in the kernel log, perhaps before a reset" if seen.is_past else ""
    return HealthFault(
        verdict=Verdict.FAIL if is_grave and not seen.is_past else Verdict.WARN,
        device_id=device.device_id,
        case=seen.case,
        signal=signal,
        subject=subject + when,
        value=seen.times,
        limit=0,
        source=Source.NVIDIA if is_grave else Source.FLEETMARK,
        step=step,
    )

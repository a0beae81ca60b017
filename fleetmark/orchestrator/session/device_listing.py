"""Lists the devices and judges them at rest, for `fleetmark devices`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from fleetmark.orchestrator.analysis.acceptance.findings import Verdict
from fleetmark.orchestrator.analysis.health import fleet_health
from fleetmark.orchestrator.analysis.health.state import DeviceHealth, Row
from fleetmark.orchestrator.model.device import DeviceInfo
from fleetmark.orchestrator.model.flags import Effect, Flag
from fleetmark.orchestrator.model.health import HealthReading
from fleetmark.orchestrator.model.options import RunOptions
from fleetmark.orchestrator.node.checks.monitoring import Check, State
from fleetmark.orchestrator.session import cluster
from fleetmark.orchestrator.session.signals import Signals
from fleetmark.orchestrator.store.schema import DEVICES


@dataclass(frozen=True)
class ListedState:
    """One device, and what its check and its health signals say."""

    device: DeviceInfo
    state: State
    findings: list[str]
    unchecked: list[str]  # the signals that could not be read


@dataclass(frozen=True)
class Listing:
    """What `devices` prints, as plain data that a job can send back in JSON."""

    rows: list[dict[str, Any]]  # the columns of devices.parquet, with `state`, `findings` and `unchecked`
    notes: list[str]

    @property
    def has_findings(self) -> bool:
        return any(row["state"] in ("unhealthy", "lost", "unsupported") for row in self.rows)


def list_devices(options: RunOptions) -> Listing:
    """Join the cluster or start a private Ray, and check the selected devices."""
    with cluster.connect(options, Signals()) as connected:
        checks = connected.check(options.selection)
    listed, notes = judge_at_rest(checks)
    rows = [
        {name: getattr(one.device, name) for name in DEVICES.names}
        | {"state": one.state, "findings": one.findings, "unchecked": one.unchecked}
        for one in listed
    ]
    return Listing(rows, notes)


def judge_at_rest(checks: Sequence[tuple[DeviceInfo, Check]]) -> tuple[list[ListedState], list[str]]:
    """Return each device's state, and the notes on the pools."""
    health = fleet_health.judge(_health_of(device, check) for device, check in checks)
    listed = []
    for device, check in checks:
        faults = [fault for fault in health.faults[device.device_id] if fault.same_as not in check.flags]
        faults.sort(key=lambda fault: fault.verdict.order)
        is_faulty = any(flag.effect is Effect.FAILS for flag in check.flags) or any(
            fault.verdict == Verdict.FAIL for fault in faults
        )
        # A power limit is judged against the pool.
        findings = [text for text in check.findings if text != check.flags.get(Flag.POWER_LIMITED)]
        findings += filter(None, [*(fault.finding().text() for fault in faults), device.torch_problem])
        state = check.state
        if state != "lost" and (is_faulty or device.torch_problem):
            state = "unhealthy" if is_faulty else "unsupported"
        listed.append(
            ListedState(
                device,
                state,
                findings,
                sorted(health.devices[device.device_id].unchecked),
            )
        )
    return listed, health.notes


def _health_of(device: DeviceInfo, check: Check) -> DeviceHealth:
    health = DeviceHealth(device.device_id, device, power_limit_w=device.power_limit_w)
    if check.health:
        health.add_run(map(_as_row, check.health))
    return health


def _as_row(reading: HealthReading) -> Row:
    cells = {name: getattr(reading, name) for name in Row._fields}
    cells["read_at"] = round(reading.read_at.timestamp() * 1e6)
    return Row(**cells)

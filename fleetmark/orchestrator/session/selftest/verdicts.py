"""Judges what the selftest saw. A test passes only on evidence: a case that did not run fails it."""

import functools
from collections.abc import Callable

from fleetmark.orchestrator.model.flags import Flag
from fleetmark.orchestrator.model.formatting import count, status_name
from fleetmark.orchestrator.model.measurement import Measurement
from fleetmark.orchestrator.model.status import GOOD_STATUSES, Status
from fleetmark.orchestrator.node.checks.telemetry import Sensor, settled_median
from fleetmark.orchestrator.node.competitor import EXCLUSIVE_MODE
from fleetmark.orchestrator.session.selftest.evidence import Evidence, SelftestResult, SelftestVerdict
from fleetmark.workloads.catalogue import BUILT_IN

CLOCK_TOLERANCE = 0.02  # about what separates healthy GPUs of one model
MIN_UTILIZATION_RISE = 30  # percentage points, where the two probes should differ by over 90
MIN_POWER_RISE = 1.1  # a loaded GPU draws at least twice its idle power

Outcome = tuple[SelftestVerdict, str]


class _NotMeasured(Exception):
    """A case that a test rests on gave no figure."""


def judge(evidence: Evidence) -> list[SelftestResult]:
    """Return the result of each test on one device."""
    return [SelftestResult(evidence.device.device_id, name, *_outcome(name, evidence)) for name in TESTS]


def _outcome(test: str, evidence: Evidence) -> Outcome:
    if evidence.device.kind == "cpu" and test in GPU_ONLY:
        return "skipped", "Only for GPUs."
    try:
        return TESTS[test](evidence)
    except _NotMeasured as problem:
        return "fail", str(problem)


def _uuid(evidence: Evidence) -> Outcome:
    """Test that every case ran on the GPU that it was meant for."""
    unconfirmed = next((row for row in evidence.measurements if _lacks_uuid(row)), None)
    if unconfirmed and unconfirmed.status == Status.OK:
        return "fail", "libcuda.so.1 could not be loaded, so nothing confirms which GPU a case used."
    if unconfirmed:
        return "fail", _describe_failure(unconfirmed)
    return "pass", "In every case, CUDA showed this GPU and no other."


def _lacks_uuid(row: Measurement) -> bool:
    return row.status != Status.UNSUPPORTED and not row.uuid_confirmed


def _clock(probe: str, other_clock: str, evidence: Evidence) -> Outcome:
    """Test that event timing agrees with another clock."""
    if evidence.last_of(probe).status == Status.UNSUPPORTED:
        return "skipped", evidence.last_of(probe).message or ""
    ratio = _measured(evidence, probe).metrics["ratio"]
    detail = (
        f"Event timing differs from {other_clock} by {ratio - 1:+.2%}; the limit is {CLOCK_TOLERANCE:.0%}."
    )
    return "pass" if abs(ratio - 1) <= CLOCK_TOLERANCE else "fail", detail


def _verifies(workload: str, evidence: Evidence) -> Outcome:
    """Test that a built-in workload passes its own verification."""
    if not (rows := evidence.all_of(workload)):
        return "fail", f"No case of {workload} ran."
    if failed := next((row for row in rows if row.status not in GOOD_STATUSES), None):
        return "fail", _describe_failure(failed)
    measured = [row for row in rows if row.status == Status.OK]
    if not measured:
        return "skipped", rows[0].message or ""
    implementations = " and ".join(sorted({str(row.implementation) for row in measured}))
    detail = f"{len(measured)} of {count(len(rows), 'case')} verified, with {implementations}."
    if len(measured) < len(rows):
        detail += " The rest are unsupported."
    if measured[0].group_size == 1:
        detail += " In a group of one, no data crosses a link."
    return "pass", detail


def _wrong_result(evidence: Evidence) -> Outcome:
    """Test that a planted wrong result is caught."""
    row = evidence.last_of("planted_wrong_result")
    if row.status == Status.WRONG_RESULT:
        return "pass", f"A deliberately wrong matrix product was caught. {row.message}"
    return (
        "fail",
        "A deliberately wrong matrix product was accepted."
        if row.status == Status.OK
        else _describe_failure(row),
    )


def _competitor(evidence: Evidence) -> Outcome:
    """Test that a planted process is seen, and that none is seen without it."""
    alone = _measured(evidence, "steady_load")
    if problem := evidence.competitor_problem:
        return "skipped" if problem == EXCLUSIVE_MODE else "fail", problem
    if Flag.CONTENDED in alone.warnings:
        # Other programs on a CPU are normal. On a GPU they spoil every figure, or else the alarm is false.
        detail = f"Another program was seen on the device before the test started its own. {alone.message}"
        return "skipped" if evidence.device.kind == "cpu" else "fail", detail
    shared = _measured(evidence, "beside_competitor")
    if Flag.CONTENDED not in shared.warnings:
        return "fail", "Another process used the device during a case, and was not detected."
    return "pass", f"A second process, started on purpose, was detected. {shared.message}"


def _nvml_load(evidence: Evidence) -> Outcome:
    """Test that utilisation and power rise under load."""
    if evidence.device.parent_id:
        return "skipped", "NVML reads the whole card, and not a MIG slice."
    idle, loaded = _measured(evidence, "mostly_host"), _measured(evidence, "steady_load")
    has_risen, details = [], []
    before, after = (_reading(evidence, row, "utilization") for row in (idle, loaded))
    if before is not None and after is not None:
        has_risen.append(after >= before + MIN_UTILIZATION_RISE)
        details.append(f"utilisation went from {before:.0f}% to {after:.0f}%")
    before, after = (_reading(evidence, row, "power_w") for row in (idle, loaded))
    if before is not None and after is not None:
        has_risen.append(after > before * MIN_POWER_RISE)
        details.append(f"power went from {before:.0f} W to {after:.0f} W")
    if not details:
        return "skipped", "NVML gives neither utilisation nor power for this GPU."
    return "pass" if all(has_risen) else "fail", f"Under load, {' and '.join(details)}."


def _reading(evidence: Evidence, row: Measurement, name: Sensor) -> float | None:
    """Return the median of NVML's readings in an attempt, without those that average over its start."""
    attempt = (row.case_id, row.attempt)
    return settled_median((p for p in evidence.telemetry if (p.case_id, p.attempt) == attempt), name)


def _host_bound(evidence: Evidence) -> Outcome:
    """Test that only work which leaves the GPU idle is flagged host_bound."""
    if Flag.HOST_BOUND not in _measured(evidence, "mostly_host").warnings:
        return "fail", "Work that leaves the GPU idle was not seen to be limited by the host."
    if Flag.HOST_BOUND in (loaded := _measured(evidence, "steady_load")).warnings:
        return (
            "fail",
            f"Matrix products that fill the GPU were taken to be limited by the host. {loaded.message}",
        )
    if loaded.gpu_busy_share is None:
        return "fail", "Nothing showed how much of the time the GPU worked on matrix products."
    return "pass", "Work that is limited by the host was told apart from work that fills the GPU."


def _collective(evidence: Evidence) -> Outcome:
    """Test that a collective runs."""
    if evidence.last_of("all_reduce").status == Status.UNSUPPORTED:
        return "skipped", evidence.last_of("all_reduce").message or ""
    row = _measured(evidence, "all_reduce")
    library = f"NCCL {row.nccl_version}" if row.nccl_version else "Gloo"
    if row.group_size == 1:
        return "pass", f"all_reduce ran on {library} in a group of one, which uses no link."
    transport = f", over {row.nccl_transport}" if row.nccl_transport else ""
    return "pass", f"all_reduce ran on {library} between {row.group_size} devices{transport}."


def _measured(evidence: Evidence, workload: str) -> Measurement:
    """Return the last measurement of a workload. Raises _NotMeasured if it has no value."""
    row = evidence.last_of(workload)
    if row.status != Status.OK:
        raise _NotMeasured(_describe_failure(row))
    return row


def _describe_failure(row: Measurement) -> str:
    return f"{row.case} gave no result ({status_name(row.status)}): {row.message}"


TESTS: dict[str, Callable[[Evidence], Outcome]] = {
    "uuid": _uuid,
    "wall_clock": functools.partial(_clock, "beside_wall_clock", "the wall clock"),
    "do_bench": functools.partial(_clock, "beside_do_bench", "Triton's do_bench"),
    **{f"verify_{name}": functools.partial(_verifies, name) for name in BUILT_IN},
    "wrong_result": _wrong_result,
    "competitor": _competitor,
    "nvml_load": _nvml_load,
    "host_bound": _host_bound,
    "collective": _collective,
}
GPU_ONLY = ("uuid", "wall_clock", "do_bench", "nvml_load", "host_bound")

"""Judges the devices whose faults come and go. A re-test may pass, and jobs still meet the bad spells."""

from collections import Counter
from collections.abc import Iterator

from fleetmark.orchestrator.analysis.acceptance.findings import Finding, KeepsRelapsing, SlowAtTimes, Verdict
from fleetmark.orchestrator.analysis.acceptance.fleet_results import FleetResults

# One is bad luck or a repair, and two are a repair that took two tries.
MIN_RELAPSES = 3
# Where every device has some, this many times the others' mean is no chance.
MIN_TIMES_USUAL = 5
# A card that is slow in a third of its attempts gets through so many runs of three cases 3% of the time.
CLEAN_RUNS = 3


def findings(fleet: FleetResults) -> Iterator[Finding]:
    """Yield the failures that one pass can't clear, and the devices that keep passing re-tests."""
    slow_now = set(fleet.judged.loc[fleet.judged["is_certain"], "device_id"])
    for name, case, runs in fleet.record.recent_nights.intermittent():
        if runs < CLEAN_RUNS and name not in slow_now:
            yield SlowAtTimes(
                verdict=Verdict.FAIL, device_id=name, case=case, clean_runs=runs, needed_runs=CLEAN_RUNS
            )
    yield from _relapsing(fleet)


def _relapsing(fleet: FleetResults) -> Iterator[Finding]:
    """Yield each device that has passed a re-test far more often than the rest of its pool."""
    counts = fleet.record.recent_nights.passed_retests().to_dict()
    sizes, totals = Counter[str](), Counter[str]()
    for name, device in fleet.devices.items():
        sizes[device.pool] += 1
        totals[device.pool] += counts.get(name, 0)
    for name, device in fleet.devices.items():
        if (times := counts.get(name, 0)) >= MIN_RELAPSES:
            usual = (totals[device.pool] - times) / max(sizes[device.pool] - 1, 1)
            if times >= MIN_TIMES_USUAL * usual:
                yield KeepsRelapsing(verdict=Verdict.WARN, device_id=name, times=times)

"""What `--dry-run` prints."""

from collections import Counter
from collections.abc import Sequence

from fleetmark.orchestrator.model.case import Case
from fleetmark.orchestrator.model.device import Fleet
from fleetmark.orchestrator.report.grid import Grid
from fleetmark.orchestrator.report.result import Message, Result
from fleetmark.orchestrator.report.terminal import progress

COLUMNS = ("pool", "devices", "case", "case_id", "min_time", "time_budget", "timeout", "duration")


def result(fleet: Fleet, cases: Sequence[Case]) -> Result:
    """Return the cases, and the pools that would run each of them."""
    pools = Counter(device.pool for device in fleet.devices)
    rows = [
        {"pool": pool, "devices": size, "case": case.label, "case_id": case.case_id} | vars(case.limits)
        for pool, size in sorted(pools.items())
        for case in cases
        if case.is_for(pool)
    ]
    sizes = [[[pool], [f"{size:,}"]] for pool, size in sorted(pools.items())]
    tables = [
        Grid([["case"]], [[[case.label]] for case in cases], has_rules=False),
        Grid([["pool"], ["devices"]], sizes, figures_from=1, has_rules=False),
    ]
    messages = [
        f"Warning: {device.device_id} can't be measured. {device.fault}"
        for device in fleet.devices
        if device.fault
    ]
    messages.append(f"Would run {progress.plan_summary(fleet.devices, cases)}. Nothing was measured.")
    return Result(parts=[tables, *map(Message, messages)], rows=rows, columns=COLUMNS)

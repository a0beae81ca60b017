"""Brings the faults that the health signals show into the verdicts."""

from collections.abc import Iterator

from fleetmark.orchestrator.analysis.acceptance.findings import Finding
from fleetmark.orchestrator.analysis.acceptance.fleet_results import FleetResults


def findings(fleet: FleetResults) -> Iterator[Finding]:
    """Yield each fault, unless one of the device's measurements has a flag that says the same."""
    if not fleet.health.faults:
        return
    flags = fleet.record.standing_flags
    flagged = set(zip(fleet.record.rows.loc[flags.index, "stored_id"], flags, strict=True))
    for device_id, faults in fleet.health.faults.items():
        yield from (fault for fault in faults if (device_id, fault.same_as) not in flagged)

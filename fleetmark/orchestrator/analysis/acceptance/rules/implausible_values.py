"""Fails a device for a time or a speed of 0 or less."""

from collections.abc import Iterator

from fleetmark.orchestrator.analysis.acceptance.findings import Finding, ImplausibleValue, Verdict
from fleetmark.orchestrator.analysis.acceptance.fleet_results import FleetResults
from fleetmark.orchestrator.model.status import Status


def findings(fleet: FleetResults) -> Iterator[Finding]:
    """Yield each such value of any run."""
    rows = fleet.record.rows
    for row in rows[(rows["status"] == Status.OK) & ~rows["plausible"]].itertuples():
        yield ImplausibleValue(
            verdict=Verdict.FAIL, device_id=row.device_id, case=row.case, value=row.value, unit=row.unit
        )

"""Warns of a device that has only a contended figure of some case."""

from collections.abc import Iterator

from fleetmark.orchestrator.analysis.acceptance.findings import Finding, OnlyContended, Verdict
from fleetmark.orchestrator.analysis.acceptance.fleet_results import FleetResults


def findings(fleet: FleetResults) -> Iterator[Finding]:
    """Yield the first such case of each device."""
    figures = fleet.record.plausible_figures
    for row in figures[figures["displaced"]].drop_duplicates("device_id").itertuples():
        yield OnlyContended(verdict=Verdict.WARN, device_id=row.device_id, case=row.case)

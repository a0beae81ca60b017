"""Keeps a fleet from passing when a slot is empty, or GPUs were expected and never came."""

from collections.abc import Iterator

from fleetmark.orchestrator.analysis.acceptance.findings import Finding, GpusNeverCame, MissingGpu, Verdict
from fleetmark.orchestrator.analysis.acceptance.fleet_results import FleetResults


def findings(fleet: FleetResults) -> Iterator[Finding]:
    """Yield a finding for each missing GPU, and one for all that never came."""
    for absence in fleet.absences:
        yield MissingGpu(
            verdict=Verdict.NOT_MEASURED,
            device_id=absence.card.device_id,
            location=absence.location,
            temporary_id=absence.temporary_id,
            stand_in=absence.card.replaced_by,
        )
    if count := sum(run.missing_gpus for run in fleet.record.slots.short_runs):
        yield GpusNeverCame(verdict=Verdict.NOT_MEASURED, count=count)

"""Warns of a device whose memory was mostly not tested."""

from collections.abc import Iterator

from fleetmark.orchestrator.analysis.acceptance.findings import Finding, LittleMemoryTested, Verdict
from fleetmark.orchestrator.analysis.acceptance.fleet_results import FleetResults

# Under this share, a faulty cell is more likely missed than found.
MIN_COVERED_SHARE = 0.5


def findings(fleet: FleetResults) -> Iterator[Finding]:
    """Yield each memory test that was to take all the memory it could, and got little."""
    figures = fleet.record.plausible_figures
    tests = fleet.record.extend(figures[figures["case"] == "memory_test"], metrics=["covered_share"])
    for row in tests[tests["covered_share"] < MIN_COVERED_SHARE].itertuples():
        yield LittleMemoryTested(
            verdict=Verdict.WARN, device_id=row.device_id, case=row.case, share=row.covered_share
        )

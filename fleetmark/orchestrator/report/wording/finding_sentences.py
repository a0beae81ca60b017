"""A finding holds its own words."""

from fleetmark.orchestrator.analysis.acceptance.findings import Finding


def word(finding: Finding) -> Finding:
    return finding

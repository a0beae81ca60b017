"""Gives the numbers behind a finding, for the columns `measured_value`, `required_value` and `unit`."""

from typing import NamedTuple

from fleetmark.orchestrator.analysis.acceptance import findings as kinds
from fleetmark.orchestrator.analysis.acceptance.rules import (
    few_leaders,
    one_way_copies,
    published_figures,
    reference_run,
)
from fleetmark.orchestrator.analysis.health.faults import HealthFault


class Figures(NamedTuple):
    """What was measured and what was required, in one unit."""

    measured: float | None = None
    required: float | None = None
    unit: str | None = None


def figures_of(finding: kinds.Finding) -> Figures:
    """Return a finding's numbers. A kind that has none, such as a crash, gets empty ones."""
    match finding:
        case kinds.SharedCause(example=example):
            return figures_of(example)
        case kinds.BeyondLimit():
            return Figures(finding.value, finding.limit, finding.unit)
        case kinds.SlowDevice() | reference_run.SlowerThanReference():
            return Figures(finding.value, finding.bar, finding.unit)
        case published_figures.UnderPublished():
            return Figures(finding.rate, finding.required, finding.unit)
        case one_way_copies.OneWayCopy():
            return Figures(finding.rate, finding.required, "GB/s")
        case published_figures.OverDatasheet():
            return Figures(finding.rate, finding.peak, finding.unit)
        case few_leaders.BehindLeaders() | few_leaders.TooFast():
            return Figures(finding.value, None, finding.unit)
        case kinds.ImplausibleValue() | reference_run.FasterThanReference():
            return Figures(finding.value, None, finding.unit)
        case HealthFault(value=int() | float() as value, limit=int() | float() as limit):
            return Figures(value, limit, finding.unit or None)
        case kinds.TooFewDevices():
            return Figures(finding.present, finding.required, "devices")
        case kinds.Sagged():
            return Figures(100 * finding.ratio, finding.min_ratio and 100 * finding.min_ratio, "%")
        case kinds.Dipped():
            return Figures(100 * finding.ratio, None, "%")
        case kinds.PairFinding(fault=None, bus_gigabytes=size):
            if size:
                return Figures(size / finding.seconds, size / finding.proof, "GB/s")
            return Figures(finding.seconds, finding.proof, "s")
    return Figures()

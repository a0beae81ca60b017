"""Runs each analysis that the report shows, once."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from fleetmark.orchestrator.analysis.acceptance.assessment import Assessment, check
from fleetmark.orchestrator.analysis.acceptance.fleet_results import FleetResults
from fleetmark.orchestrator.analysis.compare import caveats, comparison
from fleetmark.orchestrator.analysis.evidence.counting import Evidence
from fleetmark.orchestrator.analysis.evidence.presence import by_night
from fleetmark.orchestrator.analysis.history import trends
from fleetmark.orchestrator.analysis.history.records import History
from fleetmark.orchestrator.analysis.procurement.costs import Costs, Demand, cost
from fleetmark.orchestrator.analysis.procurement.delivery import deliveries
from fleetmark.orchestrator.analysis.procurement.ranking import Ranking, RankOptions, rank
from fleetmark.orchestrator.inputs.criteria import Criterion
from fleetmark.orchestrator.model.nights import is_dated_import
from fleetmark.orchestrator.model.run import Run
from fleetmark.orchestrator.report.finding_groups import FindingGroup, groups_of


@dataclass(frozen=True, kw_only=True)
class Analyses:
    """What `compare`, `rank`, `cost`, `check` and `history` say of the same runs."""

    cases: Sequence[str]  # the --case patterns
    evidence: Evidence  # of the chosen cases
    compared: comparison.Comparison
    caveats: list[caveats.Caveat]
    ranking: Ranking
    costs: Costs | None  # None without prices
    assessment: Assessment  # of all the cases, as `check` gives it
    chosen_fleet: FleetResults  # of the chosen cases, for the charts
    groups: list[FindingGroup]
    history: History | None  # None unless some device was measured in two dated runs

    @property
    def has_several_pools(self) -> bool:
        return len(self.ranking.rows) > 1


def analyse(
    evidence: Evidence,
    options: RankOptions,
    demand: Demand,
    *,
    criteria: Sequence[Criterion],
    reference: Evidence | None,
    baseline: str | None,
    cases: Sequence[str],
) -> Analyses:
    """Analyse the evidence. `cases` are the --case patterns that it was chosen by."""
    runs = evidence.runs
    compared = comparison.with_peak_shares(comparison.of_evidence(evidence, baseline), runs)
    delivered = deliveries(compared, evidence)
    # Leaving out a case must not turn a device that fails it into one that passes.
    assessment = check(Evidence.of(evidence.measurements, runs) if cases else evidence, criteria, reference)
    of_chosen = check(evidence) if cases else assessment
    costs = None
    if options.prices:
        costs = cost(compared, evidence, options, demand, of_chosen.rejected_ids, delivered)
    return Analyses(
        cases=cases,
        evidence=evidence,
        compared=compared,
        caveats=caveats.of_comparison(compared, runs),
        ranking=rank(compared, evidence, options, delivered),
        costs=costs,
        assessment=assessment,
        chosen_fleet=of_chosen.fleet,
        groups=groups_of(assessment),
        history=_history(runs, cases),
    )


def _history(runs: Sequence[Run], cases: Sequence[str]) -> History | None:
    dated = by_night([run for run in runs if not run.is_imported or is_dated_import(run)])
    # Runs under different labels are there to be compared, and are no series of nights.
    if max(Counter(run.label for run in dated).values(), default=0) < 2:
        return None
    history = trends.of_runs(runs, cases, with_curves=True)
    return history if history.curves else None

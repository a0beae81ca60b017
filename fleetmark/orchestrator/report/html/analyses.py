"""Runs each analysis that the report shows, once."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import timedelta

from fleetmark.orchestrator.analysis.acceptance.assessment import Assessment, check
from fleetmark.orchestrator.analysis.acceptance.fleet_results import FleetResults
from fleetmark.orchestrator.analysis.compare import caveats, comparison
from fleetmark.orchestrator.analysis.history import trends
from fleetmark.orchestrator.analysis.history.records import History
from fleetmark.orchestrator.analysis.procurement.costs import Costs, cost
from fleetmark.orchestrator.analysis.procurement.delivery import deliveries
from fleetmark.orchestrator.analysis.procurement.offers import Demand
from fleetmark.orchestrator.analysis.procurement.ranking import Ranking, RankOptions, rank
from fleetmark.orchestrator.analysis.record.record import Record
from fleetmark.orchestrator.inputs.criteria import Criterion
from fleetmark.orchestrator.report.finding_groups import FindingGroup, groups_of


@dataclass(frozen=True, kw_only=True)
class Analyses:
    """What `compare`, `rank`, `cost`, `check` and `history` say of the same runs."""

    cases: Sequence[str]  # the --case patterns
    record: Record  # of the chosen cases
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
        return len(self.ranking.pools) > 1


def analyse(
    record: Record,
    options: RankOptions,
    demand: Demand,
    *,
    criteria: Sequence[Criterion],
    reference: Record | None,
    baseline: str | None,
    max_age: timedelta,
) -> Analyses:
    """Analyse the record."""
    cases, compared = record.cases, comparison.compare(record, baseline)
    delivered = deliveries(compared, record)
    # Leaving out a case must not turn a device that fails it into one that passes.
    assessment = check(replace(record, cases=()) if cases else record, criteria, reference, max_age)
    of_chosen = check(record) if cases else assessment
    costs = None
    if options.prices:
        costs = cost(compared, record, options, demand, of_chosen.rejected_ids, delivered)
    return Analyses(
        cases=cases,
        record=record,
        compared=compared,
        caveats=caveats.of_comparison(compared, record),
        ranking=rank(compared, record, options, delivered),
        costs=costs,
        assessment=assessment,
        chosen_fleet=of_chosen.fleet,
        groups=groups_of(assessment),
        history=_history(record),
    )


def _history(record: Record) -> History | None:
    dated = [night.run for night in record.reduced.nights if night.is_dated]
    # Runs under different labels are there to be compared, and are no series of nights.
    if max(Counter(run.label for run in dated).values(), default=0) < 2:
        return None
    history = trends.of_record(record, with_curves=True)
    return history if history.curves else None

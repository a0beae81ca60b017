"""Says which pool to pay for, and how sure that is."""

import enum
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from fleetmark.orchestrator.analysis.compare.comparison import Comparison
from fleetmark.orchestrator.analysis.compare.pool_result import PoolResult
from fleetmark.orchestrator.analysis.procurement import delivery, imported_figures, pricing
from fleetmark.orchestrator.analysis.procurement.race import Race
from fleetmark.orchestrator.analysis.procurement.scores import Exclusion, Lacking, Scores
from fleetmark.orchestrator.analysis.record.record import Record
from fleetmark.orchestrator.inputs.prices.price import Price
from fleetmark.orchestrator.inputs.weights import Weight
from fleetmark.orchestrator.model.errors import InputError
from fleetmark.orchestrator.model.flags import Flag


@dataclass(frozen=True)
class RankOptions:
    """What the buyer pays and cares about."""

    prices: Sequence[Price] | None = None
    weights: Sequence[Weight] = ()
    per_kwh: float = 0.0  # the price of electricity, for purchases
    equivalent_to: int = 100  # devices of the baseline
    file_warnings: Sequence[str] = ()  # what the readers of the prices and the weights left out
    with_imported: bool = False  # whether imported figures are ranked beside measured ones

    @property
    def currency(self) -> str:
        return next((price.currency for price in self.prices or () if price.currency), "$")


@dataclass(frozen=True, kw_only=True)
class PoolRank:
    """One pool's place in the ranking. docs/decisions.md describes the figures."""

    pool: str
    baseline: str
    devices: int
    failed_cases: list[PoolResult]  # those that one of its devices failed or lacks
    imported: bool = False  # whether figures of it were measured elsewhere
    disqualified_by: Mapping[Lacking, list[str]] = field(default_factory=dict)  # the labels, by reason
    rank: int | None = None  # None without a score, or without a price beside pools that have one
    score: float | None = None
    cases: int | None = None  # that count in the score
    delivered_share: float | None = (
        None  # of what it would deliver if all its devices were like its better ones
    )
    thinnest: delivery.Delivery | None = None  # of the cases that count, the one that the fewest devices have
    doubted: int = 0  # the most devices that were too fast to believe in any of them
    is_contended: bool = False  # whether other programs disturbed a figure that counts
    price_per_hour: float | None = None
    score_per_dollar: float | None = None
    break_even_price: float | None = None
    power_w: float | None = None
    score_per_watt: float | None = None
    equivalent_devices: float | None = None
    chance_best: float | None = None

    @property
    def conditional(self) -> bool:
        return bool(self.failed_cases)

    @property
    def disqualified(self) -> bool:
        return bool(self.disqualified_by)


class Conclusion(enum.Enum):
    """What the ranking comes to."""

    NO_COMMON_CASE = enum.auto()
    BASELINE_NOT_MEASURED = enum.auto()
    ONLY_ONE_POOL = enum.auto()
    TIE = enum.auto()
    FASTEST = enum.auto()  # no pool has a price
    BEST_VALUE = enum.auto()


@dataclass(frozen=True, kw_only=True)
class Ranking:
    """The pools, the best first, with all that qualifies their order."""

    rows: list[PoolRank]
    conclusion: Conclusion
    options: RankOptions
    left_out: dict[Exclusion, list[str]]  # the labels of the cases that don't count for every ranked pool
    unranked_imports: Sequence[str] = ()  # the pools whose imported figures were set aside
    lead: float | None = None  # the first pool's merit over the second's
    lead_by_workload: dict[str, float] = field(default_factory=dict)  # the same, in each workload alone
    # The pool that comes first once a workload is dropped, by workload. Empty if there is only one.
    winner_without: dict[str, str] = field(default_factory=dict)
    prices: pricing.PoolPrices = field(default_factory=pricing.PoolPrices)

    @property
    def has_findings(self) -> bool:
        """Say whether no pool has a rank, only one of several has a price, or a rank is conditional."""
        ranked, scored = (sum(bool(row.rank) for row in self.rows), sum(bool(row.score) for row in self.rows))
        return not ranked or ranked == 1 < scored or any(row.conditional for row in self.rows)


def rank(
    comparison: Comparison,
    record: Record,
    options: RankOptions,
    delivered: list[delivery.Delivery] | None = None,
) -> Ranking:
    """Rank the pools by what they deliver for the money, or by that alone if none has a price.

    `delivered` has the comparison's deliveries, if the caller has already worked them out.
    """
    found = delivery.deliveries(comparison, record) if delivered is None else delivered
    imported = list(dict.fromkeys(one.result.pool for one in found if imported_figures.is_imported(one)))
    measured = [one for one in found if not imported_figures.is_imported(one)]
    is_mixed = bool(imported) and any(one.result.devices for one in measured)
    if is_mixed:
        found = imported_figures.beside_measured(found) if options.with_imported else measured
    scores = Scores(found, options.weights)
    pools = list(dict.fromkeys(row.pool for row in comparison.rows))
    rows = {pool: _unranked(pool, comparison, scores, pool in imported) for pool in pools}
    ranking = Ranking(
        rows=list(rows.values()),
        conclusion=Conclusion.NO_COMMON_CASE,
        options=options,
        left_out=scores.left_out(),
        unranked_imports=imported if is_mixed and not options.with_imported else (),
    )
    if not scores.pools:
        return ranking
    baseline = comparison.rows[0].baseline
    # The scores are taken through the pool that has the most cases, so that they agree with the ranks.
    anchor = max(scores.pools, key=lambda pool: (len(scores.case_weights(pool, pool)), pool == baseline))
    comparable = [pool for pool in scores.pools if scores.case_weights(pool, anchor)]
    if not comparable or (len(comparable) == 1 and len(scores.pools) > 1):
        return ranking
    if baseline not in scores.deliveries or not scores.case_weights(anchor, baseline):
        if baseline not in ranking.unranked_imports:
            return replace(ranking, conclusion=Conclusion.BASELINE_NOT_MEASURED)
        baseline = anchor
        rows = {pool: replace(row, baseline=baseline) for pool, row in rows.items()}

    for pool in comparable:
        rows[pool] = _scored(rows[pool], scores, anchor, scores.speedup(anchor, baseline), options)
    prices = pricing.PoolPrices()
    if options.prices is not None:
        watts = {pool: row.power_w for pool, row in rows.items()}
        prices = pricing.price_pools(pricing.describe_pools(record, watts), options.prices, options.per_kwh)
        if len(comparable) > 1:
            _refuse_open_winner(prices, scores, comparable)
    # An unpriced pool can't win on price. Without prices, speed alone decides.
    costs = {pool: prices.per_hour[pool] for pool in comparable if pool in prices.per_hour}
    race = Race(scores, costs or dict.fromkeys(comparable, 1.0))
    places, chances, best = race.places(), race.chances_of_best(), race.best()
    for pool, row in rows.items():
        price = prices.per_hour.get(pool)
        rows[pool] = replace(
            row,
            rank=places.get(pool),
            price_per_hour=price,
            score_per_dollar=row.score / price if price and row.score else None,
            break_even_price=_known(scores.speedup(pool, best) * costs[best])
            if costs and row.score
            else None,
            chance_best=chances.get(pool),
        )
    best_first = sorted(rows.values(), key=lambda row: (row.rank or math.inf, -(row.score or 0)))
    ranked = [row for row in best_first if row.rank]
    return replace(
        ranking,
        rows=best_first,
        conclusion=_conclusion(ranked),
        lead=_known(race.merit(ranked[0].pool, ranked[1].pool)) if len(ranked) > 1 else None,
        lead_by_workload=race.merits_by_workload(ranked[0].pool, ranked[1].pool) if len(ranked) > 1 else {},
        winner_without=race.winners_without_each_workload(),
        prices=prices,
    )


def _refuse_open_winner(prices: pricing.PoolPrices, scores: Scores, pools: list[str]) -> None:
    """Refuse prices of which none applies, or in which a doubt could decide which pool is first."""
    costs = {pool: prices.per_hour[pool] for pool in pools if pool in prices.per_hour}
    prices.refuse_doubts(
        lambda pool, price: (
            pool in pools and (not price or Race(scores, {pool: price} | costs).best() == pool)
        )
    )
    if not costs:
        raise InputError(
            f"The prices have none for {' or '.join(pools)}. Add them, or omit --prices to rank by speed."
        )


def _known(number: float) -> float | None:
    return None if math.isnan(number) else number


def _unranked(pool: str, comparison: Comparison, scores: Scores, imported: bool) -> PoolRank:
    results = [row for row in comparison.rows if row.pool == pool]
    return PoolRank(
        pool=pool,
        baseline=results[0].baseline,
        devices=max(result.devices for result in results),
        failed_cases=[result for result in results if result.devices_failed],
        imported=imported,
        disqualified_by=scores.disqualified.get(pool, {}),
    )


def _scored(
    row: PoolRank, scores: Scores, anchor: str, anchor_score: float, options: RankOptions
) -> PoolRank:
    """Add the score, and the figures that are averaged as it is."""
    weights, cases = scores.case_weights(row.pool, anchor), scores.deliveries[row.pool]
    score = scores.speedup(row.pool, anchor) * anchor_score
    power = _known(
        math.prod((cases[case].result.power_w or math.nan) ** share for case, share in weights.items())
    )
    return replace(
        row,
        is_contended=any(Flag.CONTENDED in cases[case].result.warnings for case in weights),
        score=score,
        cases=len(weights),
        thinnest=min((cases[case] for case in weights), key=lambda one: len(one.speeds)),
        doubted=max(cases[case].doubted for case in weights),
        delivered_share=math.prod(
            min(1, cases[case].speed / cases[case].good_speed) ** share for case, share in weights.items()
        ),
        power_w=power,
        score_per_watt=score / power if power else None,
        equivalent_devices=options.equivalent_to / score,
    )


def _conclusion(ranked: list[PoolRank]) -> Conclusion:
    if len(ranked) == 1:
        return Conclusion.ONLY_ONE_POOL
    if ranked[1].rank == 1:
        return Conclusion.TIE
    return Conclusion.BEST_VALUE if ranked[0].price_per_hour else Conclusion.FASTEST

"""Says which pool and offer to pay for, and how sure that is."""

import enum
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from fleetmark.orchestrator.analysis.compare.case_facts import is_imported
from fleetmark.orchestrator.analysis.compare.comparison import Comparison
from fleetmark.orchestrator.analysis.compare.pool_result import PoolResult
from fleetmark.orchestrator.analysis.procurement import delivery, pricing, works
from fleetmark.orchestrator.analysis.procurement.offers import Deal, Offer
from fleetmark.orchestrator.analysis.procurement.race import Doubt, Entry, Payback, Race, first_of_each_pool
from fleetmark.orchestrator.analysis.procurement.scores import Exclusion, Lacking, Scores
from fleetmark.orchestrator.analysis.record.record import Record
from fleetmark.orchestrator.inputs.prices.price import Price
from fleetmark.orchestrator.inputs.weights import Weight
from fleetmark.orchestrator.model.errors import InputError
from fleetmark.orchestrator.model.flags import Flag
from fleetmark.orchestrator.model.status import Status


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
    """The place in the ranking of one pool under one offer. docs/decisions.md describes the figures."""

    pool: str
    baseline: str
    devices: int
    memory_gb: int | None
    failed_cases: list[PoolResult]  # those that one of its devices failed or lacks
    imported: bool = False  # whether figures of it were measured elsewhere
    disqualified_by: Mapping[Lacking, list[str]] = field(default_factory=dict)  # the labels, by reason
    offer: str | None = None
    rank: int | None = None  # None without a score, or without a price beside pools that have one
    score: float | None = None
    deals: Sequence[Deal] = ()  # for each piece of work that counts in the score
    # Of what it would deliver if all its devices were like its better ones.
    delivered_share: float | None = None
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
    payback: Payback | None = None
    has_choices: bool = False  # whether some work was measured at several settings

    @property
    def cases(self) -> int | None:
        return len(self.deals) or None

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
    """The pools under each of their offers, the best first, with all that qualifies their order."""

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
    doubts: Sequence[Doubt] = ()
    too_small: Sequence[Offer] = ()  # the offers that hold no system of some work

    @cached_property
    def pools(self) -> list[PoolRank]:
        """Return each pool's best row."""
        return first_of_each_pool(self.rows)

    @property
    def has_findings(self) -> bool:
        """Say whether no pool has a rank, only one of several has a price, or a rank is conditional."""
        ranked, scored = sum(bool(row.rank) for row in self.pools), sum(bool(row.score) for row in self.pools)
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
    imported = list(dict.fromkeys(one.result.pool for one in found if is_imported(one.result)))
    measured = [one for one in found if not is_imported(one.result)]
    omits_imports = (
        bool(imported) and not options.with_imported and any(one.result.devices for one in measured)
    )
    ways = works.options_of(measured if omits_imports else found)
    if options.prices is not None:
        works.refuse_unclear_sizes(ways)
    scores = Scores(ways, options.weights, record.cases, options.prices is not None)
    described = pricing.describe_pools(record, (row.pool for row in comparison.rows))
    rows = {
        pool: _unranked(pool, comparison, scores, pool in imported, described[pool].memory_gb)
        for pool in described
    }
    ranking = Ranking(
        rows=list(rows.values()),
        conclusion=Conclusion.NO_COMMON_CASE,
        options=options,
        left_out=scores.left_out(),
        unranked_imports=imported if omits_imports else (),
    )
    if not scores.pools:
        return ranking
    baseline = comparison.rows[0].baseline
    # The scores are taken through the pool that has the most work, so that they agree with the ranks.
    anchor = max(scores.pools, key=lambda pool: (len(scores.weights(pool, pool)), pool == baseline))
    comparable = [pool for pool in scores.pools if scores.weights(pool, anchor)]
    if not comparable or (len(comparable) == 1 and len(scores.pools) > 1):
        return ranking
    if baseline not in scores.best or not scores.weights(anchor, baseline):
        if baseline not in ranking.unranked_imports:
            return replace(ranking, conclusion=Conclusion.BASELINE_NOT_MEASURED)
        baseline = anchor
        rows = {pool: replace(row, baseline=baseline) for pool, row in rows.items()}

    fastest = {pool: _entry(pool, None, scores) for pool in (*comparable, baseline)}
    prices = pricing.PoolPrices()
    if options.prices is not None:
        prices = pricing.price_pools(list(described.values()), options.prices, options.per_kwh)
    entries = [_entry(pool, offer, scores) for pool in comparable for offer in prices.offers.get(pool, ())]
    priced = [entry for entry in entries if entry.deals]
    if options.prices is not None and len(comparable) > 1:
        _refuse_open_winner(prices, priced, scores, comparable)
    # An unpriced pool can't win on price. Without prices, speed alone decides.
    race = Race(priced or [fastest[pool] for pool in comparable], scores.weights)
    first, *others = race.finalists
    chances = race.chances_of_best()

    def speedup(entry: Entry, other: Entry) -> float:
        weights = scores.weights(entry.pool, other.pool)
        return entry.mean(_rate, weights) / other.mean(_rate, weights)

    def scored(entry: Entry) -> PoolRank:
        score = speedup(entry, fastest[anchor]) * speedup(fastest[anchor], fastest[baseline])
        row = _scored(rows[entry.pool], entry, scores.weights(entry.pool, anchor), score, options)
        price_of_first = first.mean(lambda deal: deal.per_hour, scores.weights(entry.pool, first.pool))
        return replace(
            row,
            rank=race.places.get(entry),
            break_even_price=_known(speedup(entry, first) * price_of_first) if priced else None,
            chance_best=chances.get(entry),
            payback=race.payback(entry),
        )

    ranked = [entry.pool for entry in race.finalists]
    unranked = [scored(fastest[pool]) for pool in comparable if pool not in ranked]
    unscored = [_with_cheapest_rental(row, prices) for pool, row in rows.items() if pool not in comparable]
    workloads = {work.workload: None for entry in others for work in scores.weights(first.pool, entry.pool)}
    return replace(
        ranking,
        rows=[*map(scored, race.places), *sorted(unranked, key=lambda row: -(row.score or 0)), *unscored],
        conclusion=_conclusion(race),
        lead=_known(race.merit(first, others[0])) if others else None,
        lead_by_workload={
            name: lead
            for name in workloads
            if (lead := _known(race.of_workloads({name}).merit(first, others[0])))
        },
        winner_without={
            name: race.of_workloads(workloads.keys() - {name}).finalists[0].pool
            for name in workloads
            if len(workloads) > 1
        },
        prices=prices,
        doubts=race.doubts(),
        too_small=[entry.offer for entry in entries if entry.offer and not entry.deals],
    )


def _rate(deal: Deal) -> float:
    return deal.option.rate


def _entry(pool: str, offer: Offer | None, scores: Scores) -> Entry:
    """Enter a pool under an offer. One that holds no system of some work that counts gets no deals."""
    entry = Entry(pool, offer, {work: scores.options[work][pool] for work in scores.best[pool]})
    is_whole = entry.deals.keys() >= scores.counted(pool)
    return entry if is_whole else replace(entry, options={})


def _refuse_open_winner(
    prices: pricing.PoolPrices, entries: list[Entry], scores: Scores, pools: list[str]
) -> None:
    """Refuse prices of which none applies, or in which a doubt could decide which offer is first."""

    def would_win(offer: Offer) -> bool:
        if offer.pool not in pools:
            return False
        entry = _entry(offer.pool, offer, scores)
        return Race([entry, *entries], scores.weights).places[entry] == 1

    prices.refuse_doubts(would_win)
    if not entries:
        size = " in large enough machines" if prices.offers.keys() & set(pools) else ""
        names = " or ".join(pools)
        raise InputError(
            f"The prices have none for {names}{size}. Add them, or omit --prices to rank by speed."
        )


def _known(number: float) -> float | None:
    return None if math.isnan(number) else number


def _unranked(
    pool: str, comparison: Comparison, scores: Scores, imported: bool, memory_gb: int | None
) -> PoolRank:
    results = [row for row in comparison.rows if row.pool == pool]
    # A batch that is too large for the card is no fault, if a smaller one does the work.
    too_large = {
        option.result.key
        for work, best in scores.best.get(pool, {}).items()
        for option in scores.options[work][pool]
        if best.rate > 0 and not option.result.devices and set(option.result.failures) == {Status.OOM}
    }
    return PoolRank(
        pool=pool,
        baseline=results[0].baseline,
        devices=max(result.devices for result in results),
        memory_gb=memory_gb,
        failed_cases=[result for result in results if result.devices_failed and result.key not in too_large],
        imported=imported,
        disqualified_by=scores.disqualified.get(pool, {}),
    )


def _with_cheapest_rental(row: PoolRank, prices: pricing.PoolPrices) -> PoolRank:
    """Give a pool without a score the price of its cheapest rental."""
    rentals = [
        price for offer in prices.offers.get(row.pool, ()) for price in offer.prices if not price.purchase
    ]
    price = min(rentals, key=lambda price: price.per_hour, default=None)
    return replace(row, offer=price.offer, price_per_hour=price.per_hour) if price else row


def _scored(
    row: PoolRank, entry: Entry, weights: Mapping[works.Work, float], score: float, options: RankOptions
) -> PoolRank:
    """Add the score, and the figures that are averaged as it is."""
    chosen = [entry.deals[work] for work in weights]
    delivered = [deal.option.delivery for deal in chosen]
    power = _known(entry.mean(lambda deal: deal.option.watts or math.nan, weights))
    price = entry.mean(lambda deal: deal.per_hour, weights) if entry.offer else None
    return replace(
        row,
        offer=entry.label,
        imported=any(is_imported(one.result) for one in delivered),
        has_choices=any(len(entry.options[work]) > 1 for work in weights),
        is_contended=any(Flag.CONTENDED in one.result.warnings for one in delivered),
        score=score,
        deals=chosen,
        thinnest=min(delivered, key=lambda one: len(one.speeds)),
        doubted=max(one.doubted for one in delivered),
        delivered_share=entry.mean(
            lambda deal: min(1, deal.option.delivery.speed / deal.option.delivery.good_speed), weights
        ),
        price_per_hour=price,
        score_per_dollar=score / price if price else None,
        power_w=power,
        score_per_watt=score / power if power else None,
        equivalent_devices=options.equivalent_to / score,
    )


def _conclusion(race: Race) -> Conclusion:
    if len(race.finalists) == 1:
        return Conclusion.ONLY_ONE_POOL
    if race.places[race.finalists[1]] == 1:
        return Conclusion.TIE
    return Conclusion.BEST_VALUE if race.finalists[0].offer else Conclusion.FASTEST

"""Prices each piece of work on each pool and offer, at the pool's best case within the buyer's limits."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from fleetmark.orchestrator.analysis.compare.case_facts import is_imported
from fleetmark.orchestrator.analysis.compare.comparison import Comparison
from fleetmark.orchestrator.analysis.procurement import limits, pricing, works
from fleetmark.orchestrator.analysis.procurement.delivery import Delivery, deliveries
from fleetmark.orchestrator.analysis.procurement.limits import LimitedOption, Metrics
from fleetmark.orchestrator.analysis.procurement.offers import Deal, Demand, Offer, all_deals
from fleetmark.orchestrator.analysis.procurement.race import Doubt, Entry, Payback, Race, first_of_each_pool
from fleetmark.orchestrator.analysis.procurement.ranking import RankOptions
from fleetmark.orchestrator.analysis.procurement.works import Work
from fleetmark.orchestrator.analysis.record.record import Record
from fleetmark.orchestrator.analysis.statistics import arrays, ratios
from fleetmark.orchestrator.analysis.statistics.thresholds import SURE_WINNER


@dataclass(frozen=True, kw_only=True)
class PoolCost:
    """What one piece of work costs on one pool, under one offer. docs/cost.md describes the figures."""

    entry: Entry
    options: Sequence[LimitedOption]  # all the pool's cases of the work
    memory_gb: int | None
    rank: int | None = None
    chance_best: float | None = None
    payback: Payback | None = None
    price_per_hour: float | None = None
    cost_per_million: float | None = None
    ci_low: float | None = None
    ci_high: float | None = None
    devices_needed: int | None = None
    monthly_cost: float | None = None
    total_cost: float | None = None
    hours: float | None = None
    rejects: int = 0
    cost_without_rejects: float | None = None
    monthly_saving: float | None = None

    @property
    def pool(self) -> str:
        return self.entry.pool

    @property
    def offer(self) -> str | None:
        return self.entry.label

    @property
    def deal(self) -> Deal | None:
        """Return the cheapest way to do the work, or None if no case qualifies or fits the offer."""
        return next(iter(self.entry.deals.values()), None)

    @cached_property
    def fastest(self) -> Deal | None:
        """Return, for one training job, the measured size that ends it soonest."""
        demand = self.entry.demand
        if not demand.is_one_job(self.options[0].work):
            return None
        deals = all_deals(self.options, self.entry.offer, demand)
        return min(deals, key=lambda deal: (float(deal.job_hours(demand)), deal.per_item), default=None)

    @property
    def fastest_hours(self) -> float | None:
        return float(self.fastest.job_hours(self.entry.demand)) if self.fastest else None

    @property
    def is_late(self) -> bool:
        """Say whether no measured size finishes the job in time."""
        return bool(self.fastest and not self.deal)

    @property
    def runs(self) -> bool:
        """Say whether the pool does the work within the limits, whatever the offer."""
        return any(option.qualifies for option in self.options)

    @property
    def best(self) -> LimitedOption | None:
        return next((one for one in self.options if self.deal and one is self.deal.option), None)

    @property
    def imported(self) -> bool:
        return all(is_imported(option.result) for option in self.options)


@dataclass(frozen=True, kw_only=True)
class WorkCost:
    """What one piece of work costs. The cheapest row comes first."""

    work: Work
    rows: list[PoolCost]
    lead: float | None = None  # the first pool's merit over the second's
    doubts: Sequence[Doubt] = ()
    # Whether the first pool's lead is sure, unless a slightly lower speed takes one more machine.
    lacks_headroom: bool = False
    unused_imports: Sequence[str] = ()  # the pools that have measured figures too, which count

    @property
    def fails_by_bursts(self) -> bool:
        return any(option.fails_by_bursts for row in self.rows for option in row.options)

    @property
    def is_late(self) -> bool:
        return any(row.is_late for row in self.rows) and not any(row.deal for row in self.rows)

    @cached_property
    def pools(self) -> list[PoolCost]:
        return first_of_each_pool(self.rows)


@dataclass(frozen=True, kw_only=True)
class Costs:
    """The cost of each piece of work. Any that can't be done in time comes first, and then the dearest."""

    works: list[WorkCost]
    demand: Demand
    currency: str
    metrics: Metrics
    prices: pricing.PoolPrices
    uncounted: Sequence[str] = ()  # the workloads that count no items
    probes: Sequence[str] = ()  # those that do, and are left out beside applications
    file_warnings: Sequence[str] = ()

    @property
    def rows(self) -> list[PoolCost]:
        return [row for work in self.works for row in work.rows]

    @property
    def has_findings(self) -> bool:
        """Say whether nothing has a cost, a job can't be done in time, or a device failed a chosen case."""
        is_late = any(work.is_late for work in self.works)
        has_failure = any(row.best and row.best.result.devices_failed for row in self.rows)
        return has_failure or is_late or not any(row.cost_per_million for row in self.rows)


def cost(
    comparison: Comparison,
    record: Record,
    options: RankOptions,
    demand: Demand,
    rejected: Collection[str],
    delivered: list[Delivery] | None = None,
) -> Costs:
    """Cost each piece of work that counts items.

    `rejected` has the ids of the devices that fail `check`. `delivered` has the comparison's deliveries, if
    the caller has already worked them out.
    """
    metrics = Metrics(record)
    metrics.refuse_unknown(demand.limits)
    ways = works.options_of(deliveries(comparison, record) if delivered is None else delivered)
    works.refuse_unclear_sizes(ways)
    counted = [option for option in ways if option.work.counts_items]
    counted = [one.at_slowest_system() if demand.is_one_job(one.work) else one for one in counted]
    probes = [option for option in counted if works.is_unnamed_probe(option.work, record.cases)]
    if len(probes) == len(counted):
        probes = []
    described = pricing.describe_pools(record, (row.pool for row in comparison.rows))
    prices = pricing.price_pools(list(described.values()), options.prices or (), options.per_kwh)
    memory = {pool: one.memory_gb for pool, one in described.items()}
    with_imports = {(one.work, one.result.pool) for one in counted if is_imported(one.result)}

    costed, left_out = [], {option.work for option in probes}
    for work, pools in works.by_work_and_pool(one for one in counted if one.work not in left_out).items():
        limited = {
            pool: [limits.apply(demand.limits, one, metrics) for one in own] for pool, own in pools.items()
        }
        found = _cost_work(work, limited, prices, memory, demand, rejected)
        unused = [row.pool for row in found.pools if (work, row.pool) in with_imports and not row.imported]
        costed.append(replace(found, unused_imports=unused))
    has_items = {option.result.workload for option in counted}
    return Costs(
        works=sorted(costed, key=lambda one: (not one.is_late, -(one.rows[0].cost_per_million or 0))),
        demand=demand,
        currency=options.currency,
        metrics=metrics,
        prices=prices,
        uncounted=list(
            dict.fromkeys(row.workload for row in comparison.rows if row.workload not in has_items)
        ),
        probes=list(dict.fromkeys(option.result.workload for option in probes)),
        file_warnings=options.file_warnings,
    )


def _cost_work(
    work: Work,
    options: Mapping[str, Sequence[LimitedOption]],
    prices: pricing.PoolPrices,
    memory: Mapping[str, int | None],
    demand: Demand,
    rejected: Collection[str],
) -> WorkCost:
    def entry_of(pool: str, offer: Offer | None) -> Entry:
        return Entry(pool, offer, {work: options.get(pool, ())}, demand)

    weights = {work: 1.0}

    def race_of(entries: list[Entry]) -> Race:
        return Race(entries, lambda *_: weights)

    def would_win(offer: Offer) -> bool:
        entry = entry_of(offer.pool, offer)
        return bool(entry.deals) and race_of([entry, *race.entries]).places[entry] == 1

    entries = [entry_of(pool, offer) for pool in options for offer in prices.offers.get(pool) or (None,)]
    race = race_of([entry for entry in entries if entry.offer and entry.deals])
    prices.refuse_doubts(would_win)
    chances, rows = race.chances_of_best(), []
    for entry in entries:
        row = PoolCost(entry=entry, options=options[entry.pool], memory_gb=memory[entry.pool])
        if deal := row.deal:
            row = replace(row, rank=race.places.get(entry), chance_best=chances.get(entry))
            row = _billed(replace(row, payback=race.payback(entry)), deal, demand, rejected)
        elif entry.offer and not entry.is_purchase:
            row = replace(row, price_per_hour=min(price.per_hour for price in entry.offer.prices))
        rows.append(row)
    rows.sort(
        key=lambda row: (
            row.rank or np.inf,
            row.deal.per_item if row.deal else np.inf,
            row.fastest_hours or np.inf,
            row.pool,
        )
    )
    if len(race.finalists) < 2:
        return WorkCost(work=work, rows=rows)
    first, second, *_ = race.finalists
    is_unsure = demand.has_bill and chances[first] < SURE_WINNER
    return WorkCost(
        work=work,
        rows=rows,
        lead=race.merit(first, second),
        doubts=race.doubts(),
        lacks_headroom=is_unsure and race.chances_of_best(by_whole_machines=False)[first] >= SURE_WINNER,
    )


def _billed(row: PoolCost, deal: Deal, demand: Demand, rejected: Collection[str]) -> PoolCost:
    """Add the cost and its interval, the bill, and what replacing the rejects would save."""
    option, (paid, _) = deal.option, deal.lot
    is_reject = np.array([name in rejected for name in option.delivery.device_ids]) | (
        option.delivery.speeds == 0
    )
    row = replace(row, rejects=int(is_reject.sum()))
    if demand.has_bill:
        row = replace(
            row, devices_needed=paid * int(deal.lots(demand)), hours=float(deal.job_hours(demand)) or None
        )
    if deal.price is None:
        return row

    def per_million(rate: float) -> float | None:
        return deal.per_item * option.rate / rate * 1e6 if rate else None

    hosts = arrays.host_numbers(option.delivery.hosts)
    low, high = ratios.mean_interval(option.rates, hosts, option.result.group_size or 1) or (0, 0)
    row = replace(
        row,
        price_per_hour=deal.per_hour,
        cost_per_million=per_million(option.rate),
        ci_low=per_million(high),
        ci_high=per_million(low),
        monthly_cost=demand.items_per_second and deal.expense(demand),
        total_cost=demand.total and deal.expense(demand),
    )
    # A reject holds back its whole training job, so its own rate doesn't tell what replacing it would save.
    slows_others = deal.is_one_job or (option.work.is_training and option.gpus > 1)
    if not is_reject.any() or is_reject.all() or slows_others:
        return row
    # A replacement is taken to be like the median of the others, and no worse than the device it replaces.
    repaired = float(np.maximum(option.rates, is_reject * np.median(option.rates[~is_reject])).mean())
    saving = None
    if demand.items_per_second and row.monthly_cost:
        saving = row.monthly_cost - float(deal.bill(demand, repaired / option.rate))
    return replace(row, cost_without_rejects=per_million(repaired), monthly_saving=saving)

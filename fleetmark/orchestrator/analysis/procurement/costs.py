"""Prices a million items on each pool, at its best case within the buyer's limits."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from fleetmark.orchestrator.analysis.compare.comparison import Comparison
from fleetmark.orchestrator.analysis.compare.pool_result import PoolResult
from fleetmark.orchestrator.analysis.procurement import pricing
from fleetmark.orchestrator.analysis.procurement.delivery import Delivery, deliveries
from fleetmark.orchestrator.analysis.procurement.imported_figures import is_imported
from fleetmark.orchestrator.analysis.procurement.limits import Limit, Metrics, is_within
from fleetmark.orchestrator.analysis.procurement.ranking import RankOptions
from fleetmark.orchestrator.analysis.record.comparability import CaseKey
from fleetmark.orchestrator.analysis.record.record import Record
from fleetmark.orchestrator.analysis.statistics import arrays, ratios
from fleetmark.orchestrator.analysis.statistics.arrays import Values
from fleetmark.orchestrator.model import units
from fleetmark.orchestrator.model.measurement import IMPORTED

HOURS_PER_MONTH = 730  # as clouds bill it
UNIT_SPELLINGS = {"tok/s": "tokens/s", "token/s": "tokens/s", "img/s": "images/s", "req/s": "requests/s"}
NOT_ITEMS = ("flop/s", "b/s", "bit/s")


@dataclass(frozen=True)
class Demand:
    """What the buyer needs served."""

    limits: Sequence[Limit] = ()
    items_per_second: float | None = None


@dataclass(frozen=True, kw_only=True)
class Option:
    """One way for a pool to do a workload: a case, and what it delivers there."""

    delivery: Delivery
    rates: Values  # items a second of each device; 0 if it failed or is over a limit
    rate_without_limits: float
    group_size: int  # the devices that work as one
    figures: Mapping[str, float]  # of the median device, for each limit's metric; NaN if not measured
    broken: Sequence[Limit]  # the limits that the median device is not shown to meet
    unchecked: int  # the working devices that lack a limit's metric

    @property
    def rate(self) -> float:
        return float(self.rates.mean())


@dataclass(frozen=True, kw_only=True)
class PoolCost:
    """What one workload costs on one pool. docs/cost.md describes the figures."""

    pool: str
    workload: str
    unit: str  # of the rate, such as tokens/s
    options: Sequence[Option]  # the cases that it delivers anything on
    results: Sequence[PoolResult]  # of all its cases
    has_unused_imports: bool = False  # beside measured figures, which count
    best: Option | None = None
    price_per_hour: float | None = None
    cost_per_million: float | None = None
    ci_low: float | None = None
    ci_high: float | None = None
    devices_needed: int | None = None
    monthly_cost: float | None = None
    rejects: int = 0
    cost_without_rejects: float | None = None
    monthly_saving: float | None = None

    @property
    def case(self) -> str | None:
        return self.best.delivery.result.case if self.best else None

    @property
    def rate(self) -> float | None:
        return self.best.rate if self.best else None

    @property
    def devices(self) -> int | None:
        return len(self.best.rates) if self.best else None

    @property
    def imported(self) -> bool:
        results = [self.best.delivery.result] if self.best else self.results
        return all(result.implementation == IMPORTED for result in results)


@dataclass(frozen=True, kw_only=True)
class Costs:
    """The pools' costs by workload, the cheapest first."""

    rows: list[PoolCost]
    demand: Demand
    currency: str
    metrics: Metrics
    uncounted: Sequence[str] = ()  # the workloads that count no items
    file_warnings: Sequence[str] = ()
    price_sources: Sequence[pricing.PriceSource] = field(default_factory=list)
    price_problems: Sequence[pricing.PriceProblem] = field(default_factory=list)

    def by_workload(self) -> list[list[PoolCost]]:
        """Group the rows. The dearest items come first, so that tokens and images precede kernel launches."""
        groups: dict[tuple[str, str], list[PoolCost]] = {}
        for row in self.rows:
            groups.setdefault((row.workload, row.unit), []).append(row)
        return sorted(groups.values(), key=lambda rows: -(rows[0].cost_per_million or 0))

    @property
    def has_findings(self) -> bool:
        """Say whether nothing has a cost, or a device failed a case that was chosen."""
        has_failure = any(row.best and row.best.delivery.result.devices_failed for row in self.rows)
        return has_failure or not any(row.cost_per_million for row in self.rows)


def cost(
    comparison: Comparison,
    record: Record,
    options: RankOptions,
    demand: Demand,
    rejected: Collection[str],
    delivered: list[Delivery] | None = None,
) -> Costs:
    """Cost each pool and workload.

    `rejected` has the ids of the devices that fail `check`. `delivered` has the comparison's deliveries, if
    the caller has already worked them out.
    """
    metrics = Metrics(record)
    metrics.refuse_unknown(demand.limits)
    item_units = {result.key: unit for result in comparison.rows if (unit := _item_unit(result))}
    by_workload: dict[tuple[str, str], dict[str, list[Delivery]]] = {}
    if delivered is None:
        delivered = deliveries(comparison, record) if item_units else []
    for delivery in delivered:
        result = delivery.result
        unit = item_units.get(result.key) or _unit_of_workload(result, comparison, item_units)
        if unit:
            by_workload.setdefault((result.workload, unit), {}).setdefault(result.pool, []).append(delivery)

    rows, sources, problems = [], [], []
    for (workload, unit), pools in by_workload.items():
        chosen = [_choose(pool, workload, unit, found, demand, metrics) for pool, found in pools.items()]
        # Every pool takes part in the matching, so that none of their quotes is called unused.
        watts = dict.fromkeys(result.pool for result in comparison.rows) | {
            row.pool: row.best.delivery.result.power_w for row in chosen if row.best
        }
        prices = pricing.price_pools(
            pricing.describe_pools(record, watts), options.prices or (), options.per_kwh
        )
        priced = [_priced(row, prices.per_hour.get(row.pool), demand, rejected) for row in chosen]
        prices.refuse_doubts(partial(_would_be_cheapest, priced, demand))
        rows += sorted(priced, key=lambda row: (row.cost_per_million or math.inf, -(row.rate or 0), row.pool))
        working = {row.pool for row in chosen if row.best}
        sources += [source for source in prices.sources if source.pool in working]
        problems += [
            problem
            for problem in prices.problems
            if isinstance(problem, pricing.UnusedPrices) or problem.pool in working
        ]
    counted = {workload for workload, _ in by_workload}
    return Costs(
        rows=rows,
        demand=demand,
        currency=options.currency,
        metrics=metrics,
        uncounted=list(dict.fromkeys(row.workload for row in comparison.rows if row.workload not in counted)),
        file_warnings=options.file_warnings,
        price_sources=sources,
        price_problems=problems,
    )


def cost_per_million(price_per_hour: float, rate: float) -> float:
    return price_per_hour / (3600 * rate) * 1e6


def _item_unit(result: PoolResult) -> str | None:
    """Return the unit of a result's rate of items, such as `tokens/s`, if it counts any."""
    written = result.unit if result.higher_is_better else result.rate_unit
    unit = units.base(written or "").unit
    return UNIT_SPELLINGS.get(unit, unit) if unit.endswith("/s") and unit not in NOT_ITEMS else None


def _unit_of_workload(
    result: PoolResult, comparison: Comparison, item_units: Mapping[CaseKey, str]
) -> str | None:
    """Return the unit of a case that no pool has a figure for: that of its workload's other cases."""
    if result.value is not None:
        return None
    others = (row.key for row in comparison.rows if row.workload == result.workload)
    return next((item_units[key] for key in others if key in item_units), None)


def _choose(
    pool: str, workload: str, unit: str, found: list[Delivery], demand: Demand, metrics: Metrics
) -> PoolCost:
    measured = [delivery for delivery in found if not is_imported(delivery)]
    has_unused_imports = 0 < len(measured) < len(found)
    found = measured or found
    options = [
        _option(delivery, demand.limits, metrics)
        for delivery in found
        if delivery.speed > 0 and _item_unit(delivery.result)
    ]
    qualified = [option for option in options if not option.broken]
    best = max(qualified, key=lambda option: option.rate, default=None)
    results = [delivery.result for delivery in found]
    return PoolCost(
        pool=pool,
        workload=workload,
        unit=unit,
        options=options,
        results=results,
        best=best,
        has_unused_imports=has_unused_imports,
    )


def _option(delivery: Delivery, limits: Sequence[Limit], metrics: Metrics) -> Option:
    result, group_size = delivery.result, delivery.result.group_size or 1
    if result.rate and result.value:  # each rank of a timed case counts its own items
        rates = delivery.speeds * result.rate * result.value
    else:  # each device of a group has the rate of the whole group
        rates = delivery.speeds * units.base(result.unit or "").size / group_size
    unlimited = float(rates.mean())
    figures, broken, is_unchecked = {}, [], np.zeros(len(rates), bool)
    for limit in limits:
        by_device = metrics.column(limit.metric).reindex(delivery.rows).to_numpy()
        known = by_device[(delivery.speeds > 0) & ~np.isnan(by_device)]
        is_unchecked |= (delivery.speeds > 0) & np.isnan(by_device)
        figures[limit.metric] = float(np.median(known)) if len(known) else math.nan
        if not is_within(figures[limit.metric], limit):
            broken.append(limit)
        rates = np.where([math.isnan(one) or is_within(one, limit) for one in by_device], rates, 0)
    if not rates.any():  # each limit is met by most devices, and yet no device meets them all
        broken = broken or list(limits)
    return Option(
        delivery=delivery,
        rates=rates,
        rate_without_limits=unlimited,
        group_size=group_size,
        figures=figures,
        broken=broken,
        unchecked=int(is_unchecked.sum()),
    )


def _would_be_cheapest(rows: list[PoolCost], demand: Demand, pool: str, price: float) -> bool:
    """Say whether at this price a pool would be the cheapest for one workload, per item or per month."""
    row = next((row for row in rows if row.pool == pool and row.best), None)
    if row is None or not price:
        return row is not None
    tried = _priced(row, price, demand, frozenset())
    others = [row for row in rows if row.cost_per_million]
    per_million = min((row.cost_per_million or math.inf for row in others), default=math.inf)
    per_month = min((row.monthly_cost or 0 for row in others), default=0)
    return (tried.cost_per_million or math.inf) <= per_million or (
        tried.monthly_cost or math.inf
    ) <= per_month


def _priced(row: PoolCost, price: float | None, demand: Demand, rejected: Collection[str]) -> PoolCost:
    """Add the cost and its interval, the bill for the demand, and what replacing the rejects would save."""
    best = row.best
    if best is None:
        return replace(row, price_per_hour=price)
    needed = _devices_needed(demand, best.rate, best.group_size)
    is_reject = np.array([name in rejected for name in best.delivery.device_ids]) | (
        best.delivery.speeds == 0
    )
    row = replace(row, devices_needed=needed, rejects=int(is_reject.sum()))
    if price is None:
        return row
    hosts = arrays.host_numbers(best.delivery.hosts)
    low, high = ratios.mean_interval(best.rates, hosts, best.group_size) or (0, 0)
    row = replace(
        row,
        price_per_hour=price,
        cost_per_million=cost_per_million(price, best.rate),
        ci_low=cost_per_million(price, high) if high else None,
        ci_high=cost_per_million(price, low) if low else None,
        monthly_cost=needed and needed * price * HOURS_PER_MONTH,
    )
    if not is_reject.any() or is_reject.all():
        return row
    # A replacement is taken to be like the median of the others, and no worse than the device it replaces.
    repaired = float(np.maximum(best.rates, is_reject * np.median(best.rates[~is_reject])).mean())
    needed_then = _devices_needed(demand, repaired, best.group_size)
    saving = (needed - needed_then) * price * HOURS_PER_MONTH if needed and needed_then else None
    return replace(row, cost_without_rejects=cost_per_million(price, repaired), monthly_saving=saving)


def _devices_needed(demand: Demand, rate: float, group_size: int) -> int | None:
    if demand.items_per_second is None:
        return None
    groups = demand.items_per_second / (rate * group_size)
    return max(1, math.ceil(round(groups, 9))) * group_size

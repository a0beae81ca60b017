"""Works out what one device of each pool costs an hour. A price that may be another pool's is not guessed."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from fleetmark.orchestrator.analysis.procurement import price_matching
from fleetmark.orchestrator.analysis.procurement.price_matching import PricedPool
from fleetmark.orchestrator.analysis.record.record import Record
from fleetmark.orchestrator.inputs.prices.price import Price
from fleetmark.orchestrator.model.errors import InputError
from fleetmark.orchestrator.model.gpus.names import LABEL_SEPARATOR

MAX_NAMED_PRICES = 4  # enough to show what is ambiguous


@dataclass(frozen=True)
class PriceSource:
    """The line that prices a pool."""

    pool: str
    price: Price
    watts: float  # whose electricity is added; 0 unless it is a purchase
    per_kwh: float


@dataclass(frozen=True)
class NoPrice:
    """No line with a price fits the pool."""

    pool: str


@dataclass(frozen=True)
class DoubtfulPrice:
    """The lines that fit the pool leave its price open."""

    pool: str
    reason: str  # names the lines, and says what to change
    least_per_hour: float  # of all the ways to read them; 0 if there is no telling


@dataclass(frozen=True)
class NoElectricity:
    """A purchase is priced without its electricity, as the pool's power was not measured."""

    pool: str


@dataclass(frozen=True)
class NoMachine:
    """A catalogue's price is of the accelerator alone."""

    pool: str


@dataclass(frozen=True)
class UnusedPrices:
    """These quotes price no pool."""

    prices: list[Price]


PriceProblem = NoPrice | DoubtfulPrice | NoElectricity | NoMachine | UnusedPrices


@dataclass
class PoolPrices:
    """The hourly price of each pool that has one, with where it came from and what went wrong."""

    per_hour: dict[str, float] = field(default_factory=dict)
    sources: list[PriceSource] = field(default_factory=list)
    problems: list[PriceProblem] = field(default_factory=list)

    def refuse_doubts(self, would_win: Callable[[str, float], bool]) -> None:
        """Raise InputError if a pool whose price is in doubt would be the best buy at its least price."""
        for problem in self.problems:
            if isinstance(problem, DoubtfulPrice) and would_win(problem.pool, problem.least_per_hour):
                raise InputError(problem.reason)


def describe_pools(record: Record, watts: Mapping[str, float | None]) -> list[PricedPool]:
    """Describe each pool of `watts`, with the model and the memory of its devices if they all agree."""
    cards: dict[str, set[tuple[str | None, int | None]]] = {pool: set() for pool in watts}
    for run in record.runs:
        for device in run.devices.group_by(["pool", "name", "memory_bytes"]).aggregate([]).to_pylist():
            if device["pool"] in cards and device["name"]:
                cards[device["pool"]].add((device["name"], device["memory_bytes"]))
    pools = []
    for pool, power in watts.items():
        device_names = {name for name, _ in cards[pool]}
        sizes = [size for _, size in cards[pool] if size]
        if len(device_names) == 1:
            pools.append(PricedPool(pool, device_names.pop(), min(sizes, default=None), power))
        else:
            pools.append(PricedPool(pool, watts=power))
    return pools


def price_pools(pools: Sequence[PricedPool], prices: Sequence[Price], per_kwh: float) -> PoolPrices:
    """Match each pool to a price."""
    labels = frozenset().union(*map(price_matching.own_words, pools))
    closest = {pool: price_matching.closest_prices(pool, prices, labels) for pool in pools}
    priced = PoolPrices()
    for pool, candidates in closest.items():
        if not any(price.per_hour < math.inf for price in candidates):
            priced.problems.append(NoPrice(pool.name))
            continue
        if reason := _doubt(pool, closest):
            least = min(0 if price.doubt else price.per_hour for price in candidates)
            priced.problems.append(DoubtfulPrice(pool.name, reason, least))
            continue
        price = candidates[0]
        watts = (pool.watts or 0) if price.purchase else 0
        source = PriceSource(pool.name, price, watts, (price.purchase and price.purchase.per_kwh) or per_kwh)
        priced.per_hour[pool.name] = price.per_hour + source.watts / 1000 * source.per_kwh
        priced.sources.append(source)
        if price.purchase and pool.watts is None:
            priced.problems.append(NoElectricity(pool.name))
        if price.lacks_machine:
            priced.problems.append(NoMachine(pool.name))
    matched = {price for candidates in closest.values() for price in candidates}
    if unused := [price for price in prices if price not in matched and not price.is_from_catalogue]:
        priced.problems.append(UnusedPrices(unused))
    return priced


def _doubt(pool: PricedPool, closest: Mapping[PricedPool, list[Price]]) -> str:
    """Say why the pool's closest lines leave its price open, and what to change. Empty if they don't."""
    candidates = closest[pool]
    if len({(price.per_hour, price.purchase) for price in candidates}) > 1:
        lines = "; ".join(f"'{price.name}' ({price.source})" for price in candidates[:MAX_NAMED_PRICES])
        return f"The price of {pool.name} is ambiguous: {lines}. Keep one, or name the pool in full on one."
    price = candidates[0]
    sharing = [
        other
        for other in closest
        if price in closest[other] and not price_matching.is_named_exactly(price, other)
    ]
    # One line may price several pools of the same card.
    cards = {other.variants or other.name.rpartition(LABEL_SEPARATOR)[2] for other in sharing}
    if pool in sharing and len(cards) > 1:
        fitting = " and ".join(other.name for other in sharing)
        return f"The price of {pool.name} is ambiguous: '{price.name}' fits {fitting}. Name each in full."
    return next((f"{price.source}: {price.doubt}" for price in candidates if price.doubt), "")

"""Finds the offers of each pool among the prices. A price that may be another pool's is not guessed."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from fleetmark.orchestrator.analysis.procurement import price_matching
from fleetmark.orchestrator.analysis.procurement.offers import Offer
from fleetmark.orchestrator.analysis.procurement.price_matching import PricedPool
from fleetmark.orchestrator.analysis.record.record import Record
from fleetmark.orchestrator.inputs.prices.price import Price
from fleetmark.orchestrator.model.errors import InputError
from fleetmark.orchestrator.model.formatting import count
from fleetmark.orchestrator.model.gpus.names import LABEL_SEPARATOR

MAX_NAMED_PRICES = 4  # enough to show what is ambiguous
NEXT_TO_NOTHING = 1e-12  # stands for a price that may be anything


@dataclass(frozen=True)
class NoPrice:
    """No line with a price fits the pool."""

    pool: str


@dataclass(frozen=True)
class DoubtfulPrice:
    """The lines that fit the pool leave its price open."""

    pool: str
    reason: str  # names the lines, and says what to change
    at_best: Offer  # the cheapest way to read them


@dataclass(frozen=True)
class UnusedPrices:
    """These quotes price no pool."""

    prices: list[Price]


PriceProblem = NoPrice | DoubtfulPrice | UnusedPrices


@dataclass
class PoolPrices:
    """The offers of each pool that has any, and what went wrong."""

    offers: dict[str, list[Offer]] = field(default_factory=dict)
    problems: list[PriceProblem] = field(default_factory=list)

    def refuse_doubts(self, would_win: Callable[[Offer], bool]) -> None:
        """Raise InputError if an offer whose price is in doubt would be the best buy at its least price."""
        for problem in self.problems:
            if isinstance(problem, DoubtfulPrice) and would_win(problem.at_best):
                raise InputError(problem.reason)


def describe_pools(record: Record, pool_names: Iterable[str]) -> dict[str, PricedPool]:
    """Describe each pool, with the model and the memory of its devices if they all agree."""
    cards: dict[str, set[tuple[str | None, int | None]]] = {pool: set() for pool in pool_names}
    for run in record.runs:
        for device in run.devices.group_by(["pool", "name", "memory_bytes"]).aggregate([]).to_pylist():
            if device["pool"] in cards and device["name"]:
                cards[device["pool"]].add((device["name"], device["memory_bytes"]))
    pools = {}
    for pool, own in cards.items():
        device_names, sizes = {name for name, _ in own}, [size for _, size in own if size]
        is_one_model = len(device_names) == 1
        pools[pool] = PricedPool(
            pool, *((device_names.pop(), min(sizes, default=None)) if is_one_model else ())
        )
    return pools


def price_pools(pools: Sequence[PricedPool], prices: Sequence[Price], per_kwh: float) -> PoolPrices:
    """Match each pool to its offers."""
    labels = frozenset().union(*map(price_matching.own_words, pools))
    closest = {pool: price_matching.closest_prices(pool, prices, pools, labels) for pool in pools}
    lines = {pool: [price for group in groups for price in group] for pool, groups in closest.items()}
    priced = PoolPrices()
    for pool, groups in closest.items():
        groups = [group for group in groups if any(price.per_hour < math.inf for price in group)]
        if not groups:
            priced.problems.append(NoPrice(pool.name))
        certain = []
        for group in groups:
            if reason := _doubt(pool, group, lines):
                least = min(NEXT_TO_NOTHING if price.doubt else price.per_hour for price in group)
                at_best = Offer(pool.name, "", [Price(pool.name, least, "")])
                priced.problems.append(DoubtfulPrice(pool.name, reason, at_best))
            else:
                certain += [price for price in group if price.per_hour < math.inf]
        if certain:
            priced.offers[pool.name] = _offers(pool, certain, per_kwh)
    matched = {price.source for own in lines.values() for price in own}
    if unused := [price for price in prices if price.source not in matched and not price.is_from_catalogue]:
        priced.problems.append(UnusedPrices(unused))
    return priced


def _offers(pool: PricedPool, prices: list[Price], per_kwh: float) -> list[Offer]:
    """Make an offer of each quote, with a label of its own, or one of all a catalogue's machines."""
    if prices[0].is_from_catalogue:
        whole = [price for price in prices if not price.lacks_machine] or prices
        return [Offer(pool.name, min(whole, key=lambda price: price.per_hour).offer, whole)]
    prices = list({(one.offer, one.per_hour, one.gpus, one.purchase): one for one in prices[::-1]}.values())[
        ::-1
    ]
    largest = max(price.gpus or 0 for price in prices)
    watts = max((variant.model.watts or 0 for variant in pool.variants), default=0)
    offers = [Offer(pool.name, price.offer, [price], per_kwh, watts, largest) for price in prices]
    marks: list[Callable[[Price], str]] = [
        lambda price: count(int(price.gpus or 1), "GPU"),
        lambda price: price.name,
        lambda price: price.source.rpartition(", ")[2],
    ]
    for mark in marks:
        labels = Counter(offer.label for offer in offers)
        marked = Counter((offer.label, mark(offer.prices[0])) for offer in offers)
        offers = [
            replace(offer, label=f"{offer.label}, {mark(offer.prices[0])}")
            if marked[offer.label, mark(offer.prices[0])] < labels[offer.label]
            else offer
            for offer in offers
        ]
    return offers


def _doubt(pool: PricedPool, group: list[Price], lines: Mapping[PricedPool, list[Price]]) -> str:
    """Say why the lines of one offer leave the pool's price open, and what to change. Empty if they don't."""
    is_unclear = price_matching.are_described_differently(group)
    if is_unclear or price_matching.are_of_different_cards(lines[pool]):
        rivals = {price.name + str(price.details): price for price in (group if is_unclear else lines[pool])}
        if len({(price.per_hour, price.purchase) for price in lines[pool]}) > 1:
            named = "; ".join(f"'{one.name}' ({one.source})" for one in [*rivals.values()][:MAX_NAMED_PRICES])
            return (
                f"The price of {pool.name} is ambiguous: {named}. Keep one, or name the pool in full on one."
            )
    price = group[0]
    sharing = [
        other
        for other in lines
        if price in lines[other] and not price_matching.is_named_exactly(price, other)
    ]
    # One line may price several pools of the same card.
    cards = {other.variants or other.name.rpartition(LABEL_SEPARATOR)[2] for other in sharing}
    if pool in sharing and len(cards) > 1:
        fitting = " and ".join(other.name for other in sharing)
        return f"The price of {pool.name} is ambiguous: '{price.name}' fits {fitting}. Name each in full."
    return next((f"{price.source}: {price.doubt}" for price in group if price.doubt), "")

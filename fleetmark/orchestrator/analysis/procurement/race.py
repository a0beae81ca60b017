"""Orders the pools' offers by comparing each with each other, and tries how firmly the first one leads.

`rank` holds one race over all the work that counts, and `cost` holds one for each piece.
"""

import bisect
import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple, Protocol, TypeVar

import numpy as np
import pandas as pd

from fleetmark.orchestrator.analysis.procurement.offers import HOURS_PER_MONTH, Deal, Demand, Offer, best_deal
from fleetmark.orchestrator.analysis.procurement.works import Option, Work
from fleetmark.orchestrator.analysis.statistics import arrays, ratios
from fleetmark.orchestrator.analysis.statistics.arrays import Values
from fleetmark.orchestrator.analysis.statistics.noise import Noise
from fleetmark.orchestrator.inputs.prices.price import HOURS_PER_YEAR

# Merits that differ by less than this share differ only by rounding, and tie.
TIE_TOLERANCE = 1e-9

Weights = Mapping[Work, float]


class _OfPool(Protocol):
    @property
    def pool(self) -> str: ...


OfPool = TypeVar("OfPool", bound=_OfPool)


def first_of_each_pool(rows: Iterable[OfPool]) -> list[OfPool]:
    first: dict[str, OfPool] = {}
    for row in rows:
        first.setdefault(row.pool, row)
    return list(first.values())


@dataclass(frozen=True, eq=False)
class Entry:
    """A pool under one of its offers, with its best deal for each piece of work."""

    pool: str
    offer: Offer | None
    options: Mapping[Work, Sequence[Option]]
    demand: Demand = field(default_factory=Demand)  # if it has a bill, that decides

    @cached_property
    def deals(self) -> dict[Work, Deal]:
        best = {work: best_deal(own, self.offer, self.demand) for work, own in self.options.items()}
        return {work: deal for work, deal in best.items() if deal}

    def mean(self, figure: Callable[[Deal], float], weights: Weights) -> float:
        """Return the weighted geometric mean of a figure of the deals, or NaN if there are no weights."""
        figures = [figure(self.deals[work]) for work in weights]
        if len(set(figures)) < 2:
            return figures[0] if figures else math.nan
        total = sum(weights.values())
        return math.prod(
            one ** (weight / total) for one, weight in zip(figures, weights.values(), strict=True)
        )

    def expense(self, weights: Weights) -> float:
        return self.mean(lambda deal: deal.expense(self.demand), weights)

    def gain(self, factors: Values) -> Values:
        """Return how its merit changes with its speed. A bill changes by whole machines."""
        if not self.demand.has_bill:
            return factors
        (deal,) = self.deals.values()
        return deal.bill(self.demand) / deal.bill(self.demand, factors)

    @property
    def label(self) -> str | None:
        """Name the offer. A catalogue's is named after the machines that were chosen."""
        if self.offer and self.offer.prices[0].is_from_catalogue and self.deals:
            return ", ".join(dict.fromkeys(deal.price.offer for deal in self.deals.values() if deal.price))
        return self.offer.label if self.offer else None

    @property
    def is_purchase(self) -> bool:
        return bool(self.offer and self.offer.prices[0].purchase)


class Doubt(NamedTuple):
    """A pool that lost, and may be better than it was measured to be."""

    pool: str
    untried: str | None = None  # the winner's case that it lacks
    leads_on: int = 0  # the GPUs on which it trains better. With neither, its host may have limited it


class Payback(NamedTuple):
    """When a purchase beats renting its pool."""

    rental: str  # the label of the one that is the hardest to beat
    utilization: float  # above which it does; infinite if it never does
    months: float  # after which it has, at its stated use
    cheapest: str  # the rental that those months are counted against
    stated_utilization: float
    years: float  # of service


@dataclass(frozen=True)
class Race:
    """The entries that get a rank."""

    entries: Sequence[Entry]
    # Of the work on which two pools are compared. Pools that have the same work get the same object.
    weights: Callable[[str, str], Weights]

    def merit(self, entry: Entry, other: Entry) -> float:
        """Return how much more `entry` delivers for the money than `other`, or NaN if nothing tells."""
        weights = self.weights(entry.pool, other.pool)
        return other.expense(weights) / entry.expense(weights)

    def of_workloads(self, workloads: Collection[str]) -> "Race":
        """Return the race over some of the workloads."""

        kept: dict[int, Weights] = {}

        def weights(pool: str, other: str) -> Weights:
            whole = self.weights(pool, other)
            if id(whole) not in kept:
                kept[id(whole)] = {work: part for work, part in whole.items() if work.workload in workloads}
            return kept[id(whole)]

        return Race(self.entries, weights)

    @cached_property
    def places(self) -> dict[Entry, int]:
        """Rank the entries from 1, by how many others beat each. The best comes first.

        Entries that beat each other in a circle tie.
        """
        alike: dict[int, list[Entry]] = defaultdict(list)
        for entry in self.entries:
            alike[id(self.weights(entry.pool, entry.pool))].append(entry)
        defeats = Counter[Entry]()
        for entries, rivals in itertools.product(alike.values(), repeat=2):
            weights = self.weights(entries[0].pool, rivals[0].pool)
            ours, theirs = (np.array([one.expense(weights) for one in side]) for side in (entries, rivals))
            beaten = (ours[:, None] > theirs * (1 + TIE_TOLERANCE)).sum(axis=1)
            defeats.update(dict(zip(entries, beaten.tolist(), strict=True)))
        ordered = sorted(self.entries, key=lambda entry: (defeats[entry], entry.pool))
        counts = [defeats[entry] for entry in ordered]
        return {entry: 1 + bisect.bisect_left(counts, defeats[entry]) for entry in ordered}

    @cached_property
    def finalists(self) -> list[Entry]:
        """Return each pool's best entry, the best first."""
        return first_of_each_pool(self.places)

    def chances_of_best(self, by_whole_machines: bool = True) -> dict[Entry, float]:
        """Return how often each entry would come first with other hosts and devices of its kind."""
        if len(self.finalists) < 2:
            return {}
        best = self.finalists[0]
        merits = [self.merit(entry, best) for entry in self.finalists]
        if any(map(math.isnan, merits)):
            return {}
        factors = ratios.draw_factors([self._error(entry, best) for entry in self.finalists])
        chances = ratios.chances_of_best(
            [
                merit * (entry.gain(own) if by_whole_machines else own)
                for merit, entry, own in zip(merits, self.finalists, factors, strict=True)
            ]
        )
        # A pool's offers share its devices, so only its best one can win.
        return dict.fromkeys(self.entries, 0.0) | dict(zip(self.finalists, chances, strict=True))

    def doubts(self) -> list[Doubt]:
        """List the pools whose defeat may be due to how they were measured."""
        best, *others = self.finalists
        found = []
        for entry in others:
            weights = self.weights(entry.pool, best.pool)
            if any(entry.deals[work].option.host_flag for work in weights):
                found.append(Doubt(entry.pool))
            elif case := self._decisive_setting(best, entry, weights):
                found.append(Doubt(entry.pool, case))
            elif gpus := self._size_of_upset(best, entry, weights):
                found.append(Doubt(entry.pool, leads_on=gpus))
        return found

    def _decisive_setting(self, best: Entry, other: Entry, weights: Weights) -> str | None:
        """Name a case by which `best` wins, if `other` had only the rest of its settings, or larger sizes."""
        options, case = {work: best.options[work] for work in weights}, None
        for work, own in options.items():
            tried, chosen = {option.tuning for option in other.options[work]}, best.deals[work].option
            if tried <= {option.tuning for option in own} - {chosen.tuning}:
                options[work], case = [option for option in own if option.tuning in tried], chosen.result.case
            smallest = min(option.gpus for option in other.options[work] if len(option.rates))
            if work.is_training and chosen.gpus < smallest:  # a smaller system pays less for its network
                options[work], case = (
                    [one for one in options[work] if one.gpus >= smallest],
                    chosen.result.case,
                )
        return case if case and self._loses(replace(best, options=options), other, weights) else None

    def _size_of_upset(self, best: Entry, other: Entry, weights: Weights) -> int:
        """Return the most GPUs on which both pools trained, if `other` is ahead there, or else 0."""
        sizes = {}
        for work in weights if not best.demand.total else ():  # a job's bill is that of its own size
            tried = {one.gpus for one in best.options[work] if len(one.rates)}
            both = tried.intersection(one.gpus for one in other.options[work] if one.qualifies)
            if work.is_training and max(both, default=0) > best.deals[work].option.gpus:
                sizes[work] = max(both)

        def at_size(entry: Entry) -> Entry:
            sized = {work: [one for one in entry.options[work] if one.gpus == sizes[work]] for work in sizes}
            return replace(entry, options={work: entry.options[work] for work in weights} | sized)

        if not sizes or len((rival := at_size(other)).deals) < len(weights):
            return 0
        return max(sizes.values()) if self._loses(at_size(best), rival, weights) else 0

    def _loses(self, entry: Entry, other: Entry, weights: Weights) -> bool:
        return len(entry.deals) < len(weights) or self.merit(entry, other) < 1

    def _error(self, entry: Entry, other: Entry) -> Noise:
        """Return the error of a pool's score, from each device's weighted share of its pool's rate."""
        weights = self.weights(entry.pool, other.pool)
        options = [entry.deals[work].option for work in weights]
        devices = pd.factorize(np.concatenate([one.delivery.device_ids for one in options]))[0]
        parts = np.repeat([*weights.values()], [len(one.rates) for one in options])
        shares = np.bincount(devices, parts * np.concatenate([one.rates / one.rate for one in options]))
        hosts = np.concatenate([one.delivery.hosts for one in options])[
            np.unique(devices, return_index=True)[1]
        ]
        return ratios.error_of_mean(shares / np.bincount(devices, parts), arrays.host_numbers(hosts))

    def payback(self, entry: Entry) -> Payback | None:
        """Set a purchase against its pool's rentals, for the same amount of work."""
        if not (entry.offer and entry.is_purchase):
            return None
        rentals = [one for one in self.entries if one.pool == entry.pool and not one.is_purchase]
        weights = self.weights(entry.pool, entry.pool)
        if not (rentals and weights):
            return None
        # Each of these amounts is of one bought GPU, for one hour.
        use, years = entry.offer.prices[0].utilization, entry.offer.prices[0].years
        owned = entry.mean(lambda deal: deal.per_hour, weights)
        capital = entry.mean(lambda deal: deal.listed_per_hour, weights)
        electricity = owned - capital / use

        def saving(rental: Entry) -> float:
            ours, theirs = (one.mean(lambda deal: deal.per_item, weights) for one in (entry, rental))
            return owned * theirs / ours - electricity

        def break_even(rental: Entry) -> float:
            share = capital / saving(rental) if saving(rental) > 0 else math.inf
            # A reservation is paid while idle too, so more use does not favour the purchase.
            if rental.offer and rental.offer.prices[0].is_reserved:
                return 0.0 if share <= use else math.inf
            return share

        hardest, cheapest = max(rentals, key=break_even), min(rentals, key=saving)
        saved = saving(cheapest) * use * HOURS_PER_MONTH
        months = capital * years * HOURS_PER_YEAR / saved if saved > 0 else math.inf
        return Payback(hardest.label or "", break_even(hardest), months, cheapest.label or "", use, years)

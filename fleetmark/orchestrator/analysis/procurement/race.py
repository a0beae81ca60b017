"""Orders the pools' offers by comparing each with each other, and tries how firmly the first one leads.

`rank` holds one race over all the work that counts, and `cost` holds one for each piece.
"""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import pandas as pd

from fleetmark.orchestrator.analysis.procurement.offers import HOURS_PER_MONTH, Deal, Offer, best_deal
from fleetmark.orchestrator.analysis.procurement.works import Option, Work
from fleetmark.orchestrator.analysis.statistics import arrays, ratios
from fleetmark.orchestrator.analysis.statistics.arrays import Values
from fleetmark.orchestrator.analysis.statistics.noise import Noise
from fleetmark.orchestrator.inputs.prices.price import HOURS_PER_YEAR

# Merits that differ by less than this share differ only by rounding, and tie.
TIE_TOLERANCE = 1e-9

Weights = Mapping[Work, float]


@dataclass(frozen=True, eq=False)
class Entry:
    """A pool under one of its offers, with its best deal for each piece of work."""

    pool: str
    offer: Offer | None
    options: Mapping[Work, Sequence[Option]]
    demand: float | None = None  # with one, the monthly bill decides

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

    def gain(self, factors: Values) -> Values:
        """Return how its merit changes with its speed. A bill changes only by whole machines."""
        if not self.demand:
            return factors
        (deal,) = self.deals.values()
        return deal.lots_for(self.demand) / deal.lots_for(self.demand, factors)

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
    untried: str | None = None  # the winner's case that it lacks; otherwise its host may have limited it


class Payback(NamedTuple):
    """When a purchase beats renting its pool."""

    rental: str  # the label of the one that is the hardest to beat
    utilization: float  # above which it does; infinite if it never does
    months: float  # after which it has, at its stated use
    stated_utilization: float
    years: float  # of service


@dataclass(frozen=True)
class Race:
    """The entries that get a rank."""

    entries: Sequence[Entry]
    weights: Callable[[str, str], Weights]  # of the work on which two pools are compared

    def merit(self, entry: Entry, other: Entry) -> float:
        """Return how much more `entry` delivers for the money than `other`, or NaN if nothing tells."""
        weights = self.weights(entry.pool, other.pool)
        ours, theirs = (one.mean(lambda deal: deal.expense(entry.demand), weights) for one in (entry, other))
        return theirs / ours

    def of_workloads(self, workloads: Collection[str]) -> "Race":
        """Return the race over some of the workloads."""

        def weights(pool: str, other: str) -> Weights:
            return {
                work: part for work, part in self.weights(pool, other).items() if work.workload in workloads
            }

        return Race(self.entries, weights)

    @cached_property
    def places(self) -> dict[Entry, int]:
        """Rank the entries from 1, by how many others beat each. The best comes first.

        Entries that beat each other in a circle tie.
        """
        defeats = {
            entry: sum(self.merit(other, entry) > 1 + TIE_TOLERANCE for other in self.entries)
            for entry in self.entries
        }
        ordered = sorted(defeats, key=lambda entry: (defeats[entry], entry.pool))
        return {entry: 1 + sum(other < defeats[entry] for other in defeats.values()) for entry in ordered}

    @cached_property
    def finalists(self) -> list[Entry]:
        """Return each pool's best entry, the best first."""
        best: dict[str, Entry] = {}
        for entry in self.places:
            best.setdefault(entry.pool, entry)
        return list(best.values())

    def chances_of_best(self) -> dict[Entry, float]:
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
                merit * entry.gain(own)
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
        return found

    def _decisive_setting(self, best: Entry, other: Entry, weights: Weights) -> str | None:
        """Name a case by which `best` wins, if `other` was given only the rest of its settings."""
        options, case = {work: best.options[work] for work in weights}, None
        for work, own in options.items():
            tried, chosen = {option.tuning for option in other.options[work]}, best.deals[work].option
            if tried <= {option.tuning for option in own} - {chosen.tuning}:
                options[work], case = [option for option in own if option.tuning in tried], chosen.result.case
        on_equal_terms = replace(best, options=options)
        if case and (len(on_equal_terms.deals) < len(weights) or self.merit(on_equal_terms, other) < 1):
            return case
        return None

    def _error(self, entry: Entry, other: Entry) -> Noise:
        """Return the error of a pool's score, from each device's weighted share of its pool's rate."""
        frames = []
        for work, weight in self.weights(entry.pool, other.pool).items():
            one = entry.deals[work].option
            columns = {"host": one.delivery.hosts, "share": weight * one.rates / one.rate, "weight": weight}
            frames.append(pd.DataFrame(columns, one.delivery.device_ids))
        devices = pd.concat(frames).groupby(level=0).agg({"host": "first", "share": "sum", "weight": "sum"})
        shares = (devices["share"] / devices["weight"]).to_numpy()
        return ratios.error_of_mean(shares, arrays.host_numbers(devices["host"]))

    def payback(self, entry: Entry) -> Payback | None:
        """Set a purchase against its pool's rentals, for the same amount of work."""
        rentals = [one for one in self.entries if one.pool == entry.pool and not one.is_purchase]
        weights = self.weights(entry.pool, entry.pool)
        if not (entry.offer and (purchase := entry.offer.prices[0].purchase) and rentals and weights):
            return None
        # Each of these amounts is of one bought GPU, for one hour.
        use, owned = entry.offer.prices[0].utilization, entry.mean(lambda deal: deal.per_hour, weights)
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

        hardest, least = max(rentals, key=break_even), min(map(saving, rentals))
        hours = capital * purchase.years * HOURS_PER_YEAR / (least * use) if least > 0 else math.inf
        return Payback(hardest.label or "", break_even(hardest), hours / HOURS_PER_MONTH, use, purchase.years)

"""Works out what a piece of work costs under an offer: the price of a working GPU, and the bill."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from fleetmark.orchestrator.analysis.procurement.works import Option
from fleetmark.orchestrator.analysis.statistics.arrays import Values
from fleetmark.orchestrator.inputs.prices.price import Price

HOURS_PER_MONTH = 730  # as clouds bill it


@dataclass(frozen=True, eq=False)
class Offer:
    """One way to pay for a pool."""

    pool: str
    label: str
    prices: Sequence[Price]  # one, or a catalogue's for each size of machine
    per_kwh: float = 0.0
    rated_watts: float = 0  # of the card, if that is known
    largest_machine: float = 0  # the most GPUs in any of the pool's offers


@dataclass(frozen=True)
class Deal:
    """A way to do a piece of work, under an offer if the pool has one."""

    option: Option
    price: Price | None = None
    per_kwh: float = 0.0
    rated_watts: float = 0

    @property
    def lot(self) -> tuple[int, int]:
        """Return the fewest GPUs that can be paid for, and how many of them whole systems use."""
        system, stated = self.option.gpus, self.price and self.price.gpus
        machine = int(stated) if stated and stated == int(stated) else 1
        if system <= machine:
            return machine, machine // system * system
        return math.ceil(system / machine) * machine, system

    @property
    def utilization(self) -> float:
        return self.price.utilization if self.price else 1.0

    @property
    def watts(self) -> float:
        """Return what a bought GPU draws at the meter while it works, with its share of the host."""
        if not (self.price and (purchase := self.price.purchase)):
            return 0.0
        host = purchase.host_watts / (self.price.gpus or 1)
        return ((self.option.watts or self.rated_watts) + host) * purchase.pue

    @property
    def listed_per_hour(self) -> float:
        """Return the offer's hourly price for each GPU that it uses. Without an offer, that is 1."""
        paid, used = self.lot
        return self.price.per_hour * paid / used if self.price else 1.0

    @property
    def per_hour(self) -> float:
        """Return the price of one GPU for an hour of work."""
        return self.listed_per_hour / self.utilization + self.watts / 1000 * self.per_kwh

    @property
    def per_item(self) -> float:
        return self.per_hour / (3600 * self.option.rate)

    def lots_for(self, demand: float, speedup: ArrayLike = 1.0) -> Values:
        """Return how many lots meet a mean demand. GPUs that work only part of the time must be more."""
        rate = self.option.rate * np.asarray(speedup) * self.lot[1] * self.utilization
        return np.maximum(1, np.ceil(np.round(demand / rate, 9)))

    def monthly_bill(self, demand: float, speedup: float = 1.0) -> float:
        working = float(self.lots_for(demand, speedup)) * self.lot[1] * self.utilization
        return working * self.per_hour * HOURS_PER_MONTH

    def expense(self, demand: float | None) -> float:
        """Return what a buyer wants to be least: the bill for a demand, or else the cost of an item."""
        return self.monthly_bill(demand) if demand and self.price else self.per_item


def best_deal(options: Sequence[Option], offer: Offer | None, demand: float | None = None) -> Deal | None:
    """Choose the cheapest option and machine for a piece of work, or without an offer the fastest option."""
    working = [option for option in options if option.qualifies]
    deals = list(map(Deal, working))
    if offer:
        deals = [
            Deal(
                option, price, (price.purchase and price.purchase.per_kwh) or offer.per_kwh, offer.rated_watts
            )
            for option in working
            for price in offer.prices
            if _holds(price, option, offer)
        ]
    return min(deals, key=lambda deal: (deal.expense(demand), deal.per_item), default=None)


def _holds(price: Price, option: Option, offer: Offer) -> bool:
    """Say whether a system's GPUs of one host fit in one machine."""
    if price.gpus is None or price.gpus >= option.gpus_per_host:
        return True
    # A quote for one GPU is taken for a price per GPU, unless the pool is also offered in large machines.
    return price.gpus <= 1 and not price.is_from_catalogue and offer.largest_machine < option.gpus_per_host

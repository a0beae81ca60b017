"""Works out what a piece of work costs under an offer: the price of a working GPU, and the bill."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from fleetmark.orchestrator.analysis.procurement.limits import Limit
from fleetmark.orchestrator.analysis.procurement.works import Option, Work
from fleetmark.orchestrator.analysis.statistics.arrays import Values
from fleetmark.orchestrator.inputs.prices.price import HOURS_PER_YEAR, Price

HOURS_PER_MONTH = 730  # as clouds bill it


@dataclass(frozen=True)
class Demand:
    """What the buyer needs done: a mean load, or a job of some size."""

    limits: Sequence[Limit] = ()
    items_per_second: float | None = None
    total: float | None = None  # items
    within: float | None = None  # seconds

    @property
    def has_bill(self) -> bool:
        return bool(self.items_per_second or self.total)

    def is_one_job(self, work: Work) -> bool:
        """Say whether one system must do it all. Copies side by side can serve, but can't train one model."""
        return bool(self.total) and work.is_training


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
    is_one_job: bool = False  # on one system, whatever else its machine could hold

    @cached_property
    def lot(self) -> tuple[int, int]:
        """Return the fewest GPUs that can be paid for, and how many of them whole systems use."""
        system, stated = self.option.gpus, self.price and self.price.gpus
        machine = int(stated) if stated and stated == int(stated) else 1
        if system <= machine:
            return machine, system if self.is_one_job else machine // system * system
        return math.ceil(system / machine) * machine, system

    @property
    def utilization(self) -> float:
        return self.price.utilization if self.price else 1.0

    @property
    def electricity_per_hour(self) -> float:
        """Return what the power of a bought GPU costs while it works, with its share of the host's."""
        if not (self.price and (purchase := self.price.purchase)):
            return 0.0
        host = purchase.host_watts / (self.price.gpus or 1)
        return ((self.option.watts or self.rated_watts) + host) * purchase.pue / 1000 * self.per_kwh

    @property
    def listed_per_hour(self) -> float:
        """Return the offer's hourly price for each GPU that it uses. Without an offer, that is 1."""
        paid, used = self.lot
        return self.price.per_hour * paid / used if self.price else 1.0

    @cached_property
    def per_hour(self) -> float:
        """Return the price of one GPU for an hour of work."""
        return self.listed_per_hour / self.utilization + self.electricity_per_hour

    @property
    def per_item(self) -> float:
        return self.per_hour / (3600 * self.option.rate)

    def lots(self, demand: Demand, speedup: ArrayLike = 1.0) -> Values:
        """Return how many lots a demand takes. GPUs that work only part of the time must be more."""
        needed = (demand.items_per_second or 0) / self.utilization
        if demand.total and demand.within and not self.is_one_job:  # a job keeps its GPUs busy
            needed = demand.total / demand.within
        return np.maximum(
            1, np.ceil(np.round(needed / (self.option.rate * np.asarray(speedup) * self.lot[1]), 9))
        )

    def job_hours(self, demand: Demand, speedup: ArrayLike = 1.0) -> Values:
        gpus = self.lots(demand, speedup) * self.lot[1]
        return (demand.total or 0) / (3600 * self.option.rate * np.asarray(speedup) * gpus)

    def is_in_time(self, demand: Demand) -> bool:
        return not demand.within or round(float(self.job_hours(demand)) * 3600 / demand.within, 9) <= 1

    def bill(self, demand: Demand, speedup: ArrayLike = 1.0) -> Values:
        """Return what a month of a load costs, or a job. A job pays for a purchase or reservation in full."""
        gpus = self.lots(demand, speedup) * self.lot[1]
        if not demand.total:
            return gpus * self.utilization * self.per_hour * HOURS_PER_MONTH
        hours = self.job_hours(demand, speedup)
        paid_hours = np.maximum(hours, self.price.years * HOURS_PER_YEAR if self.price else 0)
        return gpus * (self.listed_per_hour * paid_hours + self.electricity_per_hour * hours)

    def expense(self, demand: Demand) -> float:
        """Return what a buyer wants to be least: the bill for a demand, or else the cost of an item."""
        return float(self.bill(demand)) if demand.has_bill and self.price else self.per_item


def best_deal(options: Sequence[Option], offer: Offer | None, demand: Demand) -> Deal | None:
    """Choose the cheapest option and machine for a piece of work, or without an offer the fastest option."""
    deals = [deal for deal in all_deals(options, offer, demand) if deal.is_in_time(demand)]
    if len(deals) == 1:
        return deals[0]
    return min(deals, key=lambda deal: (deal.expense(demand), deal.per_item), default=None)


def all_deals(options: Sequence[Option], offer: Offer | None, demand: Demand) -> list[Deal]:
    """List each working option on each machine that holds it, however long it would take."""
    deals = [Deal(one, is_one_job=demand.is_one_job(one.work)) for one in options if one.qualifies]
    if not offer:
        return deals
    return [
        replace(
            deal,
            price=price,
            per_kwh=(price.purchase and price.purchase.per_kwh) or offer.per_kwh,
            rated_watts=offer.rated_watts,
        )
        for deal in deals
        for price in offer.prices
        if _holds(price, deal.option, offer)
    ]


def _holds(price: Price, option: Option, offer: Offer) -> bool:
    """Say whether a system's GPUs of one host fit in one machine."""
    if price.gpus is None or price.gpus >= option.gpus_per_host:
        return True
    # A quote for one GPU is taken for a price per GPU, unless the pool is also offered in large machines.
    return price.gpus <= 1 and not price.is_from_catalogue and offer.largest_machine < option.gpus_per_host

"""Finds the error counters that keep growing from night to night, too slowly for any one run to object."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from fleetmark.orchestrator.analysis.health.limits import LIMITS, MaxGrowth
from fleetmark.orchestrator.analysis.statistics.arrays import Values

# These count lasting damage to memory. A healthy GPU may have one such event, and two are a pattern.
WEAR = ("remapped_rows", "retired_pages", "sram_errors", "uncorrected_ecc", "lifetime_uncorrected_ecc")
MIN_WEAR_NIGHTS = 2
# The others tick over now and then. They must grow on this many of a device's newest nights, and in all by
# as much as `check` allows in that many cases.
MIN_GROWING_NIGHTS = 3
RECENT_NIGHTS = 10
MIN_ALLOWED = 10
ALLOWED = {limit.signal: limit.allowed for limit in LIMITS if isinstance(limit, MaxGrowth)}


@dataclass(frozen=True)
class Growth:
    """One counter of one device grew."""

    signal: str
    part: str
    night: int  # the first on which it grew
    nights: int  # on how many it did
    total: float
    is_trend: bool  # otherwise it is worth a mention, and no more


def growths(readings: Values, signal: str, part: str) -> Iterator[tuple[int, Growth]]:
    """Yield the devices whose counter grew notably. `readings` are by night and device."""
    is_wear = signal in WEAR
    allowed = 0 if is_wear else MIN_GROWING_NIGHTS * max(ALLOWED.get(signal, 0), MIN_ALLOWED)
    for device in np.flatnonzero(np.fmax.reduce(readings) > np.fmin.reduce(readings)):
        nights = np.flatnonzero(~np.isnan(readings[:, device]))
        values = readings[nights, device]
        # A counter that fell was reset, so all that it has is new.
        rises = np.where(values[1:] < values[:-1], values[1:], np.diff(values))
        recent = rises if is_wear else rises[-RECENT_NIGHTS:]
        if recent.sum() > allowed:
            is_trend = np.count_nonzero(recent) >= (MIN_WEAR_NIGHTS if is_wear else MIN_GROWING_NIGHTS)
            grew = np.flatnonzero(rises)
            # Stray errors before a long quiet spell are no part of it.
            pauses = np.flatnonzero(np.diff(grew) > RECENT_NIGHTS)
            grew = grew if is_wear or not len(pauses) else grew[pauses[-1] + 1 :]
            first, total = int(nights[grew[0] + 1]), float(rises[grew].sum())
            yield int(device), Growth(signal, part, first, len(grew), total, bool(is_trend))

"""Says how well a whole pool's speed is known, and so how sure its ratio to another pool's is."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from fleetmark.orchestrator.analysis.statistics import arrays, noise
from fleetmark.orchestrator.analysis.statistics.arrays import Indexes, Values
from fleetmark.orchestrator.analysis.statistics.noise import Noise
from fleetmark.orchestrator.analysis.statistics.thresholds import (
    HEAVIEST_TAIL,
    HOST_SPREAD,
    LARGE_GAP,
    MIN_PEERS,
)

MEDIAN_PENALTY = 1.25  # a median varies √(π/2) times as much as a mean
DRAWS = 20_000  # with so many, a chance near SURE_WINNER is known to a tenth of a point

Interval = tuple[float, float]


def error_of_mean(gaps: Values, hosts: Indexes, group_size: int = 1) -> Noise:
    """Return the error of the mean of the devices' gaps. A group's devices count as one.

    Devices of one host share their cooling, power and CPU, and hosts differ even where a pool has only one.
    """
    gaps, units = gaps - gaps.mean(), max(len(gaps) // group_size, 2)
    of_devices = Noise(gaps.std() / np.sqrt(units - 1), np.array(max(units - 1, HEAVIEST_TAIL)))
    sizes = np.bincount(hosts)
    # Each host's part in the mean, which for hosts of one size is its own mean.
    parts = np.bincount(hosts, gaps)[sizes > 0] / sizes[sizes > 0].mean()
    usual = HOST_SPREAD * np.sqrt(2 if len(gaps) == 1 else 1)  # a lone device differs as its host does
    of_one = noise.host_noise(arrays.variance(parts), len(parts) - 1, usual)
    of_hosts = Noise(of_one.deviation / np.sqrt(len(parts)), of_one.freedom)
    return max(of_devices, of_hosts, key=lambda error: float(error.bar(0.025)))


def median_interval(values: Values, hosts: Indexes, group_size: int = 1) -> Interval | None:
    """Return the 95% interval of the devices' median."""
    if len(values) // group_size < MIN_PEERS or (values <= 0).any():
        return None
    penalty = MEDIAN_PENALTY if len(np.unique(hosts)) > 1 else 1
    factor = np.exp(penalty * error_of_mean(np.log(values), hosts, group_size).bar(0.025))
    # A few values far apart give a t interval far beyond anything that was measured.
    median, overhang = np.median(values), np.exp(LARGE_GAP)
    low, high = np.clip([median / factor, median * factor], values.min() / overhang, values.max() * overhang)
    return float(low), float(high)


def mean_interval(values: Values, hosts: Indexes, group_size: int = 1) -> Interval | None:
    """Return the 95% interval of the devices' mean, where a value may be 0. It may begin at 0."""
    mean = float(values.mean())
    if len(values) // group_size < MIN_PEERS or mean <= 0:
        return None
    reach = float(error_of_mean(values / mean, hosts, group_size).bar(0.025))
    return mean * max(1 - reach, 0), mean * (1 + reach)


def draw_factors(errors: Sequence[Noise]) -> list[Values]:
    """Draw, for each pool, factors by which its speed could differ with other hosts and devices."""
    draws = _draws(tuple(float(error.freedom) for error in errors))
    offs = [error.deviation * own for error, own in zip(errors, draws, strict=True)]
    # Up by a share or down by the same factor. An exponential would let the tail swamp a tenfold lead.
    return [np.where(off > 0, 1 + off, 1 / (1 + np.abs(off))) for off in offs]


@lru_cache(maxsize=4)  # `cost` asks again for each piece of work
def _draws(freedoms: tuple[float, ...]) -> list[Values]:
    generator = np.random.default_rng(0)
    return [generator.standard_t(freedom, DRAWS) for freedom in freedoms]


def chances_of_best(draws: Sequence[Values]) -> list[float]:
    """Return how often each pool has the highest of the merits that were drawn."""
    return (np.bincount(np.argmax(draws, axis=0), minlength=len(draws)) / DRAWS).tolist()

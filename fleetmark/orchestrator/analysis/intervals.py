"""How well a pool's median is known."""

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

LEAST_DEVICES = 3
MEDIAN_PENALTY = 1.25  # a median varies √(π/2) times as much as a mean


def interval(values: NDArray[np.float64], hosts: NDArray[np.intp]) -> tuple[float, float] | None:
    """A 95% t interval around the median, on a log scale.

    Devices of one host are not independent, so with two hosts or more the hosts' means are the units.
    """
    if len(values) < LEAST_DEVICES or (values <= 0).any():
        return None
    units = np.log(values)
    counts = np.bincount(hosts)
    if np.count_nonzero(counts) > 1:
        units = np.bincount(hosts, units)[counts > 0] / counts[counts > 0]
    reach = MEDIAN_PENALTY * stdtrit(len(units) - 1, 0.975) * units.std(ddof=1) / np.sqrt(len(units))
    median = float(np.median(values))
    return median * float(np.exp(-reach)), median * float(np.exp(reach))

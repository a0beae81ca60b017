"""Splits a pool's devices into the fast population that sets the bar, and the slower ones."""

import math
from dataclasses import dataclass

import numpy as np

from fleetmark.orchestrator.analysis.statistics.arrays import MAD_TO_SIGMA, Mask, Values
from fleetmark.orchestrator.analysis.statistics.thresholds import (
    FAST_SHARE,
    FAULT_GAP,
    MAX_POPULATION_SPREAD,
    MIN_GAP,
    MIN_PEERS,
    OUTLIER_MADS,
    POPULATION_SEPARATION,
    POPULATION_SHARE,
)

# A population's edges settle in three or four rounds. This bounds the rare one that flips between two.
MAX_ROUNDS = 10


@dataclass(frozen=True)
class Split:
    """The populations of a pool. A device in none of them is judged alone, against `fast`."""

    fast: Mask
    slightly_slow: Mask  # less than FAULT_GAP behind
    faulty: Mask
    spread: float  # the standard deviation within populations


def split(slowness: Values, is_credible: Mask, noise: float = 0.0) -> Split | None:
    """Find the populations in one case, if there are several. Only credible figures can set the bar.

    `noise` is the spread that the pool shows in other cases. A gap within it splits nothing.
    """
    credible = slowness[is_credible]
    quorum = math.ceil(FAST_SHARE * len(credible))
    min_size = max(2, math.ceil(POPULATION_SHARE * np.count_nonzero(~np.isnan(slowness))))
    rest = is_credible
    while True:
        fast = _fastest_population(slowness, rest, quorum)
        rest = slowness > slowness[fast].max()
        if rest.sum() < min_size:
            return None
        # A fast cluster counts with the stragglers that are nearer to it than to the rest.
        if (credible < (np.median(slowness[fast]) + np.median(slowness[rest])) / 2).sum() >= quorum:
            break
    gaps = slowness - np.median(slowness[fast])

    def stands_apart(group: Mask) -> bool:
        if group.sum() < min_size:
            return False
        least = max(POPULATION_SEPARATION * _spread(gaps[fast], gaps[group]), OUTLIER_MADS * noise)
        return bool(np.median(gaps[group]) > max(least, MIN_GAP))

    slightly_slow = faulty = np.zeros_like(fast)
    nearest = _fastest_population(slowness, rest, min_size)
    if np.median(gaps[nearest]) < FAULT_GAP and stands_apart(nearest):
        slightly_slow, rest = nearest, slowness > slowness[nearest].max()
    if stands_apart(rest) and (gap := np.median(gaps[rest])) >= FAULT_GAP:
        far = rest & (gaps > min(gap * 2 / 3, FAULT_GAP))  # without the fast population's stragglers
        faulty = far if far.sum() >= min_size else faulty
    nearest = slightly_slow if slightly_slow.any() else faulty
    return Split(fast, slightly_slow, faulty, _spread(gaps[fast], gaps[nearest])) if nearest.any() else None


def _fastest_population(slowness: Values, among: Mask, size: int) -> Mask:
    """Grow a population from the middle of the `size` fastest, until it takes in no more devices."""
    candidates = slowness[among]
    middle = (min(size, len(candidates)) - 1) // 2
    members = np.abs(candidates - np.partition(candidates, middle)[middle]) <= MIN_GAP
    for _ in range(MAX_ROUNDS):
        distances = np.abs(candidates - np.median(candidates[members]))
        grown = distances <= max(MIN_GAP, 3 * MAD_TO_SIGMA * np.median(distances[members]))
        if (grown == members).all():
            break
        members = grown
    population = among.copy()
    population[among] = members
    return population


def _spread(fast: Values, slow: Values) -> float:
    """Estimate the standard deviation within two populations."""
    spread = math.sqrt((len(fast) * fast.var() + len(slow) * slow.var()) / (len(fast) + len(slow) - 2))
    if len(fast) > MIN_PEERS:  # fewer devices can agree closely by luck
        spread = min(spread, float(fast.std(ddof=1)))
    return min(spread, MAX_POPULATION_SPREAD)

"""Learns the noise of figures, devices and hosts, and finds the gaps that it does not explain."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from fleetmark.orchestrator.analysis.statistics import arrays
from fleetmark.orchestrator.analysis.statistics.arrays import Indexes, Mask, Values
from fleetmark.orchestrator.analysis.statistics.thresholds import (
    DOUBT_PER_UNCERTAINTY,
    FALSE_ALARM,
    FAULT_GAP,
    GROSS_GAP,
    HEAVIEST_TAIL,
    HOST_SPREAD,
    LARGE_GAP,
    MAX_NOISE_MADS,
    MIN_GAP,
    MIN_PEERS,
    MIN_RELIABLE,
    MIN_SPREAD,
    OUTLIER_MADS,
    UNKNOWN_DOUBT,
)

NORMAL = 1e6  # a t with so many degrees of freedom is a normal distribution


@dataclass(frozen=True)
class Noise:
    """A Student's t distribution, or one for each case. Few degrees of freedom make its tail heavy."""

    deviation: Values
    freedom: Values

    def chance(self, gaps: Values) -> Values:
        """Return how often noise exceeds these gaps."""
        return special.stdtr(self.freedom, -gaps / self.deviation)

    def bar(self, chance: ArrayLike) -> Values:
        """Return the gap that noise exceeds with this chance."""
        return -special.stdtrit(self.freedom, chance) * self.deviation

    def capped_bar(self, chance: ArrayLike, fault_gap: ArrayLike = FAULT_GAP) -> Values:
        """Return `bar`, except that from the size of a fault on, a heavy tail is no longer an excuse."""
        return np.minimum(self.bar(chance), np.maximum(fault_gap, self.with_freedom(NORMAL).bar(chance)))

    def with_freedom(self, freedom: ArrayLike) -> "Noise":
        return Noise(self.deviation, np.asarray(freedom, float))


def doubt(uncertainty: Values) -> Values:
    """Return how far noisy figures may be off, beyond the noise that their peers show."""
    return np.nan_to_num(np.log1p(DOUBT_PER_UNCERTAINTY * uncertainty), nan=UNKNOWN_DOUBT)


def host_noise(variance: ArrayLike, freedom: ArrayLike, usual: float = HOST_SPREAD) -> Noise:
    """Return the noise of hosts that showed this variance. It is raised to `usual` if they are under four.

    More hosts may also agree by luck, so `usual` then weighs as much as one of them.
    """
    seen, freedom = np.asarray(variance, float), np.maximum(freedom, 0)
    least = np.where(freedom < HEAVIEST_TAIL, usual**2, (freedom * seen + usual**2) / (freedom + 1))
    return Noise(np.sqrt(np.maximum(seen, least)), np.maximum(freedom, HEAVIEST_TAIL))


def learn(values: Values, group_sizes: ArrayLike = 1, runs: int = 1) -> tuple[Values, Noise]:
    """Return the centre and the noise of each column, whose values may include faults.

    A group's devices share one value. A column of too few values is taken to vary as hosts do.
    """
    kept = _without_faults(values)
    counts = arrays.count(kept) / np.asarray(group_sizes)
    is_known = (counts > 1) & (arrays.count(values) >= MIN_PEERS * np.asarray(group_sizes))
    centre, deviation = np.zeros(len(counts)), np.full(len(counts), HOST_SPREAD * np.sqrt(2))
    freedom = np.full(len(counts), HEAVIEST_TAIL)
    if is_known.any():
        kept, counts = kept[:, is_known], counts[is_known]
        variances, pooled_freedom = _pooled(arrays.variance(kept), counts - 1)
        centre[is_known], deviation[is_known] = arrays.mean(kept), np.sqrt(variances * (1 + 1 / counts))
        # A far value widens its column's spread, and so would hide. Scale each by the spread without it.
        residuals = kept - centre[is_known]
        squares = variances * pooled_freedom - residuals**2 * counts / (counts - 1)
        others = np.maximum(squares / np.maximum(pooled_freedom - 1, 1), MIN_SPREAD**2)
        freedom[is_known] = np.minimum(pooled_freedom, _tail(residuals / np.sqrt(others), runs))
    return centre, Noise(deviation, freedom)


def _without_faults(values: Values) -> Values:
    """Drop the values far above their column's median. Pull in those far below, as no fault is faster."""
    middle, mads = arrays.median(values), arrays.scaled_mad(values)
    reach = np.maximum(OUTLIER_MADS * mads, MAX_NOISE_MADS * np.fmax(arrays.median(mads), MIN_SPREAD))
    return np.where(values > middle + reach, np.nan, np.maximum(values, middle - reach))


def _pooled(variances: Values, freedom: Values) -> tuple[Values, Values]:
    """Pool the cases' variances, the more so the better they agree (Smyth's moderated t, 2004)."""
    variances = np.maximum(variances, MIN_SPREAD**2)
    if len(variances) < 2:
        return variances, freedom
    logs = np.log(variances) - special.digamma(freedom / 2) + np.log(freedom / 2)
    excess = logs.var(ddof=1) - special.polygamma(1, freedom / 2).mean()
    # The trigamma function has no closed inverse, so search a grid.
    candidates = np.geomspace(0.1, freedom.sum(), 100)
    prior_freedom = candidates[np.abs(special.polygamma(1, candidates / 2) - excess).argmin()]
    prior_variance = np.exp(logs.mean() + special.digamma(prior_freedom / 2) - np.log(prior_freedom / 2))
    total_freedom = prior_freedom + freedom
    return (prior_freedom * prior_variance + freedom * variances) / total_freedom, total_freedom


def _tail(scores: Values, runs: int) -> float:
    """Estimate a t's degrees of freedom from the scores' excess kurtosis, which is about 6 over them."""
    scores = scores[~np.isnan(scores)]
    squares = np.square(scores)
    if not squares.any():
        return NORMAL
    skewness = (squares * scores).mean() / squares.mean() ** 1.5
    # Noise that leans to the slow side has a longer tail there than its kurtosis shows.
    excess = np.square(squares).mean() / squares.mean() ** 2 - 3 + 2 * max(skewness, 0) ** 2
    excess *= runs  # a difference of two runs has half their kurtosis, and as long a tail
    return max(HEAVIEST_TAIL, 6 / excess) if excess > 0 else NORMAL


@dataclass(frozen=True, kw_only=True)
class Gaps:
    """How much slower each figure is than its peers. Each array is by night, device and case."""

    to_peers: Values
    is_usual: Mask  # whether the figure may show the noise: it is not in a slower population
    hosts: Indexes  # numbers each device's host
    doubts: Values  # as from `doubt`
    # For a change between runs, the gap to the device's own past. One that missed a gain has not slowed.
    to_itself: Values | None = None
    group_sizes: ArrayLike = 1  # the size of each case's groups, whose devices have one figure

    @property
    def runs(self) -> int:
        return 1 if self.to_itself is None else 2

    @cached_property
    def sizes(self) -> Values:
        """Return how much slower each figure is at the least."""
        gaps = self.to_peers if self.to_itself is None else np.minimum(self.to_peers, self.to_itself)
        return gaps - self.doubts

    @cached_property
    def cases(self) -> Indexes:
        """Count each device's cases, by night."""
        return arrays.count(self.to_peers, 2)

    @cached_property
    def device_gaps(self) -> Values:
        """Return each device's typical gap, by night."""
        return arrays.median(self.to_peers, 2, lower=True)

    @cached_property
    def is_far_behind(self) -> Mask:
        """Mark, by night, the devices that are far behind and not usual in most cases."""
        return (self.device_gaps > LARGE_GAP) & (2 * self.is_usual.sum(2) < self.cases)

    @cached_property
    def has_neighbours(self) -> Mask:
        """Mark the devices whose host has enough of them to be told from any one."""
        return np.bincount(self.hosts)[self.hosts] >= MIN_PEERS

    @cached_property
    def host_of(self) -> Indexes:
        """Number each device's host. A device without enough neighbours counts as a host of its own."""
        own = -1 - np.arange(len(self.hosts))
        return np.unique(np.where(self.has_neighbours, self.hosts, own), return_inverse=True)[1]

    @cached_property
    def host_gaps(self) -> Values:
        """Return each host's typical gap by night. Its far slower devices count only if it has no others."""
        all_gaps = arrays.by_host(self.device_gaps, self.host_of)
        usual = arrays.median(
            arrays.by_host(np.where(self.is_far_behind, np.nan, self.device_gaps), self.host_of), 2
        )
        return np.where(np.isnan(usual), arrays.median(all_gaps, 2), usual)


def slower(gaps: Gaps, chance: float = FALSE_ALARM) -> Mask:
    """Mark the figures that are over MIN_GAP slower, and beyond chance by any one of four tests."""
    is_large, is_gross = gaps.sizes > MIN_GAP, gaps.sizes >= GROSS_GAP
    if not (is_large & ~is_gross).any():
        return is_gross
    chance /= len(gaps.hosts)
    return is_large & (is_gross | _in_some_cases(gaps, chance) | _throughout(gaps, chance)[..., None])


def _in_some_cases(gaps: Gaps, chance: float) -> Mask:
    """Test whether one figure of a device, or its worst few together, are beyond the noise of figures."""
    # What follows a device through its cases counts once, in `_throughout`. Few cases can't show what does.
    has_cases = gaps.cases >= MIN_RELIABLE
    of_host = np.where(gaps.has_neighbours, gaps.host_gaps[:, gaps.host_of], 0)
    figures = gaps.to_peers - np.where(has_cases, gaps.device_gaps, of_host)[..., None]
    scale = np.ones((figures.shape[1], 1))
    if len(figures) >= MIN_RELIABLE:  # enough nights to show that a device is always noisier than its pool
        own = arrays.median(arrays.median(np.abs(figures), 0), 1)
        scale = np.fmax(own / np.fmax(arrays.median(own), MIN_SPREAD), 1)[:, None]
    # The case that gave a device's median has no noise left, and would make the tail look heavy.
    is_median = (figures == 0) & (np.cumsum(figures == 0, axis=2) == 1) & has_cases[..., None]
    usual = np.where(gaps.is_usual & ~is_median, figures / scale, np.nan)
    centre, noise = learn(usual.reshape(-1, figures.shape[2]), gaps.group_sizes, gaps.runs)

    suspects = (gaps.sizes > MIN_GAP).any(2)
    excess = (figures - gaps.doubts) / scale - centre
    chances = noise.chance(excess[suspects])
    cases = gaps.cases[suspects][:, None]
    ordered, rank = np.sort(chances, axis=1), np.arange(1, figures.shape[2] + 1)
    # The chance that `rank` of a device's cases, or more, are each as unlikely as its case of that rank.
    together = special.betainc(rank, np.maximum(cases - rank + 1, 1), ordered)
    # The shares 1 / (rank * (rank - 1)) add up to 1 over the ranks from 2 on.
    is_proof = (rank > 1) & (together * rank * (rank - 1) < chance) & has_cases[suspects][:, None]
    last_of_proof = np.where(is_proof, ordered, -1).max(1, keepdims=True)
    found = np.zeros(figures.shape, bool)
    found[suspects] = (chances < chance / cases) | (chances <= last_of_proof)
    # A heavy tail makes stray figures, and no whole population of them.
    return found | (~gaps.is_usual & (excess > noise.capped_bar(chance / figures.shape[2])))


def _throughout(gaps: Gaps, chance: float) -> Mask:
    """Test each device's typical gap: against its neighbours, and against the other hosts."""
    in_host = np.where(gaps.has_neighbours, gaps.device_gaps - gaps.host_gaps[:, gaps.host_of], np.nan)
    device_noise = learn(np.where(gaps.is_far_behind, np.nan, in_host).reshape(-1, 1))[1]
    device_bar = np.where(gaps.cases > 1, device_noise.capped_bar(chance), device_noise.bar(chance))
    device_bar = np.maximum(np.where(gaps.has_neighbours, device_bar, 0), MIN_GAP)

    # The hosts' scatter is learnt without the slowest, which is under test, and without the faulty.
    others = np.sort(gaps.host_gaps[~np.isnan(gaps.host_gaps)])[:-1]
    others = others[others < FAULT_GAP]
    noise = host_noise(arrays.variance(others), len(others) - 1, HOST_SPREAD * np.sqrt(gaps.runs))
    centre, widening = (others.mean(), np.sqrt(1 + 1 / len(others))) if len(others) else (0, 1)
    # Both runs of a change add their host's shift, but two hosts are seldom that unlucky at once.
    is_lone = np.count_nonzero(gaps.host_gaps > FAULT_GAP, axis=1, keepdims=True) < 2
    fault_gap = FAULT_GAP * np.where(is_lone, np.sqrt(gaps.runs), 1)
    host_chance = chance * len(gaps.hosts) / gaps.host_gaps.size  # each host has a try on each night
    host_bar = Noise(noise.deviation * widening, noise.freedom).capped_bar(host_chance, fault_gap)

    doubts = arrays.median(np.where(np.isnan(gaps.sizes), np.nan, gaps.doubts), 2)
    beyond_hosts = gaps.device_gaps - doubts - centre
    if gaps.to_itself is not None:
        beyond_hosts = np.minimum(beyond_hosts, arrays.median(gaps.sizes, 2, lower=True))
    return (in_host - doubts > device_bar) | (beyond_hosts > np.maximum(host_bar, device_bar))

"""Says which series rose by a slope or a step. A series is a column, and a row is a night."""

import numpy as np

from fleetmark.orchestrator.analysis.statistics import arrays, noise
from fleetmark.orchestrator.analysis.statistics.arrays import Indexes, Values
from fleetmark.orchestrator.analysis.statistics.noise import Noise
from fleetmark.orchestrator.analysis.statistics.thresholds import (
    HOST_SPREAD,
    MAX_NIGHT_SCORE,
    MAX_NOISE_MADS,
    MIN_GAP,
    MIN_NIGHTS_FOR_LINGERING,
    MIN_PEERS,
    MIN_RELIABLE,
    RECENT_NIGHTS,
)

# Successive differences share a night, and the largest are dropped, so each is under one degree of freedom.
FREEDOM_PER_DIFFERENCE = 0.6


def nightly_spread(values: Values) -> float:
    """Return the standard deviation of one night over all of these series, from their newest differences."""
    differences = np.diff(values[~np.isnan(values).all(1)][-RECENT_NIGHTS:], axis=0)
    return float(noise.learn(differences.reshape(-1, 1))[1].deviation[0] / np.sqrt(2))


def noisiness(figures: Values, spreads: Values) -> Values:
    """Return how many times noisier than its pool each device is, in its typical case. It is at least 1."""
    sizes = np.abs(np.diff(figures[:, -RECENT_NIGHTS:], axis=1))
    own = arrays.median(arrays.median(sizes, 1) / spreads[:, None])
    return (
        np.fmax(own / np.fmax(arrays.median(own), 0.5), 1)
        if len(figures) >= MIN_RELIABLE
        else np.ones(len(own))
    )


def rises(
    values: Values, days: Values, hosts: Indexes, chance: float, noisiness: Values
) -> tuple[Values, Values]:
    """Test each series for a slope, and for a step on any night. `chance` is that of a false alarm in one.

    Returns each one's score, which is 0 where noise explains it, and its standard deviation.
    """
    has_figures = ~np.isnan(values).all(1)
    if not has_figures.all():
        values, days = values[has_figures], days[has_figures]
    if len(values) < MIN_PEERS:
        return np.zeros(len(hosts)), np.full(len(hosts), np.nan)
    packed, packed_days = _packed(values, days)
    deviation, of_mean = _noise(values[-RECENT_NIGHTS:], packed[-RECENT_NIGHTS:], hosts, noisiness)
    scores = ((packed - arrays.median(packed)) / deviation).clip(-MAX_NIGHT_SCORE, MAX_NIGHT_SCORE)
    rise, error = arrays.slope(scores, packed_days)
    slope, step = rise / error, _best_step(scores)
    step_tests = 1 + 3 * np.log(len(values) - 1)  # steps on successive nights are nearly one test
    is_rise = (slope > of_mean.bar(chance / 2)) | (step > of_mean.bar(chance / 2 / step_tests))
    return np.where(is_rise, np.fmax(slope, step) / of_mean.deviation, 0), deviation


def _packed(values: Values, days: Values) -> tuple[Values, Values]:
    """Move each series' gaps to its start, so that its last row is its newest. Return their days too."""
    is_known = ~np.isnan(values)
    if is_known.all():
        return values, days[:, None].astype(values.dtype)
    order = np.argsort(is_known, axis=0, kind="stable")
    return np.take_along_axis(values, order, 0), days.astype(values.dtype)[order]


def _noise(values: Values, packed: Values, hosts: Indexes, noisiness: Values) -> tuple[Values, Noise]:
    """Return each series' standard deviation, and the noise of a mean of nights in its standard errors."""
    spread = nightly_spread(packed)
    sizes = np.abs(np.diff(packed, axis=0))
    counts = arrays.count(sizes)
    # A device may be noisier than its pool. Its largest difference is left out, as it may be a step.
    own = (np.nansum(sizes, 0) - np.fmax.reduce(sizes)) / np.maximum(counts - 1, 1) * np.sqrt(np.pi) / 2
    deviation = np.maximum(np.where(counts > MIN_PEERS, own, 0), spread * noisiness).astype(packed.dtype)

    series = max(np.count_nonzero(counts), 1)
    freedom = FREEDOM_PER_DIFFERENCE * counts.sum() / series * min(_independent(values, hosts), series)
    return deviation, Noise(np.array(_lingering(packed, spread)), np.array(max(freedom, 2)))


def _independent(values: Values, hosts: Indexes) -> float:
    """Count the independent series, as a pool or a host may move as one (Satterthwaite's rule)."""
    differences = np.nan_to_num(np.diff(values, axis=0)).clip(-MIN_GAP, MIN_GAP)
    if not (total := np.square(differences).mean()):
        return len(hosts)
    sizes, on_hosts = np.bincount(hosts), np.nansum(arrays.by_host(differences, hosts), 2)
    of_pool = np.square(differences.mean(1)).mean() / total
    of_host = (np.square(on_hosts).mean(0) / sizes).sum() / len(hosts) / total
    return float(1 / (of_pool**2 + (of_host - of_pool) ** 2 / len(sizes) + (1 - of_host) ** 2 / len(hosts)))


def _lingering(packed: Values, spread: float) -> float:
    """Return how much more a mean of nights varies if noise lingers, as the weather does.

    Nights that are three apart then differ more than successive ones. The noise is taken as autoregressive.
    """
    if len(packed) < MIN_NIGHTS_FOR_LINGERING:
        return 1.0
    apart = packed[3:] - packed[:-3]
    apart -= arrays.median(apart)  # a steady decline is no noise
    ratio = max(float(noise.learn(apart.reshape(-1, 1))[1].deviation[0]) ** 2 / 2 / spread**2, 1)
    return float(np.sqrt(ratio * (2 * ratio - 1)))


def _best_step(scores: Values) -> Values:
    """Return, over all the splits of each series, the largest rise of its mean in standard errors."""
    known = arrays.count(scores).astype(scores.dtype)
    after = np.arange(len(scores) - 1, 0, -1, dtype=scores.dtype)[:, None]
    shortfall = -np.nancumsum(scores - arrays.mean(scores), axis=0)[:-1]
    return (shortfall * np.sqrt(known / (after * np.maximum(known - after, 1)))).max(0)


def without_spikes(values: Values) -> Values:
    """Replace each value by the median of it and its neighbours. That leaves a step or a slope as it is."""
    smoothed = values.copy()
    before, here, after = values[:-2], values[1:-1], values[2:]
    smoothed[1:-1] = np.clip(here, np.minimum(before, after), np.maximum(before, after))
    return smoothed


def spread_of_pool(level: Values, hosts: int) -> float:
    """Return the noise of a pool's nightly median, without its largest difference, which may be a step."""
    sizes = np.sort(np.abs(np.diff(level[~np.isnan(level)])))[:-1]
    reach = MAX_NOISE_MADS * np.median(sizes) if len(sizes) else 0  # so that other steps count little
    variance = np.square(np.minimum(sizes, reach)).sum() / max(len(sizes), 1) / 2
    freedom = FREEDOM_PER_DIFFERENCE * len(sizes)
    return float(noise.host_noise(variance, freedom, HOST_SPREAD / np.sqrt(hosts)).deviation)


def pool_steps(level: Values, spread: float, window: int) -> Values:
    """Return, in standard errors, how far `window` nights from each one on differ from those before it."""
    scores, nights = np.zeros(len(level)), np.flatnonzero(~np.isnan(level))
    if len(nights) >= MIN_PEERS:
        sums = np.concatenate([[0], np.cumsum(without_spikes(level[nights]), dtype=float)])
        split = np.arange(1, len(nights))
        before, after = np.minimum(split, window), np.minimum(len(nights) - split, window)
        size = (sums[split + after] - sums[split]) / after - (sums[split] - sums[split - before]) / before
        scores[nights[1:]] = size / spread / np.sqrt(1 / before + 1 / after)
    return scores

"""Finds and describes the devices of one pool that got slower than they were.

Figures are slownesses, by case, night and device. Each of the newest nights is compared with the one before
it, just as `diff` would. Longer series are also tested for a slope or a step that no single night shows.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fleetmark.orchestrator.analysis.history import shapes
from fleetmark.orchestrator.analysis.history.pool_steps import PoolSteps, SharedStep
from fleetmark.orchestrator.analysis.statistics import arrays, changes, trends
from fleetmark.orchestrator.analysis.statistics.arrays import Indexes, Values
from fleetmark.orchestrator.analysis.statistics.thresholds import (
    FALSE_TREND,
    FAULT_GAP,
    HOST_SPREAD,
    LASTING_SHARE,
    MIN_CHANGE,
    MIN_GAP,
    MIN_PEERS,
    OUTLIER_MADS,
    POOL_STEP_NIGHTS,
    RECENT_NIGHTS,
)


@dataclass(frozen=True)
class Slowdown:
    """A device got slower."""

    shape: shapes.Shape
    case: int  # the number of the case that changed most
    cases: int  # how many of its cases slowed by half as much or more


@dataclass(frozen=True)
class PoolTrends:
    """What changed in one pool."""

    shared: list[SharedStep]
    slowdowns: dict[int, Slowdown]  # by the number of the device


class _Suspect(NamedTuple):
    """A series of one device that rose by more than noise explains."""

    score: float
    case: int | None  # None for the mean over the cases
    values: Values
    deviation: float
    is_relative: bool = False  # whether the median of its pool or its host was taken out
    jump: int | None = None  # the night that shows the rise by itself


def find(
    figures: Values,
    days: Values,
    hosts: Indexes,
    doubts: ArrayLike = 0,
    group_sizes: ArrayLike = 1,
    pools: int = 1,
    is_sweep: ArrayLike = True,
) -> PoolTrends:
    """Analyse a pool, and change its `figures` in place.

    `doubts`, of the newest RECENT_NIGHTS alone, `group_sizes` and `pools` are as for `changes.of_pool`.
    `is_sweep` marks the nights that did not choose hosts or devices.
    """
    levels, usual = map(np.array, zip(*map(centre, figures), strict=True))
    steps = PoolSteps(figures, levels)
    steps.scan(days, int(hosts.max()) + 1)

    start = max(len(days) - RECENT_NIGHTS, 0)
    recent = (figures[:, start:] + usual[:, None]).transpose(1, 2, 0)
    doubts = np.broadcast_to(doubts, figures[:, start:].shape).transpose(1, 2, 0)
    nightly = changes.of_pool(recent, hosts, doubts, group_sizes, pools)
    is_sweep = np.broadcast_to(is_sweep, len(days))
    for before, case in np.argwhere(nightly.pool_shift).tolist():
        night, size = start + before + 1, float(nightly.pool_shift[before, case])
        devices = int(arrays.count(figures[case, night]))
        if nightly.is_paired[before, case]:
            # The step of one or two devices is their own.
            is_step = devices >= MIN_PEERS and _lasts(levels[case], night, size, MIN_CHANGE)
            is_step = is_step and not steps.is_slope(case, night, days)
        else:  # other devices show a change only if both nights had the whole pool
            level = arrays.median(recent[:, :, case], 1)
            is_step = all(is_sweep[night - 1 : night + 1]) and _lasts(level, before + 1, size, MIN_CHANGE)
        if is_step:
            steps.add(case, night, size, devices)

    pool = _Pool(figures, levels, days, hosts)
    suspects = defaultdict(list)
    is_fault = (nightly.is_slower & (nightly.excess > FAULT_GAP)).sum(2) > 1
    for before, device, case in np.argwhere(nightly.is_slower).tolist():
        night, values = start + before + 1, figures[case, :, device].copy()
        has_lasted = _lasts(values, night, nightly.excess[before, device, case], MIN_GAP)
        if not has_lasted and is_fault[before, device]:
            # Noise is never that far off in several cases, so this is a relapse after one good night.
            values[: np.flatnonzero(~np.isnan(values[:night]))[-1]] = np.nan
        elif not has_lasted:
            continue
        suspects[device].append(_Suspect(0, case, values, pool.spreads[case], jump=night))
    for device, suspect in pool.suspects(FALSE_TREND / pools / len(hosts)):
        suspects[device].append(suspect)
    slowdowns = {device: pool.slowdown(device, found) for device, found in suspects.items()}
    return PoolTrends(steps.found, {device: found for device, found in slowdowns.items() if found})


def centre(figures: Values) -> tuple[Values, Values]:
    """Subtract each device's usual figure in place. Return the pool's nightly median, and those figures.

    A night with under half of the usual devices has no median: it may be a re-test of the slow ones.
    """
    usual, counts = arrays.median(figures), arrays.count(figures, 1)
    if counts.min() < figures.shape[1]:
        # Devices that were there at different times have seen different levels.
        for _ in range(2):
            usual = arrays.median(figures - arrays.median(figures - usual, 1)[:, None])
    figures -= usual
    least = max(np.median(counts[counts > 0]) / 2, 2) if counts.any() else 2
    return np.where(counts >= least, arrays.median(figures, 1), np.nan), usual


def _lasts(values: Values, night: int, size: float, least: float) -> bool:
    """Say whether the nights around a jump show most of it, and `least`. Each night gives chance a try."""
    before, after = (side[~np.isnan(side)] for side in (values[:night], values[night:]))
    if len(before) + len(after) <= 2 or not (len(before) and len(after)):
        return True
    window = max(POOL_STEP_NIGHTS)
    lasting = (np.median(after[:window]) - np.median(before[-window:])) * np.sign(size)
    return bool(lasting > max(abs(size) * LASTING_SHARE, least))


class _Pool:
    """A pool's figures, centred and without its shared steps."""

    def __init__(self, figures: Values, levels: Values, days: Values, hosts: Indexes) -> None:
        self._figures, self._levels, self._days, self._hosts = figures, levels, days, hosts
        self.spreads = np.array([trends.nightly_spread(of_case) for of_case in figures])
        # A case weighs by its precision, up to a point, so that no one case makes the mean.
        self._weights = (np.maximum(self.spreads, HOST_SPREAD / 4) ** -2).astype(figures.dtype)

    def suspects(self, chance: float) -> Iterator[tuple[int, _Suspect]]:
        """Yield the series that have a slope or a step. `chance` is that of a false one for a device."""
        nights = len(self._days)
        starts = [0, nights - RECENT_NIGHTS] if nights > 1.5 * RECENT_NIGHTS else [0]
        by_device = trends.noisiness(self._figures, self.spreads)
        for case, is_relative, values in self._series():
            noisiness = by_device if case is not None else np.ones(len(by_device))
            tests = len(starts) * (1 if case is None else len(self._figures))
            for start in starts:
                scores, deviations = trends.rises(
                    values[start:], self._days[start:], self._hosts, chance / tests, noisiness
                )
                for device in np.flatnonzero(scores).tolist():
                    own = np.where(np.arange(nights) >= start, values[:, device], np.nan)
                    yield device, _Suspect(scores[device], case, own, deviations[device], is_relative)

    def _series(self) -> Iterator[tuple[int | None, bool, Values]]:
        """Yield each case and the mean over the cases: as they are, and without the pool's or host's median.

        So neither a shift of a host or a pool, nor peers that also decline, can hide a device.
        """
        has_peers = len(self._hosts) >= MIN_PEERS
        for case, values in enumerate(self._figures if len(self._figures) > 1 else ()):
            yield case, False, values
            if has_peers and np.ptp(np.nan_to_num(self._levels[case])) > self.spreads[case] / 2:
                yield case, True, values - self._levels[case][:, None]
        means = self._mean_over_cases(self._figures)
        yield None, False, means
        if has_peers:
            yield None, True, means - self._mean_over_cases(self._levels[:, :, None])
        on_hosts = arrays.by_host(means, self._hosts)
        if on_hosts.shape[1] > 1 and on_hosts.shape[2] >= MIN_PEERS:
            of_host = np.where(arrays.count(on_hosts, 2) >= MIN_PEERS, arrays.median(on_hosts, 2), np.nan)
            yield None, True, means - of_host[:, self._hosts]

    def _mean_over_cases(self, figures: Values) -> Values:
        """Return the weighted mean, which is unknown where a device lacks over half of its usual weight."""
        sums, weights = np.zeros((2, *figures.shape[1:]), figures.dtype)
        for values, weight in zip(figures, self._weights, strict=True):
            is_known = ~np.isnan(values)
            sums += np.where(is_known, values, 0) * weight
            weights += is_known * weight
        weights[weights == 0] = np.nan
        return np.where(weights >= arrays.median(weights) / 2, sums / weights, np.nan)

    def slowdown(self, device: int, suspects: list[_Suspect]) -> Slowdown | None:
        """Describe a device by its surest series, unless another rose far more or lasted longer."""
        best = None
        for suspect in sorted(suspects, key=lambda suspect: -suspect.score):
            is_settled = best is not None and not best.shape.has_recovered
            to_beat = best.shape.size + OUTLIER_MADS * suspect.deviation if best and is_settled else 0
            if np.nanmax(suspect.values) - np.nanmin(suspect.values) <= to_beat:
                continue
            found = self._described(device, suspect)
            if found and (best is None or (not found.shape.has_recovered and found.shape.size > to_beat)):
                best = found
        return best

    def _described(self, device: int, suspect: _Suspect) -> Slowdown | None:
        """Give a rise its shape, and the size of its worst case. None if only the device's peers gained."""
        shape = shapes.fit(suspect.values, self._days, suspect.deviation)
        if suspect.jump and (shape.has_recovered or shape.size < MIN_CHANGE):
            shape = shapes.step_at(suspect.values, suspect.jump, suspect.deviation)
        course = np.where(np.isnan(suspect.values), np.nan, shape.course)[:, None]
        own = np.where(np.isnan(course), np.nan, self._figures[:, :, device].T)
        by_case, errors = arrays.slope(own, course)
        if shape.size < MIN_CHANGE or np.isnan(by_case).all():
            return None
        size = shape.size
        if suspect.is_relative:
            alone = arrays.mean(own if suspect.case is None else own[:, [suspect.case]], 1)[:, None]
            rise, error = arrays.slope(alone, course)
            if abs(rise[0] - size) > 2.5 * error[0] * trends.nightly_spread(alone - suspect.values[:, None]):
                size = float(rise[0])
        # The worst of many like cases is so by chance, and their mean is then the truer size.
        least = by_case - OUTLIER_MADS * errors * self.spreads
        worst = int(np.nanargmax(least))
        if worst != suspect.case and least[worst] > size:
            size = float(by_case[worst])
        elif suspect.case is not None:
            worst = suspect.case
        if size < MIN_CHANGE:
            return None
        return Slowdown(replace(shape, size=size), worst, max(int(np.count_nonzero(by_case >= size / 2)), 1))

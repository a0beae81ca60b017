"""Takes the steps that nearly all of a pool made together, in either direction, out of its figures."""

from dataclasses import dataclass

import numpy as np

from fleetmark.orchestrator.analysis.statistics import arrays, trends
from fleetmark.orchestrator.analysis.statistics.arrays import Values
from fleetmark.orchestrator.analysis.statistics.thresholds import (
    FAST_SHARE,
    MIN_CHANGE,
    MIN_PEERS,
    OUTLIER_MADS,
    POOL_STEP_NIGHTS,
    POOL_STEP_SCORE,
    SAME_STEP_SCORE,
)


@dataclass(frozen=True)
class SharedStep:
    """A step of a pool's median."""

    night: int
    previous_night: int  # the pool's last one before it
    sizes: dict[int, float]  # on a log scale, by the number of each case that stepped; above 0 is slower
    devices: int  # how many took part


class PoolSteps:
    """Collects a pool's steps, and subtracts each from its figures and its nightly medians, `levels`."""

    def __init__(self, figures: Values, levels: Values) -> None:
        self._figures, self._levels = figures, levels
        self._steps: dict[int, SharedStep] = {}

    @property
    def found(self) -> list[SharedStep]:
        return [self._steps[night] for night in sorted(self._steps)]

    def add(
        self, case: int, night: int, size: float, devices: int, has_stayed: arrays.Mask | bool = False
    ) -> None:
        """Record and subtract one case's step. The devices that stayed keep their figures."""
        self._figures[case, night:] -= np.where(has_stayed, 0, size).astype(self._figures.dtype)
        self._levels[case, night:] -= size
        previous = int(np.flatnonzero(arrays.count(self._figures[case, :night], 1))[-1])
        step = self._steps.get(night, SharedStep(night, previous, {}, 0))
        sizes = step.sizes | {case: step.sizes.get(case, 0) + size}
        self._steps[night] = SharedStep(night, step.previous_night, sizes, max(step.devices, devices))

    def is_slope(self, case: int, night: int, days: Values) -> bool:
        """Say whether a jump is only part of a slope, in a series long enough for that to be found as one."""
        level, (sharp, faint) = self._levels[case], POOL_STEP_NIGHTS
        return bool(arrays.count(level) >= faint) and not _is_sharp(level, days, night, sharp, 0)

    def scan(self, days: Values, hosts: int) -> None:
        """Find the steps that several nights of the pool's median show, the clearest first."""
        levels = self._levels
        spreads = [trends.spread_of_pool(level, hosts) for level in levels]
        for window in POOL_STEP_NIGHTS:
            scores = np.abs([trends.pool_steps(*one, window) for one in zip(levels, spreads, strict=True)])
            is_tried = np.zeros(levels.shape, bool)
            while (untried := np.where(is_tried, 0, scores)).max() >= POOL_STEP_SCORE:
                first, night = map(int, np.unravel_index(untried.argmax(), scores.shape))
                is_tried[first, night] = True
                if not _is_sharp(levels[first], days, night, window, spreads[first]):
                    continue
                others = np.flatnonzero(scores[:, night] >= SAME_STEP_SCORE).tolist()
                for case in dict.fromkeys([first, *others]):
                    if self._add_if_shared(case, night, window):
                        scores[case] = np.abs(trends.pool_steps(levels[case], spreads[case], window))
                    elif case == first:
                        break

    def _add_if_shared(self, case: int, night: int, window: int) -> bool:
        """Add a step unless the devices that did not take part are enough to set the pool's bar."""
        level, figures = self._levels[case], self._figures[case]
        before, after = _around(level, night, window)
        size = float(np.median(level[after]) - np.median(level[before]))
        jumps = arrays.median(figures[after]) - arrays.median(figures[before])
        has_moved, known = jumps * np.sign(size) > abs(size) / 3, arrays.count(jumps)
        # Half of the least change is taken out too, or it would add to each device's own.
        if abs(size) < MIN_CHANGE / 2 or known < MIN_PEERS or has_moved.sum() < (1 - FAST_SHARE) * known:
            return False
        has_stayed = ~has_moved & (np.abs(jumps - size) > OUTLIER_MADS * arrays.scaled_mad(jumps))
        self.add(case, night, size, int(has_moved.sum()), has_stayed)
        return True


def _around(level: Values, night: int, window: int) -> tuple[list[int], list[int]]:
    """Return the nights with a level just before this one, and from it on."""
    nights = np.flatnonzero(~np.isnan(level))
    return list(nights[nights < night][-window:]), list(nights[nights >= night][:window])


def _is_sharp(level: Values, days: Values, night: int, window: int, spread: float) -> bool:
    """Say whether the step lies at this night, and fits the nights around it clearly better than a slope."""
    before, after = _around(level, night, window)
    if not (before and after):
        return False
    size = np.median(level[after]) - np.median(level[before])
    if (level[after[0]] - level[before[-1]]) * np.sign(size) < abs(size) / 2:
        return False
    values, when = level[before + after].astype(float), days[before + after]
    of_step = level[before].var() * len(before) + level[after].var() * len(after)
    rise = np.nan_to_num(arrays.slope(values, when)[0])
    return bool(of_step + 2 * spread**2 < (values - rise * when).var() * len(values))

"""Decides how long to warm up and how long to sample."""

import math
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass

from fleetmark.orchestrator.model import median
from fleetmark.orchestrator.model.case import Limits
from fleetmark.orchestrator.model.samples import PRECISION
from fleetmark.orchestrator.node.timing.clock import Clock

MIN_SAMPLES = 10  # before the precision is looked at, since a few can agree by chance
SAMPLES_PER_MIN_TIME = 200  # every sample is stored, so a long `min_time` makes longer batches
MAX_SPEED_UP = 0.02  # from one run of samples to the next; about what separates healthy GPUs
SETTLE_RUN = 3  # the fewest samples whose median one hiccup can't move
# Clocks can stay at a lower step for half a second, and times look settled all the while.
MIN_WARM_UP_SECONDS = 1.0
# If the speed swings periodically: the periods needed for a mean, and those to sample if the budget allows.
MIN_PERIODS, WANTED_PERIODS = 1.25, 2
MIN_WINDOWS = 8  # up to this many, the median's confidence interval spans all the samples
WINDOWS_PER_PERIOD = 4


@dataclass(frozen=True)
class Samples:
    """The samples of one case."""

    values: list[float]  # seconds per call
    calls: int  # per sample
    seconds: float
    total_calls: int  # samples may overlap, so this can't be worked out from them
    timed_seconds: float  # of all those calls
    misses_period: bool  # the speed swings, and the time budget was too short to average that out


class Sampler:
    """Drives a clock within a case's limits. `now` reads the time that the limits apply to."""

    def __init__(self, clock: Clock, limits: Limits, now: Callable[[], float] | None = None) -> None:
        self._clock = clock
        self._limits = limits
        self._now = now or time.perf_counter

    def warm_up(self) -> int:
        """Run until times settle, for half the time budget at most. Returns the calls per sample."""
        target = max(self._clock.sample_seconds, self._limits.min_time / SAMPLES_PER_MIN_TIME)
        started = self._now()
        calls = 1
        times: list[float] = []
        while True:
            before = self._now()
            times.append(self._clock.time(calls))
            took = self._now() - before
            elapsed = self._now() - started
            if took < target:
                # Aim a little past the target, and grow tenfold at most.
                calls = math.ceil(calls * min(10, 1.2 * target / max(took, 1e-9)))
                times = []
            elif elapsed >= self._limits.time_budget / 2 or (
                elapsed >= MIN_WARM_UP_SECONDS and _settled(times)
            ):
                return self._clock.prepare(calls)

    def sample(self, calls: int, period: float = 0.0) -> Samples:
        """Sample for `min_time`, and on until the median is precise or the time budget ends.

        If the device's speed swings with a `period`, in seconds, each sample is the mean over a whole one.
        """
        started = self._now()
        check_at = MIN_SAMPLES
        batches: list[float] = []
        while True:
            batches.append(self._clock.time(calls))
            elapsed = self._now() - started
            if elapsed < self._limits.min_time:
                continue
            if elapsed + elapsed / len(batches) > self._limits.time_budget:
                break
            if len(batches) >= check_at and elapsed >= WANTED_PERIODS * period:
                if (median.uncertainty(_means_over(period, batches, elapsed)[0]) or 0) <= PRECISION:
                    break
                check_at = len(batches) * 5 // 4  # sorting after every sample would idle the device
        values, width = _means_over(period, batches, elapsed)
        return Samples(
            values=values,
            calls=calls * width,
            seconds=elapsed,
            total_calls=calls * len(batches),
            timed_seconds=calls * sum(batches),
            misses_period=elapsed < MIN_PERIODS * period,
        )


def _means_over(period: float, batches: list[float], seconds: float) -> tuple[list[float], int]:
    """Return the means of evenly spread windows of one period, and the number of batches in each.

    The windows overlap, so only a few are used: the median's interval assumes independent samples.
    """
    width = round(len(batches) * period / seconds)
    if width < 2 or seconds < MIN_PERIODS * period:
        return batches, 1
    last = len(batches) - width
    steps = min(last, max(MIN_WINDOWS - 1, WINDOWS_PER_PERIOD * last // width))
    starts = (last * step // max(steps, 1) for step in range(steps + 1))
    return [statistics.fmean(batches[start : start + width]) for start in starts], width


def _settled(times: list[float]) -> bool:
    """Tell whether the times have stopped falling. Getting slower is heat, which sampling should see."""
    if len(times) < 2 * SETTLE_RUN:
        return False
    earlier, later = times[-2 * SETTLE_RUN : -SETTLE_RUN], times[-SETTLE_RUN:]
    return statistics.median(later) >= (1 - MAX_SPEED_UP) * statistics.median(earlier)

"""Describes one series that rose: as a step or a slow decline, from which night, and by how much."""

from dataclasses import dataclass

import numpy as np

from fleetmark.orchestrator.analysis.statistics import trends
from fleetmark.orchestrator.analysis.statistics.arrays import Values

# A decline is dated later than the first night only if that fits better by this many variances of the noise.
LATER_ONSET_VARIANCES = 4
LEVEL_NIGHTS = 3  # the newest nights, which say where a series is now


@dataclass(frozen=True)
class Shape:
    """A rise of a series, on a log scale."""

    is_step: bool
    night: int  # the first that is worse
    size: float
    course: Values  # for each night, the share of the rise that had happened
    has_recovered: bool = False


def fit(values: Values, days: Values, deviation: float) -> Shape:
    """Fit a step, and a level that turns into a slope. Return the better one."""
    nights = np.flatnonzero(~np.isnan(values))
    raw, known_days = values[nights].astype(float), days[nights]
    smoothed = trends.without_spikes(raw)
    # A spike is left out, but ordinary noise stays, as smoothing would turn a short slope into stairs.
    known = np.where(np.abs(raw - smoothed) > 3 * deviation, smoothed, raw)
    step_gains, slope_gains = _gains(known - known.mean(), known_days - known_days[0])
    if step_gains.max() >= slope_gains.max() * (1 - 1e-9):
        first = int(step_gains.argmax()) + 1
        before = float(np.median(known[:first]))
        size = float(np.median(known[first:])) - before
        course = (np.arange(len(days)) >= nights[first]).astype(float)
        is_step = True
    else:
        slope_gains[0] += LATER_ONSET_VARIANCES * deviation**2
        first = int(slope_gains.argmax()) + 1
        course = np.clip((days - known_days[first - 1]) / (known_days[-1] - known_days[first - 1]), 0, 1)
        size, before = map(float, np.polyfit(course[nights], known, 1))
        is_step = False
    expected = size * float(np.median(course[nights][first:][-LEVEL_NIGHTS:]))
    has_recovered = _has_recovered(raw[first:] - before, expected, size, deviation)
    return Shape(is_step, int(nights[first]), size, course, has_recovered)


def step_at(values: Values, night: int, deviation: float) -> Shape:
    """Describe a step on a known night, against the nights just before it."""
    before, after = (side[~np.isnan(side)] for side in (values[:night], values[night:]))
    level = np.median(before[-LEVEL_NIGHTS:])
    size = float(np.median(after[:LEVEL_NIGHTS]) - level)
    course = (np.arange(len(values)) >= night).astype(float)
    return Shape(True, night, size, course, _has_recovered(after - level, size, size, deviation))


def _has_recovered(since: Values, expected: float, size: float, deviation: float) -> bool:
    """Say whether the newest nights of a rise are back under half of it, beyond their noise."""
    now = np.median(since[-LEVEL_NIGHTS:])
    return bool(now < expected / 2 - deviation or since[-1] < size / 2 - 3 * deviation)


def _gains(centred: Values, days: Values) -> tuple[Values, Values]:
    """Return how much of the sum of squares a rise explains, for a step and a slope after each night."""

    def later_sum(terms: Values) -> Values:
        return np.cumsum(terms[::-1])[-2::-1]

    count, later, onset = len(days), later_sum(np.ones(len(days))), days[:-1]
    values, later_days = later_sum(centred), later_sum(days)
    step_gains = np.maximum(values, 0) ** 2 * count / (later * (count - later))
    ramp = later_days - later * onset
    ramp_squares = later_sum(days**2) - 2 * onset * later_days + later * onset**2 - ramp**2 / count
    covariance = later_sum(centred * days) - onset * values
    is_slope = ramp_squares > 1e-6  # not among runs of one moment
    return step_gains, np.where(is_slope, np.maximum(covariance, 0) ** 2 / np.maximum(ramp_squares, 1e-6), 0)

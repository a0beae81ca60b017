"""Divides a burn-in into windows, and keeps a bounded record of their speeds."""

import math
import statistics
from collections import deque

WINDOWS = 720  # so an hour has one every 5 s
MIN_WINDOW_SECONDS = 0.25  # holds a few readings of the sensors
MAX_WINDOW_SECONDS = 30.0
MIN_WINDOWS = 40  # so that the first quarter and the last third each bound a median
INITIAL_SECONDS = 10.0  # a GPU takes longer than this to heat up
MAX_SAMPLES = 500  # every sample is stored
STRETCH = 9  # windows, whose median no single hiccup moves


def window_seconds(elapsed: float, duration: float) -> float:
    """Return the length of the next window. They are short at first, where the speed changes fastest."""
    usual = min(max(duration / WINDOWS, 1.0), MAX_WINDOW_SECONDS)
    return min(max(elapsed / 20, MIN_WINDOW_SECONDS), usual, duration / MIN_WINDOWS)


class Curve:
    """Seconds per call in the first windows, in those of the last third, and in the worst stretch."""

    def __init__(self, duration: float) -> None:
        self._duration = duration
        self.first: list[float] = []
        self.last: list[float] = []
        self.worst = -math.inf
        self._recent: deque[float] = deque(maxlen=STRETCH)
        self._late_windows = 0
        self._stride = 1  # of the late windows, one in this many is kept

    def add(self, elapsed: float, seconds_per_call: float) -> None:
        """Record a window that ended `elapsed` seconds into the burn-in."""
        self._recent.append(seconds_per_call)
        if len(self._recent) == STRETCH:
            self.worst = max(self.worst, statistics.median(self._recent))
        if not self.first or elapsed <= min(INITIAL_SECONDS, self._duration / 4):
            self.first.append(seconds_per_call)
        if elapsed < self._duration * 2 / 3:
            return
        if self._late_windows % self._stride == 0:
            self.last.append(seconds_per_call)
        self._late_windows += 1
        if len(self.last) > MAX_SAMPLES:
            self.last = self.last[::2]
            self._stride *= 2

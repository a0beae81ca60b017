"""Spreads a kernel over threads. numba's own pool would not survive the fork that starts a case."""

import itertools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

# Waking a thread takes up to 100 µs, and this much memory traffic about four times as long.
BYTES_PER_THREAD = 4 << 20


class Team:
    """As many of the threads as `size` bytes of traffic pay for, each with a range of the `parts`."""

    def __init__(self, threads: int, parts: int, size: float) -> None:
        self.size = max(1, int(min(threads, parts, size / BYTES_PER_THREAD)))
        edges = [parts * member // self.size for member in range(self.size + 1)]
        self._own, *self._others = itertools.pairwise(edges)
        self._pool = ThreadPoolExecutor(self.size)

    def run(self, work: Callable[..., object], *arguments: object) -> None:
        """Calls `work(*arguments, start, stop)` for each range."""
        started = [self._pool.submit(work, *arguments, *span) for span in self._others]
        work(*arguments, *self._own)
        for other in started:
            other.result()

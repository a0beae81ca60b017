import itertools
import re
import time
from collections.abc import Callable
from pathlib import Path

from fleetmark.orchestrator.node import host
from fleetmark.workloads.api import Benchmark


class CpuClock:
    sample_seconds = 0.002  # the timer costs 0.1 µs, and a longer sample catches more interruptions
    warm_up_seconds = 0.0

    def __init__(self, benchmark: Benchmark) -> None:
        self._run = benchmark.run
        self._before = [benchmark.setup] if benchmark.setup else []
        if benchmark.cache == "cold":
            self._before.append(_cache_clearer())

    def time(self, calls: int) -> float:
        run, now = self._run, time.perf_counter
        if not self._before:
            loop = itertools.repeat(None, calls)
            started = now()
            for _ in loop:
                run()
            return (now() - started) / calls
        total = 0.0
        for _ in range(calls):
            for step in self._before:
                step()
            started = now()
            run()
            total += now() - started
        return total / calls

    def prepare(self, calls: int) -> int:
        return calls


def _cache_clearer() -> Callable[[], object]:
    """Changes a buffer twice the size of the largest cache. A plain fill could bypass the cache."""
    import torch

    sizes = [host.read(path) for path in Path("/sys/devices/system/cpu/cpu0/cache").glob("index*/size")]
    kib = max((int(size[:-1]) for size in sizes if re.fullmatch(r"\d+K", size)), default=32 << 10)
    buffer = torch.zeros(2 * (kib << 10), dtype=torch.uint8)
    return lambda: buffer.add_(1)

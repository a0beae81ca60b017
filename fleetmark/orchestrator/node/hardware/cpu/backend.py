"""Times a workload on the CPU, and follows its memory."""

import contextlib
import ctypes
import itertools
import re
import time
from pathlib import Path

import torch

from fleetmark.orchestrator.node.hardware import host
from fleetmark.orchestrator.node.hardware.interface import Backend, CollectiveLibrary, MemoryMeter, Stopwatch
from fleetmark.orchestrator.node.timing.clock import Clock
from fleetmark.workloads.api import Benchmark

DEFAULT_CACHE_KIB = 32 << 10  # where sysfs does not say
RESET_PEAK_RSS = "5"  # the kernel's command for /proc/PID/clear_refs


class CpuBackend(Backend):
    """The CPU, inside a case process."""

    def clock(self, benchmark: Benchmark) -> Clock:
        return CpuClock(benchmark)

    def stopwatch(self) -> Stopwatch:
        return CpuStopwatch()

    def synchronize(self) -> None:
        """A CPU has no queued work."""

    def memory_meter(self) -> MemoryMeter:
        return ResidentMemory()

    def collectives(self, loopback_interface: str | None) -> "contextlib.nullcontext[CollectiveLibrary]":
        return contextlib.nullcontext(CollectiveLibrary("gloo"))


class CpuStopwatch:
    """Stamps a pass with the host's clock."""

    def __init__(self) -> None:
        self._now = time.perf_counter

    def start(self) -> None:
        """A CPU has no queued work to wait for."""

    def stamp(self) -> float:
        return self._now()

    def stop(self) -> None:
        """A CPU has no queued work to wait for."""

    def seconds(self, start: float, end: float) -> float:
        return end - start


class ResidentMemory(MemoryMeter):
    """How much the process has grown since this meter was made."""

    def __init__(self) -> None:
        self._bytes_at_start = _status_bytes("VmRSS")
        self._can_reset = True

    def reset_peak(self) -> None:
        with contextlib.suppress(AttributeError):  # glibc only
            ctypes.CDLL(None).malloc_trim(0)  # or memory that the reference has freed would still count
        try:
            Path("/proc/self/clear_refs").write_text(RESET_PEAK_RSS)
        except OSError:
            self._can_reset = False

    def peak_bytes(self) -> int | None:
        if not self._can_reset:
            return None
        return max(0, _status_bytes("VmHWM") - self._bytes_at_start)


def _status_bytes(name: str) -> int:
    """Read a size from this process's status. A regex would have to be compiled anew in each case."""
    for line in host.read("/proc/self/status").splitlines():
        if line.startswith(f"{name}:"):
            return int(line.split()[1]) * 1024
    return 0


class CpuClock(Clock):
    """Times calls with the host's clock, leaving out their set-up and the clearing of the cache."""

    sample_seconds = 0.002  # the timer costs 0.1 µs, and a longer sample catches more interruptions
    method = "host"

    def __init__(self, benchmark: Benchmark) -> None:
        self._run = benchmark.run
        self._untimed_steps = [benchmark.setup] if benchmark.setup else []
        self.own_bytes = 2 * _largest_cache_bytes() if benchmark.cache == "cold" else 0
        if self.own_bytes:
            buffer = torch.zeros(self.own_bytes, dtype=torch.uint8)
            self._untimed_steps.append(lambda: buffer.add_(1))  # a plain fill could bypass the cache

    def time(self, calls: int) -> float:
        run = self._run
        now = time.perf_counter
        if not self._untimed_steps:
            loop = itertools.repeat(None, calls)
            started = now()
            for _ in loop:
                run()
            return (now() - started) / calls
        total = 0.0
        for _ in range(calls):
            for step in self._untimed_steps:
                step()
            started = now()
            run()
            total += now() - started
        return total / calls


def _largest_cache_bytes() -> int:
    sizes = [host.read(path) for path in Path("/sys/devices/system/cpu/cpu0/cache").glob("index*/size")]
    return (
        max((int(size[:-1]) for size in sizes if re.fullmatch(r"\d+K", size)), default=DEFAULT_CACHE_KIB)
        << 10
    )

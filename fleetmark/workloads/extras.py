"""What only built-in workloads may ask of the harness."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from fleetmark.workloads.api import Benchmark


@dataclass(frozen=True)
class Yardstick:
    """Timed right after the case. The metric is the case's bytes per second over the yardstick's."""

    benchmark: Benchmark
    metric: str
    floor: float


@dataclass(frozen=True, kw_only=True)
class BuiltIn(Benchmark):
    yardstick: Yardstick | None = None
    # Goes up when an implementation is tuned: the work is the same, but old times no longer compare.
    implementation_version: int = 1
    # Verifies once more after the samples, and raises WrongResult.
    recheck: Callable[[], object] | None = None
    # Of a training step: makes one, calls the given function as each span of this rank's own computing
    # starts and ends, and returns what those calls returned.
    own_work: Callable[[Callable[[], Any]], list[Any]] | None = None
    # `verify` holds for the first call alone. The later ones agree with each other.
    checks_once: bool = False
    # The time is the host's by design, whatever share of it the GPU is seen to work.
    host_bound: bool = False
    # The time depends on how near the process's CPUs are to the GPU.
    copies_with_host: bool = False

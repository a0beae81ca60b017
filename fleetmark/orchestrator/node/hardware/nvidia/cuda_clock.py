"""Times calls, and the layers of a model, with CUDA events.

An event on an idle GPU fires at once, so the time to launch the first kernel, and every gap between short
kernels, would count. For calls that only launch, the clock first queues a spinning kernel, the gate, and
queues the batch behind it. A call that waits for the GPU, or does real work on the host, is timed as it runs.
"""

import statistics
import time
from collections.abc import Callable
from typing import Any, Protocol

from fleetmark.orchestrator.node.timing.clock import Clock
from fleetmark.workloads.api import Benchmark

MAX_LAUNCH_SECONDS = 100e-6  # more host time per call than this is work, not launching
MAX_GATED_CALLS = 256  # the driver queues about 1,000 launches before the host blocks
GATE_MARGIN = 100e-6  # seconds added to a gate, for the host's jitter
CLEARING_BYTES = 256 << 20  # as in Triton's do_bench; twice the largest L2
TRIALS = 3  # the fewest whose median one hiccup can't move
MIN_KERNEL_SECONDS = 0.5e-6  # with less per call, no kernel ran between the events
PROFILE_SLACK = 0.1  # of a call: a profile leaves out the microseconds between queued kernels
MAX_PASS_GATE_SECONDS = 0.25
PASS_GATE_FACTOR = 1.5  # of the host's time for a model's first pass, so that a slower pass still fits


class Event(Protocol):
    """A CUDA event, as torch has it."""

    def record(self) -> None: ...
    def query(self) -> bool: ...
    def elapsed_time(self, end: "Event", /) -> float: ...


class Cuda(Protocol):
    """The clock's calls into CUDA. `TorchCuda` makes them, and tests have a model of them."""

    def event(self) -> Event: ...
    def synchronize(self) -> None: ...
    def spin(self, seconds: float) -> None: ...
    def clear_cache(self) -> None: ...
    def busy_seconds(self, work: Callable[[], object]) -> float | None: ...


class CudaClock(Clock):
    """Chooses how to time a benchmark once it is warm: gated, free, or waiting for all streams."""

    sample_seconds = 0.01  # keeps the pause between samples near 1% of the load

    def __init__(
        self, benchmark: Benchmark, cuda: Cuda, now: Callable[[], float] = time.perf_counter
    ) -> None:
        self._benchmark = benchmark
        self._cuda = cuda
        self._now = now
        self.own_bytes = CLEARING_BYTES if benchmark.cache == "cold" else 0
        self._one_by_one = bool(benchmark.setup) or benchmark.cache == "cold"
        self._start = cuda.event()
        self._end = cuda.event()
        self._gate = 0.0  # seconds of spinning before each batch
        self._all_streams = False
        self._busy_share: float | None = None
        self._min_busy_share = 0.0

    @property
    def gated(self) -> bool:
        return self._gate > 0

    @property
    def method(self) -> str:
        if self.gated:
            return "gated"
        return "all_streams" if self._all_streams else "free"

    @property
    def leaves_out_gaps(self) -> bool:
        return self.gated

    def time(self, calls: int) -> float:
        if self._one_by_one:
            return statistics.fmean(self._batch(1)[0] for _ in range(calls))
        return self._batch(calls)[0] / calls

    def prepare(self, calls: int) -> int:
        """Choose the method from a few trial batches, and return the calls per sample."""
        batch = 1 if self._one_by_one else min(calls, MAX_GATED_CALLS)
        trials = [self._batch(batch) for _ in range(TRIALS)]
        device, host, wall = (statistics.median(column) / batch for column in zip(*trials, strict=True))
        if wall * batch > 1.2 * device * batch + 2 * GATE_MARGIN:
            self._all_streams = True  # work went on after our stream's last event
        elif host < MAX_LAUNCH_SECONDS:
            batch = self._try_gate(batch, host, device)
        if self.gated and self._fastest(batch) - self._fastest(0) < MIN_KERNEL_SECONDS * batch:
            self._gate = 0.0  # nothing ran on our stream
            self._all_streams = True
            return calls
        if host < device:  # the host was done early, so the GPU had work for at least the rest
            self._min_busy_share = 1 - host / device
        if self.gated:
            # The ratio alone would take a swing in the GPU's speed for idle time.
            self._busy_share = min(1.0, max(self.time(batch) / device, self._min_busy_share))
            return calls if self._one_by_one or host < device / 2 else batch
        return calls

    def busy_share(self, seconds_per_call: float) -> float | None:
        """Return how much of a call the GPU works. Ask last: it may profile, which slows later launches."""
        if self._busy_share is not None:
            return self._busy_share
        self._before_call()
        busy = self._cuda.busy_seconds(self._benchmark.run)
        if busy is None or busy / seconds_per_call < self._min_busy_share - PROFILE_SLACK:
            return None  # there is no profile, or it has lost kernels
        return min(1.0, busy / seconds_per_call)

    def _try_gate(self, batch: int, host: float, device: float) -> int:
        """Set a gate, and return the largest batch that fits behind it. A call that waits gets none."""
        while batch:
            self._gate = 2 * host * batch + GATE_MARGIN
            if any(self._gate_outlasts_queueing(batch) for _ in range(TRIALS)):
                if host < device / 2:  # a head start of one call is enough to stay ahead
                    self._gate = 2 * host + GATE_MARGIN
                return batch
            batch //= 4
        self._gate = 0.0
        return 1

    def _fastest(self, calls: int) -> float:
        return min(self._batch(calls)[0] for _ in range(TRIALS))

    def _gate_outlasts_queueing(self, batch: int) -> bool:
        self._queue(batch)
        is_still_spinning = not self._start.query()
        self._cuda.synchronize()
        return is_still_spinning

    def _before_call(self) -> None:
        if self._benchmark.setup:
            self._benchmark.setup()
        if self._benchmark.cache == "cold":
            self._cuda.clear_cache()
        self._cuda.synchronize()

    def _queue(self, calls: int) -> tuple[float, float]:
        """Queue the calls between two events. Return when the host began, and how long it took."""
        run = self._benchmark.run
        self._before_call()
        if self.gated:
            self._cuda.spin(self._gate)
        self._start.record()
        began = self._now()
        for _ in range(calls):
            run()
        host = self._now() - began
        if self._all_streams:
            self._cuda.synchronize()
        self._end.record()
        return began, host

    def _batch(self, calls: int) -> tuple[float, float, float]:
        """Run the calls. Return the seconds between the events, of queueing, and until the GPU was idle."""
        began, host = self._queue(calls)
        self._cuda.synchronize()
        wall = self._now() - began
        return self._start.elapsed_time(self._end) / 1000, host, wall


class CudaStopwatch:
    """Times a model's layers. Each pass is queued behind a gate, which hides the hooks' time on the host."""

    def __init__(self, cuda: Cuda, now: Callable[[], float] = time.perf_counter) -> None:
        self._now = now
        self._cuda = cuda
        self._gate = 0.0  # seconds of spinning
        self._began = 0.0

    def start(self) -> None:
        self._cuda.synchronize()
        if self._gate:
            self._cuda.spin(self._gate)
        self._began = self._now()

    def stamp(self) -> Event:
        event = self._cuda.event()
        event.record()
        return event

    def stop(self) -> None:
        self._gate = self._gate or min(PASS_GATE_FACTOR * (self._now() - self._began), MAX_PASS_GATE_SECONDS)
        self._cuda.synchronize()

    def seconds(self, start: Any, end: Any) -> float:
        return start.elapsed_time(end) / 1000

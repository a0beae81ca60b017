"""A clock that reads the same on every rank, so that all decide alike when to stop."""

import statistics
import time

import torch
import torch.distributed as dist

from fleetmark.orchestrator.node.hardware.interface import Backend
from fleetmark.orchestrator.node.timing.waiting_clock import WaitingClock
from fleetmark.workloads.api import Benchmark


class LockstepClock(WaitingClock):
    """Gives every rank the time of the slowest."""

    sample_seconds = 0.02  # much longer than the skew with which the ranks leave an all-reduce

    def __init__(self, benchmark: Benchmark, backend: Backend) -> None:
        super().__init__(benchmark, backend)
        self._torch_device = backend.device.torch
        self._elapsed = 0.0
        self._began: float | None = None

    def now(self) -> float:
        """Return the seconds from the first sample to the last, on which all ranks agree."""
        return self._elapsed

    def time(self, calls: int) -> float:
        if self._began is None:
            self._line_up()
        if self._setup:
            return statistics.fmean(self.largest(WaitingClock.time(self, 1)) for _ in range(calls))
        return self.largest(super().time(calls))

    def _line_up(self) -> None:
        """Wait for all ranks."""
        self.largest(0.0)

    def _before_calls(self) -> None:
        super()._before_calls()
        if self._setup:  # or the first rank to finish its set-up would time the others' set-up
            self._line_up()

    def largest(self, seconds: float) -> float:
        """Return the largest of the ranks' times. This also lines them up for what follows."""
        elapsed = 0.0 if self._began is None else time.perf_counter() - self._began
        figures = torch.tensor([seconds, elapsed], dtype=torch.float64, device=self._torch_device)
        dist.all_reduce(figures, dist.ReduceOp.MAX)
        seconds, self._elapsed = figures.tolist()
        self._began = self._began or time.perf_counter()
        return seconds

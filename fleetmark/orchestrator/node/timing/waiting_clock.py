import time

import torch

from fleetmark.workloads.api import Benchmark, CannotRun, Device


class WaitingClock:
    """The host's clock around calls and the wait for the device, which is how nccl-tests times."""

    method = "waited"
    own_bytes = 0

    def __init__(self, benchmark: Benchmark, device: Device) -> None:
        if benchmark.cache == "cold":
            raise CannotRun("A cold cache can't go with a group or a burn-in.")
        self._run, self._setup, self._on_gpu = benchmark.run, benchmark.setup, device.kind == "gpu"
        self.output: object = None  # of the last call

    def time(self, calls: int) -> float:
        """With a `setup`, make one call at a time."""
        run, self.output = self._run, None
        self._ready()
        started = time.perf_counter()
        for _ in range(calls):
            output = run()
        self._wait()
        seconds = time.perf_counter() - started
        self.output = output
        return seconds / calls

    def _ready(self) -> None:
        if self._setup:
            self._setup()
        self._wait()

    def _wait(self) -> None:
        if self._on_gpu:
            torch.cuda.synchronize()

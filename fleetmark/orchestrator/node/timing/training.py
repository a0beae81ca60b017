"""The metrics of a training step: its rate, its MFU, and how long this rank computes and waits."""

import statistics
from dataclasses import replace

from fleetmark.orchestrator.model import median
from fleetmark.orchestrator.model.case import Limits
from fleetmark.orchestrator.model.gpus.names import models_named
from fleetmark.orchestrator.model.gpus.table import PUBLISHED_UNITS, Task
from fleetmark.orchestrator.node.hardware.interface import Backend
from fleetmark.orchestrator.node.timing.lockstep import LockstepClock
from fleetmark.orchestrator.node.timing.sampler import Sampler
from fleetmark.workloads.extras import BuiltIn

# Of the case's timeout: how long slow steps may go on to give the compute time an uncertainty.
OVERTIME_SHARE = 0.1


def metrics(step: BuiltIn, backend: Backend, limits: Limits, ranks: int, seconds: float) -> dict[str, float]:
    """Return the metrics of a step that took `seconds`. Every rank must call this, as it makes more steps."""
    assert step.items and step.flops and step.dtype
    times = _compute_times(step, backend, limits)
    compute = statistics.median(times)
    peak = _dense_peak(backend.device.name, step.dtype) if backend.device.kind == "gpu" else None
    found = {
        "tokens_per_second": step.items * ranks / seconds,
        "mfu": peak and step.flops / seconds / peak,
        "compute_seconds": compute,
        "compute_uncertainty": median.uncertainty(times),
        "wait_seconds": max(0.0, seconds - compute),
    }
    return {name: value for name, value in found.items() if value is not None}


def _compute_times(step: BuiltIn, backend: Backend, limits: Limits) -> list[float]:
    """Sample this rank's own work in steps of their own, so that the timed steps carry no stamps."""
    times = []

    def run() -> None:
        assert step.own_work
        watch = backend.stopwatch()
        stamps = step.own_work(watch.stamp)
        backend.synchronize()
        times.append(sum(map(watch.seconds, stamps[::2], stamps[1::2])))

    clock = LockstepClock(replace(step, run=run), backend)
    Sampler(clock, limits, clock.now).sample(calls=1)
    while len(times) < median.MIN_SAMPLES and clock.now() < OVERTIME_SHARE * limits.timeout:
        clock.time(1)
    return times


def _dense_peak(name: str, dtype: str) -> float | None:
    """Return the FLOP/s in this GPU's datasheet, if all the models that it may be agree."""
    peaks = {model.peaks.get(Task("gemm", dtype)) for model in models_named(name)}
    peak = peaks.pop() if len(peaks) == 1 else None
    return peak and peak * PUBLISHED_UNITS["gemm"][1]

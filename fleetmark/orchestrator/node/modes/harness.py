"""The steps that the modes share for a Python workload: build it, verify it and sample it.

This module imports torch. The case server loads it once, before it forks any case.
"""

import dataclasses
import gc
import json
import os
import random
import shutil
import statistics
import sys
import zipfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy.random  # by name: NumPy loads it on first use, which would be after each fork
import torch

from fleetmark.orchestrator.model.case import Limits, ShippedFile
from fleetmark.orchestrator.model.flags import Flag, Flags
from fleetmark.orchestrator.model.measurement import LayerTiming, Measurement
from fleetmark.orchestrator.model.samples import summarize
from fleetmark.orchestrator.node.checks import software_stack
from fleetmark.orchestrator.node.checks.monitoring import Activity
from fleetmark.orchestrator.node.checks.verify_watcher import VerifyWatcher
from fleetmark.orchestrator.node.layers import description
from fleetmark.orchestrator.node.layers.profile import profile
from fleetmark.orchestrator.node.process.protocol import (
    CaseJob,
    Columns,
    Reporter,
    SamplingStarts,
    SamplingStops,
)
from fleetmark.orchestrator.node.timing import doubts, training
from fleetmark.orchestrator.node.timing.clock import Clock
from fleetmark.orchestrator.node.timing.sampler import Sampler
from fleetmark.workloads import bits, catalogue, parameters, precision, verification
from fleetmark.workloads.api import Benchmark, CannotRun, Device
from fleetmark.workloads.extras import BuiltIn, Yardstick

SEED = 0
YARDSTICK_LIMITS = Limits(min_time=0.1, time_budget=0.5)


class Harness:
    """One Python workload on its open device. Call `build`, `verify`, `forget_reference`, then measure."""

    def __init__(self, job: CaseJob, reporter: Reporter) -> None:
        self._job = job
        self._reporter = reporter
        torch.set_num_threads(job.threads)
        self.backend = job.hardware.open(job.device, job.threads)

    def build(self, device: Device) -> Benchmark:
        """Build the benchmark with seeded inputs, and report what work it does."""
        self.memory = self.backend.memory_meter()
        self._ranks = device.world_size
        self.benchmark = _build(self._job, device)
        self._reporter.send(Columns(_work_columns(self.benchmark)))
        return self.benchmark

    def verify(self) -> object:
        """Make one call and return its output, or raise `WrongResult`."""
        outputs: list[object] = []
        dtypes = []

        def run() -> object:
            output = self.benchmark.run()
            outputs[:] = [output]
            dtypes.append(
                self.benchmark.dtype or precision.name_of(next(description.tensors(output), output))
            )
            return output

        error = verification.run_and_verify(dataclasses.replace(self.benchmark, run=run))
        self._verified = Measurement(dtype=next(filter(None, dtypes), None), error=error)
        return outputs.pop()

    def report_digest(self, output: object) -> None:
        """Report the digest of a deterministic output, by which devices are compared."""
        if self.benchmark.deterministic:
            digest = bits.digest(output)
            stack = software_stack.describe(self._job.case, self.backend)
            self._reporter.send(Columns(Measurement(digest=digest, software_stack=stack)))

    def forget_reference(self) -> None:
        """Free what verifying took, so that it does not count toward the peak memory."""
        gc.collect()
        self.memory.reset_peak()

    def sample(
        self, clock: Clock, sampler: Sampler, largest_of_ranks: Callable[[float], float] | None = None
    ) -> tuple[Measurement, Activity]:
        """Warm up and take the samples. In a group, the ranks line up and agree on a period first."""
        benchmark = self.benchmark
        runs_per_sample = sampler.warm_up()
        reserved_before = self.memory.reserved_bytes()
        period = self._reporter.send_and_wait(SamplingStarts())
        samples = sampler.sample(runs_per_sample, largest_of_ranks(period) if largest_of_ranks else period)
        self._reporter.send_and_wait(SamplingStops())

        seconds = [value / benchmark.repeats for value in samples.values]
        flags = doubts.too_few(seconds) | doubts.unaveraged(samples.misses_period)
        peak = self.memory.peak_bytes()
        measurement = replace(
            self.qualify(summarize(seconds).with_flags(flags)),
            calls_per_sample=samples.calls * benchmark.repeats,
            timing=clock.method,
            peak_memory_bytes=None if peak is None else max(0, peak - clock.own_bytes),
        ).with_flags(doubts.unverified(benchmark))
        activity = Activity(
            calls=samples.total_calls * benchmark.repeats,
            timed_share=samples.timed_seconds / samples.seconds,
            memory_growth=max(0, self.memory.reserved_bytes() - reserved_before),
        )
        if isinstance(benchmark, BuiltIn) and benchmark.yardstick:
            measurement = self._compare_with(benchmark.yardstick, measurement)
        if isinstance(benchmark, BuiltIn) and benchmark.own_work:
            limits, step = self._job.case.limits, statistics.median(seconds)
            metrics = training.metrics(benchmark, self.backend, limits, self._ranks, step)
            measurement = replace(measurement, metrics=metrics)
        if isinstance(benchmark, BuiltIn) and benchmark.recheck:
            benchmark.recheck()
        return measurement, activity

    def qualify(self, measurement: Measurement) -> Measurement:
        """Add the verified output's error and type, and the flags that follow from the workload itself."""
        flags: Flags = {}
        benchmark = self.benchmark
        affinity = self._job.affinity
        if isinstance(benchmark.verify, VerifyWatcher) and benchmark.verify.doubt:
            flags[Flag.UNVERIFIED] = benchmark.verify.doubt
        if isinstance(benchmark, BuiltIn) and benchmark.host_bound:
            flags[Flag.HOST_BOUND] = "This case times the host's launches more than the GPU's work."
        if isinstance(benchmark, BuiltIn) and benchmark.copies_with_host and affinity and affinity.is_remote:
            flags[Flag.REMOTE_CPUS] = (
                "This job may use few or none of the CPUs next to the GPU, which can slow a host copy."
            )
        return measurement.filled_from(self._verified).with_flags(flags)

    def profile_layers(self, clock: Clock) -> list[LayerTiming]:
        """Time each layer of the benchmark's model, within half the time budget."""
        budget = self._job.case.limits.time_budget / 2
        return profile(self.benchmark, self.backend.stopwatch(), lambda: clock.time(1), budget)

    def _compare_with(self, yardstick: Yardstick, measurement: Measurement) -> Measurement:
        """Time the yardstick, and add the case's bytes per second over the yardstick's as a metric."""
        assert measurement.value and self.benchmark.bytes is not None and yardstick.benchmark.bytes
        sampler = Sampler(self.backend.clock(yardstick.benchmark), YARDSTICK_LIMITS)
        seconds = statistics.median(sampler.sample(sampler.warm_up()).values)
        ratio = float(self.benchmark.bytes) / measurement.value * seconds / yardstick.benchmark.bytes
        measurement = replace(measurement, metrics={yardstick.metric: ratio})
        return measurement.with_flags(doubts.below_floor(yardstick.metric, ratio, yardstick.floor))


def _build(job: CaseJob, device: Device) -> Benchmark:
    case = job.case
    precision.set_switches(tf32=False)
    _seed_generators()
    known = catalogue.from_file(Path(job.paths[case.source.digest])) if case.source else catalogue.BUILT_IN
    workload = known[case.workload]
    files = {
        name: file and _input_path(file, Path(job.paths[file.digest])) for name, file in case.inputs.items()
    }
    benchmark = workload(device, **parameters.arguments(workload, case.params | case.real_params) | files)
    if not isinstance(benchmark, Benchmark):
        raise TypeError(f"{case.workload} must return a Benchmark, not {type(benchmark).__name__}")
    if benchmark.verify and not isinstance(benchmark, BuiltIn):
        return replace(benchmark, verify=VerifyWatcher(benchmark.verify))
    return benchmark


def _seed_generators() -> None:
    random.seed(SEED)
    numpy.random.seed(SEED)
    # torch formats the whole stack for each kind of accelerator, and reads its source files
    # to do so. With this limit there is no stack to format.
    sys.tracebacklimit = 0
    try:
        torch.manual_seed(SEED)
    finally:
        del sys.tracebacklimit


def _work_columns(benchmark: Benchmark) -> Measurement:
    """Describe the work of one call, and the settings that it runs under."""
    return Measurement(
        implementation=str(benchmark.implementation),
        implementation_version=benchmark.implementation_version if isinstance(benchmark, BuiltIn) else 1,
        threads=torch.get_num_threads(),
        niceness=os.getpriority(os.PRIO_PROCESS, 0),
        tf32=precision.tf32_is_on(),
        cache=benchmark.cache,
        flops=_plain_number(benchmark.flops),
        bytes=_plain_number(benchmark.bytes),
        item_count=_plain_number(benchmark.items),
        item_name=None if benchmark.items is None else str(benchmark.item_name),
        metrics={str(name): float(value) for name, value in benchmark.metrics.items()},
    )


def _plain_number(value: float | None) -> float | None:
    """Convert what may be a tensor, which the actor could not unpickle."""
    return None if value is None else float(value)


def _input_path(file: ShippedFile, shipped: Path) -> Path:
    """Return where an input lies on this node. `shipped` holds what the driver sent for it."""
    if file.form == "zipped folder":
        return _unzipped(shipped)
    if file.form == "folder in place":
        return _own_copy(Path(file.origin), json.loads(shipped.read_bytes()))
    return shipped


def _unzipped(archive: Path) -> Path:
    """Unpack a folder beside its zip, once for all of a device's cases."""
    folder = archive.with_name(f"{archive.name}.unzipped") / archive.name
    if not folder.exists():
        partial = archive.with_name(f"{archive.name}.partial")  # a case may be killed while it unpacks
        shutil.rmtree(partial, ignore_errors=True)
        with zipfile.ZipFile(archive) as files:
            files.extractall(partial / archive.name)
        partial.rename(folder.parent)
    return folder


def _own_copy(folder: Path, sizes: dict[str, int]) -> Path:
    """Make sure that this node has the driver's files, by their names and sizes."""
    for name, size in sizes.items():
        path = folder / name
        if not os.path.isfile(path) or path.stat().st_size != size:
            problem = "has another size" if os.path.isfile(path) else "is missing"
            raise CannotRun(
                f"{folder} is too large to ship, so each node needs it at that path. Here {name} {problem}."
            )
    return folder

"""Builds, verifies and times a Python workload, inside the case process."""

import dataclasses
import gc
import os
import random
from pathlib import Path

import numpy as np
import torch

from fleetmark.orchestrator.node import torch_device
from fleetmark.orchestrator.node.checks.watch import Load
from fleetmark.orchestrator.node.process.protocol import Job, Reporter
from fleetmark.orchestrator.node.timing import flags
from fleetmark.orchestrator.node.timing.cpu_clock import CpuClock
from fleetmark.orchestrator.node.timing.cuda_clock import CudaClock
from fleetmark.orchestrator.node.timing.sampler import Sampler
from fleetmark.orchestrator.node.timing.torch_cuda import TorchCuda
from fleetmark.orchestrator.records import Case, Row, add_flags
from fleetmark.workloads import catalogue, parameters, precision, verification
from fleetmark.workloads.api import Benchmark, Device

SEED = 0


def measure(job: Job, reporter: Reporter) -> None:
    assert job.case and job.device
    torch.set_num_threads(job.threads)
    device = torch_device.open_device(job.device, job.threads)
    memory = torch_device.PeakMemory(device)
    benchmark = _build(job.case, device, job.paths)
    reporter.tell("columns", _work(benchmark))

    error = verification.run_and_verify(benchmark)
    gc.collect()
    memory.reset()  # the reference does not count

    clock = CudaClock(benchmark, TorchCuda()) if device.kind == "gpu" else CpuClock(benchmark)
    sampler = Sampler(clock, job.case.limits)
    calls = sampler.warm_up()
    held = memory.held()
    reporter.mark("start_sampling")
    samples = sampler.sample(calls)
    reporter.mark("stop_sampling")

    row = add_flags(flags.measured(samples.values), flags.too_few(samples.values))
    row |= {"error": error, "calls_per_sample": calls, "timing": clock.method}
    if (peak := memory.peak()) is not None:
        row["peak_memory_bytes"] = max(0, peak - clock.own_bytes)
    if not benchmark.expected and not benchmark.verify:
        row = add_flags(row, {"unverified": "The workload has neither `expected` nor `verify`."})
    load = Load(
        calls=len(samples.values) * calls,
        timed_share=sum(samples.values) * calls / samples.seconds,
        memory_growth=max(0, memory.held() - held),
    )
    reporter.tell("load", load)
    reporter.tell("rows", [row])  # stands even if the profiler crashes
    if isinstance(clock, CudaClock) and (share := clock.busy_share(row["value"])) is not None:
        if share < flags.HOST_BOUND_SHARE:
            row = add_flags(row, flags.host_bound(share, gaps_left_out=clock.gated))
        reporter.tell("load", dataclasses.replace(load, gpu_busy_share=share))
        reporter.tell("rows", [row | {"gpu_busy_share": share}])


def _build(case: Case, device: Device, paths: dict[str, str]) -> Benchmark:
    precision.set_switches(tf32=False)
    random.seed(SEED)
    np.random.seed(SEED)
    torch.manual_seed(SEED)
    known = catalogue.from_file(Path(paths[case.source.digest])) if case.source else catalogue.BUILT_IN
    workload = known[case.workload]
    files = {name: file and Path(paths[file.digest]) for name, file in case.inputs.items()}
    benchmark = workload(device, **parameters.arguments(workload, case.params) | files)
    if not isinstance(benchmark, Benchmark):
        raise TypeError(f"{case.workload} must return a Benchmark, not {type(benchmark).__name__}")
    return benchmark


def _work(benchmark: Benchmark) -> Row:
    def number(value: float | None) -> float | None:
        return None if value is None else float(value)

    return {
        "implementation": str(benchmark.implementation),
        "threads": torch.get_num_threads(),
        "niceness": os.getpriority(os.PRIO_PROCESS, 0),
        "tf32": precision.tf32_is_on(),
        "cache": benchmark.cache,
        "flops": number(benchmark.flops),
        "bytes": number(benchmark.bytes),
        "item_count": number(benchmark.items),
        "metrics": {str(name): float(value) for name, value in benchmark.metrics.items()},
    }

"""Workloads for the benchmarks of the harness."""

import time

import torch

from fleetmark import Benchmark, workload
from fleetmark.workloads.gemm import gemm


@workload
def nothing(device, number: int):
    return Benchmark(run=lambda: None)


@workload
def busy_wait(device, number: int):
    def wait():
        end = time.perf_counter() + 0.001
        while time.perf_counter() < end:
            pass

    return Benchmark(run=wait)


@workload
def gemm_beside_torch(device, number: int):
    from torch.utils.benchmark import Timer

    ours = gemm(device, n=512, dtype="f32")
    timer = Timer("run()", globals={"run": ours.run}, num_threads=torch.get_num_threads())
    theirs = timer.blocked_autorange(min_run_time=0.5)
    return Benchmark(run=ours.run, expected=ours.expected, metrics={"torch": theirs.median})

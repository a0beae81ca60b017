"""Workloads whose time on a GPU is known by other means."""

import time

import torch

from fleetmark import Benchmark, workload


@workload(axes={"n": [256, 4096]})
def beside_triton(device, n: int):
    from triton.testing import do_bench

    a = torch.randn(n, n, device=device.torch, dtype=torch.float16)
    milliseconds = do_bench(lambda: a @ a, warmup=500, rep=1000, return_mode="median")
    return Benchmark(run=lambda: a @ a, cache="cold", metrics={"do_bench": milliseconds / 1000})


@workload
def tiny_kernel(device):
    x = torch.zeros(1, device=device.torch)
    return Benchmark(run=lambda: x.add_(1))


@workload
def mostly_host(device):
    x = torch.zeros(1, device=device.torch)
    return Benchmark(run=lambda: (time.sleep(0.005), x.add_(1)))


@workload
def too_big(device):
    return Benchmark(run=lambda: torch.empty(1 << 40, device=device.torch))


@workload
def illegal_access(device):
    x = torch.zeros(4, device=device.torch)
    return Benchmark(run=lambda: x[torch.tensor([99], device=device.torch)].cpu())

from collections.abc import Callable

import torch
from torch import Tensor

from fleetmark.workloads.api import Benchmark, Device
from fleetmark.workloads.compiled.threads import Team
from fleetmark.workloads.extras import BuiltIn
from fleetmark.workloads.implementations import cuda_or_torch, uses_numba
from fleetmark.workloads.requantize import gpu, operators
from fleetmark.workloads.requantize.problem import C_ZERO, Problem, reference

# Per entry into compiled code, which then costs under 1%: at least 0.25 ms of work against 2 µs.
VECTORS_PER_ENTRY = 1 << 18


def build(device: Device, problem: Problem, implementation: str) -> Benchmark:
    expected = reference(problem)
    # Every byte of a kernel's output starts wrong, so one that it skips can't pass.
    wrong = torch.from_numpy(~expected)
    repeats, metrics = 1, {}
    if uses_numba(device, implementation):
        rows, length = problem.x.shape
        team = Team(device.threads, rows, problem.bytes)
        repeats = max(1, VECTORS_PER_ENTRY // (rows * -(-length // 16))) if team.size == 1 else 1
        run, name = _compiled(problem, wrong.clone(), team, repeats), "numba"
        metrics["threads_used"] = team.size
    else:
        run, name = cuda_or_torch(
            implementation,
            lambda: gpu.fused(problem, wrong, device.torch),
            lambda: operators.chained(problem, device.torch),
        )
    return BuiltIn(
        run=run,
        expected=lambda: expected,
        deterministic=True,
        repeats=repeats,
        items=problem.x.numel(),
        bytes=problem.bytes,
        metrics=metrics,
        implementation=name,
        implementation_version=2 if name == "numba" else 1,
    )


def _compiled(p: Problem, out: Tensor, team: Team, repeats: int) -> Callable[[], Tensor]:
    from fleetmark.workloads.requantize.cpu import repeated

    zeros = torch.tensor([p.a_zero, C_ZERO], dtype=torch.int32)
    tensors = (out, p.x, p.col_offset, p.row_offset, p.bias, p.b_zero, p.multiplier, zeros)
    arguments = (*(tensor.numpy() for tensor in tensors), p.terms, repeats)

    def run() -> Tensor:
        team.run(repeated, *arguments)
        return out

    return run

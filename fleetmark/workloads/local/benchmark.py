import itertools
import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from fleetmark.workloads.api import Benchmark, CannotRun, Device
from fleetmark.workloads.compiled.threads import Team
from fleetmark.workloads.extras import BuiltIn, Yardstick
from fleetmark.workloads.implementations import cuda_or_torch, uses_numba
from fleetmark.workloads.local import gpu
from fleetmark.workloads.local.shape import Shape

COPIED_FLOATS = 1_000_000
FLOOR = 0.05


def build(device: Device, shape: Shape, implementation: str) -> Benchmark:
    if min(shape.positions) < 1:
        raise CannotRun(f"The filter, {shape.window}, is larger than the padded image, {shape.image}.")
    where = device.torch
    source = torch.randn(shape.batch, shape.in_channels, *shape.image, device=where)
    weights = torch.randn(
        *shape.positions, shape.in_channels, *shape.window, shape.out_channels, device=where
    )
    out = torch.full((shape.batch, shape.out_channels, *shape.positions), torch.nan, device=where)
    size = source.nbytes + weights.nbytes + out.nbytes

    operands, team = (source, weights, out, shape), None
    if uses_numba(device, implementation):
        team = Team(device.threads, out[0, 0].numel(), weights.nbytes * -(-shape.batch // 2))
        run, name = _compiled(*operands, team), "numba"
    else:
        run, name = cuda_or_torch(implementation, lambda: gpu.fused(*operands), lambda: _operators(*operands))
    return BuiltIn(
        run=run,
        expected=lambda: reference(source, weights, shape),
        deterministic=True,
        flops=2 * shape.batch * weights.numel(),
        bytes=size,
        yardstick=Yardstick(_copy(where, team), "memcpy_ratio", FLOOR),
        metrics={"threads_used": team.size} if team else {},
        implementation=name,
    )


def reference(source: Tensor, weights: Tensor, shape: Shape) -> Tensor:
    """One product per filter tap, in float64."""
    padded = pad(source.double(), [shape.padding] * 4)
    (rows, columns), step = shape.positions, shape.stride
    out = padded.new_zeros(shape.batch, shape.out_channels, rows, columns)
    for y, x in itertools.product(*map(range, shape.window)):
        seen = padded[:, :, y::step, x::step][:, :, :rows, :columns]
        tap = weights[:, :, :, -1 - y, -1 - x] if shape.flipped else weights[:, :, :, y, x]
        out += torch.einsum("nchw,hwco->nohw", seen, tap.double())
    return out


def _operators(source: Tensor, weights: Tensor, out: Tensor, shape: Shape) -> Callable[[], Tensor]:
    """The weights, which are nearly all of the bytes, are read once, by one batched product."""
    matrices = weights.flatten(2, 4).flatten(0, 1)
    by_position = out.flatten(2).permute(2, 0, 1)

    def run() -> Tensor:
        padded = pad(source, [shape.padding] * 4) if shape.padding else source
        windows = padded.unfold(2, shape.window[0], shape.stride).unfold(3, shape.window[1], shape.stride)
        windows = windows.flip(4, 5) if shape.flipped else windows
        patches = windows.permute(2, 3, 0, 1, 4, 5).reshape(len(matrices), shape.batch, -1)
        by_position.copy_(torch.bmm(patches, matrices))
        return out

    return run


def _compiled(source: Tensor, weights: Tensor, out: Tensor, shape: Shape, team: Team) -> Callable[[], Tensor]:
    from fleetmark.workloads.local.cpu import forward

    arguments = (source.numpy(), weights.numpy(), out.numpy(), shape.padding, shape.stride, shape.flipped)

    def run() -> Tensor:
        team.run(forward, *arguments)
        return out

    return run


def _copy(where: torch.device, team: Team | None) -> Benchmark:
    """With the kernel's own threads: the ratio should not fall because a CPU has more cores."""
    source = torch.randn(COPIED_FLOATS, device=where)
    target, size = torch.zeros_like(source), 2 * source.nbytes
    if team is None:
        return Benchmark(run=lambda: target.copy_(source), bytes=size)
    copiers, into, out_of = Team(team.size, COPIED_FLOATS, math.inf), target.numpy(), source.numpy()

    def copy(start: int, stop: int) -> None:
        np.copyto(into[start:stop], out_of[start:stop])

    return Benchmark(run=lambda: copiers.run(copy), bytes=size)

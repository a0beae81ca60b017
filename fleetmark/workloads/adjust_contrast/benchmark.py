from collections.abc import Callable

import torch
from torch import Tensor

from fleetmark.workloads.adjust_contrast import gpu
from fleetmark.workloads.api import Benchmark, Device
from fleetmark.workloads.compiled.threads import Team
from fleetmark.workloads.implementations import cuda_or_torch, uses_numba

FACTOR = 1.2
# Tight, because the means of uniform images differ by only 0.001: the wrong channel's moves a value by 2e-4.
TOLERANCE = 2e-6
# Entering compiled code takes 20 µs once the images have pushed Python out of the cache.
BYTES_PER_ENTRY = 16 << 20


def build(device: Device, images: Tensor, implementation: str) -> Benchmark:
    out = torch.full_like(images, torch.nan)
    threads, repeats = 0, 1
    if uses_numba(device, implementation):
        (run, threads, repeats), name = _compiled(images, out, device.threads), "numba"
    else:
        run, name = cuda_or_torch(
            implementation, lambda: gpu.fused(images, out, FACTOR), lambda: _operators(images, out)
        )
    return Benchmark(
        run=run,
        expected=lambda: reference(images),
        tolerance=TOLERANCE,
        deterministic=True,
        repeats=repeats,
        items=images.numel(),
        bytes=2 * images.nbytes,
        metrics={"threads_used": threads} if threads else {},
        implementation=name,
    )


def reference(images: Tensor) -> Tensor:
    x = images.double()
    mean = x.mean(dim=(1, 2), keepdim=True)
    return x.sub_(mean).mul_(FACTOR).add_(mean)


def _operators(images: Tensor, out: Tensor) -> Callable[[], Tensor]:
    """One pass to sum and one to scale. Both run along rows of pixels, as three channels fill no vector."""
    batch, height, width, _ = images.shape
    rows, out_rows = images.flatten(2), out.flatten(2)
    weights = images.new_full((1, width, 1), (1 - FACTOR) / (height * width))

    def run() -> Tensor:
        sums = rows.sum(dim=1).view(batch, width, 3).sum(dim=1, keepdim=True)
        torch.add((sums * weights).view(batch, 1, -1), rows, alpha=FACTOR, out=out_rows)
        return out

    return run


def _compiled(images: Tensor, out: Tensor, threads: int) -> tuple[Callable[[], Tensor], int, int]:
    """The function, its threads, and the calls that it makes."""
    from fleetmark.workloads.adjust_contrast import cpu

    source, target = images.flatten(1).numpy(), out.flatten(1).numpy()
    blocks = -(-source.shape[1] // cpu.BLOCK)
    by_image, by_block = (
        Team(threads, parts, 2 * images.nbytes) for parts in (len(source), len(source) * blocks)
    )
    sums = torch.zeros(len(source), blocks, 3, dtype=torch.float64).numpy()

    repeats = min(max(1, BYTES_PER_ENTRY // images.nbytes), 10_000)

    def whole_images() -> Tensor:  # an image is still in the cache for its second pass
        by_image.run(cpu.adjust, source, target, sums, FACTOR, repeats)
        return out

    def shared_images() -> Tensor:
        by_block.run(cpu.sum_blocks, source, sums)
        means = sums.sum(axis=1) / (source.shape[1] // 3)
        by_block.run(cpu.scale_blocks, source, target, means, FACTOR)
        return out

    if by_image.size == by_block.size:
        return whole_images, by_image.size, repeats
    return shared_images, by_block.size, 1

"""Lays out and launches the CUDA kernel of kernel.cu."""

from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor

from fleetmark.workloads.api import Unsupported
from fleetmark.workloads.compiled.nvrtc import Kernel

SOURCE = Path(__file__).with_name("kernel.cu").read_text()
THREADS = 192  # in a block; whole warps and whole pixels
STEPS = 16  # vectors for each thread
BLOCKS_PER_SM = 3  # the compiler keeps to the registers that this leaves a thread
ALIGNMENT = 96  # values: whole cache lines and whole pixels
MAX_TILES = 80  # what a T4 takes, so that it and all larger GPUs run the kernel on the same sizes


def layout(values: int, multiprocessors: int) -> dict[str, int]:
    """Return the kernel's constants for images of this many values."""
    tile = 4 * THREADS * STEPS
    tiles = -(-(values + ALIGNMENT - 1) // tile)
    # An image's blocks wait for each other, so they must all fit on the GPU, with room for the next image's.
    most = min(MAX_TILES, (BLOCKS_PER_SM - 1) * multiprocessors)
    if tiles > most:
        pixels = (most * tile - ALIGNMENT + 1) // 3
        raise Unsupported(f"On this GPU, the CUDA kernel takes images of up to {pixels:,} pixels.")
    sizes = {"THREADS": THREADS, "STEPS": STEPS, "BLOCKS_PER_SM": BLOCKS_PER_SM, "ALIGNMENT": ALIGNMENT}
    return sizes | {"VALUES": values, "TILES": tiles}


def fused(images: Tensor, out: Tensor, factor: float) -> Callable[[], Tensor]:
    """Return a call that overwrites `out`."""
    constants = layout(images[0].numel(), torch.cuda.get_device_properties(0).multi_processor_count)
    blocks = len(images) * constants["TILES"]
    tile_sums, arrived = images.new_zeros(blocks, 4), images.new_zeros(len(images), dtype=torch.int64)
    tensors = [out, images, images.new_full((1,), factor), tile_sums, arrived]
    return Kernel(SOURCE, "adjust_contrast", constants, tensors, blocks=blocks)

"""Lays out and launches the CUDA kernel of kernel.cu."""

import math
from collections.abc import Callable
from pathlib import Path

from torch import Tensor

from fleetmark.workloads.api import Unsupported
from fleetmark.workloads.compiled.nvrtc import Kernel
from fleetmark.workloads.local.shape import Shape

SOURCE = Path(__file__).with_name("kernel.cu").read_text()
LANES = 8  # vectors of weights that neighbouring threads read together: one cache line
MAX_SLICES = 32
MAX_BATCH = 8  # the sums stay in registers. A larger batch is bound by arithmetic, where cuBLAS is better


def layout(shape: Shape) -> tuple[dict[str, int], int]:
    """Return the kernel's constants, and its number of blocks."""
    if shape.batch > MAX_BATCH or shape.out_channels % 4:
        raise Unsupported(
            f"The CUDA kernel takes a batch of up to {MAX_BATCH}, and output channels in multiples of 4."
        )
    positions, slices = math.prod(shape.positions), min(MAX_SLICES, shape.in_channels)
    groups = -(-shape.out_channels // (4 * LANES))
    constants = {
        "BATCH": shape.batch,
        "IN_CHANNELS": shape.in_channels,
        "OUT_CHANNELS": shape.out_channels,
        "HEIGHT": shape.image[0],
        "WIDTH": shape.image[1],
        "POSITIONS": positions,
        "OUT_WIDTH": shape.positions[1],
        "TAPS": math.prod(shape.window),
        "FILTER_WIDTH": shape.window[1],
        "PADDING": shape.padding,
        "STRIDE": shape.stride,
        "FLIPPED": int(shape.flipped),
        "LANES": LANES,
        "SLICES": slices,
        "GROUPS": groups,
        "THREADS": LANES * slices,
    }
    return constants, positions * groups


def fused(source: Tensor, weights: Tensor, out: Tensor, shape: Shape) -> Callable[[], Tensor]:
    """Return a call that overwrites `out`."""
    constants, blocks = layout(shape)
    return Kernel(SOURCE, "local", constants, [out, source, weights], blocks=blocks)

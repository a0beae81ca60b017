"""Lays out and launches the CUDA kernel of kernel.cu."""

import math
from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor

from fleetmark.workloads.compiled.nvrtc import Kernel
from fleetmark.workloads.requantize.problem import C_ZERO, Problem

SOURCE = Path(__file__).with_name("kernel.cu").read_text()
THREADS = 256  # in a block
STEPS = 8  # vectors for each thread, which then has 128 bytes in flight
PADDING = 3  # elements that the last vector may reach past the end, in the matrix and in `row_offset`


def layout(p: Problem) -> tuple[dict[str, int], int]:
    """Return the kernel's constants, and its number of blocks."""
    rows, length = p.x.shape
    vectors = -(-rows * length // 4)
    period = length // math.gcd(length, 4)  # in vectors, after which the columns repeat
    stride = -(-THREADS // period) * period
    tiles = -(-vectors // (stride * STEPS))
    terms = {"TERMS": p.terms, "A_ZERO": p.a_zero, "C_ZERO": C_ZERO}
    sizes = {"LENGTH": length, "VECTORS": vectors, "STRIDE": stride, "STEPS": STEPS, "THREADS": THREADS}
    return terms | sizes, -(-tiles * stride // THREADS)


def fused(p: Problem, initial: Tensor, device: torch.device) -> Callable[[], Tensor]:
    """Return a call that overwrites a copy of `initial`. Raises `CannotRun` if the kernel can't be built."""
    operands = (initial, p.x, p.multiplier, p.bias, p.col_offset, p.row_offset, p.b_zero)
    constants, blocks = layout(p)
    return Kernel(SOURCE, "requantize", constants, [_padded(x, device) for x in operands], blocks=blocks)


def _padded(tensor: Tensor, device: torch.device) -> Tensor:
    """Copy the tensor to the start of a slightly larger allocation."""
    flat = torch.zeros(tensor.numel() + PADDING, dtype=tensor.dtype, device=device)
    return flat[:-PADDING].view(tensor.shape).copy_(tensor)

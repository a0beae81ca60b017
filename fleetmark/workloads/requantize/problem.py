"""The inputs of each variant, and the reference."""

import dataclasses
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

C_ZERO = -3
# Adding this to a float32 leaves it rounded, half to even, in the low bits.
ROUNDER = 1.5 * 2**23
REFERENCE_CHUNK = 1 << 22
SURELY_SHOWS = 1 << 14  # elements


@dataclass(frozen=True, kw_only=True)
class Problem:
    """Terms that a variant lacks are zero, and a per-tensor `b_zero` or `multiplier` has one element."""

    variant: str
    x: Tensor
    col_offset: Tensor
    row_offset: Tensor
    bias: Tensor
    a_zero: int
    b_zero: Tensor
    multiplier: Tensor

    @property
    def terms(self) -> int:
        """Each variant has the terms of the one before, and one more."""
        return ("bare_bone", "bias", "a_asymmetric", "b_asymmetric", "per_channel").index(self.variant)

    @property
    def bytes(self) -> int:
        added = [[], [self.bias], [self.col_offset], [self.row_offset, self.b_zero]][: self.terms + 1]
        read = [self.x, self.multiplier, *(tensor for group in added for tensor in group)]
        return sum(tensor.nbytes for tensor in read) + self.x.numel()


def draw(variant: str, rows: int, length: int) -> Problem:
    """Half of all outputs clamp to 0, so a short row is drawn until each of its terms shows in the output."""
    while True:
        p = _draw(variant, rows, length)
        terms = ("x", "bias", "col_offset", "b_zero")[: p.terms + 1]
        dropped = (dataclasses.replace(p, **{term: getattr(p, term) * 0}) for term in terms)
        if p.x.numel() > SURELY_SHOWS or all((reference(other) != reference(p)).any() for other in dropped):
            return p


def _draw(variant: str, rows: int, length: int) -> Problem:
    def integers(*shape: int) -> Tensor:
        return torch.randint(-8, 9, shape, dtype=torch.int32)

    channels = length if variant == "per_channel" else 1
    b_zero = integers(channels) * (variant in ("b_asymmetric", "per_channel"))
    while variant == "b_asymmetric" and not b_zero:
        b_zero = integers(1)
    return Problem(
        variant=variant,
        x=integers(rows, length),
        col_offset=integers(length),
        row_offset=integers(rows),
        bias=integers(length) * (variant != "bare_bone"),
        a_zero=0 if variant in ("bare_bone", "bias") else -3,
        b_zero=b_zero,
        multiplier=torch.rand(channels) * 16 - 8,
    )


def reference(p: Problem) -> NDArray[np.uint8]:
    """The definition, word for word, in NumPy."""
    out = np.empty(p.x.shape, np.uint8)
    step = max(1, REFERENCE_CHUNK // p.x.shape[1])
    for start in range(0, len(out), step):
        rows = slice(start, start + step)
        raw = p.x.numpy()[rows] - p.a_zero * p.col_offset.numpy() + p.bias.numpy()
        raw -= p.row_offset.numpy()[rows, None] * p.b_zero.numpy()
        out[rows] = np.clip(np.rint(raw.astype(np.float32) * p.multiplier.numpy()) + C_ZERO, 0, 255)
    return out

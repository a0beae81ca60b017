"""Requantisation through torch: one fused CUDA kernel, or a chain of operators."""

from collections.abc import Callable

import torch
from torch import Tensor

from fleetmark.workloads.requantize.problem import C_ZERO, ROUNDER, Problem

# What each variant adds to the one before: its operands, and its part of the sum.
TERMS = [
    (("x", "multiplier"), "x"),
    (("bias",), " + bias"),
    (("col_offset",), " - ({a_zero}) * col_offset"),
    (("row_offset", "b_zero"), " - row_offset * b_zero"),
]


def source(p: Problem) -> tuple[list[str], str]:
    """The operands, and the function of one element. All are int32, so the multiplier passes as its bits."""
    terms = TERMS[: p.terms + 1]
    operands = [name for names, _ in terms for name in names]
    raw = "".join(part for _, part in terms).format(a_zero=p.a_zero)
    code = f"""template <typename T> T requantize_{p.variant}({", ".join(f"T {n}" for n in operands)}) {{
        float rounded = rintf(float({raw}) * __int_as_float(multiplier));
        return T(fminf(fmaxf(rounded + float({C_ZERO}), 0.0f), 255.0f));
    }}"""
    return operands, code


def operands(p: Problem, names: list[str], device: torch.device) -> list[Tensor]:
    shaped = vars(p) | {"multiplier": p.multiplier.view(torch.int32), "row_offset": p.row_offset[:, None]}
    return [shaped[name].to(device) for name in names]


def fused(p: Problem, device: torch.device) -> Callable[[], Tensor]:
    """Two passes: the jiterator's output has the type of its inputs, so narrowing it is a second."""
    from torch.cuda.jiterator import _create_jit_fn

    names, code = source(p)
    function, inputs = _create_jit_fn(code), operands(p, names, device)
    return lambda: function(*inputs).to(torch.uint8)


def chained(p: Problem, device: torch.device) -> Callable[[], Tensor]:
    x, bias, col_offset, row_offset, b_zero = operands(
        p, ["x", "bias", "col_offset", "row_offset", "b_zero"], device
    )
    multiplier = p.multiplier.to(device)

    def run() -> Tensor:
        raw = x
        if p.terms >= 1:
            raw = raw + (torch.add(bias, col_offset, alpha=-p.a_zero) if p.terms >= 2 else bias)
        if p.terms >= 3:
            raw.addcmul_(row_offset, b_zero, value=-1)
        rounded = (raw * multiplier).clamp_(-C_ZERO, 255 - C_ZERO).add_(ROUNDER)
        return torch.add(rounded.view(torch.int32), C_ZERO, out=torch.empty_like(x, dtype=torch.uint8))

    return run

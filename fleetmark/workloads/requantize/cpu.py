"""The compiled kernel. A masked vector takes the end of a row, so no length needs a scalar loop."""

from typing import Any

import numpy as np

from fleetmark.workloads.compiled import simd
from fleetmark.workloads.compiled.jit import inlined, kernel
from fleetmark.workloads.compiled.simd import LANES, add, load, multiply, splat, subtract
from fleetmark.workloads.requantize.problem import ROUNDER


@inlined
def _vector(arrays: Any, constants: Any, terms: int, row_start: int, column: int, count: int) -> None:
    out, x, col_offset, _, bias, b_zero, multiplier, _ = arrays
    a_zero, c_zero, low, high, row_offset, row_term, scale = constants
    raw = load(x, row_start + column, count)
    if terms >= 1:
        raw = add(raw, load(bias, column, count))
    if terms >= 2:
        raw = subtract(raw, multiply(a_zero, load(col_offset, column, count)))
    if terms == 3:
        raw = subtract(raw, row_term)
    if terms == 4:
        raw = subtract(raw, multiply(row_offset, load(b_zero, column, count)))
        scale = load(multiplier, column, count)
    clamped = simd.minimum(simd.maximum(multiply(simd.to_float(raw), scale), low), high)
    rounded = simd.bits(add(clamped, splat(np.float32(ROUNDER))))
    simd.store(out, row_start + column, count, add(rounded, c_zero))


@inlined
def _calls(arrays: Any, terms: int, repeats: int, start: int, stop: int) -> None:
    _, x, _, row_offset, _, b_zero, multiplier, zeros = arrays
    length = x.shape[1]
    whole = length & -LANES
    for _ in range(repeats):
        simd.barrier()  # each call reads all its inputs anew, and its output counts as used
        a_zero, c_zero, scale = splat(zeros[0]), splat(zeros[1]), splat(multiplier[0])
        low, high = splat(np.float32(-zeros[1])), splat(np.float32(255 - zeros[1]))
        for row in range(np.uint64(start), np.uint64(stop)):
            offset, row_start = splat(row_offset[row]), np.int64(row) * length
            constants = (a_zero, c_zero, low, high, offset, multiply(offset, splat(b_zero[0])), scale)
            for column in range(0, whole, LANES):
                _vector(arrays, constants, terms, row_start, column, LANES)
            if whole < length:
                _vector(arrays, constants, terms, row_start, whole, length - whole)


@kernel("void(u1[:, ::1], i4[:, ::1], i4[::1], i4[::1], i4[::1], i4[::1], f4[::1], i4[::1], i8, i8, i8, i8)")
def repeated(
    out: Any,
    x: Any,
    col_offset: Any,
    row_offset: Any,
    bias: Any,
    b_zero: Any,
    multiplier: Any,
    zeros: Any,
    terms: int,
    repeats: int,
    start: int,
    stop: int,
) -> None:
    """Requantise the rows from `start` to `stop`, `repeats` times. `zeros` is a_zero and c_zero."""
    arrays = (out, x, col_offset, row_offset, bias, b_zero, multiplier, zeros)
    # A copy of the loop for each variant, with only its own terms.
    if terms == 0:
        _calls(arrays, np.int64(0), repeats, start, stop)
    elif terms == 1:
        _calls(arrays, np.int64(1), repeats, start, stop)
    elif terms == 2:
        _calls(arrays, np.int64(2), repeats, start, stop)
    elif terms == 3:
        _calls(arrays, np.int64(3), repeats, start, stop)
    else:
        _calls(arrays, np.int64(4), repeats, start, stop)

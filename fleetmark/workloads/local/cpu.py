"""The compiled kernel. It streams each position's weights past two images, with the sums in registers."""

from typing import Any

import numpy as np

from fleetmark.workloads.compiled.jit import inlined, kernel
from fleetmark.workloads.compiled.simd import LANES, load, multiply_add, splat, store

WIDE = 4 * LANES  # output channels at once


@inlined
def _gather(source: Any, patches: Any, top: int, left: int, flipped: bool) -> None:
    """`patches` is N × IC × FH × FW: what each weight multiplies."""
    images, channels, height, width = source.shape
    _, _, rows, columns = patches.shape
    for row in range(rows):
        y = top + (rows - 1 - row if flipped else row)
        for column in range(columns):
            x = left + (columns - 1 - column if flipped else column)
            inside = 0 <= y < height and 0 <= x < width
            for image in range(images):
                for channel in range(channels):
                    patches[image, channel, row, column] = source[image, channel, y, x] if inside else 0


@inlined
def _products(first: Any, second: Any, weights: Any, at: int, step: int, count: int, sums: Any) -> None:
    """`count` output channels of two images, into the two rows of `sums`."""
    a0 = a1 = a2 = a3 = b0 = b1 = b2 = b3 = splat(np.float32(0))
    for tap in range(len(first)):
        a, b = splat(first[tap]), splat(second[tap])
        w0, w1 = load(weights, at, count), load(weights, at + LANES, count - LANES)
        a0, b0 = multiply_add(a, w0, a0), multiply_add(b, w0, b0)
        a1, b1 = multiply_add(a, w1, a1), multiply_add(b, w1, b1)
        w2 = load(weights, at + 2 * LANES, count - 2 * LANES)
        w3 = load(weights, at + 3 * LANES, count - 3 * LANES)
        a2, b2 = multiply_add(a, w2, a2), multiply_add(b, w2, b2)
        a3, b3 = multiply_add(a, w3, a3), multiply_add(b, w3, b3)
        at += step
    for place, total in enumerate((a0, a1, a2, a3, b0, b1, b2, b3)):
        store(sums, place * LANES, LANES, total)


@kernel("void(f4[:, :, :, ::1], f4[:, :, :, :, :, ::1], f4[:, :, :, ::1], i8, i8, b1, i8, i8)")
def forward(
    source: Any, weights: Any, out: Any, padding: int, stride: int, flipped: bool, start: int, stop: int
) -> None:
    """The output positions from `start` to `stop`, counted row by row."""
    images, outputs, _, out_width = out.shape
    patches = np.empty((images, *weights.shape[2:5]), np.float32)
    taps, sums = patches.reshape(images, -1), np.empty((2, WIDE), np.float32)
    for position in range(start, stop):
        y, x = divmod(position, out_width)
        _gather(source, patches, y * stride - padding, x * stride - padding, flipped)
        for channel in range(0, outputs, WIDE):
            at, count = position * taps.shape[1] * outputs + channel, min(WIDE, outputs - channel)
            for image in range(0, images, 2):
                other = min(image + 1, images - 1)
                if count == WIDE:  # a copy of the loop without masks
                    _products(taps[image], taps[other], weights, at, outputs, np.int64(WIDE), sums)
                else:
                    _products(taps[image], taps[other], weights, at, outputs, count, sums)
                for lane in range(count):
                    out[image, channel + lane, y, x] = sums[0, lane]
                    out[other, channel + lane, y, x] = sums[1, lane]

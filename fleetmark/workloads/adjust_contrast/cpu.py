"""The compiled kernel. An image is a flat row of pixels, in which the channels repeat every three vectors."""

from typing import Any

import numpy as np

from fleetmark.workloads.compiled.jit import inlined, kernel
from fleetmark.workloads.compiled.simd import LANES, add, barrier, load, multiply_add, splat, store

PERIOD = 3 * LANES
BLOCK = 512 * PERIOD  # values summed in float32 before the sum moves to float64


@inlined
def _sum(source: Any, image: int, block: int, sums: Any, lanes: Any) -> None:
    size = source.shape[1]
    at, stop = image * size + block * BLOCK, image * size + min(size, (block + 1) * BLOCK)
    a = b = c = splat(np.float32(0))
    while at + PERIOD <= stop:
        a = add(a, load(source, at, LANES))
        b = add(b, load(source, at + LANES, LANES))
        c = add(c, load(source, at + 2 * LANES, LANES))
        at += PERIOD
    for offset, total in ((0, a), (LANES, b), (2 * LANES, c)):
        store(lanes, offset, LANES, add(total, load(source, at + offset, stop - at - offset)))
    for channel in range(3):
        total_of_channel = 0.0
        for pixel in range(LANES):
            total_of_channel += lanes[3 * pixel + channel]
        sums[image, block, channel] = total_of_channel


@inlined
def _shifts(means: Any, factor: float, lanes: Any) -> None:
    for pixel in range(len(lanes) // 3):
        for channel in range(3):
            lanes[3 * pixel + channel] = means[channel] * (1 - factor)


@inlined
def _scale(source: Any, target: Any, start: int, stop: int, factor: float, shifts: Any) -> None:
    """From the end backwards: what the sum read last is the likeliest to be cached."""
    head = min(-start % LANES, stop - start)  # a store that straddles two cache lines costs double
    scale, at = splat(np.float32(factor)), stop - (stop - start - head) % PERIOD
    a, b, c = (
        load(shifts, head, LANES),
        load(shifts, head + LANES, LANES),
        load(shifts, head + 2 * LANES, LANES),
    )
    for place, shift in ((at, a), (at + LANES, b), (at + 2 * LANES, c)):
        store(target, place, stop - place, multiply_add(load(source, place, stop - place), scale, shift))
    while at > start + head:
        at -= PERIOD
        store(target, at + 2 * LANES, LANES, multiply_add(load(source, at + 2 * LANES, LANES), scale, c))
        store(target, at + LANES, LANES, multiply_add(load(source, at + LANES, LANES), scale, b))
        store(target, at, LANES, multiply_add(load(source, at, LANES), scale, a))
    store(target, start, head, multiply_add(load(source, start, head), scale, load(shifts, 0, LANES)))


@kernel("void(f4[:, ::1], f4[:, ::1], f8[:, :, ::1], f8, i8, i8, i8)")
def adjust(source: Any, target: Any, sums: Any, factor: float, repeats: int, start: int, stop: int) -> None:
    """Both passes over the images from `start` to `stop`, `repeats` times."""
    lanes, means, blocks = np.empty(2 * PERIOD, np.float32), np.empty(3), sums.shape[1]
    for turn in range(repeats * (stop - start)):
        barrier()
        image = start + turn % (stop - start)
        for channel in range(3):
            means[channel] = 0
        for block in range(blocks):
            _sum(source, image, block, sums, lanes)
            for channel in range(3):
                means[channel] += sums[image, block, channel] / (source.shape[1] // 3)
        _shifts(means, factor, lanes)
        _scale(source, target, image * source.shape[1], (image + 1) * source.shape[1], factor, lanes)


@kernel("void(f4[:, ::1], f8[:, :, ::1], i8, i8)")
def sum_blocks(source: Any, sums: Any, start: int, stop: int) -> None:
    lanes, blocks = np.empty(PERIOD, np.float32), sums.shape[1]
    for part in range(start, stop):
        _sum(source, part // blocks, part % blocks, sums, lanes)


@kernel("void(f4[:, ::1], f4[:, ::1], f8[:, ::1], f8, i8, i8)")
def scale_blocks(source: Any, target: Any, means: Any, factor: float, start: int, stop: int) -> None:
    size = source.shape[1]
    lanes, blocks = np.empty(2 * PERIOD, np.float32), -(-size // BLOCK)
    for part in range(start, stop):
        image, block = divmod(part, blocks)
        first = image * size + block * BLOCK
        _shifts(means[image], factor, lanes)
        _scale(source, target, first, min(first + BLOCK, (image + 1) * size), factor, lanes)

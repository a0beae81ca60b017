"""The compiled kernel. An image is a flat row of pixels, in which the channels repeat every three vectors."""

from typing import Any

import numpy as np

from fleetmark.workloads.compiled.jit import inlined, kernel
from fleetmark.workloads.compiled.simd import LANES, add, load, multiply_add, splat, store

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
def _scale(source: Any, target: Any, image: int, block: int, means: Any, factor: float, lanes: Any) -> None:
    size = source.shape[1]
    at, stop = image * size + block * BLOCK, image * size + min(size, (block + 1) * BLOCK)
    head = min(-at % LANES, stop - at)  # a store that straddles two cache lines costs double
    for lane in range(PERIOD + LANES):
        lanes[lane] = means[lane % 3] * (1 - factor)
    scale = splat(np.float32(factor))
    store(target, at, head, multiply_add(load(source, at, head), scale, load(lanes, 0, LANES)))
    at += head
    a, b, c = load(lanes, head, LANES), load(lanes, head + LANES, LANES), load(lanes, head + 2 * LANES, LANES)
    while at + PERIOD <= stop:
        store(target, at, LANES, multiply_add(load(source, at, LANES), scale, a))
        store(target, at + LANES, LANES, multiply_add(load(source, at + LANES, LANES), scale, b))
        store(target, at + 2 * LANES, LANES, multiply_add(load(source, at + 2 * LANES, LANES), scale, c))
        at += PERIOD
    for shift in (a, b, c):
        store(target, at, stop - at, multiply_add(load(source, at, stop - at), scale, shift))
        at += LANES


@kernel("void(f4[:, ::1], f4[:, ::1], f8[:, :, ::1], f8, i8, i8)")
def adjust(source: Any, target: Any, sums: Any, factor: float, start: int, stop: int) -> None:
    """Both passes, over the images from `start` to `stop`."""
    lanes, means, blocks = np.empty(PERIOD + LANES, np.float32), np.empty(3), sums.shape[1]
    for image in range(start, stop):
        for channel in range(3):
            means[channel] = 0
        for block in range(blocks):
            _sum(source, image, block, sums, lanes)
            for channel in range(3):
                means[channel] += sums[image, block, channel] / (source.shape[1] // 3)
        for block in range(blocks - 1, -1, -1):  # what was read last is the likeliest to be cached
            _scale(source, target, image, block, means, factor, lanes)


@kernel("void(f4[:, ::1], f8[:, :, ::1], i8, i8)")
def sum_blocks(source: Any, sums: Any, start: int, stop: int) -> None:
    lanes, blocks = np.empty(PERIOD, np.float32), sums.shape[1]
    for part in range(start, stop):
        _sum(source, part // blocks, part % blocks, sums, lanes)


@kernel("void(f4[:, ::1], f4[:, ::1], f8[:, ::1], f8, i8, i8)")
def scale_blocks(source: Any, target: Any, means: Any, factor: float, start: int, stop: int) -> None:
    lanes, blocks = np.empty(PERIOD + LANES, np.float32), -(-source.shape[1] // BLOCK)
    for part in range(start, stop):
        _scale(source, target, part // blocks, part % blocks, means[part // blocks], factor, lanes)

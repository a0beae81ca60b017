"""The sparse convolution for CPUs, a tile of output voxels at a time.

What a tile gathers and multiplies stays in the cache, and summing it is a gather too (`embedding_bag`),
which on a CPU is several times as fast as a scatter. A GPU would only pay for the extra launches.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

VOXELS_PER_THREAD = 4000
MOST_VOXELS = 1 << 16  # NumPy sorts 16-bit keys in linear time


@dataclass(frozen=True)
class Tile:
    """The pairs of some output voxels, without the centre's, which need no gather."""

    sources: tuple[Tensor, ...]  # input rows, for each kernel offset
    counts: list[int]
    members: Tensor  # places among all the sources, grouped by output voxel
    starts: Tensor  # of each voxel's group


def cut(table: list[tuple[Tensor, Tensor]], voxels: int) -> list[Tile]:
    """`table` holds the rows that each offset below the centre links."""
    size = min(VOXELS_PER_THREAD * torch.get_num_threads(), MOST_VOXELS)
    neighbours = np.full((27, voxels), -1, np.int32)
    for offset, (near, far) in enumerate(table):
        neighbours[offset, near], neighbours[26 - offset, far] = far, near
    tiles = []
    for start in range(0, voxels, size):
        block = np.ascontiguousarray(neighbours[:, start : start + size])
        found, width = block >= 0, block.shape[1]
        places = np.flatnonzero(found).astype(np.int32)
        members = (places % width).astype(np.uint16).argsort(kind="stable")
        sizes = found.view(np.uint8).sum(axis=0, dtype=np.uint8).astype(np.int64)
        sources, members, starts = map(
            torch.from_numpy, (block.take(places), members, sizes.cumsum() - sizes)
        )
        counts = [int(np.count_nonzero(offset)) for offset in found]
        tiles.append(Tile(sources.split(counts), counts, members, starts))
    return tiles


class Scratch:
    """One buffer for every layer: fresh memory costs a page fault for each 4 KiB."""

    def __init__(self) -> None:
        self._buffer = torch.empty(0)

    def take(self, like: Tensor, rows: int, width: int) -> Tensor:
        if len(self._buffer) < rows * width or self._buffer.dtype != like.dtype:
            self._buffer = like.new_empty(rows * width)
        return self._buffer[: rows * width].view(rows, width)


def convolve(x: Tensor, weight: Tensor, tiles: list[Tile], scratch: Scratch) -> Tensor:
    out, matrices = x.new_empty(len(x), weight.shape[2]), weight.unbind()
    sizes = [len(tile.starts) for tile in tiles]
    for tile, centres, sums in zip(tiles, x.split(sizes), out.split(sizes), strict=True):
        products = scratch.take(x, len(tile.members), weight.shape[2])
        for rows, matrix, into in zip(tile.sources, matrices, products.split(tile.counts), strict=True):
            torch.mm(x.index_select(0, rows), matrix, out=into)
        torch.addmm(
            embedding_bag(tile.members, products, tile.starts, mode="sum"), centres, matrices[13], out=sums
        )
    return out

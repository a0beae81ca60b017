"""The sparse convolution for CPUs, a tile of output voxels at a time.

What a tile gathers and multiplies stays in the cache, and summing it is a gather too (`embedding_bag`),
which on a CPU is several times as fast as a scatter. A GPU would only pay for the extra launches.
"""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

VOXELS_PER_THREAD = 2048
MOST_VOXELS = 1 << 16  # NumPy sorts 16-bit keys in linear time


@dataclass(frozen=True)
class Tile:
    sources: Tensor  # input rows, grouped by kernel offset
    counts: list[int]  # of each offset
    members: Tensor  # places in `sources`, grouped by output voxel
    starts: Tensor  # of each voxel's group


def cut(table: list[tuple[Tensor, Tensor]], voxels: int) -> list[Tile]:
    """`table` holds the rows that each offset below the centre links."""
    neighbours = torch.full((27, voxels), -1, dtype=torch.int32)
    neighbours[13] = torch.arange(voxels)
    for offset, (near, far) in enumerate(table):
        neighbours[offset, near], neighbours[26 - offset, far] = far.int(), near.int()
    tiles = []
    for block in neighbours.split(min(VOXELS_PER_THREAD * torch.get_num_threads(), MOST_VOXELS), dim=1):
        offsets, targets = (block >= 0).nonzero(as_tuple=True)
        sizes = targets.bincount()
        counts = offsets.bincount(minlength=27).tolist()
        members = torch.from_numpy(targets.numpy().astype("uint16").argsort(kind="stable"))
        tiles.append(Tile(block[offsets, targets], counts, members, sizes.cumsum(0) - sizes))
    return tiles


def convolve(x: Tensor, weight: Tensor, tiles: list[Tile]) -> Tensor:
    most = max(len(tile.sources) for tile in tiles)
    gathered, products = x.new_empty(most, x.shape[1]), x.new_empty(most, weight.shape[2])
    out, matrices, done = x.new_empty(len(x), weight.shape[2]), weight.unbind(), 0
    for tile in tiles:
        inputs, outputs = gathered[: len(tile.sources)], products[: len(tile.sources)]
        torch.index_select(x, 0, tile.sources, out=inputs)
        for rows, matrix, into in zip(
            inputs.split(tile.counts), matrices, outputs.split(tile.counts), strict=True
        ):
            torch.mm(rows, matrix, out=into)
        out[done : done + len(tile.starts)] = embedding_bag(tile.members, outputs, tile.starts, mode="sum")
        done += len(tile.starts)
    return out

"""The network's layers in the plainest torch, in float64. Shares no code with what it checks."""

import itertools
from collections.abc import Iterator

import torch
from torch import Tensor

Grid = tuple[int, ...]
Pairs = list[tuple[Tensor, Tensor]]  # per kernel offset: output rows, input rows


def keys(coords: Tensor) -> Tensor:
    """One integer per voxel, ordered like z, y, x. A coordinate may lie one step outside the grid."""
    z, y, x = (coords.long() + 1).unbind(dim=1)
    return (z << 32) + (y << 16) + x


def find(wanted: Tensor, among: Tensor) -> Tensor:
    """The row of `among` that holds each wanted voxel, or −1."""
    ordered, order = keys(among).sort()
    return _look_up(keys(wanted), ordered, order)


def neighbours(coords: Tensor) -> Pairs:
    ordered, order = keys(coords).sort()
    pairs = []
    for z, y, x in itertools.product((-1, 0, 1), repeat=3):
        source = _look_up(ordered + (z << 32) + (y << 16) + x, ordered, order)
        pairs.append((order[source >= 0], source[source >= 0]))
    return pairs


def pooled(coords: Tensor, grid: Grid) -> tuple[Tensor, Grid]:
    """The voxels after a pool. The last slice of an odd dimension fills no window and is dropped."""
    halved = tuple(size // 2 for size in grid)
    parents = coords // 2
    parents = parents[(parents < parents.new_tensor(halved)).all(dim=1)]
    unique = keys(parents).unique()
    return torch.stack([unique >> 32, (unique >> 16) & 0xFFFF, unique & 0xFFFF], dim=1) - 1, halved


def stages(coords: Tensor, grid: Grid) -> Iterator[Tensor]:
    """The voxels of each stage, without end."""
    while True:
        yield coords
        coords, grid = pooled(coords, grid)


def convolve(x: Tensor, weight: Tensor, pairs: Pairs) -> Tensor:
    """`weight` is 27 × in channels × out channels."""
    out = x.new_zeros(len(x), weight.shape[2], dtype=torch.float64)
    for (target, source), matrix in zip(pairs, weight.double(), strict=True):
        out[target] += x[source].double() @ matrix
    return out


def convolve_backward(x: Tensor, weight: Tensor, pairs: Pairs, grad: Tensor) -> tuple[Tensor, Tensor]:
    x_grad, weight_grad = torch.zeros_like(x, dtype=torch.float64), []
    for (target, source), matrix in zip(pairs, weight.double(), strict=True):
        incoming = grad[target].double()
        x_grad[source] += incoming @ matrix.T
        weight_grad.append(x[source].double().T @ incoming)
    return x_grad, torch.stack(weight_grad)


def pool(x: Tensor, coords: Tensor, out_coords: Tensor) -> Tensor:
    """Like spconv's, the maximum starts from zero."""
    out = x.new_zeros(len(out_coords), x.shape[1], dtype=torch.float64)
    for corner in itertools.product((0, 1), repeat=3):
        source = find(out_coords * 2 + coords.new_tensor(corner), coords)
        found = source >= 0
        out[found] = torch.maximum(out[found], x[source[found]].double())
    return out


def pool_backward(x: Tensor, coords: Tensor, out: Tensor, out_coords: Tensor, grad: Tensor) -> Tensor:
    """Like spconv's, every input that ties for the maximum gets the whole gradient."""
    parent = find(coords // 2, out_coords)
    return (grad[parent] * ((x == out[parent]) & (parent >= 0)[:, None])).double()


def _look_up(wanted: Tensor, ordered: Tensor, order: Tensor) -> Tensor:
    place = torch.searchsorted(ordered, wanted).clamp(max=len(ordered) - 1)
    return torch.where(ordered[place] == wanted, order[place], -1)

"""The network from torch's gather, multiply and scatter, for where spconv can't run."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from fleetmark.workloads.spconv_net import tiles
from fleetmark.workloads.spconv_net.network import Voxels, convolution_name, pool_name
from fleetmark.workloads.spconv_net.scene import GRID

CENTRE = 13
# For each kernel offset below the centre, the rows that it links. Its mirror image links them the other way.
Table = list[tuple[Tensor, Tensor]]


class TorchNetwork(nn.Module):
    def __init__(self, coords: Tensor, weights: list[Tensor]) -> None:
        super().__init__()
        self._coords, self._scratch = coords, tiles.Scratch()
        self._weights = [weight.clone().requires_grad_() for weight in weights]
        for index, weight in enumerate(self._weights):
            stage, step = divmod(index, 2)
            if stage and not step:
                self.add_module(pool_name(stage), SparseMaxPool3d())
            self.add_module(convolution_name(index), SubMConv3d(weight))

    def forward(self, features: Tensor, trace: list[Voxels] | None) -> Tensor:
        x, stage = features, _Stage(self._coords, GRID, self._scratch)
        for layer in self.children():
            x, stage = layer(x, stage)
            if trace is not None:
                trace.append(Voxels(x, stage.coords))
        return x

    def weights(self) -> list[Tensor]:
        return self._weights

    def weight_gradients(self) -> list[Tensor]:
        return [weight.grad for weight in self._weights if weight.grad is not None]


@dataclass
class _Stage:
    """Its first convolution builds the neighbour table, as in spconv."""

    coords: Tensor
    grid: tuple[int, ...]
    scratch: tiles.Scratch

    @cached_property
    def table(self) -> Table:
        return _table(self.coords, self.grid)

    @cached_property
    def tiles(self) -> list[tiles.Tile]:
        return tiles.cut(self.table, len(self.coords))

    def convolve(self, x: Tensor, weight: Tensor) -> Tensor:
        if x.is_cuda:
            return _spread(x, weight, self.table)
        return tiles.convolve(x.detach(), weight.detach(), self.tiles, self.scratch)


class SubMConv3d(nn.Module):
    kernel_size, stride = (3, 3, 3), (1, 1, 1)

    def __init__(self, weight: Tensor) -> None:
        super().__init__()
        self._weight = weight

    def forward(self, x: Tensor, stage: _Stage) -> tuple[Tensor, _Stage]:
        return _Convolution.apply(x, self._weight, stage), stage


class SparseMaxPool3d(nn.Module):
    kernel_size = stride = (2, 2, 2)

    def forward(self, x: Tensor, stage: _Stage) -> tuple[Tensor, _Stage]:
        grid = tuple(size // 2 for size in stage.grid)
        coords, parent = _parents(stage.coords, grid)
        return _MaxPool.apply(x, parent, len(coords)), _Stage(coords, grid, stage.scratch)


def _table(coords: Tensor, grid: tuple[int, ...]) -> Table:
    # One spare cell per row and plane keeps a step over the edge from landing on a voxel.
    height, width = grid[1] + 1, grid[2] + 1
    cells, rows = ((coords[:, 0] * height + coords[:, 1]) * width + coords[:, 2]).int().sort()
    table = []
    for offset in range(CENTRE):
        step = ((offset // 9 - 1) * height + offset // 3 % 3 - 1) * width + offset % 3 - 1
        wanted = cells + step
        if offset % 3 == 0:
            place = torch.searchsorted(cells, wanted, out_int32=True)  # in range, as the step is negative
        found = cells.index_select(0, place) == wanted
        hit = found.nonzero()[:, 0]
        table.append((rows.index_select(0, hit), rows.index_select(0, place.index_select(0, hit))))
        place += found  # the next offset is the next cell along x, which needs no search
    return table


def _parents(coords: Tensor, grid: tuple[int, ...]) -> tuple[Tensor, Tensor]:
    """The pooled voxels, and each input's row among them; one past the last where it has none."""
    depth, height, width = grid
    z, y, x = (coords >> 1).unbind(dim=1)
    outside = depth * height * width
    cells = torch.where((z < depth) & (y < height) & (x < width), (z * height + y) * width + x, outside)
    cells, parent = cells.unique(return_inverse=True)
    cells = cells[cells < outside]
    return torch.stack([cells // (height * width), cells // width % height, cells % width], dim=1), parent


def _spread(x: Tensor, weight: Tensor, table: Table) -> Tensor:
    out = x @ weight[CENTRE]
    for offset, (near, far) in enumerate(table):
        out.index_add_(0, near, x.index_select(0, far) @ weight[offset])
        out.index_add_(0, far, x.index_select(0, near) @ weight[26 - offset])
    return out


class _Convolution(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, stage: _Stage) -> Tensor:
        ctx.save_for_backward(x, weight)
        ctx.stage = stage
        return stage.convolve(x, weight)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor, Tensor, None]:
        (x, weight), (grad,) = ctx.saved_tensors, grads
        weight_grad = torch.empty_like(weight)
        weight_grad[CENTRE] = x.T @ grad
        for offset, (near, far) in enumerate(ctx.stage.table):
            weight_grad[offset] = x.index_select(0, far).T @ grad.index_select(0, near)
            weight_grad[26 - offset] = x.index_select(0, near).T @ grad.index_select(0, far)
        return ctx.stage.convolve(grad, weight.flip(0).mT), weight_grad, None


class _MaxPool(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, parent: Tensor, voxels: int) -> Tensor:
        out = x.new_zeros(voxels + 1, x.shape[1])
        out.scatter_reduce_(0, parent[:, None].expand_as(x), x, "amax")
        ctx.save_for_backward(x, parent, out)
        return out[:voxels]

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor, None, None]:
        x, parent, out = ctx.saved_tensors
        grad = torch.nn.functional.pad(grads[0], (0, 0, 0, 1))
        return grad.index_select(0, parent) * (x == out.index_select(0, parent)), None, None

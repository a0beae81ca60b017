"""The network from torch's gather, multiply and scatter, for where spconv can't run."""

from typing import Any

import torch
from torch import Tensor

from fleetmark.workloads.spconv_net.network import Voxels
from fleetmark.workloads.spconv_net.scene import GRID

CENTRE = 13
# For each kernel offset below the centre, the rows that it links. Its mirror image links them the other way.
Table = list[tuple[Tensor, Tensor]]


class TorchNetwork:
    def __init__(self, coords: Tensor, weights: list[Tensor]) -> None:
        self._coords = coords
        self._weights = [weight.clone().requires_grad_() for weight in weights]

    def forward(self, features: Tensor, trace: list[Voxels] | None) -> Tensor:
        x, coords = features, self._coords
        grid: tuple[int, ...] = GRID
        for stage in range(len(self._weights) // 2):
            outputs = []
            if stage:
                grid = tuple(size // 2 for size in grid)
                coords, parent = _parents(coords, grid)
                x = _MaxPool.apply(x, parent, len(coords))
                outputs.append(x)
            table = _table(coords, grid)
            for weight in self._weights[2 * stage : 2 * stage + 2]:
                x = _Convolution.apply(x, weight, table)
                outputs.append(x)
            if trace is not None:
                trace += [Voxels(output, coords) for output in outputs]
        return x

    def parameters(self) -> list[Tensor]:
        return self._weights

    def weight_gradients(self) -> list[Tensor]:
        return [weight.grad for weight in self._weights if weight.grad is not None]


def _table(coords: Tensor, grid: tuple[int, ...]) -> Table:
    # One spare cell per row and plane keeps a step over the edge from landing on a voxel.
    height, width = grid[1] + 1, grid[2] + 1
    cells, rows = ((coords[:, 0] * height + coords[:, 1]) * width + coords[:, 2]).sort()
    table = []
    for offset in range(CENTRE):
        step = ((offset // 9 - 1) * height + offset // 3 % 3 - 1) * width + offset % 3 - 1
        wanted = cells + step
        place = torch.searchsorted(cells, wanted)  # in range, since the step is negative
        hit = (cells[place] == wanted).nonzero()[:, 0]
        table.append((rows[hit], rows[place[hit]]))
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
    def forward(ctx: Any, x: Tensor, weight: Tensor, table: Table) -> Tensor:
        ctx.save_for_backward(x, weight)
        ctx.table = table
        return _spread(x, weight, table)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor, Tensor, None]:
        (x, weight), (grad,) = ctx.saved_tensors, grads
        weight_grad = torch.empty_like(weight)
        weight_grad[CENTRE] = x.T @ grad
        for offset, (near, far) in enumerate(ctx.table):
            weight_grad[offset] = x.index_select(0, far).T @ grad.index_select(0, near)
            weight_grad[26 - offset] = x.index_select(0, near).T @ grad.index_select(0, far)
        return _spread(grad, weight.flip(0).mT, ctx.table), weight_grad, None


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

"""Each kind of layer from slices, sums and matrix products. No convolution, pool or norm kernel is used."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from fleetmark.workloads.vision.networks import Add, Concat


def apply(layer: nn.Module, inputs: Sequence[Tensor], weights: Sequence[Tensor]) -> Tensor:
    """`weights` stand in for the layer's parameters, in their order."""
    x = inputs[0]
    match layer:
        case nn.Conv2d() | nn.ConvTranspose2d():
            out = (_deconvolve if layer.transposed else _convolve)(layer, x, weights[0])
            return out + weights[1][:, None, None] if len(weights) > 1 else out
        case nn.BatchNorm2d():
            centred = x - x.mean(dim=(0, 2, 3), keepdim=True)
            spread = (centred.square().mean(dim=(0, 2, 3)) + layer.eps).sqrt()
            return centred * (weights[0] / spread)[:, None, None] + weights[1][:, None, None]
        case nn.ReLU():
            return torch.where(x > 0, x, 0)
        case nn.ReLU6():
            return torch.where(x < 6, torch.where(x > 0, x, 0), 6)
        case nn.MaxPool2d():
            return _max_pool(layer, x)
        case nn.AdaptiveAvgPool2d():
            return x.sum(dim=(2, 3), keepdim=True) / (x.shape[2] * x.shape[3])
        case nn.Flatten():
            return x.reshape(len(x), -1)
        case nn.Linear():
            return x @ weights[0].T + weights[1]
        case Add():
            return x + inputs[1]
        case Concat():
            return pad(x, (0, 0, 0, 0, 0, inputs[1].shape[1])) + pad(inputs[1], (0, 0, 0, 0, x.shape[1], 0))
    raise TypeError(f"there is no reference for {type(layer).__name__}")


def flops(layer: nn.Module, source: Tensor, out: Tensor) -> int:
    """Two for each multiplication by a weight."""
    if not isinstance(layer, nn.Conv2d | nn.ConvTranspose2d | nn.Linear):
        return 0
    return 2 * (source if isinstance(layer, nn.ConvTranspose2d) else out).numel() * layer.weight[0].numel()


def _taps(x: Tensor, kernel: Sequence[int], stride: int) -> Iterator[tuple[int, int, Tensor]]:
    """For each place in the kernel, the values that it meets."""
    rows, columns = (size - reach + 1 for size, reach in zip(x.shape[2:], kernel, strict=True))
    for top, left in itertools.product(*map(range, kernel)):
        yield top, left, x[:, :, top : top + rows : stride, left : left + columns : stride]


def _mix(x: Tensor, matrix: Tensor, depthwise: bool) -> Tensor:
    """`matrix` is in channels × out channels, or one factor per channel."""
    return x * matrix.reshape(-1, 1, 1) if depthwise else (x.permute(0, 2, 3, 1) @ matrix).permute(0, 3, 1, 2)


def _convolve(layer: Any, x: Tensor, weight: Tensor) -> Tensor:
    out = x.new_zeros(())
    for top, left, seen in _taps(pad(x, layer.padding * 2), layer.kernel_size, layer.stride[0]):
        out = out + _mix(seen, weight[:, :, top, left].T, layer.groups > 1)
    return out


def _deconvolve(layer: Any, x: Tensor, weight: Tensor) -> Tensor:
    stride, reach, edge = layer.stride[0], layer.kernel_size[0], layer.padding[0]
    height, width = ((size - 1) * stride + reach for size in x.shape[2:])
    out = x.new_zeros(len(x), layer.out_channels, height, width)
    for top, left, reached in _taps(out, layer.kernel_size, stride):
        reached += _mix(x, weight[:, :, top, left], layer.groups > 1)
    return out[:, :, edge : height - edge, edge : width - edge]


def _max_pool(layer: Any, x: Tensor) -> Tensor:
    """Of equal values the first wins, and so gets the gradient, as in torch."""
    edge, spare = layer.padding, layer.padding + (layer.stride - 1) * layer.ceil_mode
    best = x.new_full((), -math.inf)
    padded = pad(x, (edge, spare, edge, spare), value=-math.inf)
    for _, _, seen in _taps(padded, [layer.kernel_size] * 2, layer.stride):
        best = torch.where(seen > best, seen, best)
    return best

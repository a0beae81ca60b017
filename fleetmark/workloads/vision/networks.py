"""The networks, with random weights. Every operation is a module, so that the layers cover the whole pass.

For inference, batch norm is folded into the convolutions' biases, as it is in a deployed model.
"""

from collections import OrderedDict
from collections.abc import Callable

import torch
from torch import Tensor, nn

CLASSES = 1000
Layers = dict[str, nn.Module]


class Add(nn.Module):
    inplace = True

    def forward(self, branch: Tensor, shortcut: Tensor) -> Tensor:
        return branch.add_(shortcut)


class Concat(nn.Module):
    def forward(self, *parts: Tensor) -> Tensor:
        return torch.cat(parts, dim=1)


class Residual(nn.Module):
    def __init__(self, branch: Layers, shortcut: Layers | None = None, relu: bool = True) -> None:
        super().__init__()
        self.branch, self.shortcut = _chain(branch), _chain(shortcut) if shortcut else None
        self.add, self.relu = Add(), nn.ReLU(inplace=True) if relu else None
        # Keeps the sum's size steady from block to block, and so within f16.
        last = [layer for layer in branch.values() if isinstance(layer, nn.Conv2d | nn.BatchNorm2d)][-1]
        last.weight.data *= 0.25

    def forward(self, x: Tensor) -> Tensor:
        out = self.add(self.branch(x), self.shortcut(x) if self.shortcut else x)
        return self.relu(out) if self.relu else out


class Fire(nn.Module):
    def __init__(self, inputs: int, squeezed: int) -> None:
        super().__init__()
        self.squeeze = _chain(_convolution("", inputs, squeezed, 1))
        self.expand1x1 = _chain(_convolution("", squeezed, 4 * squeezed, 1))
        self.expand3x3 = _chain(_convolution("", squeezed, 4 * squeezed, 3))
        self.concat = Concat()

    def forward(self, x: Tensor) -> Tensor:
        x = self.squeeze(x)
        return self.concat(self.expand1x1(x), self.expand3x3(x))


def squeezenet() -> nn.Module:
    """Version 1.1."""
    layers, inputs = _convolution("1", 3, 64, 3, stride=2, padding=0), 64
    for number, squeezed in enumerate((16, 16, 32, 32, 48, 48, 64, 64), start=2):
        if number in (2, 4, 6):
            layers[f"pool{number - 1}"] = nn.MaxPool2d(3, 2, ceil_mode=True)
        layers[f"fire{number}"], inputs = Fire(inputs, squeezed), 8 * squeezed
    layers |= _convolution("10", inputs, CLASSES, 1)
    return _chain(layers | {"pool10": nn.AdaptiveAvgPool2d(1), "flatten": nn.Flatten()})


def mobilenet_v2() -> nn.Module:
    layers, inputs = _convolution("1", 3, 32, 3, stride=2, activation=nn.ReLU6), 32
    stages = [(16, 1, 1), (24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1)]
    for stage, (outputs, blocks, first_stride) in enumerate(stages, start=1):
        for block in range(blocks):
            wide, stride = inputs * (1 if stage == 1 else 6), 1 if block else first_stride
            branch = _convolution("_expand", inputs, wide, 1, activation=nn.ReLU6) if wide > inputs else {}
            branch |= _convolution("_depthwise", wide, wide, 3, stride, groups=wide, activation=nn.ReLU6)
            branch |= _convolution("_project", wide, outputs, 1, activation=None)
            layers[f"block{stage}_{block + 1}"] = Residual(branch, relu=False) if block else _chain(branch)
            inputs = outputs
    return _chain(layers | _convolution("2", inputs, 1280, 1, activation=nn.ReLU6) | _classifier(1280))


def resnet18() -> nn.Module:
    return _resnet((2, 2, 2, 2), bottleneck=False, norm=False)


def resnet50(batch_norm: bool = False) -> nn.Module:
    """Version 1.5: the 3×3 convolutions take the stride."""
    return _resnet((3, 4, 6, 3), bottleneck=True, norm=batch_norm)


def encoder_decoder() -> nn.Module:
    layers = _convolution("1", 3, 32, 3, stride=2) | _convolution("2", 32, 32, 3, stride=2, groups=32)
    layers |= _convolution("3", 32, 64, 1) | _convolution("4", 64, 128, 3, stride=2)
    for number, (inputs, outputs, groups) in enumerate([(128, 64, 1), (64, 64, 64), (64, 16, 1)], start=5):
        layer = nn.ConvTranspose2d(inputs, outputs, 4, stride=2, padding=1, groups=groups)
        nn.init.normal_(layer.weight, std=(2 * groups / (4 * inputs)) ** 0.5)  # four taps reach an output
        layers |= {f"deconv{number}": layer, f"relu{number}": nn.ReLU(inplace=True)}
    return _chain(layers | _convolution("8", 16, 3, 3, activation=None))


def _resnet(depths: tuple[int, ...], bottleneck: bool, norm: bool) -> nn.Module:
    layers, inputs = _convolution("1", 3, 64, 7, stride=2, norm=norm), 64
    layers["pool1"] = nn.MaxPool2d(3, 2, padding=1)
    for stage, depth in enumerate(depths):
        width = 64 << stage
        outputs = 4 * width if bottleneck else width
        for block in range(depth):
            stride = 2 if stage and not block else 1
            if bottleneck:
                branch = _convolution("1", inputs, width, 1, norm=norm)
                branch |= _convolution("2", width, width, 3, stride, norm=norm)
                branch |= _convolution("3", width, outputs, 1, norm=norm, activation=None)
            else:
                branch = _convolution("1", inputs, width, 3, stride, norm=norm)
                branch |= _convolution("2", width, outputs, 3, norm=norm, activation=None)
            shortcut = None
            if inputs != outputs:
                shortcut = _convolution("", inputs, outputs, 1, stride, norm=norm, activation=None)
            layers[f"block{stage + 1}_{block + 1}"], inputs = Residual(branch, shortcut), outputs
    return _chain(layers | _classifier(inputs))


def _convolution(
    suffix: str,
    inputs: int,
    outputs: int,
    kernel: int,
    stride: int = 1,
    *,
    padding: int | None = None,
    groups: int = 1,
    norm: bool = False,
    activation: Callable[[bool], nn.Module] | None = nn.ReLU,
) -> Layers:
    padding = kernel // 2 if padding is None else padding
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, padding, groups=groups, bias=not norm)
    nn.init.kaiming_normal_(convolution.weight, nonlinearity="relu" if activation else "linear")
    layers: Layers = {f"conv{suffix}": convolution}
    if norm:
        layers[f"norm{suffix}"] = batch_norm = nn.BatchNorm2d(outputs)
        nn.init.uniform_(batch_norm.weight, 0.8, 1.2)  # at 1 and 0, a kernel that ignored them would pass
        nn.init.uniform_(batch_norm.bias, -0.2, 0.2)
    if activation:
        layers[f"relu{suffix}"] = activation(True)
    return layers


def _classifier(inputs: int) -> Layers:
    return {"pool": nn.AdaptiveAvgPool2d(1), "flatten": nn.Flatten(), "fc": nn.Linear(inputs, CLASSES)}


def _chain(layers: Layers) -> nn.Sequential:
    return nn.Sequential(OrderedDict(layers))

"""The network's shape and weights, and what an implementation of it offers."""

from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor

CHANNELS = (64, 96, 128, 160, 192, 224, 256)
# Stage, in channels and out channels of each of the 14 convolutions.
CONVOLUTIONS = [
    (stage, inputs, width)
    for stage, (before, width) in enumerate(zip((3, *CHANNELS[:-1]), CHANNELS, strict=True))
    for inputs in (before, width)
]


@dataclass(frozen=True)
class Voxels:
    features: Tensor
    coords: Tensor  # z, y, x


class Network(Protocol):
    def forward(self, features: Tensor, trace: list[Voxels] | None) -> Tensor:
        """One pass, neighbour tables included. Each layer's output is added to `trace`."""

    def weights(self) -> list[Tensor]: ...

    def weight_gradients(self) -> list[Tensor]:
        """Each as 27 × in channels × out channels."""


def convolution_name(index: int) -> str:
    return f"conv{index // 2 + 1}_{index % 2 + 1}"


def pool_name(stages_before: int) -> str:
    return f"pool{stages_before}"


def forward_flops(pairs: list[int]) -> int:
    return sum(2 * pairs[stage] * inputs * outputs for stage, inputs, outputs in CONVOLUTIONS)


def make_weights(features: Tensor, neighbours_per_voxel: list[float]) -> list[Tensor]:
    """Weights that keep every layer's output near 1.

    With the default initialisation the last outputs are about 1e-4, where f16 has too few digits to verify.
    """
    generator = torch.Generator().manual_seed(0)
    weights = [
        torch.randn(27, inputs, outputs, generator=generator) / (inputs * neighbours_per_voxel[stage]) ** 0.5
        for stage, inputs, outputs in CONVOLUTIONS
    ]
    weights[0] /= max(float(features.double().square().mean().sqrt()), 1.0)
    return weights

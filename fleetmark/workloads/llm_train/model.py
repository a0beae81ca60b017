"""Llama's layout: RMSNorm, rotary positions, grouped-query attention, SwiGLU and a head of its own."""

import math
import zlib

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from fleetmark.workloads.bits import scrambled
from fleetmark.workloads.llm_train.shape import NORM_EPSILON, ROPE_BASE, Shape


class Block(nn.Module):
    def __init__(self, shape: Shape, turns: tuple[Tensor, Tensor]) -> None:
        super().__init__()
        self._shape, self._turns = shape, turns
        width, shared = shape.width, shape.kv_heads * shape.head_size
        self.norm1 = nn.RMSNorm(width, NORM_EPSILON)
        self.query, self.key, self.value = (nn.Linear(width, size, False) for size in (width, shared, shared))
        self.project = nn.Linear(width, width, False)
        self.norm2 = nn.RMSNorm(width, NORM_EPSILON)
        self.gate, self.up = nn.Linear(width, shape.hidden, False), nn.Linear(width, shape.hidden, False)
        self.down = nn.Linear(shape.hidden, width, False)

    def forward(self, x: Tensor) -> Tensor:
        x = x + self._attention(self.norm1(x))
        normed = self.norm2(x)
        # Recomputing the activation repeats no matrix product, and saves Llama 3 8B 15 GB.
        return x + checkpoint(
            self._swiglu, self.gate(normed), self.up(normed), use_reentrant=False, preserve_rng_state=False
        )

    def _swiglu(self, gate: Tensor, up: Tensor) -> Tensor:
        return self.down(functional.silu(gate) * up)

    def _attention(self, x: Tensor) -> Tensor:
        query, key, value = (
            part(x).unflatten(2, (-1, self._shape.head_size)) for part in (self.query, self.key, self.value)
        )
        # Repeated, since the only fused kernel of a T4 or V100 can't share a key among heads.
        group = self._shape.heads // self._shape.kv_heads
        key, value = (part.repeat_interleave(group, dim=2) for part in (self._rotated(key), value))
        query, key, value = (part.transpose(1, 2) for part in (self._rotated(query), key, value))
        attended = functional.scaled_dot_product_attention(query, key, value, is_causal=True)
        return self.project(attended.transpose(1, 2).flatten(2))

    def _rotated(self, x: Tensor) -> Tensor:
        cosines, sines = self._turns
        first, second = x.chunk(2, dim=-1)
        return torch.cat([first * cosines - second * sines, first * sines + second * cosines], -1).to(x.dtype)


class Head(nn.Module):
    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.norm = nn.RMSNorm(shape.width, NORM_EPSILON)
        self.scores = nn.Linear(shape.width, shape.vocabulary, False)

    def forward(self, x: Tensor, targets: Tensor) -> Tensor:
        return functional.cross_entropy(self.scores(self.norm(x)).flatten(0, 1).float(), targets.flatten())


class Llama(nn.Module):
    """Gives the loss. Its weights are on the meta device, so that they can be sharded before they exist."""

    def __init__(self, shape: Shape, where: torch.device) -> None:
        super().__init__()
        speeds = ROPE_BASE ** -(torch.arange(0, shape.head_size, 2, dtype=torch.float64) / shape.head_size)
        angles = torch.arange(shape.context)[:, None, None] * speeds
        turns = angles.cos().float().to(where), angles.sin().float().to(where)
        with torch.device("meta"):
            blocks = [Block(shape, turns) for _ in range(shape.layers)]
            self.stages = nn.ModuleList([nn.Embedding(shape.vocabulary, shape.width), *blocks, Head(shape)])

    def forward(self, x: Tensor, targets: Tensor) -> Tensor:
        *body, head = self.stages
        for stage in body:
            x = stage(x)
        return head(x, targets)


def uniform(name: str, size: tuple[int, ...], where: torch.device) -> Tensor:
    """Random numbers of mean 0 and variance 1. The same name gives the same ones on every device."""
    words = scrambled(math.prod(size), zlib.crc32(name.encode()), where)
    return words.float().mul_(3**0.5 / 2**63).view(size)


def initial_weight(shape: Shape, name: str, size: tuple[int, ...], where: torch.device) -> Tensor:
    """A weight before training. Scores then vary by about 1, so that attention is neither flat nor sharp."""
    values = uniform(name, size, where)
    if len(size) == 1:
        return values.mul_(0.02).add_(1)
    if name.endswith(("project.weight", "down.weight")):  # or a deep model would amplify its rounding errors
        values.mul_((2 * shape.layers) ** -0.5)
    return values if name == "stages.0.weight" else values.mul_(size[1] ** -0.5)

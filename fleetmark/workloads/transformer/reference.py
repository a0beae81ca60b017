"""The same network for one sequence, from matrix products and element-wise arithmetic alone."""

from collections.abc import Mapping

import torch
from torch import Tensor

from fleetmark.workloads.transformer.shape import Shape

Weights = Mapping[str, Tensor]


def forward(
    weights: Weights, shape: Shape, tokens: Tensor, past: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """The last hidden states, and the tokens' keys and values.

    Those, like `past`, are layers × 2 × heads × tokens × head size.
    """

    def linear(x: Tensor, name: str) -> Tensor:
        return x @ weights[f"{name}.weight"].T + weights[f"{name}.bias"]

    def norm(x: Tensor, name: str) -> Tensor:
        x = x - x.mean(dim=1, keepdim=True)
        x = x / (x.square().mean(dim=1, keepdim=True) + 1e-5).sqrt()
        return x * weights[f"{name}.weight"] + weights[f"{name}.bias"]

    start = 0 if past is None else past.shape[3]
    places = torch.arange(start + len(tokens), device=tokens.device)
    later = places > places[start:, None]
    x, entries = weights["tokens.weight"][tokens] + weights["positions.weight"][places[start:]], []
    for layer in range(shape.layers):
        block = f"blocks.{layer}"
        query, key, value = (
            part.reshape(len(x), shape.heads, -1).transpose(0, 1)
            for part in linear(norm(x, f"{block}.norm1"), f"{block}.qkv").chunk(3, dim=1)
        )
        entries.append(torch.stack([key, value]).detach())
        if past is not None:
            key, value = torch.cat([past[layer].to(x.dtype), entries[-1]], dim=2)
        attention = chances((query @ key.mT / shape.head_size**0.5).masked_fill(later, -torch.inf))
        x = x + linear((attention @ value).transpose(0, 1).reshape(x.shape), f"{block}.project")
        wide = linear(norm(x, f"{block}.norm2"), f"{block}.up")
        x = x + linear(wide * (1 + torch.erf(wide / 2**0.5)) / 2, f"{block}.down")
    return norm(x, "norm"), torch.stack(entries)


def logits(weights: Weights, hidden: Tensor) -> Tensor:
    return hidden @ weights["tokens.weight"].T


def loss(weights: Weights, shape: Shape, tokens: Tensor, targets: Tensor) -> Tensor:
    predicted = chances(logits(weights, forward(weights, shape, tokens)[0]))
    return -predicted.gather(1, targets[:, None]).log().mean()


def chances(scores: Tensor) -> Tensor:
    powers = (scores - scores.detach().amax(dim=-1, keepdim=True)).exp()
    return powers / powers.sum(dim=-1, keepdim=True)

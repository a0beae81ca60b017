"""The same network from matrix products and element-wise arithmetic alone, in one process.

It holds the weights of one stage and the activations of one sequence at a time, so it fits wherever a
rank's share of the model does.
"""

from collections.abc import Callable, Iterator, Mapping

import torch
from torch import Tensor

from fleetmark.workloads.llm_train.shape import NORM_EPSILON, ROPE_BASE, Shape
from fleetmark.workloads.transformer.reference import Weights, chances


def loss_and_gradients(
    shape: Shape, weights_of: Callable[[int], Weights], tokens: Tensor, targets: Tensor
) -> Iterator[tuple[str, Tensor]]:
    """Yield "loss", then each weight's gradient by name. `weights_of` makes the weights of a stage."""
    last = shape.layers + 1

    def forward(stage: int, weights: Weights, x: Tensor, sequence: int) -> Tensor:
        if stage == last:
            scores = _norm(x, weights["norm.weight"]) @ weights["scores.weight"].T
            return -chances(scores).gather(1, targets[sequence, :, None]).log().mean() / shape.batch
        return _block(shape, weights, x) if stage else weights["weight"][x]

    inputs = [list(tokens)]
    for stage in range(last):
        weights = weights_of(stage)
        inputs.append([forward(stage, weights, x, sequence) for sequence, x in enumerate(inputs[-1])])

    above: list[Tensor | None] = [None] * shape.batch  # the gradients of a stage's outputs
    for stage in range(last, -1, -1):
        weights = {name: weight.requires_grad_() for name, weight in weights_of(stage).items()}
        outputs = []
        for sequence, x in enumerate(inputs.pop()):
            output = forward(stage, weights, x.requires_grad_(stage > 0), sequence)
            output.backward(above[sequence])
            above[sequence] = x.grad
            outputs.append(output.detach())
        if stage == last:
            yield "loss", torch.stack(outputs).sum()
        for name, weight in weights.items():
            assert weight.grad is not None
            yield f"stages.{stage}.{name}", weight.grad


def _block(shape: Shape, weights: Mapping[str, Tensor], x: Tensor) -> Tensor:
    def linear(x: Tensor, name: str) -> Tensor:
        return x @ weights[f"{name}.weight"].T

    places = torch.arange(len(x), device=x.device)
    half = shape.head_size // 2
    angles = places[:, None] / ROPE_BASE ** (torch.arange(half, device=x.device).double() / half)
    cosines, sines = (part.to(x.dtype).repeat(1, 2) for part in (angles.cos(), angles.sin()))

    def rotated(head: Tensor) -> Tensor:
        return head * cosines + torch.cat([-head[:, half:], head[:, :half]], dim=1) * sines

    normed, later, attended = _norm(x, weights["norm1.weight"]), places > places[:, None], []
    queries, keys, values = (linear(normed, name).split(2 * half, 1) for name in ("query", "key", "value"))
    for head, query in enumerate(queries):
        shared = head * shape.kv_heads // shape.heads
        scores = rotated(query) @ rotated(keys[shared]).T / shape.head_size**0.5
        attended.append(chances(scores.masked_fill(later, -torch.inf)) @ values[shared])
    x = x + linear(torch.cat(attended, dim=1), "project")
    normed = _norm(x, weights["norm2.weight"])
    gate = linear(normed, "gate")
    return x + linear(gate / (1 + (-gate).exp()) * linear(normed, "up"), "down")


def _norm(x: Tensor, weight: Tensor) -> Tensor:
    return x / (x.square().mean(dim=1, keepdim=True) + NORM_EPSILON).sqrt() * weight

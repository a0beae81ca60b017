"""GPT-2's layout: learned positions, a norm before each part, GELU, and tied input and output weights."""

import torch
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention

from fleetmark.workloads.transformer.shape import Shape


class Attention(nn.Module):
    def __init__(self, heads: int) -> None:
        super().__init__()
        self._heads = heads

    def forward(self, packed: Tensor, cache: Tensor | None, start: int) -> Tensor:
        """Either whole sequences from position 0, or one token at `start`, which sees all before it."""
        parts = packed.unflatten(2, (3, self._heads, -1)).permute(2, 0, 3, 1, 4)
        query, key, value = parts.unbind()
        if cache is not None:
            end = start + packed.shape[1]
            cache[:, :, :, start:end] = parts[1:]
            if start:
                key, value = cache[:, :, :, :end].unbind()
        return scaled_dot_product_attention(query, key, value, is_causal=not start).transpose(1, 2).flatten(2)


class Block(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.norm1, self.qkv = nn.LayerNorm(width), nn.Linear(width, 3 * width)
        self.attention, self.project = Attention(heads), nn.Linear(width, width)
        self.norm2, self.up = nn.LayerNorm(width), nn.Linear(width, 4 * width)
        self.gelu, self.down = nn.GELU(), nn.Linear(4 * width, width)

    def forward(self, x: Tensor, cache: Tensor | None, start: int) -> Tensor:
        x = x + self.project(self.attention(self.qkv(self.norm1(x)), cache, start))
        return x + self.down(self.gelu(self.up(self.norm2(x))))


class Gpt(nn.Module):
    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.tokens = nn.Embedding(shape.vocabulary, shape.width)
        self.positions = nn.Embedding(shape.context, shape.width)
        self.blocks = nn.ModuleList(Block(shape.width, shape.heads) for _ in range(shape.layers))
        self.norm, self.head = nn.LayerNorm(shape.width), nn.Linear(shape.width, shape.vocabulary, bias=False)
        self.head.weight = self.tokens.weight
        for name, weight in self.named_parameters():
            if weight.dim() == 2:  # scores then vary by about 1, so that attention is neither flat nor sharp
                nn.init.normal_(weight, std=weight.shape[1] ** -0.5)
            else:
                nn.init.normal_(weight, mean=float(name.endswith("weight")), std=0.02)

    def forward(self, tokens: Tensor, cache: Tensor | None = None, start: int = 0) -> Tensor:
        """The last hidden states, for `head`. `cache` is layers × 2 × batch × heads × context × head size."""
        x = self.tokens(tokens) + self.positions(
            torch.arange(start, start + tokens.shape[1], device=tokens.device)
        )
        for index, block in enumerate(self.blocks):
            x = block(x, None if cache is None else cache[index], start)
        return self.norm(x)

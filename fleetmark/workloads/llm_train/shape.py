"""The models' sizes, and the arithmetic and memory that a step of each takes."""

from dataclasses import dataclass
from typing import Literal

Strategy = Literal["ddp", "fsdp"]
ROPE_BASE, NORM_EPSILON = 500_000.0, 1e-5


@dataclass(frozen=True, kw_only=True)
class Shape:
    layers: int
    heads: int
    kv_heads: int
    head_size: int
    hidden: int  # of the feed-forward part
    vocabulary: int
    context: int
    batch: int  # sequences for each rank
    dtype: str  # the model's and not the device's, so that all pools do the same work

    @property
    def width(self) -> int:
        return self.heads * self.head_size

    @property
    def tokens(self) -> int:
        return self.batch * self.context

    @property
    def block_parameters(self) -> int:
        return self.width * (2 * self.width + 2 * self.kv_heads * self.head_size + 3 * self.hidden + 2)

    @property
    def parameters(self) -> int:
        return self.layers * self.block_parameters + self.width * (2 * self.vocabulary + 1)

    @property
    def flops_per_token(self) -> int:
        """As torchtitan counts: no FLOPs for the embedding, and no saving for attention being causal."""
        multiplied = self.parameters - self.width * self.vocabulary
        return 6 * multiplied + 12 * self.layers * self.width * self.context

    def peak_bytes(self, strategy: Strategy, ranks: int) -> int:
        """Estimate the most that one rank's tensors take at a time, verification included."""
        element, exact = (4, 8) if self.dtype == "f32" else (2, 4)
        table = self.width * self.vocabulary
        weights = 4 * self.parameters // (ranks if strategy == "fsdp" else 1)  # AdamW keeps two more such
        # A token's share of what a block keeps for the backward pass. Unfused, each norm keeps two float32s.
        kept = self.width * (16 + 6 * element) + 2 * element * self.hidden
        if strategy == "fsdp":  # the gathered head and next block, each also in its buffer
            copies = 2 * element * (table + self.block_parameters)
        elif element == 4:  # the gradients' buckets, which last
            copies = weights
        else:  # and autocast's copies of the weights, and of a norm's output for each product
            copies = weights + element * (self.parameters - table)
            kept += 3 * element * self.width
        passing = 12 * self.vocabulary + 3 * element * self.hidden  # the loss, and one block's gradients
        backward_starts = 3 * weights + copies + self.tokens * (self.layers * kept + passing)
        update_is_checked = 4 * weights + 24 * max(table, self.block_parameters)
        head = 2 * table + 6 * self.context * self.vocabulary
        block = 2 * self.block_parameters + self.context * (2.5 * self.heads * self.context + 8 * self.hidden)
        reference = exact * (max(head, block) + (self.layers + 2) * self.tokens * self.width)
        return int(max(backward_starts, update_is_checked, reference))


MODELS = {
    "small": Shape(
        layers=4, heads=4, kv_heads=2, head_size=64, hidden=768, vocabulary=4096,
        context=128, batch=4, dtype="f32",
    ),
    # Wide and shallow: kernels long enough to fill a large GPU, in a model that a 16 GB card can train.
    "medium": Shape(
        layers=6, heads=16, kv_heads=4, head_size=128, hidden=5632, vocabulary=32000,
        context=2048, batch=2, dtype="f16",
    ),
    "llama3_8b": Shape(
        layers=32, heads=32, kv_heads=8, head_size=128, hidden=14336, vocabulary=128256,
        context=8192, batch=1, dtype="bf16",
    ),
}  # fmt: skip

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Shape:
    layers: int
    heads: int
    head_size: int
    context: int
    vocabulary: int

    @property
    def width(self) -> int:
        return self.heads * self.head_size

    def flops(self, tokens: int, attended: float, predicted: int) -> float:
        """Of a forward pass in which each token attends to `attended` others, on average."""
        per_layer = 24 * self.width**2 + 4 * self.width * attended
        return tokens * self.layers * per_layer + 2 * predicted * self.width * self.vocabulary


SIZES = {
    "small": Shape(layers=4, heads=4, head_size=64, context=128, vocabulary=4096),
    # Wide and shallow: kernels long enough to fill an A100, in a model that a 16 GB card can train.
    "large": Shape(layers=6, heads=16, head_size=128, context=1024, vocabulary=32768),
}
BATCHES = {
    "small": {"train": 2, "prefill": 2, "decode": 8},
    "large": {"train": 4, "prefill": 16, "decode": 128},
}

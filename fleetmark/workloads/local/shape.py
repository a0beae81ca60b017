from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Shape:
    batch: int
    in_channels: int
    out_channels: int
    image: tuple[int, int]
    window: tuple[int, int] = (3, 3)
    padding: int = 0
    stride: int = 1
    flipped: bool = False  # true convolution

    @property
    def positions(self) -> tuple[int, ...]:
        reach = zip(self.image, self.window, strict=True)
        return tuple((size + 2 * self.padding - window) // self.stride + 1 for size, window in reach)


SIZES = {
    "standard": Shape(batch=2, in_channels=64, out_channels=64, image=(7, 7)),
    # 604 MB of weights: twelve times the largest L2 cache.
    "large": Shape(batch=4, in_channels=128, out_channels=128, image=(34, 34)),
}

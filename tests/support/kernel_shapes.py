"""Shapes at which a CUDA kernel is likely to go wrong, for the real GPU and the pretend one."""

# Batch, height and width. They give every offset within a vector, and end just inside and outside a tile.
IMAGES = [(1, 1, 1), (5, 1, 1), (4, 3, 5), (3, 64, 64), (33, 1, 4063), (2, 1, 4065), (5, 101, 83)]
LAYERS = [
    {},
    {"batch": 1, "in_channels": 1, "out_channels": 4, "height": 3, "width": 3},
    {"batch": 8, "in_channels": 3, "out_channels": 36, "height": 4, "width": 6, "padding": 2},
    {"batch": 3, "in_channels": 33, "out_channels": 12, "stride": 2, "padding": 1, "mode": "convolution"},
    {"in_channels": 5, "filter_height": 2, "filter_width": 5, "width": 9, "stride": 3, "mode": "convolution"},
    {"in_channels": 70, "out_channels": 8, "height": 2, "filter_height": 1, "filter_width": 1},
]

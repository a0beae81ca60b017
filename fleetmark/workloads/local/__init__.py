import dataclasses
from typing import Annotated, Literal

from fleetmark.workloads.api import Benchmark, Device, workload
from fleetmark.workloads.implementations import Implementation
from fleetmark.workloads.local.shape import SIZES
from fleetmark.workloads.parameters import AtLeast

Extent = Annotated[int | None, AtLeast(1)]


@workload(
    version=1,
    axes={"size": ["standard", "large"]},
    cpu_axes={"size": ["standard"]},
    cpu_preload=["fleetmark.workloads.local.cpu"],
)
def local(
    device: Device,
    size: Literal["standard", "large"],
    batch: Extent = None,
    in_channels: Extent = None,
    out_channels: Extent = None,
    height: Extent = None,
    width: Extent = None,
    filter_height: Annotated[int, AtLeast(1)] = 3,
    filter_width: Annotated[int, AtLeast(1)] = 3,
    padding: Annotated[int, AtLeast(0)] = 0,
    stride: Annotated[int, AtLeast(1)] = 1,
    mode: Literal["cross_correlation", "convolution"] = "cross_correlation",
    implementation: Implementation = "auto",
) -> Benchmark:
    """MegEngine's locally connected layer: a convolution with its own weights at every position."""
    from fleetmark.workloads.local.benchmark import build

    shape = SIZES[size]
    shape = dataclasses.replace(
        shape,
        batch=batch or shape.batch,
        in_channels=in_channels or shape.in_channels,
        out_channels=out_channels or shape.out_channels,
        image=(height or shape.image[0], width or shape.image[1]),
        window=(filter_height, filter_width),
        padding=padding,
        stride=stride,
        flipped=mode == "convolution",
    )
    return build(device, shape, implementation)

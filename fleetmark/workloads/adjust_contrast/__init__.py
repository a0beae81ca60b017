from typing import Annotated

from fleetmark.workloads.api import Benchmark, Device, workload
from fleetmark.workloads.implementations import Implementation
from fleetmark.workloads.parameters import AtLeast


@workload(
    version=1,
    axes={"batch": [32]},
    cpu_axes={"batch": [1]},
    cpu_preload=["fleetmark.workloads.adjust_contrast.cpu"],
)
def adjust_contrast(
    device: Device,
    batch: Annotated[int, AtLeast(1)],
    height: Annotated[int, AtLeast(1)] = 299,
    width: Annotated[int, AtLeast(1)] = 299,
    implementation: Implementation = "auto",
) -> Benchmark:
    """TensorFlow's AdjustContrastv2: each channel of each image is stretched around its mean."""
    import torch

    from fleetmark.workloads.adjust_contrast.benchmark import build

    return build(device, torch.rand(batch, height, width, 3, device=device.torch), implementation)

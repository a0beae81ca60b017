"""The convolutional networks."""

from typing import Annotated, Literal

from fleetmark.workloads.api import Benchmark, Device, workload
from fleetmark.workloads.parameters import AtLeast

NETWORKS = ["squeezenet", "mobilenet_v2", "resnet18", "encoder_decoder"]
SMALLEST_IMAGE = 33  # batch norm needs more than one value in the last stage


@workload(
    version=1,
    axes={"network": NETWORKS, "batch": [128], "dtype": ["f16"]},
    cpu_axes={"batch": [1], "dtype": ["f32"]},
)
def cnn_layers(
    device: Device,
    network: Literal["squeezenet", "mobilenet_v2", "resnet18", "encoder_decoder"],
    batch: Annotated[int, AtLeast(1)],
    dtype: Literal["f32", "tf32", "f16", "bf16"],
    layout: Literal["channels_last", "contiguous"] = "channels_last",
    image: Annotated[int | None, AtLeast(SMALLEST_IMAGE)] = None,
) -> Benchmark:
    """ncnn's per-layer benchmark: one pass of a small network, and the time of each layer."""
    from fleetmark.workloads.vision import benchmark, networks

    side = image or (227 if network == "squeezenet" else 224)
    return benchmark.inference(device, getattr(networks, network)(), batch, side, dtype, layout)


@workload(
    version=1,
    axes={"phase": ["train", "inference"], "batch": [128], "dtype": ["f16"]},
    cpu_axes={"batch": [2], "dtype": ["f32"]},
    cpu_preload=["torch._dynamo"],  # which every optimiser imports
)
def resnet50(
    device: Device,
    phase: Literal["train", "inference"],
    batch: Annotated[int, AtLeast(1)],
    dtype: Literal["f32", "tf32", "f16", "bf16"],
    image: Annotated[int, AtLeast(SMALLEST_IMAGE)] = 224,
) -> Benchmark:
    """ResNet-50: a training step, or inference."""
    from fleetmark.workloads.vision import benchmark, networks

    if phase == "train":
        return benchmark.training(device, networks.resnet50(batch_norm=True), batch, image, dtype)
    return benchmark.inference(device, networks.resnet50(), batch, image, dtype, "channels_last")

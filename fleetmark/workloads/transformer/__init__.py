import dataclasses
from typing import Annotated, Literal

from fleetmark.workloads.api import Benchmark, Device, workload
from fleetmark.workloads.parameters import AtLeast
from fleetmark.workloads.transformer.shape import BATCHES, SIZES

Extent = Annotated[int | None, AtLeast(1)]


@workload(
    version=1,
    axes={"phase": ["train", "prefill", "decode"], "size": ["large"], "dtype": ["f16"]},
    cpu_axes={"size": ["small"], "dtype": ["f32"]},
    cpu_preload=["torch._dynamo"],  # which every optimiser imports
)
def transformer(
    device: Device,
    phase: Literal["train", "prefill", "decode"],
    size: Literal["small", "large"],
    dtype: Literal["f32", "tf32", "f16", "bf16"],
    batch: Extent = None,
    context: Extent = None,
    layers: Extent = None,
    heads: Extent = None,
) -> Benchmark:
    """A GPT-style stack: a training step, the prefill of a prompt, or one decoding step from a KV cache."""
    from fleetmark.workloads.transformer import benchmark

    shape = SIZES[size]
    shape = dataclasses.replace(
        shape, context=context or shape.context, layers=layers or shape.layers, heads=heads or shape.heads
    )
    build = benchmark.training if phase == "train" else getattr(benchmark, phase)
    return build(device, shape, batch or BATCHES[size][phase], dtype)

import dataclasses
from typing import Annotated, Literal

from fleetmark.workloads.api import Benchmark, Device, workload
from fleetmark.workloads.llm_train.shape import Strategy
from fleetmark.workloads.parameters import AtLeast

Extent = Annotated[int | None, AtLeast(1)]


@workload(
    version=1,
    group="growing",
    axes={"model": ["medium", "llama3_8b"], "strategy": ["ddp", "fsdp"]},
    cpu_axes={"model": ["small"]},
    cpu_preload=["torch._dynamo", "torch.distributed.fsdp"],  # every optimiser imports the first
)
def llm_train(
    device: Device,
    model: Literal["small", "medium", "llama3_8b"],
    strategy: Strategy,
    dtype: Literal["f32", "f16", "bf16"] | None = None,
    batch: Extent = None,
    context: Extent = None,
    layers: Extent = None,
) -> Benchmark:
    """A data-parallel training step of a model of Llama's shape, with DDP or FSDP2."""
    from fleetmark.workloads.llm_train import benchmark
    from fleetmark.workloads.llm_train.shape import MODELS

    shape = MODELS[model]
    shape = dataclasses.replace(
        shape,
        dtype=dtype or shape.dtype,
        batch=batch or shape.batch,
        context=context or shape.context,
        layers=layers or shape.layers,
    )
    return benchmark.training(device, shape, strategy)

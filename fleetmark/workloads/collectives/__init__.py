"""torch.distributed's collectives. `kib` is nccl-tests' size: the larger of a rank's two buffers."""

from typing import Annotated

from fleetmark.workloads.api import Benchmark, Device, workload
from fleetmark.workloads.parameters import AtLeast

Size = Annotated[int, AtLeast(1)]
collective = workload(
    version=1,
    group=("node", "pairs", "pool"),
    axes={"kib": [4, 1024, 262144]},
    cpu_axes={"kib": [4, 1024, 16384]},
    threads=1,
)


@collective
def all_reduce(device: Device, kib: Size) -> Benchmark:
    """Every device gets the sum of all devices' float32 buffers."""
    from fleetmark.workloads.collectives import benchmark

    return benchmark.all_reduce(device, kib << 10)


@collective
def all_gather(device: Device, kib: Size) -> Benchmark:
    """Every device gets each device's piece."""
    from fleetmark.workloads.collectives import benchmark

    return benchmark.all_gather(device, kib << 10)


@collective
def reduce_scatter(device: Device, kib: Size) -> Benchmark:
    """Every device gets its piece of the sum of float32 buffers."""
    from fleetmark.workloads.collectives import benchmark

    return benchmark.reduce_scatter(device, kib << 10)


@collective
def all_to_all(device: Device, kib: Size) -> Benchmark:
    """Every device sends each device a piece of its own."""
    from fleetmark.workloads.collectives import benchmark

    return benchmark.all_to_all(device, kib << 10)


@collective
def send_recv(device: Device, kib: Size) -> Benchmark:
    """Every device sends to the next, and receives from the one before."""
    from fleetmark.workloads.collectives import benchmark

    return benchmark.send_recv(device, kib << 10)

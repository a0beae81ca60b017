from typing import Annotated

from fleetmark.workloads.api import Benchmark, Device, workload
from fleetmark.workloads.parameters import AtLeast


@workload(version=1)
def memory_test(device: Device, mib: Annotated[int | None, AtLeast(1)] = None) -> Benchmark:
    """Writes patterns to most of the device's free memory, or to `mib` of it, and reads them back."""
    from fleetmark.workloads.memory_test.memory import Memory

    return Memory(device, mib).benchmark()

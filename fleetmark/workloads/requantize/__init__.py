from typing import Annotated, Literal, get_args

from fleetmark.workloads.api import Benchmark, Device, workload
from fleetmark.workloads.implementations import Implementation
from fleetmark.workloads.parameters import AtLeast

Variant = Literal["bare_bone", "bias", "a_asymmetric", "b_asymmetric", "per_channel"]
LENGTHS = [1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 32, 33, 63, 64, 65, 127, 128, 129, 255, 256]


@workload(
    version=1,
    axes={"variant": get_args(Variant), "length": LENGTHS},
    cpu_preload=["fleetmark.workloads.requantize.cpu"],
    threads=1,
    cpu_time_budget=0.07,  # there are 110 cases, and a call takes nanoseconds
)
def requantize(
    device: Device,
    variant: Variant,
    length: Annotated[int, AtLeast(1)],
    rows: Annotated[int, AtLeast(1)] = 1,
    implementation: Implementation = "auto",
) -> Benchmark:
    """FBGEMM's output stage: int32 sums to uint8, with offsets, a bias and a scale."""
    from fleetmark.workloads.requantize.benchmark import build
    from fleetmark.workloads.requantize.problem import draw

    return build(device, draw(variant, rows, length), implementation)

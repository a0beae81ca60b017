from pathlib import Path
from typing import Annotated, Literal

from fleetmark.workloads.api import Benchmark, Device, workload
from fleetmark.workloads.parameters import InputFile

SCAN = InputFile(
    absent="synthetic",
    downloads={
        "upstream": (
            "https://raw.githubusercontent.com/traveller59/spconv/v2.1.10/test/data/benchmark-pc.npz",
            "a1002388b38828b32a70570d7b26488be8ec855e41206bd497d84c9f611da598",
        )
    },
    reader="fleetmark.workloads.spconv_net.scan:read_scan",
)


@workload(
    version=1,
    axes={"scene": ["basic", "large"], "dtype": ["f16", "tf32"], "phase": ["forward", "backward"]},
    cpu_axes={"scene": ["basic"], "dtype": ["f32"], "phase": ["forward"]},
    preload=["spconv.pytorch"],
)
def spconv_net(
    device: Device,
    scene: Literal["small", "basic", "large"],
    dtype: Literal["f16", "tf32", "f32"],
    phase: Literal["forward", "backward"],
    algo: Literal["default", "Native", "MaskImplicitGemm", "MaskSplitImplicitGemm"] = "default",
    scan: Annotated[Path | None, SCAN] = None,
    implementation: Literal["spconv", "torch", "auto"] = "spconv",
) -> Benchmark:
    """spconv's network benchmark: 14 sparse convolutions over a LiDAR scan."""
    from fleetmark.workloads.spconv_net.benchmark import build

    return build(device, scene, dtype, phase, algo, scan, implementation)

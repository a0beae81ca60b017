from typing import Annotated, Literal

from fleetmark.workloads.api import Benchmark, Device, workload
from fleetmark.workloads.parameters import AtLeast


@workload(
    version=1,
    axes={"n": [8192], "dtype": ["f32", "tf32", "f16", "bf16"]},
    cpu_axes={"n": [1024], "dtype": ["f32"]},
)
def gemm(
    device: Device, n: Annotated[int, AtLeast(1)], dtype: Literal["f64", "f32", "tf32", "f16", "bf16"]
) -> Benchmark:
    """The product of two n × n matrices."""
    import torch

    element = device.dtype(dtype)
    # Random input matters: on zeros a power-limited GPU runs about 15% faster.
    a, b = (torch.randn(n, n, device=device.torch).to(element) for _ in range(2))
    out = torch.full_like(a, torch.nan)
    return Benchmark(
        run=lambda: torch.mm(a, b, out=out),
        expected=lambda: a.double() @ b.double(),
        flops=2 * n**3,
        dtype=dtype,
        deterministic=True,
    )

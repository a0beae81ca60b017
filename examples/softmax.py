import torch

from fleetmark import Benchmark, Device, workload


@workload(version=1, axes={"columns": [1024, 8192]})
def softmax(device: Device, columns: int, rows: int = 1024) -> Benchmark:
    """Softmax over each row of a matrix."""
    x = torch.randn(rows, columns, device=device.torch)
    return Benchmark(
        run=lambda: x.softmax(dim=1),
        expected=lambda: x.double().exp() / x.double().exp().sum(dim=1, keepdim=True),
        bytes=2 * x.nbytes,
        cache="cold",
    )

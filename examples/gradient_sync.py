"""A workload that spans devices: `fleetmark run --workload examples/gradient_sync.py --address auto`."""

import torch
import torch.distributed as dist

from fleetmark import Benchmark, Device, workload


@workload(version=1, group=["node", "pool"], axes={"buckets": [8]})
def gradient_sync(device: Device, buckets: int) -> Benchmark:
    """Sums several buckets at once, as data-parallel training does."""
    n = device.world_size
    gradients = torch.empty(buckets, 1 << 20, device=device.torch)

    def run() -> torch.Tensor:
        for pending in [dist.all_reduce(bucket, async_op=True) for bucket in gradients]:
            pending.wait()
        return gradients

    return Benchmark(
        setup=lambda: gradients.fill_(device.rank + 1),
        run=run,
        expected=lambda: torch.full_like(gradients, n * (n + 1) / 2),
        bytes=gradients.nbytes,
        bus_bytes=gradients.nbytes * 2 * (n - 1) / n,
    )

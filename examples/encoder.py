"""A model of your own, with a per-layer profile: fleetmark run --workload examples/encoder.py"""

import copy

import torch
from torch import nn

from fleetmark import Benchmark, Device, workload


@workload(version=1, axes={"batch": [4096]}, cpu_axes={"batch": [64]})
def encoder(device: Device, batch: int) -> Benchmark:
    model = nn.Sequential(nn.Linear(1024, 4096), nn.GELU(), nn.Linear(4096, 1024), nn.LayerNorm(1024))
    model = model.to(device.torch).requires_grad_(False)
    x = torch.randn(batch, 1024, device=device.torch)
    return Benchmark(
        run=lambda: model(x),
        expected=lambda: copy.deepcopy(model).double()(x.double()),
        items=batch,
        item_name="rows",
        flops=4 * batch * 1024 * 4096,
        layers=model,
    )

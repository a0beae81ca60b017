"""Puts scene, weights, implementation and checks together."""

import itertools
import sys
from contextlib import AbstractContextManager
from pathlib import Path

import torch
from torch import Tensor

from fleetmark.workloads.api import Benchmark, CannotRun, Device, Unsupported
from fleetmark.workloads.extras import BuiltIn
from fleetmark.workloads.spconv_net import checks, reference, spconv_network
from fleetmark.workloads.spconv_net.network import CHANNELS, Network, Voxels, forward_flops, make_weights
from fleetmark.workloads.spconv_net.scan import read_scan
from fleetmark.workloads.spconv_net.scene import GRID, voxelise
from fleetmark.workloads.spconv_net.synthetic import synthetic_scan
from fleetmark.workloads.spconv_net.torch_network import TorchNetwork
from fleetmark.workloads.verification import Verified


def build(
    device: Device, scene: str, dtype: str, phase: str, algo: str, scan: Path | None, implementation: str
) -> Benchmark:
    element = device.dtype(dtype)
    implementation = _choose(implementation, device, phase, algo)
    points = read_scan(scan) if scan else synthetic_scan()
    features, coords = (torch.from_numpy(array).to(device.torch) for array in voxelise(points, scene))

    voxels, pairs = count(coords)
    density = [n_pairs / n_voxels for n_pairs, n_voxels in zip(pairs, voxels, strict=True)]
    weights = [weight.to(device.torch, element) for weight in make_weights(features, density)]
    network: spconv_network.SpconvNetwork | TorchNetwork
    missing = None
    if implementation == "spconv":
        if missing := spconv_network.missing_kernels(device):
            # A crash or a timeout raises nothing, but its message quotes the last output.
            print(missing, file=sys.stderr, flush=True)
        network = spconv_network.SpconvNetwork(coords, weights, algo, tf32=dtype == "tf32")
    else:
        network = TorchNetwork(coords, weights)

    gradient = (torch.rand(voxels[-1], CHANNELS[-1]) * 0.4 - 0.2).to(device.torch, element)
    passes = _Passes(network, Voxels(features.to(element).requires_grad_(), coords), gradient, missing)
    backward = phase == "backward"

    def verify(_: Tensor | None) -> Verified:
        gradients = network.weight_gradients() if backward else None
        with spconv_network.explaining(missing):  # a kernel's error may show only when its output is read
            return Verified(checks.verify(passes.end_trace(), weights, gradients, dtype))

    return BuiltIn(
        setup=passes.forward_for_backward if backward else None,
        run=passes.backward if backward else passes.forward,
        verify=verify,
        items=1,
        item_name="scans",
        # Backward makes two products for each one of forward: for the input and for the weights.
        flops=forward_flops(pairs) * (2 if backward else 1),
        metrics={"voxels": voxels[0], "pairs": sum(pairs)},
        implementation=implementation,
        implementation_version=2 if implementation == "torch" else 1,
        dtype=dtype,
        layers=network,
        checks_once=True,
    )


def count(coords: Tensor) -> tuple[list[int], list[int]]:
    """Voxels and neighbour pairs of each stage."""
    voxels, pairs = [], []
    for stage in itertools.islice(reference.stages(coords, GRID), len(CHANNELS)):
        if not len(stage):
            raise CannotRun("The scan has no point below z = 4.4 m, so the last stages would be empty.")
        voxels.append(len(stage))
        pairs.append(sum(len(target) for target, _ in reference.neighbours(stage)))
    return voxels, pairs


def _choose(implementation: str, device: Device, phase: str, algo: str) -> str:
    if implementation == "torch":
        if algo != "default":
            raise Unsupported(f"{algo} is spconv's algorithm; the torch implementation has only its own.")
        return "torch"
    is_free = implementation == "auto" and algo == "default"  # to name an algorithm is to ask for spconv
    try:
        spconv_network.require(device, phase, algo)
    except (CannotRun, Unsupported):
        if is_free:
            return "torch"
        raise
    return "torch" if is_free and spconv_network.missing_kernels(device) else "spconv"


class _Passes:
    """The timed calls. Until `end_trace` they also keep each layer's output for the checks."""

    def __init__(self, network: Network, source: Voxels, gradient: Tensor, missing: str | None) -> None:
        self._network, self._source, self._gradient = network, source, gradient
        self._trace: list[Voxels] | None = []
        self._missing = missing

    def _explaining(self) -> AbstractContextManager[None]:
        """Explain a failure of the first pass, which is untimed and in which spconv loads its kernels."""
        return spconv_network.explaining(None if self._trace is None else self._missing)

    @torch.no_grad()
    def forward(self) -> Tensor:
        with self._explaining():
            return self._network.forward(self._source.features, self._trace)

    def forward_for_backward(self) -> None:
        for tensor in (self._source.features, *self._network.weights()):
            tensor.grad = None
        with self._explaining():
            self._output = self._network.forward(self._source.features, self._trace)
        for layer in self._trace or ():
            layer.features.retain_grad()

    def backward(self) -> None:
        with self._explaining():
            self._output.backward(self._gradient)

    def end_trace(self) -> list[Voxels]:
        trace, self._trace = self._trace or [], None
        return [self._source, *trace]

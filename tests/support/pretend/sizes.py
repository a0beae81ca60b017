"""Shrinks each case as it is built, so that the real suites run by name, ceilings included."""

import dataclasses
import statistics
import sys
from types import SimpleNamespace

from fleetmark.workloads.api import Workload

LARGEST = {"n": 64, "mib": 1, "kib": 2048, "batch": 2, "rows": 8}
SMALL = {
    "resnet50": {"image": 33},
    "cnn_layers": {"image": 33},
    "transformer": {"size": "small", "layers": 1, "context": 16, "batch": 2},
    "llm_train": {"layers": 1, "context": 16, "batch": 2},
    "spconv_net": {"scene": "small"},
    "local": {"size": "standard", "in_channels": 8},
    "adjust_contrast": {"height": 30, "width": 30},
}


def shrunk(workload, params):
    capped = {name: min(params[name], most) for name, most in LARGEST.items() if params.get(name)}
    return params | capped | SMALL.get(workload, {})


def shrink_constants(patch):
    from fleetmark.orchestrator.node.hardware.nvidia import torch_cuda
    from fleetmark.workloads.llm_train import benchmark as llm_train
    from fleetmark.workloads.llm_train import shape
    from fleetmark.workloads.local import benchmark as local
    from fleetmark.workloads.spconv_net import benchmark, network, scene, spconv_network
    from fleetmark.workloads.vision import networks

    patch(torch_cuda, "CLEARING_BYTES", 1 << 10)
    tiny = {"heads": 4, "kv_heads": 2, "head_size": 16, "hidden": 96, "vocabulary": 250}
    patch(shape, "MODELS", {name: dataclasses.replace(model, **tiny) for name, model in shape.MODELS.items()})
    patch(llm_train, "RUNTIME_BYTES", 0)
    patch(local, "COPIED_FLOATS", 1000)
    patch(scene, "SMALL_VOXELS", 200)
    narrow = [(stage, min(inputs, 32), 32) for stage, inputs, _ in network.CONVOLUTIONS]
    for module in (network, spconv_network):
        patch(module, "CONVOLUTIONS", narrow)
    patch(benchmark, "CHANNELS", (32,) * len(network.CHANNELS))
    patch(networks, "resnet50", lambda batch_norm=False: networks._resnet((1, 1), True, batch_norm))


def install(gpu):
    def build(workload, device, **params):
        shrink_constants(setattr)
        if "do_bench" in workload.name and gpu.field("triton"):
            _offer_triton(gpu)
        return workload.build(device, **shrunk(workload.name, params))

    Workload.__call__ = build


def _offer_triton(gpu):
    """Only to the case that asks: torch's compiler would take a stand-in for the real one."""

    def do_bench(run, warmup, rep, return_mode):
        times = [gpu.busy_seconds(run) for _ in range(5)]
        gpu.synchronize()
        return 1000 * statistics.median(times) * float(gpu.field("triton"))

    sys.modules["triton"] = SimpleNamespace(__version__="pretend")
    sys.modules["triton.testing"] = SimpleNamespace(do_bench=do_bench)

"""Finds workloads: the built-in ones, and those in a user's file."""

import importlib.util
import sys
from pathlib import Path

from fleetmark.workloads.adjust_contrast import adjust_contrast
from fleetmark.workloads.api import Workload
from fleetmark.workloads.collectives import all_gather, all_reduce, all_to_all, reduce_scatter, send_recv
from fleetmark.workloads.gemm import gemm
from fleetmark.workloads.launch_latency import launch_latency
from fleetmark.workloads.llm_train import llm_train
from fleetmark.workloads.local import local
from fleetmark.workloads.memcpy import memcpy
from fleetmark.workloads.memory_test import memory_test
from fleetmark.workloads.requantize import requantize
from fleetmark.workloads.spconv_net import spconv_net
from fleetmark.workloads.transformer import transformer
from fleetmark.workloads.vision import cnn_layers, resnet50

# Not the file's own name, which could be that of a module already loaded.
USER_MODULE = "fleetmark_user_workloads"
BUILT_IN = {
    item.name: item
    for item in (
        gemm,
        memcpy,
        launch_latency,
        resnet50,
        transformer,
        llm_train,
        spconv_net,
        local,
        adjust_contrast,
        requantize,
        cnn_layers,
        memory_test,
        all_reduce,
        all_gather,
        reduce_scatter,
        all_to_all,
        send_recv,
    )
}


def from_file(path: Path) -> dict[str, Workload]:
    """Run a user's file and return the workloads that it defines."""
    spec = importlib.util.spec_from_file_location(USER_MODULE, path)
    if spec is None or spec.loader is None:
        raise ImportError(f"{path.name} is not a Python file")
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)

    found: dict[str, Workload] = {}
    for item in vars(module).values():
        if isinstance(item, Workload) and found.setdefault(item.name, item) is not item:
            raise ValueError(f"two workloads are named '{item.name}'")
    return found

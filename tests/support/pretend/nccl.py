"""NCCL, played by Gloo. It logs its transport in NCCL's format, and fails when the GPU's fields say so."""

import os

import torch
import torch.cuda.nccl
import torch.distributed as dist
from torch.distributed import device_mesh


def install(gpu):
    start, make_mesh = dist.init_process_group, device_mesh.init_device_mesh

    def init_device_mesh(kind, shape):
        assert kind == "cuda"
        return make_mesh("cpu", shape)

    def init_process_group(backend, *, rank, world_size, **options):
        assert backend == "nccl"
        if error := gpu.field("nccl_error"):
            with open(os.environ["NCCL_DEBUG_FILE"], "w") as log:
                log.write(gpu.field("nccl_log", ""))
            raise dist.DistBackendError(error)
        if os.environ.get("NCCL_DEBUG") == "INFO" and world_size > 1:
            route = f"{rank}[0] -> {(rank + 1) % world_size}[0] via {gpu.field('transport', 'P2P/CUMEM')}"
            with open(os.environ["NCCL_DEBUG_FILE"], "w") as log:
                log.write(f"node:1:1 [0] NCCL INFO Channel 00/0 : {route}\n")
        start("gloo", rank=rank, world_size=world_size, **options)

    dist.init_process_group = init_process_group
    device_mesh.init_device_mesh = init_device_mesh
    dist.is_backend_available = lambda backend: True
    dist.get_backend = lambda group=None: "nccl"
    torch.cuda.nccl.version = lambda: (2, 29, 7)

"""Opens a GPU in torch, times a workload on it, and follows its memory."""

import os
from contextlib import AbstractContextManager

import torch

from fleetmark.orchestrator.model.device import DeviceInfo
from fleetmark.orchestrator.node.hardware.interface import Backend, CollectiveLibrary, MemoryMeter, Stopwatch
from fleetmark.orchestrator.node.hardware.nvidia import nccl
from fleetmark.orchestrator.node.hardware.nvidia.cuda_clock import CudaClock, CudaStopwatch
from fleetmark.orchestrator.node.hardware.nvidia.torch_cuda import TorchCuda
from fleetmark.orchestrator.node.timing.clock import Clock
from fleetmark.workloads.api import Benchmark, CannotRun, Device, Unsupported

STACK_VARIABLES = ("CUBLAS_WORKSPACE_CONFIG", "CUBLASLT_WORKSPACE_SIZE")  # they can change which kernel runs
COMPETITOR_BYTES = 256 << 20  # where NVML lists no processes, a competitor shows by its memory
COMPETITOR_CYCLES = 10_000_000  # of each spinning kernel; about 7 ms


class CudaBackend(Backend):
    """A GPU or MIG slice, inside a case process."""

    def __init__(self, gpu: DeviceInfo, device: Device) -> None:
        super().__init__(device)
        self._is_slice = bool(gpu.parent_id)

    def clock(self, benchmark: Benchmark) -> Clock:
        return CudaClock(benchmark, TorchCuda())

    def stopwatch(self) -> Stopwatch:
        return CudaStopwatch(TorchCuda())

    def synchronize(self) -> None:
        torch.cuda.synchronize()

    def memory_meter(self) -> MemoryMeter:
        return TensorMemory()

    def collectives(self, loopback_interface: str | None) -> AbstractContextManager[CollectiveLibrary]:
        if self._is_slice:
            raise Unsupported("NCCL does not run across MIG slices.")
        return nccl.configured(loopback_interface)

    def stack_facts(self) -> list[str]:
        processors = torch.cuda.get_device_properties(0).multi_processor_count
        variables = [f"{name} set" for name in STACK_VARIABLES if os.environ.get(name)]
        return [f"CUDA {torch.version.cuda}", f"{processors} SMs", *variables]


class TensorMemory(MemoryMeter):
    """The GPU memory of torch's tensors."""

    def reset_peak(self) -> None:
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()

    def peak_bytes(self) -> int:
        return torch.cuda.max_memory_allocated()

    def reserved_bytes(self) -> int:
        return torch.cuda.max_memory_reserved()


def open_gpu(gpu: DeviceInfo, threads: int) -> CudaBackend:
    """Make a CUDA context, and make sure that this build of torch can run a kernel in it."""
    if torch.version.cuda is None:
        raise CannotRun(f"torch {torch.__version__} has no CUDA. Install a CUDA build on this node.")
    try:
        # `is_available` says nothing about kernels; only running one does.
        torch.ones(8, device="cuda").mul_(2).sum().item()
    except RuntimeError as error:
        if "out of memory" in str(error):
            raise
        build = f"torch {torch.__version__} (CUDA {torch.version.cuda})"
        raise CannotRun(
            f"{build} can't run a kernel on this GPU: {str(error).strip().splitlines()[0]}"
        ) from error
    device = Device(kind="gpu", name=gpu.name, threads=threads, capability=torch.cuda.get_device_capability())
    return CudaBackend(gpu, device)


def occupy_gpu() -> None:
    """Hold some memory and keep the GPU spinning, for ever."""
    _memory = torch.empty(COMPETITOR_BYTES, dtype=torch.uint8, device="cuda")
    print("running", flush=True)
    while True:
        torch.cuda._sleep(COMPETITOR_CYCLES)
        torch.cuda.synchronize()

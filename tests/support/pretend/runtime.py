"""torch.cuda, the profiler and the host's clocks, over the model of a GPU's queue."""

import contextlib
import functools
import importlib
import os
import sys
import threading
import time
import weakref
from pathlib import Path
from types import SimpleNamespace

import torch

from tests.support.model_gpu import US, ModelGpu
from tests.support.nvidia import MIB, Fields, own_start
from tests.support.pretend import kernels, nccl, sizes, spconv
from tests.support.pretend.tensors import PretendTensors, place

CYCLES_PER_SECOND = 1.4e9
LONGEST_PAUSE = 0.5  # verification queues a great deal, and nobody watches it
SENSOR_SECONDS = 0.1
CAPTURE_STREAM = 0x7F12_3456_7890  # torch captures on a stream of its own, and a handle has over 32 bits
real_sleep, real_now = time.sleep, time.monotonic


class PretendGpu(ModelGpu):
    """`folder` holds what the stand-in NVML says of it."""

    SHORTEST_KERNEL = 2 * US

    def __init__(self, folder=None):
        super().__init__()
        self.folder, self.has_context = folder, False
        self.captured = None  # the operations of a graph, while one is captured
        self.spans = None  # of the kernels, while the profiler runs
        self.stream = 0  # the handle of torch's current stream
        self.memory = weakref.WeakValueDictionary()  # storages by address, once someone has asked for it
        self.traffic = None  # what the last compiled kernel moved in each of its arguments
        self._paced = 0.0, 0.0  # the model's time and the real one, when they were last brought together
        self._sensed = 0.0, 0.0  # the model's time and the work done, at the sensors' last update

    def field(self, name, default=None):
        path = self.folder and self.folder / name
        return path.read_text() if path and path.exists() else default

    @functools.cached_property
    def kernel_seconds(self):
        return float(self.field("kernel_seconds", 0.001))

    def open_context(self):
        """From now on NVML lists this process, and its sensors follow the model."""
        if self.has_context:
            return
        if error := self.field("context_error"):
            raise RuntimeError(error)
        self.has_context = True
        for name in ("compute", "working") if self.folder else ():
            with (self.folder / name).open("a") as processes:
                processes.write(f"{os.getpid()} {os.getpid()} {400 * MIB} {own_start()}\n")

    def launch(self, seconds):
        super().launch(seconds)
        if self.spans is not None:
            self.spans.append((self.ends[-1] - seconds, self.ends[-1]))

    def wait_in_real_time(self):
        """The model's time may not outrun the real one, in which the actor reads NVML."""
        self.synchronize()
        ahead = (self.host - self._paced[0]) - (real_now() - self._paced[1])
        if self.folder and ahead > 0:
            real_sleep(min(ahead, LONGEST_PAUSE))
        self._paced = self.host, real_now()
        if self.folder and self.host - self._sensed[0] > SENSOR_SECONDS:
            self._update_sensors()

    def _update_sensors(self):
        share = min(1.0, (self.worked - self._sensed[1]) / (self.host - self._sensed[0]))
        self._sensed = self.host, self.worked
        Fields(self.folder).set(
            working_utilization=round(100 * share), working_power_mw=round(20_000 + 30_000 * share)
        )


class Graph:
    def __init__(self, gpu):
        self.gpu, self.operations = gpu, []

    @contextlib.contextmanager
    def capturing(self):
        self.gpu.captured, self.gpu.stream = self.operations, CAPTURE_STREAM
        yield
        self.gpu.captured, self.gpu.stream = None, 0

    def replay(self):
        with torch._C.DisableTorchFunction():
            for operation in self.operations:
                operation()
        self.gpu.launch(len(self.operations) * self.gpu.SHORTEST_KERNEL)


def install_for_this_process():
    visible = os.environ["CUDA_VISIBLE_DEVICES"]
    (folder,) = (p.parent for p in Path(os.environ["FAKE_NVIDIA"]).glob("*/uuid") if p.read_text() == visible)
    gpu = PretendGpu(folder)
    install(gpu, setattr)
    _follow_the_models_time(gpu)
    # Optimisers import torch's compiler only to keep out of it, which takes three seconds in each case.
    torch._dynamo = sys.modules["torch._dynamo"] = SimpleNamespace(
        disable=lambda function, *_, **__: function,
        graph_break=lambda: None,
        trace_rules=SimpleNamespace(clear_lru_cache=lambda: None),
        utils=SimpleNamespace(get_optimize_ddp_mode=lambda: "no_optimization"),  # for DDP
        __path__=[str(Path(torch.__file__).with_name("_dynamo"))],
        __spec__=None,
    )
    importlib.import_module("torch._dynamo.config")  # which FSDP's tensors read
    nccl.install(gpu)
    spconv.install(gpu)
    sizes.install(gpu)
    PretendTensors(gpu, PLANTED.get(gpu.field("planted"))).__enter__()


def install(gpu, patch):
    """Replaces what torch would ask of CUDA. `patch` is `setattr`, or pytest's, which undoes it."""
    autocast, scaler, from_numpy = torch.autocast, torch.amp.GradScaler, torch.from_numpy
    patch(torch.version, "cuda", "12.6")
    patch(torch, "autocast", lambda _, *args, **kwargs: autocast("cpu", *args, **kwargs))
    patch(torch.amp, "GradScaler", lambda _, *args, **kwargs: scaler("cpu", *args, **kwargs))
    patch(torch, "from_numpy", lambda array: place(from_numpy(array), "cpu"))
    patch(torch.profiler, "profile", lambda activities: _profile(gpu))
    kernels.install(gpu, patch)
    for name, replacement in {
        "_lazy_init": lambda: None,
        "synchronize": gpu.wait_in_real_time,
        "current_stream": lambda: SimpleNamespace(synchronize=gpu.synchronize, cuda_stream=gpu.stream),
        "Event": lambda enable_timing: gpu.event(),
        "_sleep": lambda cycles: gpu.launch(cycles / CYCLES_PER_SECOND),
        "CUDAGraph": lambda: Graph(gpu),
        "graph": Graph.capturing,
        "get_device_capability": lambda: (int(gpu.field("major", 8)), int(gpu.field("minor", 0))),
        "get_device_properties": lambda _: SimpleNamespace(
            multi_processor_count=80, uuid=gpu.field("uuid", "")[4:]
        ),
        "mem_get_info": lambda: (15 * MIB, 16 * MIB),
        "empty_cache": lambda: None,
        "reset_peak_memory_stats": lambda: None,
        "max_memory_allocated": lambda: 8 * MIB,
        "max_memory_reserved": lambda: 16 * MIB,
    }.items():
        patch(torch.cuda, name, replacement)


def _follow_the_models_time(gpu):
    """So that every time is the same in each run, however busy this machine is."""

    def modelled(real, model):
        def function(*arguments):
            is_case = gpu.has_context and threading.current_thread() is threading.main_thread()
            return model(*arguments) if is_case else real(*arguments)

        return function

    time.perf_counter = modelled(time.perf_counter, lambda: gpu.host)
    time.monotonic = modelled(time.monotonic, lambda: gpu.host)
    time.sleep = modelled(time.sleep, gpu.compute_on_host)


@contextlib.contextmanager
def _profile(gpu):
    if gpu.field("no_profiler"):
        raise RuntimeError("CUPTI_ERROR_INSUFFICIENT_PRIVILEGES")
    spans = gpu.spans = []

    def events():
        ranges = [SimpleNamespace(start=start / US, end=end / US) for start, end in spans]
        return [SimpleNamespace(device_type=torch.autograd.DeviceType.CUDA, time_range=one) for one in ranges]

    yield SimpleNamespace(events=events)
    gpu.spans = None


def _left_on_the_host(name, result):
    """As if a workload had forgotten `device=`."""
    return place(result, "cpu") if name == "full_like" else result


def _dropped_tile(name, result):
    if name in ("mm", "_scaled_mm"):
        result[16:32, 16:32] = 0
    return result


# Faults that a test can give one GPU, by writing the name in its field `planted`.
PLANTED = {"device_mismatch": _left_on_the_host, "dropped_tile": _dropped_tile}

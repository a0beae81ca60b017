"""One pretend GPU under the real device runner: where a case runs, and what it says when things go wrong."""

import dataclasses
import os

import pytest

from fleetmark.orchestrator.model.case import RankInfo
from fleetmark.orchestrator.node.hardware import host
from fleetmark.orchestrator.node.hardware.inventory import take_inventory
from fleetmark.orchestrator.node.process import case_process
from fleetmark.orchestrator.node.runner import DeviceRunner, Settings
from fleetmark.orchestrator.node.start_barrier import StartBarrier
from tests.support import runs
from tests.support.pretend import pretend_node

pytestmark = pytest.mark.slow

NVLS = (
    "NCCL error in: NCCLUtils.cpp:93, unhandled cuda error, NCCL version 2.29.7\nLast error:\n"
    "Failed to bind NVLink SHARP (NVLS) Multicast memory of size 2097152 : CUDA error 2 'out of memory'."
)


@pytest.fixture(scope="module")
def started(tmp_path_factory, nvidia_libraries):
    node = pretend_node(tmp_path_factory.mktemp("node"), nvidia_libraries, ["A100"])
    node.gpus[0].set(pci="00000000:3B:00.0")
    with pytest.MonkeyPatch.context() as patch:
        node.enter(patch)
        settings = Settings(preload=("fleetmark.orchestrator.node.modes.harness",))
        runner = DeviceRunner(take_inventory({}).gpus[0], settings, {})
        yield node, StartBarrier(runner)
        runner.close()


@pytest.fixture
def run(started):
    node, actor = started

    def run(workload, time_budget=0.03, **fields):
        (case,), _ = runs.expand(workloads=[workload], overrides=[f"time_budget={time_budget}"], kind="gpu")
        node.gpus[0].set(**fields)
        try:
            if case.group:
                meeting = actor.prepare(dataclasses.replace(case, rank_info=RankInfo(0, 1)))
                case = dataclasses.replace(case, rank_info=RankInfo(0, 1, meeting))
            return actor.run(case).measurements[0]
        finally:
            node.gpus[0].set(**dict.fromkeys(fields))

    return run


@pytest.fixture
def local_cpus(tmp_path, monkeypatch):
    monkeypatch.setattr(host, "PCI_DEVICES", tmp_path)
    (tmp_path / "0000:3b:00.0").mkdir()
    return (tmp_path / "0000:3b:00.0" / "local_cpulist").write_text


def test_a_case_is_bound_to_the_local_cpus_that_it_is_allowed(run, local_cpus):
    last = max(os.sched_getaffinity(0))
    local_cpus(f"{last},9000\n")
    row = run("memcpy:direction=host_to_device")
    assert row.cpu_affinity == str(last) and "remote_cpus" not in row.warnings


def test_with_no_local_cpu_allowed_a_host_copy_is_flagged_and_a_device_copy_is_not(run, local_cpus):
    local_cpus("9000-9015\n")
    assert "remote_cpus" in run("memcpy:direction=device_to_host").warnings
    assert "remote_cpus" not in run("memcpy:direction=device").warnings


def test_launches_are_host_bound_by_declaration_even_where_they_fill_the_gpu(run):
    assert "times the host's launches" in run("launch_latency:mode=queued").message


def test_a_graph_keeps_its_tensors_and_is_not_host_bound(run):
    row = run("launch_latency:mode=graph")
    assert (row.status, row.error) == ("ok", 0) and "host_bound" not in row.warnings, row.message


@pytest.mark.parametrize("workload", ["gemm:dtype=f32", "all_reduce:group=node,kib=2048"])
def test_at_the_power_limit_each_sample_spans_a_second(run, workload):
    row = run(workload, time_budget=1.4, reasons=0x4, kernel_seconds=0.01)
    assert row.calls_per_sample * row.value == pytest.approx(1, rel=0.1) and "noisy" not in row.warnings
    assert "power limit" in run(workload, reasons=0x4).message


def test_a_cuda_error_loses_the_hints_that_torch_adds_to_each():
    said = (  # shortened from torch 2.11
        "CUDA error: device-side assert triggered\n"
        "Search for `cudaErrorAssert' in https://docs.nvidia.com for more information.\n"
        "CUDA kernel errors might be asynchronously reported at some other API call.\n"
        "For debugging consider passing CUDA_LAUNCH_BLOCKING=1\n"
        "Compile with `TORCH_USE_CUDA_DSA` to enable device-side assertions.\n"
    )
    row = case_process._explain(RuntimeError(said), None)
    assert row.message == "RuntimeError: CUDA error: device-side assert triggered"


def test_a_cold_cache_is_cleared_outside_the_time(run):
    row = run("memcpy:direction=device,cache=cold")
    assert (row.cache, row.value) == ("cold", pytest.approx(0.001))


def test_without_a_profiler_the_time_stands_and_no_busy_share_is_made_up(run):
    row = run("spconv_net:scene=small,dtype=f16,phase=forward", no_profiler=1)
    assert row.status == "ok" and row.timing == "free" and row.gpu_busy_share is None


@pytest.mark.parametrize(
    ("error", "status", "words"),
    [
        (
            "CUDA error: no kernel image is available for execution on the device",
            "error",
            "was not built for",
        ),
        (
            "Unexpected error from cudaGetDeviceCount(). Error 802: system not yet initialized",
            "error",
            "fabric",
        ),
        ("CUDA error: out of memory", "oom", "out of memory"),
    ],
)
def test_a_context_that_cannot_be_made_is_explained(run, error, status, words):
    row = run("gemm:dtype=f16", context_error=error)
    assert row.status == status and words in row.message


@pytest.mark.parametrize(
    ("error", "advice"),
    [
        (NVLS, "Set NCCL_NVLS_ENABLE=0"),
        ("Error while creating shared memory segment /dev/shm/nccl-x (size 9637888)", "--shm-size"),
    ],
    ids=["NVLS", "shared memory"],
)
def test_a_failure_of_nccl_keeps_its_error_and_gains_advice(run, error, advice):
    row = run("all_reduce:group=node,kib=4", nccl_error=error)
    assert row.status == "error" and error in row.message and advice in row.message
    assert row.nccl_version == "2.29.7"


@pytest.mark.parametrize("function", ["", " (nvlsGroupBindMem)", " (operator())"])
def test_an_nvls_failure_that_only_nccls_log_names_is_explained_too(run, function):
    warning = f"transport/nvls.cc:254{function} NCCL WARN Cuda failure 1 'invalid argument'"
    error = "NCCL error: unhandled cuda error\nLast error:\nCuda failure 1 'invalid argument'"
    row = run("all_reduce:group=node,kib=4", nccl_error=error, nccl_log=f"\nnode:1:1 [0] {warning}\n")
    assert row.message.startswith("DistBackendError") and warning in row.message
    assert "NCCL_NVLS_ENABLE=0" in row.message

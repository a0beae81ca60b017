"""fp8 on pretend GPUs that have it, and on those that don't."""

import pytest
import torch

import fleetmark as library
from fleetmark import Device, WrongResult
from fleetmark.workloads.gemm import gemm
from fleetmark.workloads.verification import run_and_verify
from tests.support.pretend import pretend_node, runtime
from tests.support.pretend.tensors import PretendTensors, place
from tests.support.programs import write_sweep
from tests.support.without_ray import WithoutRay

OWN_WORKLOAD = """
import torch
from fleetmark import Benchmark, workload

@workload
def own(device):
    a = torch.ones(64, 64, device=device.torch).to(device.dtype("fp8"))
    one = torch.ones((), device=device.torch)
    return Benchmark(
        run=lambda: torch._scaled_mm(a, a.T, one, one, out_dtype=torch.bfloat16),
        expected=lambda: torch.full((64, 64), 64.0),
        flops=64**3,
        dtype="fp8",
    )
"""


@pytest.fixture
def verify(monkeypatch):
    gpu = runtime.PretendGpu()
    runtime.install(gpu, monkeypatch.setattr)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda: (8, 9))

    def verify(spoiled=None, change=None):
        torch.manual_seed(0)
        with PretendTensors(gpu, lambda name, result: change(result) if name == spoiled else result):
            return run_and_verify(gemm(Device(kind="gpu", capability=(8, 9)), 256, "fp8"))

    return verify


def test_a_healthy_product_passes_and_a_dropped_tile_or_a_wrong_scale_does_not(verify):
    assert verify() > 0
    for change in (lambda product: runtime.PLANTED["dropped_tile"]("mm", product), lambda x: x * 1.25):
        with pytest.raises(WrongResult):
            verify("_scaled_mm", change)


def test_a_scale_left_on_the_host_is_an_error(verify):
    with pytest.raises(RuntimeError, match="same device"):
        verify("ones", lambda scale: place(scale, "cpu"))


@pytest.mark.slow
def test_a_users_fp8_workload_gets_its_ceiling_and_an_older_gpu_is_unsupported(tmp_path, nvidia_libraries):
    node = pretend_node(tmp_path / "node", nvidia_libraries, ["GH200", "A100"])
    (tmp_path / "own.py").write_text(OWN_WORKLOAD)
    product = {"name": "gemm", "params": {"dtype": "fp8"}}
    sweep = write_sweep(tmp_path, {"file": "own.py"}, product, time_budget=0.03)
    WithoutRay({"node": "0,1"}, **node.environment).fleetmark("run", sweep, "--output", tmp_path / "run")
    rows = library.load(tmp_path / "run")
    new, old = (rows[rows["device_id"] == gpu.uuid].set_index("workload") for gpu in node.gpus)
    assert set(new["status"]) == {"ok"} and set(new["dtype"]) == {"fp8"}
    assert new["matmul_share"].to_dict() == pytest.approx({"own": 0.5, "gemm": 1}, rel=0.01)
    assert old["status"].tolist() == ["unsupported"] * 2 and old["message"].str.contains("8.9").all()

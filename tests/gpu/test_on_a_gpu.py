"""Run with `pytest -m gpu` on a machine with an idle NVIDIA GPU."""

import contextlib
import dataclasses
import importlib.util
import json
import subprocess
import sys

import pandas as pd
import pytest

import fleetmark as library
from fleetmark.orchestrator.model.case import RankInfo
from fleetmark.orchestrator.node.hardware import inventory
from fleetmark.orchestrator.node.runner import DeviceRunner, Settings
from fleetmark.orchestrator.node.start_barrier import StartBarrier
from fleetmark.workloads.catalogue import BUILT_IN
from fleetmark.workloads.gemm import FP8_TOLERANCE
from fleetmark.workloads.llm_train.shape import MODELS
from fleetmark.workloads.training import TOLERANCES
from tests.support import runs
from tests.support.programs import ROOT, SCAN, fleetmark

pytestmark = pytest.mark.gpu
FILE = ROOT / "tests" / "support" / "gpu_workloads.py"
COMPETITOR = """
import os, sys, time, torch
while not os.path.exists(sys.argv[1]):
    time.sleep(0.05)
a = torch.randn(4096, 4096, device="cuda")
print("running", flush=True)
end = time.time() + float(sys.argv[2])
while time.time() < end:
    (a @ a).sum().item()
"""


@contextlib.contextmanager
def competitor(environment, cue, seconds):
    command = [sys.executable, "-c", COMPETITOR, cue, str(seconds)]
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


def test_an_idle_gpu_is_ready(gpu_environment):
    (row,) = json.loads(fleetmark("devices", "--format", "json", env=gpu_environment).stdout)
    assert (row["device_id"], row["state"]) == (gpu_environment["CUDA_VISIBLE_DEVICES"], "ready")


def test_every_workload_is_verified_at_its_defaults(sweep):
    requantize = {
        "name": "requantize",
        "params": {"length": 33, "rows": 99, "implementation": ["auto", "torch"]},
    }
    alone = [name for name, workload in BUILT_IN.items() if not workload.groups and name != "spconv_net"]
    rows = sweep(*(name for name in alone if name != "requantize"), requantize)
    assert set(rows.query("workload == 'requantize'")["implementation"]) == {"cuda", "torch"}
    assert set(rows["status"]) <= {"ok", "unsupported"}
    ok = rows[rows["status"] == "ok"]
    assert set(ok["workload"]) == set(alone)
    assert ok["uuid_confirmed"].all() and set(ok["isolation"]) == {"fork"}
    assert not {"contended", "unverified", "no_layers", "no_ceiling", "below_floor"} & set(
        ok["warnings"].explode()
    )
    assert ok.query("workload == 'gemm'").apply(lambda row: row.tf32 == ("tf32" in row.case), axis=1).all()


def test_fp8_is_verified_with_room_to_spare_and_beats_bf16(sweep):
    bf16, fp8 = sweep({"name": "gemm", "params": {"dtype": ["bf16", "fp8"]}}).itertuples()
    if fp8.status == "unsupported":
        pytest.skip(fp8.message)
    assert (fp8.status, fp8.dtype, fp8.matmul_share) == ("ok", "fp8", 1), fp8.message
    assert fp8.error < FP8_TOLERANCE / 2 and fp8.value < bf16.value


@pytest.mark.parametrize("implementation", ["spconv", "torch"])
def test_spconv_net_is_verified_in_every_form(sweep, implementation):
    if implementation == "spconv" and not importlib.util.find_spec("spconv"):
        pytest.skip("spconv is not installed")
    common = {"implementation": implementation, "scan": str(SCAN) if SCAN.exists() else "synthetic"}
    entries = [common, common | {"scene": "basic", "dtype": "f32"}]
    if implementation == "spconv":
        entries.append(
            common | {"scene": "basic", "dtype": "f16", "algo": ["Native", "MaskSplitImplicitGemm"]}
        )
    rows = sweep(*({"name": "spconv_net", "params": params} for params in entries), time_budget=0.3)
    assert set(rows[~rows["case"].str.contains("tf32")]["status"]) == {"ok"}
    assert set(rows.query("status == 'ok'")["isolation"]) == {"fork"}


def test_spconv_net_on_auto_ends_with_a_labelled_result_on_any_gpu(sweep):
    params = {"scene": "basic", "dtype": "f16", "implementation": "auto"}
    rows = sweep({"name": "spconv_net", "params": params}, time_budget=0.3).query("workload == 'spconv_net'")
    assert rows["status"].tolist() == ["ok"] * 2
    assert set(rows["implementation"]) in ({"spconv"}, {"torch"})


def test_layers_add_up_to_the_pass(sweep, tmp_path):
    sweep("cnn_layers")
    cases = pd.read_parquet(tmp_path / "run" / "layers.parquet").groupby("case")
    assert (cases["time_ms"].sum() / cases["pass_ms"].first()).tolist() == pytest.approx([1] * 4, abs=0.1)


def test_times_agree_with_triton(sweep):
    pytest.importorskip("triton")
    for row in sweep({"file": FILE, "name": "beside_triton"}).itertuples():
        assert row.value == pytest.approx(row.metrics["do_bench"], rel=0.1, abs=3e-6)


def test_a_waiting_gpu_is_flagged_and_a_working_one_gets_energy(sweep):
    busy = {"name": "gemm", "params": {"dtype": "f32"}, "min_time": 3, "time_budget": 4}
    rows = sweep(busy, *({"file": FILE, "name": name} for name in ("tiny_kernel", "mostly_host")))
    gemm, tiny, host = rows.itertuples()
    assert "host_bound" not in gemm.warnings and "host_bound" in host.warnings
    assert host.value >= 0.005 > 1000 * tiny.value
    assert gemm.energy_j == pytest.approx(gemm.power_w * gemm.value, rel=0.25) and gemm.sm_clock_mhz > 0


def test_gpu_faults_cost_one_row_each(sweep):
    names = ("too_big", "illegal_access", "tiny_kernel")
    rows = sweep(*({"file": FILE, "name": name} for name in names), expect=1)
    assert rows["status"].tolist() == ["oom", "error", "ok"]


def test_a_real_competitor_makes_the_gpu_busy(sweep, gpu_environment, tmp_path):
    with competitor(gpu_environment, tmp_path, 300) as process:
        assert process.stdout.readline() == "running\n"
        rows = sweep("memcpy", options=["--on-busy", "skip"], expect=1)
    assert set(rows["status"]) == {"busy"}


def test_a_real_competitor_that_arrives_mid_case_is_caught_and_the_case_retried(
    sweep, gpu_environment, tmp_path
):
    (tmp_path / "inviting.py").write_text(
        "import pathlib, threading, torch\nfrom fleetmark import Benchmark, workload\n"
        "@workload\ndef inviting(device):\n"
        "    a = torch.randn(4096, 4096, device=device.torch)\n"
        f"    threading.Timer(3, pathlib.Path({str(tmp_path / 'cue')!r}).touch).start()\n"
        "    return Benchmark(run=lambda: a @ a)\n"
    )
    with competitor(gpu_environment, tmp_path / "cue", 3):
        rows = sweep({"file": "inviting.py"}, min_time=12, time_budget=12)
    assert rows["contention"].iloc[0] == "contended" and rows["attempt"].tolist() == [1, 2]


def test_a_burn_in_checks_every_product_and_the_memory_test_covers_most_memory(gpu_environment, tmp_path):
    fleetmark("run", "burn-in", "--duration", "20s", "--output", tmp_path / "run", env=gpu_environment)
    burn, memory = library.load(tmp_path / "run").itertuples()
    assert burn.metrics["checked_calls"] > 100 and burn.metrics["load_share"] > 0.7 and burn.digest
    assert memory.metrics["covered_share"] > 0.8 and "contended" not in {*burn.warnings, *memory.warnings}
    curve = pd.read_parquet(tmp_path / "run" / "telemetry.parquet").dropna(subset="throughput")
    assert curve["seconds"].max() >= 20 and (curve[["sm_clock_mhz", "temperature_c"]] > 0).all(axis=None)


def test_deterministic_workloads_give_the_same_bits_in_another_process(gpu_environment, tmp_path):
    asked = ("gemm", "gemm:dtype=fp8", "local", "adjust_contrast", "requantize:length=33,rows=99")
    options = [word for name in asked for word in ("--workload", name)]
    for run in "ab":
        fleetmark(
            "run", *options, "--set", "time_budget=0.1", "--output", tmp_path / run, env=gpu_environment
        )
    digests = library.load(tmp_path / "a", tmp_path / "b").query("status == 'ok'").groupby("case")["digest"]
    assert set(digests.nunique()) == {1}


@pytest.mark.parametrize("name", ["all_reduce", "all_gather", "reduce_scatter", "all_to_all", "send_recv"])
def test_nccl_runs_each_collective_in_a_group_of_one(gpu_environment, name):
    """The driver forms no such group, but it takes one GPU through all of a rank's code."""
    (case,), _ = runs.expand(workloads=[f"{name}:group=node,kib=1024"], kind="gpu")
    (gpu,) = inventory.take_inventory({"CUDA_VISIBLE_DEVICES": gpu_environment["CUDA_VISIBLE_DEVICES"]}).gpus
    with contextlib.closing(DeviceRunner(gpu, Settings(), {})) as runner:
        rank = StartBarrier(runner)
        rendezvous = rank.prepare(dataclasses.replace(case, rank_info=RankInfo(0, 1)))
        (row,) = rank.run(dataclasses.replace(case, rank_info=RankInfo(0, 1, rendezvous))).measurements
    assert (row.status, row.implementation) == ("ok", "nccl"), row.message


def test_llm_train_is_verified_with_room_to_spare_and_stays_within_its_memory_estimate(sweep):
    for row in sweep({"name": "llm_train", "params": {"group": "device", "model": "medium"}}).itertuples():
        assert row.status == "ok" and row.error < TOLERANCES["f16"] / 2, row.message
        estimate = MODELS["medium"].peak_bytes(json.loads(row.params)["strategy"], 1)
        assert 0.7 * estimate < row.peak_memory_bytes < 1.05 * estimate
        assert row.metrics["compute_seconds"] == pytest.approx(row.value, rel=0.25)


def test_nccl_runs_between_the_gpus_of_this_node(gpu_environment, tmp_path):
    everything = {name: value for name, value in gpu_environment.items() if name != "CUDA_VISIBLE_DEVICES"}
    if len(inventory.take_inventory({}).gpus) < 2:
        pytest.skip("this takes two GPUs")
    fleetmark("run", "network", "--set", "group=node", "--output", tmp_path / "run", env=everything)
    rows = library.load(tmp_path / "run")
    assert set(rows["status"]) == {"ok"} and "contended" not in set(rows["warnings"].explode())

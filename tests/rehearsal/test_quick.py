"""`quick` as it ships, from Ray's actors to the report. This is the smoke test of Ray and the rehearsal."""

import json

import pandas as pd
import pytest

from tests.support.pretend import KERNEL_SECONDS
from tests.support.programs import fleetmark


@pytest.fixture(scope="module")
def quick(rehearse):
    return rehearse(["T4", "V100", "A100"], "quick")


def test_every_case_is_verified_or_unsupported_as_the_model_of_gpu_demands(quick):
    rows = quick.rows
    assert len(rows) == 3 * 8 and rows["uuid_confirmed"].all() and set(rows["isolation"]) == {"fork"}
    lacking = rows.query("status != 'ok'")
    assert set(lacking["status"]) == {"unsupported"}
    assert sorted(zip(lacking["model"], lacking["case"], strict=True)) == [
        (model, f"gemm[dtype={dtype},n=8192]") for model in ("T4", "V100") for dtype in ("bf16", "tf32")
    ]
    ok = rows.query("status == 'ok'")
    assert set(ok["warnings"].explode().dropna()) <= {"noisy"} and set(ok["contention"]) == {"clean"}
    assert ok.query("workload != 'memcpy'")["error"].gt(0).all()
    assert ok.query("tf32 == True")["case"].tolist() == ["gemm[dtype=tf32,n=8192]"]
    assert set(ok.query("workload == 'spconv_net'")["implementation"]) == {"spconv"}


def test_the_cuda_clock_reads_the_models_kernel_time(quick):
    kernels = quick.rows.query("status == 'ok' and workload != 'spconv_net'")
    assert kernels["value"].tolist() == pytest.approx(kernels["model"].map(KERNEL_SECONDS).tolist())
    assert set(kernels["timing"]) == {"gated"} and kernels["gpu_busy_share"].min() > 0.99


def test_nvml_is_watched_under_load(quick):
    products = quick.rows.query("status == 'ok' and workload == 'gemm'")
    assert products["power_w"].between(45, 50).all() and set(products["energy_source"]) == {"counter"}
    telemetry = pd.read_parquet(quick.folder / "telemetry.parquet")
    assert telemetry.groupby("device_id")["utilization"].median().gt(90).tolist() == [True] * 3


def test_the_pools_are_compared_ranked_checked_and_reported(quick):
    comparison = pd.read_parquet(quick.folder / "comparison.parquet").query(
        "case == 'gemm[dtype=f16,n=8192]'"
    )
    assert dict(zip(comparison["pool"], comparison["speedup"], strict=True)) == pytest.approx(
        {
            "Pretend NVIDIA A100-SXM4-40GB": 1,
            "Pretend Tesla V100-SXM2-16GB": 0.5,
            "Pretend Tesla T4 16GB": 0.2,
        }
    )
    assert fleetmark("compare", quick.folder).stdout == quick.stdout
    ranked = json.loads(fleetmark("rank", quick.folder, "--format", "json").stdout)
    assert [row["score"] for row in ranked] == pytest.approx([1, 0.5, 0.2], rel=0.01)
    assert (
        "3 with a warning. Nothing could judge the speed of 3 devices."
        in fleetmark("check", quick.folder).stdout
    )
    assert "Pretend NVIDIA A100-SXM4-40GB is the fastest" in (quick.folder / "report.html").read_text()
    assert "another voxel order" in fleetmark("compare", quick.folder, "--published").stdout

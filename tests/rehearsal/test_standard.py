"""`standard`, with shorter sampling. test_as_a_job.py runs it through Ray."""

import json

import pandas as pd
import pytest

from tests.support import runs
from tests.support.programs import fleetmark

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def standard(rehearse):
    return rehearse(["T4", "V100", "A100"], "standard", "--set", "min_time=0,time_budget=0.03", ray=False)


def test_every_case_is_verified_on_every_pool(standard):
    cases, _ = runs.expand("standard", kind="gpu")
    assert len(standard.rows) == 3 * len(cases)
    lacking = standard.rows.query("status != 'ok'")
    assert set(lacking["status"]) == {"unsupported"} and lacking["case"].str.contains("tf32|bf16|fp8").all()
    ok = standard.rows.query("status == 'ok'")
    assert set(ok["warnings"].explode().dropna()) <= {"noisy", "host_bound"}
    assert set(ok["implementation"]) == {"torch", "spconv", "cuda"}
    assert ok["gpu_busy_share"].notna().all() and ok["peak_memory_bytes"].notna().all()
    assert ok[["copy_share", "matmul_share"]].notna().any(axis=1).all()


def test_only_the_launches_that_time_the_host_are_host_bound_and_no_rank_counts_them(standard):
    flagged = standard.rows[["host_bound" in flags for flags in standard.rows["warnings"]]]
    assert flagged["case"].value_counts().to_dict() == {
        "launch_latency[mode=queued]": 3,
        "launch_latency[mode=synchronized]": 3,
    }
    ranked = fleetmark("rank", standard.folder, "--case", "launch_latency", "--format", "json")
    assert {row["cases"] for row in json.loads(ranked.stdout)} == {1}


def test_the_layers_of_a_forward_pass_add_up_to_it(standard):
    layers = pd.read_parquet(standard.folder / "layers.parquet")
    assert layers["case"].nunique() == 9
    passes = layers[layers["case"].str.startswith("cnn_layers")].groupby(["case", "pool"])
    assert (passes["time_ms"].sum() / passes["pass_ms"].first()).tolist() == pytest.approx([1] * 6, abs=0.05)


def test_the_faster_pool_ranks_higher_and_lone_devices_have_no_basis(standard):
    ranked = json.loads(fleetmark("rank", standard.folder, "--format", "json").stdout)
    assert [row["pool"].split()[2][:4] for row in ranked] == ["A100", "V100", "T4"]
    page = (standard.folder / "report.html").read_text()
    assert "There is a warning on all 3 devices" in page and "Speed not judged" in page

"""The suite through the command line, and `fleetmark layers`."""

import json
import re

import pandas as pd
import pytest

import fleetmark as library
from tests.support import runs
from tests.support.programs import ROOT, fleetmark, write_sweep
from tests.support.without_ray import WithoutRay

FAULTY = """
import time, torch
from fleetmark import Benchmark, workload
from fleetmark.workloads.extras import BuiltIn, Yardstick

@workload
def idle_module(device):
    return Benchmark(run=lambda: None, layers=torch.nn.ReLU())

@workload
def crawling(device):
    copy = Yardstick(Benchmark(run=lambda: None, bytes=1000), "memcpy_ratio", 0.05)
    return BuiltIn(run=lambda: time.sleep(0.05), repeats=100, bytes=1, yardstick=copy)
"""


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("suite")
    (folder / "faulty.py").write_text(FAULTY)
    sweep = write_sweep(
        folder,
        {"name": "memcpy", "threads": 1},
        "gemm",
        {"name": "requantize", "params": {"length": [1, 17, 256]}},
        "local",
        "adjust_contrast",
        {"name": "cnn_layers", "params": {"network": "encoder_decoder", "image": 64}},
        {"file": ROOT / "examples" / "encoder.py"},
        {"file": "faulty.py"},
        time_budget=0.05,
    )
    return folder / "run", WithoutRay({"node": ""}).fleetmark("run", sweep, "--output", folder / "run").stdout


@pytest.mark.slow
def test_every_row_has_its_implementation_and_its_share_of_a_ceiling(run):
    rows = library.load(run[0]).query("workload not in ('idle_module', 'crawling')")
    assert set(rows["status"]) == {"ok"} and rows.query("workload != 'memcpy'")["error"].notna().all()
    assert set(rows.query("implementation == 'numba'")["workload"]) == {
        "requantize",
        "local",
        "adjust_contrast",
    }
    for share, work, ceiling in (("copy_share", "bytes", "memcpy"), ("matmul_share", "flops", "gemm")):
        assert rows[share].notna().tolist() == rows[work].notna().tolist()
        # The sweep's own case is the ceiling of the rows that had as many threads.
        (best,) = rows[rows["workload"] == ceiling].itertuples()
        threads = [row.metrics.get("threads_used", row.threads) for row in rows.itertuples()]
        alike = rows[rows[work].notna() & (pd.Series(threads, rows.index) == best.threads)]
        rates = alike[work] / alike["value"]
        assert len(alike) > 1 and alike[share].tolist() == pytest.approx((rates / rates[best.Index]).tolist())
    assert rows.query("workload == 'encoder'")["dtype"].item() == "f32"
    assert "images/s" in run[1] and "rows/s" in run[1]
    assert re.search(r"0\.\d\d of a copy's speed", fleetmark("compare", run[0], "--details").stdout)


@pytest.mark.slow
def test_requantize_is_one_table_of_length_by_variant_on_one_thread(run):
    lines = fleetmark("compare", run[0], "--details").stdout.splitlines()
    header = next(line for line in lines if "variant →" in line)
    assert header.replace("│", "").split()[2:] == [
        "bare_bone",
        "bias",
        "a_asymmetric",
        "b_asymmetric",
        "per_channel",
    ]
    assert [line.split()[1] for line in lines if line.startswith("│ length=")] == [
        "length=1",
        "length=17",
        "length=256",
    ]
    rows = library.load(run[0]).query("workload == 'requantize'")
    assert set(rows["threads"]) == {1} and set(rows["item_count"]) == {1, 17, 256}


@pytest.mark.slow
def test_a_ratio_under_its_floor_is_flagged_and_repeats_divide_the_time(run):
    row = library.load(run[0]).query("workload == 'crawling'").iloc[0]
    assert "below_floor" in row.warnings and row.metrics["memcpy_ratio"] < 0.05
    # Undivided, the time would be at least 0.05. A busy machine only stretches a sleep by far less.
    assert row.calls_per_sample == 100 and 0.0005 <= row.value < 0.025


@pytest.mark.slow
def test_a_failed_profile_keeps_the_time(run):
    row = library.load(run[0]).query("workload == 'idle_module'").iloc[0]
    assert row.status == "ok" and "no_layers" in row.warnings and "called none" in row.message


@pytest.mark.slow
def test_the_example_gets_a_profile_from_one_argument(run):
    stored = pd.read_parquet(run[0] / "layers.parquet").query("case == 'encoder[batch=64]'")
    assert stored["type"].tolist() == ["Linear", "GELU", "Linear", "LayerNorm"]
    shown = fleetmark("layers", run[0], "--case", "encoder").stdout
    assert "64x1024 contiguous → 64x4096 contiguous" in shown and "the layers account for" in shown
    assert "No such case was profiled" in fleetmark("layers", run[0], "--case", "local", expect=2).stderr


def test_two_pools_stand_side_by_side_from_the_attempts_that_count(tmp_path):
    def write(name, *measured):
        devices = {key: runs.device(key, pool, run_id=name) for key, pool, *_ in measured}
        writer = runs.start_run(tmp_path / name, list(devices.values()), [])
        for key, _, attempt, times, flags in measured:
            row = runs.result(devices[key], sum(times) / 800, attempt=attempt, warnings=flags)
            layer = {"phase": "forward", "type": "=Conv", "pass_ms": row["value"] * 1000}
            layers = [layer | {"index": n, "name": f"[b]{n}", "time_ms": ms} for n, ms in enumerate(times)]
            writer.add([row], [], [runs.key_of(row, "pool", "case") | own for own in layers])
        return runs.finish(writer)

    old = write(
        "old",
        ("a", "T4", 1, [90, 90], ["contended"]),
        ("a", "T4", 2, [6, 2], []),
        ("b", "T4", 1, [10, 2], []),
    )
    new = write("new", ("c", "A100", 1, [2, 2], []))
    rows = json.loads(fleetmark("layers", old, new, "--format", "json").stdout)
    found = [(row["pool"], row["time_ms"], row["speedup"], row["devices"]) for row in rows]
    assert found == [("T4", 8, 1, 2), ("T4", 2, 1, 2), ("A100", 2, 4, 1), ("A100", 2, 1, 1)]
    assert [row["accounted"] for row in rows] == pytest.approx([0.8] * 4)
    shown = fleetmark("layers", old, new, "--baseline", "A100").stdout
    assert "0.25×" in next(line for line in shown.splitlines() if "[b]0" in line) and "80%" in shown


def test_the_suites_have_fixed_sizes_and_sustained_load():
    standard, _ = runs.expand("standard", kind="gpu")
    assert min(case.limits.min_time for case in standard) >= 2
    assert not any(module.endswith(".cpu") for case in standard for module in case.preload)
    five = {"spconv_net", "local", "adjust_contrast", "requantize", "cnn_layers"}
    assert {case.workload for case in standard} > five
    for kind, batch in (("cpu", 1), ("gpu", 32)):
        reference, _ = runs.expand("reference", kind=kind)
        assert {case.workload for case in reference} == five
        assert sum(case.workload == "requantize" for case in reference) == 110
        assert f"adjust_contrast[batch={batch}]" in [case.label for case in reference]


def test_a_users_thread_count_overrides_the_workloads(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    cases, _ = runs.expand(workloads=["requantize"], overrides=["min_time=1"])
    assert {(case.limits.threads, case.limits.time_budget) for case in cases} == {(3, 1)}

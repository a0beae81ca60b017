"""Sweeps on a real Ray cluster."""

import json
from collections import Counter

import pandas as pd
import pytest

from tests.support.programs import fleetmark
from tests.support.sweeps import program, sweep


def test_every_gpu_is_measured_exactly_once_and_all_at_once(cluster, tmp_path):
    (tmp_path / "meeting").mkdir()
    together = program("together", log=tmp_path / "log", meet=f"{tmp_path}/meeting:6")
    rows, done = sweep(cluster, tmp_path, together, program(log=tmp_path / "log"))

    uuids = [gpu.uuid for gpu in cluster.gpus]
    assert Counter((tmp_path / "log").read_text().split()) == Counter(rows["device_id"]) == Counter(uuids * 2)
    assert set(rows["status"]) == {"ok"} and rows["uuid_confirmed"].all()
    speeds = {"T4": 100, "V100": 250, "A100": 600}
    assert set(zip(rows["device_id"], rows["value"], strict=True)) == {
        (g.uuid, speeds[g.model]) for g in cluster.gpus
    }

    comparison = pd.read_parquet(tmp_path / "run" / "comparison.parquet").query("case == 'speed'")
    assert comparison[["pool", "devices", "speedup"]].to_numpy().tolist() == [
        ["NVIDIA A100-SXM4-40GB", 3, 1.0],
        ["Tesla V100-SXM2-16GB", 1, pytest.approx(250 / 600)],
        ["rented T4", 2, pytest.approx(100 / 600)],
    ]
    assert "rented T4" in done.stdout and "[12/12]" in done.stderr
    assert pd.read_parquet(tmp_path / "run" / "telemetry.parquet")["device_id"].nunique() == 6


@pytest.mark.parametrize("through", ["address", "dashboard"])
def test_devices_shows_the_inventory_and_the_checks(cluster, through):
    cluster.gpus[0].add_process()
    cluster.gpus[1].set(ecc=2)
    env = cluster.environment | {"RAY_ADDRESS": getattr(cluster, through)}
    done = fleetmark("devices", "--format", "json", env=env, expect=1)
    rows = json.loads(done.stdout)
    assert {row["device_id"] for row in rows if row["host"] == "rack-7-node-2"} == {
        gpu.uuid for gpu in cluster.gpus[2:4]
    }
    assert all(row["memory_bytes"] > 0 for row in rows) and "fleetmark-data" not in done.stderr
    states = {row["device_id"]: (row["state"], " ".join(row["findings"])) for row in rows}
    assert [states[gpu.uuid][0] for gpu in cluster.gpus] == ["busy", "unhealthy", *["ready"] * 4]
    assert "PID 4242" in states[cluster.gpus[0].uuid][1]


def test_a_gpu_that_another_job_holds_is_unavailable_and_a_shortfall_is_a_finding(cluster, tmp_path):
    one_more = ["--expect-gpus", 7, "--expect-timeout", 8]
    with cluster.holding("group = ray.util.placement_group([{'GPU': 1}]); group.wait(60)"):
        rows, done = sweep(cluster, tmp_path, program(), options=one_more, reserve_timeout=25, expect=1)
    assert Counter(rows["status"]) == {"ok": 5, "unavailable": 1}
    assert "lacks 1 of the GPUs that were expected" in done.stdout


def test_the_cpus_of_nodes_on_one_machine_are_distinct_devices(cluster, tmp_path):
    rows, _ = sweep(
        cluster, tmp_path, {"name": "nap", "command": ["sleep", "0.1"]}, options=["--device", "cpu"]
    )
    assert rows["device_id"].nunique() == 3 and set(rows["status"]) == {"ok"}

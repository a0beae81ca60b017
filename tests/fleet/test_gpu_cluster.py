"""Sweeps on a real Ray cluster."""

import json
import subprocess
from collections import Counter

import pandas as pd
import pytest

import fleetmark
from tests.support import programs
from tests.support.nvidia import PROGRAM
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


def test_an_intruder_that_arrives_mid_case_is_caught_waited_out_and_the_case_retried(cluster, tmp_path):
    victim, call = cluster.gpus[3], tmp_path / "come"
    case = program(seconds=3, only=victim.uuid, then=json.dumps({"intruder": str(call)}))
    variables = programs.environment(FAKE_NVIDIA=victim.folder.parent, CUDA_VISIBLE_DEVICES=victim.uuid)
    waiting = f'until [ -e "{call}" ]; do sleep 0.05; done; "$@"; true'
    with subprocess.Popen(["sh", "-c", waiting, "sh", *PROGRAM, "seconds=6"], env=variables) as intruder:
        try:
            rows, _ = sweep(cluster, tmp_path, case)
        finally:
            programs.end_tree(intruder.pid)
    hit = rows[rows["device_id"] == victim.uuid]
    assert hit[["attempt", "attempt_reason", "contention"]].to_numpy().tolist() == [
        [1, "first", "contended"],
        [2, "retry", "clean"],
    ]
    assert "during the measurement: PID" in hit["message"].iloc[0] and len(rows) == 7
    assert not any("contended" in flags for flags in fleetmark.compare(tmp_path / "run")["warnings"])


def test_a_contended_case_is_retried_twice(cluster, tmp_path):
    cluster.gpus[0].add_process()
    rows, _ = sweep(cluster, tmp_path, program(), options=["--on-busy", "run"])
    assert rows[rows["device_id"] == cluster.gpus[0].uuid]["attempt"].tolist() == [1, 2, 3]


def test_devices_shows_the_inventory_and_the_checks(cluster):
    cluster.gpus[0].add_process()
    cluster.gpus[1].set(power_limit_mw=40_000)
    rows = json.loads(cluster.fleetmark("devices", "--format", "json", expect=1).stdout)
    states = {row["device_id"]: (row["state"], " ".join(row["findings"])) for row in rows}
    assert [states[gpu.uuid][0] for gpu in cluster.gpus] == ["busy", "unhealthy", *["ready"] * 4]
    assert "PID 4242" in states[cluster.gpus[0].uuid][1]


def test_a_dry_run_prints_the_plan_and_writes_nothing(cluster, tmp_path):
    plan = json.loads(
        cluster.fleetmark("run", "spconv", "--dry-run", "--format", "json", cwd=tmp_path).stdout
    )
    assert sum(row["devices"] for row in plan) == 6 * 8 and not list(tmp_path.iterdir())


def test_a_gpu_that_another_job_holds_is_unavailable(cluster, tmp_path):
    with cluster.holding("group = ray.util.placement_group([{'GPU': 1}]); group.wait(60)"):
        rows, _ = sweep(cluster, tmp_path, program(), reserve_timeout=25, expect=1)
    assert Counter(rows["status"]) == {"ok": 5, "unavailable": 1}


def test_the_cpus_of_nodes_on_one_machine_are_distinct_devices(cluster, tmp_path):
    rows, _ = sweep(
        cluster, tmp_path, {"name": "nap", "command": ["sleep", "0.1"]}, options=["--device", "cpu"]
    )
    assert rows["device_id"].nunique() == 3 and set(rows["status"]) == {"ok"}


def test_a_sweep_retests_its_suspect_and_ends_with_a_report(cluster, tmp_path):
    unlucky = f"[ $CUDA_VISIBLE_DEVICES = {cluster.gpus[3].uuid} ] && mkdir {tmp_path}/once && echo speed: 50"
    case = program() | {"command": ["sh", "-c", f"{unlucky} || echo speed: 600"]}
    rows, _ = sweep(cluster, tmp_path, case, options=["--pool", "A100"])
    assert rows.query("attempt == 2")[["attempt_reason", "value"]].values.tolist() == [["retest", 600]]
    assert "Of 3 devices: 3 pass." in (tmp_path / "run" / "report.html").read_text()

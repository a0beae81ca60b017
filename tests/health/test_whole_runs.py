"""Health signals through real Ray, into health.parquet, `check` and the report."""

import json

import pandas as pd
import pytest

from tests.support.nvidia import PROGRAM
from tests.support.programs import environment, fleetmark, write_sweep
from tests.support.without_ray import WithoutRay

pytestmark = pytest.mark.slow


def raising(name, **fields):
    then = [f"then={json.dumps(fields)}"] if fields else []
    return {"name": name, "command": [*PROGRAM, "seconds=0.2", *then]}


def test_a_run_stores_what_changed_and_check_names_it(gpus_of, tmp_path):
    gpus = gpus_of(count=2)
    gpus[0].set(remap_failed=1)
    sweep = write_sweep(tmp_path, raising("quiet"), raising("loud", xids="31 94", pcie_replays=155))
    run, with_gpus = tmp_path / "run", environment(CUDA_VISIBLE_DEVICES=None)
    fleetmark("run", sweep, "--output", run, env=with_gpus, expect=1)
    health = pd.read_parquet(run / "health.parquet").query("device_id == @gpus[1].uuid")
    assert {"remap_failed", "nvlinks_up", "fabric"} <= set(health.query("case == 'quiet'")["signal"])
    changes = health.query("case == 'loud'")[["signal", "part", "growth"]].to_numpy().tolist()
    assert changes == [["xid", "", 2], ["xid", "31", 1], ["xid", "94", 1], ["pcie_replays", "", 5]]

    first, second = json.loads(fleetmark("check", run, "--format", "json", expect=1).stdout)
    assert (first["device_id"], first["cause"], first["basis"]) == (gpus[0].uuid, "remap_failed", "fault")
    assert (
        second["verdict"] == "warn"
        and "Xid 94 (a contained memory error): 1 during loud" in second["findings"][0]
    )
    assert "Failed row remaps: 1" in (run / "report.html").read_text()

    listed = json.loads(fleetmark("devices", "--format", "json", env=with_gpus, expect=1).stdout)
    assert [row["state"] for row in listed] == ["unhealthy", "ready"] and "xid" not in listed[1]["unchecked"]


def test_a_busy_gpu_has_its_health_read_and_a_resume_adds_to_it(gpus_of, tmp_path):
    (gpu,) = gpus_of(count=1, compute="0 4242 0", remap_pending=1)
    node, run = WithoutRay({"node": "0"}), tmp_path / "run"
    node.fleetmark(
        "run", write_sweep(tmp_path, raising("quiet")), "--on-busy", "skip", "--output", run, expect=1
    )
    assert "Pending row remaps" in fleetmark("check", run, expect=1).stdout
    gpu.set(compute="", remap_pending=0)
    node.fleetmark("run", "--resume", "--output", run)
    assert pd.read_parquet(run / "health.parquet").query("signal == 'remap_pending'")["after"].tolist() == [
        1,
        0,
    ]
    assert "Pending row remaps" not in fleetmark("check", run).stdout

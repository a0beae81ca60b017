"""`fleetmark selftest` on a pretend GPU, and its verdicts on evidence of a broken chain."""

import dataclasses
import json
import os

import pandas as pd
import pyarrow.parquet as pq
import pytest

from fleetmark.orchestrator.model.device import DeviceInfo
from fleetmark.orchestrator.model.measurement import Measurement, TelemetryPoint
from fleetmark.orchestrator.node.competitor import Competitor
from fleetmark.orchestrator.session.selftest import verdicts
from fleetmark.orchestrator.session.selftest.evidence import Evidence
from fleetmark.workloads.catalogue import BUILT_IN
from tests.support.nvidia import FakeNode
from tests.support.pretend import pretend_node
from tests.support.programs import ROOT, fleetmark
from tests.support.without_ray import WithoutRay

H100_EVIDENCE = ROOT / "results" / "gpu-proof" / "2027-01-03" / "selftest"


def evidence_in(folder):
    measurements, telemetry = (
        pq.read_table(folder / f"{name}.parquet").to_pylist(maps_as_pydicts="strict")
        for name in ("measurements", "telemetry")
    )
    device = DeviceInfo(device_id="GPU-0", kind="gpu", vendor="nvidia", name="H100", pool="H100", host="node")
    return Evidence(
        device, [Measurement(**row) for row in measurements], [TelemetryPoint(**row) for row in telemetry]
    )


@pytest.fixture
def seen():
    """The saved evidence of a real, healthy H100, for a test to spoil."""
    return evidence_in(H100_EVIDENCE)


def not_passed(rows):
    return {row["test"]: row["verdict"] for row in rows if row["verdict"] != "pass"}


def changed(seen):
    """The verdicts that differ from a healthy lone GPU's."""
    found = not_passed(map(vars, verdicts.judge(seen)))
    assert found.pop("verify_send_recv") == "skipped"
    for workload in {"llm_train", "reduce_scatter"} - {row.workload for row in seen.measurements}:
        assert found.pop(f"verify_{workload}") == "fail"  # the H100's evidence has no such case
    return found


@pytest.mark.slow
def test_a_healthy_gpu_passes_and_the_evidence_is_saved_but_is_no_run(tmp_path, nvidia_libraries):
    """Without Ray, whose part the selftest of a CPU covers."""
    node, folder = pretend_node(tmp_path / "node", nvidia_libraries, ["A100"]), tmp_path / "evidence"
    node.gpus[0].set(triton=1.01)
    arguments = ("selftest", "--format", "json", "--output", folder)
    rows = json.loads(WithoutRay({"node": "0"}, **node.environment).fleetmark(*arguments).stdout)
    assert {tuple(row) for row in rows} == {("device_id", "test", "verdict", "detail")}
    assert {row["device_id"] for row in rows} == {node.gpus[0].uuid}
    assert {row["test"] for row in rows} > {f"verify_{name}" for name in BUILT_IN}
    assert not_passed(rows) == {"verify_send_recv": "skipped"}
    details = {row["test"]: row["detail"] for row in rows}
    assert "by -0.99%" in details["do_bench"] and "during the measurement: PID" in details["competitor"]
    assert json.loads((folder / "selftest.json").read_text()) == rows
    assert len(pd.read_parquet(folder / "devices.parquet")) == 1
    assert not changed(evidence_in(folder))
    # Or the planted wrong result would reject the GPU.
    assert "not a run folder" in fleetmark("check", folder, expect=2).stderr
    assert "already exists" in fleetmark("selftest", "--output", folder, expect=2).stderr


@pytest.mark.parametrize(
    ("workload", "change", "expected"),
    [
        ("gemm", {"uuid_confirmed": False}, {"uuid": "fail"}),
        ("beside_wall_clock", {"metrics": {"ratio": 0.975}}, {"wall_clock": "fail"}),
        ("beside_do_bench", {"metrics": {"ratio": 1.025}}, {"do_bench": "fail"}),
        ("beside_do_bench", {"status": "unsupported", "message": "No Triton."}, {"do_bench": "skipped"}),
        ("transformer", {"status": "wrong_result"}, {"verify_transformer": "fail"}),
        ("planted_wrong_result", {"status": "ok"}, {"wrong_result": "fail"}),
        ("planted_wrong_result", {"status": "crashed"}, {"wrong_result": "fail"}),
        ("beside_competitor", {"warnings": []}, {"competitor": "fail"}),
        ("steady_load", {"warnings": ["contended"]}, {"competitor": "fail"}),
        ("steady_load", {"warnings": ["host_bound"]}, {"host_bound": "fail"}),
        ("steady_load", {"gpu_busy_share": None}, {"host_bound": "fail"}),
        ("mostly_host", {"warnings": []}, {"host_bound": "fail"}),
        ("steady_load", {"status": "busy"}, dict.fromkeys(["competitor", "nvml_load", "host_bound"], "fail")),
        ("all_reduce", {"status": "timeout"}, {"verify_all_reduce": "fail", "collective": "fail"}),
    ],
)
def test_each_broken_link_of_the_chain_changes_its_own_verdict(seen, workload, change, expected):
    last = seen.last_of(workload)
    seen.measurements[seen.measurements.index(last)] = dataclasses.replace(last, **change)
    assert changed(seen) == expected


@pytest.mark.parametrize(
    ("readings", "expected"),
    [
        ({"utilization": 0}, {"nvml_load": "fail"}),
        ({"power_w": 123}, {"nvml_load": "fail"}),
        ({"power_w": None}, {}),
        ({"power_w": None, "utilization": None}, {"nvml_load": "skipped"}),
    ],
)
def test_a_stuck_sensor_fails_and_a_missing_one_does_not_pass_by_itself(seen, readings, expected):
    seen.telemetry = [dataclasses.replace(row, **readings) for row in seen.telemetry]
    assert changed(seen) == expected


@pytest.mark.parametrize(
    ("error", "verdict"),
    [
        ("CUDA-capable device(s) is/are busy or unavailable" + " And much advice." * 50, "skipped"),
        ("Oops", "fail"),
    ],
    ids=["exclusive mode", "another error"],
)
def test_a_competitor_that_cannot_start_is_excused_only_by_exclusive_mode(
    seen, tmp_path, monkeypatch, nvidia_libraries, error, verdict
):
    node = pretend_node(tmp_path, nvidia_libraries, ["A100"])
    node.gpus[0].set(context_error=error)
    monkeypatch.syspath_prepend(node.environment["PYTHONPATH"].split(os.pathsep)[0])
    competitor = Competitor(dataclasses.replace(seen.device, device_id=node.gpus[0].uuid), node.environment)
    assert changed(dataclasses.replace(seen, competitor_problem=competitor.problem)) == {
        "competitor": verdict
    }


def test_a_gpu_that_does_not_answer_fails_every_test(tmp_path, nvidia_libraries):
    node = FakeNode(tmp_path, nvidia_libraries, ["T4"])
    node.gpus[0].set(lost=1)
    done = WithoutRay({"node": "0"}, **node.environment).fleetmark("selftest", "--format", "json", expect=1)
    rows = json.loads(done.stdout)
    assert {row["verdict"] for row in rows} == {"fail"} and all("lost" in row["detail"] for row in rows)

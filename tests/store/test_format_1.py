"""Runs that earlier releases wrote still open, and still resume."""

import json
import shutil

import pandas as pd
import pytest

import fleetmark as library
from fleetmark.orchestrator.model.device import Fleet
from fleetmark.orchestrator.model.errors import InputError
from fleetmark.orchestrator.model.options import RunOptions
from fleetmark.orchestrator.session import plan
from fleetmark.orchestrator.store.folder import open_folder
from fleetmark.orchestrator.store.reader import read_run
from fleetmark.orchestrator.store.writer import RunWriter
from tests.support import runs
from tests.support.network_model import Network, verdicts
from tests.support.pretend import pretend_node
from tests.support.programs import ROOT, fleetmark
from tests.support.scheduling import gpu
from tests.support.without_ray import WithoutRay

STORED = ROOT / "tests" / "store" / "format_1"
WITH_HEALTH = STORED.with_name("format_1_8b2c519")


@pytest.mark.parametrize("name", ["gpu", "burn-in", "network"])
def test_a_finished_run_opens_whole(name, tmp_path):
    run = STORED / name
    stored = pd.read_parquet(run / "measurements.parquet").drop(columns="metrics")
    pd.testing.assert_frame_equal(library.load(run)[stored.columns], stored)
    figures = ["pool", "case", "case_id", "status", "value", "speedup"]
    compared = pd.read_parquet(run / "comparison.parquet")
    pd.testing.assert_frame_equal(library.compare(run)[figures], compared[figures])
    verdict = fleetmark("check", run).stdout.splitlines()[0]
    assert verdict.startswith("No device fails.") and "speed not judged" in verdict
    fleetmark("report", run, "--output", tmp_path / "report.html")
    assert "Pretend NVIDIA A100" in (tmp_path / "report.html").read_text()


def test_a_run_with_health_signals_opens_whole():
    stored = pd.read_parquet(WITH_HEALTH / "gpu" / "measurements.parquet").drop(columns="metrics")
    stored["pool"] = stored["pool"].replace({"Pretend NVIDIA B200 179GB": "Pretend NVIDIA B200 180GB"})
    pd.testing.assert_frame_equal(library.load(WITH_HEALTH / "gpu")[stored.columns], stored)


def test_a_b200_stays_one_device_of_one_pool_across_its_pools_new_name(tmp_path, nvidia_libraries):
    old, new = WITH_HEALTH / "gpu", tmp_path / "run"
    b200 = pd.read_parquet(old / "devices.parquet").iloc[-1]
    node = pretend_node(tmp_path / "node", nvidia_libraries, ["B200"])
    node.gpus[0].set(uuid=b200["device_id"])
    options = ["--workload", "gemm:dtype=f16", "--set", "time_budget=0.03", "--pool", "B200"]
    WithoutRay({"node01": "0"}, **node.environment).fleetmark("run", *options, "--output", new)
    assert len(library.check(old, new)) == 4
    for table in (library.compare(old, new), library.history(old, new), library.diff(old, new)):
        assert {pool for pool in table["pool"] if "B200" in pool} == {"Pretend NVIDIA B200 180GB"}


@pytest.mark.parametrize("name", ["gpu", "claim.zip"])
def test_that_run_and_its_evidence_file_keep_their_verdicts(name):
    rows = json.loads(fleetmark("check", WITH_HEALTH / name, "--format", "json", expect=1).stdout)
    verdicts = {row["serial"]: row["verdict"] for row in rows}
    assert verdicts == {"1320": "pass", "1321": "fail", "1322": "pass", "1323": "warn"}


@pytest.mark.parametrize(
    ("label", "version", "is_cleared"),
    [
        ("launch_latency[mode=graph]", 1, True),
        ("launch_latency[duration=1h,mode=graph]", 1, True),
        ("launch_latency[mode=graph]", 2, False),
        ("launch_latency[mode=queued]", 1, False),
    ],
)
def test_only_the_wrong_results_of_the_graph_that_read_freed_memory_are_cleared(
    tmp_path, label, version, is_cleared
):
    case = runs.case(label)
    for day, status in ((1, "wrong_result"), (2, "ok")):
        device = runs.device("GPU-0", run_id=f"2026010{day}")
        writer = runs.start_run(tmp_path / str(day), [device], [case])
        fields = {"status": status, "implementation": "torch", "implementation_version": version}
        fields["started_at"] = pd.Timestamp(f"2026-01-0{day}", tz="UTC")
        writer.add([runs.result(device, 1e-6 if status == "ok" else None, case, **fields)], [])
        runs.finish(writer)
    assert library.load(tmp_path / "1")["status"].tolist() == ["error" if is_cleared else "wrong_result"]
    assert ("wrong result" in str(library.history(tmp_path)["message"][0])) != is_cleared
    assert (library.check(tmp_path)["verdict"].tolist() == ["fail"]) != is_cleared


@pytest.mark.slow
def test_an_unfinished_run_resumes_with_the_same_case_ids(tmp_path, nvidia_libraries):
    run = shutil.copytree(STORED / "unfinished", tmp_path / "run")
    before = library.load(run)
    assert before["status"].tolist() == ["ok", "not_run", "not_run"]
    node = pretend_node(tmp_path / "node", nvidia_libraries, ["A100"])
    node.gpus[0].set(uuid=before["device_id"][0])
    WithoutRay({"node": "0"}, **node.environment).fleetmark("run", "--resume", "--output", run)
    after = library.load(run)
    assert after["case_id"].tolist() == before["case_id"].tolist() and set(after["status"]) == {"ok"}
    assert after["attempt_reason"].tolist() == ["first", "resume", "resume"]


def test_rounds_of_pairs_go_on_and_repeat_none(tmp_path):
    """That release ordered a node's ranks by UUID, and here the PCI addresses run the other way."""
    run = shutil.copytree(STORED / "first-round-of-pairs", tmp_path / "run")
    network = Network(6, per_node=2, slow={2: 2})
    network.set_pci_addresses(pd.read_parquet(run / "devices.parquet")["pci_address"])
    resumed = network.sweep(run, resume=True)
    rows = resumed.measurements.to_pandas().query("attempt_reason != 'retest'")
    assert verdicts(resumed) == {"host2": "fail"}
    pairs = rows.groupby("group_id")["host"].agg(frozenset)
    assert pairs.is_unique and not rows.duplicated(["device_id", "group_id"]).any()
    assert rows.groupby("host")["group_id"].nunique().min() == 3


def planned_with(folder, options, cases):
    """Store a run that has planned these cases, and return it with its fleet."""
    fleet = Fleet("gpu", [gpu("GPU-0", 0)], [])
    planned = plan.for_new_run("run", options, plan.read_sweep(options).sweep, fleet, cases)
    RunWriter(open_folder(folder), planned.manifest, planned.stored_devices).close()
    return read_run(folder), fleet


@pytest.mark.parametrize("suite", [None, "standard", "network"])
def test_a_resume_leaves_out_what_its_suite_has_gained(tmp_path, suite):
    options = RunOptions(sweep=suite)
    cases = plan.read_sweep(options).cases("gpu", {})
    run, fleet = planned_with(tmp_path, options, cases[::2])
    assert plan.for_resume(run, options, fleet, cases).cases == cases[::2] != cases


def test_a_resume_that_asks_a_suite_for_more_cases_is_refused(tmp_path):
    first, more = (RunOptions(sweep="standard", overrides=(sizes,)) for sizes in ("n=64", "n=64,128"))
    run, fleet = planned_with(tmp_path, first, plan.read_sweep(first).cases("gpu", {}))
    with pytest.raises(InputError, match="is new"):
        plan.for_resume(run, more, fleet, plan.read_sweep(more).cases("gpu", {}))

"""The command line on stand-in GPUs, with the mock server on each GPU and on the whole node."""

import json

import pandas as pd
import pytest

import fleetmark as library
from tests.support import nvidia
from tests.support.programs import fleetmark, write_sweep
from tests.support.serving import entry, logged, survivors
from tests.support.without_ray import WithoutRay

pytestmark = pytest.mark.slow

COUNT_GPUS = {
    "name": "count",
    "group": "node",
    "command": ["sh", "-c", 'echo "$CUDA_VISIBLE_DEVICES" | tr , "\\n" | wc -l; test {devices} = 2'],
    "parse": {"regex": r"(\d+)", "unit": "GPUs", "higher_is_better": True},
}


@pytest.fixture(scope="module")
def run(tmp_path_factory, nvidia_libraries):
    folder = tmp_path_factory.mktemp("serve")
    node = nvidia.FakeNode(folder / "node", nvidia_libraries, ["T4", "T4"])
    node.gpus[1].set(power_mw=40_000)
    dying = ("--fault", "die", "--from-concurrency", 2, "--ttft", 0.05, "--worker")
    sweep = write_sweep(
        folder,
        entry("--log", folder / "each", name="each"),
        entry("--log", folder / "all", "--models={devices}", name="all", group="node", time_budget=2.2),
        entry("--log", folder / "dies", *dying, name="dies", group="node"),
        COUNT_GPUS,
    )
    cluster = WithoutRay({"node": "0,1"}, **node.environment)
    cluster.fleetmark("run", sweep, "--output", folder / "run", expect=1)
    return folder, [gpu.uuid for gpu in node.gpus], library.load(folder / "run")


def test_each_gpu_has_a_server_of_its_own(run):
    folder, uuids, rows = run
    starts = logged(folder / "each", "pids")
    assert {start["visible"]: start["gpus"] for start in starts} == {"0": uuids[:1], "1": uuids[1:]}
    assert len({tuple(start["argv"]) for start in starts}) == 2  # their ports differ
    each = rows.query("workload == 'each'")
    assert len(each) == 4 and set(each["status"]) == {"ok"} and each["group_size"].isna().all()


def test_one_server_gets_the_whole_node_and_is_charged_for_it(run):
    folder, uuids, rows = run
    (start,) = logged(folder / "all", "pids")
    assert start["gpus"] == uuids and "--models=2" in start["argv"]
    whole = rows.query("workload == 'all'")
    assert len(whole) == 4 and set(whole["status"]) == {"ok"} and set(whole["group_size"]) == {2}
    assert set(whole["contention"]) == {"clean"}  # the server is no stranger on the second GPU
    for _, ranks in whole.groupby("case_id"):
        assert dict(zip(ranks["device_id"], ranks["power_w"], strict=True)) == {uuids[0]: 60, uuids[1]: 40}
        assert ranks["value"].nunique() == ranks["energy_j"].nunique() == 1
        first = ranks.iloc[0]
        assert dict(first["metrics"])["group_power_w"] == 100
        # Each stand-in's counter gains 50 W. Its readings lag the window's ends a little.
        assert first["energy_j"] * first["value"] == pytest.approx(100, rel=0.15)


def test_each_load_has_its_own_telemetry(run):
    folder, _, rows = run
    telemetry = pd.read_parquet(folder / "run" / "telemetry.parquet")
    whole = rows.query("workload == 'all'")
    joined = whole.merge(telemetry, on=["device_id", "case_id", "group_id", "attempt"])
    assert joined.groupby(["device_id", "case_id"]).ngroups == 4


def test_a_dying_server_costs_every_device_the_row(run):
    folder, _, rows = run
    for row in rows.query("workload == 'dies'").itertuples():
        if json.loads(row.params)["concurrency"] == 1:
            assert row.status == "ok"
        else:
            assert row.status == "error" and "gave up" in row.message and "group_fault" in row.warnings
    assert not survivors(folder / "dies")


def test_a_command_gets_the_whole_node(run):
    assert list(run[2].query("workload == 'count'")["value"]) == [2, 2]


def test_compare_shows_a_nodes_throughput_once_with_its_latencies(run):
    folder, _, rows = run
    compared = json.loads(fleetmark("compare", folder / "run", "--format", "json", expect=1).stdout)
    by_id = {row["case_id"]: row for row in compared}
    for row in rows.query("workload == 'all'").itertuples():
        result = by_id[row.case_id]
        assert (result["value"], result["group_size"], result["busbw"]) == (row.value, 2, None)
        assert result["ttft_p99_s"] == dict(row.metrics)["ttft_p99_s"]
        assert result["energy_per_unit"] == row.energy_j

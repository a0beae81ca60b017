"""Growing groups, through the real plan, scheduler and store, on simulated devices."""

import asyncio
from collections import defaultdict
from dataclasses import replace

import pytest

from fleetmark.orchestrator.analysis.compare import comparison, scaling
from fleetmark.orchestrator.analysis.procurement.delivery import deliveries
from fleetmark.orchestrator.inputs.sweeps import loader
from fleetmark.orchestrator.model.device import Fleet
from fleetmark.orchestrator.model.errors import InputError
from fleetmark.orchestrator.model.measurement import failure
from fleetmark.orchestrator.model.options import RunOptions
from fleetmark.orchestrator.report.terminal import plan as dry_run
from fleetmark.orchestrator.scheduler import events, growing
from fleetmark.orchestrator.session import plan
from fleetmark.orchestrator.store import reader
from tests.support import runs
from tests.support.fleets import checked, checked_together, record_of
from tests.support.scheduling import SimulatedActors, gpu, schedule, timed

SOURCE = """
from fleetmark import workload

@workload(group="growing")
def job(device, width: int = 8): ...
"""


@pytest.fixture
def cases(tmp_path):
    (tmp_path / "job.py").write_text(SOURCE)
    return lambda options="": runs.expand(workloads=[f"{tmp_path / 'job.py'}{options}"])[0]


def fleet(nodes, per_node=2, pool="T4", run_id="run", rack=lambda node: None):
    return [
        gpu(f"{pool}-{node}-{n}", f"{pool}{node}", pool, run_id, rack=rack(node))
        for node in range(nodes)
        for n in range(per_node)
    ]


def sweep(folder, devices, cases, answer=lambda *_: timed(1.0), **options):
    return schedule(folder, devices, growing.sized_cases(cases, devices), SimulatedActors(answer), **options)


def groups_of(run, group):
    """The node numbers of each group that ran."""
    members = defaultdict(set)
    for row in run.measurements.to_pylist():
        if f"group={group}" in row["case"]:
            members[row["group_id"], row["attempt"]].add(int(row["device_id"].split("-")[1]))
    return sorted(map(sorted, members.values()))


def test_each_pool_gets_the_sizes_that_it_has_under_ids_that_other_pools_share(tmp_path, cases):
    devices = [*fleet(6, pool="A"), *fleet(4, 1, "B"), *fleet(1, 2, "C"), *fleet(1, 1, "D")]
    run = sweep(tmp_path / "run", devices, cases())
    rows = run.measurements.to_pandas()
    ran = rows.groupby("pool")["case"].agg(lambda labels: {label[10:-1] for label in labels}).to_dict()
    assert ran == {
        "A": {"device", "node", "2_nodes", "4_nodes", "6_nodes"},
        "B": {"device", "2_nodes", "4_nodes"},
        "C": {"device", "node"},
        "D": {"device"},
    }
    assert set(rows["status"]) == {"ok"} and "not_measured" not in checked(run).counts
    assert set(rows.loc[rows["case"] == "job[group=4_nodes]", "case_id"]) == {
        cases(":group=4_nodes")[0].case_id
    }
    assert set(rows.loc[rows["case"].str.contains("_nodes"), "group_scope"]) == {"pool"}
    alone = rows.loc[rows["case"] == "job[group=device]", ["group_scope", "group_id", "group_size"]]
    assert alone.isna().all(axis=None)
    planned = dry_run.result(Fleet("gpu", devices, []), growing.sized_cases(cases(), devices)).rows
    assert {(row["pool"], row["case"]) for row in planned} == set(
        zip(rows["pool"], rows["case"], strict=True)
    )


def test_racks_stay_together_and_the_nodes_left_over_borrow_partners_that_worked(tmp_path, cases):
    def answer(device_id, case, call):
        return failure("error", "No.") if device_id == "T4-0-0" else timed(1.0)

    run = sweep(tmp_path / "run", fleet(9, rack=lambda node: f"r{node % 2}"), cases(":group=4_nodes"), answer)
    assert groups_of(run, "4_nodes") == [[0, 2, 4, 6], [1, 3, 5, 7], [1, 3, 5, 8]]


def test_a_node_with_fewer_devices_is_in_no_group_and_lacks_nothing(tmp_path, cases):
    run = sweep(tmp_path / "run", fleet(4, 3)[:-1], cases())
    rows = run.measurements.to_pandas().query("status == 'ok' and group_scope == 'pool'")
    assert set(rows["group_size"]) == {6, 9} and "hostT43" not in set(rows["host"])
    assert "not_measured" not in checked(run).counts


@pytest.mark.parametrize(("devices", "is_lacking"), [(1, False), (2, False), (3, True)])
def test_a_smaller_node_need_not_run_what_larger_ones_can(tmp_path, cases, devices, is_lacking):
    def answer(device_id, case, call):
        is_short = case.group == "node" and device_id.startswith("T4-3")
        return failure("unsupported", "Too little memory.") if is_short else timed(1.0)

    run = sweep(tmp_path / "run", fleet(4, 3)[: 9 + devices], cases(), answer)
    assert ("not_measured" in checked(run).counts) == is_lacking
    record = record_of(run)
    delivered = deliveries(comparison.compare(record), record)
    assert {one.speed for one in delivered if one.result.devices} == ({1, 0.75} if is_lacking else {1})


def test_a_size_that_found_too_few_nodes_is_listed_last_and_with_no_devices(tmp_path, cases):
    actors = SimulatedActors(lambda *_: timed(1.0, item_count=8, item_name="tokens"))
    actors.absent = {"T4-2-0", "T4-2-1"}
    run = schedule(tmp_path / "run", fleet(3), growing.sized_cases(cases(), fleet(3)), actors)
    (curves,) = scaling.curves(comparison.compare(record_of(run)).rows).values()
    assert [(one.nodes, scaling.gpus_of(one)) for one in curves["T4"]] == [(1, 1), (1, 2), (2, 4), (3, 0)]


def test_a_resume_keeps_the_stored_sizes_and_measures_each_group_once(tmp_path, cases):
    devices, options = [*fleet(5), *fleet(2, pool="B")], RunOptions(workloads=("job.py",))
    first = plan.for_new_run("run", options, loader.load("quick"), Fleet("gpu", devices, []), cases())

    def stop(event):
        if isinstance(event, events.Measured) and event.attempt.measurements[0].group_size == 8:
            raise asyncio.CancelledError

    actors = SimulatedActors(lambda *_: timed(1.0))
    stopped = schedule(tmp_path / "run", devices, first.cases, actors, listen=stop)
    pending = stopped.measurements.to_pandas().query("status == 'not_run'")
    assert set(pending["pool"]) == {"T4"} and len(pending) == 2 + 10

    stored = replace(reader.read_run(tmp_path / "run"), manifest=first.manifest)
    resumed = plan.for_resume(stored, options, Fleet("gpu", [*devices, *fleet(9, pool="C")], []), cases())
    assert resumed.cases == first.cases
    run = schedule(tmp_path / "run", devices, resumed.cases, SimulatedActors(lambda *_: timed(1.0)), True)
    assert groups_of(run, "4_nodes") == [[0, 1, 2, 3], [0, 1, 2, 4]]
    assert set(run.measurements["status"].to_pylist()) == {"ok"}


@pytest.mark.parametrize(("before", "after", "is_cleared"), [(6, 5, True), (5, 6, True), (6, 3, False)])
def test_a_pool_that_gains_or_loses_a_host_can_still_pass(tmp_path, cases, before, after, is_cleared):
    def fails_at_full_size(device_id, case, call):
        return failure("timeout", "Stuck.") if case.nodes == before else timed(1.0)

    first = sweep(tmp_path / "1", fleet(before, run_id="1"), cases(), fails_at_full_size)
    second = sweep(tmp_path / "2", fleet(after, run_id="2"), cases())
    verdicts = {
        row["verdict"] for row in checked_together([first, second]).rows if row["host"] < f"hostT4{after}"
    }
    assert ("not_measured" not in verdicts) == is_cleared


@pytest.mark.parametrize("group", ["1_nodes", "02_nodes", "N_nodes", "device"])
def test_a_group_that_a_collective_cannot_have_is_refused(group):
    with pytest.raises(InputError, match="group can't be"):
        runs.expand(workloads=[f"all_reduce:group={group}"])

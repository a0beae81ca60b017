"""Servers on whole nodes, through the real scheduler, store and verdicts. No figure here is measured."""

import json
from dataclasses import replace

import pytest

from fleetmark.orchestrator.analysis.record.record import Record
from fleetmark.orchestrator.model import serving
from fleetmark.orchestrator.model.flags import Flag
from fleetmark.orchestrator.model.measurement import Attempt, Heartbeat, failure
from fleetmark.orchestrator.model.samples import summarize
from fleetmark.orchestrator.model.status import Status
from fleetmark.orchestrator.node.hardware.nvidia import ordinals
from tests.support.programs import fleetmark
from tests.support.scheduling import SimulatedActors, gpu, schedule
from tests.support.serving import case_of, entry


class Servers(SimulatedActors):
    """`answer(device_id, concurrency, call)` gives a load's row. `early` failures precede the start."""

    def __init__(self, answer=lambda *_: rate(100), early=()):
        super().__init__(answer)
        self.early = dict(early)

    async def run(self, device_id, case):
        self.calls[device_id] += 1
        if device_id in self.early:
            return Attempt([self.early[device_id]])
        rows = [
            self._answer(device_id, load.load.concurrency, self.calls[device_id]).of_load(case, load)
            for load in case.server.loads
        ]
        return Attempt(rows, heartbeat=Heartbeat(0))


def rate(tokens_per_second, **fields):
    return replace(summarize([tokens_per_second] * 6, "tokens/s", True), implementation="serve", **fields)


def nodes(count, size=2):
    return [gpu(f"{node}-{number}", node) for node in range(count) for number in range(size)]


def statuses(run):
    rows = Record.of([run]).rows
    return {name: list(group["status"]) for name, group in rows.groupby("device_id")}


@pytest.fixture
def whole(tmp_path):
    return case_of(tmp_path, entry(group="node"))


def test_a_node_with_one_gpu_is_a_group_of_one(tmp_path, whole):
    run = schedule(tmp_path / "run", nodes(1, size=1), [whole], Servers())
    assert (
        run.measurements.select(["status", "group_size"]).to_pylist()
        == [{"status": "ok", "group_size": 1}] * 2
    )


def test_a_server_is_not_started_on_part_of_a_node_and_a_resume_completes_it(tmp_path, whole):
    actors = Servers()
    actors.absent = {"0-2"}
    run = schedule(tmp_path / "run", nodes(1, size=3), [whole], actors)
    assert statuses(run) == {"0-0": ["aborted"] * 2, "0-1": ["aborted"] * 2, "0-2": ["unavailable"] * 2}
    assert not actors.calls
    run = schedule(tmp_path / "run", nodes(1, size=3), [whole], Servers(), resume=True)
    assert list(statuses(run).values()) == [["ok"] * 2] * 3


@pytest.mark.parametrize("status", [Status.LOST, Status.BUSY, Status.ERROR])
def test_a_devices_own_fault_is_not_its_neighbours(tmp_path, whole, status):
    actors = Servers(lambda *_: failure(Status.ABORTED, "..."), early={"0-1": failure(status, "Its own.")})
    run = schedule(tmp_path / "run", nodes(1), [whole], actors)
    assert statuses(run) == {"0-0": ["aborted"] * 2, "0-1": [status] * 2}
    assert all("Its own." in message for message in run.measurements["message"].to_pylist())


def test_a_resume_goes_on_with_the_groups_numbers(tmp_path, whole):
    schedule(tmp_path / "run", nodes(1), [whole], Servers(early={"0-1": failure(Status.LOST, "Gone.")}))
    run = schedule(tmp_path / "run", nodes(1), [whole], Servers(), resume=True)
    assert sorted(run.measurements["attempt"].to_pylist()) == [1] * 4 + [2] * 4
    assert list(statuses(run).values()) == [["ok"] * 2] * 2


def test_a_run_of_bursts_resumes_in_steady_state_and_the_two_are_kept_apart(tmp_path):
    devices, case = nodes(2, size=1), case_of(tmp_path, entry(concurrency=4))
    earlier = Servers(lambda *_: rate(100))
    earlier.absent = {"1-0"}
    schedule(tmp_path / "run", devices, [case], earlier)
    later = Servers(lambda *_: rate(200, implementation_version=serving.METHOD_VERSION))
    schedule(tmp_path / "run", devices, [case], later, resume=True)
    compared = json.loads(fleetmark("compare", tmp_path / "run", "--format", "json").stdout)
    assert later.calls == {"1-0": 1} and sorted(row["value"] for row in compared) == [100, 200]


@pytest.mark.parametrize("keys", [{}, {"group": "node"}])
def test_each_load_keeps_its_best_attempt(tmp_path, keys):
    def answer(device_id, concurrency, call):
        is_contended = device_id == "0-1" and (concurrency == 4 or call > 1)
        return rate(call).with_flags({Flag.CONTENDED: "Shared."} if is_contended else {})

    run = schedule(tmp_path / "run", nodes(1), [case_of(tmp_path, entry(**keys))], Servers(answer))
    rows = Record.of([run]).rows.query("device_id == '0-1'")
    counted = {json.loads(row.params)["concurrency"]: (row.value, row.displaced) for row in rows.itertuples()}
    assert counted == {1: (1, False), 4: (3, True)}


@pytest.mark.parametrize("size", [1, 2])
def test_a_slow_node_is_retested_and_fails_without_blame_on_its_links(tmp_path, whole, size):
    def answer(device_id, concurrency, call):
        node = int(device_id.split("-")[0])
        return rate(concurrency * (50 if node == 0 else 100 + node / 10), sm_clock_mhz=1400 if node else 700)

    actors = Servers(answer)
    schedule(tmp_path / "run", nodes(12, size), [whole], actors)
    assert (actors.calls["0-0"], actors.calls["1-0"]) == (2, 1)
    verdicts = json.loads(fleetmark("check", tmp_path / "run", "--format", "json", expect=1).stdout)
    failed = [row for row in verdicts if row["verdict"] != "pass"]
    assert [(row["host"], row["verdict"]) for row in failed] == [("host0", "fail")] * size
    assert all("clock" in row["cause"] and "links" not in row["cause"] for row in failed)
    assert all("--host host0" in row["retest"] for row in failed)  # and not one of its GPUs alone


def test_gpus_are_named_by_number_only_where_cuda_agrees(fake_node):
    node = fake_node("T4", "T4", "T4")
    devices = [gpu(node.gpus[index].uuid, 0, index=index) for index in (1, 0)]
    assert ordinals.by_number(devices)["CUDA_VISIBLE_DEVICES"] == "1,0"
    node.set(cuda_offset=1)
    assert ordinals.by_number(devices) == {}

"""Retries, re-tests, turns and resuming, over real case processes and stand-in GPUs, without Ray."""

import contextlib
import json
import os
import re
import shutil
import signal
import subprocess
from collections import Counter

import psutil
import pytest

import fleetmark
from tests.support import programs
from tests.support.nvidia import PROGRAM, FakeNode
from tests.support.programs import until, write_sweep
from tests.support.sweeps import Gated, program, sweep
from tests.support.without_ray import WithoutRay


@pytest.fixture
def fleet(tmp_path_factory, nvidia_libraries):
    """The same three nodes as the real cluster of this folder."""
    node = FakeNode(tmp_path_factory.mktemp("gpus"), nvidia_libraries, ["T4", "T4", "V100", *["A100"] * 3])
    made = WithoutRay({"t4": "0,1", "mixed": "2,3", "a100": "4,5"}, {"t4": "rented T4"}, **node.environment)
    made.gpus = node.gpus
    return made


@pytest.mark.slow
def test_an_intruder_that_arrives_mid_case_is_caught_waited_out_and_the_case_retried(fleet, tmp_path):
    victim, call = fleet.gpus[3], tmp_path / "come"
    case = program(seconds=3, only=victim.uuid, then=json.dumps({"intruder": str(call)}))
    variables = programs.environment(FAKE_NVIDIA=victim.folder.parent, CUDA_VISIBLE_DEVICES=victim.uuid)
    waiting = f'until [ -e "{call}" ]; do sleep 0.05; done; "$@"; true'
    with subprocess.Popen(["sh", "-c", waiting, "sh", *PROGRAM, "seconds=6"], env=variables) as intruder:
        try:
            rows, _ = sweep(fleet, tmp_path, case)
        finally:
            programs.end_tree(intruder.pid)
    hit = rows[rows["device_id"] == victim.uuid]
    assert hit[["attempt", "attempt_reason", "contention"]].to_numpy().tolist() == [
        [1, "first", "contended"],
        [2, "retry", "clean"],
    ]
    assert "during the measurement: PID" in hit["message"].iloc[0] and len(rows) == 7
    assert not any("contended" in flags for flags in fleetmark.compare(tmp_path / "run")["warnings"])


@pytest.mark.slow
def test_a_contended_case_is_retried_twice(fleet, tmp_path):
    fleet.gpus[0].add_process()
    rows, _ = sweep(fleet, tmp_path, program(), options=["--on-busy", "run"])
    assert rows[rows["device_id"] == fleet.gpus[0].uuid]["attempt"].tolist() == [1, 2, 3]


def test_a_sweep_retests_its_suspect_and_ends_with_a_report(fleet, tmp_path):
    unlucky = f"[ $CUDA_VISIBLE_DEVICES = {fleet.gpus[3].uuid} ] && mkdir {tmp_path}/once && echo speed: 50"
    case = program() | {"command": ["sh", "-c", f"{unlucky} || echo speed: 600"]}
    rows, _ = sweep(fleet, tmp_path, case, options=["--pool", "A100"])
    assert rows.query("attempt == 2")[["attempt_reason", "value"]].values.tolist() == [["retest", 600]]
    assert "Nothing to send back: all 3 devices pass." in (tmp_path / "run" / "report.html").read_text()


def test_a_dry_run_prints_the_plan_and_writes_nothing(fleet, tmp_path):
    plan = json.loads(fleet.fleetmark("run", "spconv", "--dry-run", "--format", "json", cwd=tmp_path).stdout)
    assert sum(row["devices"] for row in plan) == 6 * 8 and not list(tmp_path.iterdir())


def test_a_nodes_gpus_run_in_step_or_one_at_a_time(fleet, tmp_path):
    def stamping(name):
        stamp = f"echo $(date +%s.%N) $CUDA_VISIBLE_DEVICES >> {tmp_path}/{name}"
        return {"name": name, "command": ["sh", "-c", f"{stamp}; sleep 0.5; {stamp}"]}

    def order(name):
        return [line.split()[1] for line in sorted((tmp_path / name).read_text().splitlines())]

    # For as long as this lives, the first GPU is waited for, and its neighbour must wait too.
    with subprocess.Popen(["sleep", "600"]) as competitor:
        fleet.gpus[0].add_process(lives_as=competitor.pid)
        path = write_sweep(tmp_path, stamping("together"), stamping("alone") | {"node_load": "alone"})
        with fleet.running("run", path, "--output", tmp_path / "run", "--pool", "T4") as driver:
            # Two keepers, two servers, and the neighbour's case process.
            until(lambda: len(psutil.Process(driver.pid).children(recursive=True)) == 5)
            assert not (tmp_path / "together").exists()
            competitor.kill()
            competitor.wait()
            assert driver.wait(120) == 0
    together, alone = order("together"), order("alone")
    assert together[0] != together[1] and alone[0] == alone[1] != alone[2] == alone[3]
    rows = fleetmark.load(tmp_path / "run")
    assert rows[["node_load", "node_peers"]].values.tolist() == [["together", 1]] * 2 + [["alone", 0]] * 2


@pytest.mark.slow
def test_busy_lost_and_hanging_gpus_get_rows_the_others_finish_and_a_resume_makes_up(fleet, tmp_path):
    busy, silent, falling = fleet.gpus[0], fleet.gpus[2], fleet.gpus[4]
    busy.add_process()
    silent.set(lost=1)
    first = program("first", seconds=1, only=falling.uuid, then='{"lost": 1}')
    rows, done = sweep(fleet, tmp_path, first, program(), options=["--on-busy", "skip"], expect=1)
    assert Counter(rows["status"]) == {"ok": 6, "busy": 2, "lost": 4}
    assert set(rows[rows["status"] == "ok"]["device_id"]) == {fleet.gpus[n].uuid for n in (1, 3, 5)}
    assert "6 of 12 measurements are missing (4 lost, 2 busy)" in done.stdout

    for gpu in fleet.gpus:
        gpu.reset()
    fleet.fleetmark("run", "--resume", "--output", tmp_path / "run")
    ok = fleetmark.load(tmp_path / "run").query("status == 'ok'")
    assert Counter(ok["device_id"]) == {gpu.uuid: 2 for gpu in fleet.gpus}
    resumed = ok[ok["attempt_reason"] == "resume"]
    assert list(resumed["node_peers"]) == [1] * 6 and not any(
        "light_load" in flags for flags in ok["warnings"]
    )


@pytest.mark.slow
def test_a_requeued_job_measures_its_new_gpus(fleet, tmp_path):
    def job(host, visible, expect):
        nodes = WithoutRay({host: visible}).environment["WITHOUT_RAY"]
        fleet.environment["WITHOUT_RAY"] = nodes
        options = ["--resume", "--replace-absent", "--on-busy", "skip"]
        return sweep(fleet, tmp_path, program(), options=options, expect=expect)

    fleet.gpus[3].add_process()
    job("first", "3", expect=1)
    rows, done = job("second", "4,5", expect=0)
    assert rows[["host", "status"]].values.tolist() == [["first", "busy"], ["second", "ok"]]
    assert "Replacing 1 device" in done.stderr and fleet.gpus[3].uuid in done.stdout
    assert "took its place" in (tmp_path / "run" / "report.html").read_text()


@pytest.mark.slow
def test_an_nvml_call_that_hangs_costs_only_its_device(fleet, tmp_path):
    hanging = program(seconds=1, only=fleet.gpus[0].uuid, then='{"hang": 1}')
    rows, done = sweep(fleet, tmp_path, hanging, expect=1)
    assert Counter(rows["status"]) == {"ok": 5, "lost": 1} and "NVML did not answer" in done.stdout


@contextlib.contextmanager
def small_disk(folder):
    folder.mkdir()
    if subprocess.run(
        ["mount", "-t", "tmpfs", "-o", "size=1m", "none", folder], capture_output=True
    ).returncode:
        pytest.skip("mounting a small disk needs root")
    try:
        yield
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


@pytest.mark.slow
def test_on_a_full_disk_the_sweep_finishes_in_a_spare_folder(fleet, tmp_path):
    gated, disk = Gated(tmp_path, 6), tmp_path / "disk"
    gated.run = disk / "run"
    with small_disk(disk), fleet.running("run", gated.sweep, "--output", gated.run) as driver:
        gated.reached(driver)
        with contextlib.suppress(OSError):
            (disk / "filler").write_bytes(os.urandom(1 << 20))
        gated.open()
        assert driver.wait(120) == 3 and "No space left" in driver.said()
        assert gated.statuses() == {"ok": 6, "not_run": 12}
        spare = re.search(r"saved in (\S+) instead", driver.said())[1]
        assert "No space left" in fleet.fleetmark("run", "--output", disk / "other", expect=3).stderr
        assert Counter(fleetmark.load(gated.run, spare)["status"]) == {"ok": 18}
    shutil.rmtree(spare)


@pytest.mark.slow
def test_a_run_in_progress_is_guarded_and_after_ctrl_c_is_resumed_only_as_it_was(fleet, tmp_path):
    gated = Gated(tmp_path, 6)
    with fleet.running(*gated.arguments) as driver:
        gated.reached(driver)
        assert "already exists" in fleet.fleetmark(*gated.arguments, expect=2).stderr
        assert "another driver" in fleet.fleetmark(*gated.arguments, "--resume", expect=2).stderr
        driver.send_signal(signal.SIGINT)
        assert driver.wait(60) == 130
    gated.open()
    refusal = fleet.fleetmark(*gated.arguments, "--resume", "--set", "retries=1", expect=2).stderr
    assert "retries of first was 2 and is now 1" in refusal
    assert "with 12 to measure" in fleet.fleetmark("run", "--resume", "--output", gated.run).stderr
    gated.check_complete()
    assert Counter(fleetmark.load(gated.run)["attempt_reason"]) == {"first": 6, "resume": 12}

"""What goes wrong in the middle of a sweep, on a real cluster, and what `--resume` makes of it."""

import contextlib
import json
import os
import re
import shutil
import signal
import subprocess
from collections import Counter

import pytest

import fleetmark
from tests.support.programs import alive, until, write_sweep
from tests.support.sweeps import Gated, program, sweep


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "frozen"])
def test_a_lost_actor_takes_its_case_along_and_is_replaced(cluster, tmp_path, number):
    gated = Gated(tmp_path, 6, lost_timeout=5)
    with cluster.running(*gated.arguments) as driver:
        gated.reached(driver)
        actor = cluster.actors()[0]
        family = [actor, *actor.children(recursive=True)]
        actor.send_signal(number)
        until(lambda: gated.statuses()["lost"], 60)
        gated.open()
        assert driver.wait(120) == 0
    until(lambda: not alive(family), 30)
    assert len(family) == 5 and gated.statuses() == {"ok": 18, "lost": 1}
    gated.check_complete()
    assert fleetmark.load(gated.run).query("attempt == 2")[
        ["attempt_reason", "node_peers"]
    ].values.tolist() == [["retry", 1]]


@pytest.mark.parametrize(
    ("number", "code"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)], ids=["Ctrl-C", "killed"]
)
def test_a_driver_that_ends_keeps_its_results_and_is_resumed(cluster, tmp_path, number, code):
    gated = Gated(tmp_path, 6)
    with cluster.running(*gated.arguments) as driver:
        gated.reached(driver)
        family = cluster.working()
        if number == signal.SIGINT:
            assert "already exists" in cluster.fleetmark(*gated.arguments, expect=2).stderr
            assert "another driver" in cluster.fleetmark(*gated.arguments, "--resume", expect=2).stderr
        driver.send_signal(number)
        assert driver.wait(60) == code
        assert number == signal.SIGKILL or "12 of 18 measurements are missing (12 not_run)" in driver.said()
    until(lambda: not alive(family), 60)
    assert gated.statuses() == {"ok": 6, "not_run": 12}
    gated.open()
    if number == signal.SIGINT:
        refusal = cluster.fleetmark(*gated.arguments, "--resume", "--set", "retries=1", expect=2).stderr
        assert "retries of first was 2 and is now 1" in refusal
    assert "with 12 to measure" in cluster.fleetmark("run", "--resume", "--output", gated.run).stderr
    gated.check_complete()
    assert Counter(fleetmark.load(gated.run)["attempt_reason"]) == {"first": 6, "resume": 12}


def test_busy_lost_and_hanging_gpus_get_rows_the_others_finish_and_a_resume_makes_up(cluster, tmp_path):
    busy, silent, falling = cluster.gpus[0], cluster.gpus[2], cluster.gpus[4]
    busy.add_process()
    silent.set(lost=1)
    first = program("first", seconds=1, only=falling.uuid, then='{"lost": 1}')
    rows, done = sweep(cluster, tmp_path, first, program(), options=["--on-busy", "skip"], expect=1)
    assert Counter(rows["status"]) == {"ok": 6, "busy": 2, "lost": 4}
    assert set(rows[rows["status"] == "ok"]["device_id"]) == {cluster.gpus[n].uuid for n in (1, 3, 5)}
    assert "6 of 12 measurements are missing (4 lost, 2 busy)" in done.stdout

    for gpu in cluster.gpus:
        gpu.reset()
    cluster.fleetmark("run", "--resume", "--output", tmp_path / "run")
    ok = fleetmark.load(tmp_path / "run").query("status == 'ok'")
    assert Counter(ok["device_id"]) == {gpu.uuid: 2 for gpu in cluster.gpus}
    assert [list(flags).count("light_load") for flags in ok["warnings"]] == [0] * 6 + [1] * 6


def test_an_nvml_call_that_hangs_costs_only_its_device(cluster, tmp_path):
    hanging = program(seconds=1, only=cluster.gpus[0].uuid, then='{"hang": 1}')
    rows, done = sweep(cluster, tmp_path, hanging, expect=1)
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


def test_on_a_full_disk_the_sweep_finishes_in_a_spare_folder(cluster, tmp_path):
    gated, disk = Gated(tmp_path, 6), tmp_path / "disk"
    gated.run = disk / "run"
    with small_disk(disk), cluster.running("run", gated.sweep, "--output", gated.run) as driver:
        gated.reached(driver)
        with contextlib.suppress(OSError):
            (disk / "filler").write_bytes(os.urandom(1 << 20))
        gated.open()
        assert driver.wait(120) == 3 and "No space left" in driver.said()
        assert gated.statuses() == {"ok": 6, "not_run": 12}
        spare = re.search(r"saved in (\S+) instead", driver.said())[1]
        assert "No space left" in cluster.fleetmark("run", "--output", disk / "other", expect=3).stderr
        assert Counter(fleetmark.load(gated.run, spare)["status"]) == {"ok": 18}
    shutil.rmtree(spare)


def test_no_token_or_variable_reaches_a_result_or_a_log(cluster, tmp_path):
    token, canary = cluster.environment["RAY_AUTH_TOKEN"], cluster.environment["UNLISTED"]
    (tmp_path / "leak.py").write_text(
        "import os\nfrom fleetmark import workload\n@workload\ndef leak(device):\n"
        "    raise ValueError(os.environ['RAY_AUTH_TOKEN'] + os.environ['UNLISTED'])"
    )
    printing = {"name": "printing", "command": ["sh", "-c", "env | grep -e TOKEN -e UNLISTED; exit 1"]}
    path = write_sweep(tmp_path, printing, {"file": "leak.py"})
    done = cluster.fleetmark(
        "run", path, "--output", tmp_path / "run", "--device", "cpu", "--max-per-pool", 1, expect=1
    )
    rows = fleetmark.load(tmp_path / "run")
    everything = (
        done.stdout
        + done.stderr
        + rows.to_json(date_format="iso")
        + json.dumps(json.loads((tmp_path / "run" / "run.json").read_text()))
    )
    assert token not in everything and canary not in everything
    assert "UNLISTED=…" in everything and "$RAY_AUTH_TOKEN$UNLISTED" in everything

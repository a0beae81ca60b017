"""A real Ray cluster: a bare head and three nodes, whose six GPUs Ray finds through the stand-in NVML."""

import json
import subprocess
import sys
from collections import Counter

import pandas as pd
import psutil
import pytest

import fleetmark
from tests.support import programs
from tests.support.nvidia import PROGRAM, FakeNode
from tests.support.programs import FLEETMARK, RAY, Cluster, alive, until, write_sweep

SPEED = {"regex": r"speed: (\d+)", "unit": "GB/s"}


@pytest.fixture(scope="module")
def started(tmp_path_factory, nvidia_libraries):
    folder = tmp_path_factory.mktemp("fleet")
    models = {"t4": ["T4", "T4"], "mixed": ["V100", "A100"], "masked": ["A100", "A100", "A100"]}
    t4, mixed, masked = (FakeNode(folder / name, nvidia_libraries, cards) for name, cards in models.items())
    with Cluster() as cluster:
        cluster.add_head()
        cluster.add_node('--labels={"fleetmark/pool": "rented T4"}', **t4.environment)
        cluster.add_node(**mixed.environment)
        cluster.add_node(**masked.environment, CUDA_VISIBLE_DEVICES=f"{masked.gpus[2].uuid},0")
        cluster.gpus = [*t4.gpus, *mixed.gpus, masked.gpus[0], masked.gpus[2]]
        yield cluster


@pytest.fixture
def cluster(started):
    for gpu in started.gpus:
        gpu.reset()
        gpu.set(done=None)
    return started


def program(name="speed", **options):
    arguments = [f"{key}={value}" for key, value in options.items()]
    return {"name": name, "command": [*PROGRAM, *arguments], "parse": SPEED, "timeout": 120}


def sweep(cluster, folder, *workloads, options=(), expect=0, **settings):
    done = cluster.fleetmark(
        "run",
        write_sweep(folder, *workloads, **settings),
        "--output",
        folder / "run",
        *options,
        expect=expect,
    )
    return fleetmark.load(folder / "run"), done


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


def test_busy_and_lost_gpus_get_rows_and_the_others_finish(cluster, tmp_path):
    busy, lost, falling = cluster.gpus[0], cluster.gpus[2], cluster.gpus[4]
    busy.add_process()
    lost.set(lost=1)
    first = program("first", seconds=1, only=falling.uuid, then='{"lost": 1}')
    rows, _ = sweep(cluster, tmp_path, first, program(), options=["--on-busy", "skip"], expect=1)
    assert Counter(rows["status"]) == {"ok": 6, "busy": 2, "lost": 4}
    assert set(rows[rows["status"] == "ok"]["device_id"]) == {cluster.gpus[n].uuid for n in (1, 3, 5)}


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
    code = (
        f"import ray, sys; ray.init('{cluster.address}')\n"
        "group = ray.util.placement_group([{'GPU': 1}]); group.wait(60); print('held', flush=True); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(
        [sys.executable, "-c", code], env=cluster.environment, text=True, **pipes
    ) as holder:
        assert "held\n" in holder.stdout
        rows, _ = sweep(cluster, tmp_path, program(), reserve_timeout=25, expect=1)
    assert Counter(rows["status"]) == {"ok": 5, "unavailable": 1}


def test_a_killed_actor_takes_its_case_along_and_costs_only_its_device(cluster, tmp_path):
    log = tmp_path / "log"
    path = write_sweep(tmp_path, program(log=log, meet=f"{tmp_path}/gate:7"), program("second"))
    (tmp_path / "gate").mkdir()
    command = [*FLEETMARK, "run", path, "--output", tmp_path / "run", "--address", cluster.address]
    with subprocess.Popen(command, env=cluster.environment) as driver:
        until(lambda: len(list((tmp_path / "gate").iterdir())) == 6)
        ours = psutil.Process().children(recursive=True)
        actor = next(p for p in alive(ours) if p.cmdline()[0].startswith("ray::FleetmarkDevice"))
        family = actor.children(recursive=True)
        actor.kill()
        until(lambda: not alive(family), 20)
        (tmp_path / "gate" / "open").touch()
    assert len(family) == 4 and driver.returncode == 1
    assert Counter(fleetmark.load(tmp_path / "run")["status"]) == {"ok": 10, "lost": 2}


def test_under_ray_job_submit_the_sweep_joins_the_cluster(cluster, tmp_path):
    work = tmp_path / "work"
    (work / "workloads").mkdir(parents=True)
    (work / "workloads" / "__init__.py").write_text("raise SystemExit('the user\\'s folder was imported')")
    write_sweep(work, program())
    job = [*FLEETMARK, "run", "sweep.yaml", "--output", str(tmp_path / "run")]
    submit = [RAY, "job", "submit", "--address", cluster.dashboard, "--working-dir", ".", "--", *job]
    done = subprocess.run(
        submit, cwd=work, env=cluster.environment, capture_output=True, text=True, timeout=300
    )
    assert done.returncode == 0 and "rented T4" in done.stdout, done.stdout + done.stderr
    assert sorted(fleetmark.load(tmp_path / "run")["device_id"]) == sorted(gpu.uuid for gpu in cluster.gpus)


def test_the_cpus_of_nodes_on_one_machine_are_distinct_devices(cluster, tmp_path):
    rows, _ = sweep(
        cluster, tmp_path, {"name": "nap", "command": ["sleep", "0.1"]}, options=["--device", "cpu"]
    )
    assert rows["device_id"].nunique() == 3 and set(rows["status"]) == {"ok"}

"""`ray job submit` and `fleetmark submit`, on a cluster that has only the dependencies."""

import contextlib
import json
import re
import shlex
import shutil
import socket
import subprocess
import threading

import numpy as np
import pytest

import fleetmark as library
from tests.support.programs import (
    FLEETMARK,
    RAY,
    ROOT,
    alive,
    fleetmark,
    free_port,
    running,
    until,
    write_sweep,
)
from tests.support.sweeps import Gated, program

WORKLOAD = """
from pathlib import Path
import numpy as np
from fleetmark import Benchmark, workload
from helpers.reading import total

@workload
def mine(device, scan: Path, extra: Path = "extra.npy"):
    return Benchmark(run=lambda: None, metrics={"total": total(scan) + total(extra)})
"""


def ray_job(cluster, verb, *arguments, **options):
    command = [RAY, "job", verb, "--address", cluster.dashboard, *map(str, arguments)]
    done = subprocess.run(
        command, env=cluster.environment, capture_output=True, text=True, timeout=300, **options
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


class Link:
    """The laptop's connection to the dashboard, which the test can drop."""

    def __init__(self, dashboard):
        self._server, self._target = socket.create_server(("127.0.0.1", 0)), int(dashboard.rpartition(":")[2])
        self.address, self.is_up = f"http://127.0.0.1:{self._server.getsockname()[1]}", True
        threading.Thread(target=self._serve, daemon=True).start()

    def close(self):
        self._server.shutdown(socket.SHUT_RDWR)
        self._server.close()

    def _serve(self):
        with contextlib.suppress(OSError):
            while near := self._server.accept()[0]:
                if not self.is_up:
                    near.close()
                    continue
                far = socket.create_connection(("127.0.0.1", self._target))
                for ends in ((near, far), (far, near)):
                    threading.Thread(target=self._carry, args=ends, daemon=True).start()

    def _carry(self, source, target):
        with contextlib.suppress(OSError), source:
            while data := source.recv(1 << 16):
                target.sendall(data)
            target.shutdown(socket.SHUT_WR)


def test_ray_job_submit_needs_only_the_working_directory(cluster, tmp_path):
    shutil.copytree(ROOT / "fleetmark", tmp_path / "fleetmark", ignore=shutil.ignore_patterns("__pycache__"))
    (tmp_path / "workloads").mkdir()
    (tmp_path / "workloads" / "__init__.py").write_text(
        "raise SystemExit('the user\\'s folder was imported')"
    )
    write_sweep(tmp_path, program())
    log = ray_job(
        cluster,
        "submit",
        "--working-dir",
        ".",
        "--",
        "python",
        "-m",
        "fleetmark",
        "run",
        "sweep.yaml",
        cwd=tmp_path,
    )
    (run,) = (cluster.home / "fleetmark" / "results").iterdir()
    assert "rented T4" in log and f"Results go to {run} on" in log
    assert sorted(library.load(run)["device_id"]) == sorted(gpu.uuid for gpu in cluster.gpus)
    shutil.rmtree(run)


def test_ray_job_stop_keeps_the_results_of_an_installed_fleetmark(cluster, tmp_path):
    gated = Gated(tmp_path, 2)
    installed = [RAY.removesuffix("ray") + "fleetmark", *gated.arguments, "--pool", "T4"]
    ray_job(cluster, "submit", "--no-wait", "--submission-id", "stopped", "--", *installed)
    gated.reached()
    family = cluster.working()
    ray_job(cluster, "stop", "stopped")
    until(lambda: not alive(family), 60)
    assert gated.statuses() == {"ok": 2, "not_run": 4}
    assert "4 of 6 measurements are missing" in fleetmark("compare", gated.run, expect=1).stdout


def test_submit_takes_a_workloads_files_and_a_runtime_env_to_nodes_that_share_no_disk(cluster, tmp_path):
    laptop = tmp_path / "laptop"
    (laptop / "helpers").mkdir(parents=True)
    (laptop / "helpers" / "__init__.py").touch()
    (laptop / "helpers" / "reading.py").write_text(
        "import numpy as np\ndef total(path): return np.load(path).sum()"
    )
    (laptop / "mine.py").write_text(WORKLOAD)
    np.save(laptop / "scan.npy", [1, 2])
    np.save(laptop / "extra.npy", [40])
    (laptop / "tools").mkdir()
    (laptop / "tools" / "bench.sh").write_text("echo speed: $SPEED")
    # The exclusion must spare Fleetmark's own tables.
    (laptop / "env.yaml").write_text("working_dir: tools\nexcludes: ['*.csv']\nenv_vars: {SPEED: '42'}")
    mine, script = {"file": "mine.py", "params": {"scan": "scan.npy"}}, {"command": ["sh", "bench.sh"]}
    sweep = write_sweep(laptop, mine, program() | script, time_budget=0.01, retries=0)
    options = ["--runtime-env", "env.yaml", "--device", "cpu", "--pool", "rented", "--format", "json"]
    command = [*FLEETMARK, "submit", sweep, *options, "--output", tmp_path / "run"]
    with running([*command, "--address", cluster.dashboard], cluster.environment, laptop) as client:
        until(lambda: "Submitted" in client.said() or client.poll() is not None)
        shutil.rmtree(laptop)
        assert client.wait(200) == 0
        assert client.said().count("[2/2]") == 1
        assert cluster.environment["RAY_AUTH_TOKEN"] not in client.said()
    rows = library.load(tmp_path / "run").set_index("workload")
    assert (rows.loc["mine", "metrics"], rows.loc["speed", "value"]) == ({"total": 43}, 42)


def test_the_retest_of_a_submitted_file_runs_as_printed_and_counts_in_the_next_check(cluster, tmp_path):
    broken, runs = tmp_path / "broken", tmp_path / "runs"
    broken.touch()
    case = program() | {"command": ["sh", "-c", f"test ! -e {broken} && echo speed: 5"]}
    write_sweep(tmp_path, case, retries=0)
    options = ["--pool", "T4", "--address", cluster.dashboard, "--output", "runs/first"]
    fleetmark("submit", "sweep.yaml", *options, cwd=tmp_path, env=cluster.environment, expect=1)
    broken.unlink()

    commands = set(library.check(runs)["retest"].dropna())
    assert commands
    for command in commands:
        fleetmark(*shlex.split(command)[1:], cwd=runs, env=cluster.environment)
    assert library.check(runs).attrs["exit_code"] == 0


def test_submit_outlives_a_dropped_connection_and_is_attached_to_again(cluster, tmp_path):
    gated, copy = Gated(tmp_path, 2), tmp_path / "copy"
    arguments = ("submit", gated.sweep, "--remote-output", gated.run, "--output", copy, "--reconnect", 5)
    with (
        contextlib.closing(Link(cluster.dashboard)) as link,
        cluster.running(*arguments, "--pool", "T4", address=link.address) as client,
    ):
        gated.reached()
        link.is_up = False
        until(lambda: "Lost the connection" in client.said())
        link.is_up = True
        until(lambda: "Connected again" in client.said())
        link.is_up = False
        assert client.wait(60) == 3
        job = re.search(r"unaffected.*--attach (\S+)", client.said())[1]
    gated.open()
    attach = ("submit", "--attach", job, "--output", copy, "--address", cluster.dashboard, "--format", "json")
    done = fleetmark(*attach, env=cluster.environment)
    assert sum(row["devices"] for row in json.loads(done.stdout)) == 6 and "[6/6]" in done.stderr
    assert {path.name: path.read_bytes() for path in copy.iterdir()} == {
        path.name: path.read_bytes() for path in gated.run.iterdir()
    }


@pytest.mark.parametrize("command", ["submit", "devices"])
def test_a_runtime_env_that_cannot_be_set_up_is_a_sentence(cluster, tmp_path, command):
    (tmp_path / "env.yaml").write_text(f"py_modules: ['file://{tmp_path}/absent.zip']")
    options = ["--runtime-env", "env.yaml", "--address", cluster.dashboard]
    done = fleetmark(command, *options, env=cluster.environment, cwd=tmp_path, expect=3)
    assert "could not be set up" in done.stderr and "absent.zip" in done.stderr.splitlines()[-1]


@pytest.mark.parametrize(
    ("options", "variables", "code", "words"),
    [
        ([], {"RAY_AUTH_TOKEN": "0" * 64}, 3, "needs its authentication token"),
        (["--attach", "absent"], {}, 2, "has no job"),
        (["--pool", "H100"], {}, 2, "--pool H100 fits no device"),
        (["--address", f"http://127.0.0.1:{free_port()}"], {}, 3, "Nothing answers"),
    ],
    ids=["token", "job", "pool", "address"],
)
def test_what_submit_cannot_do_is_a_sentence(cluster, tmp_path, options, variables, code, words):
    env = cluster.environment | variables
    done = fleetmark("submit", "--address", cluster.dashboard, *options, env=env, cwd=tmp_path, expect=code)
    assert words in done.stderr and not list(tmp_path.iterdir())

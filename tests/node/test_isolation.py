import dataclasses
import os
import pickle
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from fleetmark.orchestrator.model.case import Command, Limits
from fleetmark.orchestrator.node.hardware import host
from fleetmark.orchestrator.node.process import supervisor
from fleetmark.orchestrator.node.process.launcher import Launcher
from fleetmark.orchestrator.node.runner import DeviceRunner, Settings
from fleetmark.workloads import host_memory
from tests.support import runs
from tests.support.programs import ROOT, alive, until

pytestmark = pytest.mark.slow

FILE = ROOT / "tests" / "support" / "faulty_workloads.py"
QUICK = Limits(time_budget=0.05, timeout=60)


@pytest.fixture(scope="module")
def prepared():
    cases, files = runs.expand(workloads=[str(FILE)])
    return {case.workload: dataclasses.replace(case, limits=QUICK) for case in cases}, files


@pytest.fixture(scope="module")
def run(prepared):
    cases, files = prepared
    runner = DeviceRunner(runs.CPU, Settings(preload=cases["faulty"].preload), files)

    def run(workload="faulty", limits=QUICK, **params):
        return runner.run(dataclasses.replace(cases[workload], params=params, limits=limits)).measurements[0]

    yield run
    runner.close()


@pytest.mark.parametrize(
    ("fault", "status", "words"),
    [
        ("segfault", "crashed", "SIGSEGV"),
        ("abort", "crashed", "SIGABRT"),
        ("exit", "crashed", "exited with status 0"),
        ("kill_group", "crashed", "SIGKILL"),
        ("kill_server", "crashed", "lost its server"),
        ("sys_exit", "error", "SystemExit"),
        ("exception", "error", "ZeroDivisionError: division by zero (faulty_workloads.py, line"),
        ("read_stdin", "error", "EOFError"),
        ("oom", "oom", "allocate"),
        ("flood", "error", "printed more than"),
        ("unsupported", "unsupported", "No such unit."),
    ],
)
def test_a_fault_costs_one_row(run, fault, status, words):
    row = run(fault=fault)
    assert row.status == status and words in row.message and row.value is None
    assert run(fault="none").status == "ok"


def test_a_hang_is_killed(run):
    assert run(fault="hang", limits=Limits(timeout=0.5)).status == "timeout"
    assert run(fault="none").status == "ok"


def test_a_case_that_fills_the_host_is_stopped_before_ray_would_kill_the_actor(monkeypatch):
    monkeypatch.setattr(host, "memory", lambda: (1 << 25, 1 << 34))
    monkeypatch.setattr(supervisor, "MIN_CULPRIT_BYTES", 100 << 20)
    hog = (sys.executable, "-c", "import time; kept = b'x' * (110 << 20); time.sleep(600)")
    runner = DeviceRunner(runs.CPU, Settings(), {})
    row = runner.run(runs.case(command=Command(argv=hog), limits=QUICK)).measurements[0]
    runner.close()
    assert row.status == "oom"


def test_a_containers_file_cache_counts_as_available(tmp_path, monkeypatch):
    monkeypatch.setattr(host_memory, "CGROUP", tmp_path)
    for name, text in (("max", "1000"), ("current", "990"), ("stat", "inactive_file 100\nactive_file 500")):
        (tmp_path / f"memory.{name}").write_text(text)
    assert host.memory() == (610, 1000)


@pytest.mark.parametrize("noise", ["chatter", "thread"])
def test_output_and_leftover_threads_do_no_harm(run, noise):
    assert run(fault=noise).status == "ok"


def test_each_case_is_a_fresh_fork(run):
    first, second = run(fault="none"), run(fault="none")
    assert first.metrics["pid"] != second.metrics["pid"]
    assert first.isolation == "fork"


def test_a_child_that_left_the_session_ends_with_its_case(run, tmp_path):
    assert run("escaping", note=str(tmp_path / "pids")).status == "ok"
    assert not psutil.pid_exists(int((tmp_path / "pids").read_text().split()[-1]))


@pytest.mark.parametrize("victim", ["actor", "keeper", "server"])
def test_nothing_outlives_a_killed_owner(prepared, tmp_path, victim):
    cases, files = prepared
    note = tmp_path / "pids"
    case = dataclasses.replace(cases["escaping"], params={"note": str(note), "stay": True})
    code = (
        "import pickle, sys; from fleetmark.orchestrator.node.runner import *; "
        "device, files, case = pickle.load(sys.stdin.buffer); "
        "DeviceRunner(device, Settings(), files).run(case)"
    )
    temporary = tmp_path / "tmp"
    temporary.mkdir()
    variables = os.environ | {"TMPDIR": str(temporary)}
    with subprocess.Popen([sys.executable, "-c", code], stdin=subprocess.PIPE, env=variables) as actor:
        actor.stdin.write(pickle.dumps((runs.CPU, files, case)))
        actor.stdin.close()
        until(lambda: note.exists() and note.read_text())
        server = psutil.Process(int(note.read_text().split()[0]))
        family = psutil.Process(actor.pid).children(recursive=True)
        assert len(family) == 4
        {"actor": actor, "keeper": server.parent(), "server": server}[victim].kill()
        until(lambda: not alive(family), 20)
    assert not list(temporary.glob("fleetmark-*"))


@pytest.mark.parametrize(
    "source",
    ["import ctypes; cuda = ctypes.CDLL('libcuda.so.1'); cuda.cuInit(0)", "import os; os.abort()"],
    ids=["initialises CUDA", "crashes"],
)
def test_an_import_that_spoils_the_server_means_spawning(fake_node, tmp_path, monkeypatch, source):
    fake_node("T4")
    Path(tmp_path, "spoiler.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    (case,), _ = runs.expand(workloads=["memory_test:mib=1"], overrides=["time_budget=0.05"])
    runner = DeviceRunner(runs.CPU, Settings(preload=("spoiler",)), {})
    row = runner.run(case).measurements[0]
    runner.close()
    assert (row.status, row.isolation) == ("ok", "spawn")


def test_a_loaded_but_uninitialised_cuda_library_still_allows_forking(fake_node, tmp_path, monkeypatch):
    fake_node("T4")
    Path(tmp_path, "loader.py").write_text("import ctypes; cuda = ctypes.CDLL('libcuda.so.1')")
    monkeypatch.syspath_prepend(tmp_path)
    launcher = Launcher(os.environ, {}, ["loader"])
    launcher.ensure_server()
    launcher.close()
    assert launcher.method == "fork"

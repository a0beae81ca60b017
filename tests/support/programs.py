"""Runs Fleetmark's commands and Ray's as a user would."""

import contextlib
import io
import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
import pytest

ROOT = Path(__file__).parents[2]
FLEETMARK = [sys.executable, "-m", "fleetmark"]
RAY = str(Path(sys.executable).with_name("ray"))
SCAN = ROOT.parent / "shared" / "data" / "lidar-scan.npz"
# These start no Ray and leave no state behind, so they can spare the two seconds of a new Python.
IN_PROCESS = (
    *("check", "compare", "cost", "diff", "history", "import", "layers", "rank", "report", "workloads"),
    *("--help", "--version"),
)
# Nodes that share a machine differ by chance, so a run of them may fail one as slow.
ANY_VERDICT = (0, 1)
needs_scan = pytest.mark.skipif(not SCAN.exists(), reason="spconv's scan is not in ../shared/data")


def environment(**changes):
    """With no cluster to join by accident, and unless the test says otherwise, no GPU."""
    kept = {k: v for k, v in os.environ.items() if not k.startswith("RAY_") and k != "OMP_NUM_THREADS"}
    kept["PYTHONPATH"] = os.pathsep.join(filter(None, [str(ROOT), kept.get("PYTHONPATH")]))
    merged = kept | {"CUDA_VISIBLE_DEVICES": None if "FAKE_NVIDIA" in changes else ""} | changes
    return {name: str(value) for name, value in merged.items() if value is not None}


def fleetmark(*arguments, cwd=None, env=None, expect=0, program=FLEETMARK):
    arguments = list(map(str, arguments))
    if arguments[0] in IN_PROCESS and env is None:
        done = _call_main(arguments, cwd)
    else:
        command, env = [*program, *arguments], env or environment()
        done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True, timeout=1500)
    assert done.returncode in (expect if isinstance(expect, tuple) else [expect]), done.stdout + done.stderr
    assert "Traceback" not in done.stderr, done.stderr
    return done


def _call_main(arguments, cwd):
    from fleetmark.orchestrator import cli

    with (
        pytest.MonkeyPatch.context() as patch,
        contextlib.redirect_stdout(io.StringIO()) as stdout,
        contextlib.redirect_stderr(io.StringIO()) as stderr,
        pytest.raises(SystemExit) as end,
    ):
        patch.setattr(sys, "argv", ["fleetmark", *arguments])
        patch.chdir(cwd or os.getcwd())
        cli.main()
    return subprocess.CompletedProcess(arguments, end.value.code, stdout.getvalue(), stderr.getvalue())


@contextlib.contextmanager
def running(command, env, cwd=None):
    """A command in the background. Its output, both streams, is `.said()`."""
    with tempfile.NamedTemporaryFile() as log:
        process = subprocess.Popen(list(map(str, command)), env=env, cwd=cwd, stdout=log, stderr=log)
        process.said = Path(log.name).read_text
        try:
            yield process
            assert "Traceback" not in process.said(), process.said()
        except BaseException:
            print(process.said(), file=sys.stderr)
            raise
        finally:
            end_tree(process.pid)
            process.wait()


def write_sweep(folder, *workloads, **settings):
    path = folder / "sweep.yaml"
    path.write_text(json.dumps({"workloads": workloads, **settings}, default=str))
    return path


def until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.05)
    return result


def alive(processes):
    living = []
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                living.append(process)
    return living


def end_tree(pid):
    with contextlib.suppress(psutil.NoSuchProcess):
        top = psutil.Process(pid)
        for process in [top, *top.children(recursive=True)]:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]

"""Runs Fleetmark and Ray as a user would: as programs."""

import contextlib
import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
import pytest

from fleetmark.orchestrator.fleet.connection import private_environment

ROOT = Path(__file__).parents[2]
FLEETMARK = [sys.executable, "-m", "fleetmark"]
RAY = str(Path(sys.executable).with_name("ray"))
SCAN = ROOT.parent / "shared" / "data" / "lidar-scan.npz"
needs_scan = pytest.mark.skipif(not SCAN.exists(), reason="spconv's scan is not in ../shared/data")


def environment(**changes):
    """With no cluster to join by accident, and unless the test says otherwise, no GPU."""
    kept = {k: v for k, v in os.environ.items() if not k.startswith("RAY_") and k != "OMP_NUM_THREADS"}
    kept["PYTHONPATH"] = os.pathsep.join(filter(None, [str(ROOT), kept.get("PYTHONPATH")]))
    merged = kept | {"CUDA_VISIBLE_DEVICES": None if "FAKE_NVIDIA" in changes else ""} | changes
    return {name: str(value) for name, value in merged.items() if value is not None}


def fleetmark(*arguments, cwd=None, env=None, expect=0):
    done = subprocess.run(
        [*FLEETMARK, *map(str, arguments)],
        cwd=cwd,
        env=env or environment(),
        capture_output=True,
        text=True,
        timeout=1500,
    )
    assert done.returncode == expect, done.stdout + done.stderr
    assert "Traceback" not in done.stderr, done.stderr
    return done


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


class Cluster:
    """Real Ray nodes on loopback, each with its own environment. The head has no CPU and no GPU to give."""

    def __init__(self):
        self.home = Path(tempfile.mkdtemp(prefix="ray-", dir="/tmp"))
        self.address, self.dashboard = f"127.0.0.1:{free_port()}", f"http://127.0.0.1:{free_port()}"
        # Any head but a bare ray.init() sends one usage report even when they are off.
        nowhere = {"RAY_USAGE_STATS_REPORT_URL": f"http://127.0.0.1:{free_port()}"}
        self._shared = private_environment(self.home) | nowhere | {"RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0"}
        self.environment = environment(**self._shared)
        self._nodes = []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for node in self._nodes:
            end_tree(node.pid)
            node.wait()
        shutil.rmtree(self.home, ignore_errors=True)

    def add_head(self):
        ports = [f"--port={self.address.split(':')[1]}", f"--dashboard-port={self.dashboard.split(':')[2]}"]
        self._start(
            "--head",
            *ports,
            "--num-cpus=0",
            f"--temp-dir={self.home}",
            f"--ray-client-server-port={free_port()}",
        )

    def add_node(self, *options, **variables):
        # `ray start` won't join a cluster in loopback mode, and would swap 127.0.0.1 for the LAN address.
        place = [f"--address={self.address}", f"--node-ip-address=127.0.0.{len(self._nodes) + 1}"]
        return self._start(*place, "--num-cpus=1", *options, RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=1, **variables)

    def _start(self, *options, **variables):
        log = self.home / f"node-{len(self._nodes)}.log"
        common = ["--block", "--object-store-memory=80000000", "--min-worker-port=0", "--max-worker-port=0"]
        common.append(f"--dashboard-agent-listen-port={free_port()}")
        with log.open("w") as output:
            node = subprocess.Popen(
                [RAY, "start", *common, *options],
                env=environment(**self._shared | variables, PYTHONUNBUFFERED=1),
                cwd=self.home,
                stdout=output,
                stderr=output,
            )
        self._nodes.append(node)
        until(lambda: "Ray runtime started" in log.read_text() or node.poll() is not None)
        assert node.poll() is None, log.read_text()
        return node

    def fleetmark(self, *arguments, **options):
        return fleetmark(*arguments, "--address", self.address, env=self.environment, **options)

"""Real Ray clusters whose nodes have Fleetmark's dependencies, but not Fleetmark."""

import contextlib
import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import venv
from pathlib import Path

import psutil

from fleetmark.orchestrator.ray_backend.connection import START_ATTEMPTS, private_environment
from tests.support import site
from tests.support.programs import (
    FLEETMARK,
    alive,
    end_tree,
    environment,
    fleetmark,
    free_port,
    running,
    until,
)


def bare_python(folder, *without):
    """A virtual environment of links to our own packages, except those whose names hold these words."""
    venv.create(folder, symlinks=True)
    packages = next(folder.glob("lib/*/site-packages"))
    for entry in Path(sysconfig.get_path("purelib")).iterdir():
        if not any(word in entry.name.lower() for word in ("fleetmark", *without)):
            (packages / entry.name).symlink_to(entry)
    return folder / "bin"


class Cluster:
    """Each node has its own environment. The head has no torch, and no CPU or GPU to give."""

    def __init__(self, head_ip="127.0.0.1", **variables):
        self.home, self._head_ip = Path(tempfile.mkdtemp(prefix="ray-", dir="/tmp")), head_ip
        self.address, self.dashboard = f"{head_ip}:{free_port()}", f"http://127.0.0.1:{free_port()}"
        # Any head but a bare ray.init() sends one usage report even when they are off.
        nowhere = {"RAY_USAGE_STATS_REPORT_URL": f"http://127.0.0.1:{free_port()}"}
        self._shared = private_environment(self.home) | nowhere | {"RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0"}
        self._shared |= {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": int(head_ip != "127.0.0.1")} | variables
        self.environment = environment(**self._shared)
        self._bins = {"head": bare_python(self.home / "h", "torch"), "node": bare_python(self.home / "n")}
        self._nodes = []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for node in self._nodes:
            end_tree(node.pid)
            node.wait()
        shutil.rmtree(self.home, ignore_errors=True)

    def add_head(self, *options):
        ports = [f"--port={self.address.split(':')[1]}", f"--dashboard-port={self.dashboard.split(':')[2]}"]
        place = [f"--temp-dir={self.home}", f"--node-ip-address={self._head_ip}"]
        self._start("head", ["--head", *ports, *place, "--num-cpus=0", *options])

    def add_node(self, *options, ip=None, under=(), **variables):
        # `ray start` won't join a cluster in loopback mode, and would swap 127.0.0.1 for the LAN address.
        place = [f"--address={self.address}", f"--node-ip-address={ip or f'127.0.0.{len(self._nodes) + 1}'}"]
        variables |= {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": 1}
        return self._start("node", [*place, "--num-cpus=1", *options], under, **variables)

    def _start(self, kind, options, under=(), **variables):
        log, programs = self.home / f"node-{len(self._nodes)}.log", self._bins[kind]
        common = ["--block", "--object-store-memory=80000000", "--min-worker-port=0", "--max-worker-port=0"]
        common += [f"--dashboard-agent-listen-port={free_port()}", "--include-log-monitor=false"]
        variables |= {"PATH": f"{programs}:{os.environ['PATH']}", "PYTHONUNBUFFERED": 1}
        variables.setdefault("PYTHONPATH", site.FOLDER)
        # Nodes of one machine would unpack a job's files into one folder, and delete each other's.
        # No test uses Ray Client, whose server takes two seconds to start.
        start = (
            "import ray._private.parameter as p, ray.scripts.scripts as s; made = p.RayParams.__init__; "
            f"own = dict(runtime_env_dir_name='runtime_resources{len(self._nodes) or ''}'); "
            "own['ray_client_server_port'] = None; "
            "p.RayParams.__init__ = lambda *a, **k: made(*a, **k | own); s.main()"
        )
        command = [*under, programs / "python", "-c", start, "start", *common, *options]
        for _ in range(START_ATTEMPTS):
            node = self._launch(command, log, variables)
            if node.poll() is None or "timed out during startup" not in log.read_text():
                break
            self._nodes.remove(node)
        assert node.poll() is None, log.read_text()
        return node

    def _launch(self, command, log, variables):
        with log.open("w") as output:
            node = subprocess.Popen(
                command,
                env=environment(**self._shared | variables),
                cwd=self.home,
                stdout=output,
                stderr=output,
                start_new_session=True,  # see pytest_configure
            )
        self._nodes.append(node)
        until(lambda: "Ray runtime started" in log.read_text() or node.poll() is not None)
        return node

    def fleetmark(self, *arguments, **options):
        return fleetmark(*arguments, "--address", self.address, env=self.environment, **options)

    def running(self, *arguments, address=None):
        return running(
            [*FLEETMARK, *arguments, "--address", address or self.address], self.environment, self.home
        )

    def holding(self, python):
        """Another Ray job, which runs this code and then stays until its input is closed."""
        code = f"import ray, sys; ray.init('{self.address}')\n{python}\n"
        code += "print('ready', flush=True); sys.stdin.read()"
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        job = subprocess.Popen([sys.executable, "-c", code], env=self.environment, text=True, **pipes)
        assert "ready\n" in job.stdout
        return job

    def actors(self):
        found = []
        for process in alive(p for node in alive_nodes(self._nodes) for p in node.children(recursive=True)):
            with contextlib.suppress(psutil.Error):
                found += [process] * " ".join(process.cmdline()).startswith("ray::FleetmarkDevice")
        return found

    def working(self):
        """The actors and all that is under them."""
        return [process for actor in self.actors() for process in (actor, *actor.children(recursive=True))]


def alive_nodes(nodes):
    return [psutil.Process(node.pid) for node in nodes if node.poll() is None]

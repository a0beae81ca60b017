"""Starts the user's server on a free port, keeps its output, and explains how it ended."""

import contextlib
import ipaddress
import itertools
import os
import random
import re
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Iterator, Mapping, Sequence

import psutil

from fleetmark.orchestrator.model import masking
from fleetmark.orchestrator.model.measurement import Measurement, failure
from fleetmark.orchestrator.model.status import Status
from fleetmark.orchestrator.node.hardware import host
from fleetmark.orchestrator.node.process import lifetime
from fleetmark.orchestrator.node.process.endings import describe_exit, last_output
from fleetmark.workloads.api import CannotRun

LOOPBACK = "127.0.0.1"
# Above Ray's ports and below the kernel's own, so that nothing takes one while a server loads its model.
# SGLang takes its own from 22000 up.
PORTS = range(20_000, 22_000)
# With these, TensorRT-LLM's MPI takes itself for a step of the Slurm job, and fails to start its workers.
LAUNCHER_PREFIXES = ("SLURM_", "PMIX_")
KEPT_BYTES = 256 << 10  # vLLM prints several tracebacks after the one that names the cause
STOP_SECONDS = 5  # for the server to remove its shared memory, before it is killed
LAST_OUTPUT_SECONDS = 0.5  # for what a server printed as it died to come through the pipe
MAX_CAUSE_CHARACTERS = 200
OUT_OF_MEMORY = re.compile(
    r"out of memory|OutOfMemoryError|\bMemoryError|bad_alloc|can(no|')t allocate memory"  # torch, Python, C++
    r"|No available memory for the cache|larger than the available KV cache"  # vLLM
    r"|Not enough (GPU )?memory|leave no GPU memory"  # SGLang
    r"|failed to allocate .*buffer",  # llama.cpp
    re.IGNORECASE,
)
# A warning may speak of running out of memory, and only give advice.
HARMLESS_LINE = re.compile(r"\b(INFO|WARN|WARNING|DEBUG)\b")


class ServerFailed(Exception):
    """The server can't go on. `outcome` is what each of its remaining loads gets."""

    def __init__(self, outcome: Measurement) -> None:
        super().__init__(outcome.message)
        self.outcome = outcome


@contextlib.contextmanager
def reserved_port() -> Iterator[int]:
    """Choose a free TCP port, which no other case on this node will choose until the block ends.

    The server must bind the port itself, so the UDP port of the same number is held as the lock.
    """
    for port in random.SystemRandom().sample(PORTS, len(PORTS)):
        with socket.socket(type=socket.SOCK_DGRAM) as lock:
            try:
                lock.bind((LOOPBACK, port))
                with socket.socket() as trial:
                    trial.bind((LOOPBACK, port))
            except OSError:
                continue
            yield port
            return
    raise CannotRun(f"No port from {PORTS[0]} to {PORTS[-1]} can be opened on {LOOPBACK}.")


def on_loopback(argv: Sequence[str]) -> list[str]:
    """Add `--host` to a vLLM command that lacks it. Of the usual engines, only vLLM listens everywhere."""
    is_vllm = any(
        (os.path.basename(word), following) == ("vllm", "serve") or following.startswith("vllm.entrypoints.")
        for word, following in itertools.pairwise(argv)
    )
    if is_vllm and not any(word.partition("=")[0] == "--host" for word in argv):
        return [*argv, "--host", LOOPBACK]
    return list(argv)


class ServerProcess:
    """A running server. Whatever outlives `stop` is killed when the case process ends."""

    def __init__(self, argv: Sequence[str], cwd: str | None, variables: Mapping[str, str]) -> None:
        self._oom_kills_before = host.oom_kills()
        self._output = b""
        inherited = {
            name: text for name, text in os.environ.items() if not name.startswith(LAUNCHER_PREFIXES)
        }
        try:
            self._process = subprocess.Popen(
                argv,
                cwd=cwd if cwd and os.path.isdir(cwd) else None,
                # Unbuffered, so that a Python server's last output survives a crash.
                env={**inherited, "PYTHONUNBUFFERED": "1", **variables},
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                start_new_session=True,  # some servers stop their workers by signalling their whole group
            )
        except OSError as error:
            raise CannotRun(f"Can't run {argv[0]!r} on this node: {error.strerror}.") from error
        self._reader = threading.Thread(target=self._copy_output, daemon=True)
        self._reader.start()

    def check(self, wait_seconds: float = 0.0) -> None:
        """Raise `ServerFailed` if the server has ended, or does so within this time."""
        try:
            code = self._process.wait(wait_seconds)
        except subprocess.TimeoutExpired:
            return
        self._reader.join(LAST_OUTPUT_SECONDS)
        status = Status.CRASHED if code < 0 else Status.ERROR
        if code == -signal.SIGKILL and host.oom_kills() > self._oom_kills_before:
            status = Status.OOM
        raise ServerFailed(self.failure(status, f"The server {describe_exit(code)}."))

    def failure(self, status: Status, why: str) -> Measurement:
        """Make a failure that quotes the server's last output. It is `oom` if the server has said so."""
        tail = last_output(self._output)
        lines = masking.output(self._output.decode(errors="replace")).splitlines()
        causes = [line for line in lines if OUT_OF_MEMORY.search(line) and not HARMLESS_LINE.search(line)]
        if causes and not OUT_OF_MEMORY.search(tail):
            printable = "".join(filter(str.isprintable, causes[0]))
            why += f" It had printed: {printable.strip()[:MAX_CAUSE_CHARACTERS].rstrip('.')}."
        return failure(Status.OOM if causes or OUT_OF_MEMORY.search(why) else status, why + tail)

    def stop(self) -> None:
        """Ask the server to end, and wait a moment for it."""
        self._process.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(STOP_SECONDS)

    def _copy_output(self) -> None:
        """Keep the end of the output, and pass it on to the actor, which quotes it if it kills the case."""
        assert self._process.stdout
        while data := os.read(self._process.stdout.fileno(), 1 << 16):
            self._output = (self._output + data)[-KEPT_BYTES:]
            sys.stdout.buffer.write(data)
            sys.stdout.buffer.flush()


def exposed_address(port: int) -> str | None:
    """Return an address other than loopback on which the server listens, if there is one.

    Raises `CannotRun` if the port is not the case's own, since that server's device is unknown.
    """
    # The parent adopts what the server's first process leaves behind.
    own_pids = {process.pid for process in lifetime.descendants(psutil.Process(os.getppid()))}
    listeners = [
        (connection.laddr.ip, connection.pid)
        for connection in psutil.net_connections("tcp")
        if connection.status == psutil.CONN_LISTEN and connection.laddr and connection.laddr.port == port
    ]
    if listeners and not any(pid in own_pids for _, pid in listeners):
        raise CannotRun(
            f"Port {port} is served by a process that the command did not start, as with `docker run`. "
            "Fleetmark can neither keep that to the device nor end it."
        )
    return next((ip for ip, _ in listeners if not ipaddress.ip_address(ip).is_loopback), None)

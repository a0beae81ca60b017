"""Workloads that misbehave in every way that a case can."""

import ctypes
import os
import signal
import subprocess
import sys
import threading
import time

import torch

from fleetmark import Benchmark, Unsupported, workload


def flood():
    while True:
        os.write(1, b"x" * 65536)


def exhaust():
    torch.empty(1 << 50)


def unsupported():
    raise Unsupported("No such unit.")


FAULTS = {
    "segfault": lambda: ctypes.string_at(0),
    "abort": os.abort,
    "exit": lambda: os._exit(0),
    "sys_exit": lambda: sys.exit(3),
    "kill_group": lambda: os.killpg(0, signal.SIGKILL),
    "kill_server": lambda: (os.kill(os.getppid(), signal.SIGKILL), time.sleep(60)),
    "exception": lambda: 1 / 0,
    "hang": lambda: (signal.signal(signal.SIGTERM, signal.SIG_IGN), time.sleep(600)),
    "read_stdin": input,
    "oom": exhaust,
    "flood": flood,
    "unsupported": unsupported,
    "chatter": lambda: os.write(1, b'{"status": "error"}\xff\x00\n' * 100_000),
    "thread": lambda: threading.Thread(target=time.sleep, args=[600]).start(),
    "none": lambda: None,
}


@workload(axes={"fault": ["none"]})
def faulty(device, fault):
    FAULTS[fault]()
    x = torch.randn(64)
    return Benchmark(run=lambda: x + 1, expected=lambda: x.double() + 1, metrics={"pid": os.getpid()})


@workload
def escaping(device, note: str = "", stay: bool = False):
    child = subprocess.Popen(["sleep", "600"], start_new_session=True)
    with open(note, "w") as file:
        file.write(f"{os.getppid()} {os.getpid()} {child.pid}\n")
    return Benchmark(run=lambda: time.sleep(600 * stay))

import json
import subprocess
import sys
import tempfile
import time
import timeit
from pathlib import Path

import numpy as np

import fleetmark
from tests.support import programs


def seconds(command, **variables):
    started = time.perf_counter()
    subprocess.run(command, check=True, capture_output=True, env=programs.environment(**variables))
    return time.perf_counter() - started


def sweep(*workloads, **settings):
    """The rows of a real run on this machine's CPU."""
    with tempfile.TemporaryDirectory() as folder:
        path = programs.write_sweep(Path(folder), *workloads, **settings)
        programs.fleetmark("run", path, "--output", Path(folder, "run"))
        return fleetmark.load(Path(folder, "run"))


def torchrun(script, *arguments):
    """Runs a script of this folder as two ranks on loopback, and returns the JSON that it prints last."""
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    command += [
        f"--master-port={programs.free_port()}",
        Path(__file__).with_name(script),
        *map(str, arguments),
    ]
    variables = programs.environment(GLOO_SOCKET_IFNAME="lo")
    done = subprocess.run(command, env=variables, capture_output=True, check=True)
    return json.loads(done.stdout.splitlines()[-1])


def verdict(what, figure, target, met):
    print(f"{what}: {figure} (target: {target}) {'met' if met else 'MISSED'}", flush=True)


def side_by_side(*calls, rounds=15, least=0.002):
    """Seconds per call of each, a row per round. They take turns, so that the machine's drift hits all."""
    numbers = [max(1, round(least / min(timeit.repeat(call, number=1, repeat=2)))) for call in calls]
    return np.array(
        [[timeit.timeit(c, number=n) / n for c, n in zip(calls, numbers, strict=True)] for _ in range(rounds)]
    )


def speedup(times, of=0, over=1):
    return float(np.median(times[:, over] / times[:, of]))

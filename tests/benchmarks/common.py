import subprocess
import tempfile
import time
from pathlib import Path

import fleetmark
from tests.support import programs


def seconds(command, **options):
    started = time.perf_counter()
    subprocess.run(command, check=True, capture_output=True, env=programs.environment(), **options)
    return time.perf_counter() - started


def sweep(*workloads, **settings):
    """The rows of a real run on this machine's CPU."""
    with tempfile.TemporaryDirectory() as folder:
        path = programs.write_sweep(Path(folder), *workloads, **settings)
        programs.fleetmark("run", path, "--output", Path(folder, "run"))
        return fleetmark.load(Path(folder, "run"))


def verdict(what, figure, target, met):
    print(f"{what}: {figure} (target: {target}) {'met' if met else 'MISSED'}", flush=True)

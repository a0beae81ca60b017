"""50 seeded SIGKILLs of the driver on a real cluster, each followed by --resume."""

import random
import re
import tempfile
import time
from pathlib import Path

import fleetmark
from tests.benchmarks.common import verdict
from tests.support import nvidia
from tests.support.cluster import Cluster
from tests.support.programs import until, write_sweep

KILLS, CASES, DEVICES = 50, 40, 3
KEY = ["device_id", "case", "attempt", "started_at"]


def saved(run):
    rows = fleetmark.load(run).query("status == 'ok'") if (run / "run.json").exists() else None
    return [] if rows is None else list(rows[KEY].itertuples(index=False, name=None))


def killed(cluster, arguments, draw):
    """Kills a driver as it starts, measures or compacts. Returns what it had announced a second before."""
    moment, heard = draw.choices(["start", "middle", "end"], [1, 8, 1])[0], {}

    def listen():
        for line in re.findall(r"\] \S+ (\S+) (\S+): \d", driver.said()):
            heard.setdefault(line, time.monotonic())
        return driver.poll() is not None

    with cluster.running(*arguments) as driver:
        cue = {"start": "Results go", "middle": r"\[1/", "end": r"\[(\d+)/\1\]"}[moment]
        until(lambda: listen() or re.search(cue, driver.said()))
        deadline = time.monotonic() + draw.uniform(0, 3 if moment == "middle" else 0.1)
        until(lambda: listen() or time.monotonic() > deadline)
        was_alive, now = driver.poll() is None, time.monotonic()
        driver.kill()
    return was_alive, {line for line, at in heard.items() if at < now - 1}


def main():
    draw, kills, runs, lost, doubled = random.Random(0), 0, 0, 0, 0
    with tempfile.TemporaryDirectory() as name, Cluster() as cluster:
        folder = Path(name)
        cluster.add_head("--include-dashboard=false")
        libraries = nvidia.build(folder)
        for number, cards in enumerate((["T4", "T4"], ["A100"])):
            cluster.add_node(**nvidia.FakeNode(folder / f"node{number}", libraries, cards).environment)
        sweep = write_sweep(folder, *({"name": f"nap{n}", "command": ["sleep", "0.2"]} for n in range(CASES)))
        while kills < KILLS:
            run, kept = folder / f"run{(runs := runs + 1)}", []
            arguments = ("run", sweep, "--output", run, "--resume")
            while kills < KILLS and len(kept) < CASES * DEVICES:
                was_alive, announced = killed(cluster, arguments, draw)
                kills, before, kept = kills + was_alive, kept, saved(run)
                lost += len(set(before) - set(kept)) + len(
                    announced - {(row[0][:18], row[1]) for row in kept}
                )
            cluster.fleetmark(*arguments)
            final = saved(run)
            distinct = len({row[:2] for row in final})
            lost += len(set(kept) - set(final)) + CASES * DEVICES - distinct
            doubled += len(final) - distinct
    figure = f"{lost} lost and {doubled} doubled of {runs * CASES * DEVICES:,} measurements in {runs} runs"
    verdict(f"{kills} kills", figure, "none", not lost and not doubled)

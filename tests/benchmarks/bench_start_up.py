"""How long Fleetmark takes to start, beside scripts that do only what Ray and torch need."""

import statistics
import sys
import tempfile
import time
from pathlib import Path

import fleetmark
from fleetmark.orchestrator.ray_backend.connection import OBJECT_STORE_BYTES, private_environment
from tests.benchmarks.common import seconds, verdict
from tests.support import nvidia
from tests.support.cluster import Cluster
from tests.support.programs import ANY_VERDICT, FLEETMARK, until, write_sweep

ONE_CASE_PAIRS, FLEET_PAIRS = 7, 3
ONE_BARE_ACTOR = f"""
import sys, ray
ray.init("local", include_dashboard=False, object_store_memory={OBJECT_STORE_BYTES}, _temp_dir=sys.argv[1])

@ray.remote
class Actor:
    def work(self):
        import torch

ray.get(Actor.remote().work.remote())
ray.shutdown()
"""
BARE_ACTORS = """
@ray.remote(num_cpus=0, num_gpus=1)
class Actor:
    def work(self):
        pass

actors = [Actor.remote() for _ in range(32)]
ray.get([actor.work.remote() for actor in actors])
"""


def one_case():
    """Seconds from start to exit, of a run with one short case and of the bare script."""
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        case = ["--workload", "gemm", "--set", "time_budget=0.01", "--set", "retries=0"]
        ours = seconds([*FLEETMARK, "run", *case, "--output", f"{folder}/run"])
        return ours, seconds(
            [sys.executable, "-c", ONE_BARE_ACTOR, folder], **private_environment(Path(folder))
        )


def thirty_two_actors(cluster, folder):
    """Seconds from a driver's start until all 32 actors have answered: ours with an empty case, and bare."""
    run, began = tempfile.mkdtemp(dir=folder), time.time()
    cluster.fleetmark(
        "run",
        write_sweep(folder, {"name": "empty", "command": ["true"]}),
        "--output",
        run,
        expect=ANY_VERDICT,
    )
    rows = fleetmark.load(run).query("attempt == 1")
    assert rows["status"].tolist() == ["ok"] * 32
    ours = (rows["started_at"].map(lambda at: at.timestamp()) + rows["duration_s"]).max() - began
    until(lambda: not cluster.actors())
    began = time.time()
    job = cluster.holding(BARE_ACTORS)
    bare = time.time() - began
    job.communicate()
    return ours, bare


def report(what, pairs, target):
    ratios = sorted(ours / bare for ours, bare in pairs)
    ours, bare = map(statistics.median, zip(*pairs, strict=True))
    ratio = statistics.median(ratios)
    figure = f"{ours:.1f} s against {bare:.1f} s: {ratio:.2f}×, from {ratios[0]:.2f} to {ratios[-1]:.2f}"
    verdict(what, figure, f"at most {target}×", ratio <= target)


def main():
    one_case()  # so that both find their files cached
    report("one case", [one_case() for _ in range(ONE_CASE_PAIRS)], 1.15)
    with tempfile.TemporaryDirectory() as name, Cluster() as cluster:
        folder = Path(name)
        libraries = nvidia.build(folder)
        cluster.add_head("--include-dashboard=false")
        for number in range(4):
            cluster.add_node(**nvidia.FakeNode(folder / f"node{number}", libraries, ["T4"] * 8).environment)
        report("32 actors on 4 nodes", [thirty_two_actors(cluster, folder) for _ in range(FLEET_PAIRS)], 1.25)

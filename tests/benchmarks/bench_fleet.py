"""32 real actors on 4 Ray nodes, with stand-in GPUs and sleeping cases, beside one of them alone."""

import tempfile
import time
from pathlib import Path

import pandas as pd

import fleetmark
from tests.benchmarks.common import verdict
from tests.support import nvidia
from tests.support.cluster import Cluster
from tests.support.programs import ANY_VERDICT, write_sweep

CASES, SECONDS = 8, 4  # as long as a case of the standard suite is under load


def timed(cluster, folder, *options):
    """Seconds until every device has made an empty case, and from then to the end of the last."""
    naps = [{"name": f"nap{n}", "command": ["sleep", str(SECONDS)]} for n in range(CASES)]
    run, began = Path(tempfile.mkdtemp(dir=folder)), time.time()
    cluster.fleetmark(
        "run",
        write_sweep(folder, {"name": "empty", "command": ["true"]}, *naps),
        "--output",
        run,
        *options,
        expect=ANY_VERDICT,
    )
    rows = fleetmark.load(run).query("attempt_reason != 'retest'").reset_index()
    ends = rows["started_at"].map(lambda at: at.timestamp()) + rows["duration_s"]
    # A node that is ready early starts early, so each is timed from its own start.
    nodes = rows.merge(pd.read_parquet(run / "devices.parquet"), on="device_id")["node_id"]
    ready = ends[rows["case"] == "empty"].groupby(nodes).max()
    return rows["device_id"].nunique(), ready.max() - began, (ends.groupby(nodes).max() - ready).max()


def main():
    with tempfile.TemporaryDirectory() as name, Cluster() as cluster:
        folder = Path(name)
        libraries = nvidia.build(folder)
        cluster.add_head("--include-dashboard=false")
        for number in range(4):
            cluster.add_node(**nvidia.FakeNode(folder / f"node{number}", libraries, ["T4"] * 8).environment)
        times = [timed(cluster, folder, "--max-per-pool", 1), timed(cluster, folder)]
    for devices, start_up, sweep in times:
        print(f"{devices} devices: start-up {start_up:.1f} s, {CASES} cases of {SECONDS} s in {sweep:.1f} s")
    ratio = times[1][2] / times[0][2]
    verdict("32 devices beside one", f"{ratio:.2f}×", "at most 1.25×", ratio <= 1.25)

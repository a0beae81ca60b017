"""Gloo's all-reduce between two Ray nodes on loopback, taking turns with a bare torchrun script."""

import tempfile
from pathlib import Path

import pandas as pd

from tests.benchmarks.common import torchrun, verdict
from tests.support.cluster import Cluster
from tests.support.sweeps import sweep

SIZES, SECONDS, TURNS = [4, 1024, 16384], 3, 9


def bare():
    return list(torchrun("torchrun_peer.py", SECONDS, *SIZES).values())


def ours(cluster):
    entry = {"name": "all_reduce", "params": {"group": "pool", "kib": SIZES}}
    with tempfile.TemporaryDirectory() as folder:
        rows, _ = sweep(cluster, Path(folder), entry, min_time=SECONDS, time_budget=SECONDS, retries=0)
    return rows.query("group_rank == 0")["value"].tolist()


def main():
    with Cluster() as cluster:
        cluster.add_head("--include-dashboard=false")
        cluster.add_node()
        cluster.add_node()
        turns = [(bare(), ours(cluster)) for _ in range(TURNS)]
    theirs, mine = (pd.DataFrame(side, columns=SIZES) for side in zip(*turns, strict=True))
    for kib in SIZES:
        ratio, own_noise = (mine / theirs)[kib].median(), theirs[kib].pct_change().abs().median()
        figure = (
            f"{ratio:.3f}× its {theirs[kib].median() * 1e3:.3g} ms, which moves {own_noise:.0%} between turns"
        )
        verdict(f"{kib:,} KiB", figure, "within 10%", abs(ratio - 1) <= 0.1)

"""`llm_train` on Gloo between two Ray nodes on loopback, taking turns with a bare torchrun script."""

import tempfile
from pathlib import Path

import pandas as pd

from tests.benchmarks.common import torchrun, verdict
from tests.support.cluster import Cluster
from tests.support.sweeps import sweep

STRATEGIES, SECONDS, TURNS = ["ddp", "fsdp"], 3, 9


def ours(cluster):
    entry = {"name": "llm_train", "params": {"group": "pool", "strategy": STRATEGIES}, "threads": 1}
    with tempfile.TemporaryDirectory() as folder:
        rows, _ = sweep(cluster, Path(folder), entry, min_time=SECONDS, time_budget=SECONDS, retries=0)
    return [metrics["tokens_per_second"] for metrics in rows.query("group_rank == 0")["metrics"]]


def bare():
    """Run each strategy in new processes, as a case does. After DDP in the same ones, FSDP is 5% faster."""
    return [torchrun("training_peer.py", SECONDS, strategy) for strategy in STRATEGIES]


def main():
    with Cluster() as cluster:
        cluster.add_head("--include-dashboard=false")
        cluster.add_node()
        cluster.add_node()
        turns = [(bare(), ours(cluster)) for _ in range(TURNS)]
    theirs, mine = (pd.DataFrame(side, columns=STRATEGIES) for side in zip(*turns, strict=True))
    for name in STRATEGIES:
        ratio, own_noise = (mine / theirs)[name].median(), theirs[name].pct_change().abs().median()
        rate = theirs[name].median()
        figure = f"{ratio:.3f}× its {rate:,.0f} tokens/s, which moves {own_noise:.0%} between turns"
        verdict(name, figure, "within 5%", abs(ratio - 1) <= 0.05)

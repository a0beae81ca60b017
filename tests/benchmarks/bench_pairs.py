"""diff's alarms over 20 pairs of real runs on this machine's CPU: each of 21 against the next."""

import itertools
import tempfile
from collections import Counter
from pathlib import Path

from fleetmark.orchestrator.analysis.diff.changes import diff
from fleetmark.orchestrator.store.reader import read_run
from tests.support.cluster import Cluster
from tests.support.programs import ANY_VERDICT, write_sweep


def main():
    with tempfile.TemporaryDirectory() as name, Cluster() as cluster:
        cluster.add_head("--include-dashboard=false")
        cluster.add_node()
        sweep = write_sweep(Path(name), "gemm", {"name": "launch_latency"}, time_budget=0.3, retries=0)
        for number in range(21):
            cluster.fleetmark("run", sweep, "--output", f"{name}/{number}", expect=ANY_VERDICT)
        pairs = [diff(*pair).rows for pair in itertools.pairwise(read_run(f"{name}/{n}") for n in range(21))]
    rows = [row for pair in pairs for row in pair]
    alarms = sum(any(row.is_regression or row.verdict == "faster" for row in pair) for pair in pairs)
    print(f"alarms in {alarms} of {len(pairs)} pairs: {dict(Counter(row.verdict.value for row in rows))}")
    print(f"the largest change was {max(abs(row.change) for row in rows):.0%}")

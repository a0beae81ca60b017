"""Real llm_train on four Ray nodes in network namespaces: healthy, with a straggler, and with a slow link.

Four ranks can't compute steadily on two shared cores. So the model is tiny, and each of its linear layers
also sleeps, as if an accelerator did the work. That sleep is most of a rank's compute time, and the
straggler's is longer. The check for other programs on the CPUs is off.
Ray, Gloo, DDP, FSDP, the links' rates, the timing and `check` are real.
Run it in a network namespace of its own, as docs/developing.md does for the slowed links.
"""

import tempfile
import time
from pathlib import Path

import pytest

import fleetmark
from tests.benchmarks.common import verdict
from tests.support.cluster import Cluster
from tests.support.network import NETWORK, limit, namespaces
from tests.support.sweeps import sweep

NODES, MBIT, SLOW_LINK_MBIT = 4, 600, 150
LAYER_SECONDS = 0.06
SLEEP_FACTOR = 1.16  # the real work is not slowed, so this makes the compute time about 15% longer
PACED = Path(__file__).parents[1] / "support" / "paced"
MODEL = {"model": "small", "strategy": ["ddp", "fsdp"], "layers": 1, "batch": 1, "context": 16}
PAIRS = {"name": "all_reduce", "params": {"group": "pairs", "kib": 4096}, "time_budget": 1}
SETTINGS = {"time_budget": 10, "threads": 1, "timeout": 300}


def training(group, **params):
    return {"name": "llm_train", "params": MODEL | {"group": group, **params}}


def measure(cluster, folder, *workloads, options=()):
    """Run a sweep, print each rank's compute time, and return the run."""
    folder.mkdir()
    rows, _ = sweep(cluster, folder, *workloads, options=options, expect=(0, 1), **SETTINGS)
    ranks = rows.query("workload == 'llm_train' and status == 'ok'").sort_values(["host", "attempt"])
    for case, own in ranks.drop_duplicates(["case", "host"], keep="last").groupby("case"):
        times = (f"{row.metrics['compute_seconds']:.3f} of {row.value:.2f}" for row in own.itertuples())
        print(f"  {case}, seconds of compute in a step: {', '.join(times)}")
    return folder / "run"


def stragglers(rows):
    is_named = rows["findings"].map(lambda sentences: any("own compute time" in one for one in sentences))
    return dict(zip(rows["host"][is_named], rows["verdict"][is_named], strict=True))


def trials():
    with (
        tempfile.TemporaryDirectory() as home,
        namespaces(NODES) as hosts,
        Cluster(f"{NETWORK}.1") as cluster,
    ):
        home = Path(home)
        cluster.add_head("--include-dashboard=false")
        for number, prefix in enumerate(hosts):
            (pace := home / f"pace{number}").write_text(str(LAYER_SECONDS))
            cluster.add_node(ip=f"{NETWORK}.{number + 2}", under=prefix, PYTHONPATH=PACED, PACE_FILE=pace)
            limit(prefix, MBIT)

        rows = fleetmark.check(measure(cluster, home / "healthy", training("pool")))
        found = rows["verdict"].value_counts().to_dict()
        verdict("a healthy cluster", found, "no failure", set(found) <= {"pass", "warn"})

        (home / "pace2").write_text(str(SLEEP_FACTOR * LAYER_SECONDS))
        for strategy in MODEL["strategy"]:
            rows = fleetmark.check(measure(cluster, home / strategy, training("pool", strategy=strategy)))
            found = stragglers(rows)
            is_met = list(found) == list(rows.query("verdict != 'pass'")["host"]) == ["node2"]
            verdict(f"stragglers under {strategy}", found, "node2 alone", is_met)

        (home / "pace2").write_text(str(LAYER_SECONDS))
        limit(hosts[0], MBIT, slow_to=(1, SLOW_LINK_MBIT))
        run = measure(cluster, home / "link", training("2_nodes"), PAIRS, options=["--exhaustive"])
        rows = fleetmark.check(run)
        failing = [(row.host, row.cause) for row in rows.query("verdict == 'fail'").itertuples()]
        is_met = failing == [("node0 and node1", "the link")]
        verdict("what fails with a slowed link", failing, "that link alone", is_met)
        verdict("stragglers with a slowed link", stragglers(rows), "none", not stragglers(rows))
        is_said = (rows["cause"] == "the network").any()
        verdict("the slow group is put down to the network", is_said, True, is_said)


def main():
    began = time.monotonic()
    try:
        trials()
    except pytest.skip.Exception as reason:
        print(f"Skipped: {reason}.")
    print(f"This took {time.monotonic() - began:.0f} s.")


if __name__ == "__main__":
    main()

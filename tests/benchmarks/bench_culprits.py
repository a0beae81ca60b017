"""The real driver, store and `check` on simulated networks of 256 nodes."""

import contextlib
import io
import random
import tempfile

import pyarrow.compute as pc

from tests.benchmarks.common import verdict
from tests.support.network_model import Network, verdicts

NODES, FLEETS = 256, 60


def main():
    for noise, least in ((0.02, 1.3), (0.05, 1.5)):
        slow_nodes = named = wronged = most_rounds = 0
        for seed in range(FLEETS):
            draw = random.Random(seed)
            slow = {node: draw.uniform(least, 2) for node in draw.sample(range(NODES), seed % 6)}
            with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stderr(io.StringIO()):
                run = Network(NODES, slow=slow, noise=noise, seed=seed).sweep(folder)
            found, guilty = verdicts(run), {f"host{node}" for node in slow}
            slow_nodes, named = (
                slow_nodes + len(slow),
                named + sum(found.get(host) == "fail" for host in guilty),
            )
            wronged += len(found.keys() - guilty)
            most_rounds = max(most_rounds, pc.max(run.measurements["group_round"]).as_py())
        verdict(
            f"{FLEETS} fleets, {noise:.0%} noise, nodes {least}× to 2× slower",
            f"{named} of {slow_nodes} named, {wronged} others doubted, at most {most_rounds} rounds",
            "all, none, 6",
            named == slow_nodes and not wronged and most_rounds <= 6,
        )

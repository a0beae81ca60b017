"""The real choice of pairs and their diagnosis, on simulated racks without labels."""

import statistics
from collections import Counter

from tests.benchmarks.common import verdict
from tests.support.rack_model import UPLINKS, RackedFleet

SEEDS = range(10_000, 10_500)  # the rules were tuned on lower ones


def main():
    for is_scattered in (False, True):
        print("Host names say nothing of the racks." if is_scattered else "Host names follow the racks.")
        for kind, meaning in UPLINKS.items():
            counts, rounds = Counter(), []
            for seed in SEEDS:
                fleet = RackedFleet(seed, kind, is_scattered)
                found, slow = fleet.diagnosis(), fleet.slow.keys()
                counts["wronged"] += bool(found.slow_nodes.keys() - slow)
                counts["slow"] += len(slow)
                counts["failed"] += len(slow & found.slow_nodes)
                counts["warned"] += len(slow & found.suspects)
                rounds.append(fleet.rounds)
            print(
                f"Uplinks: {meaning}. Rounds: typically {statistics.median(rounds):g}, at most {max(rounds)}."
            )
            wronged, named = counts["wronged"] / len(SEEDS), counts["failed"] + counts["warned"]
            verdict("fleets that fail a good node", f"{wronged:.1%}", "at most 2%", wronged <= 0.02)
            figure = f"{named} of {counts['slow']}, of which {counts['warned']} by a warning"
            verdict("slow nodes that are named", figure, "all", named == counts["slow"])

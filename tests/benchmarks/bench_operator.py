"""Simulated months of a fleet, whose operator follows the advice of check. No GPU is measured.

`python -m tests.benchmarks.bench_operator [--first SEED] [--count N] [--processes N]` plays other seeds.
`python -m tests.support.simulator SEED` replays one.
"""

import argparse
import os
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor

from tests.benchmarks.common import verdict
from tests.support.simulator import scoring
from tests.support.simulator.story import play

FIRST_SEED = 3000  # the rules were tuned on lower ones
SEEDS = 300


def trials_of(seed):
    """Play a seed, and return its trials and the CPU seconds that it took."""
    began = time.process_time()
    with tempfile.TemporaryDirectory() as folder:
        try:
            return play(seed, folder).trials, time.process_time() - began
        except Exception as error:
            raise RuntimeError(f"Seed {seed} could not be played.") from error


def share(count, total):
    return f"{count} of {total} ({count / total:.1%})" if total else "no trial"


def print_by_kind(trials, is_met):
    for kind in sorted({trial.kind for trial in trials}):
        outcomes = [trial.is_met == is_met for trial in trials if trial.kind == kind]
        print(f"  {kind}: {share(sum(outcomes), len(outcomes))}")


def main(first=FIRST_SEED, count=SEEDS, processes=None):
    with ProcessPoolExecutor(processes or len(os.sched_getaffinity(0))) as workers:
        stories, seconds = zip(*workers.map(trials_of, range(first, first + count)), strict=True)
    trials = [trial for story in stories for trial in story]
    for trial in trials:
        if not trial.is_met:
            print(trial)
    print(f"Simulated seeds {first} to {first + count - 1}, at {sum(seconds) / count:.1f} s of CPU each.")

    def of(score):
        return [trial for trial in trials if trial.score == score]

    def at_least(what, score, target):
        met, total = sum(trial.is_met for trial in of(score)), len(of(score))
        verdict(what, share(met, total), f"{target:.0%}", met >= target * total)

    def at_most(what, missed, total, target):
        verdict(what, share(missed, total), f"at most {target:.0%}", missed <= target * total)

    at_least("faults that stop passing on the first night that shows them", scoring.CAUGHT, 0.99)
    print_by_kind(of(scoring.CAUGHT), is_met=True)
    listing = {trial.seed for trial in of(scoring.HEALTHY_UNLISTED) if not trial.is_met}
    at_most("stories that ever list a healthy host", len(listing), count, 0.03)
    at_least("stories that end in exit 0 after real repairs", scoring.SIGNED_OFF, 1)
    at_least("repaired hosts that are cleared", scoring.CLEARED, 1)
    at_least("commands that run as printed", scoring.COMMAND_RUNS, 1)
    unrepaired = of(scoring.STILL_HELD)
    escaped = sum(not trial.is_met for trial in unrepaired)
    at_most("faults that a re-test clears without a repair", escaped, len(unrepaired), 0.01)
    print_by_kind(unrepaired, is_met=False)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--first", type=int, default=FIRST_SEED, help="the first seed")
    parser.add_argument("--count", type=int, default=SEEDS, help="how many seeds")
    parser.add_argument("--processes", type=int, help="by default, one for each core")
    main(**vars(parser.parse_args()))

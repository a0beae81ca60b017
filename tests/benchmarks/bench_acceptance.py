"""Seeded simulations of check against peers: its false rejects under each noise, and what it finds."""

from concurrent.futures import ProcessPoolExecutor
from itertools import repeat

import numpy as np

from tests.benchmarks.common import verdict
from tests.support.fleets import healthy, outlying

SIZES = (8, 16, 32, 64)
CASES = 22
POOLS = 400
# How the pools are drawn, and the share of healthy ones that may have a reject.
CONDITIONS = {
    "normal noise": ({}, 0.05),
    "normal noise, 90% of it per device": ({"own": 0.9}, 0.05),
    "Student's t with 3 degrees of freedom": ({"noise": "t3"}, 0.10),
    "exponential noise": ({"noise": "exponential"}, 0.10),
}


def rates(devices, condition, pools=POOLS):
    """The shares of pools with a false reject, and in which a device 15% slow on 7 cases, or on 1, fails."""
    generator, outcomes = np.random.default_rng(devices), []
    for _ in range(pools):
        pool = healthy(generator, devices, CASES, **condition)
        on_a_third, on_one = pool.copy(), pool.copy()
        on_a_third[0, : CASES // 3] *= 1.15
        on_one[0, 0] *= 1.15
        outcomes.append((bool(outlying(pool)), 0 in outlying(on_a_third), 0 in outlying(on_one)))
    return np.mean(outcomes, axis=0)


def by_size(shares):
    return ", ".join(f"{size}: {share:.1%}" for size, share in zip(SIZES, shares, strict=True))


def main():
    for name, (condition, allowed) in CONDITIONS.items():
        with ProcessPoolExecutor() as workers:
            false, on_a_third, on_one = np.transpose(list(workers.map(rates, SIZES, repeat(condition))))
        verdict(
            f"{name}, healthy pools with a reject", by_size(false), f"{allowed:.0%}", max(false) <= allowed
        )
        verdict(f"{name}, finds a third of the cases", by_size(on_a_third), "95%", min(on_a_third) >= 0.95)
        if "noise" in condition:
            print(f"{name}, finds one case: {by_size(on_one)}")
        else:
            verdict(f"{name}, finds one case", by_size(on_one), "90%", min(on_one) >= 0.9)

"""Seeded simulations of rank: how often one of two equal pools is a sure winner, and what lead it needs."""

import numpy as np

from fleetmark.orchestrator.analysis.statistics import ratios
from fleetmark.orchestrator.analysis.statistics.thresholds import SURE_WINNER
from tests.benchmarks.common import verdict

RACES = 1000
# The hosts of the two pools, and the devices on each host.
LAYOUTS = ((1, 1, 1), (1, 1, 8), (1, 8, 8), (2, 2, 1), (2, 2, 8), (4, 4, 4), (8, 8, 1), (32, 32, 8))
DEVICE_SPREAD = 0.017


def sure_winners(generator, layout, host_spread, lead=1.0, count=RACES):
    """The share of races with a sure winner, if the first pool is `lead` times as fast."""
    *sizes, per_host = layout
    sure = 0
    for _ in range(count):
        merits, errors = [], []
        for size, speed in zip(sizes, (lead, 1), strict=True):
            hosts = np.arange(size).repeat(per_host)
            logs = generator.normal(0, host_spread, size)[hosts] + generator.normal(
                0, DEVICE_SPREAD, len(hosts)
            )
            speeds = speed * np.exp(logs)
            merits.append(speeds.mean())
            errors.append(ratios.error_of_mean(speeds / speeds.mean(), hosts))
        draws = [merit * factors for merit, factors in zip(merits, ratios.draw_factors(errors), strict=True)]
        sure += max(ratios.chances_of_best(draws)) >= SURE_WINNER
    return sure / count


def by_layout(shares):
    return ", ".join(f"{a}+{b}×{n}: {share:.1%}" for (a, b, n), share in zip(LAYOUTS, shares, strict=True))


def main():
    generator = np.random.default_rng(0)
    for host_spread in (0, 0.02, 0.03, 0.05):
        shares = [sure_winners(generator, layout, host_spread) for layout in LAYOUTS]
        verdict(
            f"equal pools whose hosts differ by {host_spread:.0%}",
            by_layout(shares),
            "5%",
            max(shares) <= 0.05,
        )
    for lead in (1.05, 1.15):
        print(
            f"a lead of {lead}×: {by_layout([sure_winners(generator, one, 0.02, lead) for one in LAYOUTS])}"
        )

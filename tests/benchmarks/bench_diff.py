"""Seeded simulations of diff: its false alarms when hosts shift, and what it finds."""

import numpy as np

from tests.benchmarks.common import verdict
from tests.support.run_pairs import is_alarm, judged, unchanged

LAYOUTS = ((1, 8), (2, 8), (4, 4), (8, 8), (8, 1))  # hosts, and devices on each
CASES = 22
UNCHANGED_PAIRS = 2000
CHANGED_PAIRS = 500
CONDITIONS = {
    "hosts shift 2%": {},
    "hosts shift 2%, 3 cases": {"cases": 3},
    "hosts shift 2% anew for each case": {"by_case": True},
    "hosts shift 2%, 1.7% of t3 noise": {"noise": "t3", "spread": 0.017},
    "hosts shift 4%": {"host_shift": 0.04},
}
# The devices and cases that slow, and by what factor.
CHANGES = {
    "one case 5% slower": (np.s_[:, 0], 1.05),
    "one case 10% slower": (np.s_[:, 0], 1.1),
    "every case 5% slower": (np.s_[:, :], 1.05),
    "every case 10% slower": (np.s_[:, :], 1.1),
    "one device 15% slower on a third of the cases": (np.s_[0, ::3], 1.15),
    "one device 30% slower on one case": (np.s_[0, 0], 1.3),
}


def false_alarms(generator, hosts, per_host, condition, count=UNCHANGED_PAIRS):
    options = {"cases": CASES} | condition
    pairs = (unchanged(generator, hosts, per_host, **options) for _ in range(count))
    return np.mean([is_alarm(old, new, per_host) for old, new in pairs])


def power(generator, hosts, per_host, where, factor, count=CHANGED_PAIRS):
    found = 0
    for _ in range(count):
        old, new = unchanged(generator, hosts, per_host, CASES)
        new[where] *= factor
        verdicts, slowed = judged(old, new, per_host)
        is_one_device = where[0] == 0
        found += 0 in slowed if is_one_device else "slower" in np.ravel(verdicts[where[1]])
    return found / count


def by_layout(shares):
    return ", ".join(f"{h}×{n}: {share:.1%}" for (h, n), share in zip(LAYOUTS, shares, strict=True))


def main():
    for name, condition in CONDITIONS.items():
        shares = [false_alarms(np.random.default_rng(0), *layout, condition) for layout in LAYOUTS]
        # Under four hosts can't show that they shift more than usual.
        held = [
            share
            for share, (hosts, _) in zip(shares, LAYOUTS, strict=True)
            if hosts >= 4 or "host_shift" not in condition
        ]
        verdict(f"false alarms, {name}", by_layout(shares), "5%", max(held) <= 0.05)
    for name, change in CHANGES.items():
        shares = [power(np.random.default_rng(0), *layout, *change) for layout in LAYOUTS]
        verdict(f"finds {name}", by_layout(shares), "90%", min(shares) >= 0.9)

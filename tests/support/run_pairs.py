"""Simulated pairs of runs, judged by `diff`'s tests without the tables around them, which take far longer."""

import numpy as np

from fleetmark.orchestrator.analysis.statistics import changes
from tests.support.fleets import NOISES


def unchanged(generator, hosts, per_host, cases, host_shift=0.02, by_case=False, noise="normal", spread=0.01):
    """Two runs' seconds by device and case. In each run a host shifts as a whole, or anew for each case."""

    def run():
        shifts = generator.normal(0, host_shift, (hosts, cases if by_case else 1)).repeat(per_host, axis=0)
        return np.exp(shifts + spread * NOISES[noise](generator, (hosts * per_host, cases)))

    return run(), run()


def judged(old, new, per_host):
    """The direction of the pool's change on each case, if any, and the numbers of the devices that slowed."""
    found = changes.of_pool(np.log([old, new]), np.arange(len(old)) // per_host)
    directions = [{1: "slower", -1: "faster"}.get(sign) for sign in np.sign(found.pool_shift[0])]
    return directions, set(np.flatnonzero(found.is_slower[0].any(1)))


def is_alarm(old, new, per_host):
    """Whether `diff` would call any case slower or faster, or any device slowed."""
    verdicts, slowed = judged(old, new, per_host)
    return bool(slowed or {"slower", "faster"} & set(verdicts))

"""Flags the reasons to doubt a time. Scatter and drift are flagged in model/samples.py."""

from collections.abc import Sequence

from fleetmark.orchestrator.model import median
from fleetmark.orchestrator.model.flags import Flag, Flags
from fleetmark.workloads.api import Benchmark

MIN_BUSY_SHARE = 0.5  # under this, more of the time is the host's than the GPU's


def too_few(samples: Sequence[float], setting: str = "time_budget") -> Flags:
    """Flag samples that are too few to bound their median, and name the setting that gives more."""
    if len(samples) >= median.MIN_SAMPLES:
        return {}
    count = "1 sample" if len(samples) == 1 else f"{len(samples)} samples"
    return {
        Flag.NOISY: f"Only {count} fitted in the {setting.replace('_', ' ')}; "
        f"an error estimate needs {median.MIN_SAMPLES}. Raise `{setting}`."
    }


def unaveraged(misses_period: bool) -> Flags:
    """Flag samples that caught only a part of a swing in speed, however well they agree."""
    if not misses_period:
        return {}
    return {
        Flag.NOISY: "The GPU was at its power limit, where its speed swings within each second. "
        "Raise `time_budget` to 2 or more."
    }


def unverified(benchmark: Benchmark) -> Flags:
    """Flag a benchmark that gives no way to check its output."""
    if benchmark.expected or benchmark.verify:
        return {}
    return {Flag.UNVERIFIED: "The workload has neither `expected` nor `verify`."}


def below_floor(metric: str, value: float, floor: float) -> Flags:
    """Flag a metric that is under the floor that its workload declares."""
    if value < floor:
        return {Flag.BELOW_FLOOR: f"{metric} is {value:.3g}, under its minimum of {floor:g}."}
    return {}


def host_bound(busy_share: float, gaps_left_out: bool = False) -> Flags:
    """Flag a GPU that mostly waited for the host."""
    if busy_share >= MIN_BUSY_SHARE:
        return {}
    effect = "The time leaves those gaps out." if gaps_left_out else "This mostly times the host's CPU."
    return {Flag.HOST_BOUND: f"The GPU worked {busy_share:.0%} of the time and waited for the rest. {effect}"}

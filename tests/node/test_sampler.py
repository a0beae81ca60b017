import itertools
import random
import statistics
from pathlib import Path

import pytest

from fleetmark.orchestrator.model import median
from fleetmark.orchestrator.model.case import Limits
from fleetmark.orchestrator.model.samples import summarize
from fleetmark.orchestrator.node.timing import doubts
from fleetmark.orchestrator.node.timing.sampler import Sampler


class ScriptedClock:
    """A device whose calls take the given times."""

    sample_seconds = 0.002

    def __init__(self, times):
        self.times, self.now = iter(times), 0.0

    def time(self, calls):
        seconds = next(self.times)
        self.now += seconds * calls
        return seconds

    def prepare(self, calls):
        return calls


class RecordedClock(ScriptedClock):
    """Replays each call of a real GPU, from a number of seconds into its load."""

    sample_seconds = 0.01

    def __init__(self, dtype, skipped=0.0):
        lines = Path(__file__).with_name("h100_at_power_limit.txt").read_text().splitlines()
        calls, *batches = next(map(int, line.split()[1:]) for line in lines if line.startswith(dtype))
        each = [microseconds / 1e6 for microseconds in batches for _ in range(calls)]
        self.sustained = statistics.fmean(each[len(each) // 3 :])
        super().__init__(each[int(skipped / self.sustained) :])

    def time(self, calls):
        return statistics.fmean(ScriptedClock.time(self, 1) for _ in range(calls))


def replay(dtype, period, skipped=0.0, **limits):
    """The samples, and by what share their median misses the sustained time."""
    clock = RecordedClock(dtype, skipped)
    sampler = Sampler(clock, Limits(**limits), now=lambda: clock.now)
    samples = sampler.sample(sampler.warm_up(), period)
    return samples, statistics.median(samples.values) / clock.sustained - 1


def sample(times, period=0.0, **limits):
    clock = ScriptedClock(times)
    sampler = Sampler(clock, Limits(**limits), now=lambda: clock.now)
    return sampler.sample(sampler.warm_up(), period)


def noise(spread, mean=0.01):
    generator = random.Random(0)
    return (mean * generator.lognormvariate(0, spread) for _ in itertools.count())


def test_warm_up_lasts_until_times_settle():
    falling = (0.01 * (1 + 5 * 0.7**n) for n in itertools.count())
    assert max(sample(falling).values) < 0.0102


@pytest.mark.parametrize("slow_calls", [39, 70, 80])
def test_a_slow_start_is_not_measured_however_steady_it_is(slow_calls):
    """Half a second of it, or more, up to just past the end of the warm-up."""
    times = itertools.chain([0.013] * slow_calls, itertools.repeat(0.01))
    assert statistics.median(sample(times).values) == 0.01


def test_steady_times_stop_early_and_noisy_ones_go_on_to_one_percent():
    steady, noisy = sample(noise(0.001)), sample(noise(0.05))
    assert len(steady.values) == 10 < len(noisy.values)
    assert median.uncertainty(noisy.values) <= 0.01 and noisy.seconds < 5


def test_min_time_is_kept_without_piling_up_samples():
    samples = sample(noise(0.001, mean=1e-6), min_time=3)
    assert samples.seconds >= 3 and len(samples.values) <= 200


def test_the_budget_ends_sampling_and_the_row_says_so():
    samples = sample(noise(0.5), time_budget=1)
    assert 0.9 < samples.seconds < 1.1
    assert "noisy" in summarize(samples.values).warnings


def test_a_call_longer_than_the_budget_is_sampled_once_and_flagged():
    samples = sample(itertools.repeat(30.0))
    assert (
        samples.values == [30.0]
        and "Only 1 sample fitted in the time budget; an error estimate needs 6"
        in doubts.too_few(samples.values)["noisy"]
    )


def test_short_calls_are_batched():
    assert sample(itertools.repeat(1e-7)).calls >= 20_000


def test_drift_is_flagged_and_noise_is_not():
    flat = list(itertools.islice(noise(0.02), 90))
    heating = [value * (1 + n / 900) for n, value in enumerate(flat)]
    assert "drift" in summarize(heating).warnings
    assert "drift" not in summarize(flat).warnings
    assert summarize(heating).value == statistics.median(heating)


@pytest.mark.parametrize("n", [6, 10, 17, 100])
def test_the_interval_holds_the_true_median(n):
    generator = random.Random(n)
    intervals = [median.median_interval([generator.gauss(0, 1) for _ in range(n)]) for _ in range(2000)]
    assert sum(low <= 0 <= high for low, high in intervals) / 2000 > 0.935


@pytest.mark.parametrize("dtype", ["f16", "bf16", "fp8", "tf32"])
@pytest.mark.parametrize(
    "limits", [{}, {"min_time": 1, "time_budget": 1.5}, {"min_time": 4, "time_budget": 6}], ids=str
)
def test_a_gpu_at_its_power_limit_gets_its_sustained_time(dtype, limits):
    for skipped in (0, 0.1, 0.2, 0.3, 0.4, 0.5):
        samples, error = replay(dtype, 1.0, skipped, **limits)
        assert abs(error) < 0.01 and not samples.misses_period
        assert not summarize(samples.values).warnings or samples.seconds < 2
        assert samples.timed_seconds == pytest.approx(samples.seconds)
        assert samples.calls == pytest.approx(samples.total_calls / samples.seconds, rel=0.03)


def test_without_the_period_that_gpu_gets_a_wrong_time_that_looks_precise():
    samples, error = replay("tf32", 0.0, skipped=0.2)
    assert abs(error) > 0.025 and median.uncertainty(samples.values) < 0.01


def test_a_budget_too_short_for_a_swing_is_flagged_however_steady_the_samples():
    samples = sample(itertools.repeat(0.01), period=1.0, time_budget=1)
    assert doubts.unaveraged(samples.misses_period).keys() == {"noisy"}


def test_means_over_a_period_still_show_a_gpu_that_slows_as_it_heats():
    heating = (0.01 * (1 + n / 1500) for n in itertools.count())
    samples = sample(heating, period=1.0, min_time=4, time_budget=6)
    assert set(summarize(samples.values).warnings) == {"noisy", "drift"}


@pytest.mark.parametrize("seconds", [0.3, 0.45, 0.7, 3.0])
def test_long_calls_at_the_power_limit_give_enough_samples(seconds):
    samples = sample(itertools.repeat(seconds), period=1.0, time_budget=60)
    assert len(samples.values) >= median.MIN_SAMPLES and samples.total_calls == 10

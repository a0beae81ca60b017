"""Each special case of the statistics, with made-up figures on which the model goes wrong without it."""

import numpy as np
import pytest

from fleetmark.orchestrator.analysis.statistics import levels
from tests.support import histories, run_pairs
from tests.support.fleets import NOISES, checked, simulated
from tests.support.histories import analysed, decline, named


def times_true(trials, trial):
    generator = np.random.default_rng(0)
    return sum(bool(trial(generator)) for _ in range(trials))


def one_run(generator, devices, cases, spread=0.017, noise="normal", slower=()):
    """`slower` pairs some figures with the factor by which they are."""
    slowness = spread * NOISES[noise](generator, (devices, cases))
    for where, factor in slower:
        slowness[where] += np.log(factor)
    return levels.of_pool(slowness, np.arange(devices), 0 * slowness, np.ones(slowness.shape, bool))


@pytest.mark.parametrize(
    ("pool", "trials", "allowed"),
    [
        pytest.param((8, 22, 0.017, "exponential"), 100, 3, id="skewed noise has a long slow tail"),
        pytest.param((8, 22, 0.04), 150, 7, id="a case splits by chance where all are noisy"),
        pytest.param((4, 22, 0.017, "t3"), 150, 15, id="one lucky figure sets no bar"),
    ],
)
def test_a_healthy_pool_seldom_has_a_slower_device(pool, trials, allowed):
    assert times_true(trials, lambda generator: one_run(generator, *pool).is_certain.any()) <= allowed


@pytest.mark.parametrize(
    ("pool", "slower"),
    [
        pytest.param((4, 22), (np.s_[1:, 0], 3), id="one gross lead sets the bar"),
        pytest.param((16, 1, 0.005), (np.s_[4:, 0], np.geomspace(1.22, 2, 12)), id="each by another amount"),
        pytest.param((8, 1, 0.005), (np.s_[2:, 0], np.geomspace(1.35, 3.3, 6)), id="the same beside two"),
    ],
)
def test_a_slow_majority_is_slower(pool, slower):
    found = one_run(np.random.default_rng(0), *pool, slower=[slower])
    assert found.is_certain[slower[0]].all() and not found.is_certain[0].any()


def test_a_straggler_of_the_fast_population_is_not_faulty():
    found = one_run(np.random.default_rng(0), 32, 3, 0.001, slower=[(np.s_[16:], 1.4), ((0, 0), 1.07)])
    assert found.is_faulty[16:].all() and not found.is_faulty[:16].any()


@pytest.mark.parametrize(
    ("leaders", "slower"),
    [
        pytest.param(8, [(np.s_[8:], 1.1)], id="that stand apart"),
        pytest.param(1, [(np.s_[1:], 1.3)], id="of one that always leads"),
        pytest.param(1, [(np.s_[1:], 1.3), (np.s_[12:], 1.35)], id="ahead of others that lead the median"),
    ],
)
def test_the_rest_trails_a_few_leaders(leaders, slower):
    found = one_run(np.random.default_rng(0), 64, 3, 0.005, slower=slower)
    assert found.is_trailing.any(1).tolist() == [False] * leaders + [True] * (64 - leaders)


@pytest.mark.parametrize(
    ("layout", "options", "trials", "allowed"),
    [
        pytest.param((2, 8, 22), {"noise": "t3", "spread": 0.017}, 300, 3, id="a difference hides its tail"),
        pytest.param((8, 8, 1), {"noise": "t3", "spread": 0.017}, 200, 12, id="one figure is no typical gap"),
        pytest.param((4, 8, 3), {"spread": 0.08}, 60, 3, id="gains show how far noise reaches"),
    ],
)
def test_an_unchanged_pool_seldom_has_a_slowed_device(layout, options, trials, allowed):
    def has_slowed(generator):
        return run_pairs.judged(*run_pairs.unchanged(generator, *layout, **options), layout[1])[1]

    assert times_true(trials, has_slowed) <= allowed


@pytest.mark.parametrize(("hosts", "slow_hosts"), [(4, 3), (8, 2)])
def test_several_slow_hosts_do_not_hide_each_other(hosts, slow_hosts):
    old, new = run_pairs.unchanged(np.random.default_rng(0), hosts, 4, 6, host_shift=0.005)
    new[: 4 * slow_hosts] *= 1.16
    assert run_pairs.judged(old, new, 4)[1] == set(range(4 * slow_hosts))


def test_devices_that_slowed_by_themselves_do_not_make_their_pool_slower():
    old, new = run_pairs.unchanged(np.random.default_rng(0), 8, 8, 3, host_shift=0.002)
    new[::3, 0] *= 1.3
    assert run_pairs.judged(old, new, 8) == ([None] * 3, set(range(0, 64, 3)))


@pytest.mark.parametrize(
    ("shape", "options", "trials"),
    [
        pytest.param((12, 32, 8), {"uneven": 0.7}, 30, id="some devices are noisier"),
        pytest.param((30, 32, 3), {"host_shift": 0.01, "lingering": 0.6}, 10, id="noise lingers"),
        pytest.param((5, 8, 3), {"host_shift": 0.02}, 60, id="a host moves as one"),
        pytest.param((30, 24, 1), {"host_shift": 0.025}, 60, id="each night gives each host a try"),
        pytest.param((8, 32, 2), {"pool_shift": 0.02}, 30, id="the pool moves as one"),
    ],
)
def test_a_healthy_history_seldom_has_an_alarm(shape, options, trials):
    def is_alarm(generator):
        return histories.is_alarm(analysed(histories.healthy(generator, *shape, **options)))

    assert times_true(trials, is_alarm) <= 1


@pytest.fixture
def nights():
    return lambda *shape, **options: histories.healthy(np.random.default_rng(0), *shape, **options)


def test_one_noisy_case_of_one_device_is_seldom_a_trend():
    def is_alarm(generator):
        figures = histories.healthy(generator, 20, 16, 3)
        figures[0, :, 0] += generator.normal(0, 0.025, 20)
        return histories.is_alarm(analysed(figures))

    assert times_true(30, is_alarm) <= 1


def test_a_retest_of_a_repaired_host_is_no_step_of_its_pool(nights):
    figures = nights(6, 32, 4)
    figures[:, :5, :8] += 0.3
    figures[:, 5, 8:] = np.nan
    assert not analysed(figures).shared


def test_an_old_fault_hides_no_new_decline(nights):
    figures = nights(120, 8, 2)
    figures[:, :60, 0] += 0.1
    figures[:, 100:, :1] += decline(20, 0.002)
    assert list(named(analysed(figures))) == [0]


def test_a_device_has_not_declined_because_its_peers_keep_gaining(nights):
    figures = nights(20, 16, 4)
    figures[:, :, 1:] -= decline(20)
    assert not histories.is_alarm(analysed(figures))


def test_a_pool_that_shifts_hides_no_decline_in_one_case(nights):
    figures = nights(14, 16, 6, pool_shift=0.03)
    figures[:1, :, :1] += decline(14, 0.005)
    assert list(named(analysed(figures))) == [0]


def test_devices_that_came_and_went_share_their_pools_step():
    def is_misread(generator):
        figures = histories.healthy(generator, 20, 16, 4)
        figures[:, 10:] += 0.06
        figures[:, :12, :6] = figures[:, 8:, 12:] = np.nan
        found = analysed(figures)
        return named(found) or [step.night for step in found.shared] != [10]

    assert times_true(20, is_misread) <= 2


def test_a_slow_host_among_two_is_named_where_its_devices_vary_too_much_to_split():
    times = np.exp(np.tile(np.linspace(-0.045, 0.045, 8), 2))[:, None] * np.repeat([1, 1.115], 8)[:, None]
    rows = checked(simulated(times, per_host=8)).rows
    assert {row["verdict"] for row in rows if row["host"] == "T4-host1"} == {"warn"}

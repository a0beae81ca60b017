"""A small seeded sample of each simulation of verdicts. The bounds leave room for its sampling error."""

import numpy as np
import pytest

from tests.benchmarks import bench_acceptance, bench_diff, bench_history, bench_winners


@pytest.fixture
def generator():
    return np.random.default_rng(0)


@pytest.mark.parametrize("name", bench_acceptance.CONDITIONS)
def test_check_against_peers(name):
    condition, allowed = bench_acceptance.CONDITIONS[name]
    false, on_a_third, on_one = bench_acceptance.rates(16, condition, pools=30)
    assert false <= allowed and on_a_third >= 0.95
    assert on_one >= 0.8 or "noise" in condition


@pytest.mark.parametrize("layout", [(4, 4), (8, 1)])
@pytest.mark.parametrize("name", bench_diff.CONDITIONS)
def test_diff_seldom_raises_a_false_alarm(generator, name, layout):
    assert bench_diff.false_alarms(generator, *layout, bench_diff.CONDITIONS[name], count=50) <= 0.08


@pytest.mark.parametrize("layout", [(1, 8), (8, 1)])
@pytest.mark.parametrize("name", [name for name in bench_diff.CHANGES if " 5%" not in name])
def test_diff_finds_a_change(generator, name, layout):
    assert bench_diff.power(generator, *layout, *bench_diff.CHANGES[name], count=20) >= 0.75


@pytest.mark.parametrize("name", bench_history.HEALTHY | bench_history.HARDER)
def test_history_seldom_raises_a_false_alarm(generator, name):
    condition = {"nights": 14, "devices": 32, "cases": 6} | (bench_history.HEALTHY | bench_history.HARDER)[
        name
    ]
    assert bench_history.false_alarms(generator, 10, condition) <= 0.1


@pytest.mark.parametrize("name", bench_history.DECLINES)
def test_history_names_a_decline(generator, name):
    condition, where = bench_history.DECLINES[name]
    assert bench_history.power(generator, 8, condition | {"devices": 32}, where) >= 0.75


@pytest.mark.parametrize("layout", bench_winners.LAYOUTS)
def test_rank_finds_a_sure_winner_only_where_there_is_one(generator, layout):
    assert bench_winners.sure_winners(generator, layout, 0.02, count=60) <= 0.09
    assert bench_winners.sure_winners(generator, layout, 0.02, lead=1.2, count=10) >= 0.9

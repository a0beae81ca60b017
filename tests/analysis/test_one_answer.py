"""`check --reference`, `diff` and `history` give one answer to "is it slower?". The rows are made up."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fleetmark.orchestrator.analysis.acceptance import assessment
from fleetmark.orchestrator.analysis.diff import changes
from fleetmark.orchestrator.analysis.history import trends
from tests.support.cards import H100, card_run
from tests.support.fleets import checked, failing, healthy, record_of, simulated
from tests.support.run_pairs import unchanged
from tests.support.timelines import on_day, selecting


def by_diff(old, new):
    """The devices that slowed, and whether their pool did."""
    rows = changes.diff(old, new).rows
    devices = {device.device_id for row in rows for device in row.clearly_slowed}
    return devices, any(row.verdict == "slower" for row in rows)


def by_history(*runs):
    found = trends.of_record(record_of(*runs))
    devices = {one.device.device_id for one in found.devices if one.trend.is_alarm}
    return devices, any(step.is_alarm for step in found.pool_steps)


def by_check(old, new):
    """As `by_diff`. Each of the devices has a finding, and so has a slower pool or some of its devices."""
    found = assessment.check(record_of(new), reference=record_of(old))
    figures = found.fleet.beside_reference
    devices, is_pool_slower = (
        set(figures.loc[figures["is_slower"], "device_id"]),
        (figures["pool_shift"] > 0).any(),
    )
    named = {
        one.device.device_id if one.device else None
        for one in found.judgements
        if any(finding.basis == "reference" for finding in one.findings)
    }
    assert devices <= named and (None in named or found.rejected_ids or not is_pool_slower)
    return devices, is_pool_slower


@settings(max_examples=15)
@given(
    hosts=st.sampled_from([1, 2, 5]),
    per_host=st.sampled_from([4, 8]),
    cases=st.sampled_from([1, 3, 12]),
    of_pool=st.sampled_from([1, 0.9, 1.03, 1.06, 1.2]),
    faults=st.lists(st.tuples(st.integers(1, 4), st.integers(1, 12), st.floats(1.04, 1.4)), max_size=2),
    seed=st.integers(0, 999),
)
def test_the_three_commands_name_the_same_devices_and_pools(hosts, per_host, cases, of_pool, faults, seed):
    old, new = unchanged(np.random.default_rng(seed), hosts, per_host, cases)
    for devices, slow_cases, factor in faults:
        new[:devices, :slow_cases] *= factor
    runs = on_day(1, old, per_host=per_host), on_day(2, new * of_pool, per_host=per_host)
    assert by_diff(*runs) == by_history(*runs) == by_check(*runs)


@pytest.mark.parametrize(
    ("where", "factor", "expected"), [(5, 1.08, ({"GPU-T4-5"}, False)), (slice(None), 1.06, (set(), True))]
)
def test_a_small_loss_in_every_case_is_found_by_all_and_stays_found(where, factor, expected):
    generator = np.random.default_rng(0)
    good, *later = (healthy(generator, 16, 6, 0.005) for _ in range(4))
    for times in later:
        times[where] *= factor
    runs = [on_day(day, times) for day, times in enumerate([good, *later], 1)]
    assert by_diff(*runs[:2]) == by_check(*runs[:2]) == by_history(*runs[:2]) == expected
    assert by_history(*runs[:3]) == by_history(*runs) == expected


@pytest.mark.parametrize(
    ("per_host", "factors"),
    [
        (8, [1.5, 1] * 4),
        (4, [1.3, 1.6, 1, 1]),
        (4, [1.3, 1.5, 1.7, 1]),
        (3, [1.4, 1.7, 1]),
        (4, [1.3] * 6 + [1, 1]),
        (4, [1.2, 1.3, 1.45, 1.6, 1.75, 1, 1, 1]),
    ],
)
def test_slow_devices_do_not_hide_each_other(per_host, factors):
    generator = np.random.default_rng(0)
    old, new = (healthy(generator, len(factors), 6, 0.005) for _ in range(2))
    runs = on_day(1, old, per_host=per_host), on_day(2, new * np.c_[factors], per_host=per_host)
    slow = {f"GPU-T4-{n}" for n, factor in enumerate(factors) if factor > 1}
    assert by_diff(*runs) == by_history(*runs) == by_check(*runs) == (slow, False)


@pytest.mark.parametrize(
    ("factors", "uncertainty"),
    [(np.linspace(1.2, 3, 32), 0), (1.08, 0.012), (3, None)],
    ids=["uneven", "noisy", "few samples"],
)
def test_neither_scatter_nor_doubt_hides_a_slower_pool(factors, uncertainty):
    generator = np.random.default_rng(0)
    noisy = {"warnings": {cell: ["noisy"] for cell in np.ndindex(32, 3)}, "uncertainty": uncertainty}
    old, new = (healthy(generator, 32, 3, 0.005) for _ in range(2))
    runs = on_day(1, old, **noisy), on_day(2, new * np.reshape(factors, (-1, 1)), **noisy)
    assert by_diff(*runs)[1] and by_history(*runs)[1] and by_check(*runs)[1]


@pytest.mark.parametrize("nights", [3, 6, 12])
def test_a_pool_that_slows_every_night_is_never_steady(nights):
    generator = np.random.default_rng(0)
    runs = [on_day(night + 1, 1.1**night * healthy(generator, 8, 3, 0.005)) for night in range(nights)]
    assert any(by_history(*runs))


@pytest.mark.parametrize("factors", [(1.4, 1, 1.4), (1.4, 1.4, 1, 1.4), (1.4, 1, 1.4, 1.4)])
def test_a_relapse_is_a_step(factors):
    generator = np.random.default_rng(0)
    nights = [healthy(generator, 8, 3, 0.005) * np.c_[[factor, *[1] * 7]] for factor in factors]
    assert by_history(*(on_day(day, times) for day, times in enumerate(nights, 1))) == ({"GPU-T4-0"}, False)


def test_a_pool_of_other_devices_is_slower_for_all():
    generator = np.random.default_rng(0)
    old = on_day(1, healthy(generator, 32, 3, 0.005), range(16))
    new = on_day(2, 1.2 * healthy(generator, 32, 3, 0.005), range(16, 32))
    assert by_diff(old, new)[1] and by_check(old, new)[1] and by_history(old, new)[1]


def test_hosts_that_are_measured_in_turn_make_no_step_of_their_pool():
    times = healthy(np.random.default_rng(0), 8, 3, 0.005) * np.repeat([1, 1.2], 4)[:, None]
    first = on_day(1, times, range(4, 8), selecting(hosts=("T4-host0",)))
    second = on_day(2, times, range(4), selecting(hosts=("T4-host1",)))
    assert by_history(first, second) == (set(), False)


def test_a_device_that_was_slow_in_the_reference_too_still_fails_against_it():
    times = np.ones((8, 3)) * np.c_[[1.4, *[1] * 7]]
    found = checked(on_day(2, times, range(1, 8)), reference=on_day(1, times))
    assert found.counts["fail"] == 1


@pytest.mark.parametrize("devices", [1, 8])
def test_history_names_the_case_that_changed_most(devices):
    generator = np.random.default_rng(0)
    nights = [
        healthy(generator, devices, 6, 0.002) * [1, 1, 1, 1, 1, generator.lognormal(0, 0.03)]
        for _ in range(16)
    ]
    for day, times in enumerate(nights):
        times[0, :5] *= 1.33 if day >= 6 else 1
        times[0, 5] *= 2.2 if day >= 11 else 1
    found = trends.of_record(record_of(*(on_day(day, times) for day, times in enumerate(nights, 1))))
    speed = found.devices[0].speed
    assert (speed.case.label, speed.night, np.exp(speed.size)) == (
        "work0[n=5]",
        11,
        pytest.approx(2.2, rel=0.05),
    )


@pytest.mark.parametrize(
    ("factor", "uncertainty", "is_slower"),
    [(5, 0.012, True), (1.3, 0.012, True), (1.3, 0.2, False), (5, None, True), (1.9, None, False)],
)
def test_a_noisy_figure_is_excused_by_no_more_than_its_doubt(factor, uncertainty, is_slower):
    times = np.ones((8, 4)) * np.c_[[factor, *[1] * 7]]
    noisy = {"warnings": {(0, case): ["noisy"] for case in range(4)}, "uncertainty": uncertainty}
    old, new = on_day(1, np.ones((8, 4))), on_day(2, times, **noisy)
    expected = {"GPU-T4-0"} if is_slower else set()
    assert (
        failing(times, **noisy)
        == by_diff(old, new)[0]
        == by_history(old, new)[0]
        == by_check(old, new)[0]
        == expected
    )


@pytest.mark.parametrize(("uncertainty", "verdict"), [(0.012, "fail"), (0.2, "warn")])
def test_a_noisy_figure_fails_a_published_bar_that_its_doubt_does_not_reach(uncertainty, verdict):
    run = card_run(H100, "memcpy", "device", [1800], warnings={(0, 0): ["noisy"]}, uncertainty=uncertainty)
    assert checked(run).counts == {verdict: 1}


@pytest.mark.parametrize(
    ("factor", "columns", "fails"),
    [
        (5, {}, True),
        (1.5, {}, False),
        (5, {"warnings": {(0, 0): ["unverified"]}}, False),
        (5, {"implementation": "imported"}, False),
    ],
)
def test_the_far_slower_of_two_fails_if_both_outputs_were_verified(factor, columns, fails):
    found = checked(simulated([[1.0], [factor]], **columns))
    assert [row["device_id"] for row in found.rows if row["verdict"] == "fail"] == ["GPU-T4-1"] * fails


@pytest.mark.parametrize(
    ("warnings", "expected"), [({}, {"GPU-T4-1", "GPU-T4-2"}), ({(0, 0): ["unverified"]}, set())]
)
def test_a_second_slow_device_clears_neither_beside_a_verified_one(warnings, expected):
    assert failing([[1.0], [5.0], [5.0]], warnings=warnings) == expected

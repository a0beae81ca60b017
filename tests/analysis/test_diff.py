"""What `diff` counts as a regression, and what it allows for. The rows are made up."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest

from fleetmark.orchestrator.analysis.diff import changes
from fleetmark.orchestrator.report import data_rows
from fleetmark.orchestrator.report.wording import change_text
from tests.support.fleets import healthy, simulated
from tests.support.run_pairs import is_alarm, judged, unchanged
from tests.support.timelines import on_day, selecting, statuses, with_temporary_id

ONES = np.ones((8, 2))


def first_row(old, new):
    found = changes.diff(old, new)
    row = data_rows.change_row(found.rows[0])
    assert found.has_findings == any(change.is_regression for change in found.rows)
    return row


def slowed(old, new, **columns):
    found = changes.diff(simulated(old, per_host=4), simulated(new, per_host=4, **columns))
    return {device.device_id for row in found.rows for device in row.clearly_slowed}


@pytest.mark.parametrize("status", ["lost", "unsupported", "busy", "error"])
def test_a_device_without_its_figure_is_a_regression_once(status):
    broken = on_day(2, ONES, status=statuses(ONES.shape, status, 5))
    row = first_row(on_day(1, ONES), broken)
    assert row["regression"] and row["verdict"] == "inconclusive"
    assert row["unmeasured_devices"] == ["GPU-T4-5 of T4-host1"]
    assert status.replace("unsupported", "not supported") in row["message"]
    assert not first_row(broken, broken)["regression"]


def test_a_gpu_that_fell_off_the_bus_is_missing_and_not_swapped():
    fallen = with_temporary_id(on_day(2, ONES, [3]), "T4-host0", 3)
    in_its_slot = [row | {"pci_address": f"0:{row['index']}"} for row in fallen.devices.to_pylist()]
    fallen = replace(fallen, devices=pa.Table.from_pylist(in_its_slot, fallen.devices.schema))
    assert first_row(on_day(1, ONES), fallen)["message"] == "Missing from the new run: GPU-T4-3 of T4-host0."


def test_devices_that_were_not_selected_or_were_all_replaced_are_not_missing():
    one_host = on_day(2, ONES, range(4), selecting(hosts=("T4-host1",)))
    assert first_row(on_day(1, ONES), one_host)["verdict"] == "same"
    old = on_day(1, ONES, range(4, 8))
    assert not first_row(old, on_day(2, ONES, range(4)))["regression"]
    assert first_row(old, on_day(2, ONES, range(5)))["regression"]


def test_a_case_with_another_implementation_is_not_missing():
    found = changes.diff(simulated(ONES), simulated(ONES, implementation=["torch", "other"]))
    assert not found.has_findings and [row.verdict for row in found.rows].count("incomparable") == 2


@pytest.mark.parametrize("count", range(1, 9))
def test_any_number_of_slowed_devices_is_a_regression(count):
    generator = np.random.default_rng(count)
    old, new = (healthy(generator, 8, 3, 0.005) for _ in range(2))
    new[:count, 0] *= 1.4
    row = first_row(simulated(old, per_host=4), simulated(new, per_host=4))
    assert row["regression"]
    assert row["verdict"] == "slower" or len(row["slowed_devices"]) == count


def test_a_rate_slows_when_it_falls():
    rates = {"unit": "GB/s", "higher_is_better": True}
    old, new = simulated(ONES, **rates), simulated(ONES * ([[0.5], [2]] + [[1]] * 6), **rates)
    row = first_row(old, new)
    assert (row["slowed_devices"], row["max_slowdown"]) == (["GPU-T4-0 of T4-host0"], 2)
    assert "GPU-T4-0 of T4-host0 (T4) is 2.00× slower" in change_text.summary(changes.diff(old, new))[1]


def test_one_noisy_or_contended_figure_is_no_regression():
    new = ONES.copy()
    new[0, 0] = 2
    assert slowed(ONES, new) == {"GPU-T4-0"}
    assert not slowed(ONES, new, warnings={(0, 0): ["contended"]})
    row = first_row(simulated(ONES), simulated(new, warnings={(0, 0): ["noisy"]}))
    assert not row["regression"] and "may be noise" in row["message"]


def test_a_device_with_no_peers_needs_a_larger_slowdown():
    one, two = np.ones((1, 4)), np.ones((2, 4))
    assert slowed(one, 1.3 * one) == {"GPU-T4-0"}
    assert not slowed(one, 1.1 * one) and not slowed(one, one * [1.2, 1, 1, 1])
    assert slowed(two, two * [[2, 1, 1, 1], [1, 1, 1, 1]]) == {"GPU-T4-0"}


def test_a_host_that_slowed_is_named_and_a_device_that_missed_a_gain_is_not():
    old = np.ones((16, 3))
    assert slowed(old, old * np.repeat([1.25, 1, 1, 1], 4)[:, None]) == {f"GPU-T4-{n}" for n in range(4)}
    assert not slowed(old, old * ([[1]] + [[0.7]] * 15))


@pytest.mark.parametrize("hosts", [1, 2, 4])
def test_hosts_that_shift_seldom_raise_an_alarm_and_hide_no_real_change(hosts):
    generator = np.random.default_rng(0)
    pairs = [unchanged(generator, hosts, 4, cases=10) for _ in range(60)]
    assert sum(is_alarm(old, new, 4) for old, new in pairs) <= 4
    for old, new in pairs[:5]:
        assert judged(old, new * ([1.2] + [1] * 9), 4)[0][0] == "slower"


def test_the_simulations_judge_as_diff_does():
    old, new = unchanged(np.random.default_rng(0), 2, 4, cases=10)
    new[:, 0] *= 1.2
    new[5, 1:] *= 1.2
    found = changes.diff(simulated(old, per_host=4), simulated(new, per_host=4))
    assert judged(old, new, 4) == (["slower", *[None] * 9], {5})
    assert [row.verdict == "slower" for row in found.rows] == [True, *[False] * 9]
    assert slowed(old, new) == {"GPU-T4-5"}

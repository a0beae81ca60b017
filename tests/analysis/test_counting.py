"""Which rows count, across attempts and runs. The rows are made up."""

import itertools
from dataclasses import replace
from datetime import datetime, timezone

import numpy as np
import pyarrow as pa
import pytest

from fleetmark.orchestrator.analysis.compare.comparison import compare
from fleetmark.orchestrator.inputs.criteria import read_criteria
from fleetmark.orchestrator.report.data_rows import comparison_of_run
from tests.support.fleets import checked, checked_together, record_of, simulated

SLOW_FIRST_DEVICE = [[1.3]] + [[1.0]] * 5


def dated(day, values, by, **columns):
    """A run whose rows have their time, or only its manifest, as after an import."""
    time = datetime(2026, 1, day, tzinfo=timezone.utc)
    if by == "rows":
        return simulated(values, run_id=f"day{day}", started_at=time, **columns)
    run = simulated(values, run_id=f"day{day}", **columns)
    return replace(run, manifest=run.manifest | {"started_at": time.isoformat()})


def compared(runs):
    return compare(record_of(*runs))


def with_rows(run, more):
    return replace(run, measurements=pa.concat_tables([run.measurements, more.measurements]))


@pytest.mark.parametrize("by", ["rows", "manifest"])
@pytest.mark.parametrize(("newest", "verdict"), [(1.01, "pass"), (1.5, "fail")])
def test_compare_and_check_both_take_the_newest_figure_in_any_order(by, newest, verdict):
    runs = [dated(1, SLOW_FIRST_DEVICE, by), dated(2, [[1.2]], by), dated(3, [[newest]], by)]
    for order in itertools.permutations(runs):
        (result,) = compared(order).rows
        row = checked_together(order).rows[0]
        assert (result.worst, result.devices, row["device_id"], row["verdict"]) == (
            newest,
            6,
            "GPU-T4-0",
            verdict,
        )
        assert row["measured"] == ("1.50 s" if verdict == "fail" else None)


def test_a_contended_figure_does_not_replace_an_older_clean_one():
    runs = [dated(1, SLOW_FIRST_DEVICE, "rows"), dated(2, [[1.0]], "rows", warnings={(0, 0): ["contended"]})]
    assert compared(runs).rows[0].worst == 1.3 and checked_together(runs).counts == {"fail": 1, "pass": 5}


@pytest.mark.parametrize(
    ("fault", "counts"),
    [
        ({"status": "wrong_result"}, {"fail": 1, "pass": 5}),
        ({"warnings": {(0, 0): ["stray_output"]}}, {"warn": 1, "pass": 5}),
        ({"warnings": {(0, 0): ["ecc_errors"]}}, {"pass": 6}),
        ({"warnings": {(0, 0): ["throttled"]}}, {"pass": 6}),
    ],
)
def test_a_later_pass_clears_only_what_a_repair_can_mend(fault, counts):
    runs = [dated(1, [[1.0]], "rows", **fault), dated(2, np.ones((6, 1)), "rows")]
    for order in itertools.permutations(runs):
        assert checked_together(order).counts == counts


@pytest.mark.parametrize("devices", [2, 6])
def test_a_wrong_ceiling_fails_its_device_and_no_other(tmp_path, devices):
    ceiling = simulated([[np.nan]], case="work0[n=8192]", case_id="ceiling", status="wrong_result")
    run = with_rows(simulated(np.ones((devices, 1))), ceiling)
    (tmp_path / "terms.csv").write_text("pool,case,max\nT4,work0,2 s\n")
    for criteria in ((), read_criteria(tmp_path / "terms.csv")):
        result = checked(run, criteria)
        has_basis = criteria or devices > 2
        assert result.counts == {"fail": 1, "pass" if has_basis else "warn": devices - 1}
        assert (result.rows[0]["device_id"], result.rows[0]["measured"]) == ("GPU-T4-0", "wrong_result")


@pytest.mark.parametrize("status", ["busy", "unavailable", "lost"])
def test_a_retest_that_could_not_be_made_is_said_and_the_figure_stands(status):
    first = simulated(SLOW_FIRST_DEVICE, attempt_reason="first")
    run = with_rows(first, simulated([[np.nan]], attempt=2, attempt_reason="retest", status=status))
    row = checked(run).rows[0]
    (finding,) = row["findings"]
    ending = "did not finish" if status == "lost" else "did not run"
    assert row["verdict"] == "fail" and f"Its re-test {ending} (the device was {status})." in finding
    assert not compared([run]).has_findings

    resumed = with_rows(run, simulated([[1.3]], attempt=3, attempt_reason="retest"))
    assert "re-tested" not in checked(resumed).rows[0]["findings"][0]


def test_rows_that_are_kept_apart_have_different_keys_in_the_comparison():
    run = simulated([[1.0], [2.0]], implementation_version=[[1], [2]])
    table = comparison_of_run(run)
    assert table["variant"].to_pylist() == ["kernel v1", None]

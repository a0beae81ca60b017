"""A count of which less is better may be 0 or below. A time or a speed may not. The rows are made up."""

import numpy as np
import pyarrow.parquet as pq
import pytest

from fleetmark.orchestrator.analysis.acceptance import peers
from fleetmark.orchestrator.analysis.compare import comparison
from fleetmark.orchestrator.analysis.diff import changes
from fleetmark.orchestrator.analysis.procurement import ranking
from fleetmark.orchestrator.inputs.criteria import read_criteria
from fleetmark.orchestrator.report.html import page
from fleetmark.orchestrator.report.wording import change_text, ranking_text
from fleetmark.orchestrator.session.reading import read_record
from tests.support.fleets import checked, healthy, record_of, simulated

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")  # such as a division by zero


def errors(*counts):
    return simulated(np.array(counts, float)[:, None], unit="errors")


def not_passing(run, criteria=()):
    return {
        row["device_id"]: row["verdict"] for row in checked(run, criteria).rows if row["verdict"] != "pass"
    }


@pytest.mark.parametrize(
    ("counts", "expected"),
    [
        ([0], {"GPU-T4-0": "warn"}),
        ([0] * 8, {}),
        ([-3] * 8, {}),
        ([5, 0], {"GPU-T4-0": "warn", "GPU-T4-1": "warn"}),
        ([5, 0, 0], {"GPU-T4-0": "fail"}),
        ([5, *[0] * 7], {"GPU-T4-0": "fail"}),
        ([0, *[5] * 7], {f"GPU-T4-{n}": "warn" for n in range(1, 8)}),
        ([-2, -3, -3.01, -2.99, -3, -4], {"GPU-T4-0": "fail"}),
    ],
)
def test_a_count_is_judged_against_its_peers(counts, expected):
    assert not_passing(errors(*counts)) == expected


def test_errors_among_peers_with_none_fail_beside_timed_cases_and_are_retested():
    values = healthy(np.random.default_rng(0), 8, 7, spread=0.005)
    values[:, 0] = [5, *[0] * 7]
    values[3, 1] *= 1.2
    run = simulated(values, per_host=4, unit=["errors", *"ssssss"])
    assert not_passing(run) == {"GPU-T4-0": "fail", "GPU-T4-3": "fail"}
    assert checked(run).rows[0]["findings"] == [
        "work0[n=0] is worse than the pool's median: 5.00 errors against 0.00 errors. "
        "The maximum allowed is 0.00 errors."
    ]
    assert ("GPU-T4-0", "work0[n=0]") in peers.suspects(record_of(run))


@pytest.mark.parametrize("value", [0, -1])
@pytest.mark.parametrize("kind", [{"unit": "s"}, {"unit": "ms"}, {"unit": "GB/s", "higher_is_better": True}])
def test_a_time_or_a_speed_of_zero_fails_check_and_diff(kind, value):
    old, new = simulated(np.ones((4, 1)), **kind), simulated([[value], [1.0], [1.0], [1.0]], **kind)
    assert not_passing(new) == {"GPU-T4-0": "fail"}
    changed = changes.diff(old, new)
    assert changed.has_findings and "a value of 0 or less" in change_text.message(changed.rows[0])


def test_a_contract_may_allow_no_errors(tmp_path):
    (tmp_path / "terms.csv").write_text("pool,case,max\nT4,work0,0 errors\n")
    criteria = read_criteria(tmp_path / "terms.csv")
    assert not_passing(errors(1, 1, 0), criteria) == {"GPU-T4-0": "fail", "GPU-T4-1": "fail"}
    assert checked(errors(1), criteria).rows[0]["required"] == "at most 0 errors"


def test_a_count_of_zero_is_shown_and_leaves_the_rank_to_the_other_cases():
    units = {"unit": ["errors", "s"]}
    evidence = record_of(simulated([[0, 2.0]] * 3, **units), simulated([[0, 1.0]] * 3, "A100", **units))
    compared = comparison.of_record(evidence, "T4")
    assert (compared.rows[0].value, compared.rows[0].speedup, compared.has_findings) == (0, None, False)
    ranked = ranking.rank(compared, evidence, ranking.RankOptions())
    assert (ranked.rows[0].pool, ranked.rows[0].score, ranked.has_findings) == ("A100", 2, False)
    assert (
        "Not counted, because T4, A100 measured 0 or less, which gives no speed-up: work0[n=0]."
        in ranking_text.headline(ranked)
    )


@pytest.mark.parametrize(
    ("old", "new", "verdict", "change"),
    [
        ([0], [0], "same", 0),
        ([0, 0, 0], [0, 5, 0], "slower", None),
        ([5, 5, 5], [0, 0, 0], "faster", -1),
        ([0, 1, 1, 2], [50, 51, 51, 52], "slower", 50),
        ([0, 1, 1, 2], [1, 0, 2, 1], "inconclusive", 0),
        ([-4, -4, -4], [-2, -2, -2], "slower", 0.5),
    ],
)
def test_diff_follows_a_count_through_zero(old, new, verdict, change):
    changed = changes.diff(errors(*old), errors(*new))
    assert (changed.rows[0].verdict, changed.rows[0].change) == (verdict, pytest.approx(change))
    assert changed.has_findings == (verdict == "slower")


def test_diff_names_a_device_whose_count_leapt_beside_one_with_none():
    (row,) = changes.diff(errors(0, 10, 11, 12, 9, 10), errors(0, 11, 10, 500, 9, 12)).rows
    assert [device.device_id for device in row.clearly_slowed] == ["GPU-T4-3"]


def test_the_report_gives_no_percentage_of_zero(tmp_path):
    made = errors(5, *[0] * 7)
    pq.write_table(made.measurements, tmp_path / "measurements.parquet")
    pq.write_table(made.devices, tmp_path / "devices.parquet")
    (tmp_path / "run.json").write_text('{"format_version": 1, "state": "finished"}')
    html = page.render(read_record([tmp_path]), ranking.RankOptions()).decode()
    assert "Send back or repair 1 of 8 devices." in html and "Its result: 5.00 errors." in html
    assert "≠0!" in html and "GPU-T4-0 of T4-host0: over 0" in html

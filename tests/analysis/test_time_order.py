"""The newest evidence about a device counts, in any order of the runs. The rows are made up."""

import itertools
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest

from fleetmark.orchestrator.analysis.acceptance.findings import Verdict
from fleetmark.orchestrator.analysis.compare import caveats
from fleetmark.orchestrator.analysis.compare.comparison import compare
from fleetmark.orchestrator.report import data_rows
from fleetmark.orchestrator.report.wording import caveat_text
from tests.support.fleets import checked_together, healthy, record_of
from tests.support.timelines import on_day, selecting, statuses, with_temporary_id

ONES = np.ones((8, 2))
OTHERS = range(1, 8)


def gaps(*runs):
    """The devices that fail or are not measured, which must be the same in both orders."""
    forward, backward = (
        {
            row["device_id"]: row["verdict"]
            for row in checked_together(order).rows
            if row["verdict"] in ("fail", "not_measured")
        }
        for order in (runs, runs[::-1])
    )
    assert forward == backward
    return forward


def compared(*runs):
    return compare(record_of(*runs))


def notes(*runs):
    return " ".join(caveat_text.sentences(caveats.of_comparison(compared(*runs), record_of(*runs))))


def first_device(day, status, **options):
    return on_day(day, ONES, status=statuses(ONES.shape, status, 0), **options)


def retest(day, **columns):
    return on_day(day, ONES, OTHERS, selecting(device_ids=("GPU-T4-0",)), **columns)


@pytest.mark.parametrize(
    ("status", "verdict"), [("lost", "not_measured"), ("error", "fail"), ("crashed", "fail")]
)
def test_a_failure_counts_until_a_newer_run_measures_the_device(status, verdict):
    runs = [on_day(1, ONES), first_device(2, status)]
    assert gaps(*runs) == {"GPU-T4-0": verdict} and compared(*runs).has_findings
    assert gaps(*runs, retest(3, status="busy")) == {"GPU-T4-0": verdict}
    assert gaps(*runs, retest(3)) == {} and not compared(*runs, retest(3)).has_findings


def test_a_retest_clears_a_gpu_that_fell_off_and_no_wrong_result():
    assert gaps(first_device(1, "wrong_result"), retest(2)) == {"GPU-T4-0": "fail"}
    assert gaps(first_device(1, "error", warnings={(0, 0): ["fell_off"]}), retest(2)) == {}


def test_a_busy_device_keeps_its_figure_and_an_unsupported_one_does_not_pass():
    assert gaps(on_day(1, ONES), first_device(2, "busy")) == {}
    assert gaps(on_day(1, ONES), first_device(2, "unsupported")) == {"GPU-T4-0": "not_measured"}


def test_a_device_lost_in_a_resume_is_newer_than_a_run_in_between():
    resumed = first_device(1, "lost", attempt_reason="resume")
    assert gaps(resumed, retest(2)) == {}
    resumed = replace(resumed, manifest=resumed.manifest | {"resumed_at": ["2026-01-03T00:00:00+00:00"]})
    assert gaps(resumed, retest(2)) == {"GPU-T4-0": "not_measured"}


@pytest.mark.parametrize(
    ("without", "selection", "absent"),
    [
        ([0], {}, [0]),
        (range(4), {}, range(4)),
        (OTHERS, {"device_ids": ("GPU-T4-0",)}, []),
        (range(3, 8), {"hosts": ("*host0",)}, [3]),
        (range(2, 8), {"max_per_pool": 2}, []),
        ([7], {"max_per_pool": 8}, [7]),
    ],
)
def test_a_newer_run_speaks_only_for_the_devices_that_it_selected(without, selection, absent):
    runs = on_day(1, ONES), on_day(2, ONES, without, selecting(**selection))
    assert gaps(*runs) == {f"GPU-T4-{n}": "not_measured" for n in absent}
    assert ("Gone since" in notes(*runs)) == bool(absent)
    assert gaps(*runs, on_day(3, ONES)) == {}


def test_runs_of_other_nodes_or_of_the_cpus_lack_nothing():
    assert gaps(on_day(1, ONES, range(4)), on_day(2, ONES, range(4, 8))) == {}
    gpus, cpus = on_day(1, ONES), on_day(2, ONES, pool="cpu", host="T4-host0")
    gpus.manifest["sweep"]["device"], cpus.manifest["sweep"]["device"] = "gpu", "cpu"
    assert gaps(gpus, cpus) == {}


def test_a_gpu_under_its_temporary_id_is_no_pass_until_it_is_back():
    runs = on_day(1, ONES), with_temporary_id(on_day(2, ONES, [3]), "T4-host0", 3)
    assert gaps(*runs) == {"GPU-T4-3": "not_measured", "T4-host0:3": "not_measured"}
    (row,) = (row for row in checked_together(runs).rows if row["device_id"] == "GPU-T4-3")
    assert "It may be T4-host0:3" in row["findings"][0]
    assert gaps(*runs, on_day(3, ONES)) == {} and not compared(*runs, on_day(3, ONES)).has_findings


def test_a_neighbour_that_takes_the_index_of_a_lost_gpu_does_not_clear_it():
    fallen = with_temporary_id(on_day(1, ONES, [2]), "T4-host0", 2)
    later = on_day(2, ONES, [2])
    renumbered = [row | {"index": min(row["index"], 2)} for row in later.devices.to_pylist()]
    later = replace(later, devices=pa.Table.from_pylist(renumbered, later.devices.schema))
    assert gaps(fallen, later) == {"T4-host0:2": "not_measured"}


def test_a_newer_run_recounts_the_gpus_that_were_expected():
    def expecting(day, without):
        run = on_day(day, ONES, without, selecting(expect_gpus=8))
        return replace(run, manifest=run.manifest | {"missing_gpus": len(without)})

    rows = checked_together([expecting(1, [7]), expecting(2, [7])]).rows
    assert rows[0]["findings"] == ["1 of the expected GPUs did not join the cluster."]
    assert gaps(expecting(1, [7]), retest(2)) == {None: "not_measured"}
    assert gaps(expecting(1, [7]), expecting(2, [])) == {}


def test_compare_says_when_runs_disagree():
    assert "disagree" not in notes(on_day(1, ONES), on_day(2, 1.03 * ONES))
    assert "disagree on 2 cases of T4" in notes(on_day(1, ONES), on_day(2, 1.07 * ONES))
    slow_first = ONES * ([[1.5]] + [[1]] * 7)
    said = notes(on_day(1, slow_first), retest(2))
    assert "on GPU-T4-0, work0[n=0] gave 1.50 s in run98, and 1.00 s in run97" in said
    assert "disagree" not in notes(on_day(1, slow_first), on_day(2, slow_first, OTHERS))
    assert "other devices" in notes(on_day(1, ONES, range(4)), on_day(2, 2 * ONES, range(4, 8)))


def random_history(generator):
    """Three runs, often of the same second, with slow, failed and absent devices."""
    outcomes = ["ok", "lost", "error", "busy", "wrong_result", "unsupported"]
    return [
        on_day(
            int(generator.integers(1, 3)),
            healthy(generator, 8, 2) * generator.choice([1, 1.4], (8, 1), p=[0.85, 0.15]),
            without=generator.choice(8, generator.integers(3), replace=False),
            run_id=f"{generator.integers(1000)}-{n}",
            status=generator.choice(outcomes, (8, 2), p=[0.85, *[0.03] * 5]),
        )
        for n in range(3)
    ]


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.slow
def test_no_order_of_the_runs_changes_any_output(seed):
    first, *others = (
        (vars(checked_together(order)), data_rows.comparison_table(compared(*order)).to_pylist())
        for order in itertools.permutations(random_history(np.random.default_rng(seed)))
    )
    assert all(output == first for output in others)


@pytest.mark.parametrize("seed", range(6))
def test_adding_a_run_with_a_lost_gpu_improves_no_verdict(seed):
    generator = np.random.default_rng(seed)
    runs = random_history(generator)
    before = {row["device_id"]: Verdict(row["verdict"]) for row in checked_together(runs).rows}
    for lost in generator.choice(8, 2, replace=False):
        name, others = f"GPU-T4-{lost}", set(range(8)) - {lost}
        added = on_day(3, ONES, others, selecting(device_ids=(name,)), status="lost")
        after = {row["device_id"]: Verdict(row["verdict"]) for row in checked_together([added, *runs]).rows}
        assert after[name] in (Verdict.FAIL, Verdict.NOT_MEASURED)
        assert all(after[device].order <= verdict.order for device, verdict in before.items())

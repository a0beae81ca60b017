import json

import numpy as np
import pyarrow as pa
import pytest

from fleetmark.orchestrator.analysis.compare import comparison, published
from fleetmark.orchestrator.analysis.diff import changes
from fleetmark.orchestrator.analysis.procurement import ranking
from fleetmark.orchestrator.inputs.criteria import read_criteria
from fleetmark.orchestrator.inputs.prices.price import Price
from fleetmark.orchestrator.inputs.weights import read_weights
from fleetmark.orchestrator.model.errors import InputError
from fleetmark.orchestrator.report import data_rows
from fleetmark.orchestrator.report.wording import caveat_text, change_text, ranking_text
from tests.support.fleets import (
    checked,
    checked_together,
    failing,
    healthy,
    outlying,
    record_of,
    simulated,
    verdicts,
)


@pytest.fixture
def generator():
    return np.random.default_rng(0)


def ranked(*runs, **options):
    evidence = record_of(*runs)
    result = ranking.rank(comparison.of_record(evidence, "T4"), evidence, ranking.RankOptions(**options))
    rows = {row.pool: data_rows.rank_row(row) for row in result.rows}
    return rows, " ".join(ranking_text.headline(result)), result.has_findings


def by_device(run, criteria=()):
    return {row["device_id"]: row for row in checked(run, criteria).rows}


def test_workloads_weigh_equally_however_many_cases_they_have(tmp_path):
    names = {"workload": ["many", "many", "many", "one"]}
    runs = simulated(np.ones((1, 4)), **names), simulated([[1 / 4, 1 / 4, 1 / 4, 2]], "A100", **names)
    rows, headline, findings = ranked(*runs)
    assert (rows["A100"]["score"], rows["A100"]["rank"], findings) == (pytest.approx(2**0.5), 1, False)
    assert "Without many, T4 would come first." in headline and rows["A100"]["chance_best"] > 0.99
    (tmp_path / "w.csv").write_text("workload,weight\nONE,2")
    rows, headline, _ = ranked(*runs, weights=read_weights(tmp_path / "w.csv"))
    assert rows["A100"]["score"] == pytest.approx(0.5) and "`--weights` gives them no weight" in headline


def test_what_is_left_out_is_named_and_a_failure_makes_a_rank_conditional():
    status = [["ok", "unsupported", "ok", "ok"], ["ok", "unsupported", "ok", "oom"]]
    slow = simulated(np.ones((2, 4)), status=status, power_w=70.0)
    options = {"status": status[0], "warnings": {(0, 3): ["host_bound"]}, "power_w": 400.0}
    fast = simulated([[0.25, 1, 0.25, 9]], "A100", **options)
    rows, headline, findings = ranked(slow, fast, prices=[Price("T4", 1, ""), Price("A100", 5, "")])
    assert [
        rows["A100"][name] for name in ("score", "break_even_price", "equivalent_devices", "score_per_watt")
    ] == pytest.approx([4, 4, 25, 0.01])
    assert (rows["T4"]["rank"], rows["T4"]["conditional"], rows["A100"]["conditional"], findings) == (
        1,
        True,
        False,
        True,
    )
    assert all(
        words in headline
        for words in (
            "cannot run them: work1",
            "no result for work3[n=3] (out of memory)",
            "more than the GPU: work3",
        )
    )


def test_a_close_race_is_said_to_be_unsure(generator):
    pool = healthy(generator, 8, 1)
    close, clear = (ranked(simulated(pool), simulated(pool * gap, "A100")) for gap in (0.998, 0.8))
    assert 0.4 < close[0]["A100"]["chance_best"] < 0.8 and clear[0]["A100"]["chance_best"] > 0.995
    assert "Its 0.20% lead is within the spread between devices" in close[1]
    assert "Its 25% lead is well beyond the spread between devices." in clear[1]


@pytest.mark.parametrize("own", [0, 0.9])
def test_healthy_pools_pass_and_a_slow_device_fails(generator, own):
    pools = [healthy(generator, 8, own=own) for _ in range(20)]
    assert sum(bool(outlying(pool)) for pool in pools) <= 2
    for pool in pools:
        pool[3, 7] *= 1.15
    assert sum(3 in outlying(pool) for pool in pools) >= 17


def test_one_case_follows_the_plain_rule_in_either_direction():
    times = np.array([[1.0], [1.01], [0.99], [1.0], [1.005], [1.045], [1.08], [0.8]])
    assert failing(times) == failing(1 / times, unit="GB/s", higher_is_better=True) == {"GPU-T4-6"}


@pytest.mark.parametrize("flag", ["noisy", "host_bound", "remote_cpus", "contended"])
def test_an_outlier_on_a_doubtful_case_is_only_a_warning(flag):
    rows = by_device(simulated([[1.0]] * 5 + [[2.0]], warnings={(5, 0): [flag]}))
    assert rows["GPU-T4-5"]["verdict"] == "warn"


@pytest.mark.parametrize("flag", ["host_bound", "remote_cpus"])
def test_a_time_that_may_be_the_hosts_neither_meets_a_contract_nor_rejects_the_device(tmp_path, flag):
    (tmp_path / "terms.csv").write_text("pool,case,max\nT4,work0,1.5 s\n")
    run = simulated([[1.0], [2.0], [2.0]], warnings={(0, 0): [flag], (1, 0): [flag]})
    rows = by_device(run, read_criteria(tmp_path / "terms.csv"))
    assert [rows[f"GPU-T4-{n}"]["verdict"] for n in range(3)] == ["pass", "not_measured", "fail"]


def test_a_copy_from_remote_cpus_lowers_no_pools_score():
    far = simulated([[0.5, 9]], "A100", warnings={(0, 1): ["remote_cpus"]})
    rows, headline, _ = ranked(simulated([[1.0, 1.0]]), far)
    assert rows["A100"]["score"] == pytest.approx(2) and "far from their GPU: work1" in headline


def test_small_pools_and_a_mad_of_zero_are_said():
    pair, flat = checked(simulated([[1.0], [1.5]])), checked(simulated([[1.0]] * 5 + [[1.02], [1.2]]))
    assert [row["verdict"] for row in pair.rows] == ["warn", "warn"] and "too few" in pair.notes[0]
    assert flat.counts == {"fail": 1, "pass": 6} and "exactly the same value" in flat.notes[0]


def test_faults_fail_and_what_is_missing_never_passes():
    status = [["wrong_result", "oom"], ["crashed", "oom"], ["lost", "oom"], ["ok", "oom"], ["ok", "oom"]]
    rows = by_device(simulated(np.ones((5, 2)), status=status, warnings={(3, 0): ["ecc_errors"]}))
    assert [rows[f"GPU-T4-{n}"]["verdict"] for n in range(5)] == [
        "fail",
        "fail",
        "not_measured",
        "fail",
        "not_measured",
    ]
    assert rows["GPU-T4-0"]["retest"] == "fleetmark run standard --pool T4 --host T4-host0"


def test_the_cause_comes_from_the_evidence(generator):
    times, clock, width = healthy(generator, 16, 1, 0.002), np.full((16, 1), 1400.0), np.full((16, 1), 16)
    times[[0, 2, 3]] *= 1.2
    clock[0], width[0] = 1100, 8
    rows = by_device(simulated(times, per_host=2, sm_clock_mhz=clock, pcie_width=width))
    assert (
        rows["GPU-T4-0"]["cause"]
        == "a lower clock, 1100 MHz against 1400; a narrower PCIe link, 8 lanes against 16"
    )
    assert rows["GPU-T4-2"]["cause"] == "the host, as both of its measured devices are slow"


def test_criteria_add_floors_counts_and_versions(tmp_path):
    def held_to(text):
        (tmp_path / "terms.csv").write_text("pool,case,min,max,count,driver_version\n" + text)
        return by_device(simulated([[0.010], [0.0102]], flops=1e12), read_criteria(tmp_path / "terms.csv"))

    rows = held_to("T4,work0,99 TFLOP/s,11 ms,3,")
    assert [rows[name]["verdict"] for name in ("GPU-T4-0", "GPU-T4-1", None)] == ["pass", "fail", "fail"]
    assert (rows["GPU-T4-1"]["measured"], rows["GPU-T4-1"]["required"]) == (
        "98.0 TFLOP/s",
        "at least 99 TFLOP/s",
    )
    assert (
        held_to("T4,,,,,570")["GPU-T4-0"]["verdict"]
        == held_to("H100,,,,,570")[None]["verdict"]
        == "not_measured"
    )
    for text, words in (
        ("T4,work0,5 GB/s", "line 2: work0.*can't be held"),
        ("T4,other,5 s", "no case matches"),
    ):
        with pytest.raises(InputError, match=words):
            held_to(text)


def test_diff_finds_a_change_and_nothing_else(generator):
    devices = healthy(generator, 8, spread=0.1)  # which pairing takes out
    old, new = (devices * healthy(generator, 8, spread=0.014) for _ in range(2))
    assert set(verdicts(old, new)) <= {"same", "inconclusive"} and verdicts(old, new).count("same") > 40
    new[:, :2] *= [1.1, 0.9]
    assert verdicts(old, new)[:2] == ["slower", "faster"]
    assert set(verdicts(old, old * 1.1)) == {"slower"}
    assert set(verdicts(old, new, implementation="other")) == {"incomparable"}
    assert set(verdicts(old[:1], new[:1])) == {"inconclusive"}


def test_diff_names_swaps_changes_and_new_failures():
    def run(name, driver, status):
        made = simulated(np.ones((2, 1)), status=status)
        rows = [row | {"driver_version": driver, "pci_address": "0:1"} for row in made.devices.to_pylist()]
        rows[0]["device_id"] = name
        return type(made)(
            made.location, made.manifest, pa.Table.from_pylist(rows, made.devices.schema), made.measurements
        )

    found = changes.diff(run("GPU-old", "550", "ok"), run("GPU-new", "570", [["ok"], ["oom"]]))
    assert change_text.notes(found) == [
        "The driver version of T4 went from 550 to 570.",
        "GPU-old of T4-host0 was swapped for GPU-new.",
    ]
    assert found.has_findings and "now fails" in change_text.message(found.rows[0])


def test_compare_gives_energy_and_the_share_of_the_datasheet():
    run = simulated([[0.01]], "NVIDIA A100-SXM4-40GB", flops=1.56e12, dtype="f16", energy_j=3.12)
    (row,) = data_rows.comparison_of_run(run).to_pylist()
    assert (row["peak_share"], row["energy_per_unit"]) == pytest.approx((0.5, 2e-12), rel=1e-9, abs=0)
    assert "A100 40GB" in row["peak_source"]


def test_published_figures_are_marked_and_another_scene_is_said():
    params = json.dumps(
        {"scene": "large", "dtype": "f16", "phase": "forward", "algo": "default", "scan": "synthetic"}
    )
    run = simulated([[0.1287]], "mine", workload="spconv_net", params=params, implementation="spconv")
    shown, notes = published.beside(comparison.compare(record_of(run)))
    rows = {row.pool: data_rows.comparison_row(row) for row in shown.rows}
    notes = [caveat_text.PUBLISHED_NOTES[note] for note in notes]
    assert (
        rows["A100 (published)"]["speedup"] == pytest.approx(6.48, abs=0.005) and "another scene" in notes[1]
    )
    assert rows["T4 (published)"]["warnings"] == ["published"] and len(rows) == 8


def merged(*runs):
    return {row["device_id"]: row["verdict"] for row in checked_together(runs).rows}


def test_a_later_retest_clears_a_device_and_pools_that_share_ids_stay_apart():
    first = simulated([[1.3]] + [[1.0]] * 5)
    assert merged(first)["GPU-T4-0"] == "fail"
    assert set(merged(first, simulated([[1.0]], run_id="run2")).values()) == {"pass"}
    other = simulated([[0.2]] * 6, run_id="other")
    renamed = [
        table.set_column(table.column_names.index("pool"), "pool", [["A100"] * 6])
        for table in (other.devices, other.measurements)
    ]
    found = merged(first, type(other)(other.location, other.manifest, *renamed))
    assert len(found) == 12 and [name for name in found if found[name] != "pass"] == ["GPU-T4-0 of T4"]


def test_a_gap_a_zero_and_a_slow_host_do_not_pass(generator):
    times, status = np.ones((6, 2)), np.full((6, 2), "ok", object)
    times[0, 0], status[1, 1] = 0, "unsupported"
    found = merged(simulated(times, status=status))
    assert [found[f"GPU-T4-{n}"] for n in range(3)] == ["fail", "not_measured", "pass"]
    times = healthy(generator, 16, 10, 0.005) * np.repeat([1, 1.2], 8)[:, None]
    assert checked(simulated(times, per_host=8)).counts == {"pass": 8, "fail": 8}


def test_diff_sees_broad_regressions_one_slowed_device_and_lost_cases(generator):
    old = healthy(generator, 8, 10, 0.005)
    assert set(verdicts(old, old * np.linspace(1.2, 1.6, 10))) == {"slower"}
    old = healthy(generator, 64, 1, 0.005)
    (row,) = changes.diff(simulated(old), simulated(old * ([[2]] + [[1]] * 63))).rows
    assert row.verdict == "inconclusive" and "GPU-T4-0" in change_text.message(row)
    assert changes.diff(
        simulated(np.ones((1, 2))), simulated(np.ones((1, 2)), status=["ok", "lost"])
    ).has_findings

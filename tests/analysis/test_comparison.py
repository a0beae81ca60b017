import re
from types import SimpleNamespace

import numpy as np
import pytest

from fleetmark.orchestrator.analysis.compare.comparison import compare
from fleetmark.orchestrator.analysis.record.record import Record
from fleetmark.orchestrator.analysis.statistics import ratios
from fleetmark.orchestrator.model import pool_matching
from fleetmark.orchestrator.model.errors import InputError
from fleetmark.orchestrator.model.run import Run
from fleetmark.orchestrator.report.data_rows import comparison_row
from fleetmark.orchestrator.report.terminal import pool_cells
from fleetmark.orchestrator.store import schema
from tests.support.fleets import record_of, simulated
from tests.support.runs import case, device, result

A, B, C = (device(name) for name in "abc")
FAST = device("x", pool="NVIDIA A100-SXM4-40GB")
CONTENDED = {"warnings": ["contended"]}


def compared(*results, baseline=None, cases=()):
    """The rows as in JSON, and whether `compare` exits with 1."""
    runs = []
    for run_id in dict.fromkeys(row["run_id"] for row in results):
        rows = [row for row in results if row["run_id"] == run_id]
        devices = {row["device_id"]: device(row["device_id"], row["pool"], row["host"]) for row in rows}
        tables = schema.table(devices.values(), schema.DEVICES), schema.table(rows, schema.MEASUREMENTS)
        runs.append(Run(run_id, {"run_id": run_id}, *tables))
    comparison = compare(Record.of(runs, cases), baseline)
    return SimpleNamespace(
        rows=list(map(comparison_row, comparison.rows)), has_findings=comparison.has_findings
    )


def only(*results):
    (row,) = compared(*results).rows
    return row


def test_a_pool_is_the_median_of_its_devices():
    slow, fast = compared(
        *(result(d, v, flops=8e12) for d, v in ((A, 4.0), (B, 4.1), (C, 9.0), (FAST, 1.0)))
    ).rows
    assert (slow["devices"], slow["value"], slow["worst"], slow["worst_device_id"]) == (3, 4.1, 9.0, "c")
    assert slow["ci_low"] < 4.1 < slow["ci_high"] and fast["ci_low"] is None
    assert (slow["speedup"], fast["speedup"], fast["rate"]) == (1, pytest.approx(4.1), 8e12)


def test_speed_up_and_worst_follow_the_direction():
    rate = {"unit": "GB/s", "higher_is_better": True}
    results = result(A, 10.0, **rate), result(B, 30.0, **rate), result(FAST, 60.0, **rate)
    fast, slow = compared(*results, baseline="a100").rows
    assert (fast["speedup"], slow["speedup"], slow["worst"]) == (1, pytest.approx(1 / 3), 10)


def test_the_last_clean_attempt_counts_or_else_the_last():
    assert (
        only(result(A, 9.0, **CONTENDED), result(A, 1.0, attempt=2), result(A, attempt=3, status="lost"))[
            "value"
        ]
        == 1
    )
    marked = only(result(A, 9.0, **CONTENDED), result(A, 8.0, attempt=2, **CONTENDED))
    assert (marked["value"], marked["warnings"]) == (8, ["contended"])
    assert only(result(A, 1.0), result(A, attempt=2, status="wrong_result"))["status"] == "wrong_result"


def test_contended_values_stay_out_and_throttled_ones_stay_in():
    row = only(result(A, 1.0), result(B, 3.0, warnings=["throttled"]), result(C, 50.0, **CONTENDED))
    assert (row["devices"], row["value"], row["warnings"]) == (2, 2, ["throttled"])
    assert "1 of 3 devices are left out" in row["message"]


def test_a_device_measured_in_several_runs_counts_once():
    again = [result(A | {"run_id": f"run{n}"}, 1.0) for n in range(5)]
    assert only(*again, result(B, 3.0))["value"] == 2


def test_another_run_makes_up_for_a_busy_device_but_not_for_a_wrong_result():
    later = result(A | {"run_id": "run2"}, 1.0)
    assert not compared(result(A, status="busy"), later).has_findings
    assert compared(result(A, status="wrong_result"), later).has_findings


@pytest.mark.parametrize(
    "difference",
    [{"implementation": "spconv"}, {"node_load": "alone"}, {"case_id": "v2"}, {"params": '{"n":2}'}],
)
def test_unlike_measurements_are_neither_pooled_nor_set_against_each_other(difference):
    usual = {"params": '{"n":1}'}
    rows = compared(result(A, 1.0, **usual), *(result(d, 9.0, **usual | difference) for d in (B, FAST))).rows
    assert sorted(row["value"] for row in rows) == [1, 9, 9]
    apart = compared(result(A, 1.0, **usual), result(FAST, 9.0, **usual | difference), baseline="T4").rows
    assert {row["pool"]: row["speedup"] for row in apart} == {"T4": 1, FAST["pool"]: None}


@pytest.mark.parametrize(("share", "speedups"), [(0.6, {1, None}), (1.0, {1, 0.5})])
def test_times_with_and_without_launch_gaps_are_kept_apart_where_the_gaps_matter(share, speedups):
    gated = result(A, 1.0, timing="gated", gpu_busy_share=share)
    rows = compared(gated, result(FAST, 2.0, timing="free"), baseline="T4").rows
    assert {row["speedup"] for row in rows} == speedups


def test_a_command_with_several_benchmarks_is_counted_by_whole_attempts():
    retried = [
        result(A, status="error", **CONTENDED),
        *(result(A, 1.0, attempt=2, benchmark=b) for b in "xy"),
    ]
    assert not compared(*retried).has_findings
    rows = compared(*retried, result(B, status="crashed")).rows
    assert [(row["case"], row["devices"], row["devices_failed"]) for row in rows] == [
        ("gemm[benchmark=x]", 1, 1),
        ("gemm[benchmark=y]", 1, 1),
    ]


def test_a_parameter_added_later_does_not_split_a_case():
    assert only(result(A, 1.0, params='{"n":1}'), result(B, 3.0, params='{"n":1,"new":0}'))["devices"] == 2


def test_what_was_not_measured_is_never_a_number():
    unsupported, _ = compared(result(A, status="unsupported", message="No TF32."), result(FAST, 1.0)).rows[
        ::-1
    ]
    assert (unsupported["status"], unsupported["value"], unsupported["speedup"]) == (
        "unsupported",
        None,
        None,
    )
    assert not compared(result(A, status="unsupported"), result(FAST, 1.0)).has_findings
    assert compared(result(A, status="unsupported")).has_findings
    partly = only(result(A, 1.0), result(B, status="oom", message="Out of memory."))
    assert partly["message"] == "1 of 2 devices failed: 1 out of memory. Out of memory."


def test_cases_are_chosen_by_glob_or_workload():
    results = [result(A, 1.0, of=case(label)) for label in ("gemm[n=1]", "gemm[n=2]", "memcpy[mib=1]")]
    for pattern, count in (("gemm[n=1]", 1), ("gemm", 2), ("*=1]", 2)):
        assert len(compared(*results, cases=[pattern]).rows) == count
    with pytest.raises(InputError, match="Did you mean 'gemm'"):
        compared(*results, cases=["gem"])


def test_a_pool_is_named_by_whole_words():
    pools = ["NVIDIA A100-SXM4-40GB", "NVIDIA A100-SXM4-80GB", "Tesla T4 16GB"]
    assert pool_matching.find_pool("t4", pools) == "Tesla T4 16GB"
    for name, words in (("A10", "no pool"), ("A100", "several pools")):
        with pytest.raises(InputError, match=words):
            pool_matching.find_pool(name, pools)


@pytest.mark.parametrize(("devices", "hosts"), [(3, 1), (4, 4), (8, 2), (64, 1), (64, 8)])
def test_intervals_hold_the_truth_even_when_hosts_differ(devices, hosts):
    random, host = np.random.default_rng(0), np.arange(devices) % hosts
    held = 0
    for _ in range(1000):
        effects = random.normal(0, 0.017 * (hosts > 1), hosts)[host] + random.normal(0, 0.017, devices)
        low, high = ratios.median_interval(np.exp(effects), host)
        held += low <= 1 <= high
    assert held >= 930


@pytest.mark.parametrize(
    ("second_host", "text"), [(1, r"±[3-5]\.\d%"), (1.03, r"±[4-7]\.\d%"), (31, r"900 ms to 34\.4 s")]
)
def test_an_interval_over_two_hosts_is_neither_zero_nor_absurd(second_host, text):
    one_host = np.array([[0.99], [1], [1], [1.01]])
    run = simulated(np.vstack([one_host, second_host * one_host]), per_host=4)
    (row,) = compare(record_of(run)).rows
    assert re.search(text, " ".join(pool_cells.full(row, with_speedup=False)))


def test_times_from_before_a_kernel_was_tuned_are_kept_apart():
    rows = compared(result(A, 2.0), result(FAST, 1.0, implementation_version=2), baseline="T4").rows
    assert [(row["variant"], row["speedup"]) for row in rows] == [("kernel v1", 1), (None, None)]

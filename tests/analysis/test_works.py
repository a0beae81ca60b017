"""What pools are compared on: pieces of work, each pool's best setting, and the size of a system."""

import numpy as np
import pytest

from fleetmark.orchestrator.analysis.compare import comparison
from fleetmark.orchestrator.analysis.procurement import ranking
from fleetmark.orchestrator.analysis.procurement.race import Doubt
from fleetmark.orchestrator.analysis.record.record import Record
from fleetmark.orchestrator.inputs.prices.price import Price
from fleetmark.orchestrator.inputs.weights import read_weights
from fleetmark.orchestrator.model.errors import InputError
from fleetmark.orchestrator.report.wording import cost_text, ranking_text
from tests.support.buying import costs_of, ranking_of, served
from tests.support.fleets import simulated

EQUAL = [Price(pool, 3.6, pool) for pool in "ABC"]
IMPORTED = {"implementation": "imported"}


def winners(runs, prices=EQUAL):
    return {one.work.label: one.rows[0].pool for one in costs_of(runs, prices).works}


def rate_per_gpu(run):
    (row,) = costs_of([run], []).rows
    return row.best.rate, row.best.gpus


@pytest.mark.parametrize("setting", ["batch", "concurrency", "engine", "micro_batch_size", "tp"])
def test_each_pool_runs_at_its_own_best_setting(setting):
    small, large = f"serve[{setting}=1,model=8b]", f"serve[{setting}=64,model=8b]"
    runs = served("A", {small: 100, large: 900}), served("B", {small: 600, large: None})
    ranked = ranking_of(runs, EQUAL)
    assert [(row.pool, row.conditional) for row in ranked.rows] == [("A", False), ("B", False)]
    assert ranked.lead == pytest.approx(1.5) and winners(runs) == {"serve[model=8b]": "A"}


def test_a_setting_that_fits_no_pool_is_no_work_of_its_own():
    runs = [
        served(pool, {"serve[batch=1]": rate, "serve[batch=9999]": None})
        for pool, rate in (("A", 1), ("B", 2))
    ]
    assert winners(runs) == {"serve": "B"} and not ranking_of(runs, EQUAL).left_out


@pytest.mark.parametrize("parameter", ["phase", "prompt_tokens", "dtype", "batchnorm", "config"])
def test_what_changes_the_work_gets_a_row_of_its_own(parameter):
    one, other = f"serve[batch=8,{parameter}=x]", f"serve[batch=8,{parameter}=y]"
    runs = served("A", {one: 9000, other: 500}), served("B", {one: 6000, other: 2000})
    assert winners(runs) == {f"serve[{parameter}=x]": "A", f"serve[{parameter}=y]": "B"}
    assert "depends on the work" in cost_text.overall(costs_of(runs, EQUAL).works)[0]


@pytest.mark.parametrize("unit", ["fps", "QPS", "k tok/s"])
def test_a_rate_counts_items_however_it_is_spelt(unit):
    assert winners([served("A", {"net[batch=1]": 1, "net[batch=8]": 2}, unit=unit)]) == {"net": "A"}


def test_a_rate_of_steps_is_compared_batch_by_batch():
    rates = {"A": (20, 5), "B": (16, 2.2)}
    labels = "train[batch=8]", "train[batch=64]"
    runs = [served(pool, dict(zip(labels, own, strict=True)), unit="steps/s") for pool, own in rates.items()]
    assert set(winners(runs)) == set(labels)


def test_times_without_items_are_compared_batch_by_batch():
    labels = ["job[batch=1]", "job[batch=64]"]
    runs = [
        simulated([times], pool, case=labels, workload="job")
        for pool, times in (("A", [1, 64]), ("B", [2, 8]))
    ]
    ranked = ranking_of(runs)
    assert (ranked.rows[0].pool, ranked.lead) == ("B", pytest.approx(2))


@pytest.mark.parametrize(
    "other",
    [{"case_id": "another command"}, {"workload_version": 2, "case_id": "2"}, {"implementation": "x"}],
)
def test_one_label_for_two_programs_is_two_pieces_of_work(other):
    runs = (
        served("A", {"serve[batch=1]": 100}, workload_version=1),
        served("B", {"serve[batch=1]": 900}, **{"workload_version": 1} | other),
    )
    assert sorted(winners(runs).values()) == ["A", "B"] and ranking_of(runs, EQUAL).lead is None


@pytest.mark.parametrize(("small_rate", "is_sure"), [(100, False), (700, True)])
def test_a_lead_that_rests_on_a_setting_that_the_loser_was_not_given_is_not_certain(small_rate, is_sure):
    runs = (
        served("A", {"serve[batch=1]": small_rate, "serve[batch=64]": 900}),
        served("B", {"serve[batch=1]": 300}),
    )
    costed = costs_of(runs, EQUAL)
    for sentence in (
        ranking_text.conclusion(ranking_of(runs, EQUAL))[0],
        cost_text.conclusion(costed.works[0], costed),
    ):
        assert sentence.startswith("A " if is_sure else "Not certain: A ")


def test_a_pool_that_its_host_held_back_is_not_surely_beaten():
    runs = (
        served("A", {"serve": 900}),
        served("B", {"serve": 300}, warnings={(n, 0): ["client_bound"] for n in range(4)}),
    )
    assert ranking_of(runs, EQUAL).doubts == costs_of(runs, EQUAL).works[0].doubts == [Doubt("B")]


def test_weights_may_set_two_batch_sizes_apart(tmp_path):
    runs = (
        served("A", {"serve[batch=1]": 1, "serve[batch=64]": 9}),
        served("B", {"serve[batch=1]": 3, "serve[batch=64]": 6}),
    )
    (tmp_path / "w.csv").write_text("case,weight\nserve[batch=1],1")
    ranked = ranking_of(runs, weights=read_weights(tmp_path / "w.csv"))
    assert (ranked.rows[0].pool, ranked.lead) == ("B", pytest.approx(3))


@pytest.mark.parametrize(
    ("patterns", "counted"),
    [
        ((), {"resnet50"}),
        (("*f16*",), {"resnet50"}),
        (("launch*", "resnet50"), {"resnet50", "launch_latency"}),
        (("*mode=graph*",), {"launch_latency"}),
    ],
)
def test_probes_count_only_if_they_are_named_or_alone(patterns, counted):
    labels = "resnet50[dtype=f16]", "launch_latency[dtype=f16,mode=graph]"
    runs = [served(pool, dict.fromkeys(labels, rate)) for pool, rate in (("A", 1), ("B", 2))]
    record = Record.of(runs, cases=patterns)
    ranked = ranking.rank(comparison.of_record(record), record, ranking.RankOptions())
    assert {deal.option.work.workload for deal in ranked.rows[0].deals} == counted


def test_probes_decide_if_only_one_pool_ran_an_application():
    runs = served("A", {"gemm": 1, "resnet50": 5}), served("B", {"gemm": 2})
    assert ranking_of(runs).rows[0].pool == "B"


def test_a_passed_diagnostic_is_no_speed():
    runs = [served(pool, {"dcgm[test=pcie]": 1}, unit="passed", **IMPORTED) for pool in "AB"]
    assert not any(row.rank for row in ranking_of(runs, EQUAL).rows)


def test_cost_leaves_out_probes_beside_applications():
    assert list(winners([served("A", {"requantize": 1, "resnet50": 5})])) == ["resnet50"]
    assert list(winners([served("A", {"requantize": 1})])) == ["requantize"]


@pytest.mark.parametrize(
    ("pool", "label", "devices", "expected"),
    [
        ("8x H100", "serve", 1, (100, 8)),
        ("H100", "serve[gpus=4]", 1, (200, 4)),
        ("8x H100", "serve", 8, (800, 1)),  # a figure for each GPU of one host
    ],
)
def test_an_imported_result_is_of_as_many_gpus_as_it_says(pool, label, devices, expected):
    assert rate_per_gpu(served(pool, {label: 800}, devices, per_host=8, **IMPORTED)) == expected


def test_a_gpu_without_a_result_does_not_make_its_neighbours_whole_machines():
    status = np.c_[["ok"] * 7 + ["not_run"]]
    assert rate_per_gpu(served("8x H100", {"serve": 800}, 8, per_host=8, status=status, **IMPORTED)) == (
        800,
        1,
    )


@pytest.mark.parametrize(("pool", "devices"), [("DGX H100", 1), ("2x8 GH200", 1), ("8x H100", 3)])
def test_a_figure_that_may_be_of_a_card_or_of_a_machine_is_not_priced(pool, devices):
    runs = [served(name, {"serve": 800}, devices, per_host=8, **IMPORTED) for name in (pool, "A")]
    for command in costs_of, ranking_of:
        with pytest.raises(InputError, match="--set gpus"):
            command(runs, EQUAL)
    assert ranking_of(runs).lead == 1


def test_the_name_of_a_measured_pool_does_not_make_it_a_system():
    assert rate_per_gpu(served("8xH100/H100", {"serve": 800})) == (800, 1)


def test_results_of_different_sizes_are_never_averaged():
    runs = (
        served("A", {"serve": 3000}, 1, **IMPORTED),
        served("A", {"serve[gpus=8]": 16000}, 1, device_id="big", **IMPORTED),
    )
    (row,) = costs_of(runs, EQUAL).rows
    assert sorted(option.rate for option in row.options) == [2000, 3000] and row.best.gpus == 1


def test_a_whole_node_costs_the_same_by_rate_and_by_step_time():
    node = {"group_size": 4, "group_scope": "node", "group_id": "g", "per_host": 4}
    step = {"item_name": "tokens", **node}
    by_rate = served("A", {"train": 4000}, implementation="command", **node)
    by_time = simulated(np.ones((4, 1)), "A", implementation="command", item_count=4000.0, **step)
    by_rank = simulated(np.ones((4, 1)), "A", item_count=1000.0, **step)
    assert [rate_per_gpu(run) for run in (by_rate, by_time, by_rank)] == [(1000, 4)] * 3


def test_a_run_that_counted_no_scans_is_priced_beside_one_that_does():
    old = simulated([[0.5]], "A", flops=1e9)
    new = simulated([[0.1]], "B", flops=1e9, item_count=1.0, item_name="scans")
    assert [row.best.rate for row in costs_of([old, new], EQUAL).rows] == pytest.approx([10, 2])

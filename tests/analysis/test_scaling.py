"""Scaling efficiency, and the cost of a training job. No figure here was measured."""

import numpy as np
import pyarrow.parquet as pq
import pytest

from fleetmark.orchestrator.analysis.compare import case_facts, comparison
from fleetmark.orchestrator.analysis.procurement import costs, overview, ranking
from fleetmark.orchestrator.analysis.procurement.offers import Demand
from fleetmark.orchestrator.analysis.procurement.race import Doubt
from fleetmark.orchestrator.inputs.prices.price import Price
from fleetmark.orchestrator.report import data_rows
from fleetmark.orchestrator.report.html import page
from fleetmark.orchestrator.report.terminal import cost_table, overview_table
from fleetmark.orchestrator.report.wording import job_text
from fleetmark.orchestrator.store import reader
from tests.support.fleets import record_of, simulated
from tests.support.showcase import stories
from tests.support.training_runs import TOKENS, trained

HOUR = 3600
SECONDS = {1: 0.9, 4: 1.0, 8: 1.25, 16: 2.0}  # 1,111, 4,000, 6,400 and 8,000 tokens/s
TOTAL = 64_000 * HOUR  # 57.6, 16, 10 and 8 hours


def efficiencies(*runs):
    rows = data_rows.comparison_table(comparison.compare(record_of(*runs))).to_pylist()
    return [row["scaling_efficiency"] and round(row["scaling_efficiency"], 3) for row in rows]


def imported(rates, label="llama-pretrain[gpus={}]", unit="tokens/s", pool="H100"):
    labels = [label.format(*np.atleast_1d(size)) for size in rates]
    columns = {"case": labels, "case_id": labels, "workload": label.partition("[")[0], "unit": unit}
    return simulated(
        [list(rates.values())], pool, implementation="imported", higher_is_better=True, **columns
    )


def options(record, gpus=4, **prices):
    pools = record.rows["pool"].unique()
    return ranking.RankOptions([Price(pool, prices.get(pool, 1.0), pool, gpus=gpus) for pool in pools])


def job(*runs, hours=None, total=TOTAL, gpus=4, **prices):
    record = record_of(*runs)
    demand = Demand(total=total, within=hours and hours * HOUR)
    return costs.cost(comparison.compare(record), record, options(record, gpus, **prices), demand, ())


def failing(first_status, others, devices=4):
    """The statuses of 16 devices at one size, where the first group did not run."""
    return np.c_[[first_status, *[others] * (devices - 1), *["ok"] * (16 - devices)]]


def test_efficiency_is_the_throughput_over_that_of_as_many_single_nodes():
    rows = comparison.compare(record_of(trained("A", SECONDS))).rows
    assert [(row.nodes, round(row.group_rate)) for row in rows] == [
        (1, 1111),
        (1, 4000),
        (2, 6400),
        (4, 8000),
    ]
    assert efficiencies(trained("A", SECONDS)) == [None, 1, 0.8, 0.5]
    assert efficiencies(trained("A", {1: 1.0, 2: 1.25}, per_host=1)) == [1, 0.8]


def test_a_contended_node_is_no_base():
    flags = {(device, 1): ["contended"] for device in range(16)}
    assert efficiencies(trained("A", SECONDS, warnings=flags)) == [None] * 4


def test_nothing_else_stands_in_for_one_node():
    too_large = trained("A", SECONDS, status=["unsupported", "unsupported", "ok", "ok"])
    assert efficiencies(too_large) == [None] * 4
    assert efficiencies(trained("A", {1: 0.9, 8: 1.25})) == [None] * 2
    other_strategy = trained("A", {8: 1.25}, label="llm_train[group={},model=m,strategy=fsdp]", run_id="2")
    assert efficiencies(trained("A", {4: 1.0}), other_strategy, trained("B", {8: 1.0})) == [None] * 3


def test_an_import_has_an_efficiency_if_it_counts_items_and_has_one_node():
    assert efficiencies(imported({4: 50.0, 8: 100.0, 64: 600.0})) == [None, 1, 0.75]
    assert efficiencies(imported({(4, 1): 50.0, (8, 2): 90.0}, "x[gpus={},nodes={}]")) == [1, 0.9]
    assert efficiencies(imported({16: 100.0, 64: 300.0})) == [None] * 2
    for unit in ("steps/s", "GB/s"):
        assert efficiencies(imported({8: 100.0, 64: 90.0}, unit=unit)) == [None] * 2


def test_compare_and_the_report_show_each_size():
    record = record_of(trained("A", SECONDS, peak_memory_bytes=2 * 10**9))
    compared = comparison.compare(record)
    (grid,) = overview_table.result(overview.overview(compared, record), [], False).parts[0]
    last = {name: cell for (name,), (cell,) in zip(grid.header, grid.body[-1], strict=True)}
    assert (last["tokens/s"], last["scaling efficiency"], last["peak memory"]) == ("8,000", "50%", "2.00 GB")


@pytest.mark.slow
def test_the_report_charts_the_efficiency(tmp_path):
    stories.training(tmp_path)
    html = page.render(record_of(reader.read_run(tmp_path)), ranking.RankOptions()).decode()
    section = html.partition('id="scaling"')[2].partition("</section>")[0]
    stored = pq.read_table(tmp_path / "comparison.parquet").to_pandas().dropna(subset="scaling_efficiency")
    assert section.count("<svg") == 3 and stories.NOTICE in html and stored["mfu"].between(0.1, 0.6).all()
    largest = stored[stored["nodes"] == 8]
    assert len(largest) == 3
    assert all(f"A100, 8 nodes: {share:.0%}" in section for share in largest["scaling_efficiency"])


@pytest.mark.parametrize(
    ("deadline", "machine", "gpus", "hours", "bill"),
    [
        (None, 1, 1, 57.6, 57.6),
        (None, 4, 4, 16, 64),
        (16, 1, 4, 16, 64),
        (15, 4, 8, 10, 80),
        (9, 4, 16, 8, 128),
    ],
)
def test_a_job_takes_the_cheapest_measured_size_that_is_in_time(deadline, machine, gpus, hours, bill):
    (row,) = job(trained("A", SECONDS), hours=deadline, gpus=machine).rows
    assert (row.devices_needed, row.hours, row.total_cost) == pytest.approx((gpus, hours, bill))


def test_each_pool_takes_its_best_strategy_and_each_model_is_its_own_work():
    labels = ["llm_train[group={},model=m,strategy=fsdp]", "llm_train[group={},model=n,strategy=ddp]"]
    others = [trained("A", {4: 0.5}, label=label, run_id=label) for label in labels]
    found = {one.work.label: one.rows[0] for one in job(trained("A", {4: 1.0}), *others).works}
    assert found.keys() == {"llm_train[model=m]", "llm_train[model=n]"}
    assert "strategy=fsdp" in found["llm_train[model=m]"].best.settings


def test_no_winner_is_named_if_no_measured_size_is_in_time():
    decode = trained("A", {1: 1.0}, label="transformer[phase=decode]", run_id="2")
    found = job(trained("A", SECONDS), trained("B", {4: 1.0}), decode, hours=2)
    rows = [data_rows.cost_row(row, found.works[0].work, "$") for row in found.works[0].rows]
    assert [(row["pool"], row["total_cost"], row["fastest_hours"]) for row in rows] == [
        ("A", None, 8),
        ("B", None, 16),
    ]
    first_line = cost_table.result(found, []).parts[0]
    assert found.has_findings and all(
        fact in first_line for fact in ("No measured size", "8 h", "64 devices")
    )
    assert found.works[1].rows[0].devices_needed == 32  # inference runs side by side


def test_a_long_job_is_written_in_whole_days():
    found = job(trained("A", {4: 1.0}), hours=24, total=4000 * 24 * HOUR * 13_620)
    assert "13,600 days" in cost_table.result(found, []).parts[0]


def test_a_pool_that_was_measured_too_small_is_named_if_it_might_be_cheaper():
    for price, is_named in ((0.5, True), (5.0, False)):
        found = job(trained("A", SECONDS), trained("B", {4: 1.0}), hours=12, B=price)
        assert [(row.pool, row.rank) for row in found.rows] == [("A", 1), ("B", None)]
        assert ("B may cost less" in cost_table.result(found, []).parts[0]) == is_named


@pytest.mark.parametrize(("gpus", "is_alone"), [(4, False), (8, True)])
def test_a_pool_that_had_too_few_devices_to_hold_the_model_has_not_lost(gpus, is_alone):
    label = "llm_train[group={},model=large]"
    runs = [trained("A", {4: 1.0}), trained("B", {4: 2.0}), trained("A", {8: 1.0}, label=label, run_id="2")]
    runs.append(trained("B", {gpus: 1.0}, label=label, run_id="3", status="unsupported"))
    first_line, conclusion, *_ = cost_table.result(job(*runs), []).parts
    assert ("all the work" in first_line) == ("No other pool" in conclusion) == is_alone


def test_each_note_on_a_job_names_its_work():
    found = job(
        trained("A", SECONDS | {4: np.repeat([1.5, 1, 1, 1], 4)}), trained("B", {4: 2.0}), hours=30, B=9
    )
    found = job_text.notes(found.works[0], found)
    assert len(found) > 1 and all("llm_train[model=m]" in note for note in found)


def test_a_bill_for_a_demand_says_that_it_is_not_for_one_job():
    record = record_of(trained("A", SECONDS))
    found = costs.cost(comparison.compare(record), record, options(record), Demand(items_per_second=1e6), ())
    assert "separate jobs on 1 device each" in cost_table.result(found, []).parts[0]


@pytest.mark.parametrize(
    "run",
    [
        trained("A", {1: 1.0}, label="transformer[phase=train]"),
        imported({1: float(TOKENS)}, pool="A"),
        trained("A", {4: 4.0}, label="mine[group={}]"),
    ],
)
def test_no_kind_of_training_is_run_side_by_side(run):
    assert job(run, hours=63).works[0].is_late
    (row,) = job(run, hours=64).rows
    assert (row.devices_needed, row.hours, row.total_cost) == (4, 64, 256)


@pytest.mark.parametrize(
    "label", ["x[constraint=1]", "x[pretrained=true]", "x[train=false]", "tp_decode[group={}]"]
)
def test_a_label_that_only_looks_like_training_is_none(label):
    size = 4 if "group" in label else 1
    (result,) = comparison.compare(record_of(trained("A", {size: 1.0}, label=label))).rows
    assert not case_facts.is_training(result)


def test_a_straggler_sets_the_time_of_its_size():
    run = trained("A", {4: np.repeat([1.5, 1, 1, 1], 4), 8: np.repeat([1.75, 1.1], 8)})
    assert [(row.devices_needed, round(row.hours)) for row in job(run).rows] == [(4, 24)]
    assert [(row.devices_needed, round(row.hours)) for row in job(run, hours=20).rows] == [(8, 14)]


@pytest.mark.parametrize(("first", "hours"), [("crashed", 16 / 0.75), ("lost", 16 / 0.75), ("busy", 16)])
def test_every_device_of_a_group_that_failed_delivers_nothing(first, hours):
    (row,) = job(trained("A", {4: np.ones(16)}, status=failing(first, "aborted"))).rows
    assert row.hours == pytest.approx(hours)


def test_a_lead_that_rests_on_a_smaller_size_is_not_certain():
    def doubts(*runs):
        record = record_of(*runs)
        found = ranking.rank(comparison.compare(record), record, options(record))
        return found.rows[0].pool, found.doubts

    lone, case = trained("A", {1: 0.9}), "llm_train[group=device,model=m,strategy=ddp]"
    assert doubts(lone, trained("B", {16: 1.2})) == ("A", [Doubt("B", case)])
    assert doubts(trained("A", SECONDS), trained("B", {1: 1.1, 16: 1.2})) == ("A", [Doubt("B", leads_on=16)])
    assert doubts(trained("A", SECONDS), trained("B", {16: 3.0})) == ("A", [])

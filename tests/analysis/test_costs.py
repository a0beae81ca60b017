from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest

from fleetmark.orchestrator.analysis.acceptance.assessment import check
from fleetmark.orchestrator.analysis.compare import comparison
from fleetmark.orchestrator.analysis.procurement import costs
from fleetmark.orchestrator.analysis.procurement.limits import Limit
from fleetmark.orchestrator.analysis.procurement.offers import Demand
from fleetmark.orchestrator.analysis.procurement.ranking import RankOptions
from fleetmark.orchestrator.analysis.statistics import ratios
from fleetmark.orchestrator.inputs.prices.price import Price
from fleetmark.orchestrator.model import formatting
from fleetmark.orchestrator.model.errors import InputError
from fleetmark.orchestrator.report.wording import cost_text
from tests.support.fleets import record_of, simulated

RATE = {"unit": "tokens/s", "higher_is_better": True, "workload": "serve"}
TIMED = {"item_count": np.array([1.0, 64.0]), "item_name": "images", "workload": "resnet"}
TIMED["case"] = ["resnet[batch=1]", "resnet[batch=64]"]


def costed(run, *limits, demand=None):
    """The only row, at 3.60 an hour, and what is said of it."""
    evidence = record_of(run)
    options = RankOptions(prices=[Price("T4", 3.6, "")])
    wanted = Demand([Limit.parse(limit) for limit in limits], demand)
    result = costs.cost(
        comparison.of_record(evidence), evidence, options, wanted, check(evidence).rejected_ids
    )
    (row,) = result.rows
    return row, " ".join(cost_text.notes(result.works[0], result))


def test_a_timed_workload_that_counts_items_is_costed_at_its_best_case_within_the_limit():
    run = simulated([[0.01, 0.064]], **TIMED)
    row, _ = costed(run, demand=2500)
    assert (row.best.work.unit, row.best.rate, row.cost_per_million) == (
        "images/s",
        pytest.approx(1000),
        pytest.approx(1),
    )
    assert (row.devices_needed, row.monthly_cost) == (3, pytest.approx(3 * 3.6 * 730))
    for limit in ("latency_s=0.01", "latency_ms=10", "latency_s=10 ms"):
        assert costed(run, limit)[0].cost_per_million == pytest.approx(10)
    row, notes = costed(run, "latency_ms=5")
    assert (row.best, row.cost_per_million) == (None, None) and "with latency_ms 10.0 ms" in notes


def test_a_device_over_the_limit_delivers_nothing():
    row, notes = costed(simulated([[1, 0.064]] * 3 + [[1, 0.066]], **TIMED), "latency_s=0.065")
    assert row.best.rate == pytest.approx(750) and "1 device over a limit" in notes


def test_a_case_without_the_limits_metric_does_not_qualify():
    row, notes = costed(
        simulated(
            [[10, 1000]], power_w=np.array([50, np.nan]), case=["serve[batch=1]", "serve[batch=8]"], **RATE
        ),
        "power_w=100",
    )
    assert row.best.rate == 10 and "power_w is not known" in notes


@pytest.mark.parametrize(("watts", "rate"), [([50] * 3 + [np.nan], 750), ([50] + [np.nan] * 3, None)])
def test_a_device_whose_figure_is_unknown_does_not_meet_the_limit(watts, rate):
    row, _ = costed(simulated(np.full((4, 1), 1000), power_w=np.c_[watts], **RATE), "power_w=100")
    assert (row.best and row.best.rate) == rate


@pytest.mark.parametrize(
    ("limit", "batch"), [("latency_ms>=20", 64), ("latency_s >= 65ms", None), ("latency_ms<=20", 1)]
)
def test_a_limit_may_be_a_minimum(limit, batch):
    row, _ = costed(simulated([[0.01, 0.064]], **TIMED), limit)
    assert (row.best and row.best.result.case) == (batch and f"resnet[batch={batch}]")


@pytest.mark.parametrize(
    ("limit", "is_named"), [("latency_ms=60", True), ("latency_ms=30", False), ("latency_ms=9.5", True)]
)
def test_a_narrow_miss_is_named(limit, is_named):
    assert ("only just misses" in costed(simulated([[0.01, 0.064]], **TIMED), limit)[1]) == is_named


@pytest.mark.parametrize(("version", "is_doubted"), [(None, True), (2, False)])
def test_a_bursts_ttft_is_not_taken_for_a_servers_last_word(version, is_doubted):
    run = simulated([[1000]], implementation="serve", implementation_version=version, **RATE)
    column = run.measurements.schema.get_field_index("metrics")
    metrics = pa.array([[("ttft_p99_s", 0.9)]], run.measurements.schema.field(column).type)
    run = replace(run, measurements=run.measurements.set_column(column, "metrics", metrics))
    assert costed(run, "ttft_p99_s=0.5")[0].options[0].fails_by_bursts == is_doubted
    assert not costed(run, "ttft_p99_s=1")[0].options[0].fails_by_bursts


def test_rejects_are_paid_for_and_replacing_them_saves_money():
    rates = np.c_[[1000.0] * 8 + [400, 1000]] * np.random.default_rng(0).normal(1, 0.001, (10, 1))
    row, notes = costed(simulated(rates, status=np.c_[["ok"] * 9 + ["wrong_result"]], **RATE), demand=83_000)
    assert (row.best.rate, row.rejects, row.devices_needed) == (pytest.approx(840, rel=0.002), 2, 99)
    assert row.cost_without_rejects == pytest.approx(1, rel=0.002) and "would save 16%" in notes
    assert row.ci_low < row.cost_per_million < row.ci_high and row.monthly_saving >= 15 * 3.6 * 730


def test_a_server_on_a_whole_node_is_charged_for_all_its_devices():
    group = {"group_size": 4, "group_scope": "node", "group_id": "g"}
    row, _ = costed(simulated(np.full((4, 1), 4000.0), per_host=4, **group, **RATE), demand=4100)
    assert (row.best.rate, row.cost_per_million, row.devices_needed) == (1000, pytest.approx(1), 8)
    assert row.ci_low is None


@pytest.mark.parametrize(("hosts", "per_host"), [(1, 8), (2, 8), (4, 8), (16, 1)])
def test_the_interval_of_the_mean_covers_it(hosts, per_host):
    generator = np.random.default_rng(0)
    names = np.repeat(np.arange(hosts), per_host)
    covered = 0
    for _ in range(400):
        of_hosts = generator.normal(0, 0.02, hosts)[names]
        low, high = ratios.mean_interval(1 + of_hosts + generator.normal(0, 0.02, len(names)), names)
        covered += low <= 1 <= high
    assert covered / 400 >= 0.92 and high - low < 0.15


@pytest.mark.parametrize(
    ("limit", "words"),
    [
        ("ttft", "must be METRIC=MAX"),
        ("latncy_s=1", "Did you mean 'latency_s'"),
        ("power_w=1 ms", "plain number"),
        ("latency_s=>1", "must be METRIC=MAX"),
    ],
)
def test_a_bad_limit_is_refused(limit, words):
    with pytest.raises(InputError, match=words):
        costed(simulated([[1, 1]], **TIMED), limit)


def test_a_pool_is_not_called_the_cheapest_beside_one_that_has_no_price():
    def conclusion(*priced):
        pools = [
            simulated([[rate]], pool, case="serve", **RATE)
            for pool, rate in (("A", 10), ("B", 5), ("C", 1000))
        ]
        evidence = record_of(*pools)
        options = RankOptions(prices=[Price(pool, 3.6, "") for pool in priced])
        result = costs.cost(comparison.of_record(evidence), evidence, options, Demand([], None), set())
        return cost_text.conclusion(result.works[0], result)

    assert "cheapest" not in conclusion("A") and "no price that fits" in conclusion("A")
    assert conclusion("A", "B").startswith("A is the cheapest of the pools with a price")
    assert conclusion("A", "B", "C").startswith("C is the cheapest for serve")


@pytest.mark.parametrize(
    ("amount", "text"),
    [
        (0, "$0.00"),
        (0.5, "$0.50"),
        (0.526, "$0.526"),
        (934.5, "$934.50"),
        (1234.6, "$1,235"),
        (7.45e-9, "$0.00000000745"),
    ],
)
def test_no_cost_is_rounded_to_nothing(amount, text):
    assert formatting.money(amount, "$") == text

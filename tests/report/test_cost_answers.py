"""Which pool `cost` and the report call the cheapest."""

import pytest

from tests.report.made_up import Page, saved, write
from tests.support import programs, runs

IMAGES = {"item_count": 100, "item_name": "images"}
DETECT, SEGMENT = runs.case("detect"), runs.case("segment")


@pytest.fixture
def prices(tmp_path):
    return saved(tmp_path / "prices.csv", "pool,price_per_hour", "T4,1", "A100,4")


@pytest.fixture
def run(tmp_path):
    """A T4 does 100 images a second. An A100 does ten times the work for four times the price."""
    return write(tmp_path / "run", {"T4": (4, 1.0), "A100": (4, 0.1)}, [DETECT], spread=0, **IMAGES)


@pytest.fixture
def split_run(tmp_path):
    """The A100 is worth its price for `detect`, and not for `segment`."""
    pools = {"T4": (4, 1.0), "A100": (4, [0.1, 0.5])}
    return write(tmp_path / "run", pools, [DETECT, SEGMENT], spread=0, **IMAGES)


@pytest.fixture(autouse=True)
def _cost_in_this_process(monkeypatch):
    monkeypatch.setattr(programs, "IN_PROCESS", (*programs.IN_PROCESS, "cost"))


def test_a_small_demand_names_the_lowest_bill_though_another_pool_is_cheaper_per_million(
    tmp_path, run, prices
):
    options = (run, "--prices", prices, "--demand", 50)
    answer = (
        "T4 is the cheapest for detect, at $730.00 a month on 1 device ($2.78 per million images). "
        "A100 costs 4.00× as much a month. At full load A100 is cheaper, but you pay for whole machines."
    )
    assert answer in programs.fleetmark("cost", *options).stdout
    assert Page(tmp_path, *options).answers[0] == answer


def test_a_large_demand_names_the_pool_that_is_cheapest_both_ways_with_its_bill(tmp_path, run, prices):
    options = (run, "--prices", prices, "--demand", 1950)
    answer = (
        "A100 is the cheapest for detect, at $5,840 a month on 2 devices ($1.11 per million images). "
        "T4 costs 2.50× as much a month."
    )
    assert answer in programs.fleetmark("cost", *options).stdout
    assert Page(tmp_path, *options).answers[0] == answer


def test_the_bars_are_relative_to_the_second_pool_and_not_to_the_winners_second_offer(tmp_path, run):
    prices = saved(tmp_path / "offers.csv", "pool,price_per_hour,spot_price", "T4,1,", "A100,4,2")
    assert "where T4 (on demand) = 1" in Page(tmp_path, run, "--prices", prices).summary


def test_the_report_names_no_pool_if_the_cheapest_differs_by_workload(tmp_path, split_run, prices):
    page = Page(tmp_path, split_run, "--prices", prices, "--demand", 1950)
    assert page.answers[0] == "The cheapest depends on the work: T4 or A100."
    assert "A100 is the cheapest for detect" in page.summary
    assert "T4 is the cheapest for segment" in page.summary


def test_the_report_names_a_pool_whose_bill_is_the_lowest_for_every_workload(tmp_path, split_run, prices):
    page = Page(tmp_path, split_run, "--prices", prices, "--demand", 50)
    assert page.answers[0].startswith("T4 is the cheapest for ")
    assert "T4 is the cheapest for detect" in page.summary
    assert "T4 is the cheapest for segment" in page.summary
    assert "depends on the work" not in page.summary


@pytest.mark.parametrize(
    ("weighted", "pool", "other"), [("detect", "A100", "segment"), ("segment", "T4", "detect")]
)
def test_the_reports_answer_is_of_the_workloads_that_have_a_weight(
    tmp_path, split_run, prices, weighted, pool, other
):
    weights = saved(tmp_path / "weights.csv", "workload,weight", f"{weighted},1")
    page = Page(tmp_path, split_run, "--prices", prices, "--demand", 1950, "--weights", weights)
    assert page.answers[0].startswith(f"{pool} is the cheapest for {weighted},")
    assert f"cheapest for {other}" not in page.summary

"""Which question the report answers first."""

import numpy as np
import pytest

from tests.report.made_up import WRONG, Page, saved, write
from tests.support.nights import Fleet, store, write_nights

ACCEPTANCE, CHANGE, COST = "What should we send back?", "What is changing?", "What does it cost?"
IMAGES = {"item_count": 100, "item_name": "images"}


@pytest.fixture
def prices(tmp_path):
    return saved(tmp_path / "prices.csv", "pool,price_per_hour", "T4,1", "L4,1")


@pytest.fixture
def criteria(tmp_path):
    return saved(tmp_path / "terms.csv", "pool,case,max", "*,gemm,2 s")


def test_quiet_nights_of_a_good_fleet_lead_with_no_change(tmp_path):
    write_nights(tmp_path / "nights", 6)
    page = Page(tmp_path, tmp_path / "nights")
    assert (page.question, page.answers[0]) == (CHANGE, "No device got worse.")


def test_a_device_that_was_always_bad_comes_before_no_change(tmp_path):
    write_nights(tmp_path / "nights", 6, slowdown=lambda night: np.c_[[1.3] + [1] * 7])
    page = Page(tmp_path, tmp_path / "nights")
    assert page.question == ACCEPTANCE
    assert page.answers == ["Send back or repair 1 of 8 devices.", "No device got worse."]


def test_one_good_pool_with_prices_leads_with_its_cost(tmp_path, prices):
    page = Page(tmp_path, write(tmp_path / "run", {"T4": (8, 1.0)}, **IMAGES), "--prices", prices)
    assert page.question == COST and page.answers[0].startswith(
        "T4 runs gemm[n=0] for $2.78 per million images"
    )


def test_one_pool_with_prices_and_criteria_leads_with_its_verdict(tmp_path, prices, criteria):
    run = write(tmp_path / "run", {"T4": (8, 1.0)}, **IMAGES)
    page = Page(tmp_path, run, "--prices", prices, "--criteria", criteria)
    assert (page.question, page.answers[0]) == (ACCEPTANCE, "Nothing to send back: all 8 devices pass.")
    assert COST in page.summary


def test_one_pool_with_prices_and_a_failing_device_leads_with_its_verdict(tmp_path, prices):
    run = write(tmp_path / "run", {"T4": (8, 1.0)}, changes={"GPU-T4-3": WRONG}, **IMAGES)
    page = Page(tmp_path, run, "--prices", prices)
    assert page.question == ACCEPTANCE and COST in page.summary


def test_two_pools_with_prices_lead_with_the_choice_even_with_criteria(tmp_path, prices, criteria):
    run = write(tmp_path / "run", {"T4": (4, 1.0), "L4": (4, 0.5)}, **IMAGES)
    page = Page(tmp_path, run, "--prices", prices, "--criteria", criteria)
    assert page.question == "Which pool should we pay for?" and ACCEPTANCE in page.summary


def test_runs_under_different_labels_are_compared_and_give_no_history(tmp_path):
    fleet = Fleet()
    old, new = (store(fleet.night(night, 1 + night / 4), tmp_path).location for night in range(2))
    unlabelled, labelled = Page(tmp_path, old, new), Page(tmp_path, f"old={old}", f"new={new}")
    assert CHANGE in unlabelled.summary and 'id="history"' in unlabelled.html
    assert labelled.question == "Which pool is the fastest?" and labelled.answers[0].startswith("old")
    assert CHANGE not in labelled.summary and 'id="history"' not in labelled.html

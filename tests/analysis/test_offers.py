"""Bills under several offers: whole machines, purchases, and when owning beats renting."""

import math

import pytest

from fleetmark.orchestrator.inputs.prices.reader import read_prices
from fleetmark.orchestrator.model.errors import InputError
from fleetmark.orchestrator.report.wording import cost_text, ranking_text
from tests.support.buying import costs_of, ranking_of, served

CATALOGUE = "InstanceType,AcceleratorName,AcceleratorCount,Price,Region\n"
# 87,660 over ten years is 1.00 an hour. With 2,000 W at a PUE of 1.5 and 0.10 a kWh, power adds 0.30.
OWNED = "pool,purchase_price,years,gpus,utilization,pue,host_watts,price_per_kwh"
TERMS = "T4,87660,10,4,{use},1.5,1200,0.1"


@pytest.fixture
def prices(tmp_path):
    def read(text):
        (tmp_path / "p.csv").write_text(text)
        return read_prices(tmp_path / "p.csv")

    return read


def system(gpus, rate=1000, pool="T4", per_host=8):
    """A system whose every GPU does `rate`."""
    group = {"group_size": gpus, "group_scope": "node", "group_id": "g"} if gpus > 1 else {}
    return served(pool, {"serve": rate * gpus}, gpus, per_host=per_host, power_w=200.0, **group)


@pytest.mark.parametrize(
    ("gpus", "machine", "demand", "devices", "per_hour"),
    [
        (1, 8, 1500, 8, 1),
        (1, 8, 8000, 8, 1),
        (1, 8, 8001, 16, 1),
        (3, 8, 6001, 16, 8 / 6),  # two systems in each machine, and two GPUs idle
        (16, 8, 100, 16, 1),
        (12, 8, 100, 16, 16 / 12),
    ],
)
def test_a_bill_is_a_whole_number_of_offers(prices, gpus, machine, demand, devices, per_hour):
    offer = prices(f"pool,price_per_hour,gpus\nT4,{machine},{machine}")
    (row,) = costs_of([system(gpus)], offer, items_per_second=demand).rows
    assert (row.devices_needed, row.monthly_cost) == (devices, pytest.approx(devices * 730))
    assert (row.price_per_hour, row.cost_per_million) == pytest.approx((per_hour, per_hour / 3.6))


@pytest.mark.parametrize(
    ("text", "per_hour"),
    [
        ("pool,price_per_hour\nT4,1", [1]),
        ("pool,price_per_hour,gpus\nT4,1,1", [1]),
        ("pool,price_per_hour,gpus\nT4,4,4", [None]),
        ("pool,price_per_hour,gpus\nT4,1,1\nT4,16,8", [2, None]),
        (CATALOGUE + "small,T4,1,1,r\nmetal,T4,8,16,r", [2]),
        (CATALOGUE + "small,T4,1,1,r", [None]),
    ],
)
def test_a_server_of_eight_is_not_priced_as_small_machines(prices, text, per_hour):
    assert [row.deal and row.deal.per_hour for row in costs_of([system(8)], prices(text)).rows] == per_hour


@pytest.mark.parametrize(("demand", "offer"), [(None, "metal"), (1000, "small"), (8000, "metal")])
def test_a_catalogue_gives_the_machine_with_the_lowest_bill(prices, demand, offer):
    catalogue = prices(CATALOGUE + "small,T4,1,2,r\nmetal,T4,8,8,r")
    assert [row.offer for row in costs_of([system(1)], catalogue, items_per_second=demand).rows] == [offer]


def test_rank_refuses_prices_of_which_none_holds_a_system(prices):
    with pytest.raises(InputError, match="large enough"):
        ranking_of([system(8), system(8, pool="L4")], prices("pool,price_per_hour,gpus\nT4,4,4\nL4,4,4"))


def test_a_purchase_counts_its_use_its_host_and_its_cooling(prices):
    (row,) = costs_of([system(1)], prices(f"{OWNED}\n{TERMS.format(use='40%')}"), items_per_second=2000).rows
    assert row.price_per_hour == pytest.approx((1 / 0.4 + 0.3) / 4)
    # Five GPUs at 40% do the work of two, and they come in fours.
    assert (row.devices_needed, row.monthly_cost) == (8, pytest.approx(2 * (1 + 0.4 * 0.3) * 730))


def test_a_card_whose_power_was_not_measured_draws_its_rated_power(prices):
    owned = prices("pool,purchase_price,years\nT4,8766,1\nX9,8766,1")
    costed = costs_of([served(pool, {"serve": 1}) for pool in ("T4", "X9")], owned, per_kwh=1)
    assert {row.pool: row.price_per_hour for row in costed.rows} == pytest.approx({"T4": 1.07, "X9": 1})


@pytest.mark.parametrize("use", [0.2, 0.49, 0.51, 0.9])
def test_a_purchase_beats_renting_just_above_its_break_even_use(prices, use):
    offers = prices(f"{OWNED},price_per_hour,spot_price\n{TERMS.format(use=use)},9,2.3")
    ranked, costed = ranking_of([system(1)], offers), costs_of([system(1)], offers)
    for rows in ranked.rows, costed.rows:
        (payback,) = [row.payback for row in rows if row.payback]
        assert (payback.rental, payback.utilization) == ("spot", pytest.approx(0.5))
        assert payback.months * 730 * use * (2.3 - 0.3) == pytest.approx(87660)
        assert rows[0].offer == ("owned" if use > 0.5 else "spot")
    for said in ranking_text.conclusion(ranked)[1], cost_text.notes(costed.works[0], costed)[0]:
        assert said.startswith("Own T4" if use > 0.5 else "Rent T4")


@pytest.mark.parametrize(
    ("column", "rent", "break_even"),
    [("price_per_hour", 0.2, math.inf), ("reserved_1y", 1.1, math.inf), ("reserved_1y", 1.2, 0)],
)
def test_more_use_does_not_help_against_a_reservation_or_a_rent_under_the_power_bill(
    prices, column, rent, break_even
):
    rows = costs_of([system(1)], prices(f"{OWNED},{column}\n{TERMS.format(use=0.4)},{rent}")).rows
    assert [row.payback.utilization for row in rows if row.payback] == [break_even]
    assert rows[0].entry.is_purchase == (break_even == 0)


@pytest.mark.parametrize(
    ("text", "offers"),
    [
        ("pool,price_per_hour\nH100,2\nH100,3\nH100,2", {"on demand, line 2": 2, "on demand, line 3": 3}),
        (
            "pool,price_per_hour\nacme H100,2\nbolt H100,3",
            {"on demand, acme H100": 2, "on demand, bolt H100": 3},
        ),
        (
            "pool,vendor,price_per_hour\nH100,acme,2\nH100 SXM,bolt,3\nH100 PCIe,bolt,1",
            {"acme": 2, "bolt": 3},
        ),
        ("pool,price_per_hour,spot_price\nH100,2,1\nH100 SXM,3,", {"on demand": 3}),
    ],
)
def test_each_price_of_a_card_is_an_offer_with_its_own_label(prices, text, offers):
    rows = ranking_of([system(1, pool="NVIDIA H100 80GB HBM3")], prices(text)).rows
    assert {row.offer: row.price_per_hour for row in rows} == offers


def test_a_vendors_run_gets_only_that_vendors_offers(prices):
    offers = prices("pool,vendor,price_per_hour\nH100,acme,2\nH100,bolt,3")
    rows = ranking_of([system(1, pool=f"{vendor}/H100") for vendor in ("acme", "bolt")], offers).rows
    assert [(row.pool, row.price_per_hour) for row in rows] == [("acme/H100", 2), ("bolt/H100", 3)]


def test_a_card_and_a_server_of_it_each_get_their_own_line(prices):
    runs = [served(pool, {"serve": 800}, 1, implementation="imported") for pool in ("A100", "8x A100")]
    rows = costs_of(runs, prices("pool,price_per_hour\nA100,1\n8x A100,16")).rows
    assert [(row.pool, row.price_per_hour) for row in rows] == [("A100", 1), ("8x A100", 2)]


def test_a_second_offer_of_the_winner_does_not_make_its_lead_doubtful(prices):
    offers = prices("pool,price_per_hour\nT4,1\nT4,1.001\nL4,2")
    ranked = ranking_of([served(pool, {"serve": 1}) for pool in ("T4", "L4")], offers)
    assert ranked.lead == pytest.approx(2) and not ranking_text.doubt(ranked)
    assert [row.memory_gb for row in ranked.rows] == [16, 16, 24]


@pytest.mark.parametrize(("demand", "is_sure"), [(500, True), (990, False)])
def test_a_bill_is_sure_unless_a_slower_device_would_need_another_machine(prices, demand, is_sure):
    runs = served("T4", {"serve": 1000}), served("L4", {"serve": 2000})
    costed = costs_of(runs, prices("pool,price_per_hour\nT4,1\nL4,1.01"), items_per_second=demand)
    assert cost_text.conclusion(costed.works[0], costed).startswith("T4 is the cheapest") == is_sure


@pytest.mark.parametrize(("demand", "lacks_headroom"), [(600, False), (1000, True)])
def test_a_clear_lead_that_one_more_machine_would_undo_is_named_with_that_risk(
    prices, demand, lacks_headroom
):
    runs = served("T4", {"serve": 1000}), served("L4", {"serve": 2000})
    costed = costs_of(runs, prices("pool,price_per_hour\nT4,1\nL4,1.5"), items_per_second=demand)
    assert costed.works[0].lacks_headroom == lacks_headroom
    assert cost_text.conclusion(costed.works[0], costed).startswith("T4 is the cheapest")


def test_a_small_demand_does_not_justify_a_whole_bought_machine(prices):
    offers = prices("pool,price_per_hour,purchase_price,years,gpus\nT4,1,,,1\nT4,,87660,5,8")
    for demand, offer, advice in (500, "on demand", "Rent T4"), (8000, "owned", "Own T4"):
        costed = costs_of([system(1)], offers, items_per_second=demand)
        assert costed.rows[0].offer == offer and cost_text.notes(costed.works[0], costed)[0].startswith(
            advice
        )


@pytest.mark.parametrize(
    ("total", "first"), [(288e6, "on demand"), (288e6 * 900, "reserved 1y"), (288e6 * 9000, "owned")]
)
def test_a_job_pays_for_a_purchase_or_a_reservation_in_full(prices, total, first):
    offers = prices("pool,price_per_hour,reserved_1y,purchase_price,years,gpus\nT4,8,4,87660,10,8")
    rows = costs_of([system(1)], offers, total=total).rows
    hours = total / 288e5
    bills = {"on demand": 8 * hours, "reserved 1y": 4 * max(hours, 8766), "owned": max(hours, 87660)}
    assert {row.offer: row.total_cost for row in rows} == pytest.approx(bills) and rows[0].offer == first


def test_the_summary_of_several_pieces_of_work_is_no_surer_than_their_own_answers(prices):
    def summary(other, text="pool,price_per_hour\nT4,1\nL4,1.5", **demand):
        runs = [served("T4", {"a": 1000, "b": 1000}), *other]
        return cost_text.overall(costs_of(runs, prices(text), **demand).works)[0]

    l4 = served("L4", {"a": 1000, "b": 1000})
    assert summary([l4], items_per_second=600) == "T4 is the cheapest for all the work."
    assert summary([l4], items_per_second=1000).startswith("No pool is surely")
    assert "imported" in summary([served("L4", {"a": 9000, "b": 9000}, implementation="imported")])
    server = served("H100", {"a[gpus=8]": 1e6, "b[gpus=8]": 1e6}, 1, implementation="imported")
    assert "with a price" in summary([l4, server], "pool,price_per_hour,gpus\nT4,1,1\nL4,1.5,1\nH100,9,4")


def test_a_job_takes_one_machine_unless_it_has_a_deadline(prices):
    offer = prices("pool,price_per_hour,gpus\nT4,8,8")
    slow, quick = (
        costs_of([system(1)], offer, total=288e6, within=within).rows[0] for within in (None, 4 * 3600)
    )
    assert (slow.devices_needed, slow.hours, slow.total_cost) == pytest.approx((8, 10, 80))
    assert (quick.devices_needed, quick.hours, quick.total_cost) == pytest.approx((24, 10 / 3, 80))

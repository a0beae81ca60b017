import math

import pytest

from fleetmark.orchestrator.inputs.prices.price import Purchase
from fleetmark.orchestrator.inputs.prices.reader import read_prices
from fleetmark.orchestrator.model.errors import InputError


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "p.csv").write_text(text)
        read.notes = []
        return read_prices(tmp_path / "p.csv", warn=read.notes.append)

    return read


def test_each_price_of_a_line_is_an_offer(read):
    prices = read(
        "pool,price_per_hour,spot_price,reserved_1y,purchase_price,years,gpus\n"
        "A100,32,8,16,140256,2,8\nT4,1,n/a,,,,1\nL4,,,,,,1"
    )
    assert [(price.name, price.offer, price.per_hour, price.gpus) for price in prices] == [
        ("A100", "on demand", 4, 8),
        ("A100", "spot", 1, 8),
        ("A100", "reserved 1y", 2, 8),
        ("A100", "owned", 1, 8),
        ("T4", "on demand", 1, 1),
        ("L4", "on demand", math.inf, None),
    ]
    assert not read.notes and not any(price.doubt for price in prices)


@pytest.mark.parametrize(
    ("heading", "offer", "per_hour"),
    [
        ("On-demand ($/hr)", "on demand", 1),
        ("Hourly rate (excl. VAT)", "on demand", 1),
        ("$/GPU/hr", "on demand", 8),
        ("GPU-hour price", "on demand", 8),
        ("Price per hour (8x GPU node)", "on demand", 1),
        ("SpotPrice", "spot", 1),
        ("Price per hour (spot)", "spot", 1),
        ("Preemptible (EUR per GPU-hour)", "spot", 8),
        ("Reserved", "reserved", 1),
        ("3-year reserved", "reserved 3y", 1),
        ("Reserved (12 months)", "reserved 1y", 1),
        ("6 month commit ($/h)", "reserved 6m", 1),
        ("reserved_1y_per_gpu", "reserved 1y", 8),
    ],
)
def test_the_usual_headings_of_a_price_are_understood(read, heading, offer, per_hour):
    (price,) = read(f"pool,{heading},gpus\nA100,8,8")
    assert (price.offer, price.per_hour, price.gpus, price.doubt) == (offer, per_hour, 8, "")


@pytest.mark.parametrize(
    ("text", "labels"),
    [
        ("offer,price_per_hour\nT4,list,2\nT4,deal,1\nT4,,3", ["list", "deal", "on demand"]),
        ("Vendor,Term,price_per_hour\nT4,Acme,1 year,2\nT4,Bolt,-,1", ["Acme 1 year", "Bolt"]),
        ("cloud,price_per_hour,spot\nT4,Acme,2,1\nT4,Bolt,2,", ["Acme on demand", "Acme spot", "Bolt"]),
        ("offer,spot_price\nT4,Acme,1\nT4,Spot,1", ["Acme spot", "Spot"]),
        ("offer,price_per_hour,purchase_price,years\nT4,a,2,,\nT4,a,,9,3", ["a on demand", "a owned"]),
    ],
)
def test_an_offer_is_labelled_by_its_line_and_where_needed_by_its_kind(read, text, labels):
    assert [price.offer for price in read(f"pool,{text}")] == labels


@pytest.mark.parametrize(
    ("text", "per_hour", "gpus"),
    [
        ("price_per_hour\nA100,4", 4, None),
        ("price_per_gpu_hour\n8x A100,4", 4, 8),
        ("price_per_hour,price_per_gpu_hour,gpus\nA100,32,4,8", 4, 8),
        ("Price per hour (8 GPUs)\nA100,32", 4, 8),
        ("price_per_hour\nA100-sxm4x8,32", 4, 8),
        ("price_per_hour,Qty\nA100,32,8", 4, 8),
        ("price_per_hour,Qty\n8x A100,32,1", 4, 8),
    ],
)
def test_an_offer_has_the_number_of_gpus_that_its_line_states(read, text, per_hour, gpus):
    (price,) = read(f"pool,{text}")
    assert (price.per_hour, price.gpus, price.doubt) == (per_hour, gpus, "")


@pytest.mark.parametrize(
    "text",
    [
        "price_per_hour,Qty\nDGX A100,64,2",
        "price_per_hour,Qty,Description\nA100,32,1,8x A100 with 2 TB",
        "price_per_hour,offer\nA100,32,whole node",
        "price_per_hour,instance\nL4,2,GPU-12xCPU-128GB",
        "price_per_node_hour\nA100,32",
    ],
)
def test_a_machine_without_its_number_of_gpus_is_in_doubt(read, text):
    assert "`gpus`" in read(f"pool,{text}")[0].doubt


@pytest.mark.parametrize(
    "text", ["price_per_hour,gpus,pricing\nA100,4,8,per GPU", "Purchase price (each),years\n8x A100,90000,3"]
)
def test_a_price_that_may_be_of_each_gpu_is_in_doubt(read, text):
    assert "`(per GPU)`" in read(f"pool,{text}")[0].doubt


@pytest.mark.parametrize(
    "terms",
    [
        "utilization,pue,host_watts\nT4,900,3,40%,1.5,1200",
        "Utilisation (%),PUE,Host power (W)\nT4,900,3,40,1.5,1200 W",
        "utilization,pue,host_watts\nT4,900,3,0.4,1.5,1.2 kW",
    ],
)
def test_a_purchase_has_its_terms(read, terms):
    (price,) = read(f"pool,purchase_price,years,{terms}")
    assert (price.purchase, price.years, price.utilization) == (Purchase(None, 1.5, 1200), 3, 0.4)


def test_the_power_of_a_site_may_be_filled_down_beside_rentals(read):
    rented, owned = read("pool,price_per_hour,purchase_price,years,pue\nT4,1,,3,1.5\nT4,,900,3,1.5")
    assert (rented.per_hour, rented.purchase, owned.purchase.pue) == (1, None, 1.5)


@pytest.mark.parametrize(
    ("text", "shares"),
    [
        ("price_per_hour,reserved_1y,purchase_price,years,utilization\nT4,2,1,900,3,40%", [1, 0.4, 0.4]),
        ("reserved_1y,purchase_price,years,utilization\nT4,1,,,\nL4,,900,3,40%", [0.4, 0.4]),
        ("term,price_per_hour,utilization\nT4,3-year,1,40%\nT4,hourly,2,40%", [0.4, 1]),
    ],
)
def test_a_reservation_is_paid_while_idle_as_a_purchase_is(read, text, shares):
    assert [price.utilization for price in read(f"pool,{text}")] == shares


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("purchase_price,years,utilization\nT4,900,3,40", "at most 100%"),
        ("purchase_price,years,utilization\nT4,900,3,0%", "above 0"),
        ("purchase_price,years,Utilization %\nT4,900,3,0.4", "40% or 0.4%"),
        ("purchase_price,years,pue\nT4,900,3,0.9", "pue must be"),
        ("purchase_price,years,pue\nT4,900,3,140", "pue must be"),
        ("purchase_price,years,host_watts\nT4,900,3,1.2", "in watts"),
        ("purchase_price,years,Host power (kW)\nT4,900,3,30", "unit of"),
        ("Purchase price (per GPU),years,host_watts\nT4,900,3,800", "`gpus`"),
        ("price_per_hour,utilization\nT4,1,40%", "only for a purchase"),
        ("price_per_hour,pue\nT4,1,1.5", "only for a purchase"),
        ("price_per_gpu_hour,spot_price,gpus\nA100,4,2,8", "for one GPU, like another"),
        ("price_per_hour,reserved_1y\nA100,4,21000", "by the hour"),
        ("price_per_hour,Reserved 1y ($/month)\nA100,4,1800", "unit of"),
        ("reserved_1y\nA100,21000", "by the hour"),
        ("price_per_hour,Reserved 1y (total)\nA100,4,3", "unit of"),
        ("price_per_hour,Spot (%)\nA100,4,3", "unit of"),
        ("Price per hour (net)\nA100,4", "unit of"),
        ("price_per_hour,GPUs (in stock)\nA100,4,64", "unit of"),
        ("price_per_hour,Qty\n8x A100,64,2", "8 by pool and 2 by qty"),
    ],
)
def test_terms_that_could_be_misread_are_refused(read, text, words):
    with pytest.raises(InputError, match=words):
        read(f"pool,{text}")


@pytest.mark.parametrize(
    ("heading", "cell"),
    [
        ("Discount", "15%"),
        ("Setup fee", "500"),
        ("Monthly price", "$1800"),
        ("Commitment", "12 months"),
        ("Nodes", "4"),
        ("GPU", "8"),
        ("Units", "x8"),
        ("Description", "$500 to set up"),
        ("Billed", "per month"),
        ("Unit", "EUR"),
        ("Unit", "GPU-hour"),
        ("Region multiplier", "1.2"),
        ("Per GPU", "yes"),
        ("Storage", "$0.10/GB"),
        ("CPU price", "0.4"),
        ("Board", "PCIe"),
    ],
)
def test_an_unknown_column_that_could_change_the_answer_is_refused_unless_it_is_a_remark(read, heading, cell):
    with pytest.raises(InputError, match=f"line 2: the column '{heading}'"):
        read(f"pool,price_per_hour,{heading}\nT4,1,{cell}")
    for remark in (f"note: {heading}", f"{heading} (note)"):
        assert read(f"pool,price_per_hour,{remark}\nT4,1,{cell}")[0].per_hour == 1 and not read.notes


@pytest.mark.parametrize("cell", ["2026/03/01", "1.3.2026", "1 March 2026", "Q2 2027", "+1 555 0100"])
def test_a_date_or_a_telephone_number_passes_under_any_heading(read, cell):
    assert read(f"pool,price_per_hour,Other\nT4,1,{cell}")[0].per_hour == 1


def test_columns_that_cannot_change_the_answer_pass_in_silence(read):
    (price,) = read(
        "No.,pool,price_per_hour,vCPUs,RAM (GB),Pricing page,Checked,Phone,Where,Discount,Quoted by,Fee\n"
        "1,T4,1,8,64,https://example.com/4?per=month,2026-03-01,+1 555 0100,us-east-1,0%,Ann Lee,"
    )
    assert (price.per_hour, price.offer, price.doubt, read.notes) == (1, "on demand", "", [])

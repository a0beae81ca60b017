import csv
import io
import math
import random

import pytest

from fleetmark.orchestrator.analysis.procurement.price_matching import PricedPool
from fleetmark.orchestrator.analysis.procurement.pricing import price_pools
from fleetmark.orchestrator.inputs.criteria import read_criteria
from fleetmark.orchestrator.inputs.prices.price import Price
from fleetmark.orchestrator.inputs.prices.reader import read_prices
from fleetmark.orchestrator.inputs.sheets import csv_rows
from fleetmark.orchestrator.inputs.sheets.layout import Layout
from fleetmark.orchestrator.inputs.sheets.sheet import read_sheet
from fleetmark.orchestrator.inputs.weights import read_weights
from fleetmark.orchestrator.model.errors import InputError
from fleetmark.orchestrator.report.wording.buying_text import price_problem
from tests.support.buying import least_price

CATALOGUE = """InstanceType,AcceleratorName,AcceleratorCount,vCPUs,GpuInfo,Price,SpotPrice,Region
m5.large,,,2,,0.096,0.03,us-east-1
p4d.24xlarge,A100,8.0,96,"{'Gpus': [{'Name': 'A100', 'Count': 8}]}",32.80,12.0,us-east-1
p4d.24xlarge,A100,8.0,96,,40.0,,eu-west-1
p4d.24xlarge,A100,8.0,96,,,8.0,ap-south-1
g4dn.xlarge,T4,1.0,4,,0.526,0.16,us-east-1
"""


@pytest.fixture
def saved(tmp_path):
    def save(text, encoding="utf-8", name="file.csv"):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return tmp_path / name

    return save


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("pool,price_per_hour,GPU count\nT4,0.526,1\nA100,1200.5,8\nTotal,1201,9", "utf-8"),
        ('Pool,Price per hour ($),GPUs\r\nT4,$0.526,1\r\n\r\n,,\r\nA100,"$1,200.50",8\r\n', "utf-8-sig"),
        ("Quotes, December\n\nPOOL\tPRICE_PER_HOUR\tGPUS\nT4\t0,526\t1\nA100\t1 200,5\t8", "utf-16"),
        ("sep=;\npool;price_per_hour;gpus;\nT4;0,526 €;1;\nA100;1.200,50 €;8;\n", "cp1252"),
    ],
)
def test_a_sheet_reads_the_same_however_it_was_saved(saved, text, encoding):
    assert [(p.name, p.per_hour) for p in read_prices(saved(text, encoding))] == [
        ("T4", 0.526),
        ("A100", 1200.5 / 8),
    ]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("pool,price_per_hour\nT4,$1,200.50", "line 2: there are more cells"),
        ("pool;price_per_hour\nT4;1,200", "line 2: price_per_hour '1,200' could be 1200 or 1.2"),
        ("pool,price_per_hour\n\nT4,cheap", "line 3: price_per_hour 'cheap' is not a number"),
        ("pool,price_per_hour\nT4,-1", "line 2: price_per_hour must be above 0"),
        ("pool,price_per_hour\nT4,4k", "line 2: price_per_hour '4k' is not a plain number"),
        ("pool,price_per_hour\nT4,$1\nA100,2 €", "line 3: this price is in €"),
        ('pool,price_per_hour\nT4,"1\nA100,2', "Check its quotes"),
        ('pool,price_per_hour\nT4,1\nA100,"2', "line 3: .* Check its quotes"),
        ("pool,purchase_price\nT4,900", "line 2: years is empty"),
        ("name,cost\nT4,1", "Line 1 has: name, cost"),
        ("pool,price_per_hour,pool\nT4,1,V100", "twice"),
    ],
)
def test_a_bad_sheet_is_refused_with_its_line(saved, text, words):
    with pytest.raises(InputError, match=words):
        read_prices(saved(text))


def test_a_skypilot_catalogue_gives_the_cheapest_device(saved):
    def prices(**options):
        return {price.name: price.per_hour for price in read_prices(saved(CATALOGUE), **options)}

    assert prices() == {"A100": 4.1, "T4": 0.526}
    assert (prices(spot=True)["A100"], prices(region="EU-west-1")) == (1, {"A100": 5, "T4": math.inf})


@pytest.mark.parametrize(
    ("pools", "names", "wanted", "problem"),
    [
        (["NVIDIA A100-SXM4-40GB"], ["A10", "a100", "A100-80GB"], [1], None),
        (["NVIDIA A100-SXM4-40GB", "NVIDIA A100 80GB PCIe"], ["A100", "A100-80GB"], [0, 1], None),
        (["NVIDIA GeForce RTX 4090 24GB", "Tesla T4 16GB"], ["T4g", "RTX4090", "T4"], [1, 2], None),
        (["NVIDIA A100-SXM4-40GB"], ["A10"], [None], "no price for"),
        (["NVIDIA A100-SXM4-40GB", "NVIDIA A100 80GB PCIe"], ["A100"], [None, None], "ambiguous"),
        (
            ["NVIDIA GeForce RTX 3090 Ti", "NVIDIA A100 MIG 1g.5gb"],
            ["RTX 3090", "A100"],
            [None, None],
            "no price",
        ),
        (["NVIDIA A100-SXM4-80GB"], ["A100", "A100 SXM 80GB"], [1], None),
        (["T4"], ["T4", "t4"], [0], None),
    ],
)
def test_prices_are_matched_by_whole_words(pools, names, wanted, problem):
    priced = price_pools(
        list(map(PricedPool, pools)), [Price(name, n, "here") for n, name in enumerate(names)], 0
    )
    assert [least_price(priced, pool) for pool in pools] == wanted
    assert problem in price_problem(priced.problems[0]) if problem else None not in wanted


def test_a_card_listed_without_a_price_does_not_get_a_vaguer_one(saved):
    prices = read_prices(saved("pool,price_per_hour\nA100,3\nA100-80GB,N/A"))
    assert not price_pools([PricedPool("NVIDIA A100-SXM4-80GB")], prices, 0).offers


def test_json_may_be_indented_with_tabs(saved):
    (price,) = read_prices(saved('[\n\t{\n\t\t"pool": "T4",\n\t\t"price_per_hour": 2\n\t}\n]', name="p.json"))
    assert (price.name, price.per_hour) == ("T4", 2)


def test_weights_and_criteria_may_be_yaml_and_a_misspelt_term_is_refused(saved):
    weights = read_weights(saved("gemm: 70%\nmemcpy: 30%", name="w.yaml"))
    assert [(weight.name, weight.weight) for weight in weights] == [("gemm", 70), ("memcpy", 30)]
    (term,) = read_criteria(saved("- {pool: A100, case: gemm, min: 250 TFLOPS}", name="c.yaml"))
    assert (term.bounds[0].value, term.bounds[0].unit) == (250e12, "flop/s")
    with pytest.raises(InputError, match="line 2: unknown column 'mni'"):
        read_criteria(saved("pool,case,mni\nA100,gemm,1 s"))


@pytest.mark.parametrize("delimiter", csv_rows.DELIMITERS)
def test_rows_are_split_as_the_csv_module_does_however_the_batches_fall(saved, monkeypatch, delimiter):
    monkeypatch.setattr(csv_rows, "BATCH_LINES", 4)
    generator = random.Random(0)
    cells = ["a", "1.5", "", " b", '"c"', ' "d"', f'"e{delimiter}f"', '"g\nh"', '"i""j"', '27"', '""']
    widths = generator.choices([3, 2, 1], [8, 1, 1], k=500)
    rows = (delimiter.join(generator.choices(cells, [30] * 6 + [1] * 5, k=width)) for width in widths)
    text = "".join(row + generator.choice(["\n", "\r\n", "\r"]) for row in [delimiter.join("xyz"), *rows])
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    expected = [
        (reader.line_num, [cell or None for cell in [*row, "", ""][:3]]) for row in reader if any(row)
    ][1:]
    table = read_sheet(saved(text), Layout([("x", "y")], ()), print)
    assert (
        list(zip(table.lines, (list(row.values()) for row in table.cells.to_pylist()), strict=True))
        == expected
    )

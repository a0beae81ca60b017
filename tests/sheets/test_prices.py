import pytest

from fleetmark.orchestrator.analysis.procurement.price_matching import PricedPool
from fleetmark.orchestrator.analysis.procurement.pricing import price_pools
from fleetmark.orchestrator.inputs.prices.reader import read_prices
from fleetmark.orchestrator.model.errors import InputError
from fleetmark.orchestrator.model.gpus.names import parse_name
from fleetmark.orchestrator.model.gpus.table import gpu_models
from fleetmark.orchestrator.model.pool_matching import find_pool, fits_pool
from fleetmark.orchestrator.report.wording import cost_text
from fleetmark.orchestrator.report.wording.buying_text import price_problem
from tests.support.buying import costs_of, least_price, served

H100, H100_PCIE, H100_NVL = "NVIDIA H100 80GB HBM3", "NVIDIA H100 PCIe", "NVIDIA H100 NVL"
A100_40, A100_80 = "NVIDIA A100-SXM4-40GB", "NVIDIA A100-SXM4-80GB"
QUOTES = "pool,price_per_hour\n"
CATALOGUE = "InstanceType,AcceleratorName,AcceleratorCount,Price,Region,GpuInfo,SpotPrice\n"


@pytest.fixture
def priced(tmp_path):
    def price(text, *pools, **options):
        (tmp_path / "p.csv").write_text(text)
        notes = []
        prices = read_prices(tmp_path / "p.csv", warn=notes.append, **options)
        pools = [PricedPool(pool) if isinstance(pool, str) else pool for pool in pools]
        result = price_pools(pools, prices, 0)
        price.notes = " ".join([*notes, *map(price_problem, result.problems)])
        price.currency = prices[0].currency
        return [least_price(result, pool.name) for pool in pools]

    return price


@pytest.mark.parametrize(
    ("lines", "pools", "wanted"),
    [
        ("H100 PCIe,3\nH100 SXM5,5\nH100 NVL,4", [H100, H100_PCIE, H100_NVL], [5, 3, 4]),
        ("H100 PCIe,3", [H100, H100_NVL], [None, None]),
        ("H100,3\nHGX H100,", [H100], [None]),
        ("H100,3\nH100 SXM (Lambda),5", [H100], [5]),
        ("V100 16GB,1\nV100-32G,2", ["Tesla V100-SXM2-32GB", "Tesla V100-SXM2-16GB"], [2, 1]),
        ("V100 16GB,1", ["Tesla V100-SXM2-32GB"], [None]),
        ("A100 80GB,3\nA100 SXM,2", [A100_80], [None]),
        ("H100 PCIe,3\nH100 SXM,5", ["H100"], [None]),
        ("8x H100 SXM,24\nA100 x4,8", [H100, A100_40], [3, 2]),
        ("H100,3\nb H100,2\nc,1", [f"a/{H100}", f"b/{H100}", f"c/{H100}", f"d/{H100}"], [3, 2, 1, 3]),
        ("a H100 SXM,3", [f"a/{H100}", f"b/{H100}", H100], [3, None, None]),
        ("a,3", [f"a/{H100}", f"a/{A100_40}"], [None, None]),
        ("MI300X,2\nb/MI300X,1", ["a/AMD MI300X", "b/MI300X"], [2, 1]),
        ("H100 SXM,5\nH100 PCIe,3\nspare,1", [PricedPool("train", H100), PricedPool("spare", H100)], [5, 1]),
        ("H100 PCIe,3", [PricedPool("H100", H100)], [None]),
    ],
)
def test_a_card_gets_the_price_of_its_own_variant(priced, lines, pools, wanted):
    assert priced(QUOTES + lines, *pools) == wanted


def test_no_model_of_the_table_gets_the_price_of_another(priced):
    for model in gpu_models():
        others = "".join(f"{other.name},1\n" for other in gpu_models() if other is not model)
        for name in model.driver_names:
            assert parse_name(name).variants, name
            assert priced(QUOTES + others, name) == [None], name
            assert priced(f"{QUOTES}{others}{model.name},2", name) == [2], name


def test_columns_may_give_the_memory_and_the_form_factor(priced):
    text = "pool,VRAM,Form factor,price_per_hour\nA100,40,SXM4,1\nA100,80 GB,SXM4,2\nA100,80,PCIe,3"
    assert priced(text, A100_40, A100_80, "NVIDIA A100 80GB PCIe") == [1, 2, 3] and not priced.notes


def info(mebibytes):
    return f"\"{{'Gpus': [{{'Name': 'V100', 'MemoryInfo': {{'SizeInMiB': {mebibytes}}}}}]}}\""


@pytest.mark.parametrize(
    ("lines", "pools", "wanted"),
    [
        ("box_h100_pcie,H100,1,3,r,,\nbox_h100_sxm5,H100,1,5,r,,", [H100, H100_PCIE], [5, 3]),
        ("a,H100,1,3,r,,\nb,H100-SXM,1,5,r,,\nc,H200-SXM,1,6,r,,", [H100, "NVIDIA H200 141GB"], [5, 6]),
        ("a,H100,1,3,r,,\nb,H100-SXM,1,,r,,", [H100], [None]),
        (f"a,V100,1,1,r,{info(16384)},\nb,V100,1,2,r,{info(32768)},", ["Tesla V100-SXM2-32GB"], [2]),
        ("p4d.24xlarge,A100,8,32,r,,", [A100_80, "NVIDIA A100-PCIE-40GB", A100_40], [None, None, 4]),
        ("Standard_NC40ads_H100_v5,H100,1,7,r,,\nStandard_ND96isr_H100_v5,H100,8,96,r,,", [H100], [12]),
        ("a2-highgpu-1g,,,1,r,,\na2-highgpu-1g,,,9,s,,\n,A100,1,3,r,,\n,A100,2,5,r,,", [A100_40], [4]),
    ],
)
def test_a_catalogue_is_matched_by_all_that_a_line_says(priced, lines, pools, wanted):
    assert priced(CATALOGUE + lines, *pools) == wanted


def test_spot_and_region_never_fall_back_on_another_variant(priced):
    text = CATALOGUE + "a,H100,1,3,r,,1\nb,H100-SXM,1,5,s,,"
    assert priced(text, H100, spot=True) == priced(text, H100, region="r") == [None]


def test_a_price_without_its_machine_says_so(priced, tmp_path):
    assert priced(CATALOGUE + "n1-standard-4,,,0.2,r,,\n,T4,1,0.35,r,,", "Tesla T4") == [0.35]
    prices = read_prices(tmp_path / "p.csv")
    notes = cost_text.general_notes(costs_of([served("Tesla T4", {"serve": 1})], prices))
    assert "Tesla T4 leaves out the machine" in notes[0]


@pytest.mark.parametrize(
    "heading", ["gpus_per_node", "GPUs/node", "# GPUs", "No. of GPUs", "AcceleratorCount"]
)
def test_the_usual_names_of_the_count_are_understood(priced, heading):
    assert priced(f"pool,price_per_hour,{heading}\nA100,32,8", A100_40) == [4] and not priced.notes


@pytest.mark.parametrize(
    "heading", ["Price per hour (per GPU)", "price_per_gpu_hour", "Price per hour ($/GPU)"]
)
def test_a_price_of_one_gpu_is_not_divided(priced, heading):
    assert priced(f"pool,{heading},gpus\nA100,4,8", A100_40) == [4]


@pytest.mark.parametrize(("heading", "price"), [("Price per hour (8 GPUs)", 24), ("price_per_gpu_hour", 3)])
def test_a_machine_whose_heading_gives_its_number_of_gpus_needs_no_guess(priced, heading, price):
    assert priced(f"pool,{heading}\nDGX H100,{price}", H100) == [3] and not priced.notes


def test_quotes_that_price_no_pool_are_named(priced):
    assert priced("pool,price_per_hour,Qty,note\nA100,32,8,x\nH1OO,3,1,", A100_40) == [4]
    assert "No pool matches the price of 'H1OO'" in priced.notes and "note" not in priced.notes.split()


@pytest.mark.parametrize(
    ("text", "currency"),
    [
        ("pool,Price per hour (EUR)\nT4,2", "€"),
        ("pool,price_per_hour_gbp\nT4,2", "£"),
        ("pool,price_per_hour,currency\nT4,2,jpy", "¥"),
        ("pool,price_per_hour,currency\nT4,$2,CAD", "CAD"),
        ("pool,price_per_hour\nT4,$2/hr", "$"),
        ("pool,Price per hour (kr)\nT4,2", "kr"),
        ("Quotes (all prices in EUR)\npool,price_per_hour\nT4,2", "€"),
        ("Converted from EUR\npool,price_per_hour\nT4,$2", "$"),
    ],
)
def test_the_currency_comes_from_the_cell_a_column_or_the_heading(priced, text, currency):
    assert (priced(text, "T4"), priced.currency, priced.notes) == ([2], currency, "")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("pool,price_per_hour,currency\nT4,80,JPY\nA100,4.10,USD", r"line 3: this price is in \$, and an"),
        ("pool,Price per hour (EUR)\nT4,$1", "line 2: price_per_hour is given both in"),
        ("pool,purchase_price,years\nT4,950 €,3\nA100,12.000 €,3", "line 3: .* could be 12 or 12000"),
        ("pool,purchase_price,years\nA100,12.000,2.5", "could be 12 or 12000"),
        ("pool,Purchase price (k$),years\nA100,12,3", "is not understood"),
        ("pool,price_per_hour,gpus\n8x A100,32,4", "8 by pool and 4 by gpus"),
        ("Amounts in thousands\npool,purchase_price,years\nA100,12,3", "the title says"),
        ("pool,purchase_price,years,Price per kWh (ct)\nA100,12000,3,30", "is not understood"),
        ("pool,purchase_price,Years (months)\nA100,12000,36", "is not understood"),
        ("pool,Purchase price ($ per year),years\nA100,4000,3", "is not understood"),
        ("pool,price_per_hour,,gpus\nA100,32,8,", "line 2: '8' is in column 3"),
    ],
)
def test_a_price_that_could_be_misread_is_refused(priced, text, words):
    with pytest.raises(InputError, match=words):
        priced(text)


@pytest.mark.parametrize(
    "text",
    [
        QUOTES + "DGX H100,24",
        "pool,price_per_hour,gpus\nA100,16,8\nH100,24,",
        "pool,Price per hour (per node)\nH100,24",
        "pool,price_per_hour,instance_type\nH100,98,p5.48xlarge",
        "Prices of 8-GPU servers\n" + QUOTES + "H100,24",
        "All prices per GPU\npool,price_per_hour,gpus\nH100,3,8",
        "pool,price_per_hour,currency\nA100,400,JPY\nH100,2,",
        QUOTES + "H100,400\nA100,$2",
    ],
)
def test_a_price_in_doubt_is_not_guessed(priced, text):
    assert priced(text, H100) == [None] and "p.csv, line" in priced.notes and "no price" not in priced.notes


def test_pools_are_chosen_by_the_same_table():
    assert fits_pool("H100 SXM", H100) and fits_pool("a H100 SXM", f"a/{H100}") and fits_pool("*", "x")
    assert not fits_pool("H100 PCIe", H100_NVL) and not fits_pool("V100 32GB", "Tesla V100-SXM2-16GB")
    assert not fits_pool("b H100 SXM", f"a/{H100}")
    assert find_pool("h100-sxm5", [H100, H100_PCIE]) == H100


@pytest.mark.parametrize(
    "name", ["gpu_8x_h100_sxm5", "H100 SXM (8x)", "H100 SXM (8 GPUs)", "8 H100 SXM", "8-GPU H100", "8*H100"]
)
def test_a_number_of_gpus_in_a_name_divides_the_price(priced, name):
    assert priced(f"{QUOTES}{name},24", H100) == [3]


@pytest.mark.parametrize(
    ("text", "pools", "wanted", "words"),
    [
        ("pool,Price per hour (8 GPUs)\nH100,24", [H100], [3], ""),
        ("pool,price_per_hour,instance_type\nH100,24,gpu_8x_h100_sxm5", [H100], [3], ""),
        (
            QUOTES + "0.5x H100,1.5\n1/7 A100,1",
            [H100, A100_40],
            [3, None],
            "No pool matches the price of '1/7",
        ),
        ("pool,price_per_hour,gpus\nH100,3,\nA100,2,", [A100_40], [2], ""),
        (QUOTES + "H100,€3\nA100,2", [A100_40], [2], ""),
        ("pool,price_per_hour,gpus,instance\nA100,32,8,p4d.24xlarge", [A100_80, A100_40], [None, 4], ""),
        ("pool,price_per_hour,gpus,vram\nA100,32,8,320", [A100_80, A100_40], [None, 4], ""),
        ("pool,price_per_hour,memory\nA100,4,40960", [A100_80, A100_40], [None, 4], ""),
        (QUOTES + "RTX 6000,1", ["NVIDIA RTX PRO 6000 Blackwell Server Edition"], [None], ""),
        (QUOTES + "阿里/H100,3\ncore H100,2", ["阿里/H100", "腾讯/H100", "core/H100"], [3, None, 2], ""),
        (QUOTES + "H100 SXM,3\nT4,1", [f"h100/{H100}", "a100/Tesla T4", "h100/H100 SXM"], [3, 1, 3], ""),
    ],
)
def test_what_a_quote_leaves_to_be_worked_out_is_understood_or_named(priced, text, pools, wanted, words):
    assert priced(text, *pools) == wanted and words in priced.notes

import math

import pytest

from fleetmark.orchestrator.inputs.prices.reader import read_prices
from fleetmark.orchestrator.model.errors import InputError
from fleetmark.orchestrator.model.gpus.names import parse_name

HEADER = "InstanceType,AcceleratorName,AcceleratorCount,Price,SpotPrice,Region,GpuInfo,UpstreamCloudId"


@pytest.fixture
def read(tmp_path):
    def read(*lines, header=HEADER, **options):
        (tmp_path / "vms.csv").write_text("\n".join([header, *lines]))
        return read_prices(tmp_path / "vms.csv", warn=pytest.fail, **options)

    return read


def offers(prices):
    return {(price.offer, price.gpus): price.per_hour for price in prices}


def info(size, total=None):
    total = f", 'TotalGpuMemoryInMiB': {total}" if total else ""
    return f"\"{{'Gpus': [{{'MemoryInfo': {{'SizeInMiB': {size}}}}}]{total}}}\""


def test_the_cheapest_offer_of_each_size_is_kept(read):
    lines = ["big,T4,1,2,0.25,r", "small,T4,1,1,0.5,r", "metal,T4,8,16,8,r", "slice,T4,0.5,0.1,0.1,r"]
    assert offers(read(*lines)) == {("small", 1): 1, ("metal", 8): 2}
    assert offers(read(*lines, spot=True)) == {("big spot", 1): 0.25, ("metal spot", 8): 1}


@pytest.mark.parametrize("placeholder", ["", "0.00", "99999999"])
def test_a_placeholder_is_no_offer(read, placeholder):
    assert read(f"a,T4,1,1,{placeholder},r", spot=True)[0].per_hour == math.inf


@pytest.mark.parametrize(
    ("instance", "name", "gpu_info", "upstream", "card"),
    [
        ("2x-A100_SXM4-8-64", "A100", info(81920), "", "A100 40GB SXM"),
        ("2x-A100_SXM4-8-64", "A100", info(163840, 163840), "", "A100 80GB SXM"),
        ("2x-A100_SXM4-8-64", "A100", info(81920, 163840), "", "A100 80GB SXM"),
        ("2x-RTX_3090_Ti-8-64", "RTX3090", "", "", "RTX 3090 Ti"),
        ("2x-RTX_4080S-8-64", "RTX4080", "", "", None),
        ("a__2xA100_40GB__8__64", "A100", info(81920, 163840), "A100_PCIE", "A100 40GB PCIe"),
        ("a__2xA100_80GB__8__64", "A100", "", "NVIDIA A100-SXM4-80GB", "A100 80GB SXM"),
        ("a_A100-sxm4x2", "A100", info(80, 160), "", "A100 80GB SXM"),
        ("a_H100-sxm5x2", "H100", info(0), "", "H100 SXM"),
        ("2H100.80S.60V", "H100", "", "", "H100 SXM"),
        ("BM.GPU4.2", "A100", "", "", "A100 40GB SXM"),
        ("H100x2-NVLink", "H100_NVL", info(81920), "", "H100 PCIe"),
        ("a", "H100_PCIE_BAREMETAL", "", "", "H100 PCIe"),
        ("a", "RTX6000Ada", "", "", "RTX 6000 Ada"),
        ("a", "RTXPRO6000S", "", "", "RTX PRO 6000 Server"),
        ("a", "RTXPRO6000-WK", "", "", "RTX PRO 6000 Workstation"),
    ],
)
def test_each_clouds_way_of_naming_a_card_is_understood(read, instance, name, gpu_info, upstream, card):
    (price,) = read(f"{instance},{name},2,1,,r,{gpu_info},{upstream}")
    cards = [variant.model.name for variant in parse_name(price.name, price.details).variants]
    assert cards == ([card] if card else [])


def test_google_clouds_gpus_are_priced_only_with_their_machines(read):
    machines = ["a3-megagpu-8g,,,8,2,r", "g4-standard-48,,,3,1,r"]
    lines = [*machines, ",H100-MEGA,8,80,0,r", ",H100-MEGA,4,40,4,r", ",RTXPRO6000,1,1,1,r"]
    prices = read(*lines)
    assert offers(prices) == {("a3-megagpu-8g", 8): 11, ("g4-standard-48", 1): 4}
    assert all(parse_name(price.name).variants for price in prices)
    assert offers(read(*lines, spot=True))["a3-megagpu-8g spot", 8] == math.inf


def test_a_clouds_own_columns_pass_and_an_added_discount_is_refused(read):
    header = "AcceleratorName,AcceleratorCount,Price,StorageGiB,CpuCoreHourlyPrice"
    assert offers(read("T4,1,2,500,0.04", header=header)) == {("on demand", 1): 2}
    with pytest.raises(InputError, match="'Discount'"):
        read("T4,1,2,500,0.04,10%", header=f"{header},Discount")

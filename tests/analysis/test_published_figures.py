"""Cards held to the table of GPU models. The rates are made up, or are the table's own."""

import csv
import math
from dataclasses import replace
from importlib import resources

import pyarrow as pa
import pytest

from fleetmark.orchestrator.analysis.acceptance.fleet_results import FleetResults
from fleetmark.orchestrator.analysis.acceptance.rules.published_figures import off_published
from fleetmark.orchestrator.inputs.sweeps import loader
from fleetmark.orchestrator.inputs.sweeps.expand import Expansion
from fleetmark.orchestrator.model.gpus.names import has_uniform_nvlinks, models_named
from fleetmark.orchestrator.model.gpus.table import FP8_PRODUCT, MEMORY_COPY, Task, gpu_models
from fleetmark.orchestrator.model.pool_matching import fits_pool
from tests.support.cards import H100, card_run, card_verdicts
from tests.support.fleets import checked, record_of
from tests.support.programs import SCAN

REFERENCE = SCAN.with_name("gpu-reference.csv")
MODELS = {model.name: model for model in gpu_models()}


def only_row(run):
    (row,) = checked(run).rows
    return row


def by_the_rule(card, task, *rates):
    """What the rule alone says of a card at each rate. This costs far less than a `check` for each."""
    fleet = FleetResults(record_of(card_run(card, *task, rates)))
    found = {finding.device_id: finding.verdict for finding in off_published(fleet)}
    ranks = len(fleet.devices) // len(rates)
    assert fleet.published
    return [found.get(f"GPU-{card}-{number * ranks}", "pass") for number in range(len(rates))]


def joined(run, other):
    return replace(run, measurements=pa.concat_tables([run.measurements, other.measurements]))


@pytest.mark.parametrize(
    "name", ["T4", "V100 SXM2", "A100 80GB SXM", "L40S", "H100 SXM", "H200 SXM", "GB200"]
)
def test_a_healthy_card_never_fails_and_one_at_70_percent_never_passes(name):
    card = MODELS[name].driver_names[0]
    for task, published in MODELS[name].published.items():
        worst, slow = by_the_rule(card, task, published.floor or published.worst, 0.7 * published.median)
        assert worst != "fail", task
        if task == MEMORY_COPY:
            assert slow == "fail"
        elif task.workload == "gemm":
            assert slow != "pass", task


@pytest.mark.skipif(not REFERENCE.exists(), reason="the published figures are not in ../shared/data")
def test_the_table_covers_the_public_figures():
    table = resources.files("fleetmark.orchestrator.model.gpus").joinpath("published.csv").read_text()
    listed = {
        (row["model"], row["variant"], float(row["value"])) for row in csv.DictReader(table.splitlines())
    }
    for row in csv.DictReader(REFERENCE.read_text().splitlines()):
        params = dict(param.split("=") for param in row["params"].split())
        (model,) = models_named(row["gpu"])
        variant = params.get("dtype") or params.get("direction") or row["gpus"]
        assert row["source"] in model.published[Task(row["workload"], variant)].sources
        assert (model.name, variant, float(row["value"])) in listed


def test_every_model_has_a_source_and_its_figures_are_under_its_peaks():
    for model in gpu_models():
        assert model.source and all(models_named(name) == (model,) for name in model.driver_names)
        boost = 1.1 if "GeForce" in model.driver_names[0] else 1  # they run past their datasheet's clock
        for task in model.published.keys() & model.peaks:
            assert model.published[task].high < boost * model.peaks[task], (model.name, task)


def test_one_rented_card_at_half_speed_fails_with_its_numbers():
    row = only_row(card_run(H100, "memcpy", "device", 1450))
    assert (row["verdict"], row["basis"], row["unit"]) == ("fail", "published", "GB/s")
    assert (row["measured_value"], row["required_value"]) == pytest.approx((1450, 2320))
    assert "Azure/AI-benchmarking-guide" in row["findings"][0]
    assert card_verdicts(H100, "gemm", "bf16", 360) == {"fail"}
    assert card_verdicts(H100, "gemm", "bf16", 720) == {"pass"}


@pytest.mark.parametrize("model", [model for model in MODELS.values() if FP8_PRODUCT in model.published])
def test_fp8_passes_in_the_upper_half_of_its_figures_and_fails_only_far_under_them_all(model):
    card, published = model.driver_names[0], model.published[FP8_PRODUCT]
    share = 0.75 if published.reports >= 3 else 0.45
    rates = published.low, published.high, published.worst, 0.75 * published.median, share * published.worst
    low, high, worst, slow, far_under = by_the_rule(card, FP8_PRODUCT, *rates)
    assert (low, high, far_under) == ("pass", "pass", "fail") and worst != "fail" and slow != "pass"


def test_slow_software_stacks_do_not_lower_the_fp8_warning():
    row = only_row(card_run(H100, "gemm", "fp8", 950))  # 88% of the median of all
    assert row["verdict"] == "warn" and "gives 1,144 to 1,364 TFLOP/s" in row["findings"][0]


def test_fp8_with_no_published_figure_is_held_to_the_datasheet():
    found = by_the_rule("NVIDIA H100 PCIe", FP8_PRODUCT, 850, 450, 250, 3000)
    assert found == ["pass", "warn", "fail", "warn"]


@pytest.mark.parametrize(
    ("card", "rate"), [("Tesla T4", 24), ("Tesla V100-SXM2-16GB", 90), ("NVIDIA A100-SXM4-80GB", 270)]
)
def test_an_unsupported_fp8_leaves_a_healthy_older_card_passing(card, rate):
    run = card_run(card, "gemm", "f16", rate)
    fp8 = card_run(card, "gemm", "fp8", math.nan, status="unsupported")
    both = joined(run, fp8)
    assert only_row(both)["verdict"] == "pass" and not only_row(both)["findings"]
    assert checked(both, reference=card_run(card, "gemm", "f16", rate, run_id="earlier")).counts == {
        "pass": 1
    }


def test_a_pool_that_is_slow_throughout_fails():
    found = checked(card_run(H100, "memcpy", "device", [2030] * 64))
    assert found.counts == {"fail": 64} and "against itself" not in found.tally


@pytest.mark.parametrize(("suite", "count"), [("standard", 8), ("burn-in", 1)])
def test_the_products_and_copies_of_a_suite_are_held_to_the_table(suite, count):
    cases = Expansion(loader.load(suite, (), (), None, False)).cases("gpu", {})
    cases = [case for case in cases if case.workload in ("gemm", "memcpy")]
    assert len(cases) == count
    for case in cases:
        variant = case.params.get("dtype") or case.params["direction"]
        row = only_row(card_run(H100, case.workload, variant, 0.1, params=case.params))
        assert row["basis"] == "published" and row["verdict"] != "pass"


def test_a_nodes_all_reduce_is_held_to_its_bus_bandwidth():
    assert by_the_rule(H100, ("all_reduce", "8"), 425, 300, 40) == ["pass", "warn", "fail"]
    assert card_verdicts(H100, "all_reduce", "8", 425) == {"pass"}


def test_a_guess_from_the_datasheet_passes_no_card():
    alone = checked(card_run("NVIDIA A10", "gemm", "f16", 60))
    assert [(row["verdict"], row["basis"]) for row in alone.rows] == [("warn", "none")]
    assert {row["basis"] for row in checked(card_run("NVIDIA A10", "gemm", "f16", [60] * 3)).rows} == {
        "peers"
    }


def test_a_published_copy_does_not_vouch_for_products_that_nothing_is_published_for():
    copy = card_run("NVIDIA A10", "memcpy", "device", 470)
    assert only_row(copy)["basis"] == "published"
    assert only_row(joined(copy, card_run("NVIDIA A10", "gemm", "f16", 40)))["basis"] == "none"


@pytest.mark.parametrize(
    ("card", "healthy"),
    [
        ("Tesla T4", 22),
        ("Tesla V100-SXM2-32GB", 92),
        ("Tesla V100-SXM3-32GB", 94),
        ("Tesla V100-PCIE-16GB", 85),
        ("Tesla V100S-PCIE-32GB", 88),
        ("NVIDIA A100-SXM4-40GB", 255),
        ("NVIDIA A100-SXM4-80GB", 260),
        ("NVIDIA A100-PCIE-40GB", 215),
        ("NVIDIA A100 80GB PCIe", 245),
        ("NVIDIA A100-SXM-64GB", 280),
        ("NVIDIA PG509-210", 240),
        ("NVIDIA A800-SXM4-80GB", 260),
        ("NVIDIA H800", 680),
        ("NVIDIA H100 PCIe", 490),
        ("NVIDIA L40S", 230),
        ("NVIDIA H20", 138),
        ("NVIDIA L20", 108),
        ("NVIDIA B200", 1300),
        ("NVIDIA GB300", 1500),
        ("NVIDIA RTX PRO 6000 Blackwell Server Edition", 280),
    ],
)
def test_a_sustained_rate_passes_on_published_figures_and_one_at_65_percent_does_not(card, healthy):
    row = only_row(card_run(card, "gemm", "f16", healthy))
    assert (row["verdict"], row["basis"]) == ("pass", "published")
    assert by_the_rule(card, ("gemm", "f16"), 0.65 * healthy) != ["pass"]


def test_a_variant_borrows_only_from_a_sibling_that_is_no_better():
    def lenders(model, *task):
        published = MODELS[model].published.get(Task(*task))
        return published and set(published.siblings)

    assert lenders("V100 PCIe", "gemm", "f16") == {"V100S"}
    assert lenders("A100 40GB PCIe", "gemm", "f16") == lenders("H100 SXM", "gemm", "f16") == set()
    assert lenders("A100 40GB PCIe", *MEMORY_COPY) == {"A100 40GB SXM"}
    assert lenders("V100 FHHL", "gemm", "f16") is lenders("A800 80GB SXM", "all_reduce", "8") is None


@pytest.mark.parametrize(
    ("rate", "sensors", "verdict"),
    [
        (165, {"power_w": 230.0, "power_limit_w": 400.0, "throttle_reasons": 0x4}, "fail"),
        (165, {"power_w": 396.0, "power_limit_w": 400.0}, "warn"),
        (165, {"throttle_reasons": 0x4}, "warn"),
        (100, {"power_w": 396.0, "power_limit_w": 400.0}, "fail"),
        (100, {"power_w": 148.0, "power_limit_w": 150.0}, "warn"),
        (100, {"power_limit_w": 150.0}, "warn"),
        (20, {"power_w": 148.0, "power_limit_w": 150.0}, "fail"),
        (165, {"power_w": 150.0, "power_limit_w": 350.0}, "fail"),
    ],
)
def test_a_power_limit_excuses_only_a_card_that_reaches_it_and_no_gross_gap(rate, sensors, verdict):
    assert card_verdicts("NVIDIA A100-SXM4-40GB", "gemm", "f16", rate, **sensors) == {verdict}


@pytest.mark.parametrize(
    ("name", "options"),
    [
        (f"{H100} MIG 3g.40gb", {}),
        ("GRID A100D-20C", {}),
        ("NVIDIA H100-40C", {}),
        (H100, {"device": {"parent_id": "GPU-whole"}}),
        (H100, {"device": {"memory_bytes": 20 * 10**9}}),
        (H100, {"params": {"n": 512}}),
        (H100, {"params": {"n": 8191}}),
        ("Some future card", {}),
    ],
)
def test_a_slice_or_other_work_is_not_held_to_a_whole_cards_figure(name, options):
    row = only_row(card_run(name, "gemm", "bf16", 100, **options))
    assert (row["verdict"], row["basis"]) == ("warn", "none") and "Nothing could judge" in row["findings"][0]


@pytest.mark.parametrize("flag", ["contended", "host_bound", "mps"])
def test_a_doubtful_figure_under_the_bar_only_warns(flag):
    assert card_verdicts(H100, "memcpy", "device", 1000, warnings={(0, 0): [flag]}) == {"warn"}


@pytest.mark.parametrize(
    ("rate", "gen", "path", "verdict"),
    [
        (25, 4, 63.04, "pass"),
        (25, 5, 63.04, "warn"),
        (14.2, 5, 15.76, "pass"),
        (14.2, 5, None, "pass"),
        (4, 5, 15.76, "warn"),
        (2.5, 5, None, "warn"),
        (0.8, 1, None, "warn"),
    ],
)
def test_a_host_copy_is_held_to_the_slowest_link_of_its_path(rate, gen, path, verdict):
    link = {"pcie_gen": gen, "pcie_width": 16, "node_peers": 0, "device": {"pcie_path_gb_per_s": path}}
    assert card_verdicts(H100, "memcpy", "host_to_device", [rate] * 3, **link) == {verdict}


def test_a_superchips_host_copy_is_not_held_to_its_pcie_link():
    found = [card_verdicts("NVIDIA GH200 480GB", "memcpy", "host_to_device", [rate] * 3) for rate in (300, 3)]
    assert found == [{"pass"}, {"warn"}]


def test_where_the_path_is_hidden_peers_still_find_a_slow_host_copy():
    rows = checked(card_run(H100, "memcpy", "host_to_device", [7, *[14.2] * 7])).rows
    assert [row["device_id"][-1] for row in rows if row["verdict"] != "pass"] == ["0"]


@pytest.mark.parametrize("card", ["NVIDIA A100-SXM4-80GB", "Some future card"])
@pytest.mark.parametrize(
    ("inward", "outward", "options", "slow"),
    [
        (25.5, 6, {}, "device_to_host"),
        (6, 25.5, {}, "host_to_device"),
        (25.5, 13, {}, None),
        (25.5, 6, {"node_peers": 7}, None),
    ],
)
def test_a_copy_that_is_far_slower_one_way_gets_a_warning(card, inward, outward, options, slow):
    rows = checked(
        joined(
            card_run(card, "memcpy", "host_to_device", [inward] * 3),
            card_run(card, "memcpy", "device_to_host", [outward] * 3, **options),
        )
    ).rows
    assert {row["verdict"] for row in rows} == {"warn" if slow else "pass"}
    assert not slow or (slow in rows[0]["case"] and rows[0]["measured_value"] == pytest.approx(6))


def test_a_card_far_over_its_datasheet_is_doubted():
    row = only_row(card_run(H100, "gemm", "bf16", 5000))
    assert row["verdict"] == "warn" and "skipped the work" in row["findings"][0]


@pytest.mark.parametrize(
    ("name", "models"),
    [
        ("A10", ["A10"]),
        ("A10G", ["A10G"]),
        ("aws 8xA100-SXM4-80G", ["A100 80GB SXM"]),
        ("h100", ["H100 SXM", "H100 PCIe", "H100 NVL"]),
        ("NVIDIA H20 141GB", ["H20 141GB"]),
        ("H20-3e", ["H20 141GB"]),
        ("A100-SXM-64GB", ["A100 64GB SXM"]),
        ("RTX4090", ["RTX 4090"]),
        ("RTX 3090 Ti", ["RTX 3090 Ti"]),
        ("NVIDIA GeForce RTX 4090 Laptop GPU", []),
        ("NVIDIA A10-24Q", []),
    ],
)
def test_names_are_read_as_people_write_them(name, models):
    assert [model.name for model in models_named(name)] == models


def test_only_boards_from_ampere_on_are_wired_alike():
    names = ["Tesla P100-SXM2-16GB", "Tesla V100-SXM2-16GB", "NVIDIA A100-PCIE-40GB", "NVIDIA H800"]
    assert list(map(has_uniform_nvlinks, names)) == [False, False, False, True]


def test_a_name_covers_its_model_and_no_variant():
    assert fits_pool("H100 SXM", H100) and fits_pool("RTX 3090", "NVIDIA GeForce RTX 3090")
    assert not fits_pool("RTX 3090", "NVIDIA GeForce RTX 3090 Ti") and not fits_pool("H100 PCIe", H100)
    assert not fits_pool("A100", "NVIDIA A100-SXM4-40GB MIG 1g.5gb")

"""Readings and rates of real, healthy GPUs. known_healthy/README.md has their sources."""

import csv
from pathlib import Path

import pytest

from fleetmark.orchestrator.node.hardware.inventory import take_inventory
from fleetmark.orchestrator.node.hardware.nvidia import fault_flags, nvml
from tests.support.cards import card_run
from tests.support.fleets import checked
from tests.support.health import at_rest, run_around


def table(name):
    return list(csv.DictReader((Path(__file__).with_name("known_healthy") / name).read_text().splitlines()))


READINGS, RATES = table("readings.csv"), table("rates.csv")


@pytest.fixture(params=sorted({row["capture"] for row in READINGS}))
def captured(request, fake_node):
    rows = [row for row in READINGS if row["capture"] == request.param]
    node = fake_node(*["A100"] * len(rows))
    node.set(driver=rows[0]["driver"], cuda=13000)
    node.install_torch("13.0")
    for gpu, row in zip(node.gpus, rows, strict=True):
        gpu.set(**{field: value or None for field, value in row.items()})
    return list(zip(node.gpus, rows, strict=True))


def test_a_captured_node_has_no_finding_at_rest_or_in_a_run(captured):
    assert [(one.state, one.findings) for one in at_rest()[0]] == [("ready", [])] * len(captured)
    # A lone GPU has one finding: nothing can judge the speed of its made-up case.
    expected = ("peers", 0) if len(captured) > 1 else ("none", 1)
    assert {(row["basis"], len(row["findings"])) for row in checked(run_around()).rows} == {expected}


def test_its_throttling_counters_would_be_no_fault_had_they_grown_during_a_case(captured):
    for (gpu, row), device in zip(captured, take_inventory({}).gpus, strict=True):
        reader = nvml.Gpu(device.device_id)
        gpu.set(reasons=0x4, field_269=0)
        before = reader.read()
        gpu.set(field_269=row["field_269"] or None)
        assert fault_flags.faults(device, [before, reader.read()]) == {}


@pytest.mark.parametrize("row", RATES, ids=lambda row: " ".join(list(row.values())[:5]))
@pytest.mark.slow
def test_a_pool_at_a_healthy_rate_passes(row):
    device = {"pcie_path_gb_per_s": float(row["pcie_path_gb_per_s"] or 0) or None}
    link = {"pcie_gen": 5, "pcie_width": 16, "node_peers": 0}
    run = card_run(
        row["name"], row["workload"], row["variant"], [float(row["rate"])] * 3, device=device, **link
    )
    assert set(checked(run).counts) == {"pass"}

"""Pairs of GPUs within a node, and labelled racks, in simulation."""

from dataclasses import replace

import pytest

from fleetmark.orchestrator.analysis.acceptance.basis import SpeedNotJudged
from fleetmark.orchestrator.analysis.procurement.ranking import RankOptions
from fleetmark.orchestrator.report.html import page
from tests.support import runs
from tests.support.fleets import checked, checked_together, record_of
from tests.support.network_model import verdicts
from tests.support.scheduling import SimulatedActors, schedule, timed
from tests.support.wiring_model import H100, L40S, V100, WIRINGS, Servers, racked

pytestmark = pytest.mark.slow

NO_BASIS = SpeedNotJudged.sentence


def not_passing(*runs):
    """The verdicts of all that has a finding, but for a lack of peers."""
    rows = checked_together(runs).rows
    return {
        row["device_id"]: row["verdict"]
        for row in rows
        if row["verdict"] != "pass" and row["findings"] != [NO_BASIS]
    }


def slow_gpus(*positions, factor=2):
    return lambda node, a, b: factor if node == 0 and {a, b} & set(positions) else 1


def slow_link(outcome=2):
    return lambda node, a, b: outcome if (node, a, b) == (0, 2, 5) else 1


@pytest.mark.parametrize("nodes", [1, 2, 4])
@pytest.mark.parametrize("model", WIRINGS)
def test_every_pair_is_measured_once_and_no_healthy_wiring_is_a_fault(tmp_path, model, nodes):
    run = Servers(model, nodes).sweep(tmp_path)
    rows = run.measurements.to_pandas()
    assert not_passing(run) == {} and rows["group_id"].nunique() == 28 * nodes == len(rows) / 2
    assert rows["group_round"].max() == 7 and not rows.duplicated(["device_id", "group_round"]).any()


@pytest.mark.parametrize(
    ("model", "nodes", "verdict"), [(H100, 1, "fail"), (V100, 4, "fail"), (L40S, 2, "warn")]
)
def test_one_slow_link_is_named(tmp_path, model, nodes, verdict):
    run = Servers(model, nodes, fault=slow_link()).sweep(tmp_path)
    assert not_passing(run) == {None: verdict, "GPU-0-2": "warn", "GPU-0-5": "warn"}
    assert "Between GPU-0-2 and GPU-0-5 of host0" in checked(run).rows[0]["findings"][0]


@pytest.mark.parametrize(
    ("size", "positions"), [(8, [3]), (4, [3]), (3, [1]), (8, [0, 1, 2, 3]), (8, [0, 1, 2, 3, 4])]
)
def test_slow_gpus_are_named_and_their_partners_are_not(tmp_path, size, positions):
    run = Servers(H100, size=size, fault=slow_gpus(*positions)).sweep(tmp_path)
    assert not_passing(run) == {f"GPU-0-{n}": "fail" for n in positions}


@pytest.mark.parametrize(("nodes", "verdict"), [(4, "fail"), (1, "warn")])
def test_a_slow_pcie_switch_is_named_and_drawn(tmp_path, nodes, verdict):
    def uplink(node, a, b):
        return 3 if node == 0 and (a in (2, 3)) != (b in (2, 3)) else 1

    run = Servers(L40S, nodes, fault=uplink).sweep(tmp_path)
    assert not_passing(run) == {"GPU-0-2": verdict, "GPU-0-3": verdict}
    assert checked(run).rows[0]["cause"].startswith("the PCIe switch that it shares with GPU-0-")
    drawn = page.render(record_of(run), RankOptions()).decode()
    assert "Pairs of GPUs" in drawn and ("GPU-0-2 (at fault)" in drawn) == (verdict == "fail")


def test_a_board_that_runs_without_nvlink_is_not_held_to_equal_pairs(tmp_path):
    servers = Servers(H100, transport="SHM")
    servers.wiring = WIRINGS[L40S]
    assert not_passing(servers.sweep(tmp_path)) == {}


def test_a_lone_server_of_unknown_wiring_has_no_basis(tmp_path):
    assert checked(Servers(L40S, size=3, fault=slow_gpus(2, factor=10)).sweep(tmp_path)).counts == {"warn": 3}


def test_a_pair_that_failed_once_warns(tmp_path):
    once_for_each_rank = iter(["error"] * 2)
    servers = Servers(H100, fault=lambda *pair: next(once_for_each_rank, 1) if pair == (0, 2, 5) else 1)
    assert not_passing(servers.sweep(tmp_path)) == {"GPU-0-2": "warn", "GPU-0-5": "warn"}


def test_a_node_alone_in_its_rack_cannot_excuse_itself(tmp_path):
    assert verdicts(racked([6, 1], uplink=1, slow={6: 10}).sweep(tmp_path)) == {"host6": "warn"}


def test_a_pair_that_was_unlucky_once_is_cleared(tmp_path):
    servers = Servers(H100, fault=lambda *pair: slow_link()(*pair) if servers.attempts < 28 else 1)
    assert not_passing(servers.sweep(tmp_path)) == {}


@pytest.mark.parametrize(("status", "cleared"), [("error", True), ("wrong_result", False)])
def test_a_failing_pair_fails_its_link_and_a_repair_clears_all_but_a_wrong_result(tmp_path, status, cleared):
    old = Servers(H100, fault=slow_link(status), run_id="1").sweep(tmp_path / "old")
    assert not_passing(old) == {None: "fail", "GPU-0-2": "warn", "GPU-0-5": "warn"}
    assert (not_passing(Servers(H100, run_id="2").sweep(tmp_path / "new"), old) == {}) == cleared


@pytest.mark.parametrize(("position", "cleared"), [(2, True), (3, False)])
def test_a_pairs_wrong_result_leaves_only_with_one_of_its_cards(tmp_path, position, cleared):
    old = Servers(H100, fault=slow_link("wrong_result"), run_id="1").sweep(tmp_path / "old")
    repaired = Servers(H100, run_id="2")
    repaired.devices[position] = replace(repaired.devices[position], device_id=f"NEW-0-{position}")
    new = repaired.sweep(tmp_path / "new")
    assert not_passing(old, new) == ({} if cleared else not_passing(old))
    assert b"Pairs of GPUs" in page.render(record_of(old, new), RankOptions())


def test_a_slow_gpu_still_fails_after_a_neighbour_is_swapped(tmp_path):
    servers = Servers(H100, size=4, fault=slow_gpus(2), run_id="1")
    old = servers.sweep(tmp_path / "old")
    devices = [replace(device, run_id="2") for device in servers.devices]
    devices[0] = replace(devices[0], device_id="NEW-0-0")
    new = schedule(tmp_path / "new", devices, [runs.case()], SimulatedActors(lambda *_: timed(1.0)))
    assert not_passing(old, new) == {"GPU-0-2": "fail", "NEW-0-0": "not_measured"}


@pytest.mark.parametrize("change", ["a GPU came back", "two traded slots"])
def test_a_repair_clears_a_slow_gpu_although_the_node_has_changed(tmp_path, change):
    old, new = Servers(H100, size=4, fault=slow_gpus(2), run_id="1"), Servers(H100, size=4, run_id="2")
    if change == "a GPU came back":
        old.devices.pop()
    else:
        *others, a, b = new.devices
        new.devices = [*others, replace(a, pci_address=b.pci_address), replace(b, pci_address=a.pci_address)]
    before = old.sweep(tmp_path / "old")
    assert "GPU-0-2" in not_passing(before) and not_passing(before, new.sweep(tmp_path / "new")) == {}


def test_a_case_that_fails_everywhere_fails_no_hardware(tmp_path):
    run = Servers(H100, size=4, fault=lambda *_: "error").sweep(tmp_path)
    assert set(not_passing(run).values()) == {"not_measured"}


def test_a_resume_measures_the_remaining_pairs(tmp_path):
    servers = Servers(H100)
    servers.stop_after = 10
    assert servers.sweep(tmp_path).measurements.num_rows < 56
    rows = Servers(H100).sweep(tmp_path, resume=True).measurements.to_pandas()
    assert rows["group_id"].nunique() == 28 == len(rows) / 2


def test_a_lone_gpu_has_no_pair(tmp_path):
    assert Servers(H100, size=1).sweep(tmp_path).measurements["status"].to_pylist() == ["unsupported"]


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in (1, 2))])
@pytest.mark.parametrize("sizes", [[28, 4], [4] * 6, [2] * 6, [6, 6, 1]])
def test_an_oversubscribed_network_with_labelled_racks_fails_no_good_node(tmp_path, sizes, seed):
    assert verdicts(racked(sizes, uplink=3, seed=seed).sweep(tmp_path)) == {}


@pytest.mark.parametrize("pairing", ["adaptive", "exhaustive"])
@pytest.mark.parametrize(("sizes", "uplink"), [([8] * 3, 3), ([4] * 4, 3), ([2] * 6, 1)])
def test_a_slow_node_is_named_although_uplinks_are_slower_still(tmp_path, sizes, uplink, pairing):
    network = racked(sizes, uplink, slow={5: 1.6})
    assert verdicts(network.sweep(tmp_path, pairing=pairing)) == {"host5": "fail"}

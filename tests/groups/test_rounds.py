"""The real driver, store and `check`, on a simulated network."""

import itertools
import random
from dataclasses import replace

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fleetmark.orchestrator.analysis.acceptance.assessment import check
from fleetmark.orchestrator.analysis.compare import comparison
from fleetmark.orchestrator.analysis.diff import changes
from fleetmark.orchestrator.analysis.procurement import ranking
from fleetmark.orchestrator.inputs.criteria import read_criteria
from fleetmark.orchestrator.report.finding_groups import groups_of
from fleetmark.orchestrator.report.html import page
from fleetmark.orchestrator.report.terminal.verdict_blocks import blocks_of
from fleetmark.orchestrator.scheduler.pairing import tournament
from fleetmark.orchestrator.store import reader
from tests.support.fleets import checked, checked_together, record_of
from tests.support.network_model import Network, verdicts

pytestmark = pytest.mark.slow


def rounds(run):
    return run.measurements.to_pandas()["group_round"].max()


@given(st.integers(2, 40))
def test_a_tournament_has_every_pair_once_and_no_node_twice_in_a_round(count):
    nodes = [f"{n:02}" for n in range(count)]
    made = list(tournament(nodes, count))
    assert sorted(pair for pairs in made for pair in pairs) == list(itertools.combinations(nodes, 2))
    assert all(len({*itertools.chain(*pairs)}) == 2 * len(pairs) for pairs in made)
    assert len(made) == count - 1 + count % 2


@pytest.mark.slow
@pytest.mark.parametrize("count", range(6))
def test_up_to_five_slow_nodes_of_256_are_named_in_few_rounds(tmp_path, count):
    draw = random.Random(count)
    slow = {node: draw.uniform(1.3, 4) for node in draw.sample(range(256), count)}
    run = Network(256, slow=slow, seed=count).sweep(tmp_path)
    assert verdicts(run) == {f"host{node}": "fail" for node in slow} and rounds(run) <= max(6, 4 + count)


def test_a_good_node_whose_every_partner_was_slow_is_cleared(tmp_path):
    healthy = Network(64)
    healthy.sweep(tmp_path / "healthy")
    partners = {node for pair in healthy.groups if 0 in pair for node in pair} - {0}
    run = Network(64, slow=dict.fromkeys(partners, 2)).sweep(tmp_path / "run")
    assert len(partners) == 3 and verdicts(run) == {f"host{node}": "fail" for node in partners}


@pytest.mark.parametrize(("nodes", "slow"), [(3, [1]), (6, [0, 2]), (5, [4]), (7, [1, 2, 3])])
def test_slow_nodes_are_named_in_a_small_pool(tmp_path, nodes, slow):
    run = Network(nodes, per_node=2, slow=dict.fromkeys(slow, 2)).sweep(tmp_path)
    assert verdicts(run) == {f"host{node}": "fail" for node in slow}


def test_two_nodes_are_too_few_to_judge_but_a_contract_holds_their_bus_bandwidth(tmp_path):
    run = Network(2, slow={1: 4}).sweep(tmp_path / "run")
    assert set(verdicts(run).values()) == {"warn"} and "only two nodes" in checked(run).notes[0]
    (tmp_path / "terms.csv").write_text("pool,case,min\nT4,all_reduce,50 GB/s\n")
    assert checked(run, read_criteria(tmp_path / "terms.csv")).counts == {"fail": 2}


def test_the_exhaustive_mode_tells_a_link_from_a_node_and_the_report_draws_both(tmp_path):
    network = Network(12, per_node=2, slow={frozenset({3, 7}): 2, 5: 2})
    run = network.sweep(tmp_path, pairing="exhaustive")
    assert len(set(network.groups)) == 66 and rounds(run) == 12
    assert verdicts(run) == {"host5": "fail", "host3 and host7": "fail", "host3": "warn", "host7": "warn"}
    html = page.render(record_of(run), ranking.RankOptions()).decode()
    matrix = html.partition('class="heat matrix"')[2].partition("</table>")[0]
    assert matrix.count('class="slow"') == 2 * (11 + 1) and "host5 (at fault)" in matrix


def test_a_pair_that_was_slow_once_is_measured_again_and_fails_nobody(tmp_path):
    class Unlucky(Network):
        async def run(self, device_id, case):
            self.slow = {} if frozenset({1, 2}) in self.groups else {frozenset({1, 2}): 3}
            return await super().run(device_id, case)

    run = Unlucky(4).sweep(tmp_path)
    assert verdicts(run) == {} and run.measurements["attempt_reason"].to_pylist().count("retest") == 2


@pytest.mark.parametrize(
    ("fault", "verdict"),
    [("cut_off", "fail"), *((fault, "not_measured") for fault in ("busy", "absent", "dying"))],
)
def test_a_node_that_cannot_take_part_costs_its_partners_nothing(tmp_path, fault, verdict):
    network = Network(9, per_node=2)
    getattr(network, fault).add(4)
    run = network.sweep(tmp_path, pairing="exhaustive")
    assert verdicts(run) == {"host4": verdict}
    assert run.measurements.to_pandas().query("host == 'host4'")["group_id"].nunique() <= 6


def test_a_resume_goes_on_with_the_rounds_and_repeats_none(tmp_path):
    network = Network(8, slow={2: 2})
    network.stop_after = 4
    assert "fail" not in verdicts(network.sweep(tmp_path)).values()
    network = Network(8, slow={2: 2})
    run = network.sweep(tmp_path, resume=True)
    rows = run.measurements.to_pandas()
    assert verdicts(run) == {"host2": "fail"} and rows["group_id"].nunique() == 13
    assert not rows.duplicated(["device_id", "group_id"]).any()
    assert Network(8).sweep(tmp_path, resume=True).measurements.num_rows == len(rows)


@pytest.mark.parametrize("group", ["pairs", "pool"])
def test_a_device_whose_partner_was_absent_stays_missing_until_a_resume(tmp_path, group):
    network = Network(2)
    network.absent.add(1)
    assert network.sweep(tmp_path, group).measurements["status"].to_pylist() == ["unavailable", "aborted"]
    run = Network(2).sweep(tmp_path, group, resume=True)
    assert checked(run).tally == "Of 2 devices: 2 with a warning. Nothing could judge the speed of 2 devices."
    assert not comparison.compare(record_of(run)).has_findings


def test_a_node_is_one_unit_of_the_statistics(tmp_path):
    run = Network(8, per_node=4, slow={6: 1.5}, noise=0.005).sweep(tmp_path / "eight", "node")
    assert verdicts(run) == {"host6": "fail"} and "--host host6" in checked(run).rows[0]["retest"]
    assert run.measurements.to_pandas().query("attempt_reason == 'retest'")["host"].tolist() == ["host6"] * 4

    old, new = (Network(2, per_node=8, slow={0: n, 1: n}).sweep(tmp_path / str(n), "node") for n in (1, 1.1))
    assert comparison.compare(record_of(old)).rows[0].ci_low is None
    assert [row.verdict for row in changes.diff(old, new).rows] == ["inconclusive"]


def test_groups_of_different_sizes_are_never_compared(tmp_path):
    small, large = (Network(n).sweep(tmp_path / str(n), "pool") for n in (4, 8))
    assert {row.verdict for row in changes.diff(small, large).rows} == {"incomparable"}


def test_a_slow_partner_does_not_lower_a_good_nodes_figure(tmp_path):
    values = record_of(Network(3, slow={0: 3}).sweep(tmp_path)).figures
    assert pd.Series(values["value"].to_numpy(), values["host"]).round().to_dict() == {
        "host0": 3,
        "host1": 1,
        "host2": 1,
    }


def merged(*folders):
    both, _ = reader.read_runs(folders)
    rows = checked_together(both).rows
    return {row["host"]: row["verdict"] for row in rows if row["verdict"] != "pass"}


@pytest.mark.parametrize(("factor", "expected"), [(3, {"host0", "host1", "host2"}), (1, set())])
def test_slow_nodes_cannot_clear_each_other_in_a_later_run(tmp_path, factor, expected):
    Network(16, slow=dict.fromkeys(range(3), 3)).sweep(tmp_path / "old")
    Network(3, slow=dict.fromkeys(range(3), factor), run_id="new").sweep(tmp_path / "new")
    assert set(merged(tmp_path / "old", tmp_path / "new")) == expected


@pytest.mark.parametrize("group", ["node", "pool"])
def test_a_repair_clears_a_failure_that_was_nobodys_in_particular(tmp_path, group):
    network = Network(3, per_node=2)
    network.cut_off.add(1)
    assert verdicts(network.sweep(tmp_path / "old", group))["host1"] == (
        "fail" if group == "node" else "not_measured"
    )
    Network(3, per_node=2, run_id="new").sweep(tmp_path / "new", group)
    # A group of the whole pool has no peers, so nothing judges its speed.
    assert set(merged(tmp_path / "old", tmp_path / "new").values()) == (
        {"warn"} if group == "pool" else set()
    )


@pytest.mark.parametrize("seed", range(4))
def test_a_floor_fails_no_good_node_for_its_partners(tmp_path, seed):
    slow = random.Random(seed).sample(range(16), 3)
    run = Network(16, slow=dict.fromkeys(slow, 2), seed=seed).sweep(tmp_path / "run")
    (tmp_path / "terms.csv").write_text("pool,case,min\nT4,all_reduce,80 GB/s\n")
    rows = checked(run, read_criteria(tmp_path / "terms.csv")).rows
    assert {row["host"] for row in rows if row["verdict"] != "pass"} == {f"host{node}" for node in slow}


def test_the_node_that_sends_wrong_data_fails_and_not_those_that_receive_it(tmp_path):
    network = Network(12, per_node=2)
    network.corrupting.add(4)
    assert verdicts(network.sweep(tmp_path / "twelve")) == {"host4": "fail"}
    network = Network(2)
    network.corrupting.add(0)
    row = checked(network.sweep(tmp_path / "two")).rows[0]
    assert (row["host"], row["verdict"], row["cause"]) == ("host0 and host1", "fail", None)


@pytest.mark.parametrize(
    ("group", "swapped", "failing"),
    [
        ("pool", 1, set()),
        ("pool", 0, {"host1"}),
        ("pairs", 0, set()),
        *(("pairs", n, {"host0"}) for n in (1, 2)),
    ],
)
def test_a_groups_wrong_result_leaves_only_with_the_card_that_failed(tmp_path, group, swapped, failing):
    """A user's workload blames the rank whose output was wrong. Pairs can tell which node sent the data."""
    old, new = (Network(2 if group == "pool" else 8, run_id=run_id) for run_id in "12")
    old.corrupting.add(0)
    for network in (old, new):
        network.set_pci_addresses(["0000:17"] * len(network.devices))
    new.devices[swapped] = replace(new.devices[swapped], device_id=f"GPU-{swapped:04}-new")
    sweeps = [
        one.sweep(tmp_path / name, group, source="mine.py") for one, name in ((old, "old"), (new, "new"))
    ]
    assert {row["host"] for row in checked_together(sweeps).rows if row["verdict"] == "fail"} == failing


def test_a_whole_nodes_group_clears_a_slow_one_that_lacked_a_gpu(tmp_path):
    (tmp_path / "criteria.csv").write_text("pool,case,min\nT4,all_reduce,80 GB/s\n")
    criteria = read_criteria(tmp_path / "criteria.csv", print)
    short = Network(4, 4, slow={1: 2}, run_id="1")
    short.devices.pop(7)
    old, new = (
        short.sweep(tmp_path / "old", "node"),
        Network(4, 4, run_id="2").sweep(tmp_path / "new", "node"),
    )
    assert checked(old, criteria).counts["fail"] == 3
    assert checked_together([old, new], criteria).counts == {"pass": 16}


def test_racks_are_no_fault_and_a_slow_node_in_one_is_still_named(tmp_path):
    apart = {frozenset(pair): 1.3 for pair in itertools.product(range(32), range(32, 64))}
    assert verdicts(Network(64, slow=apart | {9: 2.5}).sweep(tmp_path)) == {"host9": "fail", None: "warn"}


@pytest.mark.parametrize("pairing", ["adaptive", "exhaustive"])
def test_a_small_rack_is_not_failed_for_being_far_from_the_rest(tmp_path, pairing):
    apart = {frozenset(pair): 1.3 for pair in itertools.product(range(8), range(8, 12))}
    assert "fail" not in verdicts(Network(12, slow=apart).sweep(tmp_path, pairing=pairing)).values()


def test_half_the_nodes_may_be_slow(tmp_path):
    run = Network(8, slow=dict.fromkeys([0, 7, 6, 2], 2), seed=2).sweep(tmp_path)
    assert verdicts(run) == {f"host{node}": "fail" for node in (0, 7, 6, 2)}


@pytest.mark.parametrize("seed", range(3))
def test_a_node_at_the_bar_fails_no_link(tmp_path, seed):
    run = Network(12, slow={5: 1.15}, noise=0.03, seed=seed).sweep(tmp_path, pairing="exhaustive")
    assert "fail" not in verdicts(run).values()


def test_a_pair_that_failed_once_is_remembered(tmp_path):
    class Flaky(Network):
        async def run(self, device_id, case):
            self.cut_off = {0} if next(calls) < 6 else set()  # the first round
            return await super().run(device_id, case)

    calls = itertools.count()
    assert set(verdicts(Flaky(6).sweep(tmp_path)).values()) == {"warn"}


def test_the_node_that_sits_out_an_unsupported_round_gets_its_row(tmp_path):
    network = Network(5)
    network.unsupported = True
    assert network.sweep(tmp_path).measurements["status"].to_pylist() == ["unsupported"] * 5


def test_a_link_is_counted_once_though_a_device_at_its_end_fails_for_another_reason(tmp_path):
    run = Network(6, slow={frozenset({1, 4}): 2}).sweep(tmp_path / "run", pairing="exhaustive")
    (tmp_path / "terms.csv").write_text("pool,case,min\nT4,all_reduce,500 GB/s\n")
    assert checked(run, read_criteria(tmp_path / "terms.csv")).tally.endswith("6 fail. Faulty links: 1.")


@pytest.mark.parametrize(
    ("group", "slow"), [("node", {5: 3}), ("pairs", {5: 3}), ("pairs", {frozenset({3, 7}): 3})]
)
def test_a_slow_host_bound_collective_only_warns(tmp_path, group, slow):
    network = Network(8, per_node=2, slow=slow)
    network.flags = {"host_bound": "It times the host."}
    assert set(verdicts(network.sweep(tmp_path, group, "exhaustive")).values()) == {"warn"}


def test_a_node_that_is_cut_off_fails_even_in_a_host_bound_collective(tmp_path):
    network = Network(8)
    network.flags, network.cut_off = {"host_bound": "It times the host."}, {4}
    assert verdicts(network.sweep(tmp_path)) == {"host4": "fail"}


@pytest.mark.parametrize("group", ["node", "pairs", "pool"])
def test_ranks_go_node_by_node_and_within_a_node_by_pci_address(tmp_path, group):
    network = Network(4, per_node=3, slow={1: 3})
    network.set_pci_addresses([f"00000000:{bus}:00.0" for bus in ("CA", "0F", "47") * 4])
    run = network.sweep(tmp_path, group)
    for _, ranks in run.measurements.to_pandas().groupby(["group_id", "attempt"]):
        order = ranks.sort_values("group_rank")["device_id"].str[-1].tolist()
        assert order == ["1", "2", "0"] * (len(ranks) // 3)
    assert group != "pairs" or verdicts(run) == {"host1": "fail"}


@pytest.mark.parametrize("factor", [1, 3])
def test_a_slow_last_link_does_not_clear_a_node_that_fails_with_all_others(tmp_path, factor):
    network = Network(8, slow={frozenset({4, 0}): factor})
    network.flags = {"host_bound": "It times the host."}
    network.broken_links = {frozenset({4, other}) for other in (1, 2, 3, 5, 6, 7)}
    assert verdicts(network.sweep(tmp_path, pairing="exhaustive"))["host4"] == "fail"


def test_a_later_slow_host_bound_run_does_not_clear_a_node_that_was_cut_off(tmp_path):
    old, new = Network(8), Network(8, slow={4: 3}, run_id="new")
    old.flags = new.flags = {"host_bound": "It times the host."}
    old.cut_off = {4}
    old.sweep(tmp_path / "old")
    new.sweep(tmp_path / "new")
    assert merged(tmp_path / "old", tmp_path / "new") == {"host4": "fail"}


def test_each_of_many_slow_links_is_told_once(tmp_path):
    links = [(0, 1), (0, 2), (3, 4), (5, 6), (7, 8), (9, 10)]
    network = Network(12, per_node=2, slow=dict.fromkeys(map(frozenset, links), 2))
    groups = groups_of(check(record_of(network.sweep(tmp_path, pairing="exhaustive"))))
    blocks = list(blocks_of(groups))
    assert len(groups) == 6 and len(blocks) == 4
    assert not any(device.main_findings for group in groups for device in group.devices)
    assert all(group.link in str(blocks) for group in groups)

"""Racks without labels, in simulation."""

import itertools
import random
import shlex

import pytest

from fleetmark.orchestrator.analysis.network.diagnosis import diagnose
from fleetmark.orchestrator.analysis.network.links import Link
from fleetmark.orchestrator.analysis.network.mesh import meshes_over
from fleetmark.orchestrator.analysis.network.racks import Layout
from fleetmark.orchestrator.inputs.criteria import read_criteria
from tests.support.fleets import checked, checked_together
from tests.support.network_model import verdicts
from tests.support.rack_model import RackedFleet
from tests.support.simulator import world
from tests.support.simulator.site import Site
from tests.support.wiring_model import racked


def all_pairs(nodes, time_of):
    links = [Link(pair=pair, seconds=time_of(*pair)) for pair in itertools.combinations(nodes, 2)]
    return diagnose(links, Layout({node: node for node in nodes}))


def racks_of(diagnosis):
    return ["".join(rack) for rack in diagnosis.racks]


def two_switches(a, b):
    return 4 if (a in "FG") != (b in "FG") else 1


def test_two_switches_are_two_racks_and_no_node_or_link_is_slow():
    found = all_pairs("ABCDEFG", two_switches)
    assert (racks_of(found), found.between_racks) == (["ABCDE", "FG"], 4)
    assert not (found.slow_nodes or found.suspects or found.slow_links)


def test_one_pair_that_had_the_uplink_to_itself_joins_no_racks():
    found = all_pairs("ABCDEFG", lambda *pair: 1.05 if pair == ("A", "G") else two_switches(*pair))
    assert racks_of(found) == ["ABCDE", "FG"]


@pytest.mark.parametrize("factor", [1.5, 4, 9])
def test_a_node_that_met_everyone_fails_without_a_retest(factor):
    found = all_pairs("ABCDEFG", lambda *pair: max(two_switches(*pair), factor if "B" in pair else 1))
    assert (list(found.slow_nodes), found.suspects) == (["B"], {})


@pytest.mark.parametrize("factor", [1.5, 3, 9])
def test_the_good_node_in_a_rack_of_two_does_not_fail_for_its_mate(factor):
    def time_of(a, b):
        is_apart = not any({a, b} <= set(rack) for rack in ("ABC", "DE", "FGH"))
        return max(3 if is_apart else 1, factor if "D" in (a, b) else 1)

    found = all_pairs("ABCDEFGH", time_of)
    assert found.good == set("ABCFGH") and "E" in found.suspects
    assert ("D" in found.slow_nodes) == (factor == 9)


def test_a_node_that_has_not_met_a_possible_mate_only_gets_a_warning():
    links = [Link(pair=pair, seconds=1) for pair in itertools.combinations("ABCDE", 2)]
    links += [Link(pair=(a, b), seconds=2, is_retest=True) for a in "ABCDE" for b in "XY"]
    layout = Layout({node: node for node in "ABCDEY"} | {"X": "B2"})
    assert list(diagnose(links, layout).suspects) == ["X", "Y"]
    assert list(diagnose([*links, Link(pair=("X", "Y"), seconds=2)], layout).slow_nodes) == ["X", "Y"]


def test_the_one_slow_uplink_is_named():
    racks = ("AB", "CD", "EF", "GH")

    def time_of(a, b):
        return 1 if a + b in racks else 6 if {a, b} & set("EF") else 2

    assert "".join(all_pairs("ABCDEFGH", time_of).slowest_rack) == "EF"
    assert all_pairs("ABCDEFGH", lambda *pair: min(2, time_of(*pair))).slowest_rack is None


def test_a_few_fast_nodes_fail_nobody():
    nodes = [f"{number:02}" for number in range(20)]
    assert all_pairs(nodes, lambda *pair: 1 if max(pair) < "03" else 2).good == set(nodes)


@pytest.mark.parametrize("is_scattered", [False, True])
def test_racks_of_healthy_nodes_are_found_whatever_their_names(is_scattered):
    for seed in range(15):
        fleet = RackedFleet(seed, is_scattered=is_scattered)
        fleet.slow = {}
        found = fleet.diagnosis()
        assert found.good == fleet.racks.keys() and not found.slow_links
        if found.between:
            assert all(len({fleet.racks[node] for node in rack}) == 1 for rack in found.racks)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(2))
def test_racks_of_24_4_and_4_are_named_and_a_slow_node_among_them_fails(tmp_path, seed):
    slow = random.Random(seed).randrange(32)
    run = racked([24, 4, 4], 3, {slow: 1.5}, seed, labelled=False).sweep(tmp_path)
    assert verdicts(run) == {f"host{slow}": "fail", None: "warn"}
    (mesh,) = meshes_over([run])
    assert [len(rack.nodes) + (first <= slow < last) for rack, first, last in zip(
        mesh.diagnosis.racks, (0, 24, 28), (24, 28, 32), strict=True
    )] == [24, 4, 4]  # fmt: skip


@pytest.mark.slow
def test_the_printed_retest_clears_a_repaired_node_and_the_uplinks_stay_slow(tmp_path):
    old = racked([6, 3], 3, {7: 9}, labelled=False, run_id="1").sweep(tmp_path / "old")
    assert "--host" not in shlex.split(checked(old).rows[0]["retest"])
    new = racked([6, 3], 3, labelled=False, run_id="2").sweep(tmp_path / "new")
    rows = [row for row in checked_together([old, new]).rows if row["verdict"] != "pass"]
    assert [(row["host"], row["cause"]) for row in rows] == [(None, "the network between groups")]
    mended = racked([6, 3], 1, labelled=False, run_id="3").sweep(tmp_path / "mended")
    assert {row["verdict"] for row in checked_together([old, new, mended]).rows} == {"pass"}


@pytest.mark.slow
def test_a_run_on_some_hosts_does_not_fail_the_only_one_of_its_rack(tmp_path):
    old = racked([6, 3], 3, labelled=False, run_id="1").sweep(tmp_path / "old")
    some = racked([6, 3], 3, labelled=False, run_id="2")
    some.devices = some.devices[:7]
    assert "fail" not in checked_together([old, some.sweep(tmp_path / "some")]).counts


@pytest.mark.slow
@pytest.mark.parametrize("labelled", [False, True])
def test_uplinks_that_miss_a_contract_fail_the_network_and_no_node(tmp_path, labelled):
    run = racked([6, 3], 3, labelled=labelled).sweep(tmp_path / "run")
    (tmp_path / "terms.csv").write_text("pool,case,min\nT4,all_reduce,80 GB/s\n")
    rows = checked(run, read_criteria(tmp_path / "terms.csv")).rows
    assert [(row["device_id"], row["cause"]) for row in rows if row["verdict"] == "fail"] == [
        (None, "the network between groups")
    ]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("trouble", "sizes", "labelled"),
    [("absent", [4, 2], False), ("cut_off", [3, 3, 2], False), ("busy", [3, 3, 2], True)],
)
def test_a_node_does_not_fail_because_its_only_rack_mate_is_out(tmp_path, trouble, sizes, labelled):
    network = racked(sizes, 3, labelled=labelled)
    getattr(network, trouble).add(sum(sizes) - 1)
    assert verdicts(network.sweep(tmp_path)).get(f"host{sum(sizes) - 2}") != "fail"


@pytest.mark.parametrize(("racks", "out"), [(("AD", "BCE"), "D"), (("AEG", "BFH", "CI"), "I")])
def test_a_mate_that_is_out_need_not_be_next_by_name(racks, out):
    nodes = sorted("".join(racks))
    pairs = itertools.combinations([node for node in nodes if node != out], 2)
    links = [
        Link(pair=pair, seconds=1 if any(set(pair) <= set(rack) for rack in racks) else 3, is_retest=True)
        for pair in pairs
    ]
    found = diagnose(links, Layout({node: node for node in nodes}))
    assert not found.slow_nodes and len(found.suspects) == 1


def in_two_racks(folder, labelled=False, hosts=6):
    """Make a site whose first and third hosts are a rack of their own. Returns it, and its sweep."""
    site, small, large = Site(folder, hosts, gpus=1), world.Rack("a", 2.7), world.Rack("b", 2.7)
    site.world.labels_racks = labelled
    for number, host in enumerate(site.hosts):
        host.rack = small if number in (0, 2) else large
    return site, "fleetmark run --workload all_reduce:group=pairs,kib=262144"


def slow_network(site, host, slowdown):
    details = {"affects": {world.NETWORK}, "slowdown": slowdown, "is_mendable": True}
    site.break_card(world.SLOW_NETWORK, host=host, slot=None, **details)


@pytest.mark.slow
@pytest.mark.parametrize("labelled", [False, True])
@pytest.mark.parametrize(("slowdown", "failed"), [(2, "node01 and node03"), (3.5, "node01")])
def test_a_known_rack_of_two_keeps_its_good_node_when_the_other_slows(tmp_path, labelled, slowdown, failed):
    site, pairs = in_two_racks(tmp_path, labelled)
    site.night(f"{pairs} --exhaustive")
    slow_network(site, 0, slowdown)
    site.night(pairs)
    assert list(site.check().query("verdict == 'fail'")["host"]) == [failed]


@pytest.mark.slow
def test_the_retest_of_a_very_slow_node_takes_its_possible_mate_along(tmp_path):
    site, pairs = in_two_racks(tmp_path, hosts=4)
    slow_network(site, 0, 9)
    site.night(f"{pairs} --exhaustive")
    assert site.blocked() == {site.ids(0)[0]: "fail"}
    site.world.repair(site.hosts[0])
    site.follow_advice()
    assert not site.blocked()


@pytest.mark.slow
def test_a_repaired_node_stays_cleared_when_it_next_meets_only_another_rack(tmp_path):
    site, pairs = in_two_racks(tmp_path, labelled=True)
    slow_network(site, 1, 9)
    site.night(pairs)
    assert site.blocked() == {site.ids(1)[0]: "fail"}
    site.world.repair(site.hosts[1])
    site.night(pairs)
    site.night(f"{pairs} --host node01 --host node02")
    assert not site.blocked()


@pytest.mark.slow
@pytest.mark.parametrize("is_repaired", [True, False])
def test_a_run_on_whole_nodes_settles_a_node_that_failed_on_half_of_its_gpus(tmp_path, is_repaired):
    site, pairs = Site(tmp_path, gpus=2), "fleetmark run --workload all_reduce:group=pairs,kib=262144"
    slow_network(site, 1, 6)
    for host in range(4):
        site.hold(host, 0)
    site.night(pairs)
    assert site.check().attrs["hosts"] == ["node02"]
    for host in site.hosts:
        site.world.drain(host)
    if is_repaired:
        site.world.repair(site.hosts[1])
    site.night(pairs)
    assert site.blocked() == ({} if is_repaired else dict.fromkeys(site.ids(1), "fail"))


def test_no_retest_takes_a_node_away_from_its_only_possible_mate():
    found = all_pairs("ABCDEFG", lambda *pair: 1.5 if pair == ("F", "G") else two_switches(*pair))
    assert found.suspects.keys() == {"F", "G"} and not found.rack_mates("F")


def test_one_far_slower_pair_between_racks_is_a_possibly_slow_link():
    found = all_pairs("ABCDEFG", lambda *pair: 12 if pair == ("A", "G") else two_switches(*pair))
    assert [(link.pair, found.is_proven(link)) for link in found.slow_links] == [(("A", "G"), False)]


@pytest.mark.slow
def test_the_printed_retest_clears_a_repaired_link_between_racks(tmp_path):
    broken, mended = (racked([5, 5], 3, labelled=False, run_id=run_id) for run_id in "12")
    broken.broken_links = {frozenset((0, 7))}
    old = broken.sweep(tmp_path / "old", pairing="exhaustive")
    row = checked(old).rows[0]
    assert (row["verdict"], row["cause"]) == ("fail", "the link")
    mended.devices = [one for one in mended.devices if one.host in shlex.split(row["retest"])]
    rows = checked_together([old, mended.sweep(tmp_path / "new", pairing="exhaustive")]).rows
    assert [row["host"] for row in rows if row["verdict"] in ("warn", "fail")] == [None]


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(2))
def test_a_later_run_clears_a_repaired_node_that_is_alone_in_its_rack(tmp_path, seed):
    old = racked([3, 3, 1], 3, {6: 9}, seed, run_id="1").sweep(tmp_path / "old")
    new = racked([3, 3, 1], 3, seed=seed + 1, run_id="2").sweep(tmp_path / "new")
    assert (verdicts(old), set(checked_together([old, new]).counts)) == ({"host6": "fail"}, {"pass"})


@pytest.mark.slow
def test_pairs_that_share_an_uplink_fail_no_link():
    found = RackedFleet(12, "shared").diagnosis(exhaustive=True)
    assert not any(map(found.is_proven, found.slow_links))


def large_fleet(nodes, rack_size, slow, is_scattered=False):
    fleet, draw = RackedFleet(1), random.Random(0)
    racks = [number // rack_size for number in range(nodes)]
    fleet.set_racks(draw.sample(racks, nodes) if is_scattered else racks, uplink=3)
    fleet.slow = {node: draw.uniform(1.4, 4) for node in draw.sample(list(fleet.racks), slow)}
    return fleet


@pytest.mark.parametrize(("rack_size", "slow", "most_rounds"), [(256, 30, 20), (16, 5, 9)])
def test_a_large_pools_slow_nodes_fail_without_meeting_everyone(rack_size, slow, most_rounds):
    fleet = large_fleet(256, rack_size, slow)
    assert fleet.diagnosis().slow_nodes.keys() == fleet.slow.keys() and fleet.rounds <= most_rounds


@pytest.mark.slow
def test_racks_that_cannot_be_found_put_no_node_in_doubt():
    fleet = large_fleet(256, 8, slow=0, is_scattered=True)
    assert fleet.diagnosis().good == fleet.racks.keys() and fleet.rounds <= 9


@pytest.mark.slow
@pytest.mark.parametrize(("sizes", "factor"), [([2, 2], 2.2), ([6, 2], 1.8), ([3, 3, 2], 1.5)])
def test_a_slow_node_in_a_rack_of_two_fails_the_check_and_sends_neither_back(tmp_path, sizes, factor):
    last = sum(sizes) - 1
    old = racked(sizes, 2.4, {last: factor}, labelled=False, run_id="1").sweep(tmp_path / "old")
    rows = checked(old).rows
    (failed,) = (row for row in rows if row["verdict"] == "fail")
    assert (failed["device_id"], failed["host"]) == (None, f"host{last - 1} and host{last}")
    assert failed["retest"] == "fleetmark run --pool T4"
    new = racked(sizes, 2.4, labelled=False, run_id="2").sweep(tmp_path / "new")
    assert checked_together([old, new]).counts == {"pass": last + 1}
    assert "fail" not in {row["verdict"] for row in checked_together([old, new]).rows}

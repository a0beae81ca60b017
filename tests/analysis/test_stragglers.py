"""Training on a simulated fleet, through the real scheduler and store. No figure here is measured."""

import shutil

import pytest

import fleetmark
from tests.support.simulator import shortcuts, world
from tests.support.simulator.site import Site

TRAIN = "fleetmark run --workload llm_train:model=medium,strategy=fsdp"
POOL, NODE = f"{TRAIN},group=pool", f"{TRAIN},group=node"


@pytest.fixture(autouse=True)
def quickly():
    with shortcuts.taken():
        yield


def straggle(site, slowdown=1.15, **place):
    return site.break_card(world.STRAGGLER, affects={world.TRAINING}, slowdown=slowdown, **place)


def not_passing(table):
    rows = table[table["verdict"] != "pass"].fillna({"device_id": ""})
    return dict(zip(rows["device_id"], rows["verdict"], strict=True))


def criteria(folder, bound):
    (path := folder / "criteria.csv").write_text(f"case,min\nllm_train,{bound}\n")
    return path


def test_a_wrong_result_in_a_group_that_runs_as_load_blames_no_other_rank(tmp_path, monkeypatch):
    site = Site(tmp_path, hosts=6, gpus=1)
    slow = straggle(site, 1.4, host=5, slot=0)
    site.break_card(world.CORRUPTING, host=1, slot=0)
    strikes = iter([False, True])  # only while the straggler's group is re-tested
    monkeypatch.setattr(site.hosts[1].faults[0], "strikes", lambda *_: next(strikes, False))
    rows = fleetmark.load(site.night(f"{TRAIN},group=2_nodes")).query("status != 'ok'")
    assert dict(zip(rows["host"], rows["status"], strict=True)) == {
        "node01": "aborted",
        "node02": "wrong_result",
    }
    assert site.check().attrs["hosts"] == ["node06"] and site.blocked()[slow] == "fail"


@pytest.mark.slow
@pytest.mark.parametrize("is_swapped", [True, False])
def test_a_straggler_is_one_finding_that_its_own_host_settles(tmp_path, is_swapped):
    site = Site(tmp_path)
    slow = straggle(site)
    site.night(TRAIN)
    table = site.check()
    assert not_passing(table) == {slow: "fail"} and table.attrs["hosts"] == ["node02"]
    assert len(table["findings"].iloc[0]) == 1
    assert "--host node02 --output" in table["retest"].iloc[0]

    site.follow_advice()
    assert not_passing(site.check()) == {slow: "fail"}
    site.hosts[1].faults[0].is_mendable = not is_swapped
    printed = site.check()["retest"].iloc[0]
    site.world.repair(site.hosts[1])
    site.night(printed)
    assert not_passing(site.check()) == {}


def test_a_slow_host_is_not_cleared_by_a_group_of_only_its_own_ranks(tmp_path):
    site = Site(tmp_path, hosts=5, gpus=2)
    straggle(site, 1.25, slot=None)
    rows = fleetmark.load(site.night(POOL))
    assert (rows["attempt_reason"] == "retest").sum() == 10
    site.night(f"{POOL} --host node02")
    table = site.check()
    assert not_passing(table) == dict.fromkeys(site.ids(1), "fail")
    assert "the host" in table["cause"].iloc[0] and "--host" not in table["retest"].iloc[0]


def test_a_lighter_load_clears_no_straggler(tmp_path):
    site = Site(tmp_path, hosts=3)
    slow = straggle(site, 1.3, least_load=0.9)
    site.night(f"{TRAIN},group=device,pool")
    site.night(f"{TRAIN},group=device --device-id {slow}")
    assert not_passing(site.check()) == {slow: "fail"}


def test_of_two_ranks_the_slow_one_gets_a_warning(tmp_path):
    site = Site(tmp_path, hosts=2, gpus=1)
    slow = straggle(site, slot=0)
    site.night(POOL)
    table = site.check().dropna(subset="measured_value")
    assert not_passing(table) == {slow: "warn"}


def test_a_rank_that_is_slow_in_only_one_attempt_passes(tmp_path, monkeypatch):
    site = Site(tmp_path, hosts=3, gpus=2)
    straggle(site, 1.3, host=0, slot=0)
    straggle(site, 1.3, host=2, slot=0)
    for host, strikes in ((0, iter([True, False])), (2, iter([False, True]))):
        monkeypatch.setattr(site.hosts[host].faults[0], "strikes", lambda *_, strikes=strikes: next(strikes))
    site.night(POOL)
    assert not_passing(site.check()) == {}


@pytest.mark.slow
def test_no_command_blames_the_ranks_that_waited(tmp_path):
    site, sweep = Site(tmp_path), f"{TRAIN},group=node,pool"
    good = shutil.copytree(site.night(sweep), tmp_path / "good")
    for _ in range(3):
        site.night(sweep)
    slow = straggle(site, 1.3)
    for _ in range(3):
        newest = site.night(sweep)
    table = site.check(reference=good)
    assert not_passing(table) == {slow: "fail"} and table["basis"].iloc[0].startswith("peers")
    for bound in ("17000 tokens/s", "90% of reference"):
        table = site.check(reference=good, criteria=criteria(tmp_path, bound))
        assert not_passing(table) == {slow: "fail", "": "fail"} and table.attrs["hosts"] == ["node02"]
    assert list(fleetmark.diff(good, newest)["slowed_devices"]) == [[f"{slow} of node02"]] * 2
    assert list(fleetmark.history(site.runs).query("trend != 'steady'")["device_id"]) == [slow]


def test_slow_links_within_a_node_send_no_device_back(tmp_path):
    site = Site(tmp_path, hosts=5, gpus=2)
    site.hosts[3].node_links = 8
    site.night(NODE)
    table = site.check()
    assert not_passing(table) == {"": "fail"} | dict.fromkeys(site.ids(3), "warn")
    assert (
        table["cause"].iloc[0] == "the links within the node" and "node04" not in table.attrs["passing_hosts"]
    )
    site.hosts[3].node_links = 1
    site.follow_advice()
    assert not_passing(site.check()) == {}


def test_a_slow_network_is_named_once_and_blames_no_device(tmp_path):
    site = Site(tmp_path, hosts=8, gpus=1)
    site.break_card(world.SLOW_NETWORK, slot=None, affects={world.NETWORK}, slowdown=4)
    site.night(f"{TRAIN},group=2_nodes,4_nodes")
    table = site.check()
    (row,) = table[table["verdict"] != "pass"].itertuples()
    assert (row.verdict, row.cause) == ("warn", "the network")
    assert "--host node01 --host node02 --output" in row.retest


def test_a_network_that_slowed_everywhere_is_found_by_the_reference(tmp_path):
    site = Site(tmp_path, hosts=3, gpus=1)
    good = shutil.move(site.night(POOL), tmp_path / "good")
    site.break_card(world.SLOW_NETWORK, slot=None, affects={world.NETWORK}, slowdown=4)
    (change,) = fleetmark.diff(good, site.night(POOL)).itertuples()
    assert (change.verdict, change.slowed_devices) == ("slower", [])
    assert not_passing(site.check(reference=good)) == {"": "warn"}
    assert not_passing(site.check(criteria=criteria(tmp_path, "15000 tokens/s"))) == {"": "fail"}


def test_a_busy_host_takes_no_verdict_from_the_others(tmp_path):
    site = Site(tmp_path, hosts=3, gpus=2)
    site.night(TRAIN)
    site.hold(2, 0, 1)
    site.night(TRAIN, after_days=10)
    assert site.blocked() == dict.fromkeys(site.ids(2), "not_measured")


def test_a_size_that_the_pool_has_outgrown_does_not_stay_overdue(tmp_path):
    site = Site(tmp_path, hosts=3, gpus=1)
    site.night(TRAIN)
    site.hold(1, 0)
    site.night(TRAIN, after_days=9)
    assert site.blocked()[site.ids(1)[0]] == "not_measured"
    site.hold(1)
    site.world.add_host(site.hosts[0].model)
    site.night(TRAIN)
    assert not site.blocked()


def test_a_rank_that_overheated_is_cleared_on_its_own_host(tmp_path):
    site = Site(tmp_path, hosts=3, gpus=2)
    hot = site.break_card(world.HOT, slot=0, slowdown=1.2, is_mendable=True)
    site.night(TRAIN)
    assert site.blocked() == {hot: "fail"}
    site.world.repair(site.hosts[1])
    (printed,) = site.follow_advice()
    assert "--host node02 --output" in printed and site.blocked() == {}


def test_the_links_are_not_blamed_where_half_the_ranks_are_slow(tmp_path):
    site = Site(tmp_path, hosts=2)
    straggle(site, 2, slot=None)
    site.night(NODE)
    assert not_passing(site.check()) == dict.fromkeys(site.ids(1), "fail")

"""The fleet's record where cards move, hosts have several pools, faults coincide, or imports come in."""

from dataclasses import replace

import pytest

import fleetmark as library
from fleetmark.orchestrator.model.health import HealthReading
from fleetmark.orchestrator.model.measurement import failure
from fleetmark.orchestrator.node.hardware.nvidia import fault_flags
from tests.support import nights
from tests.support.simulator import cluster, world
from tests.support.simulator.actors import Actors
from tests.support.simulator.site import MODELS, NIGHTLY, WEEKLY, Site


@pytest.fixture
def site(tmp_path):
    return Site(tmp_path)


@pytest.fixture
def edit_attempts(monkeypatch):
    """From now on, each attempt passes through `edit(card, case, attempt)`."""
    original = Actors._attempt

    def install(edit):
        def attempt(actors, host, card, case, neighbours):
            return edit(card, case, original(actors, host, card, case, neighbours))

        monkeypatch.setattr(Actors, "_attempt", attempt)

    return install


@pytest.fixture
def edit_devices(monkeypatch):
    """From now on, each device is listed with the fields that `fields_of(card)` gives."""
    original = cluster._describe

    def install(fields_of):
        def describe(host, card, *place):
            return replace(original(host, card, *place), **fields_of(card))

        monkeypatch.setattr(cluster, "_describe", describe)

    return install


def ending(attempt, status):
    started_at = attempt.measurements[0].started_at
    return replace(attempt, measurements=[replace(failure(status, "No."), started_at=started_at)])


def import_sheet(site, date, id_of):
    cards = [(card, host) for host in site.hosts for card in host.cards]
    lines = [f"{date},{id_of(card)},{host.name},A100,stream,100,GB/s" for card, host in cards]
    path = site.runs.with_name("sheet.csv")
    path.write_text("\n".join(["time,device_id,host,pool,case,value,unit", *lines]))
    library.import_results(path, output=site.runs / "sheet")


# Slots


def test_a_host_that_gives_a_card_to_another_keeps_its_own_faults(site):
    bad = site.break_card(world.CORRUPTING, host=1, slot=0)
    site.break_card(world.CORRUPTING, host=2)
    site.night()
    site.hosts[2].faults.clear()
    site.hosts[2].cards[2] = site.hosts[1].cards.pop(2)
    site.night(f"{NIGHTLY} --host node03")
    assert site.blocked() == {bad: "fail"}


def test_a_card_that_is_lent_and_comes_back_fills_its_slot_again(site):
    first, second = (host.cards for host in site.hosts[:2])
    for _ in range(3):
        site.night()
        assert site.check().attrs["exit_code"] == 0
        first[2], second[2] = second[2], first[2]


def test_a_card_is_replaced_if_a_neighbour_has_its_slot_and_a_new_card_the_neighbours(site):
    site.break_card(world.CORRUPTING)
    site.night()
    site.world.repair(site.hosts[1])
    cards = site.hosts[1].cards
    cards[2], cards[3] = cards[3], cards[2]
    cards[2].slot, cards[3].slot = 2, 3
    site.night()
    rows = site.check()
    assert (rows.attrs["exit_code"], len(rows)) == (0, 16)


def test_turning_on_mig_neither_clears_a_wrong_result_nor_loses_a_gpu(site, edit_devices):
    bad = site.break_card(world.CORRUPTING)
    site.night()
    site.hosts[1].faults.clear()
    parents = {f"MIG-{name}": name for name in site.ids(1)}
    for card, name in zip(site.hosts[1].cards, parents, strict=True):
        card.device_id = name
    edit_devices(
        lambda card: {"parent_id": gpu, "pool": "MIG"} if (gpu := parents.get(card.device_id)) else {}
    )
    site.night()
    assert site.blocked() == {bad: "fail"}


@pytest.mark.parametrize("slot", [0, None])
def test_beside_a_smaller_host_one_slow_card_fails_and_a_slow_host_only_warns(tmp_path, slot):
    site = Site(tmp_path, hosts=2, gpus=2)
    site.hosts[0].cards.pop()
    bad = site.break_card(world.SLOW, slot=slot, slowdown=2)
    site.night(MODELS)
    assert site.blocked() == ({bad: "fail"} if bad else {})
    assert "pass" not in set(site.check().query("host == 'node02'")["verdict"])


# Imports


@pytest.mark.parametrize("date", ["2026-02-20", "2026-03-03"])
def test_an_import_by_uuid_does_not_stand_in_the_way_of_a_swap(site, date):
    site.break_card(world.CORRUPTING)
    site.night()
    import_sheet(site, date, lambda card: card.device_id)
    site.world.repair(site.hosts[1])
    site.night(after_days=3)
    rows = site.check()
    assert (rows.attrs["exit_code"], len(rows)) == (0, 16)


def test_devices_that_an_import_only_numbers_are_not_missing_from_a_measured_run(site):
    import_sheet(site, "2026-02-20", lambda card: card.slot)
    site.night()
    assert site.check().attrs["hosts"] == [] and site.blocked().keys().isdisjoint(site.ids(0))


# Shared causes


def test_an_error_that_the_whole_pool_has_hides_no_cards_own(site, edit_attempts):
    bad = site.hosts[1].cards[2]

    def edit(card, case, attempt):
        if case.workload == "resnet50" or (card is bad and case.workload == "gemm"):
            return ending(attempt, "error")
        return attempt

    edit_attempts(edit)
    site.night(WEEKLY)
    assert site.check().attrs["hosts"] == ["node02"]


@pytest.mark.parametrize("common_xid", [109, 119])
def test_an_xid_that_the_whole_pool_has_hides_no_other(site, common_xid):
    for host in range(4):
        site.break_card(world.XID, host, None, xid=common_xid)
    site.break_card(world.XID, xid=48)
    site.night()
    assert site.check().attrs["hosts"] == ["node02"]


# Advice


def test_the_retest_of_a_whole_pool_loads_the_other_pools_of_its_hosts(site, edit_attempts, edit_devices):
    def overheat(card, _, attempt):
        hot = attempt.measurements[0].with_flags(fault_flags.lasting_heat(6, 8))
        return replace(attempt, measurements=[hot]) if card.slot < 2 else attempt

    edit_devices(lambda card: {"pool": "other"} if card.slot > 1 else {})
    edit_attempts(overheat)
    site.night()
    assert len(site.blocked()) == 8
    edit_attempts(lambda _card, _case, attempt: attempt)
    site.follow_advice()
    assert site.check().attrs["exit_code"] == 0


def test_the_retest_names_the_sweep_with_the_case_that_the_criteria_need(site, tmp_path):
    site.night(f"{WEEKLY} --host node01")
    site.night()
    criteria = tmp_path / "criteria.csv"
    criteria.write_text("pool,case,max\nA100,resnet50*,10 s\n")
    assert len(site.follow_advice(criteria=criteria)) == 3
    assert site.check(criteria=criteria).attrs["exit_code"] == 0


@pytest.mark.parametrize(
    ("nights_slow_attempts", "verdicts"),
    [
        ([0, 2, 0], ["pass", "fail", "pass"]),
        ([0, 1, 0], ["pass", "pass", "pass"]),
        ([0, 2, 1, 0, 0, 0], ["pass", *["fail"] * 4, "pass"]),
        ([1, 2, 0, 0, 0], ["pass", *["fail"] * 3, "pass"]),
    ],
)
def test_a_card_that_can_pass_by_luck_needs_three_clean_runs(
    site, edit_attempts, nights_slow_attempts, verdicts
):
    bad, slow_attempts = site.hosts[1].cards[2], []

    def edit(card, case, attempt):
        (measurement,) = attempt.measurements
        is_slow = card is bad and case.workload == "gemm" and slow_attempts and slow_attempts.pop()
        return (
            replace(attempt, measurements=[replace(measurement, value=1.5 * measurement.value)])
            if is_slow
            else attempt
        )

    edit_attempts(edit)
    for count, verdict in zip(nights_slow_attempts, verdicts, strict=True):
        slow_attempts[:] = [True] * count
        site.night()
        assert site.blocked() == ({bad.device_id: "fail"} if verdict == "fail" else {})


def test_an_xid_in_a_case_that_the_card_cannot_run_is_cleared_by_any(site, edit_attempts):
    bad = site.hosts[1].cards[2]
    xids = [nights.reading("xid", 1, "119", 1)]

    def edit(card, case, attempt):
        if case.workload == "resnet50":
            when = {"read_at": attempt.measurements[0].started_at, "seconds": 10}
            health = [HealthReading(**xid, **when) for xid in xids if card is bad]
            return replace(ending(attempt, "unsupported"), health=health)
        return attempt

    edit_attempts(edit)
    site.night(WEEKLY)
    assert site.blocked() == {bad.device_id: "fail"}
    xids.clear()
    site.follow_advice()
    assert site.blocked() == {}


@pytest.mark.parametrize("is_mended", [True, False])
def test_a_tuned_kernel_clears_a_slow_figure_once_the_pool_has_run_it(site, edit_attempts, is_mended):
    def tuned(_card, _case, attempt):
        return replace(attempt, measurements=[replace(attempt.measurements[0], implementation_version=2)])

    site.break_card(world.SLOW_HOST, slot=None, slowdown=1.3)
    site.night(MODELS)
    if is_mended:
        site.hosts[1].faults.clear()
    edit_attempts(tuned)
    site.follow_advice()
    assert site.check().attrs["hosts"] == ["node02"]
    site.night(MODELS)
    assert site.check().attrs["hosts"] == ([] if is_mended else ["node02"])

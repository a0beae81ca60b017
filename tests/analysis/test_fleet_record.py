"""A simulated fleet through re-tests, repairs and busy nights, with the real scheduler and store."""

import json
import shlex
from xml.etree import ElementTree

import pytest

import fleetmark as library
from tests.report.made_up import Page, printed
from tests.support.programs import fleetmark
from tests.support.showcase.speeds import A100, V100
from tests.support.simulator import world
from tests.support.simulator.site import MODELS, NIGHTLY, WEEKLY, Site
from tests.support.simulator.world import COMPUTE

IN_COMPUTE = frozenset({COMPUTE})


@pytest.fixture
def site(tmp_path):
    return Site(tmp_path)


# Conditions


def test_a_lighter_load_clears_nothing_and_the_printed_retest_loads_the_host(site):
    bad = site.break_card(world.LOAD_DEPENDENT, slowdown=1.3, least_load=0.9)
    site.night()
    before = library.compare(site.runs)["worst"]
    site.night(f"{NIGHTLY} --device-id {bad}")
    site.hold(1, 0)
    site.night()
    assert site.blocked() == {bad: "fail"}
    assert library.compare(site.runs)["worst"].tolist() == pytest.approx(before.tolist())

    site.hold(1)
    site.follow_advice()
    assert site.blocked() == {bad: "fail"}
    site.hosts[1].faults.clear()
    site.follow_advice()
    assert site.check().attrs["exit_code"] == 0


def test_a_card_that_slows_on_a_busy_night_fails_on_that_night(site):
    site.night()
    bad = site.break_card(world.SLOW, slowdown=1.2, affects=IN_COMPUTE)
    site.hold(1, 0, 1)
    site.night()
    assert site.blocked() == {bad: "fail"}


def test_a_card_measured_only_alone_does_not_pass(site):
    site.hold(1, 2)
    site.night()
    site.hold(1)
    alone = site.ids(1)[2]
    site.night(f"{NIGHTLY} --device-id {alone}")
    assert site.blocked() == {alone: "not_measured"}
    site.follow_advice()
    assert site.blocked() == {}


@pytest.mark.parametrize("held", [(1, 3), (1,), (0, 1, 2)])
@pytest.mark.slow
def test_the_one_fully_loaded_host_of_a_busy_night_is_no_reject(tmp_path, held):
    site = Site(tmp_path, shares_switches=True)
    for _ in range(6):
        first = site.night()
    for host in (1, 2, 3):
        site.hold(host, *held)
    for _ in range(2):
        busy = site.night()
    alone = site.check(busy)
    assert alone.attrs["hosts"] == [] and set(alone.query("host == 'node01'")["verdict"]) == {"pass"}
    assert site.blocked() == {}
    copies = [library.compare(run, case="*host_to*")["value"].item() for run in (first, busy, site.runs)]
    assert copies == pytest.approx([copies[0]] * 3, rel=0.03)

    for host in (1, 2, 3):
        site.hold(host)
    free = site.night()
    assert library.history(site.runs).attrs["exit_code"] == 0
    assert not library.diff(busy, free)["regression"].any()
    assert site.blocked(free, reference=busy) == {}


def test_where_no_host_is_wholly_free_only_a_gap_that_no_neighbour_explains_fails(tmp_path):
    site = Site(tmp_path, gpus=8, shares_switches=True)
    bad = site.break_card(world.SLOW, slowdown=1.4, affects=IN_COMPUTE)
    site.hold(0, 2, 3, 4, 5, 6, 7)
    for host in (1, 2, 3):
        site.hold(host, 1, 3, 5, 7)
    site.night()
    assert {name for name, verdict in site.blocked().items() if verdict == "fail"} == {bad}


@pytest.mark.parametrize("factor", [0.8, 1.2])
@pytest.mark.parametrize("upgraded", [1, 2, 3])
def test_a_gap_across_drivers_fails_no_device_and_hides_no_slow_card(site, upgraded, factor):
    site.night()
    site.world.new_driver_slowdown = factor
    for host in site.hosts[:upgraded]:
        host.driver = world.NEW_DRIVER
    site.night()
    assert "fail" not in set(site.check().query("basis.str.startswith('peers')")["verdict"])
    bad = {site.break_card(world.SLOW, host, slowdown=1.2) for host in (0, 3)}
    site.night()
    assert bad <= set(site.blocked())


@pytest.mark.parametrize("upgraded", [[1], [0, 2, 3]])
def test_a_new_driver_on_a_slow_host_or_on_all_the_others_clears_nothing(site, upgraded):
    site.break_card(world.SLOW_HOST, slot=None, slowdown=1.25)
    site.night(MODELS)
    for host in upgraded:
        site.hosts[host].driver = world.NEW_DRIVER
    site.night(MODELS)
    assert site.blocked() == dict.fromkeys(site.ids(1), "fail")


# A cause that the whole pool shares


@pytest.mark.parametrize("throttles", [False, True])
def test_a_warm_room_is_one_finding_and_lists_only_a_host_with_a_fault_of_its_own(site, throttles):
    reference = site.night(f"{NIGHTLY} --output good")
    site.warm(throttles)
    tonight = site.night()
    rows = site.check(tonight, reference=reference)
    assert (rows.attrs["exit_code"], rows.attrs["hosts"], rows["device_id"].isna().sum()) == (1, [], 1)
    shown = fleetmark("check", tonight, "--reference", reference, expect=1).stdout
    assert shown.count("FAIL") == 1

    site.break_card(world.SLOW, slowdown=1.3)
    assert site.check(site.night(), reference=reference).attrs["hosts"] == ["node02"]


@pytest.mark.parametrize("throttles", [False, True])
def test_figures_of_warm_and_cool_nights_blame_no_healthy_host_and_excuse_no_slow_one(site, throttles):
    site.break_card(world.SLOW_HOST, 3, None, slowdown=1.2, affects=IN_COMPUTE)
    site.night(WEEKLY)
    site.night()
    site.warm(throttles)
    site.hold(3, 0, 1, 2, 3)
    site.night()
    site.night(f"{WEEKLY} --host node01", after_days=0)
    assert site.check().attrs["hosts"] == ["node04"]

    site.world.warm_room = None
    site.hold(1, 0, 1, 2, 3)
    site.night()
    assert site.check().attrs["hosts"] == ["node04"]


def test_the_only_host_of_a_pool_is_listed(tmp_path):
    site = Site(tmp_path, hosts=1)
    reference = site.night()
    site.warm()
    assert site.check(site.night(), reference=reference).attrs["hosts"] == ["node01"]


# Slots and repairs


def test_a_swapped_card_leaves_with_its_faults_and_the_new_one_earns_its_pass_in_every_sweep(site):
    bad = site.break_card(world.CORRUPTING, affects=IN_COMPUTE)
    site.night(MODELS + " --host node02")
    site.night()
    site.follow_advice()
    assert site.blocked() == {bad: "fail"} and "node02" not in site.check().attrs["passing_hosts"]

    site.world.repair(site.hosts[1])
    site.follow_advice()
    assert site.blocked() == {site.ids(1)[2]: "not_measured"}
    assert "node02" not in site.check().attrs["passing_hosts"]
    assert ["transformer" in command for command in site.follow_advice()] == [True]

    rows = site.check()
    assert (rows.attrs["exit_code"], len(rows), len(rows.attrs["passing_hosts"])) == (0, 16, 4)
    assert bad not in set(rows["device_id"]) and library.compare(site.runs).attrs["exit_code"] == 0
    history = library.history(site.runs)
    assert history.set_index("device_id")["trend"][bad] == "replaced" and history.attrs["exit_code"] == 0


def test_a_wrong_result_follows_its_card_to_another_host_whose_old_slot_is_then_missing(site):
    bad = site.break_card(world.CORRUPTING)
    site.night()
    site.hosts[1].faults.clear()
    site.hosts[0].cards[2] = site.hosts[1].cards.pop(2)
    site.night()
    rows = site.check()
    assert rows.attrs["hosts"] == ["node01", "node02"] and len(rows) == 16
    assert rows.set_index("device_id").loc[bad, ["host", "verdict"]].tolist() == ["node01", "fail"]


def test_a_host_that_comes_back_under_another_name_keeps_its_slots(site):
    site.break_card(world.CORRUPTING)
    site.night()
    site.world.repair(site.hosts[1])
    site.hosts[1].name = "pod-7f3a"
    site.night()
    assert site.blocked() == {} and len(site.check()) == 16


def test_machines_of_one_name_and_two_models_are_both_compared(tmp_path):
    site = Site(tmp_path, hosts=1)
    site.night()
    site.hosts[0].model = V100
    for slot in range(4):
        site.world.swap(site.hosts[0], slot)
    site.night()
    assert set(library.compare(site.runs)["pool"]) == {"A100", "V100"}
    assert set(site.check()["pool"]) == {"V100"}


def test_a_lost_gpu_lists_its_host_that_night_and_beside_an_earlier_run_or_a_reference(site):
    good = site.night()
    lost = site.break_card(world.LOST)
    falling, without = site.night(), site.night()
    for runs, options in (([falling], {}), ([good, without], {}), ([without], {"reference": good})):
        assert site.check(*runs, **options).attrs["hosts"] == ["node02"]
        assert site.blocked(*runs, **options) == {lost: "not_measured"}
    assert site.blocked(site.night(f"{NIGHTLY} --host node01"), reference=good) == {}


@pytest.mark.parametrize(
    ("kind", "details"), [(world.HOT, {"affects": IN_COMPUTE, "least_load": 0.9}), (world.XID, {"xid": 119})]
)
@pytest.mark.slow
def test_a_mended_fault_is_cleared_by_the_same_test_alone_and_warns_if_it_keeps_coming(site, kind, details):
    for _ in range(3):
        bad = site.break_card(kind, **details)
        site.night()
        site.hosts[1].faults.clear()
        site.night(MODELS)
        site.night(f"{NIGHTLY} --device-id {bad}")
        assert site.blocked() == {bad: "fail"}
        warned = site.check().query("verdict == 'warn'")
        site.follow_advice()
        assert site.blocked() == {} and warned.empty
    assert site.check().query("verdict == 'warn'")["device_id"].tolist() == [bad]


# Age


def test_a_busy_host_passes_on_its_old_figure_for_the_maximum_age(site, tmp_path):
    site.night()
    site.hold(0, 0, 1, 2, 3)
    site.night(after_days=6)
    site.night(MODELS + " --host node02 --max-per-pool 1", after_days=30)
    assert site.blocked() == {}
    assert site.blocked(max_age="5d") == dict.fromkeys(site.ids(0), "not_measured")
    site.night()
    assert site.blocked() == dict.fromkeys(site.ids(0), "not_measured") and site.check().attrs["hosts"] == []
    assert site.blocked(max_age="40d", evidence=tmp_path / "claim.zip") == {}
    assert site.blocked(tmp_path / "claim.zip") == {}
    assert len(site.blocked(tmp_path / "claim.zip", max_age="7d")) == 4


def test_an_empty_cell_of_an_import_ages_like_a_busy_device(tmp_path):
    lines = [
        f"2026-03-{day:02},gpu{n},node{n},T4,speed,{'' if n == 0 and day > 1 else 100 + n / 10},GB/s"
        for day in range(1, 11)
        for n in range(6)
    ]
    (tmp_path / "log.csv").write_text("\n".join(["time,device_id,host,pool,case,value,unit", *lines]))
    library.import_results(tmp_path / "log.csv", output=tmp_path / "run")
    verdicts = [library.check(tmp_path / "run", max_age=age)["verdict"].tolist() for age in ("7d", "14d")]
    assert verdicts == [["not_measured", *["pass"] * 5], ["pass"] * 6]


@pytest.mark.parametrize("text", ["7", "soon", "-1d", ""])
def test_a_maximum_age_that_is_no_time_is_refused(site, text):
    assert "--max-age" in fleetmark("check", site.night(), f"--max-age={text}", expect=2).stderr


def test_every_format_says_when_a_device_was_measured(site):
    site.break_card(world.SLOW, slowdown=1.3)
    site.night()

    def output(*options):
        return fleetmark("check", site.runs, *options, expect=1).stdout

    assert {row["measured_at"][:13] for row in json.loads(output("--format", "json"))} == {"2026-03-02T02"}
    assert output("--format", "csv").count("2026-03-02T02") == 16
    cases = ElementTree.fromstring(output("--format", "junit")).iter("system-out")
    assert sum("measured_at=2026-03-02T02" in case.text for case in cases) == 16
    assert output("--format", "prometheus").count("device_measured_timestamp_seconds{") == 16
    for options in ([], ["--details"], ["--format", "markdown"]):
        assert "2026-03-02" in output(*options)


# Advice


def test_the_retest_of_a_late_host_names_the_sweep_with_its_missing_cases(site):
    site.night(WEEKLY)
    late = site.world.add_host(A100)
    site.night()
    (command,) = site.follow_advice()
    assert {"resnet50:phase=train", late.name} <= set(shlex.split(command)) and site.blocked() == {}


def test_retests_of_one_host_are_no_nights_of_the_fleet(site, tmp_path):
    site.night()
    site.night()
    for _ in range(3):
        site.night(f"{NIGHTLY} --host node02")
    assert not library.history(site.runs)["message"].count()
    page = Page(tmp_path, site.runs)
    assert page.answers[0] in printed("check", site.runs)


def test_the_two_lists_of_hosts_are_plain_names_and_leave_out_a_host_with_no_verdict(site):
    site.break_card(world.SLOW, slowdown=1.3)
    site.hold(2, 0)
    site.night()
    assert fleetmark("check", site.runs, "--hosts", expect=1).stdout == "node02\n"
    assert fleetmark("check", site.runs, "--passing-hosts", expect=1).stdout == "node01\nnode04\n"
    for other in (["--hosts"], ["--rejects"], ["--details"], ["--format", "csv"]):
        assert not fleetmark("check", site.runs, "--passing-hosts", *other, expect=2).stdout


def test_a_sweep_in_the_folder_of_a_ray_job_is_named_as_it_was_submitted(site):
    site.break_card(world.SLOW, slowdown=1.3)
    path = site.night() / "run.json"
    manifest = json.loads(path.read_text())
    job_folder = "/tmp/ray/session_1/runtime_resources/working_dir_files/_ray_pkg_0a1b"
    manifest["request"] |= {"sweep": f"{job_folder}/sweeps/mine.yaml", "workloads": []}
    path.write_text(json.dumps(manifest))
    assert shlex.split(site.check()["retest"][0])[:3] == ["fleetmark", "submit", "sweeps/mine.yaml"]

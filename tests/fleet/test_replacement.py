"""`--replace-absent`: the real plan, scheduler, store and commands, over simulated actors."""

import contextlib
import json
from types import SimpleNamespace

import pytest

from fleetmark.orchestrator.model.device import Fleet
from fleetmark.orchestrator.model.measurement import failure
from fleetmark.orchestrator.model.options import RunOptions, Selection
from fleetmark.orchestrator.model.status import Status
from fleetmark.orchestrator.session import measuring, plan
from fleetmark.orchestrator.store import reader
from fleetmark.orchestrator.store.folder import open_folder
from tests.support import runs
from tests.support.programs import fleetmark
from tests.support.scheduling import SimulatedActors, gpu, timed

pytestmark = pytest.mark.slow

CASES = [runs.case("first"), runs.case("second")]
SWEEP = SimpleNamespace(name="sweep", waits=SimpleNamespace(busy_wait=0), variables={})
NO_SIGNALS = SimpleNamespace(received=None, deferred=contextlib.nullcontext)
LOST = failure(Status.LOST, "The node died.")


def node(name, size=2, pool="T4"):
    return [gpu(f"GPU-{name}{number}", name, pool) for number in range(size)]


def drive(folder, devices, outcomes=None, cases=CASES, **options):
    """Start or resume a run. `outcomes` are by device and workload, or by workload, and else a second."""

    def answer(device_id, case, _):
        given = outcomes or {}
        return given.get((device_id, case.workload)) or given.get(case.workload) or timed(1.0)

    options, fleet = RunOptions(**options), Fleet("gpu", devices, [])
    if folder.exists():
        stored = reader.read_run(folder)
        planned = plan.for_resume(stored, options.resuming(stored.manifest), fleet, cases)
    else:
        planned = plan.for_new_run(folder.name, options, SWEEP, fleet, cases)
    actors = SimulatedActors(answer)
    actors.absent = {device.device_id for device in planned.fleet.devices if device.fault}
    run = measuring.measure(planned, open_folder(folder), actors, NO_SIGNALS)
    return run, {device_id for device_id, _ in actors.calls}


def verdicts(*arguments, expect=1):
    rows = json.loads(fleetmark("check", *arguments, "--format", "json", expect=expect).stdout)
    return {row["device_id"]: (row["verdict"], " ".join(row["findings"])) for row in rows}


@pytest.fixture
def cut_short(tmp_path):
    """A run whose node died during the second case."""
    drive(tmp_path / "run", node("a"), {"second": LOST})
    return tmp_path / "run"


def test_without_the_option_newcomers_measure_nothing_and_the_option_is_named(cut_short, capfd):
    assert drive(cut_short, node("b"))[1] == set()
    assert "With --replace-absent, new devices would take the place of 2" in capfd.readouterr().err
    fleetmark("compare", cut_short, expect=1)


def test_successors_run_the_whole_sweep_and_complete_their_pool(cut_short):
    run, measured = drive(cut_short, [*node("b", 3), *node("v", pool="V100")], replace_absent=True)
    assert measured == {"GPU-b0", "GPU-b1"}
    assert run.replaced_by == {"GPU-a0": "GPU-b0", "GPU-a1": "GPU-b1"}
    assert run.measurements.num_rows == 8

    rows = json.loads(fleetmark("compare", cut_short, "--format", "json").stdout)
    assert [(row["devices"], row["devices_failed"]) for row in rows] == [(4, 0), (2, 0)]
    shown = fleetmark("compare", cut_short).stdout
    assert "GPU-a0 of hosta" in shown
    assert "missing" not in shown and "2 of 4" not in shown
    fleetmark("rank", cut_short)
    assert drive(cut_short, node("c"), replace_absent=True)[1] == set()


def test_a_replaced_device_never_passes_even_on_an_older_runs_figures(tmp_path):
    drive(tmp_path / "older", node("a"))
    drive(tmp_path / "run", node("a"), {"second": failure(Status.BUSY, "In use.")})
    drive(tmp_path / "run", node("b"), replace_absent=True)
    for folders in ([tmp_path / "run"], [tmp_path / "older", tmp_path / "run"]):
        verdict, findings = verdicts(*folders)["GPU-a0"]
        assert verdict == "not_measured" and "GPU-b0 took its place" in findings

    drive(tmp_path / "newer", [*node("a"), *node("b")])
    assert verdicts(tmp_path / "run", tmp_path / "newer", expect=0)["GPU-a0"][0] == "pass"


@pytest.mark.parametrize("status", [Status.WRONG_RESULT, Status.CRASHED])
def test_a_replaced_devices_failure_still_counts(tmp_path, status):
    drive(tmp_path / "run", node("a"), {("GPU-a0", "first"): failure(status, "Bad."), "second": LOST})
    drive(tmp_path / "run", node("b"), replace_absent=True)
    assert verdicts(tmp_path / "run")["GPU-a0"][0] == "fail"
    fleetmark("compare", tmp_path / "run", expect=1)


def test_a_device_whose_stand_in_has_its_slot_was_swapped(tmp_path):
    old, new = ([gpu(f"GPU-{name}", "a", pci_address="0:1")] for name in ("old", "new"))
    drive(tmp_path / "run", old, {"second": LOST})
    drive(tmp_path / "run", new, replace_absent=True)
    assert set(verdicts(tmp_path / "run", expect=0)) == {"GPU-new"}


def test_a_device_and_its_successor_are_one_in_a_contracts_count(cut_short, tmp_path):
    drive(cut_short, node("b"), replace_absent=True)
    (tmp_path / "criteria.csv").write_text("pool,count\nT4,3\n")
    assert verdicts(cut_short, "--criteria", tmp_path / "criteria.csv")[None][0] == "fail"


def test_a_replacement_is_no_loss_in_a_diff(cut_short, tmp_path):
    drive(tmp_path / "other", node("z"))
    drive(cut_short, node("b"), replace_absent=True)
    fleetmark("diff", tmp_path / "other", cut_short)
    fleetmark("diff", cut_short, tmp_path / "other")


def test_only_unfinished_devices_are_replaced_and_only_while_there_are_newcomers(tmp_path):
    drive(tmp_path / "run", node("a", 3), {("GPU-a1", "second"): LOST, ("GPU-a2", "second"): LOST})
    run, _ = drive(tmp_path / "run", node("b", 1), replace_absent=True)
    assert run.replaced_by == {"GPU-a1": "GPU-b0"}
    assert "1 of 6 measurements are missing" in fleetmark("compare", tmp_path / "run", expect=1).stdout


def test_a_device_that_comes_back_takes_its_place_again(cut_short):
    drive(cut_short, node("b"), {"second": LOST}, replace_absent=True)
    run, measured = drive(cut_short, [*node("0"), *node("a")], replace_absent=True)
    assert measured == {"GPU-a0", "GPU-a1"}
    assert run.replaced_by == {"GPU-b0": "GPU-a0", "GPU-b1": "GPU-a1"}
    fleetmark("compare", cut_short)


def test_the_option_and_the_selection_of_the_first_driver_hold(tmp_path):
    selection = Selection(max_per_pool=2)
    drive(tmp_path / "run", node("a"), {"second": LOST}, replace_absent=True, selection=selection)
    assert drive(tmp_path / "run", [*node("b"), *node("c")])[1] == {"GPU-b0", "GPU-c0"}


@pytest.mark.parametrize("scope", ["node", "pool", "pairs", "gpu_pairs"])
@pytest.mark.parametrize(("nodes", "size"), [(1, 1), (3, 2)])
def test_successors_form_the_groups(tmp_path, scope, nodes, size):
    def fleet(name):
        return [device for number in range(nodes) for device in node(f"{name}{number}-", size)]

    cases = [*CASES, runs.case("together", group=scope)]
    drive(tmp_path / "fresh", fleet("b"), cases=cases)
    drive(tmp_path / "run", fleet("a"), {"second": LOST, "together": LOST}, cases)
    drive(tmp_path / "run", fleet("b"), cases=cases, replace_absent=True)

    def group_row(folder):
        rows = json.loads(fleetmark("compare", tmp_path / folder, "--format", "json").stdout)
        *_, row = (row for row in rows if row["case"] == "together")
        return row["status"], row["devices"], row["group_size"]

    assert group_row("run") == group_row("fresh")

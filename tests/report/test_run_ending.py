"""The last two lines of `run`: the verdict on the devices, and the command to run next."""

import shlex

import pytest

from fleetmark.orchestrator.cli.run import show_ending
from fleetmark.orchestrator.report.exporters import Format
from fleetmark.orchestrator.store.folder import open_folder
from tests.report.made_up import CONTENDED, WRONG, printed, write


@pytest.fixture
def run(tmp_path):
    return tmp_path / "my run"


@pytest.fixture
def ending(run, capsys):
    """Give the verdict, the words of the next command, and the exit code."""

    def end(pools, changes=()):
        exit_code = show_ending(open_folder(write(run, pools, changes=changes)), Format.table)
        *_, verdict, next_step = capsys.readouterr().err.splitlines()
        return verdict, shlex.split(next_step.partition(": ")[2]), exit_code

    return end


def test_a_clean_pool_passes_with_the_caution_that_it_was_its_own_yardstick(ending, run):
    verdict, command, exit_code = ending({"T4": (8, 1.0)})
    assert verdict.startswith("Nothing to send back: all 8 devices pass.") and "against itself" in verdict
    assert (command, exit_code) == (["fleetmark", "compare", str(run), "--details"], 0)


def test_clean_pools_lead_on_to_their_ranking(ending, run):
    _, command, exit_code = ending({"T4": (8, 1.0), "L4": (8, 0.5)})
    assert (command, exit_code) == (["fleetmark", "rank", str(run)], 0)


def test_a_lone_device_has_no_fault_and_no_verdict_on_its_speed(ending):
    verdict, command, exit_code = ending({"T4": (1, 1.0)})
    assert verdict.startswith("No fault found. The speed of 1 device was not judged")
    assert (command[1], exit_code) == ("compare", 0)


@pytest.mark.parametrize("devices", [1, 8])
def test_a_device_that_was_only_in_use_is_no_fault(ending, devices):
    verdict, command, exit_code = ending({"T4": (devices, 1.0)}, {"GPU-T4-0": CONTENDED})
    assert verdict.startswith("No fault found. Other programs were using 1 device, so measure again")
    assert (command[1], exit_code) == ("compare", 0)


def test_a_failing_device_gets_the_headline_of_check_even_beside_one_in_use(ending, run):
    verdict, command, exit_code = ending({"T4": (8, 1.0)}, {"GPU-T4-0": CONTENDED, ("GPU-T4-5", 1): WRONG})
    assert verdict.startswith("Send back or repair 1 of 8 devices: wrong result (1 on T4-node1).")
    assert (command, exit_code) == (["fleetmark", "check", str(run)], 1)
    assert printed(*command[1:], expect=1)[0] == verdict


def test_a_warning_other_than_contention_is_not_called_no_fault(ending):
    verdict, command, _ = ending({"T4": (8, 1.0)}, {"GPU-T4-0": {"warnings": ["corrected_ecc"]}})
    assert verdict.startswith("No device fails. There is a warning on 1 of 8 devices")
    assert command[1] == "check"


@pytest.mark.parametrize("form", Format)
def test_a_device_that_is_only_slow_makes_the_exit_code_1_in_every_format(run, capsys, form):
    write(run, {"T4": (8, 1.0)}, changes={"GPU-T4-5": {"value": 1.5}})
    assert show_ending(open_folder(run), form) == 1
    assert "Send back or repair 1 of 8 devices" in capsys.readouterr().err
    printed("compare", run, expect=0)


def test_a_warning_leaves_the_exit_code_0(ending):
    assert ending({"T4": (8, 1.0)}, {"GPU-T4-0": {"warnings": ["corrected_ecc"]}})[2] == 0

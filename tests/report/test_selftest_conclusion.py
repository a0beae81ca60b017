"""How `selftest` shows what it found."""

import pickle

import pytest

import fleetmark
from fleetmark.orchestrator.report.exporters import Format
from fleetmark.orchestrator.report.terminal import device_table
from fleetmark.orchestrator.session import child_driver
from fleetmark.orchestrator.session.commands import cluster_work
from tests.support.programs import _call_main


def rows(**verdicts):
    return [
        {"device_id": "GPU-0", "test": test, "verdict": verdict, "detail": ""}
        for test, verdict in verdicts.items()
    ]


@pytest.mark.parametrize(
    ("clock", "heat", "conclusion"),
    [
        ("skipped", "skipped", "The selftest shows nothing, as no test ran: 0 pass, 0 fail, 2 skipped."),
        ("pass", "skipped", "The selftest passed: 1 pass, 0 fail, 1 skipped."),
        ("pass", "fail", "The selftest failed in heat: 1 pass, 1 fail, 0 skipped."),
    ],
)
def test_a_pass_needs_a_test_that_ran_and_none_that_failed(clock, heat, conclusion):
    assert device_table.selftest_conclusion(rows(clock=clock, heat=heat)) == conclusion


def test_the_failed_tests_come_first_and_the_rest_keep_their_order(capsys):
    device_table.selftest_result(rows(memory="skipped", clock="pass", heat="fail")).show(Format.table)
    first_words = [line.split()[0] for line in capsys.readouterr().out.splitlines() if line]
    assert first_words == ["GPU-0", "test", "heat", "memory", "clock", "The"]


@pytest.mark.parametrize(("verdict", "code"), [("pass", 0), ("fail", 1), ("skipped", 1)])
def test_only_a_test_that_ran_and_passed_gives_exit_code_0(monkeypatch, verdict, code):
    result = device_table.selftest_result(rows(clock=verdict, heat="skipped"))
    monkeypatch.setattr(cluster_work, "selftest", lambda *_: result)
    monkeypatch.setattr(child_driver, "call", lambda *_: pickle.loads(pickle.dumps(result)))
    assert _call_main(["selftest"], None).returncode == code
    assert fleetmark.selftest().attrs["exit_code"] == code

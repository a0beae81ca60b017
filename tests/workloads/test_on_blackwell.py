"""spconv_net and requantize in real case processes, on a pretend GPU that spconv was not built for."""

import pytest

from fleetmark.orchestrator.node.hardware.inventory import take_inventory
from fleetmark.orchestrator.node.runner import DeviceRunner, Settings
from fleetmark.orchestrator.node.start_barrier import StartBarrier
from tests.support import runs
from tests.support.pretend import pretend_node

pytestmark = pytest.mark.slow

ADVICE = "has no kernels for compute capability 10.0. Use --set implementation=auto"


@pytest.fixture(scope="module")
def started(tmp_path_factory, nvidia_libraries):
    node = pretend_node(tmp_path_factory.mktemp("node"), nvidia_libraries, ["B200"])
    with pytest.MonkeyPatch.context() as patch:
        node.enter(patch)
        settings = Settings(preload=("fleetmark.orchestrator.node.modes.harness",))
        runner = DeviceRunner(take_inventory({}).gpus[0], settings, {})
        yield node.gpus[0], StartBarrier(runner)
        runner.close()


@pytest.fixture
def run(started):
    """Runs the cases of a suite whose names have all these words, with spconv failing in the given way."""
    gpu, actor = started

    def run(suite, words, settings="", failure=None):
        overrides = ["min_time=0,time_budget=0.03", *settings.split()]
        cases, _ = runs.expand(suite, overrides=overrides, kind="gpu")
        gpu.set(spconv_failure=failure)
        return [
            actor.run(case).measurements[0] for case in cases if all(word in case.label for word in words)
        ]

    return run


def test_the_advice_gives_a_verified_result_that_is_labelled_torch(run):
    rows = run("spconv", ["large"], "implementation=auto", failure="crash")
    assert [(row.status, row.implementation) for row in rows] == [("ok", "torch")] * 4
    assert [(row.dtype, row.tf32) for row in rows] == [("f16", False)] * 2 + [("tf32", True)] * 2
    assert all(row.error > 0 and row.value > 0 for row in rows)


@pytest.mark.parametrize("suite", ["quick", "standard"])
def test_the_buyers_suites_never_enter_spconv(run, suite):
    (row,) = run(suite, ["spconv_net", "forward"], failure="crash")
    assert (row.status, row.implementation) == ("ok", "torch")


def test_the_spconv_suite_tries_spconv(run):
    (row,) = run("spconv", ["large", "f16", "backward"])
    assert (row.status, row.implementation) == ("ok", "spconv")


@pytest.mark.parametrize(
    ("failure", "phase", "status", "words"),
    [
        ("error", "forward", "error", "RuntimeError: can't find suitable algorithm"),
        ("error", "backward", "error", "RuntimeError: can't find suitable algorithm"),
        ("crash", "forward", "crashed", "SIGABRT"),
        pytest.param(
            "hang", "forward", "timeout", "timeout of 4 s", marks=[pytest.mark.slow, pytest.mark.alone]
        ),
    ],
)
def test_however_spconv_fails_the_message_says_why_and_what_to_do(run, failure, phase, status, words):
    (row,) = run("spconv", ["large", "f16", phase], "timeout=4" if failure == "hang" else "", failure)
    assert row.status == status and words in row.message and ADVICE in row.message


def test_requantize_is_one_kernel_that_the_clock_queues_behind_its_gate(run, started):
    (row,) = run("standard", ["requantize"])
    assert (row.status, row.implementation, row.timing, row.error) == ("ok", "cuda", "gated", 0)
    assert row.value == pytest.approx(float((started[0].folder / "kernel_seconds").read_text()))

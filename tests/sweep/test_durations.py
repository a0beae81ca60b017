"""Burn-ins and groups, as a sweep asks for them."""

import pytest

from fleetmark import FleetmarkError, workload
from fleetmark.orchestrator.inputs.sweeps import loader
from fleetmark.orchestrator.inputs.sweeps.expand import Expansion
from tests.support import runs
from tests.support.programs import write_sweep


def cases(sweep=None, workloads=(), duration=None, exhaustive=False):
    return Expansion(loader.load(sweep and str(sweep), workloads, (), duration, exhaustive)).cases("gpu", {})


@pytest.mark.parametrize(
    ("text", "seconds", "shown"),
    [
        ("90", 90, "90s"),
        ("1.5 S", 1.5, "1.5s"),
        ("1h30m", 5400, "90m"),
        ("60 mins", 3600, "1h"),
        ("2 days", 172800, "2d"),
    ],
)
def test_the_suite_lasts_as_long_as_it_is_told(text, seconds, shown):
    burn, memory = cases("burn-in", duration=text)
    assert (burn.limits.duration, burn.limits.retries, memory.limits.duration) == (seconds, 0, None)
    assert burn.label == f"gemm[burn-in={shown},dtype=f16,n=8192]"


@pytest.mark.parametrize(
    "text", ["", "0", "-5", "500ms", "1,5h", "1h30", "nan", "1e9", "31d", "1 month", "1:30"]
)
def test_a_duration_that_is_unclear_or_out_of_range_is_refused(text):
    with pytest.raises(FleetmarkError, match=r"^--duration: duration must be"):
        cases("burn-in", duration=text)


def test_any_workload_can_be_a_burn_in_whose_figures_stand_apart():
    ids = [
        cases(workloads=["gemm:dtype=f16"], duration=text)[0].case_id for text in (None, "1m", "1h", "3600")
    ]
    assert len(set(ids)) == 3 and ids[-1] == cases("burn-in")[0].case_id


def test_groups_and_commands_are_no_burn_ins(tmp_path):
    for sweep in ("network", write_sweep(tmp_path, {"name": "x", "command": ["true"]})):
        with pytest.raises(FleetmarkError, match="can't be a burn-in"):
            cases(sweep, duration="1h")


def test_the_network_suite_has_every_collective_and_every_kind_of_group():
    made = cases("network", exhaustive=True)
    collectives = {"all_reduce", "all_gather", "reduce_scatter", "all_to_all", "send_recv"}
    assert {case.workload for case in made} == collectives
    assert {(case.group, case.limits.pairing) for case in made} == {
        (g, "exhaustive") for g in ("node", "gpu_pairs", "pairs", "pool")
    }
    with pytest.raises(ValueError, match="node, gpu_pairs, pairs, pool"):
        workload(group="rack")


def test_a_workloads_own_parameters_keep_their_names(tmp_path):
    (tmp_path / "own.py").write_text(
        "import fleetmark\n@fleetmark.workload\ndef own(device, duration=1, group=2): ..."
    )
    (case,), _ = runs.expand(workloads=[str(tmp_path / "own.py")], overrides=["duration=5,group=3"])
    assert (case.params, case.limits.duration, case.group) == ({"duration": 5, "group": 3}, None, None)
    with pytest.raises(FleetmarkError, match="use --duration"):
        runs.expand("burn-in", overrides=["duration=5"])

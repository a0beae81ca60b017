"""A new flag or rule needs no other change."""

import inspect
import pkgutil
from importlib import import_module

import numpy as np
import pytest

from fleetmark.orchestrator.analysis.acceptance import rules
from fleetmark.orchestrator.analysis.acceptance.assessment import check
from fleetmark.orchestrator.analysis.acceptance.findings import Finding, Gravity, Numbers, Problem, Verdict
from fleetmark.orchestrator.model.flags import Effect, Flag
from fleetmark.orchestrator.report.data_rows import comparison_of_run
from fleetmark.orchestrator.report.finding_groups import groups_of
from tests.support.fleets import checked, record_of, simulated


@pytest.fixture
def new_flag(monkeypatch):
    """An enum can't gain a member, so one that has no effect gets one."""

    def declare(effect):
        monkeypatch.setattr(Flag.MIG, "effect", effect)
        monkeypatch.setattr(Flag.MIG, "meaning", "has a stalled fan")
        return Flag.MIG.value

    return declare


@pytest.mark.parametrize(("effect", "verdict"), [(Effect.FAILS, "fail"), (Effect.WARNS, "warn")])
def test_a_new_flag_is_judged_and_worded_by_its_declaration(new_flag, effect, verdict):
    flag = new_flag(effect)
    row = checked(simulated(np.ones((3, 1)), warnings={(2, 0): [flag]})).rows[0]
    assert (row["device_id"], row["verdict"], row["cause"]) == ("GPU-T4-2", verdict, flag)
    assert row["findings"] == ["In work0[n=0], it has a stalled fan."]


@pytest.mark.parametrize("effect", [Effect.DISPLACED, Effect.TIMES_THE_HOST, Effect.UNCERTAIN])
def test_a_new_flag_can_keep_an_outlier_from_failing(new_flag, effect):
    run = simulated([[2.0]] + [[1.0]] * 5, warnings={(0, 0): [new_flag(effect)]})
    assert checked(run).counts == {"warn": 1, "pass": 5}
    assert comparison_of_run(run)["devices"].to_pylist() == [5 if effect == Effect.DISPLACED else 6]


@pytest.mark.parametrize(
    "kind", [{}, {"group_scope": "pairs", "group_id": "pair", "group_size": 2, "group_rank": [[0], [1]]}]
)
def test_a_flag_and_a_status_of_a_later_release_are_shown_and_crash_nothing(kind):
    run = simulated(np.ones((2, 2)), warnings={(0, 0): ["from_the_future"]}, status=["ok", "melted"], **kind)
    assert checked(run).counts == {"not_measured": 2}
    flagged, failed = comparison_of_run(run).to_pylist()
    assert (flagged["warnings"], failed["status"]) == (["from_the_future"], "melted")


def test_a_new_rule_reads_any_column_and_its_finding_reaches_the_rows_and_the_groups(monkeypatch):
    def too_hot(fleet):
        figures = fleet.record.extend(fleet.record.figures, ["temperature_c"])
        for row in figures[figures["temperature_c"] > 85].itertuples():
            yield Finding(
                Verdict.WARN,
                Problem(Gravity.HEAT, "Too hot"),
                f"It reached {row.temperature_c:g} °C.",
                device_id=row.device_id,
                numbers=Numbers(row.temperature_c, 85, "°C"),
                remedy="clean its fan.",
            )

    monkeypatch.setattr(rules, "RULES", [*rules.RULES, too_hot])
    run = simulated(np.ones((3, 1)), temperature_c=[[91.0], [60.0], [60.0]])
    hot, cool, _ = checked(run).rows
    assert hot["findings"] == ["It reached 91 °C. Next step: clean its fan."]
    assert (hot["verdict"], hot["measured_value"], hot["required_value"]) == ("warn", 91, 85)
    assert cool["verdict"] == "pass"
    (group,) = groups_of(check(record_of(run)))
    assert (group.cause, group.findings, group.action) == ("Too hot", ["It reached 91 °C."], "clean its fan.")


def test_every_rule_is_listed():
    modules = [import_module(f"{rules.__name__}.{one.name}") for one in pkgutil.iter_modules(rules.__path__)]
    defined = {
        function
        for module in modules
        for name, function in inspect.getmembers(module, inspect.isfunction)
        if not name.startswith("_") and "Finding]" in str(function.__annotations__.get("return"))
        if len(inspect.signature(function).parameters) == 1
    }
    assert defined == set(rules.RULES)

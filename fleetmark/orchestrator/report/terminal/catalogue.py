"""Shows the suites, the workloads and their parameters."""

from collections.abc import Sequence
from typing import Any, TypedDict

from fleetmark.orchestrator.model.identity import show
from fleetmark.orchestrator.report.grid import Grid
from fleetmark.orchestrator.report.result import Result, Tables
from fleetmark.workloads.parameters import Description, Parameter

COLUMNS = ("name", "version", "summary", "parameters")
KINDS = {"int": "whole number", "float": "number", "bool": "true, false", "str": "text", "any": "any"}
SUITE_PURPOSES = {
    "quick": "A first look, in under a minute. The default.",
    "standard": "To choose a pool or accept one. About five minutes.",
    "preflight": "Is the cluster fit to train on now? About a minute.",
    "network": "Collectives within each node, and between nodes.",
    "training": "A training job, on one device up to the whole pool.",
    "burn-in": "An hour at full load, with every result checked.",
    "spconv": "The cases of spconv's published table.",
    "reference": "Five open-source benchmarks, at their original sizes.",
}
# A longer summary would not fit beside its name in 80 columns, so the list gives only its opening.
MAX_SUMMARY_LENGTH = 62


class ParameterFacts(TypedDict):
    """A parameter, as CSV and JSON give it. A required one has no defaults."""

    accepts: str
    default: Sequence[Any]  # the values that a sweep takes on a GPU
    cpu_default: Sequence[Any]


def result(workloads: Sequence[Description], with_parameters: bool) -> Result:
    """Return the result of `workloads`. Its rows always have the parameters."""
    rows = [
        {"name": one.name, "version": one.version, "summary": one.summary, "parameters": _parameters(one)}
        for one in workloads
    ]
    tables = map(_grid, workloads) if with_parameters else _contents(workloads)
    return Result(parts=[tables], rows=rows, columns=COLUMNS)


def _contents(workloads: Sequence[Description]) -> Tables:
    """Yield tables with a line for each suite and each workload."""
    suites = [[[name], [purpose]] for name, purpose in SUITE_PURPOSES.items()]
    yield Grid([["suite"], ["fleetmark run SUITE"]], suites, has_rules=False)
    body = [[[workload.name], [_opening(workload.summary)]] for workload in workloads]
    yield Grid([["workload"], ["fleetmark run --workload NAME"]], body, has_rules=False)
    yield "For a workload's parameters: fleetmark workloads NAME"


def _opening(summary: str) -> str:
    """Cut a long summary at its colon, or else at its first comma."""
    if len(summary) <= MAX_SUMMARY_LENGTH:
        return summary
    return summary.partition(":" if ":" in summary else ",")[0].removesuffix(".") + "."


def _grid(workload: Description) -> Grid:
    header = [["parameter"], ["accepts"], ["default on a GPU"], ["default on a CPU"]]
    body = [
        [[name], [facts["accepts"]], [_values(facts["default"])], [_values(facts["cpu_default"])]]
        for name, facts in _parameters(workload).items()
    ]
    return Grid(header, body, f"{workload.name} (version {workload.version}): {workload.summary}")


def _parameters(workload: Description) -> dict[str, ParameterFacts]:
    return {
        name: ParameterFacts(
            accepts=_accepts(parameter),
            default=workload.axes_on("gpu").get(name, _default(parameter)),
            cpu_default=workload.axes_on("cpu").get(name, _default(parameter)),
        )
        for name, parameter in workload.parameters.items()
    }


def _default(parameter: Parameter) -> list[Any]:
    if parameter.required:
        return []
    if parameter.kind == "file" and not parameter.default:
        return [parameter.file.absent]
    return [parameter.default]


def _accepts(parameter: Parameter) -> str:
    if parameter.choices:
        return _values(parameter.choices) + (", ..." if parameter.pattern else "")
    if parameter.kind != "file":
        return KINDS[parameter.kind]
    accepted = ["a file", *parameter.file.downloads]
    if parameter.optional:
        accepted.append(parameter.file.absent)
    return ", ".join(accepted)


def _values(values: Sequence[Any]) -> str:
    return ", ".join(map(show, values)) or "required"

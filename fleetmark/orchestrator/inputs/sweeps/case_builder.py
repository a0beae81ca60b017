"""Builds one case of a workload, with its id and label, from a sweep's entry."""

from dataclasses import replace
from typing import Any

from fleetmark.orchestrator.inputs.sweeps.entry import Entry
from fleetmark.orchestrator.model import identity
from fleetmark.orchestrator.model.case import Case, ShippedFile
from fleetmark.workloads.parameters import Description, same

HARNESS_MODULE = "fleetmark.orchestrator.node.modes.harness"  # runs every workload, so it is always preloaded
DIGEST_CHARACTERS = 8  # in a label: enough to tell apart two files of one name


def workload_case(
    entry: Entry, workload: Description, source: ShippedFile | None, values: dict[str, Any], kind: str
) -> Case:
    """Build the case of a workload for a kind of device. `values` has one value for each parameter."""
    params: dict[str, Any] = {}
    in_id: dict[str, Any] = {}
    in_label: dict[str, Any] = {}
    inputs: dict[str, ShippedFile | None] = {}
    for name, value in values.items():
        parameter = workload.parameters[name]
        is_default = not parameter.required and same(value, parameter.default)
        if parameter.kind == "file":  # its content counts, and its path does not
            inputs[name] = value
            params[name] = f"sha256:{value.digest}" if value else parameter.file.absent
            in_label[name] = f"{value.name}@{value.digest[:DIGEST_CHARACTERS]}" if value else params[name]
        else:
            params[name] = value
            if not is_default or name in workload.axes:
                in_label[name] = value
        if not is_default:
            in_id[name] = params[name]

    limits = entry.limits(workload.limits_on(kind))
    if workload.is_group:
        refuse_duration(entry, f"{workload.name} spans devices, and")
        limits = replace(limits, node_load="together")
    preload = (HARNESS_MODULE, *workload.preload)
    if kind == "cpu":
        preload += workload.cpu_preload
    burn_in = identity.burn_in(limits.duration)
    return Case(
        case_id=identity.case_id(workload.name, workload.version, in_id | burn_in),
        label=identity.label(workload.name, in_label | burn_in),
        workload=workload.name,
        version=workload.version,
        params=params,
        defaults=frozenset(params.keys() - in_id.keys()),
        limits=limits,
        group=params["group"] if workload.is_group else None,
        inputs=inputs,
        source=source,
        preload=preload,
    )


def refuse_duration(entry: Entry, subject: str) -> None:
    """Refuse to make a burn-in of an entry. `subject` begins the sentence that says so."""
    if duration := entry.settings.get("duration"):
        raise duration.node.error(f"{subject} can't be a burn-in. For a long measurement, set min_time.")

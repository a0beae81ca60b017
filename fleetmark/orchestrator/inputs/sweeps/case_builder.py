"""Builds the case of a workload, and masks the secrets in the ids and labels of a sweep's cases."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from fleetmark.orchestrator.inputs.sweeps.entry import Entry
from fleetmark.orchestrator.model import identity, masking
from fleetmark.orchestrator.model.case import Case, ShippedFile
from fleetmark.orchestrator.model.masking import Secrets
from fleetmark.orchestrator.model.serving import LoadCase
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
        entry.refuse_duration(f"{workload.name} spans devices, and")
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
        group=params["group"] if workload.is_group and params["group"] != "device" else None,
        inputs=inputs,
        source=source,
        preload=preload,
    )


def masked_cases(cases: Sequence[Case], known: Iterable[str]) -> list[Case]:
    """Mask each case's parameters and label, and make its id from those. It still runs the real values."""
    all_secrets = masking.of_cases([(case.workload, case.params) for case in cases], known)
    return [
        _masked(case, secrets) if secrets.stand_ins else case
        for case, secrets in zip(cases, all_secrets, strict=True)
    ]


def _masked(case: Case, secrets: Secrets) -> Case:
    # A file is given by its digest and a group by its name, which are no secrets.
    kept = {name: value for name, value in case.params.items() if name in (*case.inputs, "group")}
    params = secrets.params(case.params) | kept
    in_id = {name: value for name, value in params.items() if name not in case.defaults}
    server = case.server and replace(
        case.server, loads=tuple(_masked_load(case, load, secrets) for load in case.server.loads)
    )
    return replace(
        case,
        case_id=identity.case_id(case.workload, case.version, in_id | identity.burn_in(case.limits.duration)),
        label=secrets.label(case.label, case.params),
        params=params,
        server=server,
        real_params={name: value for name, value in case.params.items() if params[name] != value},
        secrets=secrets,
    )


def _masked_load(case: Case, load: LoadCase, secrets: Secrets) -> LoadCase:
    real = json.loads(load.params)
    params = secrets.params(real)
    return replace(
        load,
        case_id=identity.case_id(case.workload, case.version, params),
        label=secrets.label(load.label, real),
        params=identity.canonical(params),
    )

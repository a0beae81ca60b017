"""Takes the secrets out of the names of a sweep's cases. What the cases run keeps the real values."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import replace

from fleetmark.orchestrator.model import identity, masking
from fleetmark.orchestrator.model.case import Case
from fleetmark.orchestrator.model.masking import Secrets
from fleetmark.orchestrator.model.serving import LoadCase


def masked_cases(cases: Sequence[Case], known: Iterable[str]) -> list[Case]:
    """Mask each case's parameters and label, and make its id from what is left."""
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

"""Gives a case its real parameters, with each `{env:NAME}` read from this node's environment."""

import os
import re
from dataclasses import replace
from typing import Any

from fleetmark.orchestrator.model import identity, masking
from fleetmark.orchestrator.model.case import Case
from fleetmark.orchestrator.model.placeholders import VARIABLE
from fleetmark.workloads.api import CannotRun


def mask_secrets_of(case: Case) -> None:
    """Have this process mask the case's secrets in all output, and the variables that the case names."""
    names = VARIABLE.findall(identity.canonical(case.params | case.real_params))
    literal = (value for value in case.secrets.values if not VARIABLE.fullmatch(value))
    masking.remember([*literal, *filter(None, map(os.environ.get, names))])


def filled_in(case: Case) -> Case:
    """Return the case with its variables' values in all that it runs. Its `params` stay masked."""
    command, server = case.command, case.server
    return replace(
        case,
        real_params=_filled(case.params | case.real_params) if case.needs_torch else case.real_params,
        command=command and replace(command, argv=_filled(command.argv)),
        server=server and replace(server, argv=_filled(server.argv), request=_filled(server.request)),
    )


def _filled(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _filled(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(map(_filled, value))
    return VARIABLE.sub(_read, value) if isinstance(value, str) else value


def _read(reference: re.Match[str]) -> str:
    if value := os.environ.get(reference[1]):
        return value
    raise CannotRun(
        f"The variable {reference[1]} is not set on this node. Set it for `ray start`, or in --runtime-env."
    )

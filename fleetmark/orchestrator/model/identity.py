"""How a case is identified and labelled. Stored results depend on `case_id` never changing."""

import hashlib
import json
import re
from collections.abc import Iterable, Mapping
from typing import Any

from fleetmark.orchestrator.model import units

# As in `all_reduce[group=node,kib=4]`, or in a command's `all_reduce/gpus:8/kib:4`.
MESSAGE_SIZE = re.compile(r"\b(kib|bytes)[=:](\d+)")


def canonical(value: Any) -> str:
    """Write a value as JSON that is the same text for equal values."""
    return json.dumps(value, sort_keys=True, separators=(",", ":"), ensure_ascii=False, allow_nan=False)


def case_id(workload: str, version: int, params: Mapping[str, Any]) -> str:
    """Compute a case's id. Leave out parameters at their defaults, so that adding one changes no id."""
    return _short_hash([workload, version, params])


def group_id(device_ids: Iterable[str]) -> str:
    """Compute the id of a group of devices, whatever their order."""
    return _short_hash(sorted(device_ids))


def _short_hash(value: Any) -> str:
    return hashlib.sha256(canonical(value).encode(errors="surrogateescape")).hexdigest()[:16]


def burn_in(seconds: float | None) -> dict[str, str]:
    """Return the parameter that makes each length of burn-in a separate case, or none for other cases.

    Its name has a hyphen, so no workload's parameter can clash with it.
    """
    if seconds is None:
        return {}
    return {"burn-in": units.exact_duration(seconds)}


def label(workload: str, params: Mapping[str, Any]) -> str:
    """Write a case's readable name, such as gemm[dtype=f16,n=8192]."""
    shown = ",".join(f"{name}={show(value)}" for name, value in sorted(params.items()))
    return f"{workload}[{shown}]" if shown else workload


def without_message_size(label: str) -> str:
    """Return what the labels of one collective's message sizes have in common."""
    return MESSAGE_SIZE.sub("", label).replace(",", "")


def show(value: Any) -> str:
    """Write a parameter's value as it appears in a label."""
    return value if isinstance(value, str) else canonical(value)

"""How a case is identified and named. Stored results depend on `case_id` never changing."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any


def canonical(value: Any) -> str:
    return json.dumps(value, sort_keys=True, separators=(",", ":"), ensure_ascii=False, allow_nan=False)


def case_id(workload: str, version: int, params: Mapping[str, Any]) -> str:
    """`params` leaves out those at their defaults, so that adding a parameter changes no id."""
    return hashlib.sha256(
        canonical([workload, version, params]).encode(errors="surrogateescape")
    ).hexdigest()[:16]


def label(workload: str, params: Mapping[str, Any]) -> str:
    shown = ",".join(f"{name}={show(value)}" for name, value in sorted(params.items()))
    return f"{workload}[{shown}]" if shown else workload


def show(value: Any) -> str:
    return value if isinstance(value, str) else canonical(value)

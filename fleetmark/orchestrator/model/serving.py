"""What a `serve:` entry runs: one server, and the loads that it is put under."""

from dataclasses import dataclass, field
from typing import Any

IMPLEMENTATION = "serve"  # of every row that a server gave
# How a load is measured, stored as `implementation_version`. Rows of different versions are never compared.
# Version 1 sent equal requests in bursts, and 2 measures the steady state.
METHOD_VERSION = 2
UNIT = "tokens/s"
# Beyond this share of failed requests, the others no longer show what the server does under the load.
MAX_FAILED_SHARE = 0.05


@dataclass(frozen=True, kw_only=True)
class Load:
    """How many requests are in flight at once, and the mean lengths of their prompts and replies."""

    concurrency: int
    prompt_tokens: int
    output_tokens: int


@dataclass(frozen=True, kw_only=True)
class LoadCase:
    """One load of a server, with the names of its row. They do not depend on the entry's other loads."""

    load: Load
    case_id: str
    label: str
    params: str  # canonical JSON


@dataclass(frozen=True, kw_only=True)
class Server:
    """An OpenAI-compatible server to start, and the loads to measure on it in this order."""

    argv: tuple[str, ...]  # `{port}`, `{host}` and `{devices}` are filled in on the node
    loads: tuple[LoadCase, ...]
    cwd: str | None = None
    request: dict[str, Any] = field(default_factory=dict)  # the user's fields of each request's body
    stall_timeout: float = 300.0  # seconds without a token, after which the server counts as hung

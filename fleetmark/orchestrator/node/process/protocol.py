"""What the actor, the server and a case process say to each other."""

import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from typing import Any

from fleetmark.orchestrator.records import Case, DeviceInfo

KEEPER_MARK = "fleetmark-case-keeper"  # on the command line of the keeper, and so of its forks


def python_command(function: Callable[..., object], *arguments: object) -> list[str]:
    """Calls the function in a new Python that finds the same modules as this one."""
    name = function.__name__
    call = f"from {function.__module__} import {name}; {name}(*{arguments!r})"
    return [sys.executable, "-c", f"import sys; sys.path[:] = {list(map(str, sys.path))!r}; {call}"]


@dataclass(frozen=True, kw_only=True)
class Job:
    """Measure a case, or with no case, describe the workloads in the one file."""

    device: DeviceInfo | None = None
    case: Case | None = None
    threads: int = 1
    paths: dict[str, str] = field(default_factory=dict)  # by digest, where the shipped files lie
    source_folder: str | None = None


class Reporter:
    """The case process's line to the actor. Separate from stdout, which belongs to the workload."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def tell(self, event: str, value: Any = None) -> None:
        self._connection.send((event, value))

    def mark(self, event: str) -> None:
        """Returns once the actor has taken its readings, so that they bracket the samples exactly."""
        self.tell(event)
        self._connection.recv_bytes()

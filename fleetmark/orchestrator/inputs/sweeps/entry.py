"""A validated entry of a sweep, and the limits that its cases run under.

`submit` pickles these for a cluster that may have another pydantic, so they hold no pydantic model.
"""

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fleetmark.orchestrator.inputs.yaml_nodes import YamlNode
from fleetmark.orchestrator.model.case import Command, Limits
from fleetmark.orchestrator.model.serving import Server

# Warm-up may add half a budget to the sampling, and building and verifying come on top.
TIMEOUT_IN_BUDGETS = 3


@dataclass(frozen=True)
class Setting:
    """A setting's validated value, and the node that it came from."""

    value: Any
    node: YamlNode


@dataclass(frozen=True, kw_only=True)
class Entry:
    """One item under `workloads:`, with the settings of the sweep and the command line merged in."""

    node: YamlNode
    folder: Path  # what its paths are relative to
    settings: dict[str, Setting]  # the fields of Limits that the user gave
    name: YamlNode | None
    file: YamlNode | None
    params: dict[str, YamlNode]
    device: str | None  # the only kind of device that it is for
    command: Command | None  # before its parameters are filled in
    items: YamlNode | None  # of the command
    version: int  # of the command or the server
    server: Server | None = None  # before its parameters are filled in, and with no loads yet
    group: str | None = None  # `node`, where the command or the server gets all of a node's devices

    def limits(self, workload_defaults: Mapping[str, float]) -> Limits:
        """Work out the limits: the user's settings, then the workload's defaults, then the general ones."""
        values = {key: setting.value for key, setting in self.settings.items()}
        defaults = Limits()
        min_time = values.get("min_time", defaults.min_time)
        values.setdefault("threads", _threads_from_environment() or workload_defaults.get("threads"))
        values.setdefault(
            "time_budget", max(workload_defaults.get("time_budget", defaults.time_budget), min_time)
        )
        values.setdefault("timeout", max(defaults.timeout, TIMEOUT_IN_BUDGETS * values["time_budget"]))
        if "duration" in values:
            values.setdefault("retries", 0)  # one more try may take a day
        if self.group:
            values["node_load"] = "together"
        return Limits(**values)

    def refuse_duration(self, subject: str) -> None:
        """Refuse to make a burn-in of this entry. `subject` begins the sentence that says so."""
        if duration := self.settings.get("duration"):
            raise duration.node.error(f"{subject} can't be a burn-in. For a long measurement, set min_time.")

    def check_min_time(self) -> None:
        """Refuse a `min_time` that does not fit in the time budget or the timeout."""
        limits = self.limits({})
        for key, seconds in (("time_budget", limits.time_budget), ("timeout", limits.timeout)):
            if limits.min_time > seconds:
                raise self.settings["min_time"].node.error(
                    f"min_time ({limits.min_time:g} s) is more than {key} ({seconds:g} s)."
                )


def _threads_from_environment() -> int | None:
    """Return the user's OMP_NUM_THREADS. Ray sets it too, so in a job only the job's variables count."""
    variables: Mapping[str, str] = os.environ
    if job := os.environ.get("RAY_JOB_CONFIG_JSON_ENV_VAR"):
        runtime_env = json.loads(job).get("runtime_env") or {}
        variables = runtime_env.get("env_vars") or {}
    threads = str(variables.get("OMP_NUM_THREADS", ""))
    if threads.isdecimal() and int(threads) > 0:
        return int(threads)
    return None

"""Builds the cases of a `command:` or a `serve:` entry, with its parameters filled into the arguments.

A server's case is one start of it, with all its loads.
"""

import itertools
import json
import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import asdict, replace
from typing import Any

from fleetmark.orchestrator.inputs.sweeps.entry import TIMEOUT_IN_BUDGETS, Entry
from fleetmark.orchestrator.inputs.sweeps.parameter_values import infer, parameter_value
from fleetmark.orchestrator.inputs.yaml_nodes import YamlNode, match_name
from fleetmark.orchestrator.model import identity
from fleetmark.orchestrator.model.case import Case, Command, Limits
from fleetmark.orchestrator.model.errors import suggest
from fleetmark.orchestrator.model.placeholders import fill, names_in
from fleetmark.orchestrator.model.serving import Load, LoadCase
from fleetmark.workloads.parameters import Parameter

PARAMETER_NAME = re.compile(r"[^\W\d][\w-]*")
# A case's `params` hold these beside the user's parameters.
RESERVED_FOR_COMMANDS = (
    "benchmark",
    "command",
    "higher_is_better",
    "parser",
    "regex",
    "unit",
    "json-key",
    "item-count",
)
DEFAULT_LOADS = {"concurrency": ["1", "8", "32"], "prompt_tokens": ["1024"], "output_tokens": ["256"]}
MAX_LOAD = {"concurrency": 10_000, "prompt_tokens": 10_000_000, "output_tokens": 1_000_000}
NODE_PLACEHOLDERS = ("port", "host", "devices")  # filled in where the server starts
RESERVED_FOR_SERVERS = (*NODE_PLACEHOLDERS, "serve", "request", "group")
# Without these as Fleetmark writes them, a reply could be neither timed nor checked.
FIXED_REQUEST_FIELDS = ("stream", "max_tokens", "prompt", "messages", "n")
SECONDS_PER_LOAD = 20.0
# The default timeout allows for downloading and compiling a model, and for rounds that outlast the budget.
START_SECONDS = 1200.0
MIN_TIMEOUT_PER_LOAD = 300.0


def command_axes(entry: Entry, overrides: Mapping[str, YamlNode]) -> dict[str, list[str]]:
    """Return each parameter's values as they were written. Those of `--set` replace the entry's."""
    assert entry.command
    words = (*entry.command.argv, str(entry.items.value) if entry.items else "")
    used = names_in(words)
    for name, node in entry.params.items():
        if name in RESERVED_FOR_COMMANDS or not PARAMETER_NAME.fullmatch(name):
            raise node.key_error(f"a command's parameter can't be named '{name}'.")
        if name not in used:
            raise node.key_error(f"the command does not use '{name}'. Write \"{{{name}}}\" where it belongs.")
    nodes = dict(entry.params)
    for key, node in overrides.items():
        if overridden := match_name(key, entry.params):
            nodes[overridden] = node
    return {name: _texts_of(name, node) for name, node in nodes.items()}


def command_cases(entry: Entry, axes: Mapping[str, list[str]]) -> Iterator[Case]:
    """Yield a case for each combination of the parameters' values."""
    entry.refuse_duration("a `command:`")
    for combination in itertools.product(*axes.values()):
        yield _command_case(entry, dict(zip(axes, combination, strict=True)))


def _texts_of(name: str, node: YamlNode) -> list[str]:
    """Return the values of a parameter that is filled into a program's arguments."""
    texts = []
    for item in node.as_filled_list(name):
        if not isinstance(item.value, str) or "\0" in item.value:
            raise item.error(f"each value of {name} must be text or a number.")
        if not item.value and not item.is_quoted:
            raise item.error(f"{name} needs a value.")
        texts.append(item.value)
    return texts


def _command_case(entry: Entry, texts: dict[str, str]) -> Case:
    assert entry.command and entry.name
    name = entry.name.text("name")
    values = {key: _stored_value(text) for key, text in texts.items()}
    if entry.group:
        values["group"] = entry.group
    command = replace(
        entry.command,
        argv=tuple(fill(word, texts) for word in entry.command.argv),
        parameter_names=tuple(values),
        item_count=_item_count(entry.items, texts) if entry.items else None,
    )
    params = values | _what_is_measured(command)
    return Case(
        case_id=identity.case_id(name, entry.version, params),
        label=identity.label(name, values),
        workload=name,
        version=entry.version,
        params=params,
        limits=entry.limits({}),
        command=command,
        group=entry.group,
    )


def _what_is_measured(command: Command) -> dict[str, Any]:
    """Return the part of a command that identifies its case. `fail` and metrics don't change the value."""
    params: dict[str, Any] = {
        "parser": command.parser,
        "regex": command.regex,
        "unit": command.unit,
        "higher_is_better": command.higher_is_better,
        "command": list(command.argv),
    }
    # Only where they are given, so that the ids of other commands stay.
    optional = {"json-key": command.json_key, "item-count": command.item_count}
    return params | {key: value for key, value in optional.items() if value is not None}


def _stored_value(text: str) -> Any:
    """Store a number as a number, unless it would then read differently, as the version 1.10 would."""
    value = infer(YamlNode(text, ""))
    return value if identity.show(value) == text else text


def _item_count(node: YamlNode, texts: Mapping[str, str]) -> float:
    """Read `items`, which is a number, a parameter, or a product such as `{batch} * 128`."""
    text = fill(node.text("items"), texts)
    try:
        count = math.prod(float(factor) for factor in text.split("*"))
    except ValueError:
        count = math.nan
    if not 0 < count < math.inf:
        raise node.error(f"items must be a number above 0, or a product of such numbers, not '{text}'.")
    return count


def serve_axes(entry: Entry, overrides: Mapping[str, YamlNode]) -> dict[str, list[str]]:
    """Return each parameter's values: those of the loads, and any that are filled into the arguments."""
    assert entry.server
    used = names_in(entry.server.argv)
    if "port" not in used:
        raise entry.node.error('the server must be told its port. Add "{port}", as in [--port, "{port}"].')
    if of_loads := sorted(used & DEFAULT_LOADS.keys()):
        raise entry.node.error(f"the server starts once for all loads, so it can't use {{{of_loads[0]}}}.")
    nodes: dict[str, YamlNode] = {}
    for key, node in entry.params.items():
        name = match_name(key, DEFAULT_LOADS) or key
        if name in RESERVED_FOR_SERVERS:
            raise node.key_error(f"a server's parameter can't be named '{name}'.")
        if name not in used and name not in DEFAULT_LOADS:
            known = suggest(key, [*DEFAULT_LOADS, *used.difference(NODE_PLACEHOLDERS)])
            raise node.key_error(f"unknown parameter '{key}', which `serve:` does not use. {known}")
        if name in nodes:
            raise node.key_error(f"'{name}' is given twice.")
        nodes[name] = node
    for key, node in overrides.items():
        if overridden := match_name(key, {*DEFAULT_LOADS, *nodes}):
            nodes[overridden] = node
    return DEFAULT_LOADS | {
        name: _load_texts(name, node) if name in DEFAULT_LOADS else _texts_of(name, node)
        for name, node in nodes.items()
    }


def serve_cases(entry: Entry, axes: Mapping[str, list[str]]) -> Iterator[Case]:
    """Yield a case for each command line that the parameters make."""
    entry.refuse_duration("a `serve:`")
    loads = {
        Load(concurrency=int(concurrency), prompt_tokens=int(prompt), output_tokens=int(output))
        for concurrency, prompt, output in itertools.product(*(axes[name] for name in DEFAULT_LOADS))
    }
    others = {name: texts for name, texts in axes.items() if name not in DEFAULT_LOADS}
    for combination in itertools.product(*others.values()):
        yield _server_case(
            entry, dict(zip(others, combination, strict=True)), sorted(loads, key=_tokens_in_flight)
        )


def request_fields(nodes: Mapping[str, YamlNode]) -> dict[str, Any]:
    """Convert an entry's `request:` to the JSON values of a request's body."""
    for name, node in nodes.items():
        if name in FIXED_REQUEST_FIELDS:
            raise node.key_error(f"'{name}' is set by Fleetmark in every request.")
    return {name: _json_value(node) for name, node in nodes.items()}


def _json_value(node: YamlNode) -> Any:
    if isinstance(node.value, dict):
        return {name: _json_value(child) for name, child in node.value.items()}
    if isinstance(node.value, list):
        return [_json_value(child) for child in node.value]
    if node.is_null:
        return None
    if node.is_quoted:
        return node.value
    try:
        return json.loads(identity.canonical(json.loads(node.value.lower())))  # refuses 1e999
    except ValueError:
        return node.value


def _load_texts(name: str, node: YamlNode) -> list[str]:
    texts = []
    for item in node.as_filled_list(name):
        value = parameter_value(item, Parameter(name=name, kind="int", required=True))
        if not 1 <= value <= MAX_LOAD[name]:
            raise item.error(f"{name} must be from 1 to {MAX_LOAD[name]:,}, not {value}.")
        texts.append(str(value))
    return texts


def _tokens_in_flight(load: Load) -> tuple[int, int, int]:
    """Order the loads lightest first, so that a server that runs out of memory costs the fewest rows."""
    return load.concurrency * (load.prompt_tokens + load.output_tokens), load.concurrency, load.prompt_tokens


def _server_case(entry: Entry, texts: dict[str, str], loads: list[Load]) -> Case:
    assert entry.server and entry.name
    name = entry.name.text("name")
    argv = tuple(fill(word, texts) for word in entry.server.argv)
    shown = {key: _stored_value(text) for key, text in texts.items()}
    if entry.group:
        shown["group"] = entry.group
    shared = shown | {"serve": list(argv)}
    if entry.server.request:
        shared["request"] = entry.server.request
    load_cases = tuple(
        LoadCase(
            load=load,
            case_id=identity.case_id(name, entry.version, shared | asdict(load)),
            label=identity.label(name, shown | asdict(load)),
            params=identity.canonical(shared | asdict(load)),
        )
        for load in loads
    )
    lists = {key: sorted({getattr(load, key) for load in loads}) for key in DEFAULT_LOADS}
    return Case(
        case_id=identity.case_id(name, entry.version, shared | lists),
        label=identity.label(name, shown),
        workload=name,
        version=entry.version,
        params=shared | lists,
        limits=_server_limits(entry, len(loads)),
        server=replace(entry.server, argv=argv, loads=load_cases),
        group=entry.group,
    )


def _server_limits(entry: Entry, loads: int) -> Limits:
    limits = entry.limits({"time_budget": SECONDS_PER_LOAD})
    if "timeout" in entry.settings:
        return limits
    per_load = max(MIN_TIMEOUT_PER_LOAD, TIMEOUT_IN_BUDGETS * limits.time_budget)
    return replace(limits, timeout=START_SECONDS + loads * per_load)

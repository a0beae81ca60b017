"""The keys of a sweep file, as pydantic models. docs/sweeps.md says what each means.

Workloads' parameters are not here: they are checked against each workload when the sweep is expanded.
"""

import re
from dataclasses import replace
from typing import Annotated, Literal, get_args

from pydantic import AfterValidator, BeforeValidator, Field, field_validator, model_validator

from fleetmark.orchestrator.inputs.sweeps.durations import parse_duration
from fleetmark.orchestrator.inputs.sweeps.validation import (
    Boolean,
    Integer,
    NodeMapping,
    Number,
    Section,
    Text,
    any_case,
)
from fleetmark.orchestrator.inputs.yaml_nodes import YamlNode, match_name
from fleetmark.orchestrator.model import units
from fleetmark.orchestrator.model.case import Parser, value_group
from fleetmark.orchestrator.model.device import Kind
from fleetmark.orchestrator.model.errors import suggest
from fleetmark.orchestrator.model.placeholders import names_in
from fleetmark.orchestrator.model.serving import Server

NamedParser = Literal["google-benchmark", "nccl-tests", "wall-time"]
# The keys that describe figures which the user locates.
FIGURE_KEYS = ("unit", "higher_is_better", "metrics")
# A rate of these counts no items: bytes, bits and arithmetic, with any prefix.
NOT_ITEMS = re.compile(r"([kmgtp]i?)?\s*(b|bytes?|bits?|flops?|ops?)|[kmgtp]i?|1|")
MIN_SECONDS = 0.001  # a budget or timeout of 0 would leave no time to measure
MIN_LOST_SECONDS = 1  # a healthy actor needs time to answer a ping
# The keys of an entry that only a command, only a server, or only either of them may have.
PROGRAM_KEYS = {
    "parse": ("command",),
    "repeat": ("command",),
    "request": ("serve",),
    "stall_timeout": ("serve",),
    "version": ("command", "serve"),
    "group": ("command", "serve"),
}

NodeLoad = Literal["together", "alone"]
ProgramGroup = Literal["node"]
Pairing = Literal["adaptive", "exhaustive"]


def _compile(regex: str) -> re.Pattern[str]:
    try:
        return re.compile(regex, re.MULTILINE)
    except (re.error, RecursionError, OverflowError) as error:
        raise ValueError(f"the regex is not valid: {error}.") from error


def _check_regex(regex: str) -> str:
    pattern = _compile(regex)
    if value_group(pattern) is None:
        raise ValueError(
            f"the regex needs exactly one (group), around the number; it has {pattern.groups}. "
            "Any further group needs a name, as in (?P<latency_ms>...), or none, as in (?:...)."
        )
    return regex


def _check_fail(regex: str) -> str:
    if _compile(regex).search(""):
        raise ValueError(f"fail is a regex, and '{regex}' matches even an empty output.")
    return regex


class ParseSpec(Section):
    """How to find a command's figures in its output, and how to tell that it failed."""

    title = "parse"

    format: Annotated[NamedParser, any_case(NamedParser)] = "wall-time"
    regex: Annotated[Text, AfterValidator(_check_regex)] | None = None
    json_key: Text | None = Field(None, alias="json")  # pydantic's models have a method of that name
    metrics: NodeMapping = Field(default_factory=dict)
    unit: Text = "s"
    higher_is_better: Boolean | None = None  # never None once validated
    fail: Annotated[Text, AfterValidator(_check_fail)] | None = None
    items: Text | None = None  # read once the parameters are filled in
    item_name: Text | None = None

    @property
    def parser(self) -> Parser:
        if self.regex:
            return "regex"
        return "json" if self.json_key else self.format

    @classmethod
    def as_mapping(cls, node: YamlNode) -> dict[str, YamlNode]:
        """Take `parse: nccl-tests` as short for `parse: {format: nccl-tests}`."""
        if not isinstance(node.value, str):
            return super().as_mapping(node)
        names = get_args(NamedParser)
        if match_name(node.value, names) is None:
            hint = suggest(node.value, names)
            raise node.error(f"unknown parser '{node.value}'. {hint} Or write {{regex: ..., unit: ...}}.")
        return {"format": node}

    @model_validator(mode="after")
    def _check_keys_agree(self) -> "ParseSpec":
        given = [key for key in ("format", "regex", "json") if key in self.nodes]
        if len(given) > 1:
            raise self.nodes[given[1]].key_error(f"'{given[1]}' can't be combined with '{given[0]}'.")
        if self.regex or self.json_key:
            if "unit" not in self.nodes:
                raise self.node.error("parse needs 'unit'.")
            return self
        for key in FIGURE_KEYS:
            if key in self.nodes:
                raise self.nodes[key].key_error(f"'{key}' needs a `regex:` or a `json:`.")
        return self

    @model_validator(mode="after")
    def _check_metrics(self) -> "ParseSpec":
        for name, node in self.metrics.items():
            text = node.text(name)
            if not self.regex:
                continue
            try:
                groups = _compile(text).groups
            except ValueError as error:
                raise node.error(str(error)) from error
            if groups != 1:
                raise node.error(f"{name}'s regex needs exactly one (group); it has {groups}.")
            if name in _compile(self.regex).groupindex:
                raise node.key_error(f"'{name}' is also a group of the regex.")
        return self

    @model_validator(mode="after")
    def _name_items(self) -> "ParseSpec":
        """Check `items` and `item_name`. A rate such as tokens/s names its items itself."""
        base_unit = units.base(self.unit).unit
        if self.items:
            if base_unit != "s" or self.format != "wall-time":
                raise self.nodes["items"].key_error(
                    "'items' is the work done in one timed call, so it needs wall time or a unit such as ms. "
                    "For a rate, a unit such as tokens/s is enough."
                )
            self.item_name = self.item_name or "items"
        elif not base_unit.endswith("/s"):
            if self.item_name:
                raise self.nodes["item_name"].key_error(
                    "'item_name' needs 'items', or a unit such as tokens/s."
                )
        elif not self.item_name and not NOT_ITEMS.fullmatch(counted := base_unit.removesuffix("/s")):
            self.item_name = counted
        return self

    @model_validator(mode="after")
    def _infer_direction(self) -> "ParseSpec":
        if self.higher_is_better is None:
            self.higher_is_better = units.is_higher_better(self.unit)
        if self.higher_is_better is None:
            raise self.node.error(
                f"say whether more {self.unit} is better, with higher_is_better: true or false."
            )
        return self


class LimitSettings(Section):
    """The settings that may stand at the top of a sweep or in an entry. Each is a field of `Limits`."""

    time_budget: Annotated[Number, Field(ge=MIN_SECONDS)] | None = None
    min_time: Annotated[Number, Field(ge=0)] | None = None
    timeout: Annotated[Number, Field(ge=MIN_SECONDS)] | None = None
    retries: Annotated[Integer, Field(ge=0)] | None = None
    threads: Annotated[Integer, Field(ge=1)] | None = None
    node_load: Annotated[NodeLoad, any_case(NodeLoad)] | None = None
    duration: Annotated[float, BeforeValidator(parse_duration)] | None = None
    pairing: Annotated[Pairing, any_case(Pairing)] | None = None


class SweepSettings(LimitSettings):
    """The settings of a whole sweep, from its file or the command line. It adds the fields of `Waits`."""

    title = "the settings"

    busy_wait: Annotated[Number, Field(ge=0)] | None = None
    reserve_timeout: Annotated[Number, Field(ge=0)] | None = None
    lost_timeout: Annotated[Number, Field(ge=MIN_LOST_SECONDS)] | None = None


def _command_words(node: YamlNode) -> list[str]:
    return _words(node, "command must be a list such as [nvbandwidth, -t, '0']")


def _server_words(node: YamlNode) -> list[str]:
    return _words(node, 'serve must be a list such as [vllm, serve, MODEL, --port, "{port}"]')


def _words(node: YamlNode, expected: str) -> list[str]:
    if not isinstance(node.value, list) or not node.value:
        raise ValueError(f"{expected}; it runs without a shell.")
    words = []
    for word in node.value:
        if not isinstance(word.value, str) or "\0" in word.value:
            raise word.error("each word of a command must be text; put it in quotes.")
        words.append(word.value)
    return words


class EntrySpec(LimitSettings):
    """One item under `workloads:`. It names a built-in workload, a file of them, a command or a server."""

    title = "a workload entry"

    name: Text | None = None
    device: Annotated[Kind, any_case(Kind)] | None = None

    file: Text | None = None
    params: NodeMapping = Field(default_factory=dict)

    command: Annotated[tuple[str, ...], BeforeValidator(_command_words)] | None = None
    parse: ParseSpec | None = None
    repeat: Annotated[Integer, Field(ge=1)] = 1

    serve: Annotated[tuple[str, ...], BeforeValidator(_server_words)] | None = None
    request: NodeMapping = Field(default_factory=dict)
    stall_timeout: Annotated[Number, Field(ge=MIN_SECONDS)] = Server.stall_timeout

    version: Annotated[Integer, Field(ge=0)] = 1
    group: Annotated[ProgramGroup, any_case(ProgramGroup)] | None = None

    @classmethod
    def as_mapping(cls, node: YamlNode) -> dict[str, YamlNode]:
        """Take `- gemm` as short for `- name: gemm`."""
        if isinstance(node.value, str):
            return {"name": node}
        return _with_group_lifted(super().as_mapping(node))

    @model_validator(mode="after")
    def _check_keys_agree(self) -> "EntrySpec":
        program = next((key for key in ("command", "serve") if key in self.nodes), None)
        for key, node in self.nodes.items():
            if program and key in ("file", "serve") and key != program:
                raise node.key_error(f"'{key}' can't be combined with a `{program}:`.")
            if key in PROGRAM_KEYS and program not in PROGRAM_KEYS[key]:
                needed = " or ".join(f"a `{name}:`" for name in PROGRAM_KEYS[key])
                hint = " Put a workload's group under `params`." if key == "group" else ""
                raise node.key_error(f"'{key}' needs {needed}.{hint}")
        if self.group and "group" in self.params:
            raise self.params["group"].key_error("'group' is given twice.")
        if program and not self.name:
            raise self.node.error("a workload entry needs a `name:`.")
        if not self.name and not self.file:
            raise self.node.error("a workload entry needs a `name:` or a `file:`.")
        return self


def _with_group_lifted(nodes: dict[str, YamlNode]) -> dict[str, YamlNode]:
    """Take a program's `params: {group: node}`, which is how a collective has it, as `group: node`."""
    program, params = nodes.get("command") or nodes.get("serve"), nodes.get("params")
    if not program or not params or not isinstance(params.value, dict) or "group" in nodes:
        return nodes
    if "group" not in params.value or "group" in names_in(str(word.value) for word in program.as_list()):
        return nodes
    others = dict(params.value)
    return nodes | {"group": others.pop("group"), "params": replace(params, value=others)}


class SweepSpec(SweepSettings):
    """A whole sweep file."""

    title = "the sweep"

    name: Text | None = None
    workloads: tuple[EntrySpec, ...] = ()

    @field_validator("workloads", mode="before")
    @classmethod
    def _list_entries(cls, node: YamlNode) -> list[YamlNode]:
        if node.is_null or not node.value:
            return []
        return node.as_list()

    @model_validator(mode="after")
    def _check_has_workloads(self) -> "SweepSpec":
        if not self.workloads:
            raise self.node.error("the sweep lists no workloads. Add a list under `workloads:`.")
        return self

"""A workload's signature as plain data, so that a driver without torch can check a sweep."""

import enum
import inspect
import math
import re
import types
import typing
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal

from fleetmark.workloads.api import GROUPS, NODES, Workload


@dataclass(frozen=True)
class AtLeast:
    """Annotates a number with its smallest value."""

    minimum: float


@dataclass(frozen=True)
class InputFile:
    """Annotates a `Path` with what a sweep may write in place of one."""

    absent: str = "none"
    downloads: Mapping[str, tuple[str, str]] = field(default_factory=dict)  # word: (URL, SHA-256)
    reader: str | None = None  # "module:function"; raises ValueError on a bad file


@dataclass(frozen=True)
class Parameter:
    name: str
    kind: Literal["int", "float", "bool", "str", "file", "any"]
    required: bool
    default: Any = None
    optional: bool = False
    choices: tuple[Any, ...] = ()
    pattern: re.Pattern[str] | None = None  # for further choices, of which `choices` has an example
    minimum: float | None = None
    file: InputFile = field(default_factory=InputFile)


@dataclass(frozen=True)
class Description:
    name: str
    version: int
    summary: str
    parameters: dict[str, Parameter]
    axes: dict[str, list[Any]]
    cpu_axes: dict[str, list[Any]]
    preload: tuple[str, ...]
    cpu_preload: tuple[str, ...]
    limits: dict[str, float]
    is_group: bool = False

    def limits_on(self, kind: str) -> dict[str, float]:
        return {key: value for key, value in self.limits.items() if kind == "cpu" or key != "time_budget"}

    def axes_on(self, kind: str) -> dict[str, list[Any]]:
        return self.axes | self.cpu_axes if kind == "cpu" else self.axes


def plain(value: Any) -> Any:
    """A value as JSON can hold it. Objects such as `torch.float16` go by their names."""
    if isinstance(value, enum.Enum):
        return value.name
    if hasattr(value, "tolist") and not isinstance(value, type):
        return plain(value.tolist())
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    return getattr(value, "__name__", None) or str(value)


def describe(workload: Workload) -> Description:
    declared = _declared(workload)
    for name in (*workload.axes, *workload.cpu_axes):
        if name not in declared:
            raise TypeError(f"{workload.name} has an axis '{name}' but no parameter of that name")
    scope = {"group": _group(workload)} if workload.groups else {}
    scopes = {"group": workload.groups} if workload.groups else {}
    return Description(
        name=workload.name,
        version=workload.version,
        summary=(inspect.getdoc(workload.build) or "").partition("\n")[0],
        parameters={name: _parameter(workload, item) for name, item in declared.items()} | scope,
        axes={name: plain(_values(values)) for name, values in {**workload.axes, **scopes}.items()},
        cpu_axes={name: plain(_values(values)) for name, values in workload.cpu_axes.items()},
        preload=workload.preload,
        cpu_preload=workload.cpu_preload,
        limits=dict(workload.limits),
        is_group=bool(workload.groups),
    )


def arguments(workload: Workload, params: Mapping[str, Any]) -> dict[str, Any]:
    """Undo `plain`: a value that the workload declared is passed as the object it declared."""
    declared = _declared(workload)
    return {
        name: next((known for known in _known(workload, declared[name]) if same(plain(known), value)), value)
        for name, value in params.items()
        if name in declared  # a group workload need not ask for its `group`
    }


def same(a: Any, b: Any) -> bool:
    """Equality in which True is not 1."""
    return bool(a == b) and isinstance(a, bool) == isinstance(b, bool)


def _declared(workload: Workload) -> dict[str, inspect.Parameter]:
    try:
        signature = inspect.signature(workload.build, eval_str=True)
    except NameError:  # an annotation imported for type checkers only
        signature = inspect.signature(workload.build)
    named = [p for p in signature.parameters.values() if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    if not named:
        raise TypeError(f"{workload.name} must take the device as its first argument")
    return {item.name: item for item in named[1:]}


def _group(workload: Workload) -> Parameter:
    """A workload runs on one device only if it says so, since `torch.distributed` is not set up there."""
    runs_alone = not {"device", "growing"}.isdisjoint(workload.groups)
    choices = tuple(name for name in (*GROUPS, "2_nodes") if runs_alone or name != "device")
    return Parameter("group", "str", required=True, choices=choices, pattern=NODES)


def _values(axis: Any) -> list[Any]:
    is_many = hasattr(axis, "__iter__") and not isinstance(axis, str | Mapping)
    return list(axis) if is_many else [axis]


def _known(workload: Workload, item: inspect.Parameter) -> list[Any]:
    known = [] if item.default is item.empty else [item.default]
    for axes in (workload.axes, workload.cpu_axes):
        known += _values(axes.get(item.name, []))
    return known


def _parameter(workload: Workload, item: inspect.Parameter) -> Parameter:
    hint, notes = item.annotation, []
    if typing.get_origin(hint) is Annotated:
        hint, *notes = typing.get_args(hint)
    optional = item.default is None
    if typing.get_origin(hint) in (typing.Union, types.UnionType):
        members = [member for member in typing.get_args(hint) if member is not type(None)]
        optional |= len(members) < len(typing.get_args(hint))
        hint = members[0] if len(members) == 1 else Any

    known = _known(workload, item)
    choices = typing.get_args(hint) if typing.get_origin(hint) is Literal else ()
    if any(isinstance(plain(value), str) and not isinstance(value, str | Path) for value in known):
        choices = tuple(known)  # a sweep can name only the objects that the workload lists
    if hint is item.empty and {type(value) for value in known} in ({bool}, {str}):
        hint = type(known[0])
    kinds: dict[Any, Any] = {int: "int", float: "float", bool: "bool", str: "str", Path: "file"}
    required = item.default is item.empty
    return Parameter(
        name=item.name,
        kind=kinds.get(hint, "any"),
        required=required,
        default=None if required else plain(item.default),
        optional=optional,
        choices=tuple(plain(choice) for choice in choices),
        minimum=next((note.minimum for note in notes if isinstance(note, AtLeast)), None),
        file=next((note for note in notes if isinstance(note, InputFile)), InputFile()),
    )

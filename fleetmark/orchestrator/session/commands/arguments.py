"""Lists the options of a record, and fills a record from the arguments of the command line or of Python."""

import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import Field, fields, is_dataclass
from pathlib import Path
from typing import Any, TypeVar, get_origin

from fleetmark.orchestrator.model.errors import InputError
from fleetmark.orchestrator.model.options import Location

T = TypeVar("T")


def options_of(record: Any) -> Iterator[Field[Any]]:
    """Yield a record's options. A field that is itself a record stands for those of its own."""
    for field in fields(record):
        yield from _borrowed(field) if is_dataclass(field.type) else [field]


def _borrowed(field: Field[Any]) -> list[Field[Any]]:
    """Return the options that a record takes from an inner one: `only` some, or all but `without`."""
    inner = options_of(field.type)
    if "only" in field.metadata:
        return [one for one in inner if one.name in field.metadata["only"]]
    return [one for one in inner if one.name not in field.metadata.get("without", ())]


def is_repeatable(field: Field[Any]) -> bool:
    return get_origin(field.type) is tuple


def is_path(field: Field[Any]) -> bool:
    return field.type in (Path, Path | None)


def fill(record: type[T], given: Mapping[str, object]) -> T:
    """Make a record from values by field name. A field that is left out, or None, has its default."""
    values = {}
    for field in fields(record):  # type: ignore[arg-type]
        if isinstance(field.type, type) and is_dataclass(field.type):
            values[field.name] = fill(field.type, {one.name: given.get(one.name) for one in _borrowed(field)})
        elif given.get(field.name) is not None:
            values[field.name] = _converted(field, given[field.name])
    return record(**values)


def _converted(field: Field[Any], value: Any) -> Any:
    """Bring a value into the type of its field. Python's callers have a choice of types."""
    if field.type == tuple[Location, ...]:
        return tuple(_locations(value))
    if is_repeatable(field):
        if isinstance(value, Mapping):
            return tuple(f"{name}={item}" for name, item in value.items())
        is_one = isinstance(value, str) or not isinstance(value, Iterable)
        return tuple(map(_text, [value] if is_one else value))
    if is_path(field):
        return Path(value).expanduser()
    return _text(value) if field.type in (str, str | None) else value


def _text(value: object) -> str:
    return os.fspath(value) if isinstance(value, os.PathLike) else str(value)


def _locations(runs: object) -> Iterator[Location]:
    """Flatten runs that are given one by one, in lists, or both. A path stays one, as it has no LABEL=."""
    if isinstance(runs, str | os.PathLike):
        yield runs
    elif isinstance(runs, Iterable) and not hasattr(runs, "columns"):  # a DataFrame iterates its headings
        for run in runs:
            yield from _locations(run)
    else:
        raise InputError(f"A run is a path or a URI, and this is of the type {type(runs).__name__}.")

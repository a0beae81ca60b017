"""Parses YAML into nodes that know their file and line.

Scalars stay text until their type is known: YAML alone would read `no` as false and `010` as eight.
"""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import yaml

from fleetmark.orchestrator.model.errors import InputError

MAX_BYTES = 2 << 20  # of a file, and of its text once aliases are expanded; PyYAML is slow
MAX_VALUES = 100_000  # aliases can make a small file expand without bound
MAX_DEPTH = 20  # ends an alias that contains itself; a sweep's parameters are five levels down
SPACE_LOOKALIKES = {"\t": "tabs", "\xa0": "non-breaking spaces"}


@dataclass(frozen=True)
class YamlNode:
    """A scalar, list or mapping, and where the user wrote it."""

    value: str | list[YamlNode] | dict[str, YamlNode]
    location: str  # such as "sweep.yaml, line 3" or "--set n=8"
    is_quoted: bool = False
    key_location: str | None = None  # of its key in a mapping, which may be on an earlier line

    def error(self, problem: str) -> InputError:
        """Make an error about this value."""
        return InputError(f"{self.location}: {problem}")

    def key_error(self, problem: str) -> InputError:
        """Make an error about the key that this value stands under."""
        return InputError(f"{self.key_location or self.location}: {problem}")

    @property
    def is_null(self) -> bool:
        return not self.is_quoted and isinstance(self.value, str) and self.value.lower() in ("", "~", "null")

    def text(self, name: str) -> str:
        """Return a scalar that is not blank, and refuse anything else. `name` is for the message."""
        if not isinstance(self.value, str) or not self.value.strip():
            raise self.error(f"{name} must be a single value.")
        return self.value

    def as_list(self) -> list[YamlNode]:
        """Return a list's items. Any other value counts as a list of one."""
        return self.value if isinstance(self.value, list) else [self]

    def as_filled_list(self, name: str) -> list[YamlNode]:
        """Return `as_list`, and refuse an empty one. `name` is for the message."""
        if self.value == []:
            raise self.error(f"{name} has an empty list of values.")
        return self.as_list()

    def mapping(self, name: str) -> dict[str, YamlNode]:
        """Return a mapping, which is empty for null, and refuse anything else. `name` is for the message."""
        if self.is_null:
            return {}
        if not isinstance(self.value, dict):
            raise self.error(f"{name} must be a mapping of `key: value`.")
        return self.value


def match_name(word: str, names: Collection[str]) -> str | None:
    """Return the one name that equals `word`, ignoring letter case and surrounding space, or else None."""
    if word in names:
        return word
    matches = [name for name in names if name.lower() == word.strip().lower()]
    return matches[0] if len(matches) == 1 else None


def parse(text: str, source: str) -> YamlNode:
    """Parse one YAML document. `source` names it in each node's location."""
    try:
        root = _LimitedLoader(text, source).get_single_node()
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(error, text, source) from error
    except yaml.YAMLError as error:
        raise InputError(f"{source}: not valid YAML: {str(error).splitlines()[0]}.") from error
    if root is None:
        return YamlNode("", source)
    return _Converter(source).convert(root, depth=0)


def _syntax_error(error: yaml.MarkedYAMLError, text: str, source: str) -> InputError:
    """Report a syntax error with its line, and point out nearby characters that only look like spaces."""
    problem = f"not valid YAML: {error.problem}."
    position = error.problem_mark or error.context_mark
    if position is None:
        return InputError(f"{source}: {problem}")
    nearby = "".join(text.splitlines()[max(0, position.line - 1) : position.line + 1])
    for character, name in SPACE_LOOKALIKES.items():
        if character in nearby:
            problem += f" Replace the {name} with spaces."
    return InputError(f"{source}, line {position.line + 1}: {problem}")


def _refuse_beyond_limits(location: str, values: int, depth: int, characters: int = 0) -> None:
    if values > MAX_VALUES or depth > MAX_DEPTH or characters > MAX_BYTES:
        raise InputError(
            f"{location}: the limits are {MAX_VALUES:,} values, {MAX_DEPTH} levels and {MAX_BYTES >> 20} MiB."
        )


class _LimitedLoader(yaml.BaseLoader):
    """Stops parsing at the first value beyond the limits."""

    def __init__(self, text: str, source: str) -> None:
        super().__init__(text)
        self._source = source
        self._value_count = 0
        self._depth = 0

    def compose_node(self, parent: yaml.Node | None, index: Any) -> yaml.Node:
        self._value_count += 1
        _refuse_beyond_limits(f"{self._source}, line {self.line + 1}", self._value_count, self._depth)
        self._depth += 1
        node = super().compose_node(parent, index)
        self._depth -= 1
        return node


class _Converter:
    """Converts PyYAML's nodes to ours, expanding aliases and merges within the limits."""

    def __init__(self, source: str) -> None:
        self._source = source
        self._value_count = 0
        self._characters = 0

    def convert(self, node: yaml.Node, depth: int, key_location: str | None = None) -> YamlNode:
        self._value_count += 1
        self._characters += len(node.value) if isinstance(node, yaml.ScalarNode) else 0
        location = self._locate(node)
        _refuse_beyond_limits(location, self._value_count, depth, self._characters)
        if isinstance(node, yaml.ScalarNode):
            return YamlNode(node.value, location, is_quoted=bool(node.style), key_location=key_location)
        if isinstance(node, yaml.SequenceNode):
            items = [self.convert(item, depth + 1) for item in node.value]
            return YamlNode(items, location, key_location=key_location)
        return YamlNode(self._convert_mapping(node, depth), location, key_location=key_location)

    def _convert_mapping(self, node: yaml.Node, depth: int) -> dict[str, YamlNode]:
        """Convert a mapping. Its explicit keys override those that `<<` merges in."""
        merged: dict[str, YamlNode] = {}
        explicit: dict[str, YamlNode] = {}
        for key, value in node.value:
            name = self.convert(key, depth + 1).text("a key")
            child = self.convert(value, depth + 1, self._locate(key))
            if name == "<<":
                for item in child.as_list():
                    merged = item.mapping("a merge") | merged
            elif name in explicit:
                raise child.key_error(f"'{name}' is given twice.")
            else:
                explicit[name] = child
        return merged | explicit

    def _locate(self, node: yaml.Node) -> str:
        return f"{self._source}, line {node.start_mark.line + 1}"

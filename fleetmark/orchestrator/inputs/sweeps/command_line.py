"""Parses `--workload NAME:key=value,...` and `--set key=value` into the nodes that a file would give."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

from fleetmark.orchestrator.inputs import yaml_nodes
from fleetmark.orchestrator.inputs.yaml_nodes import YamlNode
from fleetmark.orchestrator.model.errors import InputError
from fleetmark.orchestrator.model.masking import MASK, NEXT_KEY, Secrets
from fleetmark.orchestrator.model.secret_patterns import MASKED

# Such as 4,096. Nobody means the two values 4 and 096.
THOUSANDS = re.compile(r"[1-9]\d{0,2}(,0\d\d)(,\d{3})*")


def parse_workloads(options: Sequence[str]) -> YamlNode:
    """Make a sweep with an entry for each `--workload` option."""
    entries = YamlNode([_entry(option) for option in options], "--workload")
    return YamlNode({"workloads": entries}, "--workload")


def _entry(option: str) -> YamlNode:
    location = f"--workload {Secrets().option(option, {})}"
    name, _, assignments = option.partition(":")
    key = "file" if name.strip().endswith(".py") else "name"
    params = YamlNode(parse_assignments(assignments, location), location)
    return YamlNode({key: YamlNode(name.strip(), location), "params": params}, location)


def parse_override(option: str) -> dict[str, YamlNode]:
    """Parse one `--set` option."""
    return parse_assignments(option, f"--set {Secrets().option(option, {})}")


def unmasked(params: Mapping[str, YamlNode]) -> dict[str, YamlNode]:
    """Put back the secrets in values that come from a stored run or a printed command, or ask for them."""
    return {key: _unmasked(key, node) for key, node in params.items()}


def _unmasked(key: str, node: YamlNode) -> YamlNode:
    def secret(mask: re.Match[str]) -> str:
        if value := os.environ.get(mask[1] or "", "").strip():
            return value
        from_variable = f", or set the variable {mask[1]}" if mask[1] else ""
        raise InputError(
            f"The value of {key} has a secret, which is never stored. "
            f"Add --set {key}=VALUE, with the secret in place of {MASK}{from_variable}."
        )

    if isinstance(node.value, list):
        return replace(node, value=[_unmasked(key, item) for item in node.value])
    if isinstance(node.value, dict):
        return replace(node, value={name: _unmasked(key, item) for name, item in node.value.items()})
    return replace(node, value=MASKED.sub(secret, node.value))


def parse_assignments(text: str, location: str) -> dict[str, YamlNode]:
    """Parse `key=value,key=value,...`, in which a value may be a list."""
    if not text.strip():
        return {}
    nodes: dict[str, YamlNode] = {}
    for assignment in NEXT_KEY.split(text):
        key, equals, value = (part.strip() for part in assignment.partition("="))
        if not equals or not key:
            raise InputError(f"{location}: expected key=value, found '{assignment}'.")
        if key in nodes:
            raise InputError(f"{location}: '{key}' is given twice. For several values write {key}=a,b.")
        # A misspelt key does not show that its value is a secret, so an error about it leaves the value out.
        nodes[key] = replace(_value(value, location), key_location=f"{location.partition('=')[0]}=…")
    return nodes


def _value(text: str, location: str) -> YamlNode:
    """Parse a YAML list or quoted text, or else plain values between commas."""
    if text.startswith(("[", '"', "'")):
        return _relocate(yaml_nodes.parse(text, location), location)
    if THOUSANDS.fullmatch(text):
        raise InputError(f"{location}: write '{text}' without separators; a comma starts the next value.")
    values = [YamlNode(item.strip(), location) for item in text.split(",")]
    return values[0] if len(values) == 1 else YamlNode(values, location)


def _relocate(node: YamlNode, location: str) -> YamlNode:
    """Give a node and its items a location without a line number, which an option doesn't have."""
    if isinstance(node.value, list):
        return YamlNode([_relocate(item, location) for item in node.value], location)
    return YamlNode(node.value, location, node.is_quoted)

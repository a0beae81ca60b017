"""Converts a parameter's text to the type that its workload declares."""

import functools
import math
import re
from typing import Annotated, Any

import pydantic

from fleetmark.orchestrator.inputs.sweeps.validation import Boolean, Integer, Number, explain
from fleetmark.orchestrator.inputs.yaml_nodes import YamlNode, match_name
from fleetmark.orchestrator.model.errors import suggest
from fleetmark.workloads.parameters import Parameter, same

TYPES: dict[str, Any] = {"int": Integer, "float": Number, "bool": Boolean}
# No leading zeros, so `010` stays text.
JSON_INTEGER = re.compile(r"-?(0|[1-9]\d{0,30})")
JSON_NUMBER = re.compile(r"-?(0|[1-9]\d*)?(\.\d+)?(?<=\d)([eE][+-]?\d+)?")


def parameter_value(node: YamlNode, parameter: Parameter) -> Any:
    """Convert and check one value of a parameter. A file's path stays text."""
    if parameter.choices:
        return _choice(node, parameter)
    if parameter.optional and (node.is_null or node.value in ("None", "none")):
        return None
    if parameter.kind in TYPES:
        adapter = _adapter(parameter.kind, parameter.minimum)
        try:
            return adapter.validate_python(node, context={"name": parameter.name})
        except pydantic.ValidationError as failure:
            raise explain(failure.errors()[0], parameter.name, node) from None
    if node.is_null:
        raise node.error(f"{parameter.name} needs a value.")
    if parameter.kind == "any":
        return infer(node)
    return node.text(parameter.name)


@functools.cache
def _adapter(kind: str, minimum: float | None) -> pydantic.TypeAdapter[Any]:
    annotation = TYPES[kind]
    if minimum is not None:
        # pydantic takes only a whole bound for an integer.
        annotation = Annotated[
            annotation, pydantic.Field(ge=minimum if kind == "float" else math.ceil(minimum))
        ]
    return pydantic.TypeAdapter(annotation)


def _choice(node: YamlNode, parameter: Parameter) -> Any:
    """Find the value among the parameter's choices, by its name or else by what it equals."""
    by_name = {str(choice): choice for choice in parameter.choices}
    if isinstance(node.value, str) and (name := match_name(node.value, by_name)) is not None:
        return by_name[name]
    value = infer(node)
    if parameter.pattern and parameter.pattern.fullmatch(str(value)):
        return value
    if any(same(value, choice) for choice in parameter.choices) or (value is None and parameter.optional):
        return value
    raise node.error(f"{parameter.name} can't be '{value}'. {suggest(str(value), by_name)}")


def infer(node: YamlNode) -> Any:
    """Convert a value of no declared type: numbers, true, false and null are read as JSON reads them."""
    if isinstance(node.value, list):
        return [infer(item) for item in node.value]
    if isinstance(node.value, dict):
        return {key: infer(item) for key, item in node.value.items()}
    text = node.value
    if node.is_quoted:
        return text
    if node.is_null:
        return None
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    if JSON_INTEGER.fullmatch(text):
        return int(text)
    if JSON_NUMBER.fullmatch(text) and math.isfinite(float(text)):
        return float(text)
    return text

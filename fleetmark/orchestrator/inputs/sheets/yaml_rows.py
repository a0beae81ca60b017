"""Reads a table that is written in YAML or JSON: a list of mappings."""

from collections.abc import Iterator
from pathlib import Path

from fleetmark.orchestrator.inputs import yaml_nodes
from fleetmark.orchestrator.inputs.sheets.layout import Layout
from fleetmark.orchestrator.inputs.sheets.record import heading_unit
from fleetmark.orchestrator.inputs.sheets.rows import MAX_COLUMNS, Row
from fleetmark.orchestrator.inputs.text_file import read_text
from fleetmark.orchestrator.inputs.yaml_nodes import YamlNode
from fleetmark.orchestrator.model.errors import InputError
from fleetmark.orchestrator.model.gpus.names import models_named


def read_yaml(path: Path, layout: Layout) -> Iterator[Row]:
    """Yield a header of all the keys, and a row for each item.

    A table of two columns may also be one mapping, such as `gemm: 3`.
    """
    text = read_text(path, yaml_nodes.MAX_BYTES)
    if path.suffix.lower() == ".json":
        text = text.replace("\t", " ")  # JSON may be indented with tabs, and YAML may not
    root = _without_heading(yaml_nodes.parse(text, str(path)))
    if (
        isinstance(root.value, dict)
        and len(layout.headers[0]) == 2
        and not layout.is_header(list(root.value))
    ):
        yield 0, list(layout.headers[0])
        yield from ((_line(node), [key, node.text(key)]) for key, node in root.value.items())
        return
    headings: dict[tuple[str, str], str] = {}  # by key and unit, so that no item's unit is lost
    items = []
    for item in root.as_list():
        cells = {}
        for name, node in item.mapping("each item").items():
            if node.is_null:
                continue
            column = (layout.key(name), heading_unit(name).lower())
            if not layout.key(name):
                raise node.error(f"'{name}' is no column's name.")
            if column in cells:
                raise node.error(f"'{name}' is given twice.")
            headings.setdefault(column, name)
            cells[column] = node.text(name)
        items.append((_line(item), cells))
    if not headings:
        raise InputError(f"{path} has no rows.")
    if len(headings) > MAX_COLUMNS:
        raise InputError(f"{path}: the limit is {MAX_COLUMNS:,} columns.")
    yield 0, list(headings.values())
    yield from ((line, [cells.get(column, "") for column in headings]) for line, cells in items)


def _without_heading(root: YamlNode) -> YamlNode:
    """Step into a table that stands under a single key, such as `weights:`."""
    if isinstance(root.value, dict) and len(root.value) == 1:
        ((key, table),) = root.value.items()
        if not isinstance(table.value, str):
            if models_named(key):
                raise table.key_error(f"'{key}' is not read as a pool. Write `pool: {key}` in each item.")
            return YamlNode(table.value, root.location)
    return root


def _line(node: YamlNode) -> int:
    number = node.location.rpartition(", line ")[2]
    return int(number) if number.isdigit() else 1  # an empty file has no line

"""Reads JSON records as a table: an array of objects, JSON lines, or several such files joined."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from fleetmark.orchestrator.inputs.sheets.csv_rows import BATCH_LINES
from fleetmark.orchestrator.inputs.sheets.layout import MAX_QUOTED_LENGTH, Layout
from fleetmark.orchestrator.inputs.sheets.rows import MAX_COLUMNS, Row, RowBatch, Sheet
from fleetmark.orchestrator.model.errors import InputError

START = re.compile(r'[\s\[]*\{\s*"')
BETWEEN_OBJECTS = re.compile(r"[\s,\[\]\ufeff]*")
# Numbers stay text, as in any other table.
DECODER = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=str)
MAX_DEPTH = 20


def objects(text: str, path: Path) -> Iterator[tuple[int, dict[str, Any]]]:
    """Yield each outermost object, with the line that it starts on."""
    line, counted, end, open_arrays = 1, 0, 0, 0
    while gap := BETWEEN_OBJECTS.match(text, end):
        open_arrays += gap[0].count("[") - gap[0].count("]")
        if gap.end() == len(text):
            break
        line, counted = line + text.count("\n", counted, gap.end()), gap.end()
        try:
            value, end = DECODER.raw_decode(text, gap.end())
        except json.JSONDecodeError as error:
            raise InputError(f"{path}, line {error.lineno}: this is not valid JSON. {error.msg}.") from None
        except RecursionError:
            value = None
        if not isinstance(value, dict):
            raise InputError(f"{path}, line {line}: this is not a JSON object with a result's fields.")
        yield line, value
    if open_arrays:
        raise InputError(f"{path} is cut short: its array has no end.")


def flatten(record: dict[str, Any], prefix: str = "") -> dict[str, str]:
    """Return an object's values as text, under keys such as `metrics.ttft`. A long list is cut short."""
    cells: dict[str, str] = {}
    for key, value in record.items():
        if isinstance(value, dict) and prefix.count(".") < MAX_DEPTH:
            cells |= flatten(value, f"{prefix}{key}.")
        elif value is not None:
            text = value if isinstance(value, str) else json.dumps(value)[:MAX_QUOTED_LENGTH]
            cells[_encodable(prefix + key)] = _encodable(text)
    return cells


def read_json(text: str, path: Path, layout: Layout, max_cells: int) -> Sheet:
    """Make a header of all the records' keys, and a row of each record."""
    places: dict[str, int] = {}
    rows: list[Row] = []
    for line, outer in objects(text, path):
        for cells in _records(outer, layout):
            for key in cells:
                places.setdefault(key, len(places))
            if len(places) > MAX_COLUMNS or len(rows) * len(places) > max_cells:
                raise InputError(
                    f"{path}, line {line}: the limit is {MAX_COLUMNS:,} columns and {max_cells:,} cells."
                )
            rows.append((line, [cells.get(key, "") for key in places]))
    header = (1, list(places))
    if not places or not layout.is_header(list(places)):
        raise layout.no_header(path, [header])
    rows.insert(0, header)
    return Sheet(RowBatch.of(rows[at : at + BATCH_LINES]) for at in range(0, len(rows), BATCH_LINES))


def _records(outer: dict[str, Any], layout: Layout) -> list[dict[str, str]]:
    """Return an object as one record, or else the records that it holds, each with the fields they share."""
    whole = flatten(outer)
    if layout.is_header(list(whole)):
        return [whole]
    for key, inner in outer.items():
        if isinstance(inner, list) and all(isinstance(item, dict) for item in inner):
            shared = flatten(outer | {key: None})
            records = [shared | flatten(item) for item in inner]
            if layout.is_header(list({name for record in records for name in record})):
                return records
    if all(key.isdecimal() and isinstance(inner, dict) for key, inner in outer.items()):  # as pandas writes
        return list(map(flatten, outer.values()))
    return [whole]


def _encodable(text: str) -> str:
    """Replace half a surrogate pair, which JSON can spell and UTF-8 can't."""
    return text if text.isascii() else text.encode(errors="replace").decode()

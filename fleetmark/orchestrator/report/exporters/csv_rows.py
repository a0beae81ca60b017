"""Writes rows as CSV that is safe to open in a spreadsheet."""

import csv
import json
import sys
from collections.abc import Iterable, Sequence
from typing import TextIO

from fleetmark.orchestrator.report.console import printable
from fleetmark.orchestrator.report.exporters.json_rows import finite_or_none
from fleetmark.orchestrator.report.grid import DataRow

# A spreadsheet runs a cell that starts with one of these, unless a quote comes first.
FORMULA_STARTS = ("=", "+", "-", "@")


def write_rows(
    rows: Iterable[DataRow], columns: Sequence[str], file: TextIO | None = None, with_header: bool = True
) -> None:
    """Write a header of these columns, and a line for each row, to the file or else to stdout."""
    writer = csv.writer(file or sys.stdout, lineterminator="\n")
    if with_header:
        writer.writerow(columns)
    writer.writerows([_cell(row.get(name)) for name in columns] for row in rows)


def _cell(value: object) -> object:
    """Flatten a value to one cell that a spreadsheet takes as data."""
    if isinstance(value, dict):
        value = json.dumps(value)
    elif isinstance(value, list):
        value = "; ".join(map(str, value))
    if not isinstance(value, str):
        return finite_or_none(value)
    text = printable(value)
    return f"'{text}" if text.lstrip().startswith(FORMULA_STARTS) else text

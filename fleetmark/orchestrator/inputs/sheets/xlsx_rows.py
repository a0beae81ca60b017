"""Reads an Excel workbook's sheets as the text that their cells stand for."""

import bisect
import datetime
import io
import re
import warnings
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import openpyxl
from openpyxl.utils import range_boundaries

from fleetmark.orchestrator.inputs.sheets import numbers
from fleetmark.orchestrator.inputs.sheets.rows import Row
from fleetmark.orchestrator.inputs.text_file import read_bytes
from fleetmark.orchestrator.model.errors import InputError

MAX_UNPACKED_FACTOR = 2  # of the limit on a file's size; openpyxl takes about a second for each MiB of XML
NOT_CALCULATED = "#NOT CALCULATED"  # stands for a formula that a script wrote, and no spreadsheet has run
MERGED_RANGE = re.compile(rb"<(?:\w+:)?mergeCell\s+ref=[\"']([A-Z]+\d+:[A-Z]+\d+)")
FORMULA = re.compile(rb"<(?:\w+:)?f[\s>/]")


class Worksheet(NamedTuple):
    name: str
    is_hidden: bool
    rows: list[Row]  # without the empty ones


def read_worksheets(path: Path, max_bytes: int) -> list[Worksheet]:
    """Read every sheet of a workbook."""
    content = read_bytes(path, max_bytes)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about styles and drawings, which hold no data
            return list(_Reader(content, max_bytes).worksheets())
    except Exception as error:  # a damaged workbook can raise anything
        raise InputError(f"Can't read {path} as an Excel workbook: {error}. Save it as CSV.") from error


class _Reader:
    """Reads a workbook, and stops once its text is larger than a CSV file may be.

    The unpacked size alone doesn't bound that: shared texts, merged ranges and gaps between cells all expand.
    """

    def __init__(self, content: bytes, max_bytes: int) -> None:
        self._content = content
        self._archive = zipfile.ZipFile(io.BytesIO(content))
        self._max_bytes = max_bytes
        self._size = 0

    def worksheets(self) -> Iterator[Worksheet]:
        unpacked = sum(member.file_size for member in self._archive.infolist())
        if unpacked > (limit := MAX_UNPACKED_FACTOR * self._max_bytes):
            raise ValueError(f"it unpacks to more than the limit of {limit >> 20:,} MiB")
        # openpyxl gives either the formulas or their saved results.
        results, formulas = (
            openpyxl.load_workbook(io.BytesIO(self._content), read_only=True, data_only=data_only)
            for data_only in (True, False)
        )
        for sheet in results.worksheets:
            # A read-only sheet doesn't list its merged ranges, and a writable one expands them unchecked.
            xml = self._archive.read(sheet._worksheet_path)
            rows = list(self._rows(sheet, formulas[sheet.title] if FORMULA.search(xml) else None))
            for merged in MERGED_RANGE.findall(xml):
                self._fill_down(rows, merged.decode())
            widths = [len(cells) for _, cells in rows]
            self._count(len(rows) * max(widths, default=0) - sum(widths))  # short rows will be padded
            yield Worksheet(sheet.title, sheet.sheet_state != "visible", rows)

    def _rows(self, results: Any, formulas: Any) -> Iterator[Row]:
        sheets = [results, formulas] if formulas else [results]
        for sheet in sheets:
            sheet.reset_dimensions()  # some programs store a size that leaves rows out
        for number, rows in enumerate(zip(*(sheet.iter_rows() for sheet in sheets), strict=True), start=1):
            cells = list(map(_text, rows[0], rows[-1]))
            self._count(1 + len(cells) + sum(map(len, cells)))
            if any(cells):
                yield number, cells

    def _fill_down(self, rows: list[Row], merged: str) -> None:
        """Copy a merged cell into each of its rows. A row with nothing of its own stays out of the table."""
        column, top, _, bottom = range_boundaries(merged)
        start, end = (
            bisect.bisect_left(rows, number, key=lambda row: row[0]) for number in (top, bottom + 1)
        )
        if start == end or rows[start][0] != top or len(rows[start][1]) < column:
            return
        text = rows[start][1][column - 1]
        for _, cells in rows[start + 1 : end]:
            gap = [""] * (column - len(cells))
            self._count(1 + len(gap) + len(text))
            cells += gap
            cells[column - 1] = text

    def _count(self, characters: int) -> None:
        self._size += characters
        if self._size > self._max_bytes:
            raise ValueError(f"its cells come to more than the limit of {self._max_bytes >> 20:,} MiB")


def _text(cell: Any, formula: Any) -> str:
    """Write a cell in full precision, with the percent sign or the currency that its format shows."""
    value = cell.value
    if value is None:
        # A formula whose result is an empty text has been calculated.
        return NOT_CALCULATED if formula.data_type == "f" and cell.data_type == "n" else ""
    if isinstance(value, datetime.date):
        return value.isoformat()
    if isinstance(value, bool) or not isinstance(value, int | float):
        return str(value)
    # `[$€-407]` shows €, and `_€` only leaves room for one.
    shown = re.sub(r"\[\$([^\]-]*)[^\]]*\]|\[[^\]]*\]|_.", r"\1", cell.number_format)
    if "%" in re.sub(r'"[^"]*"|\\.', "", shown):
        return f"{100 * value:.15g}%"
    # Quoted text, such as "ms" or "kr", is a unit as well.
    literal = "".join(re.findall(r'"([^"]*)"', shown.partition(";")[0]))
    currency = numbers.currency_in(shown.replace("\\", ""))
    unit = literal if numbers.currency_in(literal) else f"{currency} {literal}".strip()
    return f"{value:.15g} {unit}".strip()

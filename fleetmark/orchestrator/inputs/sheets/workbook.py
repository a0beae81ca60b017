"""Reads a table from an Excel workbook: every sheet that has the header, with its cells as text."""

import bisect
import datetime
import io
import re
import warnings
import zipfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import openpyxl
from openpyxl.utils import range_boundaries

from fleetmark.orchestrator.inputs.sheets import numbers
from fleetmark.orchestrator.inputs.sheets.layout import MAX_TITLE_LINES, Layout
from fleetmark.orchestrator.inputs.sheets.rows import Row, RowBatch, Sheet, SheetRow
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


def _read_worksheets(path: Path, max_bytes: int) -> list[Worksheet]:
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


def read_workbook(path: Path, layout: Layout, max_bytes: int, warn: Callable[[str], None]) -> list[Sheet]:
    """Return the sheets that have the header. Refuse a workbook in which another may belong to the table."""
    worksheets = [sheet for sheet in _read_worksheets(path, max_bytes) if sheet.rows]
    starts = {sheet.name: _header_index(sheet.rows, layout) for sheet in worksheets}
    tables = [(sheet, start) for sheet in worksheets if (start := starts[sheet.name]) is not None]
    if not tables:
        raise layout.no_header(path, [row for sheet in worksheets for row in sheet.rows[:MAX_TITLE_LINES]])
    shown = [(sheet, start) for sheet, start in tables if not sheet.is_hidden] or tables[:1]
    _refuse_hidden_rows(path, tables, shown)
    others = [sheet for sheet in worksheets if starts[sheet.name] is None and not sheet.is_hidden]
    known = {layout.key(heading) for sheet, start in shown for heading in sheet.rows[start][1]}
    for sheet in others:
        _refuse_misnamed_columns(path, sheet, layout, known)
    if others:
        warn(f"Not read, for lack of the header: sheet {', '.join(one.name for one in others)} of {path}.")
    return [_sheet(sheet, start) for sheet, start in shown]


def _header_index(rows: Sequence[Row], layout: Layout) -> int | None:
    return next((index for index, (_, cells) in enumerate(rows) if layout.is_header(cells)), None)


def _refuse_hidden_rows(
    path: Path, tables: Sequence[tuple[Worksheet, int]], shown: Sequence[tuple[Worksheet, int]]
) -> None:
    """Refuse a hidden sheet with rows of its own. Nothing tells whether they are outdated or still hold."""
    if len(shown) == len(tables):
        return
    shown_rows = {tuple(cells) for sheet, start in shown for _, cells in sheet.rows[start:]}
    for sheet, start in tables:
        if any(tuple(cells) not in shown_rows for _, cells in sheet.rows[start + 1 :]):
            raise InputError(
                f"{path}: the hidden sheet {sheet.name} has the header too. "
                "Unhide it if its rows count, or else delete it."
            )


def _refuse_misnamed_columns(path: Path, sheet: Worksheet, layout: Layout, known: set[str]) -> None:
    """Refuse a sheet of figures that has the header but for one column, and an unknown one in its place."""
    for index, (number, cells) in enumerate(sheet.rows[:MAX_TITLE_LINES]):
        if (
            layout.is_nearly_header(cells)
            and set(map(layout.key, cells)) - known - {""}
            and any(numbers.is_quantity(text) for _, below in sheet.rows[index + 1 :] for text in below)
        ):
            raise InputError(
                f"{path}, row {SheetRow(number, sheet.name)}: this is nearly the header, which needs the "
                f"columns {layout.wanted}. Rename the column, or hide the sheet if it doesn't count."
            )


def _sheet(worksheet: Worksheet, start: int) -> Sheet:
    rows = worksheet.rows[start:]
    lines = np.array([SheetRow(number, worksheet.name) for number, _ in rows], object)
    title = " ".join(text for _, cells in worksheet.rows[:start] for text in cells if text)
    return Sheet([RowBatch.of(rows)._replace(lines=lines)], title, worksheet.name)

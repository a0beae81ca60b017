"""Chooses the sheets of a workbook that make up a table: every one that has the header."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from fleetmark.orchestrator.inputs.sheets import numbers
from fleetmark.orchestrator.inputs.sheets.layout import MAX_TITLE_LINES, Layout
from fleetmark.orchestrator.inputs.sheets.rows import Row, RowBatch, Sheet, SheetRow
from fleetmark.orchestrator.inputs.sheets.xlsx_rows import Worksheet, read_worksheets
from fleetmark.orchestrator.model.errors import InputError


def read_workbook(path: Path, layout: Layout, max_bytes: int, warn: Callable[[str], None]) -> list[Sheet]:
    """Return the sheets that have the header. Refuse a workbook in which another may belong to the table."""
    worksheets = [sheet for sheet in read_worksheets(path, max_bytes) if sheet.rows]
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

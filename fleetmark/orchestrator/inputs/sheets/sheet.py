"""Reads a user's table from CSV, Excel, JSON or YAML."""

from collections.abc import Callable, Collection
from dataclasses import replace
from pathlib import Path

import pyarrow as pa

from fleetmark.orchestrator.inputs.sheets import json_rows, number_columns, numbers
from fleetmark.orchestrator.inputs.sheets.csv_rows import read_csv
from fleetmark.orchestrator.inputs.sheets.layout import NOTE_COLUMNS, Layout
from fleetmark.orchestrator.inputs.sheets.rows import RowBatch, Sheet
from fleetmark.orchestrator.inputs.sheets.table import UNNAMED, Table, build_table
from fleetmark.orchestrator.inputs.sheets.yaml_rows import read_yaml
from fleetmark.orchestrator.inputs.text_file import read_text
from fleetmark.orchestrator.model.errors import InputError
from fleetmark.orchestrator.model.gpus.names import models_named

MAX_BYTES = 16 << 20
MAX_ROWS = 10_000  # of a small table, each of whose rows is matched against every pool or case
YAML_SUFFIXES = (".yaml", ".yml")
EXCEL_SUFFIXES = (".xlsx", ".xlsm")
SHEET_COLUMN = "sheet"  # holds the name of each row's sheet, unless a workbook has such a column itself

Warn = Callable[[str], None]


def ignore(_: str) -> None:
    """Discard a warning."""


def read_sheet(path: Path, layout: Layout, warn: Warn, max_rows: int = MAX_ROWS) -> Table:
    """Read a small table, in which every row must be right."""
    # A small table in JSON may have YAML's short forms.
    table = _read(path, layout, warn, MAX_BYTES, (*YAML_SUFFIXES, ".json"))
    refuse_more_rows(table, path, max_rows)
    for key, heading in _unnamed_columns(table).items():
        for line, text in zip(table.lines, table.cells[key].to_pylist(), strict=True):
            # A figure may be a price or a term, and a model's name may be the line's pool.
            if text and (numbers.is_quantity(text) or models_named(text)):
                raise InputError(
                    f"{table.source} {line}: '{text}' is in {heading}, which has no heading. "
                    "Name the column, or head it `note` if it doesn't count."
                )
        warn(f"{heading.capitalize()} of {path} has no heading, and is left out.")
    return _named_part(table)


def read_table(path: Path, layout: Layout, warn: Warn, max_bytes: int) -> Table:
    """Read a table of any length.

    The sheet's name becomes the column `sheet`, and a column without a heading one such as `column_3`.
    """
    is_excel = path.suffix.lower() in EXCEL_SUFFIXES
    headers = [[key for key in keys if not (is_excel and key == SHEET_COLUMN)] for keys in layout.headers]
    whole = _read(path, replace(layout, headers=headers), warn, max_bytes, YAML_SUFFIXES)
    added = {heading: whole.cells[key] for key, heading in _unnamed_columns(whole).items()}
    if is_excel and (len(whole.titles) > 1 or SHEET_COLUMN in layout.columns):
        added[SHEET_COLUMN] = pa.array(whole.sheet_names())
    table = _named_part(whole)
    for heading, column in added.items():
        if (key := layout.key(heading)) not in table.headings:
            headings = {**table.headings, key: heading}
            table = replace(table, cells=table.cells.append_column(key, column), headings=headings)
    return table


def _read(path: Path, layout: Layout, warn: Warn, max_bytes: int, yaml_suffixes: Collection[str]) -> Table:
    """Read a table, in the format that its suffix or its start shows."""
    is_excel = path.suffix.lower() in EXCEL_SUFFIXES
    if is_excel:
        from fleetmark.orchestrator.inputs.sheets.workbook import read_workbook  # openpyxl is slow to load

        sheets = read_workbook(path, layout, max_bytes, warn)
    elif path.suffix.lower() in yaml_suffixes:
        sheets = [Sheet([RowBatch.of(read_yaml(path, layout))])]
    else:
        sheets = [_read_text(path, layout, max_bytes)]
    source = f"{path}, row" if is_excel else f"{path}, line"
    # Each cell of a full CSV file takes a byte. Only short rows under a wide header can come to more.
    table = build_table(sheets, source, layout, warn, max_cells=max_bytes)
    if not table.cells.num_rows:
        raise InputError(f"{path} has no rows.")
    decimal_mark = _decimal_mark(table, layout, sheets[0].delimiter or ",")
    if is_excel and decimal_mark == ",":  # only its texts have a comma; its numbers were written with a point
        decimal_mark = None
    return replace(table, decimal_mark=decimal_mark)


def _read_text(path: Path, layout: Layout, max_bytes: int) -> Sheet:
    text = read_text(path, max_bytes)
    if json_rows.START.match(text) or path.suffix.lower() == ".json":
        return json_rows.read_json(text, path, layout, max_cells=max_bytes)
    return read_csv(text, path, layout)


def refuse_more_rows(table: Table, path: Path, max_rows: int = MAX_ROWS) -> None:
    if table.cells.num_rows > max_rows:
        raise InputError(f"{path} has more than the limit of {max_rows:,} rows.")


def warn_of_unused(table: Table, path: Path, used: Collection[str], warn: Warn, advice: str = "") -> None:
    """Name the columns that have something in them, and are neither used nor notes."""
    spare = (*used, *NOTE_COLUMNS, SHEET_COLUMN)
    unused = [f"'{table.headings[key]}'" for key in table.filled_columns() if key not in spare]
    if len(unused) == 1:
        warn(f"The column {unused[0]} of {path} is not used. {advice}".strip())
    elif unused:
        warn(f"The columns {', '.join(unused)} of {path} are not used. {advice}".strip())


def _unnamed_columns(table: Table) -> dict[str, str]:
    """Name the filled columns without a heading, by key. One that only numbers the rows is left out."""
    filled = table.filled_columns()
    unnamed = {key: f"column {key.removeprefix(UNNAMED)}" for key in filled if key.startswith(UNNAMED)}
    if filled[0] in unnamed and number_columns.are_row_numbers(table.cells[filled[0]]):
        del unnamed[filled[0]]
    return unnamed


def _named_part(table: Table) -> Table:
    named = [key for key in table.cells.column_names if not key.startswith(UNNAMED)]
    return replace(table, cells=table.cells.select(named))


def _decimal_mark(table: Table, layout: Layout, delimiter: str) -> str | None:
    """Work out the file's decimal mark, or return None if it is not certain."""
    numeric = [table.cells[key] for key in table.cells.column_names if key in layout.numeric]
    proven = number_columns.proven_decimal_marks(numeric)
    # In a comma-separated file, one `"1,2"` is too little evidence to read every `1.200` as 1200.
    if proven == {","} and delimiter == "," and any(map(number_columns.has_doubtful_point, numeric)):
        return None
    if len(proven) == 1:
        return proven.pop()
    # Spreadsheets that write decimal commas separate their cells with something else.
    if not proven and delimiter == ",":
        return "."
    return None

"""Reads the rows of a CSV file, whatever its delimiter and whatever stands above its header."""

import csv
import functools
import io
import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from fleetmark.orchestrator.inputs.sheets.layout import MAX_TITLE_LINES, Layout
from fleetmark.orchestrator.inputs.sheets.rows import MAX_COLUMNS, Row, RowBatch, Sheet
from fleetmark.orchestrator.model.errors import InputError

DELIMITERS = ",;\t|"
MAX_HEADER_LENGTH = 100_000  # the csv module refuses a field of more than 131,072 characters
BATCH_LINES = 1 << 14
AS_TEXT = pyarrow.csv.ConvertOptions(column_types={f"f{n}": pa.string() for n in range(MAX_COLUMNS)})
ZIP_SIGNATURE = "PK\x03\x04"  # how an .xlsx or .ods file begins

parse_strictly = functools.partial(csv.reader, skipinitialspace=True, strict=True)


def read_csv(text: str, path: Path, layout: Layout) -> Sheet:
    """Find the header and the delimiter. The rows below are parsed as they are asked for."""
    if text.startswith(ZIP_SIGNATURE) or "\0" in text:
        raise InputError(f"{path} is not text. Save the sheet as .xlsx or as CSV, with that suffix.")
    # StringIO would hold four bytes for each character.
    lines = io.TextIOWrapper(io.BytesIO(text.encode(errors="replace")), encoding="utf-8", newline="")
    candidates, title = [], ""
    for number, line in enumerate(itertools.islice(lines, MAX_TITLE_LINES), start=1):
        for delimiter in DELIMITERS:
            reader = csv.reader([line[:MAX_HEADER_LENGTH]], delimiter=delimiter, skipinitialspace=True)
            cells = next(reader, [])
            if layout.is_header(cells):
                return Sheet(_batches(lines, (number, cells), delimiter, path), title, delimiter=delimiter)
            candidates.append((number, cells))
        title += line[:MAX_HEADER_LENGTH]
    raise layout.no_header(path, candidates)


def _batches(file: TextIO, header: Row, delimiter: str, path: Path) -> Iterator[RowBatch]:
    """Parse the lines with pyarrow where it can, as the csv module takes five times as long."""
    yield RowBatch.of([header])
    last_line, _ = header
    while lines := list(itertools.islice(file, BATCH_LINES)):
        try:
            batch = RowBatch(last_line + 1 + np.arange(len(lines)), _parse_with_pyarrow(lines, delimiter))
        except (ValueError, csv.Error):
            batch = RowBatch.of(_parse_with_csv(lines, file, last_line, delimiter, path))
        last_line = int(batch.lines[-1])
        yield batch


def _parse_with_pyarrow(lines: list[str], delimiter: str) -> pa.Table:
    """Parse one row from each line.

    Raise ValueError if a cell holds a quote or a line break. pyarrow gives no line numbers, and doesn't
    notice a quote that is never closed.
    """
    ragged: list[int] = []  # the indexes of the lines that differ in width from the first

    def set_aside(row: pyarrow.csv.InvalidRow) -> str:
        ragged.append(row.number - 1)
        return "skip"

    data = ("".join(lines) + ("" if lines[-1].endswith(("\n", "\r")) else "\n")).encode()
    data = data.replace(f'{delimiter} "'.encode(), f'{delimiter}"'.encode())  # it has no `skipinitialspace`
    table = pyarrow.csv.read_csv(
        pa.py_buffer(data),
        pyarrow.csv.ReadOptions(autogenerate_column_names=True, use_threads=False, block_size=len(data)),
        pyarrow.csv.ParseOptions(
            delimiter=delimiter, ignore_empty_lines=False, invalid_row_handler=set_aside
        ),
        AS_TEXT,
    )
    if table.num_columns > MAX_COLUMNS or table.num_rows + len(ragged) != len(lines):
        raise ValueError("too wide, or a cell spans lines")
    if b'"' in data and any(pc.any(pc.match_substring_regex(cells, '["\r\n]')).as_py() for cells in table):
        raise ValueError("a cell holds a quote or a line break")
    if not ragged:
        return table
    rows = parse_strictly([lines[index] for index in ragged], delimiter=delimiter)
    others = RowBatch.of(zip(ragged, rows, strict=True))
    indexes = np.append(np.delete(np.arange(len(lines)), ragged), ragged)
    return pa.concat_tables([table, others.cells], promote_options="default").take(np.argsort(indexes))


def _parse_with_csv(
    lines: list[str], rest: TextIO, lines_before: int, delimiter: str, path: Path
) -> Iterator[Row]:
    """Parse the lines. If their last row spans more, take those from `rest`."""
    reader = parse_strictly(itertools.chain(lines, rest), delimiter=delimiter)
    try:
        while reader.line_num < len(lines):
            cells = next(reader)
            yield lines_before + reader.line_num, cells
    except csv.Error as error:
        line = lines_before + reader.line_num
        raise InputError(f"{path}, line {line}: {error}. Check its quotes.") from None

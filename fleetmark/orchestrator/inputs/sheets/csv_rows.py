"""Splits a CSV file into rows, whatever its delimiter and whatever stands above its header."""

import csv
import io
import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fleetmark.orchestrator.inputs.sheets.layout import MAX_TITLE_LINES, Layout
from fleetmark.orchestrator.inputs.sheets.rows import Row, RowBatch, Sheet
from fleetmark.orchestrator.inputs.text_file import read_text
from fleetmark.orchestrator.model.errors import InputError

DELIMITERS = ",;\t|"
MAX_HEADER_LENGTH = 100_000  # the csv module refuses a field of more than 131,072 characters
BATCH_CHARACTERS = 1 << 20
ZIP_SIGNATURE = "PK\x03\x04"  # how an .xlsx or .ods file begins


def read_csv(path: Path, layout: Layout, max_bytes: int) -> Sheet:
    """Find the header and the delimiter. The rows below are split as they are asked for."""
    text = read_text(path, max_bytes)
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
    yield RowBatch.of([header])
    last_line, _ = header
    cell = f'([^"{delimiter}]*| *"[^"{delimiter}]*")'
    simple_line = rf"^{cell}([{delimiter}]{cell})*[\r\n]*$"
    while lines := file.readlines(BATCH_CHARACTERS):
        texts = pa.array(lines, pa.string())
        quoted = texts.filter(pc.match_substring(texts, '"'))
        # Where no quotes hide a delimiter, a line break or a quote, splitting is five times as fast.
        if pc.all(pc.match_substring_regex(quoted, simple_line), min_count=0).as_py():
            texts = pc.replace_substring(texts, '"', "") if len(quoted) else texts
            batch = RowBatch(last_line + 1 + np.arange(len(lines)), pc.split_pattern(texts, delimiter))
        else:
            batch = RowBatch.of(_parse(lines, file, last_line, delimiter, path))
        last_line = int(batch.lines[-1])
        yield batch


def _parse(lines: list[str], rest: TextIO, lines_before: int, delimiter: str, path: Path) -> Iterator[Row]:
    """Parse the lines, and as much of the rest as their last row goes on into."""
    reader = csv.reader(itertools.chain(lines, rest), delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        while reader.line_num < len(lines):
            cells = next(reader)
            yield lines_before + reader.line_num, cells
    except csv.Error as error:
        line = lines_before + reader.line_num
        raise InputError(f"{path}, line {line}: {error}. Check its quotes.") from None

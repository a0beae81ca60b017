"""A user's table in memory, as columns of text."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fleetmark.orchestrator.inputs.sheets.record import Record
from fleetmark.orchestrator.inputs.sheets.rows import Lines, SheetRow

MAX_NAMED_LINES = 5


@dataclass(frozen=True)
class Table:
    """The rows of data, with the line that each one came from."""

    cells: pa.Table  # by column key, without surrounding space; an empty cell is null
    lines: Lines
    source: str  # a line's number follows this: "prices.csv, line"
    headings: Mapping[str, str]  # as the file has them, by column key
    overlong_lines: Sequence[int] = field(default_factory=list)  # left out, with more cells than columns
    decimal_mark: str | None = "."  # None if the file leaves it open
    titles: Mapping[str, str] = field(default_factory=dict)  # the text above the header, by sheet

    def column(self, key: str) -> pa.ChunkedArray:
        """Return a column, which is all null if the file has none of that name."""
        if key in self.cells.column_names:
            return self.cells[key]
        return pa.chunked_array([pa.nulls(self.cells.num_rows, pa.string())])

    def filled_columns(self) -> list[str]:
        """List the columns that have anything in them."""
        return [key for key in self.cells.column_names if self.cells[key].null_count < self.cells.num_rows]

    def without(self, is_dropped: NDArray[np.bool_]) -> "Table":
        if not is_dropped.any():
            return self
        return replace(self, cells=self.cells.filter(~is_dropped), lines=self.lines[~is_dropped])

    def sheet_names(self) -> list[str]:
        """Return the name of each row's sheet, which is empty outside a workbook."""
        return [line.sheet if isinstance(line, SheetRow) else "" for line in self.lines]

    def records(self) -> list[Record]:
        """Return the rows, with a plain space for each line break or non-breaking space in a cell."""
        return [
            Record(
                cells={key: " ".join(text.split()) for key, text in row.items() if text},
                location=f"{self.source} {line}",
                decimal_mark=self.decimal_mark,
                sheet=sheet,
                title=self.titles.get(sheet, ""),
            )
            for row, line, sheet in zip(self.cells.to_pylist(), self.lines, self.sheet_names(), strict=True)
        ]


def name_lines(source: str, lines: Sequence[int] | Lines) -> str:
    """Name the first few lines and count the rest, as in `prices.csv, lines 3, 4`."""
    named = ", ".join(map(str, lines[:MAX_NAMED_LINES]))
    if len(lines) > MAX_NAMED_LINES:
        named += f" and {len(lines) - MAX_NAMED_LINES:,} more"
    return f"{source}s {named}" if len(lines) > 1 else f"{source} {named}"

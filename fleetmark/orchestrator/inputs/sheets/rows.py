"""The rows of a file as every format hands them on: in batches, and not yet under their headings."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

MAX_COLUMNS = 2000  # far above any real table; the work on a header grows with the square of its width

Row = tuple[int, list[str]]  # a line's number, from 1, and its cells
Lines = NDArray[Any]  # where each row is: a line's number, or in a workbook a `SheetRow`


@dataclass(frozen=True, slots=True)
class SheetRow:
    """Where a row of a workbook is. In a message it stands in place of a line's number."""

    number: int
    sheet: str

    def __str__(self) -> str:
        return f"{self.number} of sheet {self.sheet}"


class RowBatch(NamedTuple):
    lines: Lines
    cells: pa.Table  # of text, in columns named as by pyarrow: f0, f1 and so on; null pads a short row

    @classmethod
    def of(cls, rows: Iterable[Row]) -> "RowBatch":
        lines, cells = [], []
        for line, row in rows:
            # What lies past the limit becomes one cell, so that one wide row doesn't pad all others that far.
            if len(row) > MAX_COLUMNS:
                row = [*row[:MAX_COLUMNS], "".join(row[MAX_COLUMNS:])]
            lines.append(line)
            cells.append(row)
        width = max(1, *map(len, cells))
        padded = pc.list_slice(pa.array(cells, pa.list_(pa.string())), 0, width, return_fixed_size_list=True)
        return cls(np.array(lines), pa.table({f"f{n}": pc.list_element(padded, n) for n in range(width)}))


class Sheet(NamedTuple):
    """A header and the rows below it: one sheet of a workbook, or the whole of any other file."""

    batches: Iterable[RowBatch]  # the first row is the header
    title: str = ""  # all the text above the header
    name: str = ""  # only a workbook's sheets have one
    delimiter: str | None = None  # only a CSV file has one

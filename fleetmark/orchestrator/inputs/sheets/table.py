"""A user's table as columns of text. Building it sets aside blank rows, comments, totals and headers."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from fleetmark.orchestrator.inputs.sheets.layout import NOTE_COLUMNS, Layout
from fleetmark.orchestrator.inputs.sheets.record import Record, heading_unit, whole_key
from fleetmark.orchestrator.inputs.sheets.rows import MAX_COLUMNS, Lines, Sheet, SheetRow
from fleetmark.orchestrator.model.errors import InputError
from fleetmark.orchestrator.model.formatting import listed

MAX_NAMED_LINES = 5
COMMENT = r"^#(\D|$)|^```"  # or Markdown's fence; `#3` is not a comment, as it may name a device
# What a spreadsheet shows for a broken formula. It looks like a comment, but its row was meant to count.
BROKEN_CELL = r"^#(N/A|NAME\?|[A-Z/0]+!|NOT CALCULATED)$"
TOTAL = r"(?i)^((.*[ -])?(sub)?totals?|totals? .*|sum( of .*)?|summe|gesamt|overall)[.:]? ?(\(.*\))?$"
# These mark a total only in place of the row's main name. A host may be called max, and a pool all.
STATISTIC = r"(?i)^((.* )?(average|avg|mean|median)|min(imum)?|max(imum)?|std ?(dev)?)[.:]? ?(\(.*\))?$"
ALL = r"(?i)^all( gpus| devices| cards)?[.:]? ?(\(.*\))?$"
OVERLONG = "there are more cells than columns. Put quotes around a value with the delimiter in it."
UNNAMED = "_"  # begins the key of a column without a heading, as no other key does
FIRST = f"{UNNAMED}0"  # while a table is built, each row's first cell, as sheets differ in their first column


@dataclass(frozen=True)
class Table:
    """The rows of data, with the line that each one came from."""

    cells: pa.Table  # by column key, without surrounding space; an empty cell is null
    lines: Lines
    source: str  # a line's number follows this: "prices.csv, line"
    headings: Mapping[str, str]  # as the file has them, by column key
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
    named = listed(map(str, lines), MAX_NAMED_LINES)
    return f"{source}s {named}" if len(lines) > 1 else f"{source} {named}"


def build_table(
    sheets: Sequence[Sheet], source: str, layout: Layout, warn: Callable[[str], None], max_cells: int
) -> Table:
    """Make one table of the sheets' rows. Whatever is left out is named."""
    table = _Builder(source, layout, max_cells).read(sheets)
    first = table.cells[FIRST]
    table = replace(table, cells=table.cells.drop_columns(FIRST))
    is_blank = np.logical_and.reduce(
        [
            np.asarray(table.cells[key].is_null())
            for key in table.cells.column_names
            if key not in NOTE_COLUMNS or key in layout.columns
        ]
    )
    is_comment = _matches(first, COMMENT)
    if is_comment.any():
        is_comment &= ~_matches(first, BROKEN_CELL)
    is_total = _totals(table, first, layout, ~(is_comment | is_blank))
    for is_left_out, kind in ((is_comment, "comment"), (is_total, "total")):
        if is_left_out.any():
            warn(f"{name_lines(source, table.lines[is_left_out])}: left out as a {kind}.")
    return table.without(is_comment | is_total | is_blank)


def _totals(
    table: Table, first: pa.ChunkedArray, layout: Layout, is_data: NDArray[np.bool_]
) -> NDArray[np.bool_]:
    """Find the rows that sum up others. They have a word such as `Total` in place of what a row is about."""
    if not layout.subjects:
        return np.zeros_like(is_data)
    subject = table.column(layout.subjects[0])
    cases = [table.cells[key] for key in layout.cases if key in table.cells.column_names]
    is_total = np.asarray(subject.is_null())
    if is_total.any():
        is_total = is_total & _matches(first, TOTAL)
        for case in cases:
            is_total &= ~_matches(case, TOTAL)
    is_total = is_total | _matches(subject, STATISTIC)
    for key in layout.subjects:
        is_total |= _matches(table.column(key), TOTAL)
    # `all` in a case that no single device has is a result of its own, such as a whole node's.
    if (is_all := _matches(subject, ALL)).any():
        for case in cases:
            of_others = case.filter(is_data & ~is_total & ~is_all).unique()
            is_all &= np.asarray(pc.is_in(case, of_others)) | np.asarray(case.is_null())
        is_total |= is_all
    return is_total & is_data & (is_data & ~is_total).any()  # a table of only such rows has no totals


def _matches(column: pa.ChunkedArray, pattern: str) -> NDArray[np.bool_]:
    distinct = column.unique()
    return np.array(pc.is_in(column, distinct.filter(pc.match_substring_regex(distinct, pattern))))


class _Builder:
    """Puts the cells under their headings. Each sheet has a header, as has each part of a joined file."""

    def __init__(self, source: str, layout: Layout, max_cells: int) -> None:
        self._source = source
        self._layout = layout
        self._max_cells = max_cells
        self._cell_count = 0
        self._keys: list[str] = []  # of the latest header
        self._headings: dict[str, str] = {}
        self._header_words = pa.array([], pa.string())  # only a row with one of these may be a header
        self._tables: list[pa.Table] = []
        self._lines: list[Lines] = []

    def read(self, sheets: Sequence[Sheet]) -> Table:
        for sheet in sheets:
            self._read_sheet(sheet)
        joined = pa.concat_tables(self._tables, promote_options="default")
        return Table(
            cells=joined,
            lines=np.concatenate(self._lines),
            source=self._source,
            headings=self._headings,
            titles={sheet.name: sheet.title for sheet in sheets},
        )

    def _read_sheet(self, sheet: Sheet) -> None:
        self._keys = []
        for lines, rows in sheet.batches:
            self._cell_count += len(lines) * max(rows.num_columns, len(self._headings))
            if self._cell_count > self._max_cells:
                raise InputError(f"{self._source} {lines[-1]}: the limit is {self._max_cells:,} cells.")
            rows = pa.table(
                [pc.utf8_trim_whitespace(cells).fill_null("") for cells in rows], rows.column_names
            )
            # In CSV, a stray delimiter makes a row too long. Elsewhere, more cells are unnamed columns.
            width = 0 if sheet.delimiter else rows.num_columns
            if not self._keys:
                self._keys = self._read_header(lines[0], [cells[0].as_py() for cells in rows], width)
                lines, rows = lines[1:], rows[1:]
            is_data = np.ones(len(lines), bool)
            start = 0
            for index, keys in self._repeated_headers(lines, rows, width):
                is_data[index] = False
                if keys != self._keys:
                    self._add(lines[start:index], rows[start:index], is_data[start:index])
                    self._keys, start = keys, index
            self._add(lines[start:], rows[start:], is_data[start:])

    def _repeated_headers(self, lines: Lines, rows: pa.Table, width: int) -> Iterator[tuple[int, list[str]]]:
        """Yield the index and the keys of each row that is a header."""
        has_word = np.logical_or.reduce([np.asarray(pc.is_in(cells, self._header_words)) for cells in rows])
        if not has_word.any():
            return
        indexes = np.flatnonzero(has_word).tolist()
        for index, row in zip(indexes, rows.take(indexes).to_pylist(), strict=True):
            if self._layout.is_header(cells := list(row.values())):
                yield index, self._read_header(lines[index], cells, width)

    def _read_header(self, line: int, header: list[str], width: int) -> list[str]:
        """Make the keys of a header's columns, of which there are at least `width`."""
        keys = [self._layout.key(heading) for heading in header]
        while not keys[-1]:  # a delimiter at the end of the line starts no column
            keys.pop()
        if max(len(keys), width, len(self._headings)) > MAX_COLUMNS:
            raise InputError(f"{self._source} {line}: the limit is {MAX_COLUMNS:,} columns.")
        header = header[: len(keys)] + [""] * (width - len(keys))
        keys += [""] * (width - len(keys))
        keys = [key or f"{UNNAMED}{number}" for number, key in enumerate(keys, start=1)]
        # `TTFT (p50)` and `TTFT (p99)` are two columns, unless the reader is looking for `ttft`.
        wanted = self._layout.columns
        keys = [
            whole_key(heading) if keys.count(key) > 1 and key not in wanted else key
            for key, heading in zip(keys, header, strict=False)
        ]
        for key, heading in zip(keys, header, strict=False):
            if keys.count(key) > 1:
                raise InputError(f"{self._source} {line}: the column '{key}' is there twice.")
            first = self._headings.setdefault(key, heading)
            if heading_unit(heading).lower() != heading_unit(first).lower():
                raise InputError(
                    f"{self._source} {line}: the column '{heading}' was '{first}' above. Use one unit."
                )
        if not self._keys:
            forms = (str, str.lower, str.upper, str.title)
            words = {form(word) for word in (*keys, *header) for form in forms if word}
            self._header_words = pa.array(list(words), pa.string())
        return keys

    def _add(self, lines: Lines, rows: pa.Table, is_data: NDArray[np.bool_]) -> None:
        """Add rows under the latest header. Refuse a row that is too long."""
        width = len(self._keys)
        if rows.num_columns > width:
            has_more = np.logical_or.reduce([~_matches(cells, "^$") for cells in rows.columns[width:]])
            for line in lines[is_data & has_more & ~_matches(rows.column(0), COMMENT)][:1]:
                raise InputError(f"{self._source} {line}: {OVERLONG}")
        if not is_data.all():
            lines, rows = lines[is_data], rows.filter(is_data)
        empty = pa.nulls(len(lines), pa.string())
        columns = [pc.if_else(pc.equal(cells, ""), None, cells) for cells in rows.columns[:width]]
        columns += [empty] * (width - len(columns))
        # A table may begin at any column of its sheet. A note may begin with anything, also with a `#`.
        start = next((at for at, column in enumerate(columns) if column.null_count < len(column)), 0)
        first = empty if self._keys[start] in NOTE_COLUMNS else columns[start]
        self._tables.append(pa.table([*columns, first], names=[*self._keys, FIRST]))
        self._lines.append(lines)

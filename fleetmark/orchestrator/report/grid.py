"""A table for people, apart from how it is drawn."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

Cell = Sequence[str]  # its lines
DataRow = Mapping[str, object]  # a row of CSV or JSON, by column
NO_FIGURE = "–"


@dataclass(frozen=True)
class Grid:
    """Cells of text, with a header and a title."""

    header: Sequence[Cell]
    body: Sequence[Sequence[Cell]]
    title: str = ""
    figures_from: int | None = None  # the first column that is aligned right; those before it name the row
    footnotes: Sequence[str] = ()  # each starts with the mark that it explains
    # Only a terminal heeds the rest.
    has_rules: bool = True  # a table without them takes less room
    if_narrow: "Grid | None" = None  # what to draw where this one does not fit
    row_titles: Sequence[str] = ()  # a line above each row, in a grid without rules whose cells are one line
    blocks: Sequence[Cell] = ()  # paragraphs to print in place of the table, each starting with its title

    def is_figure(self, column: int) -> bool:
        return self.figures_from is not None and column >= self.figures_from

    @property
    def height(self) -> int:
        """Return about how many lines the grid takes on a terminal."""
        if self.blocks:
            return sum(len(block) + 1 for block in self.blocks)
        return sum(max(map(len, row)) for row in self.body)

    def with_columns(self, columns: Iterable[int]) -> "Grid":
        """Return the grid with only these columns."""
        kept = list(columns)
        header, *body = ([row[column] for column in kept] for row in (self.header, *self.body))
        figures_from = sum(not self.is_figure(column) for column in kept)
        return replace(self, header=header, body=body, figures_from=figures_from)

    @classmethod
    def of_rows(cls, rows: Sequence[Mapping[str, str | None]], title: str, figures_from: int) -> "Grid":
        """Make a grid from rows of text by heading, without the columns that are None in every row."""
        all_headings = rows[0] if rows else ()
        headings = [heading for heading in all_headings if any(row[heading] is not None for row in rows)]
        body = [[[row[heading] or NO_FIGURE] for heading in headings] for row in rows]
        return cls([[heading] for heading in headings], body, title, figures_from)

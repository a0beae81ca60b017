"""Draws grids and notes on the terminal. Rich wraps, aligns and rules the cells."""

import itertools
import sys
from collections.abc import Iterator

from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.table import Table
from rich.text import Text

from fleetmark.orchestrator.report import console
from fleetmark.orchestrator.report.grid import Cell, Grid

# A cell may wrap down to this many characters, or to a quarter of the table if that is more.
MIN_WRAPPED_WIDTH = 20


def write_grid(grid: Grid) -> None:
    """Draw a table, or several if its figures don't fit the terminal, or else a list for each row."""
    out = console.stdout()
    if grid.if_narrow and not _fits(grid, _least_widths(grid, out.width), out.width):
        grid = grid.if_narrow
    if grid.title:
        console.print_sentence(out, grid.title, "bold")
    for title, *lines in grid.blocks:
        console.print_sentence(out, title, "bold", indent="  ")
        for line in lines:
            console.print_sentence(out, f"  {line}", indent="  ")
        out.print()
    for page in () if grid.blocks else [grid] if grid.row_titles else pages(grid, out.width):
        _write_table(out, page)
        out.print()
    for footnote in grid.footnotes:
        console.print_sentence(out, footnote, indent="  ")


def write_note(note: str) -> None:
    console.print_sentence(console.stdout(), f"• {note}", indent="  ")


def write_conclusion(sentence: str) -> None:
    console.print_sentence(console.stdout(), sentence, "bold")


def pages(grid: Grid, width: int) -> Iterator[Grid]:
    """Spread a grid's figures over as many tables as `width` needs. Each repeats the names of the rows."""
    least = _least_widths(grid, width)
    names = [column for column in range(len(least)) if not grid.is_figure(column)]
    page = names
    for column in range(len(names), len(least)):
        if page != names and not _fits(grid, [least[one] for one in (*page, column)], width):
            yield grid.with_columns(page)
            page = names
        page = [*page, column]
    yield grid.with_columns(page)


def _least_widths(grid: Grid, width: int) -> list[int]:
    """Return how narrow each column may be. A heading may wrap at any space."""
    wrapped_width = max(MIN_WRAPPED_WIDTH, width // 4)
    least = []
    for heading, *cells in _columns(grid):
        lines = [line for cell in cells for line in cell]
        to_wrap = [*heading, *(line for line in lines if cell_len(line) > wrapped_width)]
        words = [word for line in to_wrap for word in console.glued(line).split()]
        least.append(max(_width(words), min(_width(lines), wrapped_width)))
    return least


def _columns(grid: Grid) -> Iterator[tuple[Cell, ...]]:
    """Yield each column: its heading, and then its cells."""
    return zip(grid.header, *grid.body, strict=True)


def _width(lines: Cell) -> int:
    return max(map(cell_len, lines), default=0)


def _fits(grid: Grid, widths: list[int], width: int) -> bool:
    borders = 3 * len(widths) + 1 if grid.has_rules else 2 * (len(widths) - 1)
    return sum(widths) + borders <= width


def _write_table(out: Console, grid: Grid) -> None:
    widths = [max(map(_width, column)) for column in _columns(grid)]
    if grid.row_titles:
        heading, *rows = (f"  {line}" for line in _drawn(grid, widths))
        titles = map(console.printable, grid.row_titles)
        print(heading, *itertools.chain(*zip(titles, rows, strict=True)), sep="\n")
    elif _fits(grid, least := _least_widths(grid, out.width), out.width):
        # Rich would narrow the widest column in the same way, but on past its longest id, which it then cuts.
        while not _fits(grid, widths, out.width):
            narrowable = [column for column, width in enumerate(widths) if width > least[column]]
            widths[max(narrowable, key=widths.__getitem__)] -= 1
        print(*_drawn(grid, widths), sep="\n")
    else:
        _write_lists(out, grid)


def _drawn(grid: Grid, widths: list[int]) -> list[str]:
    """Return the lines of a table. Rules part its rows if any of them has several lines."""
    if grid.has_rules:
        wraps = any(
            _width(cell) > width for row in grid.body for cell, width in zip(row, widths, strict=True)
        )
        table = Table(box=box.ROUNDED, show_lines=wraps or grid.height > len(grid.body))
    else:
        table = Table(box=None, pad_edge=False)
    for column, (heading, width) in enumerate(zip(grid.header, widths, strict=True)):
        table.add_column(_text(heading), justify="right" if grid.is_figure(column) else "left", width=width)
    for row in grid.body:
        table.add_row(*map(_text, row))
    out = console.stdout()
    out.width = sys.maxsize  # the widths are settled
    with out.capture() as drawn:
        out.print(table, soft_wrap=False)
    return [line.replace(console.GLUE, " ").rstrip() for line in drawn.get().splitlines()]


def _text(cell: Cell) -> Text:
    # After wide characters, Rich counts a line's last space as overflow, and would put in an ellipsis.
    return Text("\n".join(map(console.glued, cell)), overflow="crop")


def _write_lists(out: Console, grid: Grid) -> None:
    """Print each row's first cell, and under it each other cell after its column's heading."""
    for first, *others in grid.body:
        console.print_sentence(out, "  ".join(first), "bold", indent="  ")
        for heading, cell in zip(grid.header[1:], others, strict=True):
            lines = [line.strip() for line in cell if line.strip()]
            label = f"  {' '.join(heading).strip()}:"
            if len(lines) == 1:
                console.print_sentence(out, f"{label} {lines[0]}", indent="  ")
            elif lines:
                console.print_sentence(out, label)
                for line in lines:
                    console.print_sentence(out, f"    {line}", indent="  ")

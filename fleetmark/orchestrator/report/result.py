"""What a command found. The terminal prints it, and the Python functions make a DataFrame of it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from fleetmark.orchestrator.report import console
from fleetmark.orchestrator.report.exporters import (
    MAX_LINES_IN_VIEW,
    Format,
    print_conclusion,
    print_grid,
    print_notes,
    print_rows,
)
from fleetmark.orchestrator.report.grid import DataRow, Grid


class Conclusion(str):
    """A command's answer, which stands out from its notes."""


class Message(str):
    """A note that goes to stderr in every format, such as the command to run next."""

    style = ""


class BoldMessage(Message):
    style = "bold"


# Tables for people, and the notes that explain them. As a generator, they cost programs nothing.
Tables = Iterable[Grid | str]


@dataclass(frozen=True, kw_only=True)
class Result:
    """A command's sentences, tables, rows and exit code. It can be read once, as some may be generators."""

    parts: Sequence[str | Tables] = ()  # in the order in which people read them
    rows: Iterable[DataRow] = ()  # what programs get in place of the tables
    columns: Sequence[str] = ()
    exit_code: int = 0
    attrs: Mapping[str, object] = field(default_factory=dict)  # what else Python gets

    @property
    def notes(self) -> list[str]:
        """Return the sentences that hold without the tables."""
        return [str(part) for part in self.parts if isinstance(part, str)]

    def show(self, form: Format) -> int:
        """Print the result, and return the exit code. With CSV and JSON, the sentences go to stderr."""
        if form.is_for_people:
            self._show_to_people(form)
        else:
            print_rows(list(self.rows), self.columns, form)
            for note in self.notes:
                console.say(note)
        return int(self.exit_code)

    def _show_to_people(self, form: Format) -> None:
        items = [item for part in self.parts for item in ([part] if isinstance(part, str) else part)]
        conclusions = [item for item in items if isinstance(item, Conclusion)]
        lines = sum(1 if isinstance(item, str) else item.height for item in items)
        if form == Format.table and conclusions == items[:1] and lines > MAX_LINES_IN_VIEW:
            items += conclusions
        for previous, item in zip([None, *items], items, strict=False):
            if isinstance(item, Grid):
                if isinstance(previous, str):
                    print()
                print_grid(item, form)
            elif isinstance(item, Conclusion):
                print_conclusion(item, form)
            elif isinstance(item, Message):
                console.say(item, item.style)
            else:
                print_notes([item], form)

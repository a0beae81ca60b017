"""One row of a user's table, and how to read text and numbers from it."""

import re
from collections.abc import Collection
from dataclasses import dataclass

from fleetmark.orchestrator.inputs.sheets import numbers
from fleetmark.orchestrator.model.errors import InputError


def column_key(heading: str) -> str:
    """Normalise a column's heading: `Price per hour ($)` becomes `price_per_hour`."""
    return whole_key(re.sub(r"(?<=\w)\s*\(.*\)\s*$", "", heading))


def whole_key(heading: str) -> str:
    """Normalise a heading with what it has in brackets: `TTFT p99 (ms)` becomes `ttft_p99_ms`."""
    return re.sub(r"[\W_]+", "_", heading.lower()).strip("_")


def heading_unit(heading: str) -> str:
    """Return what a heading has in brackets at its end: `ms` of `Time (ms)`, and `W` of `power.draw [W]`."""
    match = re.search(r"(?<=\w)\s*[(\[](.*)[)\]]\s*$", heading)
    return match[1].strip() if match else ""


@dataclass(frozen=True)
class Record:
    """A row's cells. Each method raises InputError, with the row's location, for a cell that it can't use."""

    cells: dict[str, str]  # by `column_key`, without the empty ones
    location: str  # such as "prices.csv, line 3"
    decimal_mark: str | None = "."  # None if the file leaves it open
    sheet: str = ""  # its sheet's name, in a workbook
    title: str = ""  # the text above its header

    def error(self, problem: str) -> InputError:
        """Make an error about this row."""
        return InputError(f"{self.location}: {problem}")

    def text(self, column: str) -> str:
        """Return a cell that must not be empty."""
        if column not in self.cells:
            raise self.error(f"{column} is empty.")
        return self.cells[column]

    def quantity(self, column: str) -> tuple[float, str]:
        """Return a cell's number, and the unit or currency written with it, which may be empty."""
        try:
            digits, unit = numbers.split_unit(self.text(column))
            return numbers.parse_digits(digits, self.decimal_mark), unit
        except ValueError as error:
            raise self.error(f"{column} {error}.") from None

    def number(self, column: str, units: Collection[str] = (), positive: bool = False) -> float:
        """Return a cell's number, which must stand alone or with one of `units`."""
        value, unit = self.quantity(column)
        if unit and unit not in units:
            raise self.error(f"{column} '{self.cells[column]}' is not a plain number.")
        if positive and value <= 0:
            raise self.error(f"{column} must be above 0, not {self.cells[column]}.")
        return value

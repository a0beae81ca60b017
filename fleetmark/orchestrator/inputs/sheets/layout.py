"""Says what a reader expects of a user's table."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from fleetmark.orchestrator.inputs.sheets.record import column_key
from fleetmark.orchestrator.inputs.sheets.rows import Row
from fleetmark.orchestrator.model.errors import InputError

MAX_TITLE_LINES = 50  # ends the search for a header early in a large file that has none
MAX_QUOTED_LENGTH = 200  # of a line in a message
NOTE_COLUMNS = ("note", "notes", "comment", "comments", "remarks")  # for people, in any table
# Each belongs to one kind of table. A workbook may hold prices, weights, criteria and results side by side.
DISTINCTIVE_COLUMNS = {
    "price_per_hour",
    "price_per_gpu_hour",
    "purchase_price",
    "weight",
    "min",
    "max",
    "device_id",
}


@dataclass(frozen=True)
class Layout:
    """The columns of one kind of table, by their keys."""

    headers: Sequence[Collection[str]]  # alternative sets of columns, of which a file must have one
    numeric: Collection[str]  # these decide the file's decimal mark
    # What a row is about, the main one first. `Total` there marks a total; without any, no row is one.
    subjects: Sequence[str] = ("pool",)
    cases: Collection[str] = ("case",)  # `total` is a fair name in these, also in the first column
    key: Callable[[str], str] = column_key  # makes a heading's key
    hallmarks: Collection[str] = ()  # like the numeric ones, these show that a sheet is meant as this table
    header_text: str = ""  # describes `headers` in messages, if they are too many to list

    @property
    def wanted(self) -> str:
        return self.header_text or ", or ".join(" and ".join(required) for required in self.headers)

    @property
    def columns(self) -> set[str]:
        """Return the columns that the reader looks for."""
        return {*self.numeric, *(key for required in self.headers for key in required)}

    def is_header(self, cells: Sequence[str]) -> bool:
        """Say whether a row has all the columns of one of `headers`."""
        keys = set(map(self.key, cells))
        return any(keys.issuperset(required) for required in self.headers)

    def is_nearly_header(self, cells: Sequence[str]) -> bool:
        """Say whether a row lacks only one column of a header, and is not the header of another table."""
        keys = set(map(self.key, cells))
        if keys.isdisjoint([*self.numeric, *self.hallmarks]) or keys & DISTINCTIVE_COLUMNS - self.columns:
            return False
        return any(len(set(required) - keys) == 1 for required in self.headers)

    def no_header(self, path: Path, rows: Sequence[Row]) -> InputError:
        """Make the error for a file without a header. It quotes the widest row, which was probably meant."""
        message = f"{path} has no header with the columns {self.wanted}."
        keyed = [(line, [key for key in map(self.key, cells) if key]) for line, cells in rows]
        line, keys = max(keyed, key=lambda row: len(row[1]), default=(0, []))
        if keys:
            message += f" Line {line} has: {', '.join(keys)[:MAX_QUOTED_LENGTH]}."
        return InputError(message)

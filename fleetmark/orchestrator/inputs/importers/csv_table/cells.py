"""Reads a table's values, sensor readings, metrics and times, and keeps track of the unusable cells."""

import re
from collections.abc import Callable, Collection

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from fleetmark.orchestrator.inputs.importers import dates
from fleetmark.orchestrator.inputs.importers.csv_table.fields import Fields
from fleetmark.orchestrator.inputs.importers.csv_table.gpu_counts import PER_GPU, RATE_PER_GPU
from fleetmark.orchestrator.inputs.importers.outside_result import NOT_AVAILABLE, is_blank, is_not_available
from fleetmark.orchestrator.inputs.importers.result_columns import UNKNOWN, Floats, constant, derive
from fleetmark.orchestrator.inputs.sheets import number_columns, numbers
from fleetmark.orchestrator.inputs.sheets.table import Table, name_lines
from fleetmark.orchestrator.model import units
from fleetmark.orchestrator.model.errors import InputError
from fleetmark.orchestrator.model.status import Status

Rows = NDArray[np.intp]
MAX_WARNINGS = 10
BOOLEANS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
FAILURE_WORD = re.compile(
    r"(?<!no )(?<![a-z])(fail|err|crash|(seg)?fault|oom|out.of.memory|time.?d?.?out|lost|killed|abort"
    r"|hang|hung|mismatch|wrong|incorrect|invalid)",
    re.IGNORECASE,
)
LATENCY = re.compile("ttft|tpot|itl|latency")
READING_UNITS = {"clock": ("mhz",), "temperature": ("c", "°c", "℃"), "power": ("w", "watts")}


class Faults:
    """Why each row has no figure, if it has none. A row keeps the first reason that it is given."""

    def __init__(self, table: Table) -> None:
        self._table = table
        self._reasons: dict[tuple[Status, str], int] = {}
        self._codes = np.full(table.cells.num_rows, -1, np.int32)

    def add(self, rows: Rows, status: Status, message: str) -> None:
        self.add_each(rows, np.zeros(len(rows), np.intp), [(status, message)])

    def add_each(
        self, rows: Rows, indexes: NDArray[np.integer], reasons: list[tuple[Status, str] | None]
    ) -> None:
        """Give each of the rows the reason that its index points at."""
        codes = [self._reasons.setdefault(reason, len(self._reasons)) if reason else -1 for reason in reasons]
        is_first = self._codes[rows] < 0
        self._codes[rows[is_first]] = np.array(codes, np.int32)[indexes[is_first]]

    def refuse(self, problems: pd.Categorical) -> None:
        """Raise the problem of the first row that has one, unless that row has no figure anyway."""
        for row in np.flatnonzero((problems.codes >= 0) & self.is_clean)[:1]:
            raise InputError(f"{self._table.source} {self._table.lines[row]}: {problems[row]}")

    @property
    def is_clean(self) -> NDArray[np.bool_]:
        return self._codes < 0

    @property
    def reasons(self) -> list[tuple[Status, str]]:
        return list(self._reasons)

    def statuses(self) -> pd.Categorical:
        return self._column([*(str(status) for status, _ in self._reasons), str(Status.OK)])

    def messages(self) -> pd.Categorical:
        return self._column([*(message for _, message in self._reasons), None])

    def _column(self, texts: list[str | None]) -> pd.Categorical:
        """Spread a text for each reason, and a last one for clean rows, over the rows."""
        return pd.Categorical(texts).take(self._codes)

    @property
    def is_error(self) -> NDArray[np.bool_]:
        return np.asarray(self.statuses() == str(Status.ERROR))

    def _bad_rows(self) -> Rows:
        """Return the rows with a fault, which N/A is not."""
        is_fault = np.array([*(status != Status.UNSUPPORTED for status, _ in self._reasons), False])
        return np.flatnonzero(is_fault[self._codes])

    def first_error(self) -> InputError | None:
        for row in self._bad_rows()[:1]:
            _, message = list(self._reasons)[self._codes[row]]
            return InputError(f"{self._table.source} {self._table.lines[row]}: {message}")
        return None

    def report(self, warn: Callable[[str], None], consequence: str) -> None:
        """Warn once of each fault, with its lines."""
        rows, reasons = self._bad_rows(), list(self._reasons)
        codes, lines = self._codes[rows], self._table.lines[rows]
        shown = pd.unique(codes)[:MAX_WARNINGS]
        for code in shown:
            warn(f"{name_lines(self._table.source, lines[codes == code])}: {reasons[code][1]} {consequence}")
        if len(rest := lines[~np.isin(codes, shown)]):
            warn(f"{name_lines(self._table.source, rest)}: other faults. {consequence}")


def read_values(
    fields: Fields, index: int, faults: Faults, gpus: Floats
) -> tuple[Floats, pd.Categorical, NDArray[np.bool_]]:
    """Read one column of values, with each one's unit and whether more is better.

    A rate per GPU becomes the total of the row's `gpus`.
    """
    key = fields.key("value", index)
    cells = fields.cells("value", index)
    faults.add(np.flatnonzero(cells.is_null()), Status.NOT_RUN, f"{key} is empty.")
    values, in_cell, doubts = _numbers(cells, key, fields, faults)
    faults.refuse(doubts)

    # A unit may stand in the cell, in its own column or `--set`, or in the heading.
    stated, in_heading = fields.texts("unit", index), fields.unit_in_heading(key)
    heading = fields.table.headings.get(key, "")
    is_per_gpu = _has(PER_GPU, in_cell) | _has(PER_GPU, stated) | _has(RATE_PER_GPU, fields.texts("case"))
    is_per_gpu |= bool(PER_GPU.search(heading))
    # A case's id depends on its unit. One that the user has defined stays, if it needs no conversion.
    if fields.has("gpus") or (gpus != 1).any() or not fields.has("higher_is_better"):
        in_cell, stated = (derive(_without_per_gpu, column) for column in (in_cell, stated))
        in_heading = _without_per_gpu(in_heading) or ""
    if not fields.has("unit") and not in_heading and in_cell.isna().all():
        raise InputError(
            f"{fields.request.path} gives no unit for '{key}'. Add a column unit, or --set unit=..."
        )
    if fields.has("unit") and units.is_higher_better(in_heading) is not None:
        # One unit for all can't be meant for a column whose heading has another.
        if len(fields.columns["value"]) > len(fields.columns["unit"]):
            stated = constant(in_heading, fields.length)
        else:
            faults.refuse(derive(lambda unit: _heading_conflict(heading, in_heading, unit), stated))
    unit = derive(lambda cell, column: cell or column or in_heading or None, in_cell, stated)
    faults.refuse(derive(_unit_fault, in_cell, stated, constant(in_heading or None, fields.length)))

    direction = derive(_direction, unit, fields.texts("higher_is_better", index))
    faults.refuse(derive(_open_direction, unit, direction))
    higher_is_better = np.asarray(direction == "higher")
    # Where less is better, a count such as of errors may be 0.
    is_time = np.asarray(unit.isin([name for name in unit.categories if units.base(name).unit == "s"]))
    is_too_low = (values <= 0) & (is_time | higher_is_better)
    faults.add(np.flatnonzero(is_too_low), Status.ERROR, f"{key} must be above 0.")
    is_rate = np.asarray(unit.isin([name for name in unit.categories if units.is_higher_better(name)]))
    return np.where(is_per_gpu & is_rate, values * gpus, values), unit, higher_is_better


def _has(pattern: re.Pattern[str], column: pd.Categorical) -> NDArray[np.bool_]:
    return np.asarray(column.isin(list(filter(pattern.search, column.categories))))


def _without_per_gpu(unit: str | None) -> str | None:
    return PER_GPU.sub("", unit or "").strip() or None


def read_readings(fields: Fields, cells: pa.ChunkedArray, name: str, allowed: Collection[str]) -> Floats:
    """Read a sensor or a metric, which may be written with one of the `allowed` units.

    An empty cell is NaN, and so is a sensor's bad cell. A metric's bad cell, such as `timeout`, is `UNKNOWN`.
    """
    faults = Faults(fields.table)
    values, in_cell, doubts = _numbers(cells, name, fields, faults, is_optional=True)
    if name not in READING_UNITS:  # a limit may be set on a metric
        faults.refuse(doubts)
    for doubt in doubts.categories:
        faults.add(np.flatnonzero(doubts == doubt), Status.ERROR, doubt)
    for unit in in_cell.categories:
        if unit.lower() not in allowed:
            faults.add(np.flatnonzero(in_cell == unit), Status.ERROR, f"{name} can't be in '{unit}'.")
    if LATENCY.search(name):  # tools write 0 or -1 when no request was answered
        faults.add(np.flatnonzero(values <= 0), Status.ERROR, f"{name} must be above 0.")
    values = np.where(faults.is_clean, values, np.nan)
    if name in READING_UNITS:
        faults.report(fields.request.warn, "That reading is left out.")
        return values
    faults.report(fields.request.warn, "The measurement is imported without that metric.")
    return np.where(faults.is_error, UNKNOWN, values)


def read_times(fields: Fields) -> NDArray[np.datetime64] | None:
    """Return each row's time in UTC, which is missing where the cell is blank. Refuse any other text."""
    if stated := fields.request.stated_time:
        return np.full(fields.length, np.datetime64(stated.replace(tzinfo=None), "us"))
    if not fields.has("time"):
        return None
    column = fields.texts("time")
    texts = column.categories
    is_filled = np.array(texts.str.contains(r"\d"), bool)
    is_filled[~is_filled] = [not (is_blank(text) or is_not_available(text)) for text in texts[~is_filled]]
    times = np.full(len(texts) + 1, "NaT", "datetime64[us]")
    try:
        times[:-1][is_filled] = dates.read(texts[is_filled], fields.request.date_order)
    except dates.DateError as error:
        text = texts[is_filled][error.index]
        line = fields.table.lines[np.argmax(column == text)]
        raise InputError(f"{fields.table.source} {line}: {fields.key('time')} '{text}' {error}") from None
    return times[column.codes]


def _numbers(
    cells: pa.ChunkedArray, name: str, fields: Fields, faults: Faults, is_optional: bool = False
) -> tuple[Floats, pd.Categorical, pd.Categorical]:
    """Return a column's numbers, the units in its cells, and the doubt about each ambiguous number."""
    decimal_mark = fields.table.decimal_mark
    column = number_columns.parse_plain(cells, decimal_mark)
    values = np.full(len(column.others), np.nan)
    in_cell: list[str | None] = [None] * (len(column.others) + 1)
    doubts = in_cell.copy()
    reasons: list[tuple[Status, str] | None] = [None] * len(column.others)
    for index, text in enumerate(column.others):
        if is_not_available(text) or (is_optional and (is_blank(text) or text.lower() == "nan")):
            reasons[index] = NOT_AVAILABLE.status, str(NOT_AVAILABLE.message)
        elif is_blank(text):
            reasons[index] = Status.NOT_RUN, f"{name} is '{text}'."
        elif not _is_quantity(text):
            reasons[index] = Status.ERROR, f"{name} '{text}' is not a number."
        else:
            digits, unit = numbers.split_unit(text)
            try:
                values[index], in_cell[index] = numbers.parse_digits(digits, decimal_mark), unit or None
            except ValueError as error:
                doubts[index] = f"{name} {error}."
    faults.add_each(column.other_rows, column.other_indexes, reasons)
    column.values[column.other_rows] = values[column.other_indexes]
    codes = np.full(len(cells), -1, np.int32)
    codes[column.other_rows] = column.other_indexes
    return column.values, pd.Categorical(in_cell).take(codes), pd.Categorical(doubts).take(codes)


def _is_quantity(text: str) -> bool:
    """Say whether a text is a number, with or without a unit. `139 Killed` is not."""
    try:
        digits, unit = numbers.split_unit(text)
        numbers.parse_digits(digits, ".")
    except ValueError:
        return False
    return not FAILURE_WORD.search(unit) or unit.lower() in ("errors", "failures", "faults")


def _heading_conflict(heading: str, in_heading: str, stated: str | None) -> str | None:
    """Object to a unit that contradicts its column's heading. `img/s` and `images/s` don't."""
    if not stated or (
        units.base(stated).size == units.base(in_heading).size
        and units.is_higher_better(stated) in (None, units.is_higher_better(in_heading))
    ):
        return None
    return f"the unit is {stated}, but the heading is '{heading}'. Correct or remove one of them."


def _unit_fault(in_cell: str | None, stated: str | None, in_heading: str | None) -> str | None:
    expected = stated or in_heading
    if in_cell and expected and units.base(in_cell).unit != units.base(expected).unit:
        return f"the value ends in '{in_cell}', and its unit is {expected}. Correct one of them."
    return None if in_cell or expected else "unit is empty. Fill it in."


def _direction(unit: str | None, stated: str | None) -> str | None:
    """Take the direction from the row if it gives one, or else from the unit."""
    is_higher_better = BOOLEANS.get(stated.lower()) if stated else units.is_higher_better(unit or "")
    return None if is_higher_better is None else "higher" if is_higher_better else "lower"


def _open_direction(unit: str | None, direction: str | None) -> str | None:
    return (
        None if direction else f"say whether more {unit} is better, with higher_is_better as true or false."
    )

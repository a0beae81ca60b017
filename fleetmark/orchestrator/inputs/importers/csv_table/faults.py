"""Keeps track of the cells that can't be used, and names their lines."""

from collections.abc import Callable

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fleetmark.orchestrator.inputs.sheets.table import Table, name_lines
from fleetmark.orchestrator.model.errors import InputError
from fleetmark.orchestrator.model.status import Status

Rows = NDArray[np.intp]
MAX_WARNINGS = 10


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

"""Outside results as columns, so that millions of them fit in memory and are converted at once."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fleetmark.orchestrator.inputs.importers.outside_result import (
    Figure,
    NoFigure,
    OutsideGroup,
    OutsideResult,
)
from fleetmark.orchestrator.model import identity
from fleetmark.orchestrator.model.errors import InputError
from fleetmark.orchestrator.model.status import Status

Floats = NDArray[np.float64]
# A metric that timed out or can't be read. Its measurement has none, as the other repeats would flatter it.
UNKNOWN = np.inf


@dataclass(frozen=True, kw_only=True)
class ResultColumns:
    """One entry for each result, as `OutsideResult` describes it. A missing number is NaN."""

    locate: Callable[[int], str]  # gives a result's file and line
    device_id: pd.Categorical
    pool: pd.Categorical
    host: pd.Categorical
    case: pd.Categorical
    workload: pd.Categorical
    params: pd.Categorical  # canonical JSON
    status: pd.Categorical
    message: pd.Categorical  # why there is no figure, or a flag
    flag: pd.Categorical | None = None
    value: Floats
    unit: pd.Categorical
    higher_is_better: NDArray[np.bool_]
    time: NDArray[np.datetime64] | None = None  # in UTC
    readings: dict[str, Floats] = field(default_factory=dict)  # of sensors, by their stored columns
    metrics: dict[str, Floats] = field(default_factory=dict)
    bytes: Floats | None = None
    groups: dict[str, OutsideGroup] = field(default_factory=dict)  # by the `device_id` that stands for each

    def error(self, row: int, problem: str) -> InputError:
        return InputError(f"{self.locate(row)}: {problem}")


def columns_of(results: Sequence[OutsideResult]) -> ResultColumns:
    """Turn the results of a small format into columns."""
    outcomes = [result.outcome for result in results]
    figures = [outcome if isinstance(outcome, Figure) else Figure(np.nan, "") for outcome in outcomes]
    statuses = [outcome.status if isinstance(outcome, NoFigure) else Status.OK for outcome in outcomes]
    metric_names = sorted({name for figure in figures for name in figure.metrics})
    times = pd.to_datetime([result.time for result in results], utc=True)
    sources = [result.device for result in results]
    devices = [one.as_device if isinstance(one, OutsideGroup) else one for one in sources]
    return ResultColumns(
        locate=lambda row: results[row].location,
        device_id=pd.Categorical([device.device_id for device in devices]),
        pool=pd.Categorical([device.pool for device in devices]),
        host=pd.Categorical([device.host for device in devices]),
        case=pd.Categorical([result.case for result in results]),
        workload=pd.Categorical([result.workload for result in results]),
        params=pd.Categorical([identity.canonical(result.params) for result in results]),
        status=pd.Categorical(list(map(str, statuses))),
        message=pd.Categorical([outcome.message for outcome in outcomes]),
        flag=pd.Categorical([outcome.flag and str(outcome.flag) for outcome in outcomes]),
        value=np.array([figure.value for figure in figures], float),
        unit=pd.Categorical([figure.unit or None for figure in figures]),
        higher_is_better=np.array([figure.higher_is_better for figure in figures]),
        time=times.tz_localize(None).to_numpy("datetime64[us]"),
        metrics={
            name: np.array([figure.metrics.get(name) for figure in figures], float) for name in metric_names
        },
        bytes=np.array([result.bytes for result in results], float),
        groups={one.as_device.device_id: one for one in sources if isinstance(one, OutsideGroup)},
    )


def combine(*columns: pd.Categorical) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Number the distinct combinations as they appear. Return each row's number, and their first rows."""
    numbers = np.zeros(len(columns[0]), np.intp)
    for column in columns:
        if len(column.categories):
            numbers = pd.factorize(numbers * (len(column.categories) + 1) + column.codes)[0]
    return numbers, first_rows(numbers)


def first_rows(numbers: NDArray[np.intp]) -> NDArray[np.intp]:
    """Return the first row of each number, where the numbers count up in order of appearance."""
    return np.flatnonzero(np.diff(np.maximum.accumulate(numbers), prepend=-1))


def derive(make: Callable[..., str | None], *columns: pd.Categorical) -> pd.Categorical:
    """Make a column of texts from others, with a call for each distinct combination. Empty cells are None."""
    numbers, firsts = combine(*columns)
    texts = [make(*cells) for cells in zip(*(texts_at(column, firsts) for column in columns), strict=True)]
    return pd.Categorical(texts).take(numbers)


def texts_at(column: pd.Categorical, rows: NDArray[np.intp]) -> list[str | None]:
    return list(np.array([*column.categories.tolist(), None], object)[column.codes[rows]])


def constant(text: str | None, length: int) -> pd.Categorical:
    return pd.Categorical([text]).repeat(length)

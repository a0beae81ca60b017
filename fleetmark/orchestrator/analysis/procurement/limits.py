"""The limits of `cost`, such as `ttft_p99_s=0.5`, and the figures that they are held against."""

import math
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from fleetmark.orchestrator.analysis.record.record import Record
from fleetmark.orchestrator.inputs.sheets import numbers
from fleetmark.orchestrator.inputs.sheets.record import column_key
from fleetmark.orchestrator.model import units
from fleetmark.orchestrator.model.errors import InputError, suggest

CALL_TIME = "latency_s"  # the value of a timed case, as a metric
STORED_COLUMNS = ("power_w", "peak_memory_bytes")


@dataclass(frozen=True)
class Limit:
    """The most that a metric may be, in the unit that its name ends in."""

    metric: str
    maximum: float

    @classmethod
    def parse(cls, text: str) -> "Limit":
        """Read METRIC=MAX. A time may have its own unit, as in `ttft_p99_s=200ms`."""
        metric, _, amount = (part.strip() for part in text.partition("="))
        try:
            digits, unit = numbers.split_unit(amount)
            maximum = numbers.parse_digits(digits, ".")
        except ValueError:
            raise InputError(f"--limit {text} must be METRIC=MAX, such as ttft_p99_s=0.5.") from None
        if ">" in metric:
            raise InputError(f"--limit {text}: a limit is a metric's maximum, as in ttft_p99_s=0.5.")
        metric = metric.removesuffix("<").strip()
        if unit:
            _, seconds = split_time_unit(metric)
            if not seconds or units.base(unit).unit != "s":
                raise InputError(f"--limit {text}: give a plain number, in the metric's own unit.")
            maximum *= units.base(unit).size / seconds
        return cls(metric, maximum)


def split_time_unit(metric: str) -> tuple[str, float | None]:
    """Split a name such as `ttft_p99_ms` into `ttft_p99` and its unit in seconds, if it ends in one."""
    stem, _, suffix = column_key(metric.replace("(", " ").replace(")", " ")).rpartition("_")
    if stem and suffix in ("s", "ms", "us", "ns"):
        return stem, units.base(suffix).size
    return column_key(metric), None


class Metrics:
    """The figures of each row beside its value. A time is found in whichever unit it was stored."""

    def __init__(self, record: Record) -> None:
        self._evidence = record
        chunks = record.measurements["metrics"].chunks
        self._stored = {name for chunk in chunks for name in pc.unique(chunk.keys).to_pylist()}
        self._columns: dict[str, pd.Series] = {}

    @property
    def names(self) -> list[str]:
        is_timed = (self._evidence.figures["unit"] == "s").any()
        return sorted({*self._stored, *STORED_COLUMNS, *([CALL_TIME] if is_timed else [])})

    def refuse_unknown(self, limits: Collection[Limit]) -> None:
        for limit in limits:
            if not self._spellings(limit.metric):
                raise InputError(
                    f"No result has the metric '{limit.metric}'. {suggest(limit.metric, self.names)}"
                )

    def column(self, metric: str) -> pd.Series:
        """Return a metric by the record's rows, with NaN where one lacks it."""
        if metric not in self._columns:
            figures = self._evidence.figures
            column = pd.Series(np.nan, figures.index)
            for name, factor in self._spellings(metric).items():
                if name in self._stored:
                    column = column.fillna(self._evidence.extend(figures[[]], metrics=[name])[name] * factor)
                if name in STORED_COLUMNS:
                    column = column.fillna(self._evidence.extend(figures[[]], columns=[name])[name])
                if name == CALL_TIME:
                    column = column.fillna(figures["value"].where(figures["unit"] == "s") * factor)
            self._columns[metric] = column.astype(float)
        return self._columns[metric]

    def _spellings(self, metric: str) -> dict[str, float]:
        """Find the names that stand for a metric, each with the factor that converts its figures."""
        stem, seconds = split_time_unit(metric)
        spellings = {}
        for name in self.names:
            other_stem, other_seconds = split_time_unit(name)
            if other_stem == stem and bool(seconds) == bool(other_seconds):
                spellings[name] = (other_seconds or 1) / (seconds or 1)
        return spellings


def is_within(figure: float, limit: Limit) -> bool:
    """Say whether a figure meets a limit, but for the rounding of a change of unit."""
    return figure <= limit.maximum or math.isclose(figure, limit.maximum)

"""The limits of `cost`, such as `ttft_p99_s=0.5`, and the figures that they are held against."""

import math
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from fleetmark.orchestrator.analysis.procurement.works import Option
from fleetmark.orchestrator.analysis.record.record import Record
from fleetmark.orchestrator.inputs.sheets import numbers
from fleetmark.orchestrator.inputs.sheets.record import column_key
from fleetmark.orchestrator.model import serving, units
from fleetmark.orchestrator.model.errors import InputError, suggest

CALL_TIME = "latency_s"  # the value of a timed case, as a metric
STORED_COLUMNS = ("power_w", "peak_memory_bytes")


@dataclass(frozen=True)
class Limit:
    """The most or the least that a metric may be, in the unit that its name ends in."""

    metric: str
    bound: float
    is_minimum: bool = False

    @classmethod
    def parse(cls, text: str) -> "Limit":
        """Read METRIC=MAX or METRIC>=MIN. A time may have its own unit, as in `ttft_p99_s=200ms`."""
        try:
            metric, sign, amount = re.split(r"\s*([<>]=?|[=≤≥])\s*", text.strip())
            digits, unit = numbers.split_unit(amount)
            bound = numbers.parse_digits(digits, ".")
        except ValueError:
            raise InputError(
                f"--limit {text} must be METRIC=MAX, such as ttft_p99_s=0.5, or 'METRIC>=MIN' in quotes."
            ) from None
        if unit:
            _, seconds = split_time_unit(metric)
            if not seconds or units.base(unit).unit != "s":
                raise InputError(f"--limit {text}: give a plain number, in the metric's own unit.")
            bound *= units.base(unit).size / seconds
        return cls(metric, bound, sign[0] in ">≥")

    def excess(self, figure: float) -> float:
        """Return how far a figure is past the bound, as a share of it: 0 if it is within, NaN if unknown."""
        if math.isclose(figure, self.bound):  # a change of unit rounds
            return 0.0
        past = (self.bound - figure if self.is_minimum else figure - self.bound) / (abs(self.bound) or 1)
        return 0.0 if past < 0 else past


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

    def is_of_bursts(self, option: Option) -> bool:
        """Say whether a server was measured by the first method, whose bursts overstate the TTFT."""
        versions = self._evidence.rows["implementation_version"].reindex(option.delivery.rows).fillna(1)
        return option.result.implementation == serving.IMPLEMENTATION and bool((versions == 1).any())

    def _spellings(self, metric: str) -> dict[str, float]:
        """Find the names that stand for a metric, each with the factor that converts its figures."""
        stem, seconds = split_time_unit(metric)
        spellings = {}
        for name in self.names:
            other_stem, other_seconds = split_time_unit(name)
            if other_stem == stem and bool(seconds) == bool(other_seconds):
                spellings[name] = (other_seconds or 1) / (seconds or 1)
        return spellings


@dataclass(frozen=True, kw_only=True, eq=False)
class LimitedOption(Option):
    """An option whose devices have a rate of 0 unless they are shown to meet the limits."""

    unlimited_rate: float
    figures: Mapping[Limit, float]  # of the median device; NaN if that is not known
    over: int  # the working devices that are past a limit
    unknown: int  # the others that lack a limit's metric
    fails_by_bursts: bool  # whether a limit on the TTFT might be met in steady state

    @property
    def excess(self) -> float:
        """Return how far the median device is past its worst limit. That is infinite if it is not known."""
        past = [limit.excess(figure) for limit, figure in self.figures.items()]
        return math.inf if any(map(math.isnan, past)) else max(past, default=0.0)

    @property
    def qualifies(self) -> bool:
        return not self.excess and self.rate > 0


def apply(limits: Sequence[Limit], option: Option, metrics: Metrics) -> LimitedOption:
    """Hold each device of an option to the limits."""
    works = option.rates > 0
    figures, is_over, is_unknown = {}, np.zeros_like(works), np.zeros_like(works)
    for limit in limits:
        by_device = metrics.column(limit.metric).reindex(option.delivery.rows).to_numpy()
        is_over |= np.array([limit.excess(figure) > 0 for figure in by_device], bool)
        is_unknown |= np.isnan(by_device)
        # A figure that is not known, as after a timeout, counts as the worst.
        worst = -math.inf if limit.is_minimum else math.inf
        median = np.median(np.where(np.isnan(by_device), worst, by_device)[works]) if works.any() else worst
        figures[limit] = float(median) if math.isfinite(median) else math.nan
    return LimitedOption(
        delivery=option.delivery,
        work=option.work,
        rates=np.where(is_over | is_unknown, 0, option.rates),
        gpus=option.gpus,
        gpus_per_host=option.gpus_per_host,
        unlimited_rate=option.rate,
        figures=figures,
        over=int((works & is_over).sum()),
        unknown=int((works & is_unknown & ~is_over).sum()),
        fails_by_bursts=any(
            limit.metric.startswith("ttft") and limit.excess(figure) > 0 for limit, figure in figures.items()
        )
        and metrics.is_of_bursts(option),
    )

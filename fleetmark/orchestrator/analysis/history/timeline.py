"""Lines a record's runs up by night, with one number for each device and each comparable case."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime

import numpy as np
import pandas as pd

from fleetmark.orchestrator.analysis.record import case_filter, comparability, imported_cases
from fleetmark.orchestrator.analysis.record.record import Record
from fleetmark.orchestrator.analysis.record.slots import Card
from fleetmark.orchestrator.analysis.statistics import arrays
from fleetmark.orchestrator.analysis.statistics.arrays import Indexes, Values
from fleetmark.orchestrator.analysis.statistics.thresholds import RECENT_NIGHTS
from fleetmark.orchestrator.model.nights import NIGHT_LENGTH

SECONDS_PER_DAY = 86400
# Load matters to a case if the figures under a light one are this much better than their devices' usual ones.
MIN_LOAD_EFFECT = 0.005


@dataclass(frozen=True)
class Case:
    """Figures that may be compared from night to night."""

    label: str
    case_id: str
    unit: str | None
    higher_is_better: bool
    group_size: int = 1

    def change(self, size: float) -> float:
        """Turn a slowdown on the log scale into the relative change of the case's value."""
        return float(np.expm1(-size if self.higher_is_better else size))


class Timeline:
    """Several runs in the order of their times. Runs of one night that share no device are one night."""

    def __init__(self, record: Record) -> None:
        self.entries = record.reduced.nights  # one for each run, or date of an import
        self.counters = record.reduced.counters
        self._neighbours = record.neighbours
        self._number_devices(record.reduced.cards)
        self._number_cases(record.reduced.series, record.cases)
        self.night_of: list[int] = []  # for each entry
        self.times: list[datetime] = []  # for each night
        is_taken = np.zeros(len(self.devices), bool)
        for entry in self.entries:
            listed = self.device_of[entry.cards]
            if not self.times or entry.time - self.times[-1] > NIGHT_LENGTH or is_taken[listed].any():
                self.times.append(entry.time)
                is_taken[:] = False
            is_taken[listed] = True
            self.night_of.append(len(self.times) - 1)
        self.is_sweep = np.ones(len(self.times), bool)  # whether the night chose no hosts or devices
        for roster, night in zip(record.reduced.rosters, self.night_of, strict=True):
            self.is_sweep[night] &= roster.is_sweep
        seconds = np.array([(time - self.times[0]).total_seconds() for time in self.times])
        # Runs of one moment are taken to be a day apart, so that they have a slope at all.
        self.days: Values = seconds / SECONDS_PER_DAY if seconds.any() else np.arange(float(len(seconds)))

    def _number_devices(self, cards: list[Card]) -> None:
        self.device_of, names = pd.factorize(np.array([card.identity for card in cards], object), sort=True)
        newest = np.zeros(len(names), int)
        for entry in self.entries:
            newest[self.device_of[entry.cards]] = entry.cards
        # Each device as its newest run lists it.
        self.devices = [replace(cards[number], device_id=cards[number].identity) for number in newest]

    def _number_cases(self, keys: pd.DataFrame, patterns: Sequence[str]) -> None:
        """Apply the rules of comparability to the distinct descriptions, which stand for all their rows."""
        self.case_of, self._scale_of = np.full(len(keys), -1), np.ones(len(keys), np.float32)
        self.cases: list[Case] = []
        self.split_labels: list[str] = []  # of the cases that have several series
        if keys.empty:
            return
        frame = keys.astype({"implementation_version": float, "group_size": float}).assign(
            pool="", value=1.0, gpu_busy_share=np.where(keys["has_gaps"].eq(True), 0.0, 1.0)
        )
        frame = frame.sort_values(["case", "case_id", "unit"])  # so that the order of the runs plays no part
        frame = case_filter.select(imported_cases.in_common_units(frame), patterns)
        frame = comparability.with_key_columns(frame)
        self._scale_of[frame.index] = frame["value"]
        for (label, case_id, *_), alike in frame.groupby(["case", *comparability.KEY_COLUMNS], dropna=False):
            self.case_of[alike.index] = len(self.cases)
            units = alike["unit"].dropna()
            higher_is_better = bool(alike["higher_is_better"].eq(True).any())
            unit, group_size = units.iloc[0] if len(units) else None, alike["group_size"].fillna(1).iloc[0]
            self.cases.append(Case(label, case_id, unit, higher_is_better, int(group_size)))
        labels = Counter(case.label for case in self.cases)
        self.split_labels = sorted(label for label, count in labels.items() if count > 1)

    def pools(self) -> Iterator[tuple[str, Indexes]]:
        """Yield each pool with the numbers of its devices."""
        pools = np.array([device.pool for device in self.devices], object)
        for pool in sorted(set(pools)):
            yield pool, np.flatnonzero(pools == pool)

    def figures(self, devices: Indexes) -> tuple[Indexes, Values, Values]:
        """Return the cases that these devices have figures of, those figures, and the ones of 0 or less.

        The figures are by case, night and device, on a log scale on which more is slower. The last array
        counts, for each case, the figures that have no logarithm and are left out. Where load matters to a
        case, the figures under a light one are left out too.
        """
        columns = np.full(len(self.devices), -1, np.int32)
        columns[devices] = np.arange(len(devices))
        column_of = columns[self.device_of]
        is_used = np.zeros(len(self.case_of), bool)
        for entry in self.entries:
            rows = entry.figures
            is_used[
                rows.series if len(devices) == len(columns) else rows.series[column_of[rows.cards] >= 0]
            ] = True
        cases = np.unique(self.case_of[is_used & (self.case_of >= 0)])
        layer_of = np.where(np.isin(self.case_of, cases), np.searchsorted(cases, self.case_of), -1)
        figures, light = (
            self._cube(cases, layer_of, column_of, len(devices), is_full) for is_full in (True, False)
        )
        unusable = np.zeros(len(cases))
        for layer, case in enumerate(cases):
            for values in (figures[layer], light[layer]):
                has_no_logarithm = (values <= 0) | np.isinf(values)
                unusable[layer] += has_no_logarithm.sum()
                values[has_no_logarithm] = np.nan
                np.log(values, out=values)
                if self.cases[case].higher_is_better:
                    np.negative(values, out=values)
            if not np.isnan(light[layer]).all() and not _load_matters(figures[layer], light[layer]):
                np.fmax(figures[layer], light[layer], out=figures[layer])
        return cases, figures, unusable

    def doubts(self, cases: Indexes, devices: Indexes) -> Values:
        """Return the doubts of the newest RECENT_NIGHTS, arranged as `figures` is."""
        start = max(len(self.times) - RECENT_NIGHTS, 0)
        doubts = np.zeros((len(self.cases) + 1, len(self.times) - start, len(self.devices)), np.float32)
        for entry, night in zip(self.entries, self.night_of, strict=True):
            if night >= start:
                rows = entry.doubts
                doubts[self.case_of[rows.series], night - start, self.device_of[rows.cards]] = rows.values
        return doubts[cases][:, :, devices]

    def _cube(
        self, cases: Indexes, layer_of: Indexes, column_of: Indexes, devices: int, is_full: bool
    ) -> Values:
        """Return the values under a full load, or else the others, by case, night and device."""
        # The last layer and column take the rows of other cases and devices.
        night_values = np.empty((len(cases) + 1, devices + 1), np.float32)
        cube = np.full((len(cases), len(self.times), devices), np.nan, np.float32)
        for entry, night in zip(self.entries, self.night_of, strict=True):
            rows = entry.figures
            chosen = (entry.loads >= self._neighbours[rows.cards]) == is_full
            if chosen.any():
                night_values[:] = np.nan
                values = np.where(chosen, rows.values * self._scale_of[rows.series], np.nan)
                values *= entry.step_ratios
                night_values[layer_of[rows.series], column_of[rows.cards]] = values
                np.fmax(cube[:, night], night_values[:-1, :-1], out=cube[:, night])
        return cube

    def counter_readings(self) -> Iterator[tuple[str, str, Values]]:
        """Yield each counter with its highest reading by night and device."""
        used = np.unique(np.concatenate([np.unique(entry.counters.series) for entry in self.entries]))
        readings = np.full((len(used), len(self.times), len(self.devices)), np.nan)
        for entry, night in zip(self.entries, self.night_of, strict=True):
            rows = entry.counters
            order = np.argsort(rows.values, kind="stable")  # of repeated places, the last is kept
            layers = np.searchsorted(used, rows.series[order])
            readings[layers, night, self.device_of[rows.cards[order]]] = rows.values[order]
        for (signal, part), values in sorted(
            zip([self.counters[number] for number in used], readings, strict=True), key=lambda pair: pair[0]
        ):
            yield signal, part, values


def _load_matters(full: Values, light: Values) -> bool:
    """Say whether a light load makes a case faster. With no device to show it, it is taken not to."""
    gaps = (light - arrays.median(full)).ravel()
    # Clipped, so that neither a slow device nor a stray figure decides.
    return bool(arrays.mean(np.clip(gaps, -0.1, 0.02)) < -MIN_LOAD_EFFECT)

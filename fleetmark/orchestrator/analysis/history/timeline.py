"""Lines the extracts of many runs up by night, with one number for each device and each comparable case."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime

import numpy as np
import pandas as pd

from fleetmark.orchestrator.analysis.evidence import case_filter, comparability, imported_cases
from fleetmark.orchestrator.analysis.evidence.device_ids import with_distinct_ids
from fleetmark.orchestrator.analysis.history.extracts import CASE_COLUMNS, Extract, Extractor
from fleetmark.orchestrator.analysis.history.series import Indexes, Values
from fleetmark.orchestrator.model.nights import NIGHT_LENGTH

SECONDS_PER_DAY = 86400


@dataclass(frozen=True)
class Device:
    """A device, as its newest run lists it."""

    device_id: str  # unique across pools
    stored_id: str
    host: str | None
    pool: str
    serial: str | None
    is_temporary: bool  # whether the id is `host:index`, of a GPU that would not tell its UUID


@dataclass(frozen=True)
class Case:
    """Figures that may be compared from night to night."""

    label: str
    case_id: str
    unit: str | None
    higher_is_better: bool

    def change(self, size: float) -> float:
        """Turn a slowdown on the log scale into the relative change of the case's value."""
        return float(np.expm1(-size if self.higher_is_better else size))


class Timeline:
    """Several runs in the order of their times. Runs of one night that share no device are one night."""

    def __init__(self, extractor: Extractor, extracts: Sequence[Extract], patterns: Sequence[str]) -> None:
        self.extracts = sorted(extracts, key=_age)
        self.counters = extractor.counters.keys
        self._number_devices(extractor)
        self._number_cases(extractor, patterns)
        self.night_of: list[int] = []  # for each extract
        self.times: list[datetime] = []  # for each night
        is_taken = np.zeros(len(self.devices), bool)
        for extract in self.extracts:
            listed = self.device_of[extract.devices]
            if not self.times or extract.time - self.times[-1] > NIGHT_LENGTH or is_taken[listed].any():
                self.times.append(extract.time)
                is_taken[:] = False
            is_taken[listed] = True
            self.night_of.append(len(self.times) - 1)
        seconds = np.array([(time - self.times[0]).total_seconds() for time in self.times])
        # Runs of one moment are taken to be a day apart, so that they have a slope at all.
        self.days: Values = seconds / SECONDS_PER_DAY if seconds.any() else np.arange(float(len(seconds)))

    def _number_devices(self, extractor: Extractor) -> None:
        """A measured GPU is the same one on another host or in another pool. An imported id may not be."""
        keys = extractor.devices.keys
        frame = pd.DataFrame(keys, columns=["device_id", "host", "pool", "serial", "is_imported"])
        imported = frame[frame["is_imported"].astype(bool)]
        ids = frame["device_id"].copy()
        if len(imported):
            ids[imported.index] = with_distinct_ids(imported, imported["is_imported"])["device_id"]
        self.device_of, names = pd.factorize(ids, sort=True)
        newest = np.full(len(names), -1)
        for extract in self.extracts:
            newest[self.device_of[extract.devices]] = extract.devices
        # The extractor may also have seen runs that were then left out.
        is_listed = newest >= 0
        self.device_of = (np.cumsum(is_listed) - 1)[self.device_of]
        self.devices = []
        for name, key in zip(names[is_listed], newest[is_listed], strict=True):
            stored_id, host, pool, serial, is_imported = keys[key]
            is_temporary = not is_imported and stored_id.startswith(f"{host}:")
            self.devices.append(Device(name, stored_id, host, pool, serial, is_temporary))

    def _number_cases(self, extractor: Extractor, patterns: Sequence[str]) -> None:
        """Apply the rules of comparability to the distinct descriptions, which stand for all their rows."""
        keys = extractor.cases.keys
        self.case_of, self._scale_of = np.full(len(keys), -1), np.ones(len(keys), np.float32)
        self.cases: list[Case] = []
        self.split_labels: list[str] = []  # of the cases that have several series
        if not keys:
            return
        frame = pd.DataFrame(keys, columns=[*CASE_COLUMNS, "has_gaps"])
        frame = frame.astype({"implementation_version": float, "group_size": float}).assign(
            pool="", value=1.0, gpu_busy_share=np.where(frame["has_gaps"].eq(True), 0.0, 1.0)
        )
        frame = frame.sort_values(["case", "case_id", "unit"])  # so that the order of the runs plays no part
        frame = case_filter.select(imported_cases.in_common_units(frame), patterns)
        frame = comparability.with_key_columns(frame)
        self._scale_of[frame.index] = frame["value"]
        for (label, case_id, *_), alike in frame.groupby(["case", *comparability.KEY_COLUMNS], dropna=False):
            self.case_of[alike.index] = len(self.cases)
            units = alike["unit"].dropna()
            higher_is_better = bool(alike["higher_is_better"].eq(True).any())
            self.cases.append(Case(label, case_id, units.iloc[0] if len(units) else None, higher_is_better))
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
        counts, for each case, the figures that have no logarithm and are left out.
        """
        columns = np.full(len(self.devices), -1, np.int32)
        columns[devices] = np.arange(len(devices))
        column_of = columns[self.device_of]
        is_used = np.zeros(len(self.case_of), bool)
        for extract in self.extracts:
            rows = extract.figures
            is_used[
                rows.cases if len(devices) == len(columns) else rows.cases[column_of[rows.devices] >= 0]
            ] = True
        cases = np.unique(self.case_of[is_used & (self.case_of >= 0)])
        layer_of = np.where(np.isin(self.case_of, cases), np.searchsorted(cases, self.case_of), -1)
        # The last layer and column take the rows of other cases and devices.
        night_values = np.empty((len(cases) + 1, len(devices) + 1), np.float32)
        figures = np.full((len(cases), len(self.times), len(devices)), np.nan, np.float32)
        for extract, night in zip(self.extracts, self.night_of, strict=True):
            rows = extract.figures
            night_values[:] = np.nan
            night_values[layer_of[rows.cases], column_of[rows.devices]] = (
                rows.values * self._scale_of[rows.cases]
            )
            np.fmax(figures[:, night], night_values[:-1, :-1], out=figures[:, night])
        unusable = np.zeros(len(cases))
        for layer, (values, case) in enumerate(zip(figures, cases, strict=True)):
            has_no_logarithm = (values <= 0) | np.isinf(values)
            unusable[layer], values[has_no_logarithm] = has_no_logarithm.sum(), np.nan
            np.log(values, out=values)
            if self.cases[case].higher_is_better:
                np.negative(values, out=values)
        return cases, figures, unusable

    def counter_readings(self) -> Iterator[tuple[str, str, Values]]:
        """Yield each counter with its highest reading by night and device."""
        readings = np.full((len(self.counters), len(self.times), len(self.devices)), np.nan)
        for extract, night in zip(self.extracts, self.night_of, strict=True):
            rows = extract.counters
            order = np.argsort(rows.values, kind="stable")  # of repeated places, the last is kept
            readings[rows.cases[order], night, self.device_of[rows.devices[order]]] = rows.values[order]
        for (signal, part), values in sorted(
            zip(self.counters, readings, strict=True), key=lambda pair: pair[0]
        ):
            yield signal, part, values


def _age(extract: Extract) -> tuple[datetime, str, str, str]:
    run = extract.run
    return extract.time, run.manifest.get("started_at") or "", run.run_id, run.location

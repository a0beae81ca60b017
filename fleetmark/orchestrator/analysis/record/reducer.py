"""Streams any number of runs into what the fleet's record is made of, in memory that barely grows.

Of each device's rows of one kind, it keeps the newest, and older ones that had a heavier load. Beside those,
each run leaves a `Night`: a few numbers for each figure, from which changes over time are found.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from fleetmark.orchestrator.analysis.record import (
    comparability,
    conditions,
    counting,
    numbering,
    rank_times,
    recency,
)
from fleetmark.orchestrator.analysis.record.device_ids import with_distinct_ids
from fleetmark.orchestrator.analysis.record.numbering import Indexes, Mask, Numbering, paired
from fleetmark.orchestrator.analysis.record.slots import Card, Roster
from fleetmark.orchestrator.analysis.statistics.arrays import Values
from fleetmark.orchestrator.analysis.statistics.thresholds import MIN_GAP
from fleetmark.orchestrator.model import nights
from fleetmark.orchestrator.model.flags import Effect, with_effect
from fleetmark.orchestrator.model.health import COUNTERS, FIRMWARE_SIGNALS, HARMLESS_XIDS
from fleetmark.orchestrator.model.run import UNDATED, Run, oldest_first
from fleetmark.orchestrator.model.status import AttemptReason, Status

# What tells one series of figures from another. Whether the GPU had gaps between its kernels is added.
SERIES_COLUMNS = [
    *("case_id", "case", "workload", "params", "implementation", "implementation_version", "node_load"),
    *("timing", "group_scope", "group_size", "unit", "higher_is_better"),
]
# A newer row stands for an older one of its series only if they agree in these too.
KIND_COLUMNS = ["status", "group_id"]
OUTPUT_COLUMNS = ["digest", "software_stack"]
# All the columns of measurements that the nights are made from.
NIGHT_COLUMNS = [
    *(*SERIES_COLUMNS, *counting.ATTEMPT_COLUMNS, "host", "pool", "value", "warnings"),
    *("attempt_reason", "started_at", "threads", "gpu_busy_share", "uncertainty", "metrics"),
]
VERSION_COLUMNS = [*conditions.SOFTWARE, "cuda_driver_version", "python_version", "vbios"]
CARD_COLUMNS = [
    *("device_id", "pool", "host", "index", "pci_address", "parent_id", "serial", "name", "fault"),
    *VERSION_COLUMNS,
]
TELLING_FLAGS = pa.array(with_effect(Effect.FAILS, Effect.WARNS, Effect.DISPLACED), pa.string())
# How a row can end without a figure, when that is the device's doing or its software's.
FAILURES = (Status.WRONG_RESULT, Status.LOST, Status.CRASHED, Status.TIMEOUT, Status.ERROR, Status.OOM)
# A figure this much worse than the device's usual one is a relapse, and no noise.
RELAPSE_RATIO = 1.12


@dataclass(frozen=True)
class Rows:
    """Rows of one night, with the numbers of their cards, and of their series or counters."""

    cards: Indexes
    series: Indexes
    values: NDArray[np.floating[Any]]


@dataclass(frozen=True)
class Night:
    """What is kept of every run, or of each date of an import, whatever newer runs have measured."""

    run: Run  # with its devices, and of its measurements only the distinct `threads`
    time: datetime
    is_dated: bool  # False for an import that has only the time at which it was made
    cards: Indexes  # the number of each row of `run.devices`
    figures: Rows  # those that count, without the contended ones. A rank's is its own compute time
    step_ratios: Values | float  # turn each rank's compute time into a step, on its pool's typical links
    loads: Indexes  # of the figures, as are the next three
    is_retest: Mask  # whether it is of a second attempt, made because the first was an outlier
    is_doubtful: Mask  # whether its doubt is large, or it may be the host's time
    has_fault: Mask  # whether a flag fails it, or the device had an Xid error that night
    doubts: Rows  # of the noisy figures: how far each may be off
    failures: dict[Status, Rows]
    contended: int
    retested: Indexes  # a card for each slow attempt that its re-test did not bear out
    counters: Rows
    firmware: dict[tuple[str, str], set[str]]  # the versions, by pool and signal
    widest_test: int  # as in `Roster`


@dataclass(frozen=True)
class Kept:
    """A run without the rows that newer ones stand for."""

    run: Run
    cards: Indexes  # of each row of its measurements, or -1
    series: Indexes
    counts: Mask


@dataclass(frozen=True)
class Reduced:
    """Some runs, reduced. The lists of runs and nights have the oldest first."""

    kept: list[Kept]
    nights: list[Night]
    rosters: list[Roster]  # one for each night
    cards: list[Card]
    series: pd.DataFrame  # SERIES_COLUMNS and `has_gaps`
    counters: list[tuple[str, str]]  # each one's signal and part
    outputs: pd.DataFrame  # each distinct `card` and `series` with OUTPUT_COLUMNS, of any attempt


def reduce(runs: Iterable[Run], as_given: bool = False) -> Reduced:
    """Reduce runs one at a time. Any order gives a right result, and the newest first the smallest.

    With `as_given`, every row is kept, and a dated import is one night.
    """
    reducer = _Reducer()
    kept, all_nights = {}, []
    for run in runs:
        one, of_run = reducer.add(run, as_given)
        kept[id(one.run)] = one
        all_nights += of_run
    ordered = [kept[id(run)] for run in oldest_first(one.run for one in kept.values())]
    all_nights.sort(key=_age)
    cards = _cards(reducer.cards.keys)
    lists = {id(night.cards): night.cards for night in all_nights}
    shared = {key: [cards[number] for number in numbers.tolist()] for key, numbers in lists.items()}
    rosters = [Roster(night.run, shared[id(night.cards)], night.widest_test) for night in all_nights]
    series = pd.DataFrame(reducer.series.keys, columns=[*SERIES_COLUMNS, "has_gaps"])
    return Reduced(ordered, all_nights, rosters, cards, series, reducer.counters.keys, reducer.outputs())


def _age(night: Night) -> tuple[datetime, str, str, str, str]:
    manifest = night.run.manifest
    times = (manifest.get("started_at") or "", manifest.get("ended_at") or "")
    return night.time, *times, night.run.run_id, night.run.location


def _cards(keys: list[tuple[Any, ...]]) -> list[Card]:
    """Make the cards, with ids that are distinct across all the runs."""
    names = [*CARD_COLUMNS, "node_size", "replaced_by", "is_imported"]
    frame = pd.DataFrame(keys, columns=names)
    device_ids = with_distinct_ids(frame, frame["is_imported"].astype(bool))["device_id"]
    cards = []
    for key, device_id in zip(keys, device_ids, strict=True):
        row = dict(zip(names, key, strict=True))
        versions = {name: row.pop(name) for name in VERSION_COLUMNS}
        cards.append(Card(stored_id=row.pop("device_id"), device_id=device_id, versions=versions, **row))
    return cards


class _Newest:
    """Remembers, for each key, the newest row under the heaviest load."""

    def __init__(self) -> None:
        self._keys = numbering.GrowingIndex()
        self._times, self._loads = np.zeros((2, 0), np.int64)

    def admit(self, keys: Indexes, times: Indexes, loads: Indexes) -> Mask:
        """Mark the rows for which no newer one with as much load has been seen, and remember them."""
        places = self._keys.places(keys)
        if new := len(self._keys) - len(self._times):
            self._times = np.append(self._times, np.zeros(new, np.int64))
            self._loads = np.append(self._loads, np.full(new, -1))
        is_heavier, is_newer = loads > self._loads[places], times >= self._times[places]
        is_best = is_heavier | (is_newer & (loads == self._loads[places]))
        self._times[places[is_best]], self._loads[places[is_best]] = times[is_best], loads[is_best]
        is_admitted: Mask = is_heavier | is_newer
        return is_admitted


class _Reducer:
    """Numbers the cards, series and counters alike in all runs, and remembers what newer runs have."""

    def __init__(self) -> None:
        self.cards: Numbering[tuple[Any, ...]] = Numbering()
        self.series: Numbering[tuple[Any, ...]] = Numbering()
        self.counters: Numbering[tuple[str, str]] = Numbering()
        self._kinds: Numbering[tuple[Any, ...]] = Numbering()
        self._digests: Numbering[tuple[Any, ...]] = Numbering()
        self._known_outputs, self._outputs = numbering.GrowingIndex(), [np.zeros((0, 2), np.int32)]
        self._devices: Numbering[tuple[Any, ...]] = Numbering()
        self._device_of: Indexes = np.zeros(0, np.int32)  # by card, a number for its id, pool and host
        self._rows, self._previous_figures, self._readings = _Newest(), _Newest(), _Newest()
        self._listings: list[tuple[pa.Table, object, Indexes]] = []

    def add(self, run: Run, as_given: bool) -> tuple[Kept, list[Night]]:
        """Take in one run."""
        run, listed = self._listed(run)
        table = run.measurements
        cards, counts = np.append(listed, -1)[_owners(run)], counting.counts(table)
        series = self._series_of(table)
        self._note_outputs(table, cards, series)
        whole = Kept(run, cards, series, counts)
        if not as_given and nights.is_dated_import(run):
            narrow = replace(run, measurements=table.select(sorted({*NIGHT_COLUMNS, *OUTPUT_COLUMNS})))
            return whole, [self.add(part, as_given=True)[1][0] for _, part in nights.split(narrow)]
        night, is_news = self._night(whole, listed)
        if as_given or run.is_imported:  # an import is dated by its rows, so none is dropped
            return whole, [night]
        keep = self._rows_to_keep(whole) | (cards < 0)
        slim = replace(run, measurements=_only(table, keep), health=run.health and _only(run.health, is_news))
        return Kept(slim, cards[keep], series[keep], counts[keep]), [night]

    def outputs(self) -> pd.DataFrame:
        """Return the distinct outputs of all the runs."""
        cards, numbers = np.concatenate(self._outputs).T
        digests = pd.DataFrame(self._digests.keys, columns=[*OUTPUT_COLUMNS, "series"])
        return digests.take(numbers).assign(card=cards).reset_index(drop=True)

    def _series_of(self, table: pa.Table) -> Indexes:
        has_gaps = pc.less(table["gpu_busy_share"], comparability.MIN_GAPLESS_SHARE)
        return self.series.of_rows(table.select(SERIES_COLUMNS).append_column("has_gaps", has_gaps))

    def _note_outputs(self, table: pa.Table, cards: Indexes, series: Indexes) -> None:
        has_digest = table["digest"].is_valid().to_numpy() & (cards >= 0)
        if has_digest.any():
            outputs = table.select(OUTPUT_COLUMNS).append_column("series", pa.array(series))
            cards, numbers = cards[has_digest], self._digests.of_rows(outputs.filter(has_digest))
            known = len(self._known_outputs)
            is_new = self._known_outputs.places(paired(cards, numbers)) >= known
            self._outputs.append(np.column_stack([cards[is_new], numbers[is_new]]))

    def _listed(self, run: Run) -> tuple[Run, Indexes]:
        """Number a run's cards. Runs that list the same devices share their columns."""
        devices, facts = run.devices.drop_columns("run_id"), (run.is_imported, run.replaced_by)
        for known, known_facts, numbers in self._listings:
            if known_facts == facts and known.equals(devices):
                place = run.devices.column_names.index("run_id")
                return replace(run, devices=known.add_column(place, "run_id", run.devices["run_id"])), numbers
        nodes = numbering.row_numbers(devices.select(["host", "node_id"]))
        columns = [devices[name].to_pylist() for name in CARD_COLUMNS]
        sizes = np.ones_like(nodes) if run.is_imported else np.bincount(nodes)[nodes]
        columns += [
            sizes.tolist(),
            list(map(run.replaced_by.get, columns[0])),
            [run.is_imported] * len(nodes),
        ]
        numbers = self.cards.of(zip(*columns, strict=True))
        self._device_of = self._devices.of(key[:3] for key in self.cards.keys)
        self._listings = [(devices, facts, numbers), *self._listings[:2]]
        return run, numbers

    def _rows_to_keep(self, whole: Kept) -> Mask:
        """Mark the rows that no newer row stands for."""
        table, series, counts = whole.run.measurements, whole.series, whole.counts
        devices, loads = np.append(self._device_of, -1)[whole.cards], conditions.loads_of(table)
        is_retest = numbering.is_in(table["attempt_reason"], [AttemptReason.RETEST])
        is_positive = table["value"].to_numpy() > 0
        # Criteria hold a link to the newest run that read it.
        has_link = [table[name].is_valid().to_numpy() for name in ("pcie_gen", "pcie_width")]
        marks = _flag_bits(table)
        is_clean = counts & is_positive & (marks == 0)
        for mark in (counts, is_positive, is_retest & ~counts, *has_link):
            marks = marks << 1 | mark
        kind = table.select(KIND_COLUMNS).append_column("marks", pa.array(marks))
        kind = kind.append_column("series", pa.array(series))
        keys, times = paired(devices, self._kinds.of_rows(kind)), recency.microseconds(whole.run)
        keep = self._rows.admit(keys, times, loads)

        # Pairs are judged against the other pairs of their run, so these stay or go together.
        is_pair = numbering.is_in(table["group_scope"], ["pairs", "gpu_pairs"])
        if is_pair.any():
            meshes = numbering.row_numbers(table.select(["pool", "case_id"]))
            keep |= is_pair & np.isin(meshes, meshes[keep & is_pair])
        # The figure before the newest shows whether the runs disagree.
        older = is_clean & ~keep & ~is_pair
        keep[older] = self._previous_figures.admit(keys[older], times[older], loads[older])
        return keep

    def _night(self, whole: Kept, listed: Indexes) -> tuple[Night, Mask]:
        """Make a run's night. Also returns which of its health readings to keep."""
        run, cards, series, counts = whole.run, whole.cards, whole.series, whole.counts
        table = run.measurements
        values, loads = table["value"].to_numpy(), conditions.loads_of(table)

        doubts, step_ratios = counting.doubts(table), None
        if len(ranks := rank_times.of(table)):
            values, step_ratios = values.copy(), np.ones(len(values))
            values[ranks.index], doubts[ranks.index] = ranks["compute"], ranks["doubt"]
            step_ratios[ranks.index] = rank_times.step_ratios(table, ranks)

        def rows(chosen: Mask, numbers: NDArray[np.floating[Any]] = values) -> Rows:
            return Rows(cards[chosen].astype(np.int32), series[chosen], numbers[chosen].astype(np.float32))

        statuses, names = numbering.coded(table["status"])
        by_status = {name: (statuses == code) & (cards >= 0) for code, name in enumerate(names.to_pylist())}
        is_measured = by_status.get(Status.OK, np.zeros_like(counts)) & ~np.isnan(values)
        is_clean = is_measured & ~counting.has_flag(table, Effect.DISPLACED)
        is_figure = is_clean & counts
        is_doubtful = (doubts > MIN_GAP) | counting.has_flag(table, Effect.TIMES_THE_HOST)
        is_retest = is_figure & numbering.is_in(table["attempt_reason"], [AttemptReason.RETEST])
        is_retest &= table["group_scope"].is_null().to_numpy()
        failed = {status: by_status[status] & counts for status in FAILURES if status in by_status}
        is_news, counters, firmware, with_xid = self._read_health(run, listed)
        has_dates = not run.is_imported or nights.is_dated_import(run)
        began = pc.min(table["started_at"]).as_py() if run.is_imported and has_dates else run.measured_at
        threads = pa.table({"threads": table["threads"].unique()})
        night = Night(
            run=Run(run.location, run.manifest, run.devices, threads, label=run.label),
            time=began or UNDATED,
            is_dated=has_dates,
            cards=listed,
            figures=rows(is_figure),
            step_ratios=1.0 if step_ratios is None else step_ratios[is_figure],
            loads=loads[is_figure],
            is_retest=is_retest[is_figure],
            is_doubtful=is_doubtful[is_figure],
            has_fault=(counting.has_flag(table, Effect.FAILS) | np.isin(cards, with_xid))[is_figure],
            doubts=rows(is_figure & (doubts > 0), doubts),
            failures={status: rows(chosen) for status, chosen in failed.items() if chosen.any()},
            contended=int(np.count_nonzero(is_measured & counts & ~is_clean)),
            retested=cards[
                _were_slow(table, paired(cards, series), is_clean & ~is_doubtful & ~counts, is_retest)
            ],
            counters=counters,
            firmware=firmware,
            widest_test=_widest_test(table) if run.is_imported else 0,
        )
        return night, is_news

    def _read_health(
        self, run: Run, listed: Indexes
    ) -> tuple[Mask, Rows, dict[tuple[str, str], set[str]], Indexes]:
        """Return the readings to keep, the counters, the firmware, and the cards that had an Xid error.

        A reading is kept if something grew, or no newer run has read its signal.
        """
        health = run.health
        if not health:
            return np.zeros(0, bool), Rows(listed[:0], listed[:0], np.zeros(0)), {}, listed[:0]
        owners = numbering.positions(health["device_id"], run.devices["device_id"])
        signals, distinct = numbering.distinct_rows(health.select(["signal", "part"]))

        def rows_of(is_wanted: Iterable[bool]) -> Mask:
            chosen: Mask = np.fromiter(is_wanted, bool)[signals] & (owners >= 0)
            return chosen

        numbers, values = self.counters.of(distinct)[signals], health["after"].to_numpy()
        is_counter = rows_of(signal in COUNTERS for signal, _ in distinct) & ~np.isnan(values)
        counters = Rows(listed[owners[is_counter]], numbers[is_counter], values[is_counter])

        firmware: dict[tuple[str, str], set[str]] = {}
        is_firmware = rows_of(signal in FIRMWARE_SIGNALS for signal, _ in distinct)
        versions = health.select(["signal", "text"]).filter(is_firmware)
        versions = versions.append_column("pool", run.devices["pool"].take(owners[is_firmware]))
        for signal, text, pool in numbering.distinct_rows(versions.drop_null())[1]:
            firmware.setdefault((pool, signal), set()).add(text)

        is_xid = rows_of(signal == "xid" and bool(part) for signal, part in distinct)
        is_harmless = rows_of(part in map(str, HARMLESS_XIDS) for _, part in distinct)
        devices = np.append(self._device_of[listed], -1)[owners]
        has_value = ~np.isnan(values) | health["text"].is_valid().to_numpy()
        times = np.full(len(owners), recency.as_microseconds(run.measured_at))
        is_newest = self._readings.admit(
            paired(devices, 2 * numbers + has_value), times, np.zeros_like(times)
        )
        has_grown = health["growth"].fill_null(0).to_numpy() != 0
        return is_newest | is_xid | has_grown, counters, firmware, listed[owners[is_xid & ~is_harmless]]


def _owners(run: Run) -> Indexes:
    """Return, for each measurement, the row of its device. An import may have one id on several hosts."""
    listed, table = run.devices["device_id"], run.measurements
    if not run.is_imported or len(listed.unique()) == len(listed):
        return numbering.positions(table["device_id"], listed)
    key = ["device_id", "host", "pool"]
    row_of = {tuple(row.values()): n for n, row in enumerate(run.devices.select(key).to_pylist())}
    numbers, distinct = numbering.distinct_rows(table.select(key))
    return np.array([row_of.get(row, -1) for row in distinct], np.int32)[numbers]


def _widest_test(table: pa.Table) -> int:
    """Count the most ranks that any group has on one host."""
    ranks = table.select(["group_id", "host", "device_id"]).filter(table["group_id"].is_valid())
    counts = ranks.group_by(["group_id", "host"]).aggregate([("device_id", "count_distinct")])
    return pc.max(counts["device_id_count_distinct"]).as_py() or 0


def _flag_bits(table: pa.Table) -> Indexes:
    """Give each row a bit for each of its flags that bears on a verdict."""
    warnings = table["warnings"].combine_chunks()
    places = pc.index_in(pc.list_flatten(warnings), TELLING_FLAGS)
    bits = np.zeros(table.num_rows, np.int64)
    rows = pc.list_parent_indices(warnings).filter(places.is_valid()).to_numpy()
    np.bitwise_or.at(bits, rows, 1 << places.drop_null().to_numpy().astype(np.int64))
    return bits


def _were_slow(table: pa.Table, cells: Indexes, is_overruled: Mask, is_retest: Mask) -> Indexes:
    """Return the rows of attempts on one device that were far worse than the re-test which counts."""
    if not is_overruled.any():
        return cells[:0]
    values = table["value"].to_numpy()
    retests = pd.Series(values[is_retest], cells[is_retest]).groupby(level=0).last()
    first, second = values[is_overruled], retests.reindex(cells[is_overruled]).to_numpy()
    is_rate = table["higher_is_better"].fill_null(False).to_numpy()[is_overruled]
    was_slow = np.where(is_rate, second > RELAPSE_RATIO * first, first > RELAPSE_RATIO * second)
    return np.flatnonzero(is_overruled)[was_slow]


def _only(table: pa.Table, keep: Mask) -> pa.Table:
    """Copy the kept rows, so that the memory of the others is freed."""
    return table if keep.all() else table.take(np.flatnonzero(keep))

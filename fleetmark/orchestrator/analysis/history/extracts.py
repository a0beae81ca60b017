"""Reduces each run to the few arrays that a history needs, so that a year of runs fits in memory."""

from dataclasses import dataclass, replace
from datetime import datetime

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fleetmark.orchestrator.analysis.evidence import comparability, counting
from fleetmark.orchestrator.analysis.history import categories, counters, environment
from fleetmark.orchestrator.analysis.history.categories import Numbering
from fleetmark.orchestrator.analysis.history.series import Indexes, Mask, Values
from fleetmark.orchestrator.model import nights
from fleetmark.orchestrator.model.flags import Effect, with_effect
from fleetmark.orchestrator.model.run import UNDATED, Run
from fleetmark.orchestrator.model.status import Status

# What tells one series of figures from another. `gpu_busy_share` is added, as 0 or 1.
CASE_COLUMNS = [
    *("case_id", "case", "workload", "params", "implementation", "implementation_version", "node_load"),
    *("timing", "group_scope", "group_size", "unit", "higher_is_better"),
]
COUNTING_COLUMNS = [*counting.ATTEMPT_COLUMNS, "warnings", "value"]
COLUMNS = {
    "measurements": [*COUNTING_COLUMNS, "host", "threads", "started_at", "gpu_busy_share", *CASE_COLUMNS[1:]],
    "devices": ["device_id", "pool", "host", "serial", "pci_address", *environment.DEVICE_COLUMNS],
    "health": ["device_id", "signal", "part", "after", "text"],
}
FIRMWARE_SIGNALS = ("gsp_firmware", "port_firmware")
# How a row can end without a figure, when that is the device's doing or its software's.
FAILURES = (
    *(Status.WRONG_RESULT, Status.LOST, Status.CRASHED),
    *(Status.TIMEOUT, Status.ERROR, Status.OOM),
)

# The stored id, the host, the pool, the serial, and whether it is imported.
DeviceKey = tuple[str, str | None, str, str | None, bool]


@dataclass(frozen=True)
class Rows:
    """Rows of one run. Devices and cases have the numbers that the `Extractor` gave them."""

    devices: Indexes
    cases: Indexes
    values: Values


@dataclass(frozen=True)
class Extract:
    """What a history needs of one run, or of one date of an import."""

    run: Run  # with its devices, and of its measurements only the distinct `threads`
    time: datetime
    is_dated: bool  # False for an import that has only the time at which it was made
    devices: Indexes  # the number of each row of `run.devices`
    figures: Rows  # those that count, without the contended ones
    failures: dict[Status, Rows]
    contended: int
    counters: Rows  # whose `cases` are the numbers of counters
    firmware: dict[tuple[str, str], set[str]]  # the versions, by pool and signal


class Extractor:
    """Makes extracts, in which a device, a case and a counter have one number throughout."""

    def __init__(self) -> None:
        self.devices: Numbering[DeviceKey] = Numbering()
        self.cases: Numbering[tuple[object, ...]] = Numbering()
        self.counters: Numbering[tuple[str, str]] = Numbering()  # by signal and part
        self._last_listing: tuple[pa.Table, bool, Indexes] | None = None

    def extracts(self, run: Run) -> list[Extract]:
        """Reduce a run that has at least `COLUMNS`. An import gives an extract for each of its dates."""
        measurements = run.measurements.select(COLUMNS["measurements"])
        run = Run(
            run.location,
            run.manifest,
            run.devices.select(COLUMNS["devices"]),
            measurements,
            health=run.health,
            label=run.label,
        )
        if not nights.is_dated_import(run):
            return [self._extract(run, run.measured_at or UNDATED, not run.is_imported)]
        return [self._extract(part, time, is_dated=True) for time, part in nights.split(run)]

    def _extract(self, run: Run, time: datetime, is_dated: bool) -> Extract:
        listed, devices = self._listed(run)
        table = run.measurements
        owners = _owners(run)
        has_gaps = pc.less(table["gpu_busy_share"], comparability.MIN_GAPLESS_SHARE)
        numbers, distinct = categories.distinct_rows(
            table.select(CASE_COLUMNS).append_column("gaps", has_gaps)
        )
        cases, values = self.cases.of(distinct)[numbers], table["value"].to_numpy()
        counts = _counts(table, owners) & (owners >= 0)

        def rows(chosen: Mask) -> Rows:
            return Rows(devices[owners[chosen]], cases[chosen], values[chosen].astype(np.float32))

        is_ok = counts & categories.is_in(table["status"], [Status.OK])
        is_figure, is_displaced = is_ok & ~np.isnan(values), _is_displaced(table)
        failures = {}
        if (counts & ~is_ok).any():
            failed = {status: counts & categories.is_in(table["status"], [status]) for status in FAILURES}
            failures = {status: rows(chosen) for status, chosen in failed.items() if chosen.any()}
        threads = pa.table({"threads": table["threads"].unique()})
        return Extract(
            replace(run, devices=listed, measurements=threads, health=None),
            time,
            is_dated,
            devices,
            rows(is_figure & ~is_displaced),
            failures,
            int(np.count_nonzero(is_figure & is_displaced)),
            self._counters(run, devices),
            _firmware(run),
        )

    def _listed(self, run: Run) -> tuple[pa.Table, Indexes]:
        """Number a run's devices. Successive runs that list the same ones share one table."""
        last = self._last_listing
        if last is None or last[1] != run.is_imported or not last[0].equals(run.devices):
            columns = (run.devices[name].to_pylist() for name in ("device_id", "host", "pool", "serial"))
            ids, hosts, pools, serials = columns
            keys = zip(ids, hosts, pools, serials, [run.is_imported] * len(ids), strict=True)
            last = self._last_listing = run.devices, run.is_imported, self.devices.of(keys)
        return last[0], last[2]

    def _counters(self, run: Run, devices: Indexes) -> Rows:
        if not run.health:
            return Rows(devices[:0], devices[:0], np.zeros(0))
        health = run.health.select(["device_id", "signal", "part", "after"])
        health = health.filter(categories.is_in(health["signal"], counters.SUBJECTS))
        owners = categories.positions(health["device_id"], run.devices["device_id"])
        numbers, distinct = categories.distinct_rows(health.select(["signal", "part"]))
        values = health["after"].to_numpy()
        is_read = (owners >= 0) & ~np.isnan(values)
        return Rows(devices[owners[is_read]], self.counters.of(distinct)[numbers[is_read]], values[is_read])


def _owners(run: Run) -> Indexes:
    """Return, for each measurement, the row of its device. An import may have one id on several hosts."""
    listed, table = run.devices["device_id"], run.measurements
    if not run.is_imported or len(listed.unique()) == len(listed):
        return categories.positions(table["device_id"], listed)
    keys = zip(listed.to_pylist(), run.devices["host"].to_pylist(), strict=True)
    row_of = {key: row for row, key in enumerate(keys)}
    numbers, distinct = categories.distinct_rows(table.select(["device_id", "host"]))
    return np.array([row_of.get(key, -1) for key in distinct], np.int32)[numbers]


def _counts(table: pa.Table, owners: Indexes) -> Mask:
    """Mark the rows that count. A device's only row of a case does, and `counting` chooses among the rest."""
    codes, case_ids = categories.coded(table["case_id"])
    cells = (owners + 1).astype(np.int64) * len(case_ids) + codes
    has_rivals = np.bincount(cells)[cells] > 1
    if table["parent_case_id"].null_count < table.num_rows:
        # Each load or benchmark has an id of its own, and competes with the rows of the whole case too.
        parents = table["parent_case_id"]
        is_of_parts = pc.is_valid(parents).to_numpy() | categories.is_in(
            table["case_id"], categories.coded(parents)[1].to_pylist()
        )
        is_retried = table["attempt"].fill_null(1).to_numpy() > 1
        has_rivals |= is_of_parts & np.isin(owners, owners[is_of_parts & is_retried])
    counts = ~has_rivals
    if has_rivals.any():
        rivals = table.select([*COUNTING_COLUMNS, "group_scope", "group_size"]).filter(has_rivals)
        rivals = categories.plain(rivals.drop_columns("device_id"))
        rivals = rivals.append_column("device_id", pa.array(owners[has_rivals]))
        counted = counting.middle_groups(
            counting.counted_attempts(rivals, ["value", "group_scope", "group_size"])
        )
        counts[np.flatnonzero(has_rivals)[counted.index]] = True
    return counts


def _is_displaced(table: pa.Table) -> Mask:
    warnings = table["warnings"].combine_chunks()
    displacing = pa.array(with_effect(Effect.DISPLACED), pa.string())
    rows = pc.list_parent_indices(warnings).filter(pc.is_in(pc.list_flatten(warnings), displacing))
    is_displaced = np.zeros(table.num_rows, bool)
    is_displaced[rows.to_numpy()] = True
    return is_displaced


def _firmware(run: Run) -> dict[tuple[str, str], set[str]]:
    versions: dict[tuple[str, str], set[str]] = {}
    if run.health:
        health = run.health.select(["device_id", "signal", "text"])
        health = health.filter(categories.is_in(health["signal"], FIRMWARE_SIGNALS))
        owners = categories.positions(health["device_id"], run.devices["device_id"])
        pools = run.devices["pool"].take(pa.array(owners, mask=owners < 0))
        for signal, text, pool in categories.distinct_rows(
            health.drop_columns("device_id").append_column("pool", pools)
        )[1]:
            if text is not None and pool is not None:
                versions.setdefault((pool, signal), set()).add(text)
    return versions

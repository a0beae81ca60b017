"""Follows the devices from run to run: which are there, and which a newer run should have had and lacks."""

import operator
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fleetmark.orchestrator.analysis.evidence.device_ids import with_distinct_ids
from fleetmark.orchestrator.analysis.evidence.numbering import distinct_rows
from fleetmark.orchestrator.model import nights
from fleetmark.orchestrator.model.options import RunOptions, Selection
from fleetmark.orchestrator.model.run import UNDATED, Run
from fleetmark.orchestrator.model.status import NOT_ATTEMPTED

# An import does not say which devices it was meant to have. One that repeats this share of a pool is taken
# for the whole pool again. A re-test of the rejects has fewer, unless the pool is past saving.
MIN_REPEATED_SHARE = 0.75


@dataclass(frozen=True, eq=False)
class ListedDevice:
    """A row of a run's devices.parquet. The runs that list a device alike share one record of it."""

    device_id: str  # as in `Evidence`, as is `stored_id`
    stored_id: str
    pool: str
    host: str | None
    index: int | None
    pci_address: str | None
    is_temporary: bool  # whether the id is `host:index`, of a GPU that would not tell its UUID
    replaced_by: str | None = None  # the id of the device that took its place when the run was resumed


@dataclass(frozen=True)
class Roster:
    """The devices that one run planned, in the order of its devices.parquet."""

    run: Run
    devices: list[ListedDevice]

    @cached_property
    def selection(self) -> Selection | None:
        """Return which devices the run asked for, or None if it does not say, as for an import."""
        if "request" not in self.run.manifest:
            return None
        return RunOptions.from_manifest(self.run.manifest).selection

    @cached_property
    def hosts(self) -> set[str]:
        return {device.host for device in self.devices if device.host}

    @cached_property
    def pool_sizes(self) -> Counter[str]:
        return Counter(device.pool for device in self.devices if not device.replaced_by)

    @cached_property
    def temporary_ids(self) -> dict[str | None, str]:
        """Return, by host, a temporary id that the run has there."""
        return {device.host: device.stored_id for device in self.devices if device.is_temporary}

    @cached_property
    def _ids(self) -> set[str]:
        # A measured GPU is the same one under another pool's label. An imported id may be another device.
        stored_ids = set() if self.run.is_imported else {device.stored_id for device in self.devices}
        return stored_ids | {device.device_id for device in self.devices}

    def has(self, device: ListedDevice) -> bool:
        return device.device_id in self._ids or device.stored_id in self._ids

    def left_out(self, device: ListedDevice) -> bool:
        """Say whether the run's selection would pass over this device, even if it were there."""
        if self.selection is None:
            return False
        limit = self.selection.max_per_pool
        is_pool_full = limit is not None and self.pool_sizes[device.pool] >= limit
        return is_pool_full or not self.selection.fits(device.pool, device.host or "", device.stored_id)

    def is_of_same_fleet(self, other: "Roster") -> bool:
        """Say whether two runs share a host or a device. Runs of other clouds or nodes share neither."""
        kinds = {roster.run.manifest.get("sweep", {}).get("device") for roster in (self, other)}
        if len(kinds - {None}) > 1:  # a run of the CPUs says nothing of the GPUs
            return False
        return not self.hosts.isdisjoint(other.hosts) or not self._ids.isdisjoint(other._ids)


@dataclass(frozen=True)
class Absence:
    """A device of an older run is not in a newer one that would have had it."""

    device: ListedDevice
    location: str  # of the newer run
    temporary_id: str | None  # of a GPU of its host that would not tell its UUID in that run


def by_night(runs: Sequence[Run]) -> list[Run]:
    """Put a run for each of its nights in the place of each dated import. The oldest comes first."""
    parts = []
    for run in runs:
        if nights.is_dated_import(run):
            narrow = replace(run, measurements=run.measurements.select(["device_id", "host", "started_at"]))
            parts += [night for _, night in nights.split(narrow)]
        else:
            parts.append(run)
    return parts if len(parts) == len(runs) else sorted(parts, key=lambda run: run.measured_at or UNDATED)


def rosters_of(runs: Sequence[Run]) -> list[Roster]:
    """List each run's devices, with ids that are distinct across all the runs."""
    if not runs:
        return []
    distinct, numbers = distinct_rows(pa.concat_tables(map(_listing, runs)))
    frame = distinct.to_pandas()
    device_ids = with_distinct_ids(frame, frame["is_imported"])["device_id"]
    devices = np.empty(distinct.num_rows, object)
    for n, (row, device_id) in enumerate(zip(distinct.to_pylist(), device_ids, strict=True)):
        stored_id, is_imported = row.pop("device_id"), row.pop("is_imported")
        is_temporary = not is_imported and stored_id.startswith(f"{row['host']}:")
        devices[n] = ListedDevice(device_id, stored_id, **row, is_temporary=is_temporary)
    by_run = np.split(devices[numbers], np.cumsum([run.devices.num_rows for run in runs])[:-1])
    return [Roster(run, listed.tolist()) for run, listed in zip(runs, by_run, strict=True)]


def _listing(run: Run) -> pa.Table:
    """Return what a run says of its devices, for `ListedDevice`."""
    table = run.devices.select(["device_id", "pool", "host", "index", "pci_address"])
    replaced_at = pc.index_in(table["device_id"], pa.array(list(run.replaced_by), pa.string()))
    successors = pa.array(list(run.replaced_by.values()), pa.string())
    table = table.append_column("replaced_by", successors.take(replaced_at))
    return table.append_column("is_imported", pa.repeat(run.is_imported, table.num_rows))


def absences(oldest_first: Sequence[Roster]) -> list[Absence]:
    """List the devices that a newer run lacks, and that no run has had since."""
    absent: dict[str, Absence] = {}
    # The runs so far that listed each device, as one bit for each position.
    listed_by: dict[ListedDevice, int] = defaultdict(int)
    for position, newer in enumerate(oldest_first):
        absent = {name: absence for name, absence in absent.items() if not newer.has(absence.device)}
        gone = {device: runs for device, runs in listed_by.items() if not newer.has(device)}
        for device in _expected(gone, oldest_first[:position], newer):
            absent[device.device_id] = Absence(
                device, newer.run.location, newer.temporary_ids.get(device.host)
            )
        for device in newer.devices:
            # A temporary id has failures of its own, which stand until the GPU tells its UUID.
            # A replaced device had gone before its run ended, and `replaced` accounts for it.
            if not device.is_temporary and not device.replaced_by:
                listed_by[device] |= 1 << position
    return list(absent.values())


def _expected(gone: dict[ListedDevice, int], older: Sequence[Roster], newer: Roster) -> list[ListedDevice]:
    """List those of the gone devices that the newer run was meant to have, the last seen last."""
    gone = {device: runs for device, runs in gone.items() if not newer.left_out(device)}
    any_listed = reduce(operator.or_, gone.values(), 0)
    same_fleet = [
        n for n, roster in enumerate(older) if any_listed >> n & 1 and newer.is_of_same_fleet(roster)
    ]
    if newer.selection is None:
        return [
            device
            for n in same_fleet
            for device in _of_repeated_pools(
                [d for d, runs in gone.items() if runs >> n & 1], older[n], newer
            )
        ]
    of_fleet = sum(1 << n for n in same_fleet)
    last_seen = {device: (runs & of_fleet).bit_length() for device, runs in gone.items() if runs & of_fleet}
    return sorted(last_seen, key=last_seen.__getitem__)


def _of_repeated_pools(gone: list[ListedDevice], older: Roster, newer: Roster) -> list[ListedDevice]:
    """Keep those of an older run's gone devices that a run with no recorded selection was meant to have."""
    gone_by_pool = Counter(device.pool for device in gone)
    return [
        device
        for device in gone
        if gone_by_pool[device.pool] <= (1 - MIN_REPEATED_SHARE) * older.pool_sizes[device.pool]
        or device.host in newer.temporary_ids
    ]


def replaced(oldest_first: Sequence[Roster]) -> list[ListedDevice]:
    """List the devices that another replaced in the newest run that has them."""
    newest = {device.device_id: device for roster in oldest_first for device in roster.devices}
    return [device for device in newest.values() if device.replaced_by]


def is_left_to_successor(rows: pd.DataFrame, runs: Sequence[Run]) -> pd.Series:
    """Say of each row of the evidence whether it is a case that a replaced device never got to run.

    Its pool does not lack that case, since the successor is held to the whole sweep.
    """
    is_replaced = pd.Series(False, rows.index)
    for run in runs:
        if run.replaced_by:
            is_replaced |= (rows["run_id"] == run.run_id) & rows["stored_id"].isin(run.replaced_by)
    return is_replaced & rows["status"].isin(NOT_ATTEMPTED)


def identified(oldest_first: Sequence[Roster]) -> set[str]:
    """Return the temporary ids whose GPU is back: a newer run has a GPU with a UUID in its place.

    The place is the PCI address if that is known, and else the index.
    When the driver drops a GPU, the next one takes its index. So a GPU that stood beside it does not count.
    """
    last_seen = {
        device.stored_id: (position, device)
        for position, roster in enumerate(oldest_first)
        for device in roster.devices
        if device.is_temporary
    }
    return {
        temporary_id
        for temporary_id, (position, unknown) in last_seen.items()
        if any(
            device.host == unknown.host
            and (
                device.pci_address == unknown.pci_address
                if unknown.pci_address
                else device.index == unknown.index
            )
            and not device.is_temporary
            and not oldest_first[position].has(device)
            for newer in oldest_first[position + 1 :]
            for device in newer.devices
        )
    }


def missing_gpus(oldest_first: Sequence[Roster]) -> int:
    """Count the GPUs that `--expect-gpus` waited for in vain. A newer run that expected as many recounts."""

    def request(roster: Roster) -> Selection | None:
        return replace(roster.selection, expect_timeout=0) if roster.selection else None

    return sum(
        older.run.missing_gpus
        for position, older in enumerate(oldest_first)
        if older.run.missing_gpus
        and not any(
            older.selection and request(newer) == request(older) and newer.is_of_same_fleet(older)
            for newer in oldest_first[position + 1 :]
        )
    )

"""Writes a run folder as results arrive: first in small parts, which are compacted at the end."""

import contextlib
import dataclasses
import math
import secrets
import time
from collections.abc import Callable, Iterable, Sequence
from datetime import datetime, timezone

import pyarrow as pa

from fleetmark.orchestrator.model.health import HealthReading
from fleetmark.orchestrator.model.manifest import Manifest, RunState
from fleetmark.orchestrator.model.measurement import LayerTiming, Measurement, TelemetryPoint
from fleetmark.orchestrator.store import checksum, location, parts, reader, schema
from fleetmark.orchestrator.store.destination import Destination
from fleetmark.orchestrator.store.folder import Folder, as_json, as_parquet

BATCH_SECONDS = 0.4  # with the scheduler's ticks and the write itself, no result waits a second
# A burn-in's windows wait for this share of the time run so far, so that days don't make 100,000 parts.
WINDOW_WAIT_SHARE = 0.01
MIN_WINDOW_WAIT_SECONDS = 1.0
MAX_WINDOW_WAIT_SECONDS = 60.0
SET_ASIDE_SUFFIX = ".damaged"
# Most important first, in case the driver is killed while it writes the final files.
FINAL_ORDER = ("health", "measurements", "ceilings", "telemetry", "layers")


class RunWriter:
    def __init__(
        self,
        folder: Folder,
        manifest: Manifest,
        devices: Sequence[object],
        *,
        resume: bool = False,
        warn: Callable[[str], None] = lambda _: None,
        now: Callable[[], float] = time.monotonic,
    ) -> None:
        """Take the folder's lease and save the plan. `devices` are records for devices.parquet."""
        self._manifest: Manifest = {"format_version": schema.FORMAT_VERSION, "started_at": _timestamp()}
        self._manifest |= manifest
        self._manifest |= {"state": "running", "ended_at": None}
        self._manifest.pop("tables", None)
        if resume:
            self._manifest["resumed_at"] = [*manifest.get("resumed_at", ()), _timestamp()]
        self._pending: dict[str, list[object]] = {name: [] for name in schema.GROWING}
        self._pending_windows: list[TelemetryPoint] = []
        self._warn = warn
        self._now = now
        self._began_at = now()
        self._flushed_at = -math.inf
        self._batches = 0
        # Sorts after the parts of earlier drivers, and can't collide with those of a rival driver.
        self._part_prefix = f"{len(self._manifest.get('resumed_at', ())):06}-{secrets.token_hex(3)}"
        self._destination = Destination(folder, warn)
        try:
            self._save_plan(folder, devices, resume)
        except BaseException:
            self.close()
            raise

    def _save_plan(self, folder: Folder, devices: Sequence[object], resume: bool) -> None:
        devices_file = {"devices.parquet": as_parquet([schema.table(devices, schema.DEVICES)])}
        manifest_file = {schema.MANIFEST: as_json(self._manifest)}
        if resume:  # an old run must say "running" before anything else in it changes
            parts.verify_compacted(folder)
            outdated = dict.fromkeys(["comparison.parquet", "report.html"])
            self._destination.begin({**manifest_file, **devices_file, **outdated})
            self._set_aside_damaged_parts()
        else:
            location.require_free(folder)
            self._destination.begin(devices_file | manifest_file)  # a new run exists once it has a manifest

    def _set_aside_damaged_parts(self) -> None:
        """Move damaged parts out of `parts/`, and record that in the manifest, for every later reader."""
        complete = self._destination.complete
        for file, reason in parts.damaged(complete).items():
            if content := self._intact_upload(file):
                self._destination.add({file: content})
                continue
            new_name = file.removeprefix(f"{schema.PARTS}/") + SET_ASIDE_SUFFIX
            note = f"A damaged part was set aside as {new_name} ({reason}). {parts.consequence(file)}"
            self._manifest["warnings"] = [*self._manifest.get("warnings", ()), note]
            self._destination.add(
                {new_name: complete.read(file), schema.MANIFEST: as_json(self._manifest), file: None}
            )
            self._warn(note)

    def _intact_upload(self, file: str) -> bytes | None:
        """Return the folder's copy of a part, if only the spool's copy is damaged."""
        with contextlib.suppress(OSError, ValueError):
            content = self._destination.folder.read(file)
            if checksum.verify(content):
                return content
        return None

    def read(self) -> reader.StoredRun:
        """Return the run with all that has been added so far."""
        self.flush()
        return reader.read_run(self._destination.complete)

    def add(
        self,
        measurements: Iterable[Measurement],
        telemetry: Iterable[TelemetryPoint],
        layers: Iterable[LayerTiming] = (),
    ) -> None:
        self._pending["measurements"] += measurements
        self._pending["telemetry"] += telemetry
        self._pending["layers"] += layers
        self.flush_if_due()

    def add_ceiling(self, measurement: Measurement) -> None:
        """Add an attempt at a ceiling. It is written with the next measurement."""
        self._pending["ceilings"].append(measurement)

    def add_health(self, readings: Iterable[HealthReading]) -> None:
        self._pending["health"] += readings

    def add_windows(self, windows: Iterable[TelemetryPoint]) -> None:
        """Add telemetry of a burn-in that is still running."""
        self._pending_windows += windows

    def flush_if_due(self) -> None:
        now = self._now()
        wait = BATCH_SECONDS
        if not self._pending["measurements"]:
            wait = WINDOW_WAIT_SHARE * (now - self._began_at)
            wait = min(max(wait, MIN_WINDOW_WAIT_SECONDS), MAX_WINDOW_WAIT_SECONDS)
        if now - self._flushed_at >= wait:
            self.flush()

    def flush(self) -> None:
        """Write what is pending as one batch of parts."""
        tables = {}
        if self._pending_windows:
            tables[parts.TRACE] = schema.table(self._pending_windows, schema.TELEMETRY)
            self._pending_windows = []
        if self._pending["health"]:
            tables["health"] = schema.table(self._pending["health"], schema.HEALTH)
            self._pending["health"] = []
        if self._pending["measurements"]:  # readers skip a batch's other parts if it has no measurements
            for name, records in self._pending.items():
                if records:
                    tables[name] = schema.table(records, schema.GROWING[name])
            self._pending = {name: [] for name in schema.GROWING}
        if not tables:
            return
        self._batches += 1
        batch = f"{self._part_prefix}-{self._batches:06}"
        self._destination.add({parts.name(name, batch): as_parquet([rows]) for name, rows in tables.items()})
        self._flushed_at = self._now()

    def finish(
        self,
        state: RunState,
        compare: Callable[[reader.StoredRun], pa.Table],
        measurements: pa.Table | None = None,
    ) -> reader.StoredRun:
        """Compact the parts, with a `not_run` row for whatever has none, and give up the lease.

        `measurements` are for a run that has them all at once, and so wrote no parts.
        """
        try:
            self.flush()
            self._set_aside_damaged_parts()
            run = self.read()
            if measurements is not None:
                run = dataclasses.replace(run, measurements=measurements)
            files = {}
            for name in FINAL_ORDER:
                if name == "measurements":
                    files[f"{name}.parquet"] = as_parquet([run.measurements])
                elif content := parts.compacted(run.folder, name):
                    files[f"{name}.parquet"] = content
            files["comparison.parquet"] = as_parquet([compare(run)])
            tables = {"devices": run.devices, "measurements": run.measurements, "health": run.health}
            self._manifest |= {"state": state, "ended_at": _timestamp()}
            self._manifest["tables"] = {
                name: {"rows": table.num_rows, "columns": table.column_names}
                for name, table in tables.items()
                if table
            }
            files[schema.MANIFEST] = as_json(self._manifest)
            self._destination.finish(files, is_urgent=state == "interrupted")
            folder = self._destination.folder
            return dataclasses.replace(run, location=str(folder), manifest=self._manifest, folder=folder)
        finally:
            self.close()

    def close(self) -> None:
        self._destination.close()


def _timestamp() -> str:
    """Write the time finely enough to order two imports of the same second."""
    return datetime.now(timezone.utc).isoformat(timespec="microseconds")

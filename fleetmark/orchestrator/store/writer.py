"""Writes a run folder as results arrive."""

import math
import shutil
import time
from collections.abc import Callable, Iterable
from datetime import datetime, timezone
from pathlib import Path

import pyarrow as pa

from fleetmark.orchestrator.errors import StorageError
from fleetmark.orchestrator.records import Row
from fleetmark.orchestrator.store import files, location, reader, schema

BATCH_SECONDS = 0.5  # with the driver's wake-ups, no result waits a second


class RunWriter:
    def __init__(
        self, folder: Path, manifest: Row, devices: list[Row], now: Callable[[], float] = time.monotonic
    ) -> None:
        """Claims the folder and saves the plan."""
        self.folder, self._now = folder, now
        self._manifest = {"format_version": schema.FORMAT_VERSION, "state": "running", "started_at": _time()}
        self._manifest |= manifest
        self._waiting: dict[str, list[Row]] = {name: [] for name in schema.GROWING}
        self._parts, self._flushed = 0, -math.inf
        try:
            folder.mkdir(parents=True, exist_ok=True)
            (folder / schema.PARTS).mkdir()  # atomic, so only one of two drivers gets the folder
            if (folder / schema.MANIFEST).exists():  # a whole run has come and gone since we looked
                (folder / schema.PARTS).rmdir()
                raise FileExistsError
        except FileExistsError:
            raise location.taken(folder) from None
        except OSError as error:
            raise StorageError(f"Can't create {folder}: {error.strerror}.") from error
        files.write_table(folder / "devices.parquet", schema.table(devices, schema.DEVICES))
        files.write_json(folder / schema.MANIFEST, self._manifest)

    def add(self, measurements: list[Row], telemetry: list[Row], layers: Iterable[Row] = ()) -> None:
        self._waiting["measurements"] += measurements
        self._waiting["telemetry"] += telemetry
        self._waiting["layers"] += layers
        self.flush_if_due()

    def flush_if_due(self) -> None:
        if self._now() - self._flushed >= BATCH_SECONDS:
            self.flush()

    def flush(self) -> None:
        if not any(self._waiting.values()):
            return
        self._parts += 1
        for name, rows in self._waiting.items():
            if rows:
                path = self.folder / schema.PARTS / f"{name}-{self._parts:06}.parquet"
                files.write_table(path, schema.table(rows, schema.GROWING[name]))
                rows.clear()
        self._flushed = self._now()

    def finish(self, state: str, compare: Callable[[pa.Table], pa.Table]) -> None:
        """Compact the parts. They go last, so that a kill at any point leaves every row readable."""
        self.flush()
        run = reader.read_run(self.folder)
        files.write_table(self.folder / "measurements.parquet", run.measurements)
        for name in ("telemetry", "layers"):
            if (table := reader.read_growing(self.folder, name)).num_rows:
                files.write_table(self.folder / f"{name}.parquet", table)
        files.write_table(self.folder / "comparison.parquet", compare(run.measurements))
        files.write_json(
            self.folder / schema.MANIFEST, self._manifest | {"state": state, "ended_at": _time()}
        )
        shutil.rmtree(self.folder / schema.PARTS, ignore_errors=True)


def _time() -> str:
    return datetime.now(timezone.utc).isoformat(timespec="seconds")

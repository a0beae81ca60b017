"""Reads a run folder, finished or not."""

import functools
import json
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fleetmark.orchestrator.model.errors import InputError
from fleetmark.orchestrator.model.manifest import Manifest
from fleetmark.orchestrator.model.measurement import failure
from fleetmark.orchestrator.model.progress import Progress
from fleetmark.orchestrator.model.run import Run, oldest_first
from fleetmark.orchestrator.model.status import NOT_ATTEMPTED, Status
from fleetmark.orchestrator.store import edits, labels, migrations, parts, schema, warning
from fleetmark.orchestrator.store.folder import Folder, open_folder
from fleetmark.orchestrator.store.run_locations import RunLocation, Where, expand, no_run
from fleetmark.orchestrator.store.stored_secrets import StoredSecrets
from fleetmark.orchestrator.store.table_file import TableFile, open_table, unreadable

RUNS_AHEAD = 2  # how many runs are read while another is reduced
FIRST_WINDOW_SECONDS = 120  # by when any burn-in has written a row, short of one endless call
NOT_RUN_MESSAGE = "The run stopped before this case, or has not reached it yet."
REMOVED_MESSAGE = "The row of this case has been removed from measurements.parquet."


@dataclass(frozen=True, kw_only=True)
class StoredRun(Run):
    """A run, with the folder from which its larger tables can be read."""

    folder: Folder
    losses: tuple[str, ...] = ()  # the warnings about damaged or edited files that reading it gave
    secrets: StoredSecrets | None = None  # masks the tables that are read later

    def read_table(
        self, name: str, only: pc.Expression | None = None, warn: Callable[[str], None] = warning.issue
    ) -> pa.Table:
        """Read one of the larger tables, such as the telemetry. `only` filters the rows."""
        table = parts.read_growing(self.folder, name, only, warn)
        return self.secrets.table(table) if self.secrets else table

    def progress_to_resume(self) -> Progress:
        """Return the progress, counting the attempts of burn-ins that were cut short and left no row.

        Their telemetry is stored, so the next attempt must not take their number.
        """
        progress = self.progress
        if self.burn_ins:
            is_early = pc.field("throughput").is_valid() & (pc.field("seconds") < FIRST_WINDOW_SECONDS)
            early_windows = self.read_table("telemetry", is_early)
            progress.add_attempts_of(early_windows, self.case_ids, self.devices)
        return progress


def read_run(where: Where, skipped: Collection[str] = ()) -> StoredRun:
    """Read a run's manifest, devices and measurements. What it has lost is told in a RunWarning.

    `skipped` names columns that the caller has no use for, and which may then be null.
    """
    folder = open_folder(where)
    manifest = read_manifest(folder)
    losses: list[str] = []
    if manifest.get("state") == "running":
        devices = _required(folder, "devices.parquet", schema.DEVICES).read()
        measurements = parts.read_growing(folder, "measurements", warn=losses.append)
        is_verified = True
    else:
        devices, measurements, is_verified = _final_tables(folder, manifest, skipped, losses)
    # Mask before matching rows with the plan, because masking may change the case ids in both.
    secrets = StoredSecrets(manifest, measurements)
    manifest, devices, measurements = secrets.manifest, secrets.table(devices), secrets.table(measurements)
    if manifest.get("state") == "running":
        measurements = _with_pending_rows(Run(str(folder), manifest, devices, measurements))
    elif not is_verified:
        measurements = _with_removed_rows(Run(str(folder), manifest, devices, measurements), losses)
    health = secrets.table(parts.read_growing(folder, "health", warn=losses.append))
    losses += edits.row_losses(folder, manifest, "health", health.num_rows)
    run = StoredRun(
        str(folder), manifest, devices, measurements, health=health, folder=folder, secrets=secrets
    )
    windows = _flagged_windows(run, losses.append)
    for loss in losses:
        warning.issue(loss)
    return migrations.up_to_date(replace(run, flagged_windows=windows, losses=tuple(losses)))


def _final_tables(
    folder: Folder, manifest: Manifest, skipped: Collection[str], losses: list[str]
) -> tuple[pa.Table, pa.Table, bool]:
    """Read the devices and measurements of a run that has ended, and say whether they are as written.

    What they have lost is added to `losses`.
    """
    files = {
        "devices": _required(folder, "devices.parquet", schema.DEVICES),
        "measurements": _required(folder, "measurements.parquet", schema.MEASUREMENTS),
    }
    tables = {name: file.read(skipped) for name, file in files.items()}
    devices, measurements = tables.values()
    if all(file.is_verified for file in files.values()):
        return devices, measurements, True
    edits.refuse_unlisted_devices(folder, devices, measurements)
    for name, file in files.items():
        losses += edits.column_losses(folder, manifest, name, file.column_names)
        losses += edits.row_losses(folder, manifest, name, tables[name].num_rows)
    return devices, measurements, False


def _with_removed_rows(run: Run, losses: list[str]) -> pa.Table:
    """Add a `not_run` row for each planned measurement whose rows were all removed from the file."""
    rows = run.measurements.select(["device_id", "case_id", "parent_case_id"])
    rows = rows.append_column("status", pa.repeat(Status.OK.value, rows.num_rows))
    rows = rows.append_column("attempt", pa.repeat(1, rows.num_rows))
    removed = _not_run_rows(replace(run, measurements=rows), REMOVED_MESSAGE)
    if not removed.num_rows:
        return run.measurements
    losses.append(
        f"measurements.parquet in {run.location} has no row for {removed.num_rows:,} of the planned "
        "measurements, which count as not measured."
    )
    return parts.concatenate([run.measurements, removed])


def _with_pending_rows(run: Run) -> pa.Table:
    """Add a `not_run` row for each measurement that an unfinished run still lacks."""
    measurements = run.measurements
    if replaced := run.manifest.get("replaced"):
        gone = set(replaced) - set(run.devices["device_id"].to_pylist())
        measurements = measurements.filter(~pc.field("device_id").isin(pa.array(gone, pa.string())))
    missing = _not_run_rows(replace(run, measurements=measurements), NOT_RUN_MESSAGE)
    return parts.concatenate([measurements, missing])


def _not_run_rows(run: Run, message: str) -> pa.Table:
    """Make a row for each planned measurement that has none."""
    device_indexes, case_indexes = np.nonzero(run.is_planned & (run.progress.attempts == 0))
    blank = vars(failure(Status.NOT_RUN, message))
    one_per_case = [
        blank | {name: value for name, value in case.items() if name in blank} for case in run.planned_cases
    ]
    table = schema.table(one_per_case, schema.MEASUREMENTS).take(case_indexes)
    for name in ("run_id", "device_id", "host", "pool"):
        table = schema.with_column(table, name, run.devices[name].take(device_indexes))
    return table


def _flagged_windows(run: StoredRun, warn: Callable[[str], None]) -> pa.Table | None:
    """Read the windows in which a burn-in raised a flag, unless each burn-in's one row has all its flags."""
    if not run.burn_ins:
        return None
    is_burn_in = pc.field("case_id").isin(pa.array(list(run.burn_ins), pa.string()))
    is_partial = (pc.field("attempt") > 1) | pc.field("status").isin(pa.array(NOT_ATTEMPTED, pa.string()))
    if not run.measurements.filter(is_burn_in & is_partial).num_rows:
        return None
    return run.read_table("telemetry", pc.field("message").is_valid(), warn)


def read_runs(locations: Iterable[Where | RunLocation]) -> tuple[list[StoredRun], pa.Table]:
    """Read several whole runs, oldest first, and join their measurements."""
    runs = oldest_first(stream_runs(locations))
    return runs, parts.concatenate([run.measurements for run in runs])


def stream_runs(
    arguments: Iterable[Where | RunLocation], skipped: Collection[str] = ()
) -> Iterator[StoredRun]:
    """Yield each run once, the newest first. The next are read while this one is in use.

    An argument may be `LABEL=RUN`, or a folder of runs. Of a run's copies, the most complete counts.
    """
    locations = expand(arguments)
    no_rows = schema.MEASUREMENTS.empty_table()
    copies: dict[str, list[RunLocation]] = defaultdict(list)
    outlines: list[Run] = []
    with ThreadPoolExecutor(parts.READ_THREADS) as pool:
        manifests = pool.map(read_manifest, [location.folder for location in locations])
        for location, manifest in zip(locations, manifests, strict=True):
            key = manifest.get("run_id", str(location.folder))
            if not copies[key]:
                outlines.append(Run(key, manifest, no_rows, no_rows))
            elif copies[key][0].label != location.label:
                raise InputError(f"{location.folder} is given twice, under different labels.")
            copies[key].append(location)

    reading: deque[Future[StoredRun]] = deque()
    with ThreadPoolExecutor(RUNS_AHEAD) as pool:  # few threads, as each holds on to memory of its own
        for outline in reversed(oldest_first(outlines)):
            reading.append(pool.submit(_read_most_complete, copies[outline.location], skipped))
            if len(reading) > RUNS_AHEAD:
                yield reading.popleft().result()
        while reading:
            yield reading.popleft().result()


def _read_most_complete(copies: Sequence[RunLocation], skipped: Collection[str]) -> StoredRun:
    runs = [
        replace(
            labels.with_label(read_run(folder, skipped), label),
            path_beside=functools.partial(_path_in, parent) if parent else None,
        )
        for label, folder, parent in copies
    ]
    return runs[0] if len(runs) == 1 else max(runs, key=_completeness)


def _path_in(folder: Folder, name: str) -> str:
    return str(folder.inside(name))


def _completeness(run: Run) -> tuple[int, bool, int, str]:
    """Rank a copy of a run. Ties go by location, so that the order of the arguments doesn't matter."""
    is_over = run.manifest.get("state") != "running"
    return int(run.progress.done.sum()), is_over, run.measurements.num_rows, run.location


def _required(folder: Folder, file: str, declared: pa.Schema) -> TableFile:
    opened = open_table(folder, file, declared)
    if opened is None:
        raise InputError(f"{folder} lacks its {file}. Copy the whole run folder.")
    return opened


def read_manifest(folder: Folder) -> Manifest:
    """Read run.json as it is stored. Show only the manifest of a run that was read, which is masked."""
    try:
        manifest = json.loads(folder.read(schema.MANIFEST))
        version = manifest["format_version"]
        is_newer = version > schema.FORMAT_VERSION
    except (FileNotFoundError, NotADirectoryError):
        raise no_run(folder) from None
    except OSError as error:
        raise unreadable(folder, schema.MANIFEST, error) from error
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(
            f"{schema.MANIFEST} in {folder} is damaged: it is not JSON with a format_version."
        ) from error
    if is_newer:
        raise InputError(
            f"{folder} has format version {version}, and this Fleetmark reads up to "
            f"{schema.FORMAT_VERSION}. Upgrade Fleetmark."
        )
    return manifest

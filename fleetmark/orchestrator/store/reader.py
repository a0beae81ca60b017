"""Reads a run folder, finished or not."""

import json
import os
from collections.abc import Iterable
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from fleetmark.orchestrator.errors import InputError
from fleetmark.orchestrator.records import Row
from fleetmark.orchestrator.store import parts, progress, schema
from fleetmark.orchestrator.store.folder import Folder, LocalFolder, open_folder
from fleetmark.orchestrator.store.progress import Progress

Where = str | os.PathLike[str] | Folder
FIRST_WINDOW_SECONDS = 120  # by when any burn-in has written a row, short of one endless call


@dataclass(frozen=True)
class Run:
    folder: Folder
    manifest: Row
    devices: pa.Table
    measurements: pa.Table  # with a `not_run` row for each planned measurement that has no other

    @property
    def progress(self) -> Progress:
        return Progress.of(planned_cases(self.manifest), self.devices, self.measurements)

    @property
    def burn_ins(self) -> dict[str, str]:
        """The names of those cases, by id."""
        cases = planned_cases(self.manifest)
        return {case["case_id"]: case["case"] for case in cases if case.get("limits", {}).get("duration")}

    def progress_to_resume(self) -> Progress:
        """A burn-in that was cut short has left telemetry and no row. The next must not take its number."""
        made, cases = self.progress, planned_cases(self.manifest)
        if self.burn_ins:
            starts = pc.field("throughput").is_valid() & (pc.field("seconds") < FIRST_WINDOW_SECONDS)
            made.note_attempts(cases, self.devices, parts.read_growing(self.folder, "telemetry", starts))
        return made

    @property
    def shortfall(self) -> int:
        """How many of the GPUs that `--expect-gpus` waited for never came."""
        return int(self.manifest.get("missing_gpus") or 0)


def planned_cases(manifest: Row) -> list[Row]:
    return manifest.get("sweep", {}).get("cases", [])


def read_run(where: Where) -> Run:
    folder = open_folder(where)
    manifest = read_manifest(folder)
    devices = _required(folder, "devices.parquet", schema.DEVICES)
    if manifest.get("state") != "running":
        return Run(folder, manifest, devices, _required(folder, "measurements.parquet", schema.MEASUREMENTS))
    measurements = parts.read_growing(folder, "measurements")
    if replaced := manifest.get("replaced"):  # stand-ins for GPUs that have since told their UUIDs
        gone = set(replaced) - set(devices["device_id"].to_pylist())
        measurements = measurements.filter(~pc.field("device_id").isin(pa.array(gone, pa.string())))
    missing = progress.not_run(planned_cases(manifest), devices, measurements)
    return Run(folder, manifest, devices, parts.concatenate([measurements, missing]))


def read_runs(locations: Iterable[Where]) -> tuple[list[Run], pa.Table]:
    """Several runs, and their measurements as one table. Of copies of one run, the fullest counts."""
    runs: dict[object, Run] = {}
    for run in map(read_run, locations):
        key = run.manifest.get("run_id", str(run.folder))
        runs[key] = max(runs[key], run, key=_fullness) if key in runs else run
    if not runs:
        raise InputError("Name at least one run folder.")
    return list(runs.values()), parts.concatenate([run.measurements for run in runs.values()])


def _fullness(run: Run) -> tuple[int, bool]:
    return int(run.progress.done.sum()), run.manifest.get("state") != "running"


def _required(folder: Folder, file: str, declared: pa.Schema) -> pa.Table:
    table = parts.read_table(folder, file, declared)
    if table is None:
        raise InputError(f"{folder} lacks its {file}. Copy the whole run folder.")
    return table


def read_manifest(folder: Folder) -> Row:
    try:
        manifest = json.loads(folder.read(schema.MANIFEST))
        version = manifest["format_version"]
        is_newer = version > schema.FORMAT_VERSION
    except (FileNotFoundError, NotADirectoryError):
        raise _no_run(folder) from None
    except OSError as error:
        raise parts.unreadable(folder, schema.MANIFEST, error) from error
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


def _no_run(folder: Folder) -> InputError:
    hint = ""
    if isinstance(folder, LocalFolder):
        if not folder.path.exists():
            return InputError(f"{folder} does not exist.")
        if inside := sorted(run.parent for run in folder.path.glob(f"*/{schema.MANIFEST}")):
            hint = f" The latest run in it is {inside[-1]}."
    return InputError(f"{folder} is not a run folder: it has no {schema.MANIFEST}.{hint}")

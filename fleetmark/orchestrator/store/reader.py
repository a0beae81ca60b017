"""Reads a run folder, finished or not."""

import json
import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from fleetmark.orchestrator.errors import InputError
from fleetmark.orchestrator.records import Row, failure
from fleetmark.orchestrator.store import location, rows, schema

NOT_RUN = failure("not_run", "The run stopped before this case, or has not reached it yet.")


@dataclass(frozen=True)
class Run:
    folder: Path
    manifest: Row
    devices: pa.Table
    measurements: pa.Table  # with a `not_run` row for each planned measurement that has no other


def read_run(where: str | os.PathLike[str]) -> Run:
    folder = location.local_path(where)
    manifest = _manifest(folder)
    devices = _table(folder / "devices.parquet", schema.DEVICES)
    measurements = read_growing(folder, "measurements")
    if manifest.get("state") == "running":
        missing = schema.table(_not_run(manifest, devices, measurements), schema.MEASUREMENTS)
        measurements = concatenate([measurements, missing])
    elif not (folder / "measurements.parquet").exists():
        raise InputError(f"{folder} lacks its measurements.parquet. Copy the whole run folder.")
    return Run(folder, manifest, devices, measurements)


def read_growing(folder: Path, name: str) -> pa.Table:
    """The compacted table, or else its parts."""
    whole, declared = folder / f"{name}.parquet", schema.GROWING[name]
    if not whole.exists():
        try:
            parts = [
                _table(path, declared) for path in sorted((folder / schema.PARTS).glob(f"{name}-*.parquet"))
            ]
            if not whole.exists():
                return concatenate([declared.empty_table(), *parts])
        except InputError:
            if not whole.exists():  # otherwise the driver compacted the parts while we read them
                raise
    return _table(whole, declared)


def concatenate(tables: list[pa.Table]) -> pa.Table:
    return pa.concat_tables(tables, promote_options="permissive")


def _manifest(folder: Path) -> Row:
    path = folder / schema.MANIFEST
    try:
        manifest = json.loads(path.read_bytes())
        version = manifest["format_version"]
        is_newer = version > schema.FORMAT_VERSION
    except (FileNotFoundError, NotADirectoryError):
        inside = sorted(run.parent for run in folder.glob(f"*/{schema.MANIFEST}")) if folder.is_dir() else []
        hint = f" The latest run in it is {inside[-1]}." if inside else ""
        problem = f"is not a run folder: it has no {schema.MANIFEST}" if folder.exists() else "does not exist"
        raise InputError(f"{folder} {problem}.{hint}") from None
    except OSError as error:
        raise InputError(f"Can't read {path}: {error.strerror}.") from error
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path} is damaged: it is not JSON with a format_version.") from error
    if is_newer:
        raise InputError(
            f"{folder} has format version {version}, and this Fleetmark reads up to "
            f"{schema.FORMAT_VERSION}. Upgrade Fleetmark."
        )
    return manifest


def _table(path: Path, declared: pa.Schema) -> pa.Table:
    """Columns that the file lacks are null, and columns that we don't know are kept."""
    try:
        with pq.ParquetFile(path) as file:
            table = file.read()
        if "device_id" not in table.column_names:
            raise InputError(f"{path} is damaged: it has no column device_id.")
        for field in declared:
            if field.name not in table.column_names:
                table = table.append_column(field, pa.nulls(table.num_rows, field.type))
            elif table[field.name].type != field.type and not pa.types.is_nested(field.type):
                table = table.set_column(
                    table.column_names.index(field.name), field, table[field.name].cast(field.type)
                )
    except (OSError, pa.ArrowException) as error:
        raise InputError(
            f"{path} is missing or damaged ({str(error).splitlines()[0]}). Copy it again."
        ) from error
    return table


def _not_run(manifest: Row, devices: pa.Table, measurements: pa.Table) -> list[Row]:
    planned_as = pc.coalesce(measurements["parent_case_id"], measurements["case_id"])
    done = set(zip(measurements["device_id"].to_pylist(), planned_as.to_pylist(), strict=True))
    return [
        rows.base(device, case) | NOT_RUN
        for device in devices.to_pylist()
        for case in manifest.get("sweep", {}).get("cases", ())
        if (device["device_id"], case["case_id"]) not in done
    ]


def read_runs(locations: Iterable[str | os.PathLike[str]]) -> tuple[list[Run], pa.Table]:
    """Several runs, and their measurements as one table. A run that is named twice counts once."""
    runs: dict[object, Run] = {}
    for run in map(read_run, locations):
        key = run.manifest.get("run_id", run.folder)
        if key not in runs or runs[key].manifest.get("state") == "running":
            runs[key] = run
    if not runs:
        raise InputError("Name at least one run folder.")
    return list(runs.values()), concatenate([run.measurements for run in runs.values()])

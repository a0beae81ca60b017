"""Atomic writes: a reader, or a kill, never meets half a file."""

import contextlib
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from fleetmark.orchestrator.errors import StorageError


def write_table(path: Path, table: pa.Table) -> None:
    with _replacing(path) as file:
        pq.write_table(table, file, compression="zstd")


def write_json(path: Path, content: dict[str, Any]) -> None:
    with _replacing(path) as file:
        file.write(json.dumps(content, indent=1).encode() + b"\n")


@contextlib.contextmanager
def _replacing(path: Path) -> Iterator[BinaryIO]:
    partial = path.with_name(f".{path.name}.partial")  # Parquet readers skip names with a leading dot
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        with contextlib.suppress(OSError):
            partial.unlink()
        raise StorageError(
            f"Can't write {path}: {error.strerror or error}. What was saved before is still readable."
        ) from error

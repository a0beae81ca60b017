"""Reads one Parquet file of a run, and refuses it if it is damaged or lacks an essential column."""

import contextlib
import json
import re
from collections.abc import Collection, Iterator
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from fleetmark.orchestrator.model.errors import InputError, StorageError
from fleetmark.orchestrator.store import checksum, schema
from fleetmark.orchestrator.store.folder import Folder

MIN_ROWS_FOR_THREADS = 100_000  # below this, a thread for each column costs more than it saves
PANDAS_INDEX = re.compile(r"__index_level_\d+__")


class DamagedFile(InputError):
    """A file whose bytes are not those that were written."""

    def __init__(self, folder: str, file: str, reason: str) -> None:
        super().__init__(folder, file, reason)
        self.reason = reason
        self.description = f"{file} in {folder} is damaged ({reason})."

    def __str__(self) -> str:
        return f"{self.description} Copy it again."


class TableFile:
    """A Parquet file in memory. Its rows come with the declared columns, and any others that it has."""

    def __init__(self, folder: Folder, file: str, content: bytes, declared: pa.Schema) -> None:
        self._folder = folder
        self._file = file
        self._declared = declared
        with self._decoding():
            if not content.endswith(b"PAR1"):
                raise ValueError("it is cut short, or is not Parquet")
            # False for a file of the first release, and for one that another program saved.
            self.is_verified = checksum.verify(content)
            self._parquet = pq.ParquetFile(pa.BufferReader(content), page_checksum_verification=True)
            self.column_names: list[str] = self._parquet.schema_arrow.names
        self._is_large = self._parquet.metadata.num_rows >= MIN_ROWS_FOR_THREADS
        if lacking := [name for name in schema.essential_columns(declared) if name not in self.column_names]:
            raise self._changed(f"it has no column {', '.join(lacking)}")

    def read(self, skipped: Collection[str] = ()) -> pa.Table:
        """Return all the rows. The `skipped` columns are null, if the file has a valid checksum."""
        wanted = [name for name in self.column_names if name not in skipped] if self.is_verified else None
        with self._decoding():
            return self._conform(self._parquet.read(wanted, use_threads=self._is_large))

    def pieces(self) -> Iterator[pa.Table]:
        """Yield the rows, some thousands at a time."""
        with self._decoding():
            for batch in self._parquet.iter_batches(use_threads=self._is_large):
                yield self._conform(pa.table(batch))

    def _conform(self, table: pa.Table) -> pa.Table:
        if self.is_verified:
            return _with_declared_columns(table, self._declared)
        table.validate(full=True)
        table = _with_declared_columns(table, self._declared)
        for name in schema.essential_columns(self._declared):
            if name in schema.NEVER_NULL and table[name].null_count:
                raise self._changed(f"its column {name} has empty cells")
        return table

    @contextlib.contextmanager
    def _decoding(self) -> Iterator[None]:
        try:
            yield
        except ColumnError as error:
            raise self._changed(self._folder.reason(error)) from error
        except (OSError, ValueError, pa.ArrowException) as error:
            raise DamagedFile(str(self._folder), self._file, self._folder.reason(error)) from error

    def _changed(self, how: str) -> InputError:
        return InputError(f"{self._file} in {self._folder} has been changed: {how}. Use the original file.")


def open_table(folder: Folder, file: str, declared: pa.Schema) -> TableFile | None:
    """Fetch a Parquet file, or return None if there is none."""
    try:
        content = folder.read(file)
    except FileNotFoundError:
        return None
    except OSError as error:
        raise unreadable(folder, file, error) from error
    return TableFile(folder, file, content, declared)


def unreadable(folder: Folder, file: str, error: OSError) -> InputError | StorageError:
    """Make the error for a failed read: the storage's fault for a URI, and the user's for a path."""
    kind = StorageError if isinstance(folder.location, str) else InputError
    return kind(f"Can't read {file} in {folder}: {folder.reason(error)}.")


class ColumnError(Exception):
    """A column can't be read as its declared type."""


def _with_declared_columns(table: pa.Table, declared: pa.Schema) -> pa.Table:
    """Return the declared columns, null where the table lacks one, and then the table's other columns.

    pandas' index and metadata are dropped, as they would shape every frame made from the table.
    """
    if table.schema == declared:
        return table.replace_schema_metadata()
    stored = dict(zip(table.column_names, table.columns, strict=True))
    columns = {}
    for field in declared:
        column = stored.pop(field.name, pa.nulls(table.num_rows))
        try:
            columns[field.name] = _convert(_without_categories(column), field.type)
        except (pa.ArrowException, ValueError, TypeError, KeyError) as error:
            raise ColumnError(
                f"its column {field.name} holds {column.type}, which can't be read as {field.type} ({error})"
            ) from error
    for name, column in stored.items():
        if not PANDAS_INDEX.fullmatch(name):
            columns[name] = _without_categories(column)
    return pa.table(columns)


def _without_categories(column: pa.ChunkedArray) -> pa.ChunkedArray:
    return column.cast(column.type.value_type) if pa.types.is_dictionary(column.type) else column


def _convert(column: pa.ChunkedArray, wanted: pa.DataType) -> pa.ChunkedArray:
    """Convert a column, or raise if that would change a value or guess its meaning."""
    if column.type == wanted:
        return column
    if pa.types.is_floating(column.type):  # NaN is how NumPy marks a gap
        column = pc.if_else(pc.is_nan(column), None, column)
    if column.null_count == len(column):
        return pa.chunked_array([pa.nulls(len(column), wanted)])
    if pa.types.is_map(wanted) and not pa.types.is_map(column.type):
        return pa.chunked_array([pa.array(map(_as_pairs, _nested_values(column)), wanted)])
    if pa.types.is_list(wanted) and not pa.types.is_nested(column.type):
        return pa.chunked_array([pa.array(map(_as_list, _nested_values(column)), wanted)])
    if pa.types.is_timestamp(wanted):
        if pa.types.is_timestamp(column.type):  # one with no zone is taken for UTC
            return column.cast(wanted, safe=False)
        if pa.types.is_integer(column.type):
            raise ValueError("a plain number has no unit of time")
    if pa.types.is_string(wanted) and pa.types.is_floating(column.type):
        raise ValueError("text that was stored as a number may have changed")  # such as driver 535.10
    if pa.types.is_temporal(column.type) and not pa.types.is_temporal(wanted):
        raise ValueError("it is not a column of times")
    return column.cast(wanted)


def _nested_values(column: pa.ChunkedArray) -> list[Any]:
    """Return a column's lists or maps. Writers that lack those types store them as JSON."""
    return [json.loads(value) if isinstance(value, str | bytes) else value for value in column.to_pylist()]


def _as_list(value: Any) -> list[Any] | None:
    if value is not None and not isinstance(value, list):
        raise ValueError(f"{value!r} is not a list")
    return value


def _as_pairs(value: Any) -> list[tuple[str, Any]] | None:
    """Return the entries of a map that was saved as a struct, or as a list of entries."""
    if value is None:
        return None
    if isinstance(value, dict):  # a struct has every row's keys, and is null at those that this row lacked
        return [(key, item) for key, item in value.items() if item is not None]
    return [(entry["key"], entry["value"]) if isinstance(entry, dict) else tuple(entry) for entry in value]

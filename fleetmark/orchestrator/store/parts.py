"""A table that grows: its compacted file, if it has one, and the parts written since."""

import itertools
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from fleetmark.orchestrator.errors import InputError, StorageError
from fleetmark.orchestrator.store import schema
from fleetmark.orchestrator.store.folder import Folder, as_parquet

AT_ONCE = 32  # parts; an object store takes tens of milliseconds for each
TRACE = "trace"  # the parts of telemetry that a burn-in writes as it goes, before it has a measurement


def name(table: str, batch: str) -> str:
    return f"{schema.PARTS}/{table}-{batch}.parquet"


def read_table(
    folder: Folder, file: str, declared: pa.Schema, only: pc.Expression | None = None
) -> pa.Table | None:
    """Columns that the file lacks are null, and columns that we don't know are kept."""
    try:
        content = folder.read(file)
    except FileNotFoundError:
        return None
    except OSError as error:
        raise unreadable(folder, file, error) from error
    try:
        opened = pq.ParquetFile(pa.BufferReader(content))
        if "device_id" not in opened.schema_arrow.names:
            raise InputError(f"{file} in {folder} is damaged: it has no column device_id.")
        if only is None:
            table = opened.read()
        else:  # a piece at a time, since the whole may be far larger than what is wanted
            pieces = (pa.Table.from_batches([batch]).filter(only) for batch in opened.iter_batches())
            table = pa.concat_tables([opened.schema_arrow.empty_table(), *pieces])
        if table.schema == declared:
            return table
        for field in declared:
            if field.name not in table.column_names:
                table = table.append_column(field, pa.nulls(table.num_rows, field.type))
            elif table[field.name].type != field.type and not pa.types.is_nested(field.type):
                place = table.column_names.index(field.name)
                table = table.set_column(place, field, table[field.name].cast(field.type))
    except (OSError, pa.ArrowException) as error:
        raise InputError(f"{file} in {folder} is damaged ({folder.reason(error)}). Copy it again.") from error
    return table


def unreadable(folder: Folder, file: str, error: OSError) -> InputError | StorageError:
    kind = StorageError if isinstance(folder.location, str) else InputError
    return kind(f"Can't read {file} in {folder}: {folder.reason(error)}.")


def read_growing(folder: Folder, table: str, only: pc.Expression | None = None) -> pa.Table:
    # The parts first: if they vanish meanwhile, it is because the compacted file has them.
    declared = schema.GROWING[table]
    pieces = (piece if only is None else piece.filter(only) for piece in _parts(folder, table))
    newer = concatenate([declared.empty_table(), *pieces])
    older = _compacted(folder, table, only)
    return concatenate([older, _not_in(older, newer)])


def compacted(folder: Folder, table: str) -> bytes | None:
    """The same rows as a file, without holding them all. Only for the lease's holder."""
    older, columns = _compacted(folder, table), schema.GROWING[table].names
    pieces = itertools.chain([older], (_not_in(older, piece) for piece in _parts(folder, table)))
    filled = (piece.select(columns).cast(schema.GROWING[table]) for piece in pieces if piece.num_rows)
    first = next(filled, None)
    return None if first is None else as_parquet(itertools.chain([first], filled))


def concatenate(tables: list[pa.Table]) -> pa.Table:
    return pa.concat_tables(tables, promote_options="permissive")


def _compacted(folder: Folder, table: str, only: pc.Expression | None = None) -> pa.Table:
    found = read_table(folder, f"{table}.parquet", schema.GROWING[table], only)
    return _happened(schema.GROWING[table].empty_table() if found is None else found)


def _parts(folder: Folder, table: str) -> Iterator[pa.Table]:
    """A batch's measurements are written last. Without them, its other parts belong to no attempt."""
    try:
        present = folder.names(schema.PARTS)
    except OSError as error:
        raise unreadable(folder, schema.PARTS, error) from error
    batches = [file.removeprefix("measurements-") for file in present if file.startswith("measurements-")]
    known = set(present)
    files = [f"{schema.PARTS}/{table}-{batch}" for batch in batches if f"{table}-{batch}" in known]
    if table == "telemetry":
        files += [f"{schema.PARTS}/{file}" for file in present if file.startswith(f"{TRACE}-")]
    with ThreadPoolExecutor(8) as pool:
        for start in range(0, len(files), AT_ONCE):
            read = pool.map(
                lambda file: read_table(folder, file, schema.GROWING[table]), files[start : start + AT_ONCE]
            )
            if found := [part for part in read if part is not None]:
                yield _happened(concatenate(found))


def _happened(table: pa.Table) -> pa.Table:
    """`not_run` rows only hold places, and the reader makes them anew."""
    if "status" not in table.column_names:
        return table
    keep = pc.not_equal(table["status"].fill_null(""), "not_run")
    return table if pc.all(keep, min_count=0).as_py() else table.filter(keep)


def _not_in(older: pa.Table, newer: pa.Table) -> pa.Table:
    """A driver that was killed as it compacted leaves rows in both places."""

    def attempts(table: pa.Table) -> pa.ChunkedArray:
        names = [
            name for name in ("device_id", "case_id", "group_id", "attempt") if name in table.column_names
        ]
        key = (table[name].cast(pa.string()).fill_null("") for name in names)
        return pc.binary_join_element_wise(*key, " ")

    if not older.num_rows or not newer.num_rows:
        return newer
    return newer.filter(pc.invert(pc.is_in(attempts(newer), pc.unique(attempts(older)))))

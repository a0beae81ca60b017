"""Reads a table that grows during a run: its compacted file, if any, and the parts written since."""

import itertools
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pyarrow.compute as pc

from fleetmark.orchestrator.model.errors import InputError
from fleetmark.orchestrator.model.status import Status
from fleetmark.orchestrator.store import schema, warning
from fleetmark.orchestrator.store.folder import Folder, as_parquet
from fleetmark.orchestrator.store.table_file import DamagedFile, open_table, unreadable

READ_THREADS = 8  # an object store takes tens of milliseconds for each part
PARTS_PER_PIECE = 32  # bounds how many parts are in memory at once
TRACE = "trace"  # the parts of telemetry that a burn-in writes as it goes, before it has a measurement
# What is lost with a part of each table. The batch's measurements are kept, as one may be a failure.
CONSEQUENCES = {
    "measurements": "Its rows are left out, and `run --resume` measures such cases again.",
    "ceilings": "Its measurements of peak bandwidth and FLOP/s are left out.",
    "telemetry": "Its sensor readings and burn-in windows are left out.",
    "layers": "Its layer times are left out.",
    "health": "Its health readings are left out, so a fault may go unseen.",
}


def name(table: str, batch: str) -> str:
    """Return the path, inside the run folder, of one batch's part of a table."""
    return f"{schema.PARTS}/{table}-{batch}.parquet"


def read_growing(
    folder: Folder,
    table: str,
    only: pc.Expression | None = None,
    warn: Callable[[str], None] = warning.issue,
) -> pa.Table:
    """Read a table from its compacted file and its parts. `only` filters the rows.

    A damaged part is left out, and `warn` is told.
    """

    def read_filtered(pieces: Iterator[pa.Table]) -> pa.Table:
        """Filter a piece at a time, since the whole may be far larger than the result."""
        kept = (piece if only is None else piece.filter(only) for piece in pieces)
        return concatenate([schema.GROWING[table].empty_table(), *kept])

    # Read the parts first. If a driver compacts them meanwhile, their rows are then in the compacted file.
    newer = read_filtered(_read_parts(folder, table, warn))
    older = read_filtered(_read_compacted(folder, table))
    if newer.num_rows:
        newer = _without_attempts(newer, _attempts(older))
    return concatenate([older, newer])


def compacted(folder: Folder, table: str) -> bytes | None:
    """Encode a table's rows as one file without holding them all, or return None if it has none.

    Only the holder of the lease may call this.
    """

    def pieces() -> Iterator[pa.Table]:
        known = _attempts(declared.empty_table())
        for piece in _read_compacted(folder, table):
            known = pc.unique(pa.concat_arrays([known, _attempts(piece)]))
            yield piece
        yield from (_without_attempts(piece, known) for piece in _read_parts(folder, table, warning.issue))

    declared = schema.GROWING[table]
    filled = (piece.select(declared.names).cast(declared) for piece in pieces() if piece.num_rows)
    first = next(filled, None)
    return None if first is None else as_parquet(itertools.chain([first], filled))


def verify_compacted(folder: Folder) -> None:
    """Read every compacted file, to raise now what the next compaction would."""
    for table in schema.GROWING:
        for _ in _read_compacted(folder, table):
            pass


def damaged(folder: Folder) -> dict[str, str]:
    """Return, for each damaged part, what is wrong with it."""
    found = {}
    for file in (f"{schema.PARTS}/{base_name}" for base_name in _present(folder)):
        if declared := schema.GROWING.get(_table_of(file)):
            try:
                opened = open_table(folder, file, declared)
                if opened and not opened.is_verified:
                    opened.read()
            except DamagedFile as error:
                found[file] = error.reason
    return found


def consequence(file: str) -> str:
    """Say what a run lacks without this part."""
    return CONSEQUENCES[_table_of(file)]


def concatenate(tables: list[pa.Table]) -> pa.Table:
    """Join tables whose columns may differ, as those of different releases do."""
    try:
        return pa.concat_tables(tables, promote_options="permissive")
    except (pa.ArrowTypeError, pa.ArrowInvalid) as error:
        raise InputError(f"A column that was added to these runs differs between them. {error}.") from error


def _table_of(file: str) -> str:
    prefix = file.removeprefix(f"{schema.PARTS}/").partition("-")[0]
    return "telemetry" if prefix == TRACE else prefix


def _present(folder: Folder) -> list[str]:
    try:
        return folder.names(schema.PARTS)
    except OSError as error:
        raise unreadable(folder, schema.PARTS, error) from error


def _read_compacted(folder: Folder, table: str) -> Iterator[pa.Table]:
    if opened := open_table(folder, f"{table}.parquet", schema.GROWING[table]):
        yield from map(_without_placeholders, opened.pieces())


def _read_part(folder: Folder, file: str) -> pa.Table | DamagedFile | None:
    """Return a part's rows, or its damage, or None if it has gone."""
    try:
        opened = open_table(folder, file, schema.GROWING[_table_of(file)])
        return opened.read() if opened else None
    except DamagedFile as error:
        return error


def _read_parts(folder: Folder, table: str, warn: Callable[[str], None]) -> Iterator[pa.Table]:
    """Yield a table's parts in the order that they were written.

    A batch's measurements are written last. Without them, its other parts belong to no attempt.
    """
    present = _present(folder)
    batches = [file.removeprefix("measurements-") for file in present if file.startswith("measurements-")]
    known = set(present)
    files = [f"{schema.PARTS}/{table}-{batch}" for batch in batches if f"{table}-{batch}" in known]
    if table == "health":  # a fault counts even if its attempt was never stored
        files = [f"{schema.PARTS}/{file}" for file in present if file.startswith("health-")]
    if table == "telemetry":
        files += [f"{schema.PARTS}/{file}" for file in present if file.startswith(f"{TRACE}-")]
    with ThreadPoolExecutor(READ_THREADS) as pool:
        for start in range(0, len(files), PARTS_PER_PIECE):
            piece = files[start : start + PARTS_PER_PIECE]
            tables = []
            for file, part in zip(piece, pool.map(lambda file: _read_part(folder, file), piece), strict=True):
                if isinstance(part, DamagedFile):
                    warn(f"{part.description} {consequence(file)}")
                elif part is not None:
                    tables.append(part)
            if tables:
                yield _without_placeholders(concatenate(tables))


def _without_placeholders(table: pa.Table) -> pa.Table:
    """Drop the `not_run` rows. They are placeholders, which the reader makes anew."""
    if "status" not in table.column_names:
        return table
    keep = pc.not_equal(table["status"].fill_null(""), Status.NOT_RUN.value)
    return table if pc.all(keep, min_count=0).as_py() else table.filter(keep)


def _without_attempts(table: pa.Table, attempts: pa.Array) -> pa.Table:
    """Drop the rows of these attempts. A driver killed while compacting leaves them in both places."""
    return table.filter(pc.invert(pc.is_in(_attempt_keys(table), attempts))) if len(attempts) else table


def _attempts(table: pa.Table) -> pa.Array:
    return pc.unique(_attempt_keys(table))


def _attempt_keys(table: pa.Table) -> pa.ChunkedArray:
    """Return, for each row, a text that identifies its attempt."""
    keys = ("device_id", "case_id", "group_id", "attempt")
    columns = [table[name] for name in keys if name in table.column_names]
    if "read_at" in table.column_names:  # health is also read around attempts that have no number
        columns.append(table["read_at"].cast(pa.int64()))
    return pc.binary_join_element_wise(*(column.cast(pa.string()).fill_null("") for column in columns), " ")

"""Reads a few columns of a run, for an analysis that goes through hundreds of runs one at a time."""

from collections.abc import Collection, Mapping, Sequence

import pyarrow as pa
import pyarrow.parquet as pq

from fleetmark.orchestrator.model.manifest import Manifest
from fleetmark.orchestrator.model.run import Run
from fleetmark.orchestrator.store import checksum, columns, migrations, schema
from fleetmark.orchestrator.store.folder import Folder
from fleetmark.orchestrator.store.reader import read_manifest, read_run
from fleetmark.orchestrator.store.stored_secrets import CASE_COLUMNS, StoredSecrets

SCHEMAS = {"devices": schema.DEVICES, "measurements": schema.MEASUREMENTS, "health": schema.HEALTH}


def read_columns(folder: Folder, wanted: Mapping[str, Sequence[str]]) -> Run:
    """Read a run whose tables have at least the wanted columns. Texts of the large tables may be categories.

    A run that is unfinished, edited, damaged or of the first release is read whole, with the usual warnings.
    """
    manifest = read_manifest(folder)
    to_mask = {} if manifest.get("is_masked") else {"measurements": CASE_COLUMNS}
    wanted = {
        table: list(
            dict.fromkeys([*names, *migrations.NEEDED_COLUMNS.get(table, ()), *to_mask.get(table, ())])
        )
        for table, names in wanted.items()
    }
    try:
        if manifest.get("state") != "running" and not folder.names(schema.PARTS):
            tables = {name: _as_written(folder, manifest, name, wanted[name]) for name in SCHEMAS}
            secrets = StoredSecrets(manifest, tables["measurements"])
            tables = {name: secrets.table(table) for name, table in tables.items()}
            return migrations.up_to_date(Run(str(folder), secrets.manifest, **tables))
    except (OSError, ValueError, pa.ArrowException, columns.ColumnError):
        pass  # `read_run` says what is wrong, if anything is
    return read_run(folder)


def _as_written(folder: Folder, manifest: Manifest, table: str, names: Collection[str]) -> pa.Table:
    """Read columns of a file that has its checksum. Raises ValueError for any other."""
    declared = pa.schema([SCHEMAS[table].field(name) for name in names])
    file = f"{table}.parquet"
    if table == "health" and not folder.has(file) and not manifest.get("tables", {}).get(table):
        return declared.empty_table()
    content = folder.read(file)
    if not checksum.verify(content):
        raise ValueError(f"{file} has no checksum")
    metadata = pq.read_metadata(pa.BufferReader(content))
    stored = metadata.schema.names
    texts = [field.name for field in declared if field.type == schema.text and field.name in stored]
    parquet = pq.ParquetFile(
        pa.BufferReader(content), metadata=metadata, read_dictionary=None if table == "devices" else texts
    )
    read = parquet.read(names)
    return read if read.num_columns == len(names) else columns.conform(read, declared)

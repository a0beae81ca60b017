"""Notices what a finished run has lost since it was written, such as rows that were filtered in pandas."""

from collections.abc import Collection, Sequence

import pyarrow as pa

from fleetmark.orchestrator.model.errors import InputError
from fleetmark.orchestrator.model.manifest import Manifest
from fleetmark.orchestrator.store import migrations, parts, warning
from fleetmark.orchestrator.store.folder import Folder

MAY_DIFFER = "Figures and verdicts may differ from the original's."
LOST_COLUMNS = "has lost these columns"
# No verdict rests on these, so they may be dropped to save space.
UNJUDGED_COLUMNS = {
    *("samples", "calls_per_sample", "energy_source", "isolation", "niceness", "cpu_affinity", "duration_s"),
    "host_cores",
}


def column_losses(folder: Folder, manifest: Manifest, table: str, columns: Collection[str]) -> list[str]:
    """Return a warning if a table lacks columns that the run wrote, and that a verdict may rest on."""
    lacking = [name for name in migrations.written_columns(manifest, table) if name not in columns]
    if not lacking:
        return []
    loss = f"{table}.parquet in {folder} {LOST_COLUMNS}: {', '.join(lacking)}."
    if UNJUDGED_COLUMNS.issuperset(lacking):
        warning.issue(loss)
        return []
    return [f"{loss} {MAY_DIFFER}"]


def row_losses(folder: Folder, manifest: Manifest, table: str, rows: int) -> list[str]:
    """Return a warning if a table has more or fewer rows than the run wrote."""
    written = manifest.get("tables", {}).get(table)
    if not written or rows == written["rows"]:
        return []
    return [
        f"{table}.parquet in {folder} has {rows:,} rows, and the run wrote {written['rows']:,}. {MAY_DIFFER}"
    ]


def doubts(manifest: Manifest, losses: Sequence[str]) -> list[str]:
    """List what a run has lost that could have failed a device, given the losses that reading it showed.

    The manifest tells of earlier ones: a part that was set aside, or an edit to the original of a packed run.
    Measurements that were set aside are not among them: they count as missing until they are made again.
    """
    lasting = (MAY_DIFFER, parts.CONSEQUENCES["health"])
    return [*losses, *(note for note in manifest.get("warnings", ()) if note.endswith(lasting))]


def refuse_unlisted_devices(folder: Folder, devices: pa.Table, measurements: pa.Table) -> None:
    """Raise InputError if devices.parquet lacks a measured device, which would then get no verdict."""
    key = ["device_id", "pool"]
    measured = measurements.select(key).group_by(key).aggregate([])
    if unlisted := measured.join(devices.select(key), key, join_type="left anti").to_pylist():
        first = min(unlisted, key=lambda row: row["device_id"])
        raise InputError(
            f"measurements.parquet in {folder} has rows of {first['device_id']} in the pool "
            f"'{first['pool']}', and devices.parquet has no such device. "
            "Make the same change in both files, or use the originals."
        )

"""Joins what a run knows of its devices to their measurements."""

from collections.abc import Sequence
from typing import Any

import pandas as pd
import pyarrow as pa

from fleetmark.orchestrator.model.run import Run


def with_device_facts(rows: pd.DataFrame, runs: Sequence[Run], columns: Sequence[str]) -> pd.DataFrame:
    """Add columns of devices.parquet to rows of `Evidence`, each from the row's own run.

    A device with no `name` gets its pool's.
    """
    key = ["run_id", "pool", "device_id"]
    run_ids = set(rows["run_id"].fillna("").unique())
    tables = [
        run.devices.select([*key[1:], *columns]).to_pandas().assign(run_id=run.manifest.get("run_id"))
        for run in [run for run in runs if run.run_id in run_ids] or runs[:1]
    ]
    devices = pd.concat(tables).drop_duplicates(key).set_index(key)
    joined = rows.join(devices, on=["run_id", "pool", "stored_id"])
    if "name" in columns:
        joined["name"] = joined["name"].where(joined["name"].notna(), joined["pool"])
    return joined


def newest_facts(oldest_first: Sequence[Run], columns: Sequence[str]) -> dict[str, dict[str, Any]]:
    """Return each device's last row of devices.parquet, by its stored id."""
    if not oldest_first:
        return {}
    listed = pa.concat_tables(run.devices.select(columns) for run in oldest_first)
    last_rows = listed["device_id"].to_pandas().drop_duplicates(keep="last").index.to_numpy()
    return {row["device_id"]: row for row in listed.take(last_rows).to_pylist()}

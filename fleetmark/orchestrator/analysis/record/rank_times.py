"""Splits the step of a group case into each rank's own compute time and the time that the links took.

All ranks of a group have the same step time, since they wait for the slowest. Only `compute_seconds` tells
them apart.
"""

import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fleetmark.orchestrator.analysis.record import counting
from fleetmark.orchestrator.analysis.statistics import noise
from fleetmark.orchestrator.model.samples import PRECISION
from fleetmark.orchestrator.model.status import Status

COMPUTE, UNCERTAINTY = "compute_seconds", "compute_uncertainty"
GROUP = ["run_id", "case_id", "group_id"]


def of(measurements: pa.Table) -> pd.DataFrame:
    """Return these columns for the ranks that have a compute time, by the number of their row.

    - `compute`, and its `doubt`.
    - `link_time`: what the group's slowest rank waited, and so for no other rank. It needs every rank's row.

    Each is the least of the group's attempts in its run. A re-test repeats every rank, and a rank that is
    slow only there has not been slow twice.
    """
    is_rank = pc.and_(measurements["group_id"].is_valid(), pc.equal(measurements["status"], Status.OK))
    numbers = np.flatnonzero(pc.and_(is_rank, pc.equal(measurements["unit"], "s")).fill_null(False))
    compute = pc.map_lookup(measurements["metrics"].take(numbers), COMPUTE, "first").to_numpy()
    has_compute = np.isfinite(compute) & (compute > 0)
    if not has_compute.any():
        return pd.DataFrame(columns=["compute", "doubt", "link_time"], index=numbers[:0], dtype=float)
    table = measurements.take(numbers[has_compute])
    ranks = table.select([*GROUP, "attempt", "device_id", "group_size", "value"]).to_pandas()
    ranks["compute"] = compute[has_compute]
    uncertainty = pc.map_lookup(table["metrics"], UNCERTAINTY, "first").to_numpy()
    doubt = np.where(uncertainty > PRECISION, noise.doubt(uncertainty), 0)
    ranks["doubt"] = np.where(np.isnan(uncertainty), counting.doubts(table), doubt)

    attempts = ranks.groupby([*GROUP, "attempt"])["compute"]
    is_whole = attempts.transform("size") == ranks["group_size"]
    ranks["link_time"] = (ranks["value"] - attempts.transform("max")).clip(lower=0).where(is_whole)
    own = ranks.groupby([*GROUP, "device_id"])
    best = ranks.loc[own["compute"].transform("idxmin"), ["compute", "doubt"]]
    return best.assign(link_time=own["link_time"].transform("min").to_numpy()).set_axis(numbers[has_compute])


def works(rows: pd.DataFrame, ranks: pd.Index) -> pd.Series:
    """Name each row's work. A rank computes the same in a group of any size, or by itself."""
    if ranks.empty:
        return rows["case_id"]
    cases = rows[rows["workload"].isin(rows.loc[ranks, "workload"].unique())].drop_duplicates("case_id")
    names = {
        row.case_id: repr((row.workload, row.workload_version, json.loads(row.params) | {"group": None}))
        for row in cases.itertuples()
    }
    return rows["case_id"].map(names).fillna(rows["case_id"])


def step_ratios(measurements: pa.Table, ranks: pd.DataFrame) -> pd.Series:
    """Return, for each of these ranks, its pool's typical step without a straggler over its compute time."""
    cases = measurements.select(["pool", "case_id", "group_size"]).take(ranks.index.to_numpy()).to_pandas()
    alike = ranks[["link_time", "compute"]].groupby([cases[name].to_numpy() for name in cases])
    typical = alike.transform("quantile", 0.5, interpolation="lower")
    return (1 + typical["link_time"] / typical["compute"]).fillna(1)

"""Finds where merged runs disagree, so that one pooled figure would hide a change."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from fleetmark.orchestrator.analysis.record.record import Record
from fleetmark.orchestrator.analysis.statistics.thresholds import LARGE_GAP, MIN_GAP, MIN_PEERS


@dataclass(frozen=True, kw_only=True)
class Disagreement:
    """Two runs gave different figures for a pool. The figures are of the case that differs most."""

    pool: str
    case: str
    cases: int  # in which the runs disagree
    older_run: str  # its location, as is `newer_run`
    newer_run: str
    older_value: float
    newer_value: float
    unit: str
    device_ids: tuple[str, ...]  # that were measured again; none if the runs measured other devices


def disagreements(record: Record) -> list[Disagreement]:
    """List, for each pool, the devices whose figures changed, and runs of other devices that differ."""
    rows = record.rows
    if rows["run_number"].nunique() < 2:
        return []
    figures = record.by_time(rows[rows["plausible"] & ~rows["displaced"] & (rows["value"] > 0)])
    locations = {run.run_id: run.location for run in record.runs}
    return [
        found
        for pairs in (_repeated(figures), _between_runs(figures))
        for found in _worst_of_each_pool(pairs, locations)
    ]


def _repeated(figures: pd.DataFrame) -> pd.DataFrame:
    """Set each figure beside the device's one before it, and keep those that differ."""
    before = figures.groupby(["pool_case", "device_id"])[["value", "run_id"]].shift()
    pairs = figures.assign(older_value=before["value"], older_run=before["run_id"])
    pairs = pairs[pairs["older_value"].notna() & (pairs["older_run"] != pairs["run_id"])]
    shifts = np.log(pairs["value"] / pairs["older_value"])
    by_run = shifts.groupby([pairs["pool_case"], pairs["run_id"]])
    has_pool_moved = (by_run.transform("size") >= MIN_PEERS) & (by_run.transform("median").abs() > MIN_GAP)
    return pairs[has_pool_moved | (shifts.abs() > LARGE_GAP)]


def _between_runs(figures: pd.DataFrame) -> pd.DataFrame:
    """Set the lowest and the highest median of any run side by side, and keep those that differ.

    A device counts for the run that first measured it, so a re-test of a slow device is no other population.
    """
    first_figures = figures.drop_duplicates(["pool_case", "device_id"])
    medians = first_figures.groupby(["pool_case", "run_number"], as_index=False).agg(
        value=("value", "median"), **{name: (name, "first") for name in ("pool", "case", "unit", "run_id")}
    )
    values = medians.groupby("pool_case")["value"]
    differs = values.max() > np.exp(LARGE_GAP) * values.min()
    ends = medians.loc[[*values.idxmin()[differs], *values.idxmax()[differs]]].sort_index()
    older, newer = ends.iloc[::2], ends.iloc[1::2]
    return newer.assign(
        older_value=older["value"].to_numpy(), older_run=older["run_id"].to_numpy(), id_in_pool=None
    )


def _worst_of_each_pool(pairs: pd.DataFrame, locations: dict[str, str]) -> Iterator[Disagreement]:
    pairs = pairs.assign(gap=np.log(pairs["value"] / pairs["older_value"]).abs())
    for pool, of_pool in pairs.sort_values("gap", ascending=False, kind="stable").groupby("pool"):
        worst = of_pool.iloc[0]
        yield Disagreement(
            pool=pool,
            case=worst["case"],
            cases=of_pool["pool_case"].nunique(),
            older_run=locations.get(worst["older_run"], worst["older_run"]),
            newer_run=locations.get(worst["run_id"], worst["run_id"]),
            older_value=float(worst["older_value"]),
            newer_value=float(worst["value"]),
            unit=worst["unit"],
            device_ids=tuple(of_pool["id_in_pool"].dropna().unique()),
        )

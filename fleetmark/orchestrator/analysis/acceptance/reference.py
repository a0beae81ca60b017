"""Sets each figure beside what like devices gave for the same case in an earlier good run."""

import numpy as np
import pandas as pd

from fleetmark.orchestrator.analysis.record import comparability
from fleetmark.orchestrator.analysis.record.conditions import SOFTWARE
from fleetmark.orchestrator.analysis.record.device_facts import with_device_facts
from fleetmark.orchestrator.analysis.record.record import Record
from fleetmark.orchestrator.analysis.statistics import arrays, changes
from fleetmark.orchestrator.analysis.statistics.arrays import MAD_TO_SIGMA
from fleetmark.orchestrator.analysis.statistics.thresholds import GLARING_GAP, LARGE_GAP
from fleetmark.orchestrator.model import units
from fleetmark.orchestrator.model.errors import InputError
from fleetmark.orchestrator.model.measurement import IMPORTED


def beside_reference(record: Record, reference: Record) -> pd.DataFrame:
    """Return the figures that the reference has a like one for, with these columns:

    - `expected`: the reference's median, in the figure's unit. `spread`: its scaled MAD, as a share of that.
    - `speed`: the figure's speed as a share of the reference's.
    - `is_same_software`: whether some device of the reference had the same driver and libraries.
    - `reference_load`: how many loaded neighbours the reference's figures typically had.
    - `before`: the device's own figure in the reference if that was a good one, or else `expected`.
    - `is_slower`, `pool_shift`: what the statistics say of the change from `before`, just as for `diff`.

    Like devices are of the same model, and of the same pool if the reference has that.
    """
    # A run that is among the references would be held to itself.
    figures = record.plausible_figures
    figures = figures[~figures["run_id"].isin([run.run_id for run in reference.runs])]
    if figures.empty and not record.plausible_figures.empty:
        raise InputError("--reference is the run that is being checked. Give an earlier run.")
    good = reference.typical_figures[reference.typical_figures["plausible"]]
    if good.empty:
        raise InputError("--reference has no measured figure.")
    both = _keyed(pd.concat([_described(figures, record), _described(good, reference)], keys=[0, 1]))
    is_reference = both.index.get_level_values(0) == 1
    figures, good = both[~is_reference].droplevel(0), both[is_reference]

    by_pool, by_model = (_joined(figures, good, key) for key in (["like", "pool"], ["like"]))
    matched = pd.concat([by_pool, by_model.drop(by_pool.index, errors="ignore")])
    if matched.empty and not figures.empty:
        raise InputError(
            "--reference has no case in common with the devices of the same model. "
            f"It has {_contents(good)}; the checked runs have {_contents(figures)}."
        )
    matched = matched.assign(speed=speed_share(matched, matched["expected"]))
    return _with_changes(_with_own_past(matched, good))


def _with_own_past(figures: pd.DataFrame, good: pd.DataFrame) -> pd.DataFrame:
    """Add the figure that each device is compared with, as `before`, and its doubt, as `doubt_before`."""
    key = ["like", "stored_id", "host"]
    own = good.assign(before=good["value"] * good["unit_size"], doubt_before=good["doubt"])
    figures = figures.join(own.drop_duplicates(key).set_index(key)[["before", "doubt_before"]], on=key)
    before = figures["before"] / figures["unit_size"]
    was_good = before.notna() & (
        speed_share(figures.assign(value=before), figures["expected"]) > np.exp(-LARGE_GAP)
    )
    return figures.assign(
        before=before.where(was_good, figures["expected"]),
        doubt_before=figures["doubt_before"].where(was_good, 0),
    )


def _with_changes(figures: pd.DataFrame) -> pd.DataFrame:
    """Add `is_slower` and `pool_shift`. A count may be 0, which the statistics can't take."""
    figures = figures.assign(is_slower=figures["speed"] < np.exp(-GLARING_GAP), pool_shift=0.0)
    is_speed = figures[["value", "before"]].min(axis=1).groupby(figures["pool_case"]).transform("min") > 0
    pools = figures[is_speed & ~figures["displaced"]].groupby("pool")
    for _, own in pools:
        grid, sign = arrays.Grid(own), np.where(own["higher_is_better"], -1, 1)
        slowness = np.array([grid.of(sign * np.log(own[name])) for name in ("before", "value")])
        doubts = np.array([grid.of(own["doubt_before"]), grid.of(own["doubt"])])
        found = changes.of_pool(
            slowness, grid.hosts, doubts, grid.by_case(own["group_size"].fillna(1)), len(pools)
        )
        figures.loc[own.index, "is_slower"] = found.is_slower[0][grid.cell]
        figures.loc[own.index, "pool_shift"] = found.pool_shift[0][grid.cell[1]]
    return figures


def speed_share(figures: pd.DataFrame, expected: pd.Series) -> pd.Series:
    """Express each figure's speed as a share of an expected value. A count of 0 or less can't be bettered."""
    value = figures["value"]
    return (value / expected).where(figures["higher_is_better"], (expected / value).where(value > 0, 1.0))


def _described(figures: pd.DataFrame, record: Record) -> pd.DataFrame:
    return with_device_facts(figures, record.runs, ["name", *SOFTWARE])


def _keyed(figures: pd.DataFrame) -> pd.DataFrame:
    """Add `like`, a number for each case and model, `software`, and `unit_size`."""
    bases = {unit: units.base(unit) for unit in figures["unit"].unique()}
    # An imported case's id depends on its unit's prefix, so it goes by its label.
    case_id = figures["case_id"].where(figures["implementation"] != IMPORTED, figures["case"])
    keyed = comparability.with_key_columns(figures.assign(case_id=case_id)).assign(
        base_unit=figures["unit"].map({unit: base.unit for unit, base in bases.items()})
    )
    like = [*comparability.KEY_COLUMNS, "base_unit", "higher_is_better", "name"]
    return figures.assign(
        like=keyed.groupby(like, dropna=False).ngroup(),
        software=figures.groupby(SOFTWARE, dropna=False).ngroup(),
        unit_size=figures["unit"].map({unit: base.size for unit, base in bases.items()}),
    )


def _joined(figures: pd.DataFrame, good: pd.DataFrame, key: list[str]) -> pd.DataFrame:
    """Join the figures to the good ones that agree on `key`. A median under 0 has no shares."""
    groups = [good[name] for name in key]
    values = good["value"] * good["unit_size"]
    median = values.groupby(groups).median()
    mad = (values - values.groupby(groups).transform("median")).abs().groupby(groups).median()
    summary = pd.DataFrame({"expected": median, "spread": (MAD_TO_SIGMA * mad / median).fillna(0)})
    summary["reference_load"] = good["node_peers"].astype(float).groupby(groups).median()
    joined = figures.join(summary[median >= 0], on=key)
    joined = joined[joined["expected"].notna()]
    with_software = [*key, "software"]
    stacks = pd.MultiIndex.from_frame(good[with_software].drop_duplicates())
    return joined.assign(
        expected=joined["expected"] / joined["unit_size"],
        is_same_software=pd.MultiIndex.from_frame(joined[with_software]).isin(stacks),
    )


def _contents(figures: pd.DataFrame) -> str:
    workloads, models = (", ".join(sorted(figures[name].unique())) for name in ("workload", "name"))
    return f"{workloads} on {models}"

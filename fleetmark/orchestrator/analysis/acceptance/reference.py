"""Sets each figure beside what like devices gave for the same case in an earlier good run."""

import pandas as pd

from fleetmark.orchestrator.analysis.record import comparability
from fleetmark.orchestrator.analysis.record.conditions import SOFTWARE
from fleetmark.orchestrator.analysis.record.device_facts import with_device_facts
from fleetmark.orchestrator.analysis.record.record import Record
from fleetmark.orchestrator.analysis.spread import MAD_TO_SIGMA
from fleetmark.orchestrator.model import units
from fleetmark.orchestrator.model.errors import InputError
from fleetmark.orchestrator.model.measurement import IMPORTED


def beside_reference(record: Record, reference: Record) -> pd.DataFrame:
    """Return the figures that the reference has a like one for, with these columns:

    - `expected`: the reference's median, in the figure's unit. `spread`: its scaled MAD, as a share of that.
    - `speed`: the figure's speed as a share of the reference's.
    - `is_same_software`: whether some device of the reference had the same driver and libraries.
    - `reference_load`: how many loaded neighbours the reference's figures typically had.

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
    return matched.assign(speed=speed_share(matched, matched["expected"]))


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

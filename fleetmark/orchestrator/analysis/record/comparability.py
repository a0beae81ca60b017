"""Decides which measurements are of the same thing, and so may be pooled or compared."""

import json
from typing import NamedTuple

import pandas as pd

from fleetmark.orchestrator.model import serving
from fleetmark.orchestrator.model.measurement import IMPORTED


class CaseKey(NamedTuple):
    """What two measurements must agree on to be comparable. A part that does not apply is empty."""

    case_id: str
    variant: str  # tells apart what shares a case id, yet differs in a default, a tuning, timing or ranks
    implementation: str
    node_load: str


KEY_COLUMNS = list(CaseKey._fields)
POOL_CASE = [*KEY_COLUMNS, "pool"]
# The stored columns that the key is made from, beside `case_id` and `params`.
SOURCE_COLUMNS = [
    *("pool", "implementation", "implementation_version", "node_load"),
    *("timing", "gpu_busy_share", "group_scope", "group_size"),
]
# Where the GPU is busy for this share of a call, launch gaps change its time by under 5%.
MIN_GAPLESS_SHARE = 0.95


def with_key_columns(frame: pd.DataFrame) -> pd.DataFrame:
    """Fill in the columns of `CaseKey`."""
    variant = _changed_defaults(frame) + _older_kernels(frame) + _launch_gaps(frame) + _group_sizes(frame)
    # A case that failed early has no implementation. It belongs with its pool's, or else with the case's.
    implementation = frame["implementation"]
    for columns in (["pool", "case_id"], ["case_id"]):
        known = implementation.groupby([frame[name] for name in columns], dropna=False).transform("first")
        implementation = implementation.where(implementation.notna(), known)
    return frame.assign(
        variant=variant.str.lstrip(),
        implementation=implementation.fillna(""),
        node_load=frame["node_load"].fillna(""),
    )


def _no_tags(frame: pd.DataFrame) -> pd.Series:
    return pd.Series("", index=frame.index, dtype=object)


def _changed_defaults(frame: pd.DataFrame) -> pd.Series:
    """Tag the rows of a case id whose parameters differ, as when a later release changed a default."""
    tags = _no_tags(frame)
    distinct = frame[["case_id", "params"]].dropna().drop_duplicates()
    for case_id, texts in distinct[distinct.duplicated("case_id", keep=False)].groupby("case_id")["params"]:
        parsed = {text: json.loads(text) for text in texts}
        # A parameter that only some rows have was added later, and is at its default.
        differing = [
            name
            for name in sorted(set().union(*parsed.values()))
            if len({repr(params[name]) for params in parsed.values() if name in params}) > 1
        ]
        tag_of = {
            text: ",".join(f"{name}={params.get(name)}" for name in differing)
            for text, params in parsed.items()
        }
        is_of_case = frame["case_id"] == case_id
        tags[is_of_case] = frame.loc[is_of_case, "params"].map(tag_of)
    return tags


def _older_kernels(frame: pd.DataFrame) -> pd.Series:
    """Tag the rows from before a kernel was tuned, or before servers were measured in steady state."""
    versions = frame["implementation_version"].fillna(1).where(frame["implementation"].notna())
    newest = versions.groupby([frame["case_id"], frame["implementation"]], dropna=False).transform("max")
    is_older = versions < newest
    tags = _no_tags(frame)
    tags[is_older] = [f" kernel v{version:.0f}" for version in versions[is_older]]
    return tags.mask(is_older & (frame["implementation"] == serving.IMPLEMENTATION), " in bursts")


def _launch_gaps(frame: pd.DataFrame) -> pd.Series:
    """Tag the times that include launch gaps, where a quicker host had sizeable gaps left out of its own."""
    is_gated = frame["timing"] == "gated"
    includes_gaps = frame["timing"].notna() & ~is_gated
    leaves_gaps_out = is_gated & (frame["gpu_busy_share"] < MIN_GAPLESS_SHARE)
    mixed = set(frame.loc[leaves_gaps_out, "case_id"]) & set(frame.loc[includes_gaps, "case_id"])
    return _no_tags(frame).mask(includes_gaps & frame["case_id"].isin(mixed), " with launch gaps")


def _group_sizes(frame: pd.DataFrame) -> pd.Series:
    """Tag each group's rows with its number of ranks. A device that found no group gets its pool's.

    An import has the number in its label.
    """
    spanning = frame[frame["group_scope"].notna() & (frame["implementation"] != IMPORTED)]
    sizes = spanning["group_size"]
    sizes = sizes.fillna(sizes.groupby([spanning["pool"], spanning["case_id"]]).transform("max")).dropna()
    tags = _no_tags(frame)
    tags[sizes.index] = [f" {size:.0f} ranks" for size in sizes]
    return tags

"""Sets each figure against its pool's on the same case, as columns beside it."""

from dataclasses import fields

import numpy as np
import pandas as pd

from fleetmark.orchestrator.analysis.record.counting import drop_displaced
from fleetmark.orchestrator.analysis.statistics import arrays, levels
from fleetmark.orchestrator.analysis.statistics.arrays import Indexes, Values
from fleetmark.orchestrator.analysis.statistics.thresholds import (
    LARGE_GAP,
    MIN_GAP,
    MIN_PEERS,
    MIN_RELIABLE,
    OUTLIER_MADS,
    share,
)
from fleetmark.orchestrator.model.measurement import IMPORTED

FIGURES = ["peers", "median", "mad", "worse", "lead"]
MARKS = [
    *("is_split", "is_fast", "is_slightly_slow", "is_faulty"),
    *("is_slow", "is_outlier", "is_certain", "is_trailing", "is_too_fast"),
]


def has_like_units(figures: pd.DataFrame) -> pd.Series:
    """Mark the figures that are held to their peers': of a device, a node, or a log's group of nodes.

    Pairs are judged in `network`, and the ranks of one group are not each other's peers.
    """
    scope = figures["group_scope"]
    return scope.isna() | (scope == "node") | ((scope == "pool") & (figures["implementation"] == IMPORTED))


def judge(figures: pd.DataFrame) -> pd.DataFrame:
    """Add to each figure how it stands against its pool's on the same case.

    - `peers`: the pool's number of devices.
    - `median`, `mad`: the median and scaled MAD of the fast population if the pool `is_split`, or of all.
    - `worse`: the gap as a share of the median, above 0 if worse. Any gap from a median of 0 counts as 1.
    - `is_slow`: whether it is an outlier, in a slower population, or worse by a large gap.
    - The fields of `levels.Levels`, with `lead` as a value.
    """
    is_group = figures["group_scope"].notna()
    if not is_group.any():
        return _judge_units(figures)
    # A group counts once, and gives its verdict to all its devices.
    ranks = figures[is_group]
    is_unit = has_like_units(ranks)
    unit = ranks["group_id"].where(is_unit, ranks["device_id"])
    first_ranks = ranks.index.to_series().groupby([ranks["pool_case"], unit]).transform("first")
    units = pd.concat(
        _judge_units(rows) for _, rows in ranks.loc[first_ranks.unique()].groupby("group_scope")
    )
    judged = units.loc[first_ranks, [*FIGURES, *MARKS]].set_axis(ranks.index)
    judged = judged.assign(**{name: judged[name] & is_unit for name in MARKS})
    judged["is_certain"] &= ranks["group_scope"] == "node"  # a healthy group may span racks
    return pd.concat([_judge_units(figures[~is_group]), ranks.join(judged)])


def _judge_units(figures: pd.DataFrame) -> pd.DataFrame:
    """Judge figures that are each a unit of the statistics."""
    value, cases = figures["value"].to_numpy(float), figures["pool_case"].to_numpy()
    sign = np.where(figures["higher_is_better"], -1.0, 1.0)

    def by_case(values: Values, summary: str) -> Values:
        return pd.Series(values).groupby(cases).transform(summary).to_numpy()

    is_peer = figures.index.isin(drop_displaced(figures, within=["pool_case"]).index)
    # A value of 0 or less is a count. It has no logarithm, so its whole case is judged on a plain scale.
    is_speed = by_case(value, "min") > 0
    slowness = sign * np.log(np.where(is_speed, value, np.nan))
    found = {name: np.zeros(len(figures), bool) for name in MARKS} | {"lead": np.full(len(figures), np.nan)}
    for of_pool in figures.groupby("pool").indices.values():
        rows = of_pool[(is_peer & is_speed)[of_pool]]
        for name, column in _levels(figures, rows, slowness[rows]).items() if len(rows) else ():
            found[name][rows] = column
    lead = np.exp(sign * found["lead"])

    is_split, peers = by_case(found["is_fast"], "any"), by_case(is_peer.astype(int), "sum")
    usual = np.where(np.where(is_split, found["is_fast"], is_peer), value, np.nan)
    median = by_case(usual, "median")
    mad = arrays.MAD_TO_SIGMA * by_case(np.abs(usual - median), "median")
    gap = sign * (value - median)
    worse = np.where(median == 0, np.sign(gap), gap / np.abs(np.where(median == 0, 1, median)))

    is_count = is_peer & ~is_speed & (peers >= MIN_PEERS)
    for case in np.unique(cases[is_count]):
        rows = np.flatnonzero(is_count & (cases == case))
        is_usual = np.abs(gap[rows]) <= OUTLIER_MADS * mad[rows]
        is_far = ~is_usual & (worse[rows] > share(MIN_GAP))
        found["is_outlier"][rows] = is_far
        found["is_certain"][rows] = is_far & levels.odd_counts(gap[rows], is_usual, tests=is_peer.sum())
        if value[rows].min() == 0:  # of counts, only some against none is a gap of any size
            lead[rows], found["is_trailing"][rows] = 0, value[rows] > 0

    large_gap = np.expm1(np.where(peers < MIN_RELIABLE, MIN_GAP, LARGE_GAP))
    found["is_slow"] = found["is_outlier"] | found["is_slightly_slow"] | (worse > large_gap)
    found |= {"lead": lead, "is_split": is_split}
    return figures.assign(**found, peers=peers, median=median, mad=mad, worse=worse)


def _levels(figures: pd.DataFrame, rows: Indexes, slowness: Values) -> dict[str, Values]:
    """Judge these rows of one pool, and return the results by row."""
    own = figures[["device_id", "pool_case", "host", "doubt", "is_verified"]].iloc[rows]
    grid = arrays.Grid(own)
    matrix = grid.of(slowness)
    found = levels.of_pool(matrix, grid.hosts, grid.of(own["doubt"]), grid.of(own["is_verified"]) == 1)
    names = [field.name for field in fields(found) if field.name in (*MARKS, "lead")]
    return {name: np.broadcast_to(getattr(found, name), matrix.shape)[grid.cell] for name in names}

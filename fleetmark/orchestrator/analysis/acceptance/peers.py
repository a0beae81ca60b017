"""Chooses the peers of each figure: those of its pool and case that were measured under like conditions.

A cohort has one software and one full load. A figure under a lighter load joins the nearest heavier cohort,
since load only ever slows a device. Each figure is first rid of what its whole site lost on its night.
"""

import re

import numpy as np
import pandas as pd

from fleetmark.orchestrator.analysis.acceptance import outliers, ranks
from fleetmark.orchestrator.analysis.acceptance.findings import Doubt
from fleetmark.orchestrator.analysis.record import conditions
from fleetmark.orchestrator.analysis.record.counting import planned_case_ids
from fleetmark.orchestrator.analysis.record.recent_nights import MIN_SITE_LOSS
from fleetmark.orchestrator.analysis.record.record import Record
from fleetmark.orchestrator.analysis.statistics.thresholds import LARGE_GAP, MIN_PEERS, share
from fleetmark.orchestrator.model.status import AttemptReason

# Healthy GPUs behind one PCIe switch halve each other's rate in these, so a gap across loads means nothing.
HOST_COPY = re.compile(r"memcpy\[.*host")
SOFTWARE_COHORT = ["pool_case", "software"]


def suspects(record: Record) -> list[tuple[str, str]]:
    """List the device and the planned case of each figure that stands out and has not been re-tested.

    Only an outlier can fail against its peers, and every member of a faulty population is one.
    """
    if record.plausible_figures.empty:
        return []
    record = ranks.by_rank(record)
    judged, groups = judge(record), ranks.judged_groups(record)
    odd = judged[(judged["is_outlier"] | judged["is_too_fast"]) & ~judged["displaced"]]
    if len(groups):
        odd = pd.concat([odd, groups[groups["is_slow"] & ~groups["spans_nodes"]]])
    odd = odd[odd["attempt_reason"] != AttemptReason.RETEST]
    return list(zip(odd["stored_id"], planned_case_ids(odd), strict=True))


def judge(record: Record) -> pd.DataFrame:
    """Return the plausible figures with the columns of `outliers.judge`, and these:

    - `is_flattered`: whether a light load made it better than its cohort, so that it is no one's peer.
    - `is_alone`: whether the pool's other hosts have figures of the case, and none under like conditions.
    - `unlike`: the Doubt of a figure that is slow only beside those of other conditions, or else None.
    """
    figures = record.plausible_figures
    earlier, as_peers = _of_earlier_software(figures, _lone_software(figures), record)
    both = pd.concat([figures, as_peers]) if len(as_peers) else figures
    levelled, scale, is_borrowed = _levelled(both, record)
    cohort, is_guest, has_bar = _cohorts(both)
    is_flattered = conditions.is_flattered(levelled, is_guest | is_borrowed, cohort)
    judged = _judge_within(levelled, cohort, is_flattered)

    host = both["host"].fillna(both["device_id"])
    is_alone = (host.mask(is_flattered).groupby(cohort).transform("nunique") < 2) & (
        host.groupby(both["pool_case"]).transform("nunique") > 1
    )
    is_alone |= (judged["peers"] < MIN_PEERS) & (cohort.groupby(both["pool_case"]).transform("nunique") > 1)
    unlike = pd.Series(None, both.index, object)
    if not has_bar.all():
        # Devices that slow each other are on one host.
        has_company = judged["is_slow"].groupby([cohort, host]).transform("sum") > 1
        unlike[~has_bar & judged["is_slow"] & has_company] = Doubt.OTHER_LOAD
    if is_alone[figures.index].any():
        across = _across_conditions(levelled.loc[figures.index], judged, is_alone, is_flattered, earlier)
        judged.loc[across.index] = across[judged.columns]
        unlike[across.index] = across["unlike"]

    judged[["median", "mad", "lead"]] = judged[["median", "mad", "lead"]].mul(scale, axis=0)
    judged["is_certain"] &= unlike.isna()
    return figures.join(judged.assign(is_flattered=is_flattered, is_alone=is_alone, unlike=unlike))


def _judge_within(figures: pd.DataFrame, groups: pd.Series, is_no_peer: pd.Series) -> pd.DataFrame:
    """Return the columns that `outliers.judge` adds, with these groups of peers."""
    judged = outliers.judge(figures.assign(pool_case=groups, displaced=figures["displaced"] | is_no_peer))
    return judged.loc[figures.index, [*outliers.FIGURES, *outliers.MARKS]]


def _across_conditions(
    figures: pd.DataFrame,
    within: pd.DataFrame,
    is_alone: pd.Series,
    is_flattered: pd.Series,
    earlier: pd.DataFrame,
) -> pd.DataFrame:
    """Judge against the whole pool the figures that have no like peers, and return the slow ones."""
    is_copy = figures["case"].isin(list(filter(HOST_COPY.match, figures["case"].unique())))
    across = _judge_within(figures, figures["pool_case"], is_flattered[figures.index] & is_copy)
    is_new = across["is_slow"] & is_alone[figures.index] & ~within["is_certain"][figures.index]
    usual = figures.groupby("pool_case")["software"].transform(lambda software: software.mode().iloc[0])
    unlike = (figures["software"] == usual).map({True: Doubt.OTHER_LOAD, False: Doubt.OTHER_SOFTWARE})
    # New software does not explain a gap that the device had with the usual software too.
    with_usual = earlier[earlier["software"].to_numpy() == usual.reindex(earlier["successor"]).to_numpy()]
    old_value = with_usual.set_index("successor")["value"].reindex(figures.index)
    old_gap = (old_value / across["median"] - 1) * np.where(figures["higher_is_better"], -1, 1)
    was_slow = (unlike == Doubt.OTHER_SOFTWARE) & (old_gap > share(LARGE_GAP))
    # Neither load nor software explains a gap that its neighbours, with the same of both, do not have.
    alike = figures.groupby([*SOFTWARE_COHORT, "host", "run_id", "idle"], dropna=False).ngroup()
    of_others = across["worse"].mask(across["is_slow"]).groupby(alike).transform("max")
    is_only_one = across["is_slow"].groupby(alike).transform("sum") == 1
    is_own = is_only_one & (across["worse"] - of_others > share(LARGE_GAP))
    return across.assign(unlike=unlike.mask(was_slow | is_own, None))[is_new]


def _lone_software(figures: pd.DataFrame) -> pd.DataFrame:
    """List the cases and software that only one host has, where others have other software."""
    hosts = figures.groupby(SOFTWARE_COHORT, as_index=False)["host"].nunique()
    return hosts.loc[hosts.duplicated("pool_case", keep=False) & (hosts["host"] < 2), SOFTWARE_COHORT]


def _of_earlier_software(
    figures: pd.DataFrame, lone: pd.DataFrame, record: Record
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the earlier figures of the cases with a `lone` software, and those of them that had that one.

    The last host on an old driver has peers in the figures that the others gave before their upgrade.
    """
    if lone.empty:
        return figures[:0].assign(successor=0), figures[:0]
    earlier = record.with_earlier_software(figures[figures["pool_case"].isin(lone["pool_case"])])
    had_it = pd.MultiIndex.from_frame(earlier[SOFTWARE_COHORT]).isin(pd.MultiIndex.from_frame(lone))
    return earlier, earlier.loc[had_it, figures.columns]


def _levelled(figures: pd.DataFrame, record: Record) -> tuple[pd.DataFrame, pd.Series, pd.Series]:
    """Take each night's site loss out of the values.

    Also returns the factor that puts it back, and which figures may have had too much taken out.
    """
    site = record.recent_nights.site_losses(figures)
    by_case = site["site_loss"].groupby(figures["pool_case"])
    matters = by_case.transform("max") - by_case.transform("min") > MIN_SITE_LOSS
    loss = site["site_loss"].where(matters, 0)
    scale = np.exp(loss.mask(figures["higher_is_better"], -loss))
    return figures.assign(value=figures["value"] / scale), scale, site["borrowed"] & matters


def _cohorts(figures: pd.DataFrame) -> tuple[pd.Series, pd.Series, pd.Series]:
    """Return each figure's cohort, whether it had a lighter load than that, and whether that is a full load.

    A full load has its own cohort if several hosts had it, or none had a heavier one. The figures that are
    under no such load make one cohort.
    """
    software = figures.groupby(["pool_case", "software"]).ngroup()
    is_single = figures["group_scope"].isna()
    load = figures["node_peers"].where(is_single).astype(float)
    load = load.fillna(load.groupby(software).transform("max")).fillna(0)
    is_full = (figures["idle"] == 0) | ~is_single
    if is_full.all() and (load == load.groupby(software).transform("max")).all():
        return software, ~is_full, is_full

    loads = pd.DataFrame({"software": software, "load": load, "host": figures["host"]})
    bars = loads[is_full].groupby(["software", "load"], as_index=False)["host"].nunique()
    bars = bars[(bars["host"] > 1) | ~bars.duplicated("software", keep="last")]
    bars = bars[["software", "load"]].assign(bar=bars["load"]).sort_values("load")
    ordered = loads.sort_values("load")
    nearest = pd.merge_asof(ordered, bars, on="load", by="software", direction="forward")
    bar = nearest["bar"].set_axis(ordered.index).reindex(figures.index)
    cohort = loads.assign(bar=bar).groupby(["software", "bar"], dropna=False).ngroup()
    return cohort, bar.notna() & (~is_full | (load < bar)), bar.notna()

"""Prepares the group cases that have compute times: ranks are judged by those, and links by the rest."""

from dataclasses import dataclass
from functools import cached_property

import pandas as pd

from fleetmark.orchestrator.analysis.acceptance import outliers
from fleetmark.orchestrator.analysis.record.record import Record
from fleetmark.orchestrator.analysis.statistics.thresholds import LARGE_GAP, share

GROUP = ["pool_case", "run_id", "group_id"]


@dataclass(frozen=True, kw_only=True)
class RankRecord(Record):
    """A record in which a rank's figure is its own compute time, as if it had run by itself."""

    of_steps: Record  # as stored. Its rows have the same numbers

    def __post_init__(self) -> None:
        # These don't depend on the figures' values, and are slow to make.
        for name in ("measurements", "rank_times", "recent_nights"):
            vars(self)[name] = getattr(self.of_steps, name)

    @cached_property
    def all_rows(self) -> pd.DataFrame:
        rows = self.of_steps.all_rows
        times = self.rank_times.reindex(rows.index)
        is_rank = times["compute"].notna()
        # A rank that reported no compute time has only its step, which is no peer of the others' figures.
        lacks_it = ~is_rank & rows["plausible"] & rows["case_id"].isin(rows.loc[is_rank, "case_id"].unique())
        return rows.assign(
            value=times["compute"].fillna(rows["value"]),
            doubt=times["doubt"].fillna(rows["doubt"]),
            group_scope=rows["group_scope"].mask(is_rank),
            variant=rows["variant"].mask(lacks_it, rows["variant"] + " step"),
        )


def by_rank(record: Record) -> Record:
    """Return the record to judge speeds by. It is the same one if no rank has a compute time."""
    if record.rank_times.empty:
        return record
    return RankRecord(record.reduced, record.slots, record.cases, of_steps=record)


def of_same_work(record: Record, judged: pd.DataFrame) -> pd.DataFrame:
    """Choose the judged figures of the work that ranks do, in a group of any size or on one device.

    - `is_rank`: whether it ran in a group, and `spans_nodes`.
    - `is_test`: whether it was under a full load, and has peers on other hosts if its pool has any.
    """
    if not isinstance(record, RankRecord):
        return judged[:0].assign(is_rank=False, spans_nodes=False, is_test=False)
    is_rank = judged.index.isin(record.rank_times.index)
    figures = judged.assign(is_rank=is_rank)
    figures = figures[figures["work"].isin(figures.loc[is_rank, "work"]) & figures["group_scope"].isna()]
    hosts, pool_hosts = (figures.groupby(name)["host"].transform("nunique") for name in ("pool_case", "pool"))
    is_light = figures["node_peers"] < record.neighbours[figures["card"]]
    return figures.assign(
        spans_nodes=record.of_steps.rows["group_scope"].isin(["pairs", "pool"]),
        is_test=~is_light & ~figures["displaced"] & ((hosts > 1) | (pool_hosts < 2)),
    )


def without_cleared(record: Record, judged: pd.DataFrame) -> pd.DataFrame:
    """Drop the compute times from groups of nodes that a newer test of the same work stands for.

    So one host can clear its straggler by itself. The figures are dropped only after they served as peers.
    """
    figures = of_same_work(record, judged)
    if figures.empty:
        return judged
    tested = figures["run_number"].where(figures["is_test"])
    newest = tested.groupby([figures["device_id"], figures["work"]]).transform("max")
    return judged.drop(figures.index[figures["spans_nodes"] & (figures["run_number"] < newest)])


def judged_groups(record: Record) -> pd.DataFrame:
    """Judge the step that each group would take if its ranks computed as those of the fastest group do.

    Each rank has a row, with the columns of `outliers.judge`, `link_time`, `spans_nodes` and the real `step`.
    """
    if not isinstance(record, RankRecord):
        return record.rows[:0]
    steps = record.of_steps.plausible_figures.join(record.rank_times[["compute", "link_time"]], how="inner")
    is_disturbed = steps.groupby(GROUP)["displaced"].transform("any")
    steps = steps[steps["link_time"].notna() & ~is_disturbed & steps["group_scope"].isin(["node", "pool"])]
    if steps.empty:
        return steps
    cohort = steps.groupby(["pool_case", "software"]).ngroup()
    compute = steps.groupby(GROUP)["compute"].transform("median").groupby(cohort).transform("min")
    # Transfers may overlap with compute, so a group that computes faster waits longer for equal links.
    value = (steps["link_time"] + compute).clip(upper=steps["value"])
    groups = steps.assign(step=steps["value"], spans_nodes=steps["group_scope"] != "node")
    judged = outliers.judge(groups.assign(value=value, pool_case=cohort, group_scope="node"))
    # For the same reason a straggler hides its group's transfers, which makes the other groups' look long.
    is_behind = judged["step"] > (1 + share(LARGE_GAP)) * judged.groupby("pool_case")["step"].transform("min")
    is_slow = judged["is_slow"] & is_behind & (judged["worse"] > share(LARGE_GAP))
    return judged.assign(is_slow=is_slow)

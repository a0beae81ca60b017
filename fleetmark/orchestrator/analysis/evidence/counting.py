"""Decides which rows count, across attempts, groups and runs. Every analysis starts from its `Evidence`.

1. Attempts: of a device's attempts at a case, a wrong result counts; else the last clean one; else the last
   that ran. The attempts of an import are its nights.
2. Groups: of a device's groups of one size in one case, those with a slower member are dropped, and the
   middle one of the rest counts.
3. Runs: the device's newest figure counts, and clears an older failure. A wrong result and a flag count from
   every run.

At each step, and within a pool, a displaced (contended) value counts only where there is no other.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fleetmark.orchestrator.analysis.evidence import (
    case_filter,
    comparability,
    imported_cases,
    presence,
    recency,
)
from fleetmark.orchestrator.analysis.evidence.device_ids import with_distinct_ids
from fleetmark.orchestrator.model import units
from fleetmark.orchestrator.model.flags import Effect, Flag, with_effect
from fleetmark.orchestrator.model.measurement import IMPORTED
from fleetmark.orchestrator.model.run import Run, oldest_first
from fleetmark.orchestrator.model.status import GOOD_STATUSES, NOT_ATTEMPTED, AttemptReason, Status

ATTEMPT_COLUMNS = ["run_id", "device_id", "group_id", "case_id", "parent_case_id", "attempt", "status"]
CASE_COLUMNS = ["case", "workload", "workload_version", "params"]
EVIDENCE_COLUMNS = [
    *CASE_COLUMNS,
    *comparability.SOURCE_COLUMNS,
    *("host", "attempt_reason", "started_at", "message", "value", "unit", "higher_is_better"),
]
# A group is slow from this ratio of times on. It is wider than for single devices, as routes differ too.
SLOW_GROUP_RATIO = 1.15


@dataclass(frozen=True)
class Evidence:
    """The rows of one or more runs that count.

    Each frame is indexed by the row's number in `measurements`. Beside the stored columns, it has:

    - `pool_case`: a number shared by the rows of one pool and case that may be pooled.
    - `device_id`: unique across pools. `id_in_pool` is so within one, and `stored_id` is as the run has it.
    - `run_number`: higher for a newer run. The rows are in this order.
    - `displaced`: whether the row has a flag whose effect is DISPLACED.
    - `plausible`: whether the row is `ok`, with a value that a working device can give.
    """

    measurements: pa.Table
    runs: Sequence[Run]  # oldest first
    rows: pd.DataFrame  # what counts of every run, failures included
    flags: pd.Series  # of those rows, by their index

    @classmethod
    def of(cls, measurements: pa.Table, runs: Sequence[Run] = (), cases: Sequence[str] = ()) -> "Evidence":
        """Choose the rows that count. `runs` date the rows that have no time; `cases` are --case patterns."""
        runs = oldest_first(runs)
        rows = _fail_each_benchmark(middle_groups(counted_attempts(measurements, EVIDENCE_COLUMNS)))
        rows = imported_cases.in_common_units(recency.in_run_order(rows, runs))
        rows = with_distinct_ids(rows, rows["implementation"] == IMPORTED)
        if len(runs) > 1:
            rows = rows[~rows["stored_id"].isin(presence.identified(presence.rosters_of(runs)))]
        rows = comparability.with_key_columns(case_filter.select(rows, cases))
        rows = rows.assign(
            pool_case=rows.groupby(comparability.POOL_CASE, sort=False, dropna=False).ngroup(),
            higher_is_better=rows["higher_is_better"].fillna(False).astype(bool),
        )
        flags = flags_of(measurements)
        return cls(
            measurements,
            runs,
            rows.assign(plausible=_is_plausible(rows)),
            flags[flags.index.isin(rows.index)],
        )

    @cached_property
    def rosters(self) -> list[presence.Roster]:
        """Return the devices of each run."""
        return presence.rosters_of(self.runs)

    @cached_property
    def absences(self) -> list[presence.Absence]:
        """Return the devices that have gone since they were last measured. Their figures still count."""
        runs = presence.by_night(self.runs)
        if len(runs) < 2:
            return []
        return presence.absences(self.rosters if len(runs) == len(self.runs) else presence.rosters_of(runs))

    @cached_property
    def recency(self) -> pd.Series:
        """Return a number for each row, which is higher for a newer one."""
        return recency.of_rows(self.rows, self.runs)

    def by_time(self, frame: pd.DataFrame) -> pd.DataFrame:
        """Sort some of the rows, oldest first."""
        return frame.iloc[self.recency.loc[frame.index].to_numpy().argsort()]

    @cached_property
    def figures(self) -> pd.DataFrame:
        """Return one measured row for each device and case: that of the newest run, so a re-test counts."""
        measured = self.rows[(self.rows["status"] == Status.OK) & self.rows["value"].notna()]
        key = ["pool_case", "device_id"]
        if not measured.duplicated(key).any():
            return measured
        newest = self.by_time(drop_displaced(measured, within=key)).drop_duplicates(key, keep="last")
        return measured[measured.index.isin(newest.index)]

    @cached_property
    def plausible_figures(self) -> pd.DataFrame:
        """Return the figures that a device's speed can be judged by."""
        return self.figures[self.figures["plausible"]]

    @cached_property
    def failures(self) -> pd.DataFrame:
        """Return the rows of any run that failed or are missing."""
        return self.rows[~self.rows["status"].isin(GOOD_STATUSES)]

    def standing_failures(self, key: list[str]) -> pd.DataFrame:
        """Return the failures that no figure with the same `key` makes up for.

        A figure of a newer run makes up for anything but a wrong result. Any figure makes up for an attempt
        that could not be made, which says nothing of the device, unless the device was lost in a newer run.
        """
        failures = self.failures
        if failures.empty:
            return failures
        measured = self.rows[self.rows["plausible"] & self.rows["device_id"].isin(failures["device_id"])]
        newest = self.by_time(measured).drop_duplicates(key, keep="last")
        newest = newest.assign(recency=self.recency.loc[newest.index]).set_index(key)
        figure = failures[key].join(newest[["recency", "run_number"]], on=key)
        is_of_same_run = figure["run_number"] == failures["run_number"]
        is_retested = ~is_of_same_run & (figure["recency"] > self.recency.loc[failures.index])
        status = failures["status"]
        says_nothing = status.isin(NOT_ATTEMPTED) & ((status != Status.LOST) | is_of_same_run)
        is_superseded = says_nothing & figure["recency"].notna()
        return failures[(status == Status.WRONG_RESULT) | ~(is_retested | is_superseded)]

    @cached_property
    def unresolved_failures(self) -> pd.DataFrame:
        """Return the failures that still count against a device, with `is_group_fault`.

        Beyond `standing_failures`, a later figure of the same run makes up for a group's failure with no
        rank to blame, unless that was a wrong result.
        """
        key, figures = ["device_id", "case_id"], self.plausible_figures
        failures = self.standing_failures(key)
        failures = failures.assign(is_group_fault=self.has_flag(failures, [Flag.GROUP_FAULT]))
        if failures.empty:
            return failures
        measured_at = failures[key].join(figures.groupby(key)["started_at"].max(), on=key)["started_at"]
        is_repaired = (failures["started_at"] < measured_at) & (failures["status"] != Status.WRONG_RESULT)
        # Where a node works in other pairs, the rule for pairs of nodes says what one pair's failure means.
        is_pair = failures["group_scope"].isin(["pairs", "gpu_pairs"]) & _has_figure(failures, figures, key)
        return failures[~(failures["is_group_fault"] & (is_repaired | is_pair))]

    @cached_property
    def expected_rows(self) -> pd.DataFrame:
        """Return the rows of the cases that a whole pool can be expected to have.

        A ceiling case is stored only for a device on which it gave a wrong result, so its peers lack nothing.
        """
        is_wrong = self.rows["status"] == Status.WRONG_RESULT
        if not is_wrong.any():
            return self.rows
        pool_and_case = [self.rows["pool"], self.rows["case"]]
        devices = self.rows["device_id"].groupby(pool_and_case).transform("nunique")
        pool_size = self.rows["device_id"].groupby(self.rows["pool"]).transform("nunique")
        return self.rows[~(is_wrong.groupby(pool_and_case).transform("all") & (devices < pool_size))]

    def missed_retests(self, frame: pd.DataFrame) -> dict[int, str]:
        """Return, by row, the status of a re-test that could not be made, so that the row still counts."""
        is_missed = (pc.field("attempt_reason") == AttemptReason.RETEST) & pc.field("status").isin(
            pa.array(NOT_ATTEMPTED, pa.string())
        )
        missed = self.measurements.select([*ATTEMPT_COLUMNS, "attempt_reason"]).filter(is_missed).to_pylist()
        statuses = {(row["run_id"], row["device_id"], row["case_id"]): row["status"] for row in missed}
        frame = frame[frame["attempt_reason"] != AttemptReason.RETEST]
        keys = zip(frame["run_id"], frame["stored_id"], planned_case_ids(frame), strict=True)
        return {index: statuses[key] for index, key in zip(frame.index, keys, strict=True) if key in statuses}

    def has_flag(self, frame: pd.DataFrame, flags: Collection[Flag]) -> pd.Series:
        """Say of each row whether it has one of these flags."""
        return pd.Series(frame.index.isin(self.flags.index[self.flags.isin(flags)]), frame.index)

    def flags_by_row(self, frame: pd.DataFrame, flags: Sequence[Flag]) -> dict[int, list[Flag]]:
        """List which of these flags each row has, in the order of `flags`."""
        raised: dict[int, list[Flag]] = {index: [] for index in frame.index}
        for flag in flags:
            for index in frame.index[self.has_flag(frame, [flag])]:
                raised[index].append(flag)
        return raised

    def extend(
        self, frame: pd.DataFrame, columns: Collection[str] = (), metrics: Collection[str] = ()
    ) -> pd.DataFrame:
        """Add more of the stored columns to a frame, and metrics as columns of their own."""
        arrays = {name: self.measurements[name] for name in columns}
        arrays |= {name: pc.map_lookup(self.measurements["metrics"], name, "first") for name in metrics}
        return frame.assign(
            **{name: array.to_pandas().reindex(frame.index) for name, array in arrays.items()}
        )


def drop_displaced(frame: pd.DataFrame, within: Sequence[str] = ()) -> pd.DataFrame:
    """Drop the displaced rows, unless all the rows that agree on the columns `within` are displaced."""
    displaced = frame["displaced"]
    if not displaced.any():
        return frame
    if within:
        return frame[~displaced | frame.groupby(list(within), dropna=False)["displaced"].transform("all")]
    return frame[~displaced | displaced.all()]


def counted_attempts(measurements: pa.Table, columns: Sequence[str] = ()) -> pd.DataFrame:
    """Choose the attempt that counts for each run, device, group and case."""
    frame = measurements.select(sorted({*ATTEMPT_COLUMNS, *columns})).to_pandas()
    flags = flags_of(measurements)
    frame["displaced"] = frame.index.isin(flags.index[flags.isin(with_effect(Effect.DISPLACED))])
    ran = ~frame["status"].isin(NOT_ATTEMPTED)
    # The highest tier wins, and within it the last attempt. No later attempt makes up for a wrong result.
    tier = np.select([frame["status"] == Status.WRONG_RESULT, ran & ~frame["displaced"], ran], [3, 2, 1], 0)
    attempt = frame["attempt"].fillna(1)
    priority = tier * attempt.max() + attempt
    runner = [frame["run_id"], frame["device_id"], frame["group_id"]]
    if "implementation" in frame and (is_imported := frame["implementation"] == IMPORTED).any():
        runner.append(frame["host"].where(is_imported))  # one id on two hosts is two devices
    counts = priority == priority.groupby([*runner, frame["case_id"]], dropna=False).transform("max")
    is_part = frame["parent_case_id"].notna()
    if is_part.any():
        # An attempt has a row for each load or benchmark, and each is chosen on its own, since one may be
        # contended and the next clean. Or it has one row for the whole case, which competes with them all.
        planned = [*runner, planned_case_ids(frame)]
        best_of_all = priority.groupby(planned, dropna=False).transform("max")
        counts &= best_of_all == priority.groupby([*planned, is_part], dropna=False).transform("max")
    return frame[counts]


def planned_case_ids(frame: pd.DataFrame) -> pd.Series:
    """Return the id of the case that was run, which for a command's benchmark is the command's."""
    return frame["parent_case_id"].fillna(frame["case_id"])


def flags_of(measurements: pa.Table) -> pd.Series:
    """Return every stored flag as text, indexed by its row's number. A later release may have stored any."""
    warnings = measurements["warnings"].combine_chunks()
    rows = np.asarray(pc.list_parent_indices(warnings))
    return pd.Series(pc.list_flatten(warnings).to_pylist(), index=rows, dtype=object)


def _has_figure(failures: pd.DataFrame, figures: pd.DataFrame, key: list[str]) -> pd.Series:
    figures = figures[figures["device_id"].isin(failures["device_id"])]
    has_figure = pd.MultiIndex.from_frame(failures[key]).isin(pd.MultiIndex.from_frame(figures[key]))
    return pd.Series(has_figure, failures.index)


def _is_plausible(rows: pd.DataFrame) -> pd.Series:
    """A time or a speed must be above 0. Where less is better, a count such as of errors may be anything."""
    other_units = [unit for unit in rows["unit"].dropna().unique() if units.base(unit).unit != "s"]
    may_be_any = ~rows["higher_is_better"] & rows["unit"].isin(other_units) & rows["value"].notna()
    return (rows["status"] == Status.OK) & ((rows["value"] > 0) | may_be_any)


def middle_groups(frame: pd.DataFrame) -> pd.DataFrame:
    """Of a device's groups in one run and case, keep the middle value and the failures."""
    spanning = frame[frame["group_scope"].notna()]
    if spanning.empty:
        return frame
    device_case = ["run_id", "device_id", "case_id"]
    is_ok = spanning["status"] == Status.OK
    measured = drop_displaced(spanning[is_ok], within=device_case)

    # A group's time tells of its slowest member, and re-tests give good nodes more slow partners than most.
    device_best = measured.groupby([*device_case, "group_size"])["value"].transform("min")
    group_key = [measured[name] for name in ("run_id", "case_id", "group_id")]
    slowest_member = device_best.groupby(group_key).transform("max")
    is_node = measured["group_scope"] == "node"  # a device is in one such group, whose value may be no time
    measured = measured[is_node | (slowest_member <= SLOW_GROUP_RATIO * device_best)]

    # The better of two middle values, so that one slow link in two does not count against the device.
    values = measured.sort_values("value").groupby([*device_case, "group_size"])["value"]
    is_middle = values.cumcount() == (values.transform("size") - 1) // 2

    ran = ~spanning["status"].isin(NOT_ATTEMPTED)
    ran_in_any_group = ran.groupby([spanning[name] for name in device_case]).transform("any")
    is_kept = spanning.index.isin(is_middle.index[is_middle]) | (~is_ok & (ran | ~ran_in_any_group))
    return frame.drop(spanning.index[~is_kept])


def _fail_each_benchmark(frame: pd.DataFrame) -> pd.DataFrame:
    """Turn a command's failure on one device into a failure at each benchmark that it reported on others."""
    naming = ["case_id", *CASE_COLUMNS]
    benchmarks = frame.loc[frame["parent_case_id"].notna(), ["parent_case_id", *naming]]
    benchmarks = benchmarks.drop_duplicates("case_id")
    is_parent = frame["case_id"].isin(benchmarks["parent_case_id"])
    if not is_parent.any():
        return frame
    parents = frame[is_parent].assign(parent_case_id=frame["case_id"]).drop(columns=naming)
    failures = parents.merge(benchmarks, on="parent_case_id")
    # Negative numbers, as these rows are not stored.
    return pd.concat([frame[~is_parent], failures.set_axis(-1 - failures.index)])

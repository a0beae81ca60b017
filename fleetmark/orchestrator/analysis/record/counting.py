"""Decides which of one run's rows count.

1. Attempts: of a device's attempts at a case, a wrong result counts; else the last clean one under the
   heaviest load; else the last that ran. The attempts of an import are its nights.
2. Groups: of a device's groups of one size in one case, those with a slower member are dropped, and the
   middle one of the rest counts.

At each step a displaced (contended) value counts only where there is no other.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fleetmark.orchestrator.analysis.record import numbering
from fleetmark.orchestrator.analysis.record.numbering import Mask
from fleetmark.orchestrator.analysis.statistics import noise
from fleetmark.orchestrator.analysis.statistics.arrays import Values
from fleetmark.orchestrator.analysis.statistics.thresholds import SLOW_GROUP_RATIO
from fleetmark.orchestrator.model.flags import Effect, Flag, with_effect
from fleetmark.orchestrator.model.measurement import IMPORTED
from fleetmark.orchestrator.model.status import NOT_ATTEMPTED, Status

ATTEMPT_COLUMNS = [
    *("run_id", "device_id", "group_id", "case_id", "parent_case_id"),
    *("attempt", "status", "node_peers"),
]
CASE_COLUMNS = ["case", "workload", "workload_version", "params"]


def counts(measurements: pa.Table) -> Mask:
    """Mark the rows that count. Most are a device's only row of a case, and need no choice."""
    case_ids = measurements["case_id"]
    planned = pc.coalesce(measurements["parent_case_id"], case_ids)
    cells = numbering.row_numbers(pa.table([measurements["device_id"], planned], ["device", "case"]))
    has_rivals = np.bincount(cells)[cells] > 1
    is_spanning = numbering.is_in(measurements["group_scope"], ["pairs", "pool"])
    has_rivals |= is_spanning & numbering.is_in(measurements["implementation"], [IMPORTED])  # on its host
    is_counted: Mask = ~has_rivals
    if has_rivals.any():
        columns = ["value", "group_scope", "group_size", "implementation", "host"]
        rivals = measurements.select([*ATTEMPT_COLUMNS, *columns, "warnings"]).filter(has_rivals)
        is_counted[np.flatnonzero(has_rivals)[middle_groups(counted_attempts(rivals, columns)).index]] = True
    return is_counted


def doubts(measurements: pa.Table) -> Values:
    """Return how far each row's figure may be off, on a log scale. That is 0 unless it is flagged noisy."""
    is_noisy, sizes = has_flag(measurements, Effect.UNCERTAIN), np.zeros(measurements.num_rows)
    sizes[is_noisy] = noise.doubt(measurements["uncertainty"].filter(is_noisy).to_numpy())
    return sizes


def has_flag(measurements: pa.Table, *effects: Effect) -> Mask:
    """Mark the rows that have a flag with one of these effects."""
    return has_any(measurements, with_effect(*effects))


def has_any(measurements: pa.Table, flags: Sequence[Flag]) -> Mask:
    """Mark the rows that have one of these flags."""
    warnings = measurements["warnings"].combine_chunks()
    is_wanted = pc.is_in(pc.list_flatten(warnings), pa.array(flags, pa.string()))
    is_flagged = np.zeros(measurements.num_rows, bool)
    is_flagged[pc.list_parent_indices(warnings).filter(is_wanted).to_numpy()] = True
    return is_flagged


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
    frame["displaced"] = has_flag(measurements, Effect.DISPLACED)
    ran = ~frame["status"].isin(NOT_ATTEMPTED)
    # The highest tier wins, within it the heaviest load, and then the last attempt.
    tier = np.select([frame["status"] == Status.WRONG_RESULT, ran & ~frame["displaced"], ran], [3, 2, 1], 0)
    attempt = frame["attempt"].fillna(1)
    load = frame["node_peers"].where(ran & frame["group_id"].isna()).fillna(0)
    priority = (tier * (load.max() + 1) + load) * attempt.max() + attempt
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


def middle_groups(frame: pd.DataFrame) -> pd.DataFrame:
    """Of a device's groups in one run and case, keep the middle value and the failures."""
    spanning = frame[frame["group_scope"].notna()]
    if spanning.empty:
        return frame
    device_case = ["run_id", "device_id", "case_id"]
    is_ok = spanning["status"] == Status.OK
    measured = drop_displaced(spanning[is_ok], within=device_case)

    # A group's time tells of its slowest member, and re-tests give good nodes more slow partners than most.
    # A log's tests of one node may each have been given other GPUs of it.
    is_logged = (measured["implementation"] == IMPORTED) & measured["group_scope"].isin(["pairs", "pool"])
    member = measured["device_id"].mask(is_logged, measured["host"])
    device_best = measured.groupby([member, "run_id", "case_id", "group_size"])["value"].transform("min")
    group_key = [measured[name] for name in ("run_id", "case_id", "group_id")]
    slowest_member = device_best.groupby(group_key).transform("max")
    # In a run, a device is in one `node` group, whose value may be no time.
    is_node = (measured["group_scope"] == "node") & (measured["implementation"] != IMPORTED)
    measured = measured[is_node | (slowest_member <= SLOW_GROUP_RATIO * device_best)]

    # A node's slower pairs tell of the path, and how many it has depends on the draw.
    is_far = measured["value"] > SLOW_GROUP_RATIO * device_best[measured.index]
    measured = measured[~(is_far & (measured["group_scope"] == "pairs"))]

    # The better of two middle values, so that one slow link in two does not count against the device.
    values = measured.sort_values("value").groupby([*device_case, "group_size"])["value"]
    is_middle = values.cumcount() == (values.transform("size") - 1) // 2

    ran = ~spanning["status"].isin(NOT_ATTEMPTED)
    ran_in_any_group = ran.groupby([spanning[name] for name in device_case]).transform("any")
    is_kept = spanning.index.isin(is_middle.index[is_middle]) | (~is_ok & (ran | ~ran_in_any_group))
    return frame.drop(spanning.index[~is_kept])


def fail_each_benchmark(frame: pd.DataFrame) -> pd.DataFrame:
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


def shares(rows: pd.DataFrame, others: pd.DataFrame, key: list[str]) -> pd.Series:
    """Say of each row whether one of the others has the same key."""
    groups = pd.concat([rows[key], others[key]]).groupby(key, sort=False, dropna=False).ngroup().to_numpy()
    return pd.Series(np.isin(groups[: len(rows)], groups[len(rows) :]), rows.index)

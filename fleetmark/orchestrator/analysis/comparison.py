"""One row per pool and case. The device is the unit: each gives one value, however often it was sampled."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fleetmark.orchestrator.analysis import attempts, intervals, likeness, names
from fleetmark.orchestrator.errors import InputError, suggest
from fleetmark.orchestrator.records import GOOD_STATUSES, Row
from fleetmark.orchestrator.store import schema

DESCRIBING = ["case", "workload", "workload_version", "params"]
RATES = {"item_count": "items/s", "flops": "FLOP/s", "bytes": "B/s"}  # the first that a case declares
COLUMNS = [*DESCRIBING, *RATES, "pool", "host", "implementation", "node_load", "threads"]
COLUMNS += ["value", "unit", "higher_is_better", "message", "timing", "gpu_busy_share"]
MEDIANS = ["copy_share", "matmul_share", "peak_memory_bytes"]
COLUMNS += [*MEDIANS, "item_name", "implementation_version"]


@dataclass(frozen=True)
class Comparison:
    rows: list[Row]  # schema.COMPARISON's columns, with `variant`, `threads` and `failures` for display

    @property
    def table(self) -> pa.Table:
        return schema.table(self.rows, schema.COMPARISON)

    @property
    def has_findings(self) -> bool:
        nothing_measured = not any(row["devices"] for row in self.rows)
        return nothing_measured or any(row["devices_failed"] for row in self.rows)


def counted_alike(measurements: pa.Table, cases: Sequence[str] = ()) -> pd.DataFrame:
    """The attempts that count, with the columns that say which may be pooled."""
    counted = attempts.spread_failures(attempts.counted(measurements, COLUMNS), DESCRIBING)
    return likeness.mark_alike(_selected(counted, cases))


def compare(measurements: pa.Table, baseline: str | None = None, cases: Sequence[str] = ()) -> Comparison:
    frame = counted_alike(measurements, cases)
    frame["memcpy_ratio"] = pc.map_lookup(measurements["metrics"], "memcpy_ratio", "first").to_pandas()
    frame["host_number"] = pd.factorize(frame["host"], use_na_sentinel=False)[0]
    flags = attempts.flags(measurements)
    rows = [
        _pool_row(dict(zip([*likeness.ALIKE, "pool"], key, strict=True)), group, flags)
        for key, group in frame.groupby([*likeness.ALIKE, "pool"], sort=False, dropna=False)
    ]
    if not rows:
        return Comparison([])

    pools = {row["pool"] for row in rows}
    baseline = default_baseline(rows) if baseline is None else names.find_pool(baseline, pools)
    references = {alike(row): row for row in rows if row["pool"] == baseline}
    # The rows of one case keep one name and one place, wherever a run filed them.
    first: dict[str, tuple[int, str]] = {}
    for place, row in enumerate(rows):
        first.setdefault(row["case_id"], (place, row["case"]))
        row |= {"case": first[row["case_id"]][1], "baseline": baseline}
        row["speedup"] = _speedup(row, references.get(alike(row)))
    rows.sort(key=lambda row: (first[row["case_id"]], row["pool"] != baseline, row["pool"]))
    return Comparison(rows)


def alike(row: Row) -> tuple[str, ...]:
    return tuple(row[name] or "" for name in likeness.ALIKE)


def _selected(frame: pd.DataFrame, patterns: Sequence[str]) -> pd.DataFrame:
    known = frame[["case", "workload"]].drop_duplicates().to_numpy()
    wanted = set()
    for pattern in patterns:
        found = {case for case, workload in known if names.matches(pattern, case) or pattern == workload}
        if not found:
            raise InputError(f"No case matches '{pattern}'. {suggest(pattern, set(known[:, 1]))}")
        wanted |= found
    return frame[frame["case"].isin(wanted)] if patterns else frame


def _pool_row(key: Row, group: pd.DataFrame, flags: pd.Series) -> Row:
    ok = group[(group["status"] == "ok") & group["value"].notna()]
    used = ok if ok["contended"].all() else ok[~ok["contended"]]
    # Another run's figure makes up for a device that was busy, but not for one that failed.
    made_up_for = group["status"].isin(attempts.NOT_ATTEMPTED) & group["device_id"].isin(ok["device_id"])
    failed = group[~group["status"].isin(GOOD_STATUSES) & ~made_up_for].drop_duplicates("device_id")
    failures = dict(Counter(failed["status"]).most_common())

    row = {name: value or None for name, value in key.items()} | group[DESCRIBING].iloc[0].to_dict()
    row |= {
        "pool": key["pool"],
        "status": "ok" if len(used) else next(iter(failures), "unsupported"),
        "devices": used["device_id"].nunique(),
        "devices_planned": group["device_id"].nunique(),
        "devices_failed": len(failed),
        "hosts": used["host_number"].nunique(),
        "failures": failures,
        "threads": sorted({int(threads) for threads in used["threads"].dropna().unique()}),
        "warnings": sorted(set(flags[flags.index.isin(used.index)])),
        **(_figures(used) if len(used) else {"value": None}),
    }

    notes = []
    if len(failed) and (len(used) or len(failures) > 1):
        counts = ", ".join(f"{count} {status}" for status, count in failures.items())
        notes.append(f"{len(failed)} of {row['devices_planned']} devices failed: {counts}.")
    if len(failed) or not len(used):
        notes += (failed if len(failed) else group)["message"].dropna().head(1).tolist()
    if left_out := ok["device_id"].nunique() - row["devices"]:
        notes.append(f"Left out as contended: {left_out} of {row['devices_planned']} devices.")
    if row["warnings"]:
        notes += used["message"].dropna().head(1).tolist()
    return row | {"message": " ".join(notes) or None}


def _figures(used: pd.DataFrame) -> Row:
    devices = used.groupby("device_id").agg(value=("value", "median"), host=("host_number", "first"))
    values, unit = devices["value"], used["unit"].iloc[0]
    higher_is_better = bool(used["higher_is_better"].iloc[0])
    worst = values.idxmin() if higher_is_better else values.idxmax()
    low, high = intervals.interval(values.to_numpy(), devices["host"].to_numpy()) or (None, None)
    row = {
        "value": float(values.median()),
        "unit": unit,
        "higher_is_better": higher_is_better,
        "ci_low": low,
        "ci_high": high,
        "worst": float(values[worst]),
        "worst_device_id": worst,
    }
    row |= used[[*MEDIANS, "memcpy_ratio"]].median().dropna().to_dict()
    shares = {name: row[f"{name}_share"] for name in ("copy", "matmul") if f"{name}_share" in row}
    row["bound"] = max(shares, key=lambda name: shares[name], default=None)
    work = next((name for name in RATES if used[name].notna().all()), None)
    if work and unit == "s" and row["value"] > 0:
        row |= {"rate": float(used[work].median()) / row["value"], "rate_unit": RATES[work]}
        if work == "item_count" and used["item_name"].notna().all():
            row["rate_unit"] = f"{used['item_name'].iloc[0]}/s"
    return row


def default_baseline(rows: list[Row]) -> str:
    """The pool that most cases can be compared with; among equals, the largest."""
    cases, devices = Counter[str](), Counter[str]()
    for row in rows:
        cases[row["pool"]] += bool(row["devices"])
        devices[row["pool"]] += row["devices"]
    return min(cases, key=lambda pool: (-cases[pool], -devices[pool], pool))


def _speedup(row: Row, reference: Row | None) -> float | None:
    if not reference or (row["value"] or 0) <= 0 or (reference["value"] or 0) <= 0:
        return None
    ratio = row["value"] / reference["value"]
    return ratio if row["higher_is_better"] else 1 / ratio

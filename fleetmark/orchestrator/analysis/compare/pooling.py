"""Sums up the devices of each pool on each case."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fleetmark.orchestrator.analysis.compare.pool_result import PoolResult
from fleetmark.orchestrator.analysis.record.record import Record
from fleetmark.orchestrator.analysis.statistics import arrays, ratios
from fleetmark.orchestrator.model.status import Status

# The kinds of work, and the unit of each one's rate. A pool's rate is of the first that the case declares.
WORK_UNITS = {"item_count": "items/s", "flops": "FLOP/s", "bytes": "B/s"}
MEDIAN_COLUMNS = ["copy_share", "matmul_share", "peak_memory_bytes", "power_w", "energy_j"]
# How a pool's figure for a metric comes from its devices'.
METRIC_SUMMARIES: dict[str, Callable[[Any], Any]] = {
    "memcpy_ratio": np.nanmedian,
    "mfu": np.nanmedian,
    "algbw": np.nanmedian,
    "busbw": np.nanmedian,
    "ttft_p50_s": np.nanmedian,
    "ttft_p99_s": np.nanmedian,
    "tpot_p50_s": np.nanmedian,
    "tpot_p99_s": np.nanmedian,
    "sustained_ratio": np.nanmedian,
    "first_throttle_s": np.nanmin,
    "new_corrected_ecc": np.nansum,
    "new_uncorrected_ecc": np.nansum,
    "new_remapped_rows": np.nansum,
}
Positions = NDArray[np.intp]  # of rows in the record


def pool_results(record: Record) -> list[PoolResult]:
    """Return a result for each pool and case, in the order of their first rows."""
    columns = _Columns(record)
    pool_cases = record.rows["pool_case"].to_numpy()
    ends = np.bincount(pool_cases).cumsum()
    return [columns.result(rows) for rows in np.split(pool_cases.argsort(kind="stable"), ends)[:-1]]


class _Columns:
    """The record as NumPy arrays. pandas would take 40 ms for each pool and case."""

    def __init__(self, record: Record) -> None:
        stored = [*WORK_UNITS, *MEDIAN_COLUMNS, "threads", "uncertainty"]
        metrics = [*METRIC_SUMMARIES, "system_nodes"]
        frame = record.extend(record.rows, [*stored, "item_name", "dtype"], metrics)
        numeric = [*stored, *metrics, "value", "group_size"]
        self._cells = {name: frame[name].array for name in frame}
        self._numbers = {name: frame[name].to_numpy(float, na_value=np.nan) for name in numeric}
        self._filled = {name for name, numbers in self._numbers.items() if not np.isnan(numbers).all()}
        self._device = pd.factorize(frame["device_id"], use_na_sentinel=False)[0]
        self._host = arrays.host_numbers(frame["host"])
        self._has_message = frame["message"].notna().to_numpy()
        flags = record.flags
        self._has_flag = {flag: frame.index.isin(flags.index[flags == flag]) for flag in sorted(set(flags))}

        figures, key = record.figures, ["pool_case", "device_id"]
        failures = record.standing_failures.drop_duplicates(key)
        self._is_figure = frame.index.isin(figures.index)
        self._is_used = frame.index.isin(record.typical_figures.index)
        self._is_displaced = frame["displaced"].to_numpy()
        self._is_failure = frame.index.isin(failures.index)

    def result(self, rows: Positions) -> PoolResult:
        """Sum up the rows of one pool and case."""
        first, knows_hosts = rows[0], self._cell("host", rows[0]) is not None
        used = rows[self._is_used[rows]]
        left_out = rows[self._is_figure[rows] & ~self._is_used[rows]]
        failed = rows[self._is_failure[rows]]
        failures = dict(Counter(self._cells["status"][failed].tolist()).most_common())
        threads = self._numbers["threads"][used]
        sizes = self._numbers["group_size"][rows]
        warnings = tuple(flag for flag, is_raised in self._has_flag.items() if is_raised[used].any())
        result = PoolResult(
            pool=self._cell("pool", first),
            case=self._cell("case", first),
            case_id=self._cell("case_id", first),
            variant=self._cell("variant", first) or None,
            implementation=self._cell("implementation", first) or None,
            node_load=self._cell("node_load", first) or None,
            workload=self._cell("workload", first),
            workload_version=self._cell("workload_version", first),
            params=self._cell("params", first),
            group_size=None if np.isnan(sizes).all() else int(np.nanmax(sizes)),
            nodes=self._nodes(rows),
            status=Status.OK if len(used) else next(iter(failures), Status.UNSUPPORTED),
            devices=len(used),
            hosts=len(np.unique(self._host[used] if knows_hosts else used[:1])),
            knows_hosts=knows_hosts,
            devices_planned=len(np.unique(self._device[rows])),
            devices_displaced=int(self._is_displaced[left_out].sum()),
            devices_flattered=int((~self._is_displaced[left_out]).sum()),
            failures=failures,
            failure_message=self._first_message(failed if len(failed) or len(used) else rows),
            warnings=warnings,
            warning_message=self._first_message(used) if warnings else None,
            threads=tuple(np.unique(threads[~np.isnan(threads)]).astype(int).tolist()),
        )
        if not len(used):
            return result
        return self._with_rates(self._with_figures(result, used), used)

    def _nodes(self, rows: Positions) -> int | None:
        """Count the nodes of a system: as its import says, or if all a group's hosts gave as many devices."""
        if (stated := self._numbers["system_nodes"][rows].max()) >= 1:
            return int(stated)
        ranks = rows[~np.isnan(self._numbers["group_size"][rows])]
        if not len(ranks) or self._cell("host", ranks[0]) is None:
            return None
        one_per_device = ranks[np.unique(self._device[ranks], return_index=True)[1]]
        per_host = np.unique(self._host[one_per_device], return_counts=True)[1]
        nodes, rest = divmod(int(self._numbers["group_size"][ranks[0]]), int(per_host[0]))
        if not nodes:  # pairs of one node's GPUs
            return 1
        return None if rest or per_host.min() < per_host.max() else nodes

    def _with_figures(self, result: PoolResult, used: Positions) -> PoolResult:
        """Add the median value with its interval, the worst device, and the summaries of other figures."""
        used = used[self._device[used].argsort()]  # of equal devices, the first in the run is the worst
        values = self._numbers["value"][used]
        higher_is_better = self._cell("higher_is_better", used[0])
        worst = values.argmin() if higher_is_better else values.argmax()
        group_size = int(np.nan_to_num(self._numbers["group_size"][used[0]], nan=1))
        low, high = ratios.median_interval(values, self._host[used], group_size) or (None, None)
        summaries: dict[str, Any] = {
            name: float(METRIC_SUMMARIES.get(name, np.nanmedian)(self._numbers[name][used]))
            for name in (*MEDIAN_COLUMNS, *METRIC_SUMMARIES)
            if name in self._filled and not np.isnan(self._numbers[name][used]).all()
        }
        uncertainty = self._numbers["uncertainty"][used].max()  # NaN if any device's is not known
        return replace(
            result,
            uncertainty=None if np.isnan(uncertainty) else float(uncertainty),
            value=float(np.median(values)),
            unit=self._cell("unit", used[0]),
            higher_is_better=higher_is_better,
            ci_low=low,
            ci_high=high,
            worst=float(values[worst]),
            worst_device_id=self._cell("id_in_pool", used[worst]),
            **summaries,
        )

    def _with_rates(self, result: PoolResult, used: Positions) -> PoolResult:
        """Add the work per second, where the value is a time and every device declares the work."""
        kinds = [name for name in WORK_UNITS if name in self._filled]
        per_call = {name: float(np.median(self._numbers[name][used])) for name in kinds}
        declared = {name: amount for name, amount in per_call.items() if not np.isnan(amount)}
        seconds = result.value or 0
        if not declared or result.unit != "s" or seconds <= 0:
            return result
        work = next(iter(declared))
        item_name = self._cell("item_name", used[0]) if work == "item_count" else None
        return replace(
            result,
            rate=declared[work] / seconds,
            rate_unit=f"{item_name}/s" if item_name else WORK_UNITS[work],
            flop_rate=declared.get("flops", 0) / seconds,
            byte_rate=declared.get("bytes", 0) / seconds,
            dtype=self._cell("dtype", used[0]),
        )

    def _first_message(self, rows: Positions) -> str | None:
        with_message = rows[self._has_message[rows]]
        return self._cell("message", with_message[0]) if len(with_message) else None

    def _cell(self, column: str, position: int) -> Any:
        """Return one cell as a plain Python value."""
        value = self._cells[column][position]
        if pd.isna(value):
            return None
        return value.item() if isinstance(value, np.generic) else value

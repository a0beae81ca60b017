"""Sets the pools side by side, case by case. Each device gives one value, however often it was sampled."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fleetmark.orchestrator.analysis.compare import datasheets, scaling
from fleetmark.orchestrator.analysis.compare.disagreements import Disagreement, disagreements
from fleetmark.orchestrator.analysis.compare.pool_result import PoolResult
from fleetmark.orchestrator.analysis.compare.pooling import pool_results
from fleetmark.orchestrator.analysis.record.comparability import CaseKey
from fleetmark.orchestrator.analysis.record.numbering import distinct_rows
from fleetmark.orchestrator.analysis.record.record import Record
from fleetmark.orchestrator.model import pool_matching
from fleetmark.orchestrator.model.run import Run

BATCH_ROWS = 250_000


@dataclass(frozen=True)
class Comparison:
    """The result of each pool on each case, with the baseline first in each case."""

    rows: list[PoolResult]
    files: frozenset[tuple[str, str]] = field(default_factory=frozenset)  # the cases' inputs: name and digest
    disagreements: Sequence[Disagreement] = ()  # between the runs
    missing_gpus: int = 0  # of those that `--expect-gpus` waited for

    @property
    def has_findings(self) -> bool:
        """Say whether a device failed or never came, or nothing was measured."""
        nothing_measured = not any(row.devices for row in self.rows)
        return nothing_measured or self.missing_gpus > 0 or any(row.devices_failed for row in self.rows)


def compare(record: Record, baseline: str | None = None) -> Comparison:
    """Compare the pools, with each one's share of its datasheet's peak."""
    return with_peak_shares(of_record(record, baseline), record.runs)


def of_imported_run(run: Run) -> Comparison:
    """Compare an import's pools a few cases at a time, as the record takes many times a row's memory."""
    cases = pc.dictionary_encode(run.measurements["case_id"]).combine_chunks().indices.to_numpy()
    batches = (np.bincount(cases).cumsum() // BATCH_ROWS)[cases]
    columns = run.measurements.columns
    rows = []
    for batch in np.unique(batches):
        chosen = np.flatnonzero(batches == batch)
        taken = [
            pa.nulls(len(chosen), column.type) if column.null_count == len(column) else column.take(chosen)
            for column in columns
        ]
        part = replace(run, measurements=pa.table(taken, schema=run.measurements.schema))
        rows += pool_results(Record.of([part], as_given=True))
    return with_peak_shares(Comparison(_beside_baseline(rows, None)), [run])


def of_record(record: Record, baseline: str | None = None) -> Comparison:
    """Compare each pool with the baseline, which is a pool's name or whole words of one."""
    rows = pool_results(record)
    if not rows:
        return Comparison([])
    planned = [case for run in record.runs for case in run.planned_cases]
    return Comparison(
        _beside_baseline(rows, baseline),
        files=frozenset(file for case in planned for file in case.get("files", {}).items()),
        disagreements=disagreements(record),
        missing_gpus=sum(run.missing_gpus for run in record.slots.short_runs),
    )


def _beside_baseline(rows: list[PoolResult], baseline: str | None) -> list[PoolResult]:
    """Add each result's speed-up and scaling efficiency, and sort them by case with the baseline first."""
    baseline = choose_baseline(baseline, [(row.pool, row.devices) for row in rows])
    references = {row.key: row for row in rows if row.pool == baseline}
    # The rows of one case keep one label and stay together, whatever another run called it.
    labels: dict[str, str] = {}
    for row in rows:
        labels.setdefault(row.case_id, row.case)
    case_order = {case_id: index for index, case_id in enumerate(labels)}
    rows = [
        replace(
            row, case=labels[row.case_id], baseline=baseline, speedup=_speedup(row, references.get(row.key))
        )
        for row in scaling.with_efficiencies(rows)
    ]
    return sorted(rows, key=lambda row: (case_order[row.case_id], row.pool != baseline, row.pool))


def with_peak_shares(comparison: Comparison, runs: Sequence[Run]) -> Comparison:
    """Add the share of the datasheet's peak, for each pool whose devices are all of one model."""
    models = defaultdict(set)
    for run in runs:
        for pool, model in distinct_rows(run.devices.select(["pool", "name"]))[1]:
            models[pool].add(model or "")
    only_model = {pool: names.pop() for pool, names in models.items() if len(names) == 1}
    rows = [datasheets.with_peak_share(row, only_model.get(row.pool, "")) for row in comparison.rows]
    return replace(comparison, rows=rows)


def choose_baseline(name: str | None, devices_by_case: Sequence[tuple[str, int]]) -> str:
    """Find the named pool, or else choose the one with the most measured cases, then the most devices.

    `devices_by_case` has a pool and its number of measured devices, once for each of its cases.
    """
    if name is not None:
        return pool_matching.find_pool(name, {pool for pool, _ in devices_by_case})
    cases, devices = Counter[str](), Counter[str]()
    for pool, count in devices_by_case:
        cases[pool] += bool(count)
        devices[pool] += count
    return min(cases, key=lambda pool: (-cases[pool], -devices[pool], pool))


def by_case_and_pool(rows: Iterable[PoolResult]) -> dict[CaseKey, dict[str, PoolResult]]:
    """Gather the results that may be compared with each other."""
    cases: dict[CaseKey, dict[str, PoolResult]] = {}
    for row in rows:
        cases.setdefault(row.key, {})[row.pool] = row
    return cases


def _speedup(row: PoolResult, reference: PoolResult | None) -> float | None:
    value = row.value or 0
    reference_value = (reference.value or 0) if reference else 0
    if value <= 0 or reference_value <= 0:
        return None
    ratio = value / reference_value
    return ratio if row.higher_is_better else 1 / ratio

"""Turns the results of analysis into the rows of CSV, JSON and Parquet. Their columns are a contract."""

import math
from collections.abc import Sequence

import pyarrow as pa

from fleetmark.orchestrator.analysis.acceptance.assessment import Assessment, Judgement
from fleetmark.orchestrator.analysis.acceptance.findings import Verdict
from fleetmark.orchestrator.analysis.compare.comparison import Comparison, compare, of_imported_run
from fleetmark.orchestrator.analysis.compare.layer_times import LayerResult
from fleetmark.orchestrator.analysis.compare.pool_result import PoolResult
from fleetmark.orchestrator.analysis.diff.case_change import CaseChange
from fleetmark.orchestrator.analysis.procurement.costs import PoolCost
from fleetmark.orchestrator.analysis.procurement.race import Payback
from fleetmark.orchestrator.analysis.procurement.ranking import PoolRank
from fleetmark.orchestrator.analysis.procurement.works import Work
from fleetmark.orchestrator.analysis.record.record import Record
from fleetmark.orchestrator.model.run import Run
from fleetmark.orchestrator.report.wording import change_text, pool_text, verdict_text
from fleetmark.orchestrator.store import schema

COMPARISON_COLUMNS = schema.COMPARISON.names
PAYBACK_COLUMNS = ["break_even_utilization", "break_even_months"]
RANK_COLUMNS = [
    *("pool", "score", "price_per_hour", "score_per_dollar", "break_even_price", "rank", "conditional"),
    *("score_per_watt", "power_w", "equivalent_devices", "chance_best", "devices", "cases", "baseline"),
    *("disqualified", "delivered_share", "imported", "offer", "memory_gb", *PAYBACK_COLUMNS),
]
COST_COLUMNS = [
    *("pool", "workload", "case", "rate", "cost_per_million", "devices_needed", "monthly_cost"),
    *("unit", "ci_low", "ci_high", "price_per_hour", "currency", "devices"),
    *("rejects", "cost_without_rejects", "monthly_saving", "imported"),
    *("work", "offer", "gpus", "memory_gb", "total_cost", "hours", "chance_best", *PAYBACK_COLUMNS),
    *("training", "fastest_hours"),
]
VERDICT_COLUMNS = [
    *("device_id", "verdict", "findings", "pool", "host", "serial", "pci_address"),
    *("case", "measured", "required", "cause", "retest"),
    *("basis", "measured_value", "required_value", "unit", "measured_at"),
]
CHANGE_COLUMNS = [
    *("pool", "case", "change", "verdict", "old", "new", "unit"),
    *("ci_low", "ci_high", "devices", "paired", "message"),
    *("regression", "slowed_devices", "max_slowdown", "unmeasured_devices"),
]
LAYER_COLUMNS = [
    *("pool", "case", "index", "name", "phase", "type", "time_ms", "share", "speedup"),
    *("kernel", "stride", "input_shape", "input_layout", "output_shape", "output_layout"),
    *("pass_ms", "accounted", "devices", "contended", "baseline", "implementation", "case_id"),
]


def comparison_of_run(run: Run) -> pa.Table:
    """Compare a run's pools, and return the table of its comparison.parquet."""
    if run.is_imported:
        return comparison_table(of_imported_run(run))
    return comparison_table(compare(Record.of([run])))


def comparison_table(comparison: Comparison) -> pa.Table:
    """Return a comparison in the columns of comparison.parquet."""
    return schema.table(map(comparison_row, comparison.rows), schema.COMPARISON)


def comparison_row(result: PoolResult) -> dict[str, object]:
    return _row(
        result,
        COMPARISON_COLUMNS,
        warnings=list(result.warnings),
        message=pool_text.message(result),
        peak_source=pool_text.peak_source(result.datasheet) if result.datasheet else None,
    )


def rank_row(rank: PoolRank) -> dict[str, object]:
    return _row(rank, RANK_COLUMNS, **_payback(rank.payback))


def cost_row(cost: PoolCost, work: Work, currency: str) -> dict[str, object]:
    best = cost.best
    return _row(
        cost,
        COST_COLUMNS,
        currency=currency,
        work=work.label,
        workload=cost.options[0].result.workload,
        unit=work.unit,
        training=work.is_training,
        case=best and best.result.case,
        rate=best and best.rate,
        gpus=best and best.gpus,
        devices=best and len(best.rates),
        **_payback(cost.payback),
    )


def _payback(payback: Payback | None) -> dict[str, float | None]:
    figures = (payback.utilization, payback.months) if payback else (math.inf, math.inf)
    return {name: one if one < math.inf else None for name, one in zip(PAYBACK_COLUMNS, figures, strict=True)}


def verdict_row(judgement: Judgement) -> dict[str, object]:
    return _row(verdict_text.describe(judgement), VERDICT_COLUMNS)


def verdict_rows(assessment: Assessment, only_rejects: bool = False) -> list[dict[str, object]]:
    return [
        verdict_row(one) for one in assessment.judgements if not only_rejects or one.verdict == Verdict.FAIL
    ]


def change_row(change: CaseChange) -> dict[str, object]:
    slowed = change.clearly_slowed
    return _row(
        change,
        CHANGE_COLUMNS,
        message=change_text.message(change),
        regression=change.is_regression,
        slowed_devices=change_text.device_names(slowed),
        max_slowdown=slowed[0].slowdown if slowed else None,
        unmeasured_devices=change_text.device_names(change.unmeasured),
    )


def layer_row(layer: LayerResult) -> dict[str, object]:
    return _row(layer, LAYER_COLUMNS)


def _row(record: object, columns: Sequence[str], **worded: object) -> dict[str, object]:
    """Fill each column from `worded`, or else from the record's attribute of that name."""
    return {name: worded[name] if name in worded else getattr(record, name) for name in columns}

"""Shows a comparison in detail: a table per workload, with a row per pool and a column per case."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from fleetmark.orchestrator.analysis.compare import scaling
from fleetmark.orchestrator.analysis.compare.comparison import Comparison, by_case_and_pool
from fleetmark.orchestrator.analysis.compare.pool_result import PoolResult
from fleetmark.orchestrator.model import formatting
from fleetmark.orchestrator.report import data_rows
from fleetmark.orchestrator.report.exporters import rich_table
from fleetmark.orchestrator.report.grid import Cell, Grid
from fleetmark.orchestrator.report.result import Result, Tables
from fleetmark.orchestrator.report.terminal import pivot, pool_cells, scaling_table
from fleetmark.orchestrator.report.terminal.headings import headings
from fleetmark.orchestrator.report.wording import pool_text


def result(comparison: Comparison, caveats: Sequence[str]) -> Result:
    """Return the result of `compare --details`, which has the rows of CSV and JSON."""
    return Result(
        parts=[_tables(comparison), *caveats],
        rows=map(data_rows.comparison_row, comparison.rows),
        columns=data_rows.COMPARISON_COLUMNS,
    )


def _tables(comparison: Comparison) -> Tables:
    rows = comparison.rows
    yield from grids(comparison)
    if len({row.pool for row in rows}) > 1:
        yield f"× is the speed relative to {rows[0].baseline}."
    curves = scaling.curves(rows)
    yield from (scaling_table.grid(work, pools) for work, pools in curves.items())
    yield from scaling_table.notes(curves)
    yield from pool_text.notes(rows)


def grids(comparison: Comparison, width: int | None = None) -> Iterator[Grid]:
    """Yield each workload's tables, split to fit `width` characters if that is given."""
    by_workload: dict[str, list[PoolResult]] = defaultdict(list)
    for row in comparison.rows:
        by_workload[row.workload].append(row)
    # A pool with no planned device is a published one, which stands only beside what it has figures for.
    planned_pools = {row.pool for row in comparison.rows if row.devices_planned}
    for workload, rows in by_workload.items():
        pools = sorted(
            planned_pools | {row.pool for row in rows},
            key=lambda pool: (pool != rows[0].baseline, pool not in planned_pools, pool),
        )
        cases = list(by_case_and_pool(rows).values())
        shared, case_facts = headings([next(iter(by_pool.values())) for by_pool in cases], comparison.files)
        title = " ".join([workload, *map(str, shared)])
        if parameter := pivot.column_parameter(case_facts):
            yield from pivot.grids(title, parameter, case_facts, cases, pools)
            continue
        header = [["pool"], *([str(fact) for fact in facts] for facts in case_facts)]
        body = [
            [_pool_name(pool, rows), *(pool_cells.full(case.get(pool), len(pools) > 1) for case in cases)]
            for pool in pools
        ]
        grid = Grid(header, body, title, figures_from=1)
        yield from rich_table.pages(grid, width) if width else [grid]


def _pool_name(pool: str, rows: list[PoolResult]) -> Cell:
    devices = max((row.devices_planned for row in rows if row.pool == pool), default=0)
    return [pool, formatting.count(devices, "device")] if devices else [pool]

"""Shows what `diff` found: the conclusion, the devices that changed, and each pool's cases."""

from dataclasses import replace

from fleetmark.orchestrator.analysis.diff.case_change import CaseChange, ChangeVerdict, PoolMissing
from fleetmark.orchestrator.analysis.diff.changes import Changes
from fleetmark.orchestrator.model import formatting
from fleetmark.orchestrator.report import data_rows
from fleetmark.orchestrator.report.grid import Grid
from fleetmark.orchestrator.report.result import Conclusion, Result, Tables
from fleetmark.orchestrator.report.wording import change_text


def result(changes: Changes) -> Result:
    """Return the result of `diff`."""
    notes = [*change_text.summary(changes), *change_text.notes(changes)]
    return Result(
        parts=[Conclusion(change_text.headline(changes)), *notes, _tables(changes)],
        rows=map(data_rows.change_row, changes.rows),
        columns=data_rows.CHANGE_COLUMNS,
        exit_code=changes.has_findings,
    )


def _tables(changes: Changes) -> Tables:
    """Yield each pool's table. If it is too wide, each case's name gets a line above its figures."""
    # A note names each missing pool, and its rows would add nothing.
    rows = sorted((row for row in changes.rows if not isinstance(row.remark, PoolMissing)), key=_gravity)
    for pool in dict.fromkeys(row.pool for row in rows):
        of_pool = [row for row in rows if row.pool == pool]
        grid = replace(Grid.of_rows(list(map(_texts, of_pool)), pool, figures_from=2), has_rules=False)
        figures = grid.with_columns(range(1, len(grid.header)))
        yield replace(grid, if_narrow=replace(figures, row_titles=[row.case for row in of_pool]))


def _gravity(row: CaseChange) -> tuple[bool, bool, bool]:
    """Return a key that puts the slower cases first, then other regressions, and the unchanged last."""
    return row.verdict != ChangeVerdict.SLOWER, not row.is_regression, row.verdict == ChangeVerdict.SAME


def _texts(row: CaseChange) -> dict[str, str | None]:
    return {
        "case": row.case,
        "verdict": row.verdict,
        "old": None if row.old is None else formatting.value(row.old, row.unit),
        "new": None if row.new is None else formatting.value(row.new, row.unit),
        "change": None if row.change is None else f"{row.change:+.1%}",
        "95% interval": None if row.ci_low is None else f"{row.ci_low:+.1%} to {row.ci_high:+.1%}",
        "devices": change_text.device_counts(row),
    }

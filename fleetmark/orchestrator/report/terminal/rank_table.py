"""Shows a ranking: its conclusion, and a row per pool and offer."""

from collections.abc import Callable, Sequence

from fleetmark.orchestrator.analysis.procurement.ranking import PoolRank, Ranking
from fleetmark.orchestrator.model import formatting
from fleetmark.orchestrator.report import data_rows
from fleetmark.orchestrator.report.grid import NO_FIGURE, Grid
from fleetmark.orchestrator.report.result import Conclusion, Result
from fleetmark.orchestrator.report.wording import buying_text, ranking_text


def result(ranking: Ranking, caveats: Sequence[str]) -> Result:
    """Return the result of `rank`."""
    conclusion, *support = ranking_text.conclusion(ranking)
    notes = [*ranking_text.cases_not_counted(ranking), *ranking_text.price_sources(ranking), *caveats]
    return Result(
        parts=[Conclusion(conclusion), *support, *ranking_text.cautions(ranking), [grid(ranking)], *notes],
        rows=map(data_rows.rank_row, ranking.rows),
        columns=data_rows.RANK_COLUMNS,
        exit_code=ranking.has_findings,
    )


def grid(ranking: Ranking) -> Grid:
    """Return the table of the pools, with the columns that any of them has a figure for."""
    baseline = ranking.rows[0].baseline if ranking.rows else ""
    marks_imports = not all(row.imported for row in ranking.rows)
    # Where the order is certain, the chances would only repeat the ranks.
    is_close = any(0.01 <= (row.chance_best or 0) <= 0.99 for row in ranking.rows)
    rows = [_texts(row, ranking, marks_imports, is_close) for row in ranking.rows]
    title = f"Speed is that of one device, where {baseline} = 1."
    if any(row.break_even_price for row in ranking.rows):
        title += " At its break-even price, a pool ties for first."
    return Grid.of_rows(rows, title, figures_from=1 + buying_text.has_choice(ranking.rows))


def _texts(row: PoolRank, ranking: Ranking, marks_imports: bool, is_close: bool) -> dict[str, str | None]:
    options = ranking.options

    def money(amount: float) -> str:
        return formatting.money(amount, options.currency)

    rank = str(row.rank or NO_FIGURE)
    if row.disqualified:
        rank = "disqualified"
    elif row.conditional:
        rank += " (conditional)"
    return {
        "pool": f"{row.pool} (imported)" if row.imported and marks_imports else row.pool,
        **buying_text.offer_cells(row, ranking.rows),
        "rank": rank,
        "speed": _shown(row.score),
        "price per hour": _shown(row.price_per_hour, money),
        f"speed per {options.currency}": _shown(row.score_per_dollar),
        "break-even price": _shown(row.break_even_price, money),
        **buying_text.payback_cells(row),
        "speed per kW": _shown(row.score_per_watt, lambda per_watt: formatting.digits(1000 * per_watt)),
        f"needed to match {options.equivalent_to:,} {row.baseline}": _shown(row.equivalent_devices),
        "chance of first place": _shown(row.chance_best, "{:.0%}".format) if is_close else None,
    }


def _shown(figure: float | None, show: Callable[[float], str] = formatting.digits) -> str | None:
    return None if figure is None else show(figure)

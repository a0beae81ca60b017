"""Shows what each workload costs: its conclusion, and a row per pool."""

from collections.abc import Sequence

from fleetmark.orchestrator.analysis.procurement.costs import Costs, PoolCost
from fleetmark.orchestrator.model import units
from fleetmark.orchestrator.model.formatting import digits, money
from fleetmark.orchestrator.report import data_rows
from fleetmark.orchestrator.report.grid import Grid
from fleetmark.orchestrator.report.result import Conclusion, Result, Tables
from fleetmark.orchestrator.report.wording import cost_text


def result(costs: Costs, caveats: Sequence[str]) -> Result:
    """Return the result of `cost`."""
    parts: list[str | Tables] = []
    for rows in costs.by_workload():
        parts += [Conclusion(cost_text.conclusion(rows, costs)), *cost_text.notes(rows, costs)]
        parts.append([grid(rows, costs)])
    return Result(
        parts=[*parts, *cost_text.general_notes(costs), *caveats],
        rows=(data_rows.cost_row(row, costs.currency) for row in costs.rows),
        columns=data_rows.COST_COLUMNS,
        exit_code=costs.has_findings,
    )


def grid(rows: list[PoolCost], costs: Costs) -> Grid:
    """Return the table of one workload, with the columns that any pool has a figure for."""
    terms = [cost_text.limit_text(limit) for limit in costs.demand.limits]
    cases = {row.case for row in rows}
    shared_case = rows[0].case if len(cases) == 1 else None
    name = shared_case or rows[0].workload
    if costs.demand.items_per_second:
        terms.append(f"a demand of {costs.demand.items_per_second:,.10g} {rows[0].unit}")
    title = f"{name}, with {' and '.join(terms)}" if terms else name
    texts = [_texts(row, costs, names_case=not shared_case) for row in rows]
    return Grid.of_rows(texts, title, figures_from=1 if shared_case else 2)


def _texts(row: PoolCost, costs: Costs, names_case: bool) -> dict[str, str | None]:
    def amount(number: float | None) -> str | None:
        return None if number is None else money(number, costs.currency)

    figures = {
        limit.metric: cost_text.figure_text(limit.metric, row.best.figures[limit.metric])
        if row.best
        else None
        for limit in costs.demand.limits
    }
    interval = f"{amount(row.ci_low)} to {amount(row.ci_high) or 'any'}" if row.ci_low else None
    return {
        "pool": f"{row.pool} (imported)" if row.imported else row.pool,
        "best case": _parameters(row) if names_case else None,
        **figures,
        f"{row.unit} per device": None if row.rate is None else _rate(row.rate),
        "price per hour": amount(row.price_per_hour),
        f"cost per million {cost_text.items(row)}": amount(row.cost_per_million),
        "95% interval": interval,
        "devices needed": None if row.devices_needed is None else f"{row.devices_needed:,}",
        "cost per month": amount(row.monthly_cost),
    }


def _rate(per_second: float) -> str:
    """Write a rate in full, or from a million on with a prefix, as in 19.6 G."""
    if per_second < 1e6:
        return digits(per_second)
    prefix = units.prefix_for(per_second)
    return f"{digits(per_second / prefix.size)} {prefix.symbol}"


def _parameters(row: PoolCost) -> str | None:
    """Shorten the best case's label to its parameters, as the title has its workload."""
    if row.case and row.case.startswith(f"{row.workload}["):
        return row.case.removeprefix(f"{row.workload}[").removesuffix("]").replace(",", ", ")
    return row.case

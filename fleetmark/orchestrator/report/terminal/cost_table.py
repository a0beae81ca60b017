"""Shows what each piece of work costs: its conclusion, and a row per pool and offer."""

from collections.abc import Sequence

from fleetmark.orchestrator.analysis.procurement.costs import Costs, PoolCost, WorkCost
from fleetmark.orchestrator.model import units
from fleetmark.orchestrator.model.formatting import digits, money, span
from fleetmark.orchestrator.report import data_rows
from fleetmark.orchestrator.report.grid import Grid
from fleetmark.orchestrator.report.result import Conclusion, Result, Tables
from fleetmark.orchestrator.report.wording import buying_text, cost_text


def result(costs: Costs, caveats: Sequence[str]) -> Result:
    """Return the result of `cost`."""
    parts: list[str | Tables] = [*map(Conclusion, cost_text.overall(costs.works))]
    for costed in costs.works:
        parts += [Conclusion(cost_text.conclusion(costed, costs)), *cost_text.notes(costed, costs)]
        parts.append([grid(costed, costs)])
    return Result(
        parts=[*parts, *cost_text.general_notes(costs), *caveats],
        rows=(data_rows.cost_row(row, one.work, costs.currency) for one in costs.works for row in one.rows),
        columns=data_rows.COST_COLUMNS,
        exit_code=costs.has_findings,
    )


def grid(costed: WorkCost, costs: Costs) -> Grid:
    """Return the table of one piece of work, with the columns that any row has a figure for."""
    demand, terms = costs.demand, [cost_text.limit_text(limit) for limit in costs.demand.limits]
    if demand.items_per_second:
        terms.append(f"a demand of {demand.items_per_second:,.10g} {costed.work.unit}")
    if demand.total:
        within = f" within {span(demand.within)}" if demand.within else ""
        terms.append(f"a total of {demand.total:,.0f} {cost_text.items(costed)}{within}")
    title = f"{costed.work.label}, with {' and '.join(terms)}" if terms else costed.work.label
    texts = [_texts(row, costed, costs) for row in costed.rows]
    names = sum(any(row[heading] for row in texts) for heading in ("pool", "offer", "best case"))
    return Grid.of_rows(texts, title, figures_from=names)


def _texts(row: PoolCost, costed: WorkCost, costs: Costs) -> dict[str, str | None]:
    def amount(number: float | None) -> str | None:
        return None if number is None else money(number, costs.currency)

    best, offer = row.best, buying_text.offer_cells(row, costed.rows)
    has_systems = any(one.best and one.best.gpus > 1 for one in costed.rows)
    figures = {
        limit.metric: cost_text.figure_text(limit.metric, best.figures[limit]) if best else None
        for limit in costs.demand.limits
    }
    interval = f"{amount(row.ci_low)} to {amount(row.ci_high) or 'any'}" if row.ci_low else None
    return {
        "pool": f"{row.pool} (imported)" if row.imported else row.pool,
        "offer": offer["offer"],
        "best case": ", ".join(best.settings) if best and best.settings else None,
        "memory": offer["memory"],
        "GPUs in a system": str(best.gpus) if best and has_systems else None,
        **figures,
        f"{costed.work.unit} per device": _rate(best.rate) if best else None,
        "price per hour": amount(row.price_per_hour),
        f"cost per million {cost_text.items(costed)}": amount(row.cost_per_million),
        "95% interval": interval,
        "devices needed": None if row.devices_needed is None else f"{row.devices_needed:,}",
        "cost per month": amount(row.monthly_cost),
        "time": span(row.hours * 3600) if row.hours else None,
        "time at the fastest size": span(row.fastest_hours * 3600)
        if row.is_late and row.fastest_hours
        else None,
        "total cost": amount(row.total_cost),
        **buying_text.payback_cells(row),
    }


def _rate(per_second: float) -> str:
    """Write a rate in full, or from a million on with a prefix, as in 19.6 G."""
    if per_second < 1e6:
        return digits(per_second)
    prefix = units.prefix_for(per_second)
    return f"{digits(per_second / prefix.size)} {prefix.symbol}"

"""Plots the cost of a million items against the latency, with a line for each pool."""

import re
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from fleetmark.orchestrator.analysis.procurement import offers
from fleetmark.orchestrator.analysis.procurement.costs import Costs, PoolCost, WorkCost
from fleetmark.orchestrator.analysis.procurement.limits import LimitedOption, split_time_unit
from fleetmark.orchestrator.model import units
from fleetmark.orchestrator.model.formatting import money
from fleetmark.orchestrator.report.grid import Grid
from fleetmark.orchestrator.report.html import charts
from fleetmark.orchestrator.report.html.palette import INK
from fleetmark.orchestrator.report.terminal import cost_table
from fleetmark.orchestrator.report.wording import cost_text

if TYPE_CHECKING:
    from fleetmark.orchestrator.report.html.canvas import Canvas

# Unless a limit names a metric, the first of these that a workload has is drawn, or else any other time.
LATENCIES = {
    "ttft_p99_s": "Time to first token, 99th percentile",
    "tpot_p99_s": "Time per output token, 99th percentile",
    "ttft_p50_s": "Time to first token, median",
    "tpot_p50_s": "Time per output token, median",
    "latency_s": "Time per call",
}
# Further pieces of work have only their table, so that the page is quick to make.
MAX_CHARTS = 12
CAPTION = "Each marker is a case. Lower is cheaper, and both axes are logarithmic."
# The axes go this many times past the data.
LOG_MARGIN = 1.5


class Point(NamedTuple):
    """One case of one pool."""

    latency: float
    cost: float
    option: LimitedOption


@dataclass(frozen=True)
class CostSection:
    """All that the page says of the cost of one piece of work."""

    conclusion: str
    notes: list[str]
    table: Grid
    chart: charts.Chart | None


def sections(costs: Costs) -> list[CostSection]:
    """Return a section for each piece of work."""
    found = []
    drawn = 0
    for costed in costs.works:
        chart = _chart(f"cost-{drawn}", costed, costs) if drawn < MAX_CHARTS else None
        if chart:
            drawn += 1
        conclusion, notes = cost_text.conclusion(costed, costs), cost_text.notes(costed, costs)
        found.append(CostSection(conclusion, notes, cost_table.grid(costed, costs), chart))
    return found


def _chart(key: str, costed: WorkCost, costs: Costs) -> charts.Chart | None:
    """Draw each pool at its best offer, unless none has two cases to trade cost against latency."""
    if costs.demand.is_one_job(costed.work):  # no one waits for a single step
        return None
    rows = [row for row in costed.pools if row.entry.offer][: charts.MAX_POOLS]
    times = [name for name in costs.metrics.names if split_time_unit(name)[1]]
    for metric in (*(limit.metric for limit in costs.demand.limits), *LATENCIES, *times):
        curves = [(row, points) for row in rows if (points := _points(row, metric, costs))]
        if curves:
            break
    else:
        return None
    if all(len(points) < 2 for _, points in curves):
        return None
    title = f"Cost per million {cost_text.items(costed)}"
    name = f"{title}, against {metric}, for {costed.work.label}"
    return charts.draw(key, name, CAPTION, lambda canvas: _paint(canvas, title, curves, metric, costs))


def _paint(
    canvas: "Canvas", title: str, curves: list[tuple[PoolCost, list[Point]]], metric: str, costs: Costs
) -> None:
    (plot,) = canvas.plots(190)
    plot.set(xscale="log", yscale="log")
    for index, (row, points) in enumerate(curves):
        latencies, amounts, _ = zip(*points, strict=True)
        (line,) = plot.plot(latencies, amounts, linewidth=1, **canvas.series_style(index))
        canvas.tooltip(line, *(_describe(row, point, metric, costs) for point in points))
        canvas.add_to_legend(line, row.pool)
    chosen = [point for row, points in curves for point in points if point.option is row.best]
    if chosen:
        latencies, amounts, _ = zip(*chosen, strict=True)
        (rings,) = plot.plot(latencies, amounts, "o", color=INK, fillstyle="none", markersize=13)
        within = " within the limits" if costs.demand.limits else ""
        canvas.add_to_legend(rings, f"Each pool's cheapest case{within}")
    across = [point.latency for _, points in curves for point in points]
    for limit in costs.demand.limits:
        if limit.metric == metric and limit.bound > 0:
            across.append(limit.bound)
            line = plot.axvline(limit.bound, color=INK, linestyle=":", linewidth=1.2)
            canvas.add_to_legend(line, f"Limit: {cost_text.figure_text(metric, limit.bound)}")
    up = [point.cost for _, points in curves for point in points]
    plot.set_xlim(min(across) / LOG_MARGIN, max(across) * LOG_MARGIN)
    plot.set_ylim(min(up) / LOG_MARGIN, max(up) * LOG_MARGIN)
    plot.set_title(canvas.fit(title))
    plot.set_xlabel(canvas.fit(LATENCIES.get(metric, metric)))
    canvas.label_log_axis(plot.xaxis, lambda number: _round_figure(metric, number))
    canvas.label_log_axis(plot.yaxis, lambda amount: _round_amount(amount, costs.currency))


def _round_figure(metric: str, number: float) -> str:
    """Write a round value of a metric without trailing zeros, as in 5 ms."""
    _, seconds = split_time_unit(metric)
    if not seconds:
        return f"{number:,g}"
    unit = units.time_unit_for(number * seconds)
    return f"{number * seconds / unit.size:,g} {unit.symbol}"


def _round_amount(amount: float, currency: str) -> str:
    """Write a round amount without the zeros that follow a fraction of a cent, as in $0.002."""
    return re.sub(r"\.?0+(?=e|$)", "", money(amount, currency)) if amount < 0.01 else money(amount, currency)


def _describe(row: PoolCost, point: Point, metric: str, costs: Costs) -> str:
    latency = cost_text.figure_text(metric, point.latency)
    return f"{row.pool}, {point.option.result.case}: {latency}, {money(point.cost, costs.currency)}"


def _points(row: PoolCost, metric: str, costs: Costs) -> list[Point]:
    """List the latency and the cost of each of a pool's cases that has both, the quickest first."""
    found = []
    for option in row.options:
        latencies = costs.metrics.column(metric).reindex(option.delivery.rows).dropna()
        if len(latencies) and (latency := float(np.median(latencies))) > 0:
            unlimited = replace(option, rates=np.array([option.unlimited_rate]), figures={})
            if deal := offers.best_deal(
                [option if option.qualifies else unlimited], row.entry.offer, offers.Demand()
            ):
                found.append(Point(latency, deal.per_item * 1e6, option))
    return sorted(found, key=lambda point: point.latency)

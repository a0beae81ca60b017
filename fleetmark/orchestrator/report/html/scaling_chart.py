"""Plots scaling efficiency against the number of nodes, with a line for each pool."""

from typing import TYPE_CHECKING, NamedTuple

from fleetmark.orchestrator.analysis.compare import scaling
from fleetmark.orchestrator.model.formatting import count
from fleetmark.orchestrator.report.grid import Grid
from fleetmark.orchestrator.report.html import charts
from fleetmark.orchestrator.report.html.palette import GREY
from fleetmark.orchestrator.report.terminal import scaling_table

if TYPE_CHECKING:
    from fleetmark.orchestrator.report.html.canvas import Canvas

# The page stays small and quick to make. `compare` has the rest.
MAX_SECTIONS = 12
CAPTION = "The throughput on N nodes, over N times that on one. The dotted line is perfect scaling."


class ScalingSection(NamedTuple):
    """One piece of work at growing sizes."""

    table: Grid
    chart: charts.Chart | None


def sections(works: dict[str, scaling.Curves]) -> list[ScalingSection]:
    """Return a section for each piece of work. A pool has the same style of line in all of them."""
    pools = list(dict.fromkeys(pool for curves in works.values() for pool in curves))[: charts.MAX_POOLS]
    return [
        ScalingSection(scaling_table.grid(work, curves), _chart(f"scaling-{number}", work, curves, pools))
        for number, (work, curves) in enumerate(list(works.items())[:MAX_SECTIONS])
    ]


def _chart(key: str, work: str, curves: scaling.Curves, pools: list[str]) -> charts.Chart | None:
    lines = {
        pool: [
            (one.nodes or 1, one.scaling_efficiency) for one in curves.get(pool, ()) if one.scaling_efficiency
        ]
        for pool in pools
    }
    if not (points := [point for line in lines.values() for point in line]):
        return None

    def paint(canvas: "Canvas") -> None:
        (plot,) = canvas.plots(170)
        plot.axhline(1, color=GREY, linestyle=":", linewidth=1.2)
        for index, (pool, own) in enumerate(lines.items()):
            if own:
                (line,) = plot.plot(*zip(*own, strict=True), **canvas.series_style(index))
                canvas.tooltip(line, *(f"{pool}, {count(n, 'node')}: {share:.0%}" for n, share in own))
                canvas.add_to_legend(line, pool)
        plot.set_xscale("log", base=2)
        plot.xaxis.set_major_formatter("{x:,g}")
        plot.yaxis.set_major_formatter("{x:.0%}")
        plot.set_ylim(0, 1.08 * max(share for _, share in points))
        plot.set_title("Scaling efficiency")
        plot.set_xlabel("Nodes")

    return charts.draw(key, f"Scaling efficiency of {work}", CAPTION, paint)

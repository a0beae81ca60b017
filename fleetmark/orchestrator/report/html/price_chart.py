"""Plots each pool's speed against its price."""

from typing import TYPE_CHECKING

from fleetmark.orchestrator.analysis.procurement.ranking import Ranking
from fleetmark.orchestrator.model.formatting import digits, listed, money
from fleetmark.orchestrator.report.html import charts
from fleetmark.orchestrator.report.html.palette import GREY
from fleetmark.orchestrator.report.wording import buying_text

if TYPE_CHECKING:
    from fleetmark.orchestrator.report.html.canvas import Canvas

CAPTION = (
    "Higher is faster, and further left is cheaper. A pool under the dashed line does less for the money."
)
# The axes go this far past the largest price and score.
HEADROOM = 1.15


def chart(ranking: Ranking) -> charts.Chart | None:
    """Return the chart, or None unless there are two pools with a price to compare."""
    priced = [
        (row, row.price_per_hour, row.score) for row in ranking.rows if row.price_per_hour and row.score
    ]
    if len(priced) < 2:
        return None
    shown = priced[: charts.MAX_POOLS]
    currency = ranking.options.currency
    speed_title = f"Speed, where {ranking.rows[0].baseline} = 1"

    def paint(canvas: "Canvas") -> None:
        (plot,) = canvas.plots(190)
        for index, (row, price, score) in enumerate(shown):
            name = buying_text.name(row, ranking.rows)
            (point,) = plot.plot(price, score, **canvas.series_style(index))
            point.set(linestyle="none", markersize=9, zorder=3)
            canvas.tooltip(point, f"{name}: speed {digits(score)} at {money(price, currency)} an hour")
            canvas.add_to_legend(point, f"{name} (best value)" if row.rank == 1 else name)
        right = HEADROOM * max(price for _, price, _ in shown)
        top = HEADROOM * max(score for _, _, score in shown)
        slope = max(score / price for _, price, score in shown)
        end = min(right, top / slope)
        (tie,) = plot.plot([0, end], [0, end * slope], color=GREY, linestyle="--", linewidth=1)
        canvas.add_to_legend(tie, "Equal to the best value")
        plot.set(xlim=(0, right), ylim=(0, top), title=canvas.fit(speed_title))
        plot.set_xlabel(canvas.fit(f"Price of one device ({currency} per hour)"))

    caption = CAPTION
    if len(shown) < len(priced):
        caption += f" The best {len(shown)} of {len(priced):,} are shown."
    if left_out := [row.pool for row in ranking.rows if not (row.price_per_hour and row.score)]:
        caption += f" Not shown, for lack of a price or a speed: {listed(left_out)}."
    return charts.draw("price", "Each pool's speed against its price", caption, paint)

"""Draws a histogram of each pool's devices by their typical gap to the median, and marks the outliers."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from fleetmark.orchestrator.analysis.record.counting import drop_displaced
from fleetmark.orchestrator.model import formatting
from fleetmark.orchestrator.report.html.charts import Chart, device_name, draw, pools_with_peers
from fleetmark.orchestrator.report.html.palette import BLUE, RED

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from fleetmark.orchestrator.report.html.canvas import Canvas

# In percent. The axis always spans the first range, so that a uniform pool looks narrow.
# It never passes the second, so that one dead device does not squeeze the rest into a single bar.
NARROWEST = (-5, 10)
WIDEST = (-25, 50)
BINS = 60
# With a taller bar than this, a bar of one device needs a logarithmic axis to be seen.
MAX_LINEAR_COUNT = 40
# Each takes a row under the histogram.
MAX_NAMED_OUTLIERS = 6


@dataclass(frozen=True)
class SpreadChart:
    """One pool's histogram."""

    pool: str
    devices: str
    chart: Chart


def charts(judged: pd.DataFrame) -> list[SpreadChart]:
    """Return a chart for each pool in which more than one device has a figure that counts."""
    pools = [(pool, drop_displaced(figures)) for pool, figures in pools_with_peers(judged)]
    return [
        _chart(f"spread-{index}", pool, figures)
        for index, (pool, figures) in enumerate(pools)
        if figures.dropna(subset="worse")["device_id"].nunique() > 1
    ]


def _chart(key: str, pool: str, figures: pd.DataFrame) -> SpreadChart:
    gaps = 100 * figures.groupby("device_id")["worse"].median().dropna()
    outliers = (
        figures[figures["is_outlier"]]
        .sort_values(["worse", "device_id"], ascending=[False, True])
        .drop_duplicates("device_id")
    )
    named = outliers.head(MAX_NAMED_OUTLIERS)
    everything = pd.concat([gaps, 100 * named["worse"]])
    low = float(np.clip(everything.min(), WIDEST[0], NARROWEST[0]))
    high = float(np.clip(everything.max(), NARROWEST[1], WIDEST[1]))

    def paint(canvas: "Canvas") -> None:
        plots = canvas.plots(80, 30 * len(named)) if len(named) else canvas.plots(80)
        _paint_histogram(canvas, plots[0], gaps.clip(low, high), (high - low) / BINS)
        if len(named):
            _paint_outliers(canvas, plots[1], named, high)
        margin = (high - low) / 30
        plots[-1].set(xlim=(low - margin, high + margin), xlabel="Worse than the pool's median (%)")
        plots[-1].locator_params(axis="x", nbins=8)

    caption = (
        "Each device is counted at its typical gap to the median, over all cases. Further right is worse."
    )
    if len(named) < len(outliers):
        caption += f" The worst {len(named)} of {len(outliers):,} outliers are named."
    if not everything.between(low, high).all():
        caption += " A device beyond the axis is drawn at its end."
    devices = formatting.count(len(gaps), "device")
    name = f"The spread of the {devices} of {pool}, with {formatting.count(len(outliers), 'outlier')}"
    return SpreadChart(pool, devices, draw(key, name, caption, paint))


def _paint_histogram(canvas: "Canvas", plot: "Axes", gaps: pd.Series, bin_width: float) -> None:
    # One bin is centred on the median.
    bins, counts = np.unique((gaps / bin_width).round(), return_counts=True)
    is_log = counts.max() > MAX_LINEAR_COUNT
    bottom = 0.5 if is_log else 0
    bars = plot.bar(bins * bin_width, counts - bottom, 0.85 * bin_width, bottom, color=BLUE, log=is_log)
    for bar, count in zip(bars, counts, strict=True):
        canvas.tooltip(bar, formatting.count(count, "device"))
    plot.set_title("Number of devices (logarithmic)" if is_log else "Number of devices")
    if is_log:
        plot.set_ylim(bottom, counts.max() * 1.5)
        canvas.label_log_axis(plot.yaxis, "{:,.0f}".format)
    else:
        plot.locator_params(axis="y", nbins=4, integer=True)


def _paint_outliers(canvas: "Canvas", plot: "Axes", outliers: pd.DataFrame, high: float) -> None:
    """Give each outlier a row: its name, over a line from the median to its worst case."""
    for row, outlier in enumerate(outliers.itertuples()):
        gap = f"{outlier.worse:+.0%}" if outlier.median else "over 0"
        (line,) = plot.plot([0, min(100 * outlier.worse, high)], [row, row], ">-", color=RED, markevery=[1])
        device = device_name(outlier.device_id, outlier.host)
        label = canvas.label_row(plot, row - 0.22, f"{device}: {gap}")
        for artist in (line, label):
            canvas.tooltip(artist, f"{device}: {gap} on {outlier.case}")
    plot.set(ylim=(len(outliers) - 0.65, -0.65), yticks=[], title="Outliers, each on its worst case")

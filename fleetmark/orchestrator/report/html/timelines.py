"""Plots each pool's speed from night to night, with the devices that slowed."""

from dataclasses import dataclass
from itertools import compress
from typing import TYPE_CHECKING

import numpy as np

from fleetmark.orchestrator.analysis.history.records import History, PoolCurves
from fleetmark.orchestrator.analysis.statistics.arrays import Values
from fleetmark.orchestrator.report.grid import Grid
from fleetmark.orchestrator.report.html import charts
from fleetmark.orchestrator.report.html.palette import ALARM_COLOURS, BLUE, GREY, INK, PALE_BLUE
from fleetmark.orchestrator.report.terminal import history_table
from fleetmark.orchestrator.report.wording import history_text

if TYPE_CHECKING:
    from fleetmark.orchestrator.report.html.canvas import Canvas

MIN_RANGE_PERCENT = 4  # so that a steady pool looks flat


@dataclass(frozen=True)
class TimelinePanel:
    """One pool over time."""

    pool: str
    chart: charts.Chart


@dataclass(frozen=True)
class HistorySection:
    panels: list[TimelinePanel]
    table: Grid | None
    notes: list[str]


def section(history: History) -> HistorySection:
    """Return a chart for each pool, and the table of the devices that changed."""
    over_time = [curves for curves in history.curves if np.isfinite(curves.middle).sum() > 1]
    panels = [
        _panel(f"history-{index}", curves, history)
        for index, curves in enumerate(over_time[: charts.MAX_POOLS])
    ]
    return HistorySection(panels, *history_table.grid_and_notes(history))


def _panel(key: str, curves: PoolCurves, history: History) -> TimelinePanel:
    nights = _shown_nights(curves, history)
    period = f"from {history_text.date(history, 0)} to {history_text.date(history, -1)}"
    caption = f"Speed {period}. Lower is slower."
    if curves.devices:
        caption += " The devices that slowed most are named, the worst first."
    if any(np.isnan(values[nights]).any() for values in (curves.middle, *curves.devices.values())):
        caption += " A line breaks where nothing was measured."
    name = f"Speed of {curves.pool} {period}"
    chart = charts.draw(key, name, caption, lambda canvas: _paint(canvas, curves, history, nights))
    return TimelinePanel(curves.pool, chart)


def _shown_nights(curves: PoolCurves, history: History) -> list[int]:
    """Leave out other pools' runs on days when this pool had its own, as they are no gap in its line."""
    is_measured = np.isfinite(curves.middle)
    days = [time.date() for time in history.times]
    measured_days = set(compress(days, is_measured))
    return [night for night, day in enumerate(days) if is_measured[night] or day not in measured_days]


def _paint(canvas: "Canvas", curves: PoolCurves, history: History, nights: list[int]) -> None:
    (plot,) = canvas.plots(170)
    if history.times[0] < history.times[-1]:
        times = np.array(history.times)
        canvas.label_dates(plot)
        plot.set_xlabel("Date (UTC)")
    else:
        times = np.arange(len(history.times)) + 1
        plot.locator_params(axis="x", integer=True)
        plot.set_xlabel("Run")
    # The axis spans the whole period, so that it shows when a pool came late or went missing.
    plot.plot(times[[0, -1]], [100, 100], color=GREY, linewidth=0.8)
    low, middle, high = (_speed(values[nights]) for values in (curves.low, curves.middle, curves.high))
    median = canvas.line(plot, times[nights], middle, "Median device", color=BLUE, linewidth=2)
    canvas.add_to_legend(median, "Median device")
    if np.any(high < low):
        band = plot.fill_between(times[nights], low, high, color=PALE_BLUE)
        canvas.add_to_legend(band, "Middle 80% of the devices")
    steps = [
        plot.axvline(times[step.night], color=INK, linestyle=":", linewidth=1.2)
        for step in history.pool_steps
        if step.pool == curves.pool
    ]
    if steps:
        canvas.add_to_legend(steps[0], "The whole pool changed speed")
    hosts = {one.device.device_id: one.device.host for one in history.devices}
    for index, (device_id, values) in enumerate(curves.devices.items()):
        name = charts.device_name(device_id, hosts.get(device_id))
        style = canvas.series_style(index, ALARM_COLOURS) | {"linewidth": 1.2}
        canvas.add_to_legend(canvas.line(plot, times[nights], _speed(values[nights]), name, **style), name)
    plot.set_title("Speed (% of the first runs)")
    canvas.widen(plot, MIN_RANGE_PERCENT)


def _speed(slowdown: Values) -> Values:
    """Turn a slowdown on the log scale into a percentage of the first speed."""
    return 100 * np.exp(-slowdown.astype(float))

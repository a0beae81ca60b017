"""Plots the sensors of each pool's slowest device beside those of its most typical one."""

from dataclasses import dataclass

import pandas as pd

from fleetmark.orchestrator.analysis.acceptance.fleet_results import FleetResults
from fleetmark.orchestrator.report.html import charts, time_plots
from fleetmark.orchestrator.report.html.large_tables import LargeTables
from fleetmark.orchestrator.report.html.palette import COLOURS

# A line has about a point for every pixel.
MAX_POINTS = 200
ATTEMPT_COLUMNS = ["run_id", "device_id", "case_id", "attempt"]


@dataclass(frozen=True)
class TelemetryPanel:
    """One pool, on the case where a device is furthest behind."""

    pool: str
    case: str
    devices: list[str]  # the slowest, then a typical one if it has a peer
    chart: charts.Chart


def panels(fleet: FleetResults, tables: LargeTables) -> list[TelemetryPanel]:
    """Return a panel for each pool that has readings."""
    judged = fleet.record.extend(fleet.judged, ["sm_clock_mhz", "power_w"], metrics=["sustained_ratio"])
    # Groups and burn-ins have sections of their own.
    judged = judged[
        judged["group_scope"].isna() & judged["sustained_ratio"].isna() & judged["sm_clock_mhz"].notna()
    ]
    chosen = [
        _slowest_and_typical(figures) for _, figures in list(judged.groupby("pool"))[: charts.MAX_POOLS]
    ]
    readings = tables.telemetry(name for figures in chosen for name in figures["stored_id"])
    drawn = [_panel(f"telemetry-{index}", figures, readings) for index, figures in enumerate(chosen)]
    return [panel for panel in drawn if panel]


def _slowest_and_typical(figures: pd.DataFrame) -> pd.DataFrame:
    # Of equal gaps, the case with the most load has the most to show.
    slowest = figures.sort_values("power_w", ascending=False)["worse"].idxmax()
    peers = figures[figures["pool_case"] == figures.at[slowest, "pool_case"]].drop(slowest)
    return figures.loc[[slowest, peers["worse"].abs().idxmin()] if len(peers) else [slowest]]


def _panel(key: str, figures: pd.DataFrame, readings: pd.DataFrame) -> TelemetryPanel | None:
    """Plot the readings behind these figures, or return None if the first has too few for a line."""
    attempts = figures.assign(device_id=figures["stored_id"])[ATTEMPT_COLUMNS]
    series = [
        readings[(readings[ATTEMPT_COLUMNS] == attempt).all(axis=1)] for _, attempt in attempts.iterrows()
    ]
    series = [frame.iloc[:: len(frame) // MAX_POINTS + 1] for frame in series]
    if len(series[0]) < 2:
        return None
    pool, case = figures.iloc[0][["pool", "case"]]
    devices = list(figures["device_id"])
    names = list(map(charts.device_name, devices, figures["host"]))
    labels = [f"Slowest: {names[0]}", f"Typical: {names[1]}"] if len(names) > 1 else names
    traces = [
        time_plots.Trace(name, label, name == names[0], frame)
        for name, label, frame in zip(names, labels, series, strict=True)
        if len(frame)
    ]
    caption = "The sensors while the case ran."
    if len(traces) > 1:
        caption = "The sensors of the slowest device and of a typical one, on the case with the widest gap."
    chart = time_plots.chart(
        key, f"Sensors of {pool} during {case}", caption, traces, charts.SENSOR_TITLES, COLOURS
    )
    return TelemetryPanel(pool, case, devices, chart) if chart else None

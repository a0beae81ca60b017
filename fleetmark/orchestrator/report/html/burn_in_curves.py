"""Plots the speed and the sensors of each burn-in, finished or not."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from fleetmark.orchestrator.analysis.acceptance.assessment import Assessment
from fleetmark.orchestrator.model import formatting
from fleetmark.orchestrator.model.status import Status
from fleetmark.orchestrator.report.grid import NO_FIGURE
from fleetmark.orchestrator.report.html import charts, time_plots
from fleetmark.orchestrator.report.html.large_tables import LargeTables
from fleetmark.orchestrator.report.html.palette import ALARM_COLOURS

# A dozen lines are as many as a plot can tell apart: the worst devices, and others from across the pool.
MAX_WORST = 4
MAX_OTHERS = 8
# A line has about a point for every three pixels.
MAX_POINTS = 150
# The windows whose median is a device's starting speed.
START_WINDOWS = 8
TITLES = {"speed": "Speed (% of the typical starting speed)", **charts.SENSOR_TITLES}
# The metrics in the table under the plots, each with its heading and how it is written.
METRICS: dict[str, tuple[str, Callable[[float], str]]] = {
    "sustained_ratio": ("Speed kept", "{:.1%}".format),
    "first_throttle_s": ("First throttled", formatting.span),
    "new_corrected_ecc": ("New corrected ECC errors", "{:,.0f}".format),
    "new_uncorrected_ecc": ("New uncorrected ECC errors", "{:,.0f}".format),
    "new_remapped_rows": ("Rows remapped", "{:,.0f}".format),
}


@dataclass(frozen=True)
class DeviceRow:
    """One device's burn-in."""

    device_id: str
    status: str
    has_finding: bool
    figures: list[str]  # in the order of the panel's headings


@dataclass(frozen=True)
class BurnInPanel:
    """One pool's burn-in."""

    pool: str
    case: str
    devices: int  # in the pool
    headings: list[str]  # of the metrics that any chosen device has
    rows: list[DeviceRow]  # the chosen devices, the worst first
    drawn: list[DeviceRow]  # those with windows
    chart: charts.Chart | None


def panels(assessment: Assessment, tables: LargeTables) -> list[BurnInPanel]:
    """Return a panel for each run, pool and burn-in that has any windows."""
    record = assessment.fleet.record
    with_finding = {
        (judgement.device.device_id, finding.case)
        for judgement in assessment.judgements
        if judgement.device
        for finding in judgement.findings
    }
    drawn: list[BurnInPanel] = []
    for run in record.runs:
        run_id, rows = run.manifest.get("run_id"), record.rows
        rows = rows[(rows["run_id"] == run_id) & rows["case_id"].isin(list(run.burn_ins))]
        if rows.empty:
            continue
        has_finding = np.array(
            [key in with_finding for key in zip(rows["device_id"], rows["case"], strict=True)]
        )
        rows = record.extend(rows, metrics=METRICS)
        rows = rows.assign(has_finding=has_finding & (rows["status"] != Status.NOT_RUN))
        pools = [pool for _, pool in rows.groupby(["pool", "case_id"])][: charts.MAX_POOLS - len(drawn)]
        chosen = [_chosen(pool) for pool in pools]
        windows = tables.burn_in_windows(
            run_id, (name for devices in chosen for name in devices["stored_id"])
        )
        for pool, devices in zip(pools, chosen, strict=True):
            if panel := _panel(f"burn-in-{len(drawn)}", devices, len(pool), windows):
                drawn.append(panel)
    return drawn


def _chosen(pool: pd.DataFrame) -> pd.DataFrame:
    """Choose the worst devices, and others spread evenly from those to the best."""
    worst_first = pool.sort_values(
        ["has_finding", "sustained_ratio"], ascending=[False, True], na_position="first"
    )
    if len(pool) <= MAX_WORST:
        return worst_first
    others = np.unique(np.linspace(MAX_WORST, len(pool) - 1, MAX_OTHERS).round()).astype(int)
    return worst_first.iloc[[*range(MAX_WORST), *others]]


def _panel(key: str, devices: pd.DataFrame, pool_size: int, windows: pd.DataFrame) -> BurnInPanel | None:
    """Plot the chosen devices of one pool, or return None if none has a window yet."""
    rows: list[DeviceRow] = []
    drawn: list[DeviceRow] = []
    names: list[str] = []
    series: list[pd.DataFrame] = []
    metrics = {name: column for name, column in METRICS.items() if devices[name].notna().any()}
    for _, device in devices.iterrows():
        figures = [
            NO_FIGURE if pd.isna(device[name]) else show(device[name]) for name, (_, show) in metrics.items()
        ]
        rows.append(DeviceRow(device["device_id"], device["status"], device["has_finding"], figures))
        if len(device_windows := _windows_of(device, windows)):
            drawn.append(rows[-1])
            names.append(charts.device_name(device["device_id"], device["host"]))
            series.append(device_windows)
    if not series:
        return None
    end = max(frame["seconds"].max() for frame in series)
    typical_start = np.median([frame["throughput"].head(START_WINDOWS).median() for frame in series])
    series = [
        _thinned(frame.assign(speed=100 * frame["throughput"] / typical_start), end) for frame in series
    ]
    has_findings = any(row.has_finding for row in drawn)
    others = "Other devices" if has_findings else "One line for each device"
    traces = [
        time_plots.Trace(name, name if row.has_finding else others, row.has_finding, frame)
        for row, name, frame in zip(drawn, names, series, strict=True)
    ]
    pool, case = devices.iloc[0][["pool", "case"]]
    caption = "A healthy device holds its speed once it is warm."
    if has_findings:
        caption += " The named lines have a finding in this burn-in."
    if len(drawn) < pool_size:
        caption += f" These are {len(drawn)} of {pool_size:,} devices: the worst, and a sample of the rest."
    chart = time_plots.chart(
        key, f"Speed and sensors of {pool} during {case}", caption, traces, TITLES, ALARM_COLOURS
    )
    headings = [heading for heading, _ in metrics.values()]
    return BurnInPanel(pool, case, pool_size, headings, rows, drawn, chart)


def _windows_of(device: pd.Series, windows: pd.DataFrame) -> pd.DataFrame:
    """Return the windows of the attempt that counts, or of the last one if the burn-in is unfinished."""
    windows = windows[
        (windows["device_id"] == device["stored_id"]) & (windows["case_id"] == device["case_id"])
    ]
    attempt = windows["attempt"].max() if device["status"] == Status.NOT_RUN else device["attempt"]
    return windows[windows["attempt"] == attempt].sort_values("seconds")


def _thinned(windows: pd.DataFrame, end: float) -> pd.DataFrame:
    return windows[["seconds", *TITLES]].groupby(windows["seconds"] * MAX_POINTS // end).mean()

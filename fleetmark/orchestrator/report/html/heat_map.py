"""Colours a table of each pool's devices and cases by the gap to the median."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from fleetmark.orchestrator.analysis.acceptance.fleet_results import FleetResults
from fleetmark.orchestrator.analysis.statistics.thresholds import MIN_GAP, share
from fleetmark.orchestrator.model import formatting
from fleetmark.orchestrator.model.status import GOOD_STATUSES, Status
from fleetmark.orchestrator.report.html.charts import TableCell, pools_with_peers

# The worst of each are shown, so that a map fits a page.
MAX_DEVICES = 30
MAX_CASES = 60
# A cell is tinted from half way to an outlier.
MIN_TINTED_GAP = share(MIN_GAP) / 2
NOT_PLANNED = TableCell("gap", "", "not planned")


@dataclass(frozen=True)
class HeatMap:
    """One pool's worst devices on its worst cases."""

    pool: str
    cases: list[str]
    rows: list[tuple[str, list[TableCell]]]  # by device, the worst first
    devices: int  # in the pool, as are `all_cases`
    all_cases: int


def heat_maps(fleet: FleetResults) -> list[HeatMap]:
    """Return a map for each pool of more than one device."""
    rows = fleet.record.rows
    return [
        _heat_map(pool, judged, rows[rows["pool"] == pool]) for pool, judged in pools_with_peers(fleet.judged)
    ]


def _heat_map(pool: str, judged: pd.DataFrame, rows: pd.DataFrame) -> HeatMap:
    """Map one pool. `judged` has its figures, and `rows` its failures too."""
    # A failure is worse than any gap.
    failed = rows.loc[~rows["status"].isin(GOOD_STATUSES), "device_id"]
    device_gaps = judged.groupby("device_id")["worse"].max().reindex(rows["device_id"].unique())
    devices = device_gaps.mask(device_gaps.index.isin(failed), np.inf).nlargest(MAX_DEVICES).index
    all_cases = list(rows["case"].unique())
    worst_cases = judged.groupby("case")["worse"].max().reindex(all_cases).fillna(np.inf).nlargest(MAX_CASES)
    cases = [case for case in all_cases if case in worst_cases.index]

    cells = {
        (row.device_id, row.case): TableCell(
            "gap", "N/A" if row.status == Status.UNSUPPORTED else "×", row.status
        )
        for row in rows[rows["device_id"].isin(devices)].itertuples()
    }
    for _, figure in judged[judged["device_id"].isin(devices)].iterrows():
        cells[figure["device_id"], figure["case"]] = _figure_cell(figure)
    table = [(device, [cells.get((device, case), NOT_PLANNED) for case in cases]) for device in devices]
    return HeatMap(pool, cases, table, len(device_gaps), len(all_cases))


def _figure_cell(figure: pd.Series) -> TableCell:
    """Show a gap in percent, with ? if it was contended and ! for an outlier."""
    percent = round(100 * figure["worse"])
    text = f"{percent:+d}" if percent else "0"
    if percent and figure["median"] == 0:
        text = "≠0"
    if figure["displaced"]:
        text += "?"
    elif figure["is_outlier"]:
        text += "!"
    return TableCell(_css_class(figure), text, formatting.value(figure["value"], figure["unit"]))


def _css_class(figure: pd.Series) -> str:
    if figure["is_outlier"]:
        return "slow"
    if figure["worse"] > MIN_TINTED_GAP:
        return "off"
    return "fast" if figure["worse"] < -MIN_TINTED_GAP else ""

"""Finds the likely causes of a slow figure, from how its device differs from the peers that are not slow."""

from collections.abc import Mapping
from typing import NamedTuple

import pandas as pd

from fleetmark.orchestrator.analysis.acceptance.findings import Cause
from fleetmark.orchestrator.analysis.record.record import Record
from fleetmark.orchestrator.model import serving


class Reading(NamedTuple):
    """A sensor's reading that may explain a slow figure."""

    name: str  # of a value that stands out
    unit: str
    min_share: float | None  # of the peers' reading. A setting is exact, and a draw varies most
    check: str | None = None  # see `Cause`


COOLING = "the cooling"
READINGS = {
    "temperature_c": Reading("a higher temperature", "°C", None, COOLING),
    "power_limit_w": Reading("a lower power limit", "W", 0.99, "the power limit"),
    "sm_clock_mhz": Reading("a lower clock", "MHz", 0.97),
    "pcie_width": Reading("a narrower PCIe link", "lanes", 0.99, "the PCIe link"),
    "pcie_gen": Reading("an older PCIe generation", "", 0.99, "the PCIe link"),
    "power_w": Reading("a lower power draw", "W", 0.9),
}
# A temperature stands out this many °C over the peers'.
MIN_EXTRA_HEAT = 8
# A device within this of the pool's median is not slow. It is less than an outlier's gap.
MAX_PEER_GAP = 0.03
OUTSIDE_PROGRAMS = (serving.IMPLEMENTATION, "command")


class CauseFinder:
    """Holds what is usual in each pool and case, to set slow figures against."""

    def __init__(self, record: Record, judged: pd.DataFrame, drivers: Mapping[str, str | None]) -> None:
        columns = ["pool_case", "host", "device_id", "group_scope", "implementation"]
        figures = record.extend(judged[columns], list(READINGS))
        figures["driver"] = figures["device_id"].map(drivers)
        is_peer = (judged["worse"] <= MAX_PEER_GAP) & ~judged["is_trailing"]
        peers = figures[is_peer]
        readings = peers[list(READINGS)].astype(float).groupby(peers["pool_case"])
        # The middle peer's reading, and never a mean of two.
        self._typical = readings.quantile(0.5, interpolation="lower").reindex(figures["pool_case"].unique())
        self._figures = figures
        self._hosts = is_peer.groupby([figures["pool_case"], figures["host"]]).agg(["any", "size"])
        rarest_first = peers.groupby(["pool_case", "driver"]).size().sort_values(kind="stable").index
        self._usual_drivers = dict(list(rarest_first))

    def of_row(self, index: int) -> tuple[Cause, ...]:
        """List the likely causes for one of the judged figures, the widest first."""
        row = self._figures.loc[index]
        # A server or command on a whole node may be slowed by any of its GPUs, and not only by their links.
        if row["group_scope"] == "node" and row["implementation"] not in OUTSIDE_PROGRAMS:
            return (Cause("the links within its node"),)
        causes: list[Cause] = []
        if (row["pool_case"], row["host"]) in self._hosts.index:
            has_good_device, devices = self._hosts.loc[row["pool_case"], row["host"]]
            if devices > 1 and not has_good_device:
                every = "both" if devices == 2 else f"all {devices}"
                causes.append(
                    Cause(f"the host, as {every} of its measured devices are slow", is_whole_host=True)
                )
        typical = self._typical.loc[row["pool_case"]]
        for column in _explanatory_readings(row, typical):
            name, unit, _, check = READINGS[column]
            value = f"{row[column]:g} {unit}".rstrip()
            causes.append(Cause(f"{name}, {value} against {typical[column]:g}", is_own=True, check=check))
        usual = self._usual_drivers.get(row["pool_case"])
        if isinstance(row["driver"], str) and usual and row["driver"] != usual:
            causes.append(Cause(f"driver {row['driver']} against {usual}", is_own=True, check="the driver"))
        return tuple(causes)

    def odd_readings(self, rows: pd.Index) -> pd.DataFrame:
        """Say of each of these figures, with a column for each reading, whether that stands out."""
        figures = self._figures.loc[rows]
        return pd.DataFrame(_are_odd(figures, self._typical.loc[figures["pool_case"]].set_axis(rows)))


def _explanatory_readings(readings: pd.Series, typical: pd.Series) -> list[str]:
    """Name the readings that stand out, without those that can't explain a slow figure."""
    odd = [column for column, is_odd in _are_odd(readings, typical).items() if is_odd]
    # Heat slows a GPU by lowering its clock.
    if "temperature_c" in odd and readings["sm_clock_mhz"] >= typical["sm_clock_mhz"]:
        odd.remove("temperature_c")
    # Whatever else slows a GPU also makes it draw less power.
    if "power_w" in odd and len(odd) > 1:
        odd.remove("power_w")
    return odd


def _are_odd(readings: pd.Series | pd.DataFrame, typical: pd.Series | pd.DataFrame) -> dict[str, pd.Series]:
    """Compare one figure's readings, or those of many, with the typical ones."""
    are_odd = {"temperature_c": readings["temperature_c"] >= typical["temperature_c"] + MIN_EXTRA_HEAT}
    for column, reading in READINGS.items():
        if reading.min_share:
            are_odd[column] = readings[column] < reading.min_share * typical[column]
    return are_odd

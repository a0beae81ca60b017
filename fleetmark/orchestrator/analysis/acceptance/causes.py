"""Finds the likely causes of a slow figure, from how its device differs from the peers that are not slow."""

from collections.abc import Mapping
from dataclasses import dataclass

import pandas as pd

from fleetmark.orchestrator.analysis.record.record import Record
from fleetmark.orchestrator.model import serving

# A reading stands out below this share of the peers'. A setting is exact, and a draw varies most.
MIN_READING_SHARES = {
    "power_limit_w": 0.99,
    "sm_clock_mhz": 0.97,
    "pcie_width": 0.99,
    "pcie_gen": 0.99,
    "power_w": 0.9,
}
# A temperature stands out this many °C over the peers'.
MIN_EXTRA_HEAT = 8
# A device within this of the pool's median is not slow. It is less than an outlier's gap.
MAX_PEER_GAP = 0.03
OUTSIDE_PROGRAMS = (serving.IMPLEMENTATION, "command")
READINGS = ["temperature_c", *MIN_READING_SHARES]


@dataclass(frozen=True)
class OddReading:
    """A sensor's reading is worse than the peers'."""

    column: str  # one of READINGS
    value: float
    typical: float  # the reading of the middle peer, and never a mean of two


@dataclass(frozen=True)
class OddDriver:
    """The device has another driver than most of its peers."""

    version: str
    usual: str


@dataclass(frozen=True)
class WholeHostSlow:
    """Every device of the host is slow."""

    devices: int


@dataclass(frozen=True)
class LinksWithinNode:
    """The slow figure is of a group within one node."""


Cause = OddReading | OddDriver | WholeHostSlow | LinksWithinNode


class CauseFinder:
    """Holds what is usual in each pool and case, to set slow figures against."""

    def __init__(self, record: Record, judged: pd.DataFrame, drivers: Mapping[str, str | None]) -> None:
        columns = ["pool_case", "host", "device_id", "group_scope", "implementation"]
        figures = record.extend(judged[columns], READINGS)
        figures["driver"] = figures["device_id"].map(drivers)
        is_peer = (judged["worse"] <= MAX_PEER_GAP) & ~judged["is_trailing"]
        peers = figures[is_peer]
        readings = peers[READINGS].astype(float).groupby(peers["pool_case"])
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
            return (LinksWithinNode(),)
        causes: list[Cause] = []
        if (row["pool_case"], row["host"]) in self._hosts.index:
            has_good_device, devices = self._hosts.loc[row["pool_case"], row["host"]]
            if devices > 1 and not has_good_device:
                causes.append(WholeHostSlow(int(devices)))
        typical = self._typical.loc[row["pool_case"]]
        for column in _explanatory_readings(row, typical):
            causes.append(OddReading(column, float(row[column]), float(typical[column])))
        usual = self._usual_drivers.get(row["pool_case"])
        if isinstance(row["driver"], str) and usual and row["driver"] != usual:
            causes.append(OddDriver(row["driver"], usual))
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
    for column, share in MIN_READING_SHARES.items():
        are_odd[column] = readings[column] < share * typical[column]
    return are_odd

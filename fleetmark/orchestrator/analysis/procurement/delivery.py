"""Works out the speed that a pool delivers for each device that is paid for, slow or failed."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fleetmark.orchestrator.analysis.compare.comparison import Comparison
from fleetmark.orchestrator.analysis.compare.pool_result import PoolResult
from fleetmark.orchestrator.analysis.record.comparability import KEY_COLUMNS
from fleetmark.orchestrator.analysis.record.record import Record, is_beyond_hardware
from fleetmark.orchestrator.analysis.statistics.arrays import Values
from fleetmark.orchestrator.analysis.statistics.thresholds import MAX_LONE_LEAD
from fleetmark.orchestrator.model.measurement import IMPORTED
from fleetmark.orchestrator.model.status import NOT_ATTEMPTED, Status


@dataclass(frozen=True, kw_only=True)
class Delivery:
    """What each device of a pool delivers on one case."""

    result: PoolResult
    # The value, or its inverse where less is better. It is 0 for a failure, and NaN if it has no inverse.
    speeds: Values
    device_ids: NDArray[np.object_]
    hosts: NDArray[np.object_]  # null where not known
    rows: NDArray[np.int64]  # of the record
    pool_size: int  # more than the devices above, if some have no result that counts
    host_size: int  # the most devices that the pool has in one host; 0 if its hosts are not known
    doubted: int = 0  # devices that were too fast to believe, and count as one of the better ones

    @cached_property
    def speed(self) -> float:
        """Return the mean over the devices, or NaN if none got to try."""
        return float(self.speeds.mean()) if len(self.speeds) else np.nan

    @property
    def good_speed(self) -> float:
        """Return the speed of the better working devices: the best after the fastest tenth, or of two."""
        working = np.sort(self.speeds[self.speeds > 0])[::-1]
        if len(working) < 3:
            return float(working[0]) if len(working) else 0.0
        return float(working[max(1, len(working) // 10)])


def deliveries(comparison: Comparison, record: Record) -> list[Delivery]:
    """Return a delivery for each row of the comparison."""
    if not comparison.rows:
        return []
    devices = _paid_devices(record)
    positions = devices.groupby([*KEY_COLUMNS, "pool"], sort=False).indices
    speeds, device_ids = devices["speed"].to_numpy(float), devices["device_id"].to_numpy(object)
    hosts, rows = devices["host"].to_numpy(object), devices.index.to_numpy()
    members = (
        record.rows[["pool", "host", "device_id"]]
        .assign(is_imported=record.rows["implementation"] == IMPORTED)
        .drop_duplicates()
    )
    pool_sizes = members.groupby(["pool", "is_imported"])["device_id"].nunique().to_dict()
    host_sizes = members.groupby(["pool", "host"])["device_id"].nunique().groupby("pool").max().to_dict()
    found = []
    for result in comparison.rows:
        own = positions.get((*result.key, result.pool), np.array([], np.intp))
        delivery = Delivery(
            result=result,
            speeds=speeds[own],
            device_ids=device_ids[own],
            hosts=hosts[own],
            rows=rows[own],
            # The devices of an import may be different systems, of which few were meant to run this case.
            pool_size=result.devices_planned
            if result.implementation == IMPORTED
            else pool_sizes[result.pool, False],
            host_size=host_sizes.get(result.pool, 0),
        )
        is_doubted = delivery.speeds > np.exp(MAX_LONE_LEAD) * delivery.good_speed
        believed = np.where(is_doubted, delivery.good_speed, delivery.speeds)
        found.append(replace(delivery, speeds=believed, doubted=int(is_doubted.sum())))
    return found


def _paid_devices(record: Record) -> pd.DataFrame:
    """Return a row for each device and case, with its `speed`.

    A device that was busy, contended or flattered by a light load says nothing of its pool, and is left out.
    One that failed, was lost, or can't run the case delivers nothing, and nor does the rest of its group.
    """
    key = ["pool_case", "device_id"]
    failures = record.standing_failures
    status = failures["status"]
    has_failed = ~status.isin(NOT_ATTEMPTED) | (status == Status.LOST)
    groups = [failures[name] for name in ("run_id", "case_id", "group_id")]
    failures = failures[has_failed | has_failed.groupby(groups).transform("any").eq(True)]
    figures = record.figures
    unsupported = record.rows[is_beyond_hardware(record.rows)]  # no job pays for a node that fits no group
    columns = [*key, *KEY_COLUMNS, "pool", "host"]
    value = figures["value"]
    speed = value.clip(lower=0).where(figures["higher_is_better"], 1 / value.where(value > 0))
    # A failure that stands outranks a figure, and a figure outranks another run's N/A.
    parts = [failures[columns].assign(speed=0.0), figures[columns].assign(speed=speed)]
    devices = pd.concat([*parts, unsupported[columns].assign(speed=0.0)]).drop_duplicates(key)
    return devices[~devices.index.isin(figures.index.difference(record.typical_figures.index))]

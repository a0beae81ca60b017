"""Finds what else changed on the night of a step."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from fleetmark.orchestrator.analysis.history import environment
from fleetmark.orchestrator.analysis.history.environment import Difference, PoolSettingChanged
from fleetmark.orchestrator.analysis.history.timeline import Timeline
from fleetmark.orchestrator.model.health import FIRMWARE_SIGNALS
from fleetmark.orchestrator.model.run import Run


def of_pool(timeline: Timeline, pool: str, old_night: int, new_night: int) -> list[Difference]:
    """List how the software, firmware and settings of a pool differ between two nights."""
    is_member = np.array([device.pool == pool for device in timeline.devices])
    runs: list[Run] = []
    firmware: list[dict[str, set[str]]] = []
    for night in (old_night, new_night):
        tables, versions = [], {signal: set[str]() for signal in FIRMWARE_SIGNALS}
        for entry, of_night in zip(timeline.entries, timeline.night_of, strict=True):
            if of_night == night and (chosen := is_member[timeline.device_of[entry.cards]]).any():
                run = entry.run
                tables.append(run.devices.filter(chosen))
                for name in tables[-1]["pool"].unique().to_pylist():  # as it was called then
                    for signal in FIRMWARE_SIGNALS:
                        versions[signal] |= entry.firmware.get((name, signal), set())
        devices = pa.concat_tables(tables).drop_columns("pool")
        runs.append(replace(run, devices=devices.append_column("pool", pa.repeat(pool, devices.num_rows))))
        firmware.append(versions)
    old, new = firmware
    return [
        *environment.setting_differences(*runs),
        *(
            PoolSettingChanged(pool, signal, sorted(old[signal]), sorted(new[signal]))
            for signal in FIRMWARE_SIGNALS
            if old[signal] and new[signal] and old[signal] != new[signal]
        ),
    ]


def of_device(timeline: Timeline, device: int, night: int) -> list[PoolSettingChanged]:
    """List how a device's settings on this night differ from those of its run before."""
    listings = []
    for number in reversed(range(np.searchsorted(timeline.night_of, night, side="right"))):
        if listing := _listing(timeline, device, number):
            listings.append(listing)
        if len(listings) == 2:
            break
    new, old = listings[0], listings[-1]
    return [
        PoolSettingChanged(timeline.devices[device].pool, column, [str(old[column])], [str(new[column])])
        for column in ("host", *environment.DEVICE_COLUMNS)
        if old[column] != new[column] and None not in (old[column], new[column])
    ]


def _listing(timeline: Timeline, device: int, number: int) -> dict[str, object] | None:
    """Return a device's row of devices.parquet in one entry, if it has one."""
    entry = timeline.entries[number]
    rows = np.flatnonzero(timeline.device_of[entry.cards] == device)
    return entry.run.devices.slice(rows[0], 1).to_pylist()[0] if len(rows) else None

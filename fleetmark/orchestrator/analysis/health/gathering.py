"""Gathers each device's health from stored runs."""

import itertools
import operator
from collections.abc import Iterator
from functools import partial

import pyarrow as pa

from fleetmark.orchestrator.analysis.health.state import DeviceHealth, Row
from fleetmark.orchestrator.analysis.record.device_facts import newest_facts
from fleetmark.orchestrator.analysis.record.record import Record, is_beyond_hardware
from fleetmark.orchestrator.model.device import DeviceInfo

ROWS_AT_ONCE = 50_000
FACTS = [
    *("device_id", "host", "pool", "kind", "name", "vbios", "driver_version"),
    *("power_limit_w", "default_power_limit_w", "max_pcie_gen", "parent_id", "capability"),
]


def health_of(record: Record) -> list[DeviceHealth]:
    """List the health of every device that was measured here. Its `device_id` is the stored one."""
    runs = [run for run in record.runs if not run.is_imported]
    devices: dict[str, DeviceHealth] = {}
    for device_id, facts in newest_facts(runs, FACTS).items():
        if device_id in record.slots.replaced:
            continue
        info = DeviceInfo(**facts | {"name": facts["name"] or facts["pool"]})
        devices[device_id] = DeviceHealth(device_id, info, power_limit_w=info.power_limit_w)
    unsupported = record.rows[is_beyond_hardware(record.rows)].groupby("stored_id")["case"].agg(set).to_dict()
    for number, run in enumerate(record.runs):
        planned = {case["case"] for case in run.planned_cases}
        for device_id, rows in _rows_by_device(run.health):
            if device_id in devices:
                repeatable = planned.difference(unsupported.get(device_id, ()))
                devices[device_id].add_run(rows, partial(_is_mended, record, device_id, number, repeatable))
    _add_readings_of_cases(devices, record)
    return list(devices.values())


def _is_mended(record: Record, device_id: str, run_number: int, repeatable: set[str], event: Row) -> bool:
    """Say whether a device has since repeated the case of an event. If it can't be repeated, any will do."""
    return record.has_passed_since(device_id, event.case if event.case in repeatable else None, run_number)


def _rows_by_device(health: pa.Table | None) -> Iterator[tuple[str, Iterator[Row]]]:
    """Yield each device's rows in their stored order. They are made as they are used, as there are many."""
    if not health:
        return
    health = health.select(["device_id", *Row._fields]).sort_by("device_id")
    health = health.drop_columns("read_at").append_column("read_at", health["read_at"].cast(pa.int64()))
    ids, *columns = (
        itertools.chain.from_iterable(piece.to_pylist() for piece in _pieces(column))
        for column in health.columns
    )
    rows = zip(ids, map(Row, *columns), strict=True)
    for device_id, own in itertools.groupby(rows, key=operator.itemgetter(0)):
        yield device_id, map(operator.itemgetter(1), own)


def _pieces(column: pa.ChunkedArray) -> Iterator[pa.ChunkedArray]:
    return (column.slice(start, ROWS_AT_ONCE) for start in range(0, len(column), ROWS_AT_ONCE))


def _add_readings_of_cases(devices: dict[str, DeviceHealth], record: Record) -> None:
    """Add what each device's newest run read while its cases were sampled."""
    columns = ["power_limit_w", "pcie_width", "pcie_gen", "flops", "bytes"]
    if all(record.measurements[name].null_count == len(record.measurements) for name in columns[:3]):
        return
    rows = record.extend(record.rows[["stored_id", "run_number"]], columns)
    rows = rows[rows["run_number"] == rows.groupby("stored_id")["run_number"].transform("max")]
    # A case that states no work, such as a command, may have left the link asleep.
    is_load = rows[["flops", "bytes"]].notna().any(axis=1)
    readings = {
        "power_limit_w": rows.groupby("stored_id")["power_limit_w"].min(),
        "loaded_pcie_width": rows.groupby("stored_id")["pcie_width"].max(),
        "loaded_pcie_gen": rows[is_load].groupby("stored_id")["pcie_gen"].max(),
    }
    for name, by_device in readings.items():
        for device_id, value in by_device.dropna().items():
            if device_id in devices:
                setattr(devices[device_id], name, float(value))

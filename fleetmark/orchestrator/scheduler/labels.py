"""Writes into a node's records which run, device, case and attempt they belong to."""

from dataclasses import replace
from typing import Any

from fleetmark.orchestrator.model import masking
from fleetmark.orchestrator.model.case import Case
from fleetmark.orchestrator.model.device import DeviceInfo
from fleetmark.orchestrator.model.manifest import case_columns
from fleetmark.orchestrator.model.measurement import Attempt, Measurement, TelemetryPoint


def label_attempt(attempt: Attempt, device: DeviceInfo, case: Case, number: int) -> Attempt:
    """Label the measurements of one device's attempt, and tie its other records to them."""
    key = _key(device, case, number)
    group_id = attempt.measurements[0].group_id
    measurements = attempt.measurements
    if case.server and not measurements[0].parent_case_id:  # the server never ran, which costs every load
        measurements = [measurements[0].of_load(case, load) for load in case.server.loads]
    return Attempt(
        [_label_measurement(measurement, device, case, number) for measurement in measurements],
        [_label_point(point, key | {"group_id": group_id}) for point in attempt.telemetry],
        [replace(layer, pool=device.pool, case=case.label, **key) for layer in attempt.layers],
        health=[
            replace(row, group_id=group_id, case=None if row.is_between_cases else case.label, **key)
            for row in attempt.health
        ],
    )


def label_windows(
    windows: list[TelemetryPoint], device: DeviceInfo, case: Case, number: int
) -> list[TelemetryPoint]:
    """Label the windows of a burn-in that has no measurement yet."""
    key = _key(device, case, number)
    return [replace(window, **key) for window in windows]


def _key(device: DeviceInfo, case: Case, number: int) -> dict[str, Any]:
    """Return the columns on which the tables of a run are joined."""
    return {
        "run_id": device.run_id,
        "device_id": device.device_id,
        "case_id": case.case_id,
        "attempt": number,
    }


def _label_point(point: TelemetryPoint, key: dict[str, Any]) -> TelemetryPoint:
    if point.case_id:  # of one of a server's loads
        key = key | {"case_id": point.case_id}
    return replace(point, **key)


def _label_measurement(measurement: Measurement, device: DeviceInfo, case: Case, number: int) -> Measurement:
    columns = _key(device, case, number)
    columns.update(case_columns(case), host=device.host, pool=device.pool)
    if measurement.parent_case_id:  # a server's load or a command's benchmark, which has a name of its own
        del columns["case"], columns["case_id"], columns["params"]
    if measurement.message:  # the node has masked its own secrets, but does not know the driver's
        columns["message"] = masking.message(measurement.message, by_name=False)
    return replace(measurement, **columns)

"""Which of a run's planned measurements have been made."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from fleetmark.orchestrator.records import NOT_ATTEMPTED, Row
from fleetmark.orchestrator.store import rows, schema

NOT_RUN = "The run stopped before this case, or has not reached it yet."


@dataclass(frozen=True)
class Progress:
    """A row for each planned device, and a column for each planned case."""

    done: NDArray[np.bool_]
    attempts: NDArray[np.int64]  # the number of the last one, or 0

    @classmethod
    def none(cls, devices: int, cases: int) -> "Progress":
        return cls(np.zeros((devices, cases), bool), np.zeros((devices, cases), np.int64))

    @classmethod
    def of(cls, cases: list[Row], devices: pa.Table, measurements: pa.Table) -> "Progress":
        planned_as = pc.coalesce(measurements["parent_case_id"], measurements["case_id"])
        device, case = _places(cases, devices, measurements["device_id"], planned_as)
        tried = (device >= 0) & (case >= 0) & ~_has_status(measurements, "not_run")
        made = tried & ~_has_status(measurements, *NOT_ATTEMPTED)
        progress = cls.none(devices.num_rows, len(cases))
        progress.done[device[made], case[made]] = True
        numbers = measurements["attempt"].fill_null(1).to_numpy()
        np.maximum.at(progress.attempts, (device[tried], case[tried]), numbers[tried])
        return progress

    def note_attempts(self, cases: list[Row], devices: pa.Table, telemetry: pa.Table) -> None:
        device, case = _places(cases, devices, telemetry["device_id"], telemetry["case_id"])
        known = (device >= 0) & (case >= 0)
        np.maximum.at(self.attempts, (device[known], case[known]), telemetry["attempt"].to_numpy()[known])


def _places(
    cases: list[Row], devices: pa.Table, device_ids: pa.ChunkedArray, case_ids: pa.ChunkedArray
) -> tuple[NDArray[np.int32], NDArray[np.int32]]:
    """In the plan, or -1."""
    device = pc.index_in(device_ids, devices["device_id"].combine_chunks())
    case = pc.index_in(case_ids, pa.array([case["case_id"] for case in cases], pa.string()))
    return device.fill_null(-1).to_numpy(), case.fill_null(-1).to_numpy()


def not_run(cases: list[Row], devices: pa.Table, measurements: pa.Table) -> pa.Table:
    """A row for each planned measurement that has none."""
    device, case = np.nonzero(Progress.of(cases, devices, measurements).attempts == 0)
    nobody = dict.fromkeys(rows.DEVICE_COLUMNS)
    blanks = [rows.base(nobody, columns) | {"status": "not_run", "message": NOT_RUN} for columns in cases]
    table = schema.table(blanks, schema.MEASUREMENTS).take(case)
    for name in rows.DEVICE_COLUMNS:
        table = table.set_column(table.column_names.index(name), name, devices[name].take(device))
    return table


def _has_status(measurements: pa.Table, *statuses: str) -> NDArray[np.bool_]:
    return pc.is_in(measurements["status"], pa.array(statuses)).to_numpy()

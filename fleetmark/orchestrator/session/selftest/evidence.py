"""What a selftest saw of each device, and how it is saved."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from fleetmark.orchestrator.model.device import DeviceInfo
from fleetmark.orchestrator.model.measurement import Measurement, TelemetryPoint
from fleetmark.orchestrator.store import schema
from fleetmark.orchestrator.store.folder import Folder, as_json, as_parquet

SelftestVerdict = Literal["pass", "fail", "skipped"]


@dataclass
class Evidence:
    device: DeviceInfo
    measurements: list[Measurement] = field(default_factory=list)
    telemetry: list[TelemetryPoint] = field(default_factory=list)
    competitor_problem: str | None = None  # why the competing process did not start

    def all_of(self, workload: str) -> list[Measurement]:
        return [measurement for measurement in self.measurements if measurement.workload == workload]

    def last_of(self, workload: str) -> Measurement:
        return self.all_of(workload)[-1]


@dataclass(frozen=True)
class SelftestResult:
    """The outcome of one test on one device: a row of the command's output."""

    device_id: str
    test: str
    verdict: SelftestVerdict
    detail: str


def save(folder: Folder, evidence: Sequence[Evidence], results: Sequence[SelftestResult]) -> None:
    """Write the evidence and the results to `folder`.

    There is no run.json, or `check` would reject each device for the wrong result that was planted.
    """
    tables = {
        "devices": schema.table([each.device for each in evidence], schema.DEVICES),
        "measurements": schema.table(
            [m for each in evidence for m in each.measurements], schema.MEASUREMENTS
        ),
        "telemetry": schema.table([point for each in evidence for point in each.telemetry], schema.TELEMETRY),
    }
    for name, table in tables.items():
        folder.write(f"{name}.parquet", as_parquet([table]))
    folder.write(schema.SELFTEST, as_json([vars(result) for result in results]))

"""A run's results in memory, finished or not."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import datetime, timezone
from typing import TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from fleetmark.orchestrator.model import times
from fleetmark.orchestrator.model.gpus.names import LABEL_SEPARATOR
from fleetmark.orchestrator.model.manifest import Manifest, PlannedCase
from fleetmark.orchestrator.model.progress import Progress

UNDATED = datetime.min.replace(tzinfo=timezone.utc)  # older than any run that has a time


@dataclass(frozen=True)
class Run:
    location: str  # its folder or URI, without any password
    manifest: Manifest
    devices: pa.Table
    measurements: pa.Table  # with a `not_run` row for each planned measurement that has no other
    # The telemetry windows in which a burn-in raised a flag. Read only if one was cut short or made again.
    flagged_windows: pa.Table | None = None
    health: pa.Table | None = None  # None, or empty, for an import and a run of the first release
    label: str = ""  # from `LABEL=RUN`; it stands before the name of each pool in the tables
    # If it was read from a folder of runs, this returns the path or URI of another entry of that folder.
    path_beside: Callable[[str], str] | None = None

    @property
    def run_id(self) -> str:
        return self.manifest.get("run_id", "")

    def stored_pool(self, pool: str) -> str:
        """Return a pool's name without the run's label, as the cluster knows it."""
        return pool.removeprefix(self.label + LABEL_SEPARATOR) if self.label else pool

    @property
    def is_imported(self) -> bool:
        return "imported_from" in self.manifest

    @property
    def started_at(self) -> datetime | None:
        """Return when the run began, or when it was imported."""
        return times.parse(self.manifest.get("started_at") or "")

    @property
    def resumed_at(self) -> datetime | None:
        """Return when the run was last resumed, if it was."""
        resumes = self.manifest.get("resumed_at")
        return times.parse(resumes[-1]) if resumes else None

    @property
    def measured_at(self) -> datetime | None:
        """Return when the run listed its devices. For an import, that is its newest row's time, if any."""
        if self.started_at and not self.is_imported:
            return self.started_at
        return pc.max(self.measurements["started_at"]).as_py() or self.started_at

    @property
    def planned_cases(self) -> list[PlannedCase]:
        return self.manifest.get("sweep", {}).get("cases", [])

    @property
    def case_ids(self) -> list[str]:
        return [case["case_id"] for case in self.planned_cases]

    @property
    def is_planned(self) -> NDArray[np.bool_]:
        """Say for each device (a row) and planned case (a column) whether the device is to run the case."""
        pools = [self.stored_pool(pool) for pool in self.devices["pool"].to_pylist()]
        is_planned = np.ones((len(pools), len(self.planned_cases)), bool)
        for column, case in enumerate(self.planned_cases):
            if skipped := case.get("skipped_pools"):
                is_planned[:, column] = ~np.isin(pools, skipped)
        return is_planned

    @property
    def progress(self) -> Progress:
        return Progress.of(self.case_ids, self.devices, self.measurements)

    @property
    def burn_ins(self) -> dict[str, str]:
        """Return the label of each case that is a burn-in, by its id."""
        cases = self.planned_cases
        return {case["case_id"]: case["case"] for case in cases if case.get("limits", {}).get("duration")}

    @property
    def missing_gpus(self) -> int:
        """Return how many of the GPUs that `--expect-gpus` waited for never came."""
        return self.manifest.get("missing_gpus") or 0

    @property
    def replaced_by(self) -> dict[str, str]:
        """Map the id of each device that `--replace-absent` replaced to that of its replacement."""
        return self.manifest.get("replaced_by") or {}


AnyRun = TypeVar("AnyRun", bound=Run)


def oldest_first(runs: Iterable[AnyRun]) -> list[AnyRun]:
    """Sort runs by time. Ties go by id, so that the order of the arguments doesn't matter."""

    def key(run: Run) -> tuple[datetime, datetime, str, str, str]:
        ended_at = run.manifest.get("ended_at") or ""
        return run.measured_at or UNDATED, run.started_at or UNDATED, ended_at, run.run_id, run.location

    return sorted(runs, key=key)

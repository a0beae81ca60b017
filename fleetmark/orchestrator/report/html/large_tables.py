"""Reads the telemetry and the layer times that the page draws. It is the page's only access to the store."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fleetmark.orchestrator.store import parts
from fleetmark.orchestrator.store.reader import StoredRun


@dataclass(frozen=True)
class LargeTables:
    """The tables of some runs that are too large to read whole, so each is read for a few devices."""

    runs: Sequence[StoredRun]
    runs_with_figures: Sequence[StoredRun]  # that count

    def layers(self, device_ids: Iterable[str]) -> pa.Table:
        """Read these devices' layer times."""
        return self._read(self.runs_with_figures, "layers", _is_of(device_ids))

    def telemetry(self, device_ids: Iterable[str]) -> pd.DataFrame:
        """Read these devices' sensor readings."""
        return self._read(self.runs_with_figures, "telemetry", _is_of(device_ids)).to_pandas()

    def burn_in_windows(self, run_id: str | None, device_ids: Iterable[str]) -> pd.DataFrame:
        """Read the windows of these devices' burn-ins in one run."""
        runs = [run for run in self.runs if run.manifest.get("run_id") == run_id]
        return self._read(
            runs, "telemetry", _is_of(device_ids) & pc.field("throughput").is_valid()
        ).to_pandas()

    @staticmethod
    def _read(runs: Sequence[StoredRun], table: str, wanted: pc.Expression) -> pa.Table:
        return parts.concatenate([run.read_table(table, wanted) for run in runs])


def _is_of(device_ids: Iterable[str]) -> pc.Expression:
    return pc.field("device_id").isin(pa.array(list(device_ids), pa.string()))

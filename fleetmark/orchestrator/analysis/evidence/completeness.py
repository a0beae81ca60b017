"""Finds what a run lacks."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from fleetmark.orchestrator.analysis.evidence import counting
from fleetmark.orchestrator.model.run import Run
from fleetmark.orchestrator.model.status import NOT_ATTEMPTED


@dataclass(frozen=True)
class AbsentGpus:
    """GPUs that `--expect-gpus` waited for never came."""

    location: str  # of the run
    count: int


@dataclass(frozen=True)
class MissingMeasurements:
    """Planned measurements were not made, and `--resume` would make them."""

    location: str
    missing: int
    planned: int
    statuses: tuple[tuple[str, int], ...]  # with their counts, the commonest first
    devices: tuple[tuple[str, str], ...]  # the id and the host of each


Gap = AbsentGpus | MissingMeasurements


def gaps_of(run: Run) -> list[Gap]:
    """List what was planned or expected, and is not in the run. A replaced device lacks nothing."""
    gaps: list[Gap] = []
    if run.missing_gpus:
        gaps.append(AbsentGpus(run.location, run.missing_gpus))
    is_replaced = pc.is_in(run.devices["device_id"], pa.array(list(run.replaced_by), pa.string()))
    done = run.done[~is_replaced.to_numpy()]
    if not done.all():
        counted = counting.counted_attempts(run.measurements, ["host"])
        missing = counted[counted["status"].isin(NOT_ATTEMPTED) & ~counted["device_id"].isin(run.replaced_by)]
        devices = missing.drop_duplicates("device_id")
        gaps.append(
            MissingMeasurements(
                location=run.location,
                missing=int((~done).sum()),
                planned=done.size,
                statuses=tuple(Counter(missing["status"]).most_common()),
                devices=tuple(zip(devices["device_id"], devices["host"], strict=True)),
            )
        )
    return gaps


def with_rounds_left(oldest_first: Sequence[Run]) -> Run | None:
    """Find an unfinished run of pairs that no newer run has made up for.

    Pairs are chosen round by round, so those that were never reached have no `not_run` rows.
    """
    finished: set[tuple[str, str]] = set()
    for run in reversed(oldest_first):
        rows = run.measurements.select(["device_id", "case_id"])
        rows = rows.filter(run.measurements["group_round"].is_valid())
        paired = set(zip(rows["device_id"].to_pylist(), rows["case_id"].to_pylist(), strict=True))
        if run.manifest.get("state") == "finished":
            finished |= paired
        elif not paired <= finished:
            return run
    return None

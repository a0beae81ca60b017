"""Finds what a run lacks."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from fleetmark.orchestrator.analysis.record.counting import planned_case_ids
from fleetmark.orchestrator.analysis.record.record import Record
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


def gaps_of(record: Record) -> list[Gap]:
    """List what was planned or expected, and no run has made up for."""
    gaps: list[Gap] = [AbsentGpus(run.location, run.missing_gpus) for run in record.slots.short_runs]
    failures = (replace(record, cases=()) if record.cases else record).standing_failures
    missing = failures[failures["status"].isin(NOT_ATTEMPTED)]
    missing = missing.assign(planned=planned_case_ids(missing)).drop_duplicates(
        ["device_id", "planned"], keep="last"
    )
    for number, rows in missing.groupby("run_number"):
        run, devices = record.runs[number], rows.drop_duplicates("device_id")
        is_in_use = [name not in run.replaced_by for name in run.devices["device_id"].to_pylist()]
        if planned := int(run.is_planned[is_in_use].sum()):
            statuses = tuple(Counter(rows["status"]).most_common())
            names = tuple(zip(devices["stored_id"], devices["host"], strict=True))
            gaps.append(MissingMeasurements(run.location, len(rows), planned, statuses, names))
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

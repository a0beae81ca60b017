"""Reads runs and a reference, and judges their devices."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import timedelta

from fleetmark.orchestrator.analysis.acceptance.assessment import Assessment, check
from fleetmark.orchestrator.analysis.acceptance.fleet_results import DEFAULT_MAX_AGE
from fleetmark.orchestrator.analysis.record.record import Record
from fleetmark.orchestrator.inputs.criteria import Criterion
from fleetmark.orchestrator.inputs.sweeps import durations
from fleetmark.orchestrator.model.errors import InputError
from fleetmark.orchestrator.report.wording import no_verdict
from fleetmark.orchestrator.session.reading import read_record, stored_runs
from fleetmark.orchestrator.store.reader import StoredRun
from fleetmark.orchestrator.store.run_locations import RunLocation, Where

MAX_AGE_SECONDS = 100 * 365 * 86400  # as good as for ever, and within what a timedelta holds


@dataclass(frozen=True)
class Judged:
    """An assessment, and the stored runs that it rests on."""

    assessment: Assessment
    runs: list[StoredRun]  # without the rows that newer ones stand for
    reference_runs: list[StoredRun]


def judge(
    runs: Sequence[Where | RunLocation],
    criteria: Sequence[Criterion],
    reference: Sequence[Where | RunLocation],
    pools: Sequence[str] = (),
    max_age: timedelta = DEFAULT_MAX_AGE,
) -> Judged:
    """Judge the devices of the runs, or only those of the pools that fit one of `pools`."""
    record = read_record(runs, pools=pools)
    reference_runs, good_run = read_reference(reference)
    assessment = check(record, criteria, good_run, max_age)
    refuse_doubtful(stored_runs(record), reference_runs, lambda: assessment)
    return Judged(assessment, stored_runs(record), reference_runs)


def read_max_age(text: str | None) -> timedelta:
    """Parse `--max-age`."""
    if text is None:
        return DEFAULT_MAX_AGE
    seconds = durations.in_seconds(text)
    # A bare number is more likely days than seconds.
    if seconds is None or (seconds and not text.strip()[-1].isalpha()):
        raise InputError(f"--max-age must be a time with its unit, such as 36h or 14d, not '{text}'.")
    return timedelta(seconds=min(seconds, MAX_AGE_SECONDS))


def refuse_doubtful(
    runs: Sequence[StoredRun], reference: Sequence[StoredRun], assess: Callable[[], Assessment]
) -> None:
    """Raise InputError if what the runs lack could reverse the answer. `runs` are the oldest first."""
    if reason := no_verdict.reason(runs, reference, lambda: assess().has_findings):
        raise InputError(reason)


def read_reference(locations: Sequence[Where | RunLocation]) -> tuple[list[StoredRun], Record | None]:
    """Read the runs that --reference names, if any, and the rows of them that count."""
    if not locations:
        return [], None
    record = read_record(locations)
    return stored_runs(record), record

"""Reads runs and a reference, and judges their devices."""

import shlex
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from fleetmark.orchestrator.analysis.acceptance.assessment import Assessment, check
from fleetmark.orchestrator.analysis.evidence.counting import Evidence
from fleetmark.orchestrator.analysis.evidence.thinning import Thinner
from fleetmark.orchestrator.inputs.criteria import Criterion
from fleetmark.orchestrator.model.errors import InputError
from fleetmark.orchestrator.store import edits
from fleetmark.orchestrator.store.reader import StoredRun, read_runs
from fleetmark.orchestrator.store.run_locations import RunLocation, Where


@dataclass(frozen=True)
class Judged:
    """An assessment, and the stored runs that it rests on."""

    assessment: Assessment
    runs: list[StoredRun]  # thinned: without the rows that newer runs have replaced
    reference_runs: list[StoredRun]


def judge(
    runs: Sequence[Where | RunLocation],
    criteria: Sequence[Criterion],
    reference: Sequence[Where | RunLocation],
    pools: Sequence[str] = (),
) -> Judged:
    """Judge the devices of the runs, or only those of the pools that fit one of `pools`."""
    stored_runs, measurements = read_runs(runs, pools, thin=Thinner())
    reference_runs, good_run = read_reference(reference)
    assessment = check(Evidence.of(measurements, stored_runs), criteria, good_run)
    refuse_doubtful(stored_runs, reference_runs, lambda: assessment)
    return Judged(assessment, stored_runs, reference_runs)


def refuse_doubtful(
    runs: Sequence[StoredRun], reference: Sequence[StoredRun], assess: Callable[[], Assessment]
) -> None:
    """Raise InputError if what the runs lack could reverse the answer. `runs` are the oldest first.

    Lost rows may have held a failure, so the fleet can't pass. A lost column could also fail a good device.
    """
    for run in [*runs, *reference]:
        for doubt in edits.doubts(run.manifest, run.losses):
            if edits.LOST_COLUMNS in doubt or not assess().has_findings:
                raise InputError(
                    f"There is no verdict, because {run.location} is not whole. {doubt} "
                    "Use a whole copy of that run, or leave it out."
                )
    if (stopped := _with_rounds_left(runs)) and not assess().has_findings:
        raise InputError(
            f"There is no verdict, because {stopped.location} has not finished its rounds of pairs, and a "
            "slow link may be among the rest. Let it end, or finish it: "
            f"fleetmark run --resume --output {shlex.quote(stopped.location)}"
        )


def _with_rounds_left(oldest_first: Sequence[StoredRun]) -> StoredRun | None:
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


def read_reference(locations: Sequence[Where | RunLocation]) -> tuple[list[StoredRun], Evidence | None]:
    """Read the runs that --reference names, if any, and the rows of them that count."""
    if not locations:
        return [], None
    runs, measurements = read_runs(locations)
    return runs, Evidence.of(measurements, runs)

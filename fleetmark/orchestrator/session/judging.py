"""Reads runs and a reference, and judges their devices."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from fleetmark.orchestrator.analysis.acceptance.assessment import Assessment, check
from fleetmark.orchestrator.analysis.evidence.counting import Evidence
from fleetmark.orchestrator.analysis.evidence.thinning import Thinner
from fleetmark.orchestrator.inputs.criteria import Criterion
from fleetmark.orchestrator.model.errors import InputError
from fleetmark.orchestrator.report.wording import no_verdict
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
    """Raise InputError if what the runs lack could reverse the answer. `runs` are the oldest first."""
    if reason := no_verdict.reason(runs, reference, lambda: assess().has_findings):
        raise InputError(reason)


def read_reference(locations: Sequence[Where | RunLocation]) -> tuple[list[StoredRun], Evidence | None]:
    """Read the runs that --reference names, if any, and the rows of them that count."""
    if not locations:
        return [], None
    runs, measurements = read_runs(locations)
    return runs, Evidence.of(measurements, runs)

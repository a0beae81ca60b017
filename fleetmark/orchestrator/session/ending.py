"""Judges a run as it ends. A `preflight` run ends with verdicts, and any other with a comparison."""

from fleetmark.orchestrator.analysis.acceptance import assessment
from fleetmark.orchestrator.analysis.acceptance.findings import Verdict
from fleetmark.orchestrator.analysis.compare import comparison
from fleetmark.orchestrator.analysis.record.record import Record
from fleetmark.orchestrator.model.errors import StorageError
from fleetmark.orchestrator.model.manifest import Manifest
from fleetmark.orchestrator.model.options import PREFLIGHT_SUITE, RunOptions
from fleetmark.orchestrator.model.run import Run
from fleetmark.orchestrator.report.wording import no_verdict
from fleetmark.orchestrator.store.reader import StoredRun


def has_verdicts(manifest: Manifest) -> bool:
    """Say whether a run is of `preflight`. The sweep's name won't do, as a user's file may have it too."""
    return RunOptions.from_manifest(manifest).sweep == PREFLIGHT_SUITE


def verdicts(run: Run) -> assessment.Assessment:
    """Return what `check` says of the run alone."""
    return assessment.check(Record.of([run]))


def exit_code(run: StoredRun, checked: assessment.Assessment) -> int:
    """Return the exit code of `run` and `submit`, given the run's verdicts.

    Raises StorageError if nothing is wrong with a run that is not whole.
    """
    if has_verdicts(run.manifest):
        has_findings = checked.has_findings
    else:  # here, a device that was replaced or that supports no case needs no verdict
        has_findings = comparison.of_record(checked.fleet.record, None).has_findings or any(
            judgement.verdict == Verdict.FAIL for judgement in checked.judgements
        )
    if not has_findings and (reason := no_verdict.reason([run], [], lambda: False)):
        raise StorageError(reason)
    return int(has_findings)

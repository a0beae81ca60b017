"""The work of `check`."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from fleetmark.orchestrator.analysis.acceptance.assessment import Assessment
from fleetmark.orchestrator.analysis.acceptance.findings import Verdict
from fleetmark.orchestrator.analysis.compare import caveats
from fleetmark.orchestrator.inputs.criteria import read_criteria
from fleetmark.orchestrator.model.errors import InputError
from fleetmark.orchestrator.report.exporters.verdict_export import has_failed
from fleetmark.orchestrator.report.wording import caveat_text
from fleetmark.orchestrator.session import replacing
from fleetmark.orchestrator.session.claim import archive, packing, unpacking
from fleetmark.orchestrator.session.judging import Judged, judge, read_max_age
from fleetmark.orchestrator.store import warning
from fleetmark.orchestrator.store.reader import Where


@dataclass(frozen=True)
class Checked:
    """What `check` found, and whether that makes it fail."""

    assessment: Assessment
    caveats: list[str]
    fails_on_warning: bool

    @property
    def has_failed(self) -> bool:
        """Say whether the exit code is 1."""
        return has_failed(self.assessment, self.fails_on_warning)


def check(
    runs: Sequence[Where],
    *,
    criteria: Path | None = None,
    reference: Sequence[Where] = (),
    pools: Sequence[str] = (),
    fail_on: str = "fail",
    evidence: Path | None = None,
    max_age: str | None = None,
) -> Checked:
    """Judge the devices of some runs, of which one may be an evidence file. Write one to `evidence`."""
    if fail_on not in (Verdict.FAIL, Verdict.WARN):
        raise InputError(f"--fail-on must be fail or warn, not '{fail_on}'.")
    age = read_max_age(max_age)
    claims = [run for run in runs if archive.is_meant(run)]
    if len(claims) > 1:
        raise InputError("Check one evidence file at a time, as each has its own reference and criteria.")
    contract = read_criteria(criteria, warning.issue) if criteria else []

    def conclude(judged: Judged) -> Checked:
        if evidence:
            replacing.check_claim(evidence, judged)
            packing.pack(judged, evidence)
        notes = caveat_text.sentences(caveats.of_runs(judged.assessment.fleet.record))
        return Checked(judged.assessment, notes, fail_on == Verdict.WARN)

    if not claims:
        return conclude(judge(runs, contract, reference, pools, age))
    other_runs = [run for run in runs if run is not claims[0]]
    with unpacking.unpacked(Path(str(claims[0])).expanduser()) as claim:
        return conclude(claim.judge(other_runs, contract, reference, pools, None if max_age is None else age))

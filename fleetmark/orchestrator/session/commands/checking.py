"""The work of `check`."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from fleetmark.orchestrator.analysis.acceptance.assessment import Assessment
from fleetmark.orchestrator.analysis.compare import caveats
from fleetmark.orchestrator.inputs.criteria import read_criteria
from fleetmark.orchestrator.model.errors import InputError
from fleetmark.orchestrator.report import console, data_rows
from fleetmark.orchestrator.report.exporters import Format, host_list
from fleetmark.orchestrator.report.exporters.verdict_export import has_failed
from fleetmark.orchestrator.report.result import Message, Result
from fleetmark.orchestrator.report.terminal import verdict_table
from fleetmark.orchestrator.report.wording import caveat_text
from fleetmark.orchestrator.session.claim import archive, packing, unpacking
from fleetmark.orchestrator.session.commands import options
from fleetmark.orchestrator.session.judging import Judged, judge, read_max_age
from fleetmark.orchestrator.store import warning


@dataclass(frozen=True)
class Checked:
    """What `check` found, and whether that makes it fail."""

    assessment: Assessment
    fails_on_warning: bool = False
    only_rejects: bool = False

    @property
    def caveats(self) -> list[str]:
        return caveat_text.sentences(caveats.of_runs(self.assessment.fleet.record))

    @property
    def has_failed(self) -> bool:
        """Say whether the exit code is 1."""
        return has_failed(self.assessment, self.fails_on_warning)

    def result(self) -> Result:
        """Return the verdicts as rows and notes, with the lists of hosts."""
        assessment = self.assessment
        hosts, host_notes = host_list.failing_hosts(assessment, self.fails_on_warning)
        passing_hosts, _ = host_list.passing_hosts(assessment, self.fails_on_warning)
        return _Verdicts(
            checked=self,
            parts=verdict_table.sentences(assessment, [*self.caveats, *host_notes]),
            rows=data_rows.verdict_rows(assessment, self.only_rejects),
            columns=data_rows.VERDICT_COLUMNS,
            exit_code=self.has_failed,
            attrs={"hosts": hosts, "passing_hosts": passing_hosts},
        )


@dataclass(frozen=True, kw_only=True)
class _Verdicts(Result):
    """A result that a terminal shows as blocks of findings, in place of tables."""

    checked: Checked

    def show(self, form: Format) -> int:
        checked = self.checked
        verdict_table.print_assessment(checked.assessment, checked.only_rejects, checked.caveats, form)
        for part in self.parts:
            if isinstance(part, Message):
                console.say(part)
        return self.exit_code


def check(asked: options.Check) -> Checked:
    """Judge the devices of some runs, of which one may be an evidence file. Write one if that is asked."""
    age = read_max_age(asked.max_age)
    claims = [run for run in asked.runs if archive.is_meant(run)]
    if len(claims) > 1:
        raise InputError("Check one evidence file at a time, as each has its own reference and criteria.")
    contract = read_criteria(asked.criteria, warning.issue) if asked.criteria else []

    def conclude(judge_runs: Callable[[], Judged]) -> Checked:
        if asked.evidence:
            # The runs are judged again afterwards, since packing has no memory to spare for this assessment.
            packing.pack(judge_runs, asked.evidence)
        return Checked(judge_runs().assessment, asked.fail_on == "warn", asked.rejects)

    if not claims:
        return conclude(lambda: judge(asked.runs, contract, asked.reference, asked.pool, age))
    other_runs = [run for run in asked.runs if run is not claims[0]]
    given_age = None if asked.max_age is None else age
    with unpacking.unpacked(Path(str(claims[0])).expanduser()) as claim:
        return conclude(lambda: claim.judge(other_runs, contract, asked.reference, asked.pool, given_age))

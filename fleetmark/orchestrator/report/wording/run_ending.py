"""Words the end of `run` and `submit`: the verdict on the devices, and the command to run next."""

import shlex

from fleetmark.orchestrator.analysis.acceptance.assessment import Assessment, Judgement
from fleetmark.orchestrator.analysis.acceptance.basis import SpeedNotJudged
from fleetmark.orchestrator.analysis.acceptance.findings import IN_USE, Finding, Verdict, problem_of
from fleetmark.orchestrator.model.formatting import count
from fleetmark.orchestrator.report.finding_groups import groups_of
from fleetmark.orchestrator.report.wording import verdict_summary, verdict_text


def verdict(assessment: Assessment) -> str:
    """Say what `check` would. That a device has nothing to be compared with is usual on a first run."""
    if _has_problems(assessment):
        return verdict_summary.headline(assessment, groups_of(assessment))
    if in_use := sum(map(_was_in_use, assessment.judgements)):
        return (
            f"No fault found. Other programs were using {count(in_use, 'device')}, "
            "so measure again when they are done if you need exact figures."
        )
    if unjudged := assessment.unjudged_devices:
        return (
            f"No fault found. The speed of {count(unjudged, 'device')} was not judged: "
            "there are too few like devices to compare with, and no published figure."
        )
    sentences = [verdict_summary.headline(assessment, [])]
    if pools := assessment.self_judged_pools:
        sentences.append(verdict_text.self_judged(pools))
    return " ".join(sentences)


def next_step(assessment: Assessment, folder: str) -> str:
    """Suggest the command that answers the question which the run leaves open."""
    run = shlex.quote(folder)
    if _has_problems(assessment):
        return f"Next, for the reasons and what to do: fleetmark check {run}"
    if len({device.pool for device in assessment.fleet.devices.values()}) > 1:
        return f"Next, to rank the pools (add --prices for value): fleetmark rank {run}"
    return f"Next, for every figure: fleetmark compare {run} --details"


def next_step_after_preflight(assessment: Assessment, folder: str) -> str:
    """Suggest how to keep a job off the hosts that failed, or else how to see each device's verdict."""
    if assessment.rejected_ids:
        return f"Next, to list the hosts to leave out: fleetmark check {shlex.quote(folder)} --hosts"
    return f"Next, for each device's verdict: fleetmark check {shlex.quote(folder)} --details"


def _has_problems(assessment: Assessment) -> bool:
    findings = (finding for judgement in assessment.judgements for finding in judgement.findings)
    return any(not (isinstance(finding, SpeedNotJudged) or _is_contention(finding)) for finding in findings)


def _was_in_use(judgement: Judgement) -> bool:
    return any(map(_is_contention, judgement.findings))


def _is_contention(finding: Finding) -> bool:
    """Say whether a finding only warns that another program ran too, as one does on any laptop."""
    return finding.verdict == Verdict.WARN and problem_of(finding) == IN_USE

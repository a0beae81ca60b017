"""Words the findings that come from following a device through several runs."""

from fleetmark.orchestrator.analysis.acceptance import findings as kinds
from fleetmark.orchestrator.model import units
from fleetmark.orchestrator.model.status import Status
from fleetmark.orchestrator.report.formatting import count
from fleetmark.orchestrator.report.wording.finding_sentences import FindingText, word


def _cases(finding: kinds.Finding) -> str:
    others = f" and {count(len(finding.other_cases), 'other case')}" if finding.other_cases else ""
    return f"{finding.case}{others}"


@word.register
def _missing_gpu(finding: kinds.MissingGpu) -> FindingText:
    sentence = f"It is missing from the newer run {finding.location}."
    if finding.stand_in:
        sentence = f"It had gone when {finding.location} was resumed, and {finding.stand_in} took its place."
    if finding.temporary_id:
        sentence += f" It may be {finding.temporary_id}, whose UUID could not be read in that run."
    return FindingText(sentence, "absent", "present")


@word.register
def _lacks_figure(finding: kinds.LacksFigure) -> FindingText:
    others = "the card that it replaced" if finding.is_of_predecessor else "its peers"
    return FindingText(f"It has no result for {_cases(finding)}, which {others} ran.")


@word.register
def _no_longer_supported(finding: kinds.NoLongerSupported) -> FindingText:
    sentence = f"{finding.case} was measured before, and is now unsupported."
    return FindingText(sentence, Status.UNSUPPORTED, Status.OK)


@word.register
def _stale_figure(finding: kinds.StaleFigure) -> FindingText:
    limit = units.exact_duration(finding.max_age.total_seconds())
    return FindingText(
        f"It last ran {_cases(finding)} on {finding.measured_at:%Y-%m-%d}, and the run of "
        f"{finding.wanted_at:%Y-%m-%d} could not measure it. A figure counts for {limit} (`--max-age`).",
        f"{finding.measured_at:%Y-%m-%d}",
        f"at most {limit} old",
    )


@word.register
def _only_light_load(finding: kinds.OnlyLightLoad) -> FindingText:
    return FindingText(
        f"It has run {_cases(finding)} only with {finding.loaded} of its "
        f"{count(finding.neighbours, 'neighbour')} loaded. Some faults show only under a full load."
    )


@word.register
def _slow_at_times(finding: kinds.SlowAtTimes) -> FindingText:
    return FindingText(
        f"It was slow twice in a row in {finding.case}, and has also been slow and then fast within one run. "
        f"It needs {finding.needed_runs} runs with no slow attempt, and has had {finding.clean_runs}.",
        cause="an intermittent fault",
    )


@word.register
def _keeps_relapsing(finding: kinds.KeepsRelapsing) -> FindingText:
    return FindingText(
        f"It has been slow or has failed {finding.times:,} times in the last month, and passed each re-test.",
        cause="an intermittent fault",
    )


@word.register
def _shared_cause(finding: kinds.SharedCause) -> FindingText:
    example = word(finding.example)
    return FindingText(
        f"{count(finding.devices, 'device')} on {count(finding.hosts, 'host')} fail for a cause that the "
        f"whole pool shares, so no host is listed for it. On {finding.example.device_id}: {example.sentence}",
        example.measured,
        example.required,
        "the site or the software",
    )

"""Words the findings against published figures, a reference run, and shares of them."""

from fleetmark.orchestrator.analysis.acceptance import weak_bases
from fleetmark.orchestrator.analysis.acceptance.findings import Verdict
from fleetmark.orchestrator.analysis.acceptance.published.bars import Bar, Origin
from fleetmark.orchestrator.analysis.acceptance.rules import one_way_copies, published_figures, reference_run
from fleetmark.orchestrator.analysis.acceptance.shares import NothingToShare
from fleetmark.orchestrator.model.flags import Flag
from fleetmark.orchestrator.model.gpus.table import PublishedRange
from fleetmark.orchestrator.report import formatting
from fleetmark.orchestrator.report.formatting import digits
from fleetmark.orchestrator.report.wording.finding_sentences import (
    FindingText,
    distinct_digits,
    limit_sentence,
    only_a_warning,
    word,
)

Doubt = Flag | published_figures.Unproven | reference_run.Unproven
# Each completes the sentence of `only_a_warning`. A flag is given by its meaning.
DOUBTS: dict[Doubt, str] = {
    published_figures.Unproven.UNKNOWN_SIZE: "the case's name gives no size",
    published_figures.Unproven.NCCL_SETTINGS: "NCCL's peer-to-peer settings were changed",
    published_figures.Unproven.LOWERED_POWER_LIMIT: "its power limit is under the usual one for its model",
    published_figures.Unproven.AT_POWER_LIMIT: "it was at its power limit, where healthy cards differ",
    reference_run.Unproven.SMALL_LOSS: "healthy runs can differ by a few percent",
    reference_run.Unproven.LONE_FIGURE: "few other results of this device or this case are slow",
    reference_run.Unproven.OTHER_SOFTWARE: "the reference had another driver or other libraries",
    reference_run.Unproven.LIGHTER_LOAD: "the reference had fewer of each host's devices loaded",
    reference_run.Unproven.SPANS_NODES: "the case spans nodes, so the slowest of them sets its time",
}
TOO_FAST = "It may have skipped the work, or the GPU model, data type or unit may be mislabelled."


def weak_basis(weakness: weak_bases.WeakBasis) -> str:
    """Say where published figures or the reference judge a pool only weakly."""
    match weakness:
        case weak_bases.AmbiguousModel(pool, models):
            return (
                f"{pool} may be any of {', '.join(models)}, so it is judged as the slowest of them. "
                "Import it under the full name."
            )
        case weak_bases.NothingPublished(pool, cases):
            return (
                f"Nothing is published for {pool} in {formatting.listed(cases)}, "
                "so only a low minimum applies, which is worked out from its datasheet."
            )
        case weak_bases.NotInReference(pool, cases):
            return f"The reference run has no comparable result for {formatting.listed(cases)} on {pool}."


@word.register
def _under_published(finding: published_figures.UnderPublished) -> FindingText:
    measured, limit = (
        f"{number} {finding.unit}" for number in distinct_digits(finding.rate, finding.required)
    )
    sentences = [f"{finding.case} gave {measured}; {_expected(finding.bar, finding.unit)}."]
    sentences.append(_bar(finding.verdict, limit, True, finding.doubt))
    figure = f"{measured} in {finding.case}"
    return FindingText(" ".join(sentences), measured, f"at least {limit}", figure=figure)


def _expected(bar: Bar, unit: str) -> str:
    """Say what a bar rests on."""
    if published := bar.published:
        span = " to ".join(dict.fromkeys(map(digits, (published.low, published.high))))
        return f"a healthy {bar.model.name} gives {span} {unit} ({sources(published)})"
    if bar.origin == Origin.LINK:
        return f"the limit is a conservative share of its PCIe path's {digits(bar.typical)} {unit}"
    return (
        f"nothing is published for the {bar.model.name}, so the limit is a conservative share of "
        f"its datasheet's {digits(bar.typical)} {unit}"
    )


def sources(published: PublishedRange) -> str:
    """Name a range's sources, and say how their figures were adapted."""
    parts = [", ".join(published.sources)]
    if published.siblings:
        parts.append(f"with figures of the {formatting.joined(published.siblings)}")
    if published.has_bursts:
        parts.append("bursts scaled to a sustained rate")
    return "; ".join(parts)


def _bar(verdict: Verdict, limit: str, is_min: bool, doubt: Doubt | None) -> str:
    if doubt:
        return only_a_warning(doubt.meaning if isinstance(doubt, Flag) else DOUBTS[doubt])
    if verdict == Verdict.FAIL:
        return limit_sentence(limit, is_min)
    bound = "at least" if is_min else "at most"
    return f"It should give {bound} {limit}, but software or the site may explain the gap."


@word.register
def _one_way_copy(finding: one_way_copies.OneWayCopy) -> FindingText:
    measured, other, required = (
        f"{digits(rate)} GB/s" for rate in (finding.rate, finding.other_rate, finding.required)
    )
    sentence = (
        f"{finding.case} gave {measured}, and the other direction {other} over the same link. "
        "Check the host's IOMMU and PCIe settings, and reseat the card."
    )
    return FindingText(sentence, measured, f"at least {required}", figure=f"{measured} in {finding.case}")


@word.register
def _over_datasheet(finding: published_figures.OverDatasheet) -> FindingText:
    measured, peak = (f"{digits(rate)} {finding.unit}" for rate in (finding.rate, finding.peak))
    sentence = f"{finding.case} gave {measured}, and its datasheet's peak is {peak}. {TOO_FAST}"
    return FindingText(sentence, measured, f"at most {peak}")


@word.register
def _slower_than_reference(finding: reference_run.SlowerThanReference) -> FindingText:
    bar = formatting.value(finding.bar, finding.unit)
    required = f"at least {bar}" if finding.higher_is_better else f"at most {bar}"
    sentence = (
        f"{_against_reference(finding)} {_bar(finding.verdict, bar, finding.higher_is_better, finding.doubt)}"
    )
    figure = f"{finding.speed:.0%} of the reference's speed"
    return FindingText(sentence, formatting.value(finding.value, finding.unit), required, figure=figure)


@word.register
def _pool_not_in_reference(finding: reference_run.PoolNotInReference) -> FindingText:
    return FindingText(
        f"The reference has no comparable result for {finding.pool}. "
        "Give a good run of it as another `--reference`, or check the pools apart with `--pool`."
    )


@word.register
def _faster_than_reference(finding: reference_run.FasterThanReference) -> FindingText:
    sentence = f"{_against_reference(finding)} {TOO_FAST}"
    return FindingText(sentence, formatting.value(finding.value, finding.unit))


def _against_reference(finding: reference_run.OffReference) -> str:
    value, expected = (formatting.value(number, finding.unit) for number in (finding.value, finding.expected))
    return f"{finding.case} has {finding.speed:.0%} of the reference's speed: {value} against {expected}."


@word.register
def _nothing_to_share(finding: NothingToShare) -> FindingText:
    return FindingText(
        f"The criteria require {finding.bound} in {finding.case}, but there is no figure "
        "to take that share of. Give `--reference`, or a bound with a unit."
    )

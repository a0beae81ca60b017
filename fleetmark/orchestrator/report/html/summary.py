"""Writes the report's summary: the questions that the runs answer, the main one first.

Each answer is that of `rank`, `cost`, `check` or `history`, so the summary never claims more than they do.
"""

import enum
import statistics
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from fleetmark.orchestrator.analysis.acceptance.findings import Verdict
from fleetmark.orchestrator.analysis.compare import caveats
from fleetmark.orchestrator.analysis.history.records import DeviceHistory, History
from fleetmark.orchestrator.analysis.procurement.costs import Costs
from fleetmark.orchestrator.analysis.procurement.ranking import Ranking
from fleetmark.orchestrator.analysis.procurement.scores import Exclusion
from fleetmark.orchestrator.model.formatting import count, digits, listed, money
from fleetmark.orchestrator.report.finding_groups import FindingGroup
from fleetmark.orchestrator.report.html.analyses import Analyses
from fleetmark.orchestrator.report.html.fleet_map import TREND_MARKS, VERDICT_MARKS, Mark
from fleetmark.orchestrator.report.wording import (
    buying_text,
    caveat_text,
    cost_text,
    history_text,
    ranking_text,
    verdict_summary,
    verdict_text,
)

# Fewer runs of the same cases are more likely a run and its re-tests than a fleet that is being watched.
MIN_NIGHTS_TO_LEAD = 4
# The summary is read in a minute, and the sections below it have the rest.
MAX_POINTS = 6
MAX_BARS = 8
MAX_COSTS = 3


class Topic(enum.Enum):
    """What a question is about. The value is the id of the section that has the evidence."""

    PURCHASE = "pools"
    ACCEPTANCE = "devices"
    CHANGE = "history"


class Point(NamedTuple):
    """One cause, or one device that changed."""

    mark: Mark
    title: str
    where: str
    detail: str


class Bar(NamedTuple):
    """One pool of a ranking."""

    pool: str
    share: float  # of the longest bar
    text: str


@dataclass(frozen=True, kw_only=True)
class Answer:
    """A question, its answer in one sentence, and what a reader must know before acting on that."""

    topic: Topic
    question: str
    sentence: str
    points: list[Point] = field(default_factory=list)
    more_points: int = 0
    bars: list[Bar] = field(default_factory=list)
    bar_title: str = ""
    support: list[str] = field(default_factory=list)
    cautions: list[str] = field(default_factory=list)
    basis: list[str] = field(default_factory=list)  # further cautions, which only the main answer shows


def answers(analyses: Analyses, no_verdict: str | None = None) -> list[Answer]:
    """Answer each question that the runs bear on, first the one that they were most likely made for.

    `no_verdict` is why the runs can give no verdict, if that is so.
    """
    acceptance = _acceptance(analyses)
    found = [replace(acceptance, sentence=no_verdict) if no_verdict else acceptance]
    if analyses.history:
        found.append(_change(analyses.history))
    if purchase := _purchase(analyses):
        found.append(purchase)
    main = _main_topic(analyses, {answer.topic for answer in found})
    return sorted(found, key=lambda answer: answer.topic != main)


def notices(analyses: Analyses) -> list[str]:
    """Say what bears on every answer: a run that is imported or unfinished, and the runs' own warnings."""
    of_runs = [one for one in analyses.caveats if isinstance(one, caveats.Unfinished | caveats.StoredWarning)]
    sentences = caveat_text.sentences(of_runs)
    if analyses.cases:
        patterns = listed(f"`{pattern}`" for pattern in analyses.cases)
        sentences.insert(0, f"The figures are of the cases that match {patterns}. The verdicts rest on all.")
    if sources := [run.manifest["imported_from"] for run in analyses.record.runs if run.is_imported]:
        sentences.insert(0, f"Imported from {listed(sources)}, and not measured by Fleetmark.")
    return sentences


def _main_topic(analyses: Analyses, topics: set[Topic]) -> Topic:
    """Tell what the reader wants from what they gave: prices, criteria, many nights or several pools."""
    fleet, history = analyses.assessment.fleet, analyses.history
    has_terms = bool(fleet.criteria or fleet.reference)
    has_failure = any(group.verdict == Verdict.FAIL for group in analyses.groups)
    is_priced = bool(analyses.ranking.options.prices) and Topic.PURCHASE in topics
    # With one pool there is nothing to choose, and its verdict matters more than its cost.
    if is_priced and (analyses.has_several_pools or not (has_terms or has_failure)):
        return Topic.PURCHASE
    if has_terms:
        return Topic.ACCEPTANCE
    if history and statistics.median(device.repeats for device in history.devices) >= MIN_NIGHTS_TO_LEAD:
        # "No device got worse" must not stand above a device that was always bad.
        return Topic.ACCEPTANCE if has_failure and not history.has_findings else Topic.CHANGE
    if sum(bool(row.rank) for row in analyses.ranking.pools) > 1:
        return Topic.PURCHASE
    return Topic.ACCEPTANCE


def _purchase(analyses: Analyses) -> Answer | None:
    """Say which pool to pay for. With one pool there is no choice, but its work may still have a cost."""
    ranking, costs = analyses.ranking, analyses.costs
    # The ranking knows nothing of limits and demand, so with either the costs are the answer.
    if (
        costs
        and costs.rows
        and (costs.demand.limits or costs.demand.has_bill or not analyses.has_several_pools)
    ):
        return _cost(costs, analyses)
    if not analyses.has_several_pools:
        return None

    sentence, *support = ranking_text.conclusion(ranking)
    is_priced = any(row.price_per_hour and row.rank for row in ranking.rows)
    unit = buying_text.name(ranking.pools[1], ranking.rows)
    cautions = ranking_text.cautions(ranking)
    cautions += caveat_text.sentences(
        one for one in analyses.caveats if isinstance(one, caveats.SingleHostPools)
    )
    if not ranking.options.prices:
        cautions.append("No prices were given. To see which is the best buy, add `--prices FILE`.")
    return Answer(
        topic=Topic.PURCHASE,
        question="Which pool should we pay for?" if is_priced else "Which pool is the fastest?",
        sentence=sentence,
        bars=_bars(ranking),
        bar_title=f"{'Work for the money' if is_priced else 'Speed of one device'}, where {unit} = 1",
        support=support,
        cautions=cautions,
    )


def _cost(costs: Costs, analyses: Analyses) -> Answer:
    """Say what the work costs. One pool is named only if it is the cheapest for all the work that counts."""
    unweighted = set(analyses.ranking.left_out.get(Exclusion(), ()))
    works = [one for one in costs.works if one.work.label not in unweighted] or costs.works
    sentences = [*cost_text.overall(works), *(cost_text.conclusion(one, costs) for one in works[:MAX_COSTS])]
    if more := works[MAX_COSTS:]:
        sentences.append(f"{count(len(more), 'more cost')} can be found below.")
    return Answer(
        topic=Topic.PURCHASE,
        question="Which pool should we pay for?" if analyses.has_several_pools else "What does it cost?",
        sentence=sentences[0],
        support=sentences[1:],
        cautions=[
            *(note for one in works[:MAX_COSTS] for note in cost_text.notes(one, costs)),
            *cost_text.price_notes(costs),
        ],
    )


def _bars(ranking: Ranking) -> list[Bar]:
    """Return a bar for each of the first ranked pools, as long as the figure that ranks it."""
    if ranking.lead is None:
        return []
    rows, second = [row for row in ranking.rows if row.rank][:MAX_BARS], ranking.pools[1]
    # The second pool is the unit, so that the first bar has the figure of the conclusion.
    unit = second.score_per_dollar or second.score or 1
    ratios = [ranking.lead, *((row.score_per_dollar or row.score or 0) / unit for row in rows[1:])]
    bars = []
    for row, ratio in zip(rows, ratios, strict=True):
        text = f"{digits(ratio)}×"
        if row.price_per_hour:
            text += f" (costs {money(row.price_per_hour, ranking.options.currency)} an hour)"
        bars.append(Bar(buying_text.name(row, ranking.rows), ratio / max(ratios), text))
    return bars


def _acceptance(analyses: Analyses) -> Answer:
    """Say what to send back, with a point for each cause."""
    assessment = analyses.assessment
    by_cause: dict[tuple[Verdict, str], list[FindingGroup]] = defaultdict(list)
    for group in analyses.groups:
        by_cause[group.verdict, group.cause].append(group)
    points = [
        Point(VERDICT_MARKS[verdict], cause, _places(groups), _size_and_step(groups))
        for (verdict, cause), groups in by_cause.items()
    ]
    return Answer(
        topic=Topic.ACCEPTANCE,
        question="What should we send back?",
        sentence=verdict_summary.headline(assessment, analyses.groups, with_causes=False),
        points=points[:MAX_POINTS],
        more_points=len(points[MAX_POINTS:]),
        cautions=verdict_text.qualifications(assessment),
        basis=verdict_text.notes(assessment),
    )


def _places(groups: Sequence[FindingGroup]) -> str:
    """Say where one cause was found, as in "node02 (1 of 8 devices)"."""
    places = []
    for group in groups:
        name = group.link or group.host or group.pool or "the fleet"
        facts = [group.extent] if group.extent else []
        if len(group.devices) == 1 and group.devices[0].serial:
            facts.append(f"serial {group.devices[0].serial}")
        places.append(f"{name} ({', '.join(facts)})" if facts else name)
    return listed(places)


def _size_and_step(groups: Sequence[FindingGroup]) -> str:
    """Say how slow the slowest device of one cause is, and what to do if that is the same for all."""
    sentences = []
    if figure := groups[0].worst_figure:
        is_alone = sum(len(group.devices) for group in groups) == 1
        sentences.append(f"{'Its result' if is_alone else 'The slowest'}: {figure}.")
    step, *other_steps = {group.action for group in groups}
    if step and not other_steps:
        sentences.append(f"Next step{' for each' if len(groups) > 1 else ''}: {step}")
    return " ".join(sentences)


def _change(history: History) -> Answer:
    """Say what got worse, with a point for each device."""
    changed = [device for device in history_text.gravest_first(history) if device.trend.is_alarm]
    return Answer(
        topic=Topic.CHANGE,
        question="What is changing?",
        sentence=history_text.headline(history, with_causes=False),
        points=[_changed_device(device, history) for device in changed[:MAX_POINTS]],
        more_points=len(changed[MAX_POINTS:]),
        support=[history_text.tally(history)],
        basis=history_text.notes(history) or ["Each device was compared with its own earlier results."],
    )


def _changed_device(past: DeviceHistory, history: History) -> Point:
    host = past.device.host
    where = f"a device of {host}" if host else past.device.device_id
    # A wrong result may be of another night than the trend, and the message has its date.
    if past.night is not None and not history_text.has_wrong_result(past):
        where += f", since {history_text.date(history, past.night)}"
    title = history_text.problem(past).capitalize()
    return Point(TREND_MARKS[past.trend], title, where, history_text.message(past, history))

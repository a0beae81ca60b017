"""Puts the report together from its sections."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import timedelta
from typing import cast

from fleetmark.orchestrator import VERSION
from fleetmark.orchestrator.analysis.acceptance.fleet_results import DEFAULT_MAX_AGE
from fleetmark.orchestrator.analysis.compare import scaling
from fleetmark.orchestrator.analysis.compare.pool_result import PoolResult
from fleetmark.orchestrator.analysis.procurement.offers import Demand
from fleetmark.orchestrator.analysis.procurement.ranking import RankOptions
from fleetmark.orchestrator.analysis.record.record import Record
from fleetmark.orchestrator.inputs.criteria import Criterion
from fleetmark.orchestrator.model.flags import Flag
from fleetmark.orchestrator.model.status import Status
from fleetmark.orchestrator.report import console
from fleetmark.orchestrator.report.html import (
    burn_in_curves,
    cost_chart,
    finding_lists,
    fleet_map,
    heat_map,
    pair_matrix,
    price_chart,
    run_list,
    scaling_chart,
    seal,
    slowest_layers,
    spread_chart,
    summary,
    telemetry_curves,
    templates,
    timelines,
    unmeasured,
)
from fleetmark.orchestrator.report.html.analyses import Analyses, analyse
from fleetmark.orchestrator.report.html.large_tables import LargeTables
from fleetmark.orchestrator.report.html.summary import Topic
from fleetmark.orchestrator.report.terminal import rank_table, scaling_table, side_by_side
from fleetmark.orchestrator.report.wording import (
    caveat_text,
    cost_text,
    no_verdict,
    pool_text,
    ranking_text,
)
from fleetmark.orchestrator.store.reader import StoredRun

NAME = "report.html"
# Each list has a limit, so that the file stays small whatever the fleet.
MAX_LIST_ROWS = 300
MAX_POOL_RESULTS = 3000
MAX_NOTICES = 3
# The characters of a table that fit the page.
TABLE_WIDTH = 120


def save(run: StoredRun) -> None:
    """Write a run's report into its folder. The results are safe by now, so a failure only warns."""
    try:
        run.folder.write(NAME, render(Record.of([run]), RankOptions()))
    except Exception as error:
        console.warn(
            f"The run has no {NAME}; `fleetmark report` tries again. {type(error).__name__}: {error}"
        )


def render(
    record: Record,
    options: RankOptions,
    criteria: Sequence[Criterion] = (),
    baseline: str | None = None,
    reference: Record | None = None,
    demand: Demand | None = None,
    max_age: timedelta = DEFAULT_MAX_AGE,
) -> bytes:
    """Analyse a record of stored runs, and return the page."""
    runs = cast(list[StoredRun], record.runs)
    analyses = analyse(
        record,
        options,
        demand or Demand(),
        criteria=criteria,
        reference=reference,
        baseline=baseline,
        max_age=max_age,
    )
    doubt = no_verdict.reason(runs, [], lambda: analyses.assessment.has_findings)
    answers = summary.answers(analyses, doubt)
    tables = LargeTables(
        runs, [runs[number] for number in record.figures["run_number"].unique()] or runs[-1:]
    )
    losses = [loss for run in runs for loss in run.losses]
    notices = [*losses, *summary.notices(analyses)][:MAX_NOTICES]
    unexplained = [result for result in analyses.compared.rows if not _is_explained(result)]
    caveats = [*losses, *caveat_text.sentences(analyses.caveats), *pool_text.notes(unexplained)]
    all_cases = analyses.assessment.fleet.record
    gaps = unmeasured.summarise(all_cases)
    curves = scaling.curves(analyses.compared.rows)
    page = templates.load("report.html.jinja").render(
        version=VERSION,
        scope=run_list.scope(record.runs, analyses.assessment.fleet.devices.values()),
        notices=notices,
        answers=answers,
        not_measured=unmeasured.sentences(all_cases, gaps, analyses.caveats),
        **_map(analyses, answers[0].topic),
        **_purchase_sections(analyses),
        **_device_sections(analyses, tables),
        scalings=scaling_chart.sections(curves),
        scaling_notes=scaling_table.notes(curves),
        history=timelines.section(analyses.history) if analyses.history else None,
        unmeasured=gaps[:MAX_LIST_ROWS],
        caveats=[caveat for caveat in caveats if caveat not in notices][:MAX_LIST_ROWS],
        **_look_up_sections(analyses, tables, baseline),
        runs=run_list.lines(record.runs),
    )
    return seal.add(page.encode(errors="replace"))


def _is_explained(result: PoolResult) -> bool:
    """Say whether another part of the page has all that a result's message would add."""
    is_whole = result.devices == result.devices_planned
    return result.status == Status.UNSUPPORTED or (is_whole and set(result.warnings) == {Flag.HOST_BOUND})


def _map(analyses: Analyses, topic: Topic) -> dict[str, object]:
    """Map the trends if the report is about change, and otherwise the verdicts."""
    if topic == Topic.CHANGE and analyses.history:
        return {"map": fleet_map.of_trends(analyses.history, analyses.assessment), "maps_trends": True}
    return {"map": fleet_map.of_verdicts(analyses.assessment), "maps_trends": False}


def _purchase_sections(analyses: Analyses) -> dict[str, object]:
    ranking, costs = analyses.ranking, analyses.costs
    has_ranking = sum(bool(row.score or row.disqualified) for row in ranking.rows) > 1
    rank_notes = [*ranking_text.cases_not_counted(ranking), *ranking_text.price_sources(ranking)]
    cost_notes = cost_text.general_notes(costs) if costs else []
    return {
        "ranks": rank_table.grid(ranking) if has_ranking else None,
        "rank_headline": [*ranking_text.conclusion(ranking), *ranking_text.cautions(ranking)],
        "rank_notes": rank_notes,
        "scatter": price_chart.chart(ranking),
        "cost_sections": cost_chart.sections(costs) if costs else [],
        "cost_notes": [note for note in cost_notes if not (has_ranking and note in rank_notes)],
    }


def _device_sections(analyses: Analyses, tables: LargeTables) -> dict[str, object]:
    assessment, fleet = analyses.assessment, analyses.chosen_fleet
    return {
        "finding_lists": finding_lists.by_verdict(analyses.groups),
        "spreads": spread_chart.charts(fleet.judged),
        "matrices": pair_matrix.matrices(fleet.meshes),
        "gpu_matrices": pair_matrix.gpu_matrices(fleet.gpu_meshes),
        "burn_ins": burn_in_curves.panels(assessment, tables),
    }


def _look_up_sections(analyses: Analyses, tables: LargeTables, baseline: str | None) -> dict[str, object]:
    compared, fleet = analyses.compared, analyses.chosen_fleet
    shown = replace(compared, rows=compared.rows[:MAX_POOL_RESULTS])
    return {
        "heat_maps": heat_map.heat_maps(fleet),
        "cases": list(side_by_side.grids(shown, TABLE_WIDTH)),
        "more_results": len(compared.rows) - len(shown.rows),
        "layers": slowest_layers.profiles(analyses.record, tables, baseline),
        "telemetry": telemetry_curves.panels(fleet, tables),
    }

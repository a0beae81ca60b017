"""The work of `compare` and `layers`."""

from dataclasses import replace

from fleetmark.orchestrator.analysis.compare import caveats, comparison, published
from fleetmark.orchestrator.analysis.compare.layer_times import per_layer
from fleetmark.orchestrator.analysis.procurement.overview import overview
from fleetmark.orchestrator.analysis.record.record import Record
from fleetmark.orchestrator.model.errors import InputError
from fleetmark.orchestrator.report.result import Result
from fleetmark.orchestrator.report.terminal import layer_table, overview_table, side_by_side
from fleetmark.orchestrator.report.wording import caveat_text
from fleetmark.orchestrator.session.commands import options
from fleetmark.orchestrator.session.reading import read_record, stored_runs
from fleetmark.orchestrator.store import parts


def compare(asked: options.Compare, is_brief: bool = False) -> Result:
    """Compare the pools of some runs."""
    record = read_record(asked.runs, asked.case)
    return of_record(record, asked.baseline, asked.published, is_brief, with_hint=True)


def of_record(
    record: Record,
    baseline: str | None = None,
    with_published: bool = False,
    is_brief: bool = False,
    with_hint: bool = False,
) -> Result:
    """Compare the pools. The brief form ranks them, fits on a screen, and has no rows for programs."""
    compared = comparison.of_record(record, baseline) if is_brief else comparison.compare(record, baseline)
    shown, published_notes = published.beside(compared) if with_published else (compared, [])
    notes = [caveat_text.PUBLISHED_NOTES[note] for note in published_notes]
    found = caveats.of_comparison(compared, record)
    if is_brief:
        summary = replace(overview(compared, record), comparison=shown)
        # A footnote covers the first. The second bears on the ranking, and on intervals that are not shown.
        needless: tuple[type, ...] = (caveats.HostBoundCases,)
        if summary.ranking.lead is None:
            needless += (caveats.SingleHostPools,)
        notes += caveat_text.sentences(caveat for caveat in found if not isinstance(caveat, needless))
        result = overview_table.result(summary, notes, with_hint)
    else:
        result = side_by_side.result(shown, [*notes, *caveat_text.sentences(found)])
    return replace(result, exit_code=compared.has_findings)


def layers(asked: options.Layers) -> Result:
    """Give the time of each layer in each pool."""
    record = read_record(asked.runs, asked.case)
    stored = stored_runs(record)
    with_figures = [stored[number] for number in record.figures["run_number"].unique()] or stored[-1:]
    results = per_layer(
        record, parts.concatenate([run.read_table("layers") for run in with_figures]), asked.baseline
    )
    if not results:
        raise InputError(
            f"No {'such case' if asked.case else 'case'} was profiled. Run cnn_layers, resnet50, transformer "
            "or spconv_net, or give your own Benchmark `layers=model`."
        )
    return layer_table.result(results, caveat_text.sentences(caveats.of_runs(record)))

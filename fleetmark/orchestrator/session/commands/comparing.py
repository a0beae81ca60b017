"""The work of `compare`, `diff` and `layers`."""

from collections.abc import Sequence
from dataclasses import replace

from fleetmark.orchestrator.analysis.compare import caveats, comparison, published
from fleetmark.orchestrator.analysis.compare.layer_times import LayerResult, per_layer
from fleetmark.orchestrator.analysis.history import changes
from fleetmark.orchestrator.analysis.procurement.overview import Overview, overview
from fleetmark.orchestrator.model.errors import InputError
from fleetmark.orchestrator.report.wording import caveat_text
from fleetmark.orchestrator.session.reading import read_record, stored_runs
from fleetmark.orchestrator.store import parts
from fleetmark.orchestrator.store.reader import Where, read_run
from fleetmark.orchestrator.store.run_locations import only_run


def compare(
    runs: Sequence[Where], baseline: str | None, cases: Sequence[str], with_published: bool
) -> tuple[comparison.Comparison, list[str], bool]:
    """Compare the pools. Returns the comparison, its notes, and whether anything failed or is missing."""
    record = read_record(runs, cases)
    compared = comparison.compare(record, baseline)
    shown, published_notes = published.beside(compared) if with_published else (compared, [])
    notes = [caveat_text.PUBLISHED_NOTES[note] for note in published_notes]
    notes += caveat_text.sentences(caveats.of_comparison(compared, record))
    return shown, notes, compared.has_findings


def summarise(
    runs: Sequence[Where], baseline: str | None, cases: Sequence[str], with_published: bool
) -> tuple[Overview, list[str], bool]:
    """Compare and rank the pools. Returns the same as `compare`, for the short form of its table."""
    record = read_record(runs, cases)
    compared = comparison.of_record(record, baseline)
    shown, published_notes = published.beside(compared) if with_published else (compared, [])
    found = overview(compared, record)
    # A footnote covers the first. The second bears on the ranking, and on intervals that are not shown.
    needless: tuple[type, ...] = (caveats.HostBoundCases,)
    if found.ranking.lead is None:
        needless += (caveats.SingleHostPools,)
    notes = [caveat_text.PUBLISHED_NOTES[note] for note in published_notes]
    notes += caveat_text.sentences(
        caveat for caveat in caveats.of_comparison(compared, record) if not isinstance(caveat, needless)
    )
    return replace(found, comparison=shown), notes, compared.has_findings


def diff(old: Where, new: Where, cases: Sequence[str]) -> changes.Changes:
    """Find what changed between two runs."""
    # The two runs are apart already, and their pools must keep their names to be paired.
    old_run, new_run = (read_run(only_run(run, "diff")) for run in (old, new))
    return changes.diff(old_run, new_run, cases)


def layers(
    runs: Sequence[Where], baseline: str | None, cases: Sequence[str]
) -> tuple[list[LayerResult], list[str]]:
    """Return the time of each layer in each pool, and the caveats."""
    record = read_record(runs, cases)
    stored = stored_runs(record)
    with_figures = [stored[number] for number in record.figures["run_number"].unique()] or stored[-1:]
    results = per_layer(
        record, parts.concatenate([run.read_table("layers") for run in with_figures]), baseline
    )
    if not results:
        raise InputError(
            f"No {'such case' if cases else 'case'} was profiled. Run cnn_layers, resnet50, transformer "
            "or spconv_net, or give your own Benchmark `layers=model`."
        )
    return results, caveat_text.sentences(caveats.of_runs(record))

"""The work of `compare`, `diff` and `layers`."""

from collections.abc import Sequence
from dataclasses import replace

from fleetmark.orchestrator.analysis.compare import caveats, comparison, published
from fleetmark.orchestrator.analysis.compare.layer_times import LayerResult, per_layer
from fleetmark.orchestrator.analysis.evidence.counting import Evidence
from fleetmark.orchestrator.analysis.history import changes
from fleetmark.orchestrator.analysis.procurement.overview import Overview, overview
from fleetmark.orchestrator.model.errors import InputError
from fleetmark.orchestrator.report.wording import caveat_text
from fleetmark.orchestrator.store import parts
from fleetmark.orchestrator.store.reader import Where, read_run, read_runs
from fleetmark.orchestrator.store.run_locations import only_run


def compare(
    runs: Sequence[Where], baseline: str | None, cases: Sequence[str], with_published: bool
) -> tuple[comparison.Comparison, list[str], bool]:
    """Compare the pools. Returns the comparison, its notes, and whether anything failed or is missing."""
    stored_runs, measurements = read_runs(runs)
    compared = comparison.compare(measurements, baseline, cases, stored_runs)
    shown, published_notes = published.beside(compared) if with_published else (compared, [])
    notes = [caveat_text.PUBLISHED_NOTES[note] for note in published_notes]
    notes += caveat_text.sentences(caveats.of_comparison(compared, stored_runs))
    return shown, notes, compared.has_findings


def summarise(
    runs: Sequence[Where], baseline: str | None, cases: Sequence[str], with_published: bool
) -> tuple[Overview, list[str], bool]:
    """Compare and rank the pools. Returns the same as `compare`, for the short form of its table."""
    stored_runs, measurements = read_runs(runs)
    evidence = Evidence.of(measurements, stored_runs, cases)
    compared = comparison.of_evidence(evidence, baseline)
    shown, published_notes = published.beside(compared) if with_published else (compared, [])
    found = overview(compared, evidence)
    # A footnote covers the first. The second bears on the ranking, and on intervals that are not shown.
    needless: tuple[type, ...] = (caveats.HostBoundCases,)
    if found.ranking.lead is None:
        needless += (caveats.SingleHostPools,)
    notes = [caveat_text.PUBLISHED_NOTES[note] for note in published_notes]
    notes += caveat_text.sentences(
        caveat for caveat in caveats.of_comparison(compared, stored_runs) if not isinstance(caveat, needless)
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
    stored_runs, measurements = read_runs(runs)
    timings = parts.concatenate([run.read_table("layers") for run in stored_runs])
    results = per_layer(Evidence.of(measurements, stored_runs, cases), timings, baseline)
    if not results:
        raise InputError(
            f"No {'such case' if cases else 'case'} was profiled. Run cnn_layers, resnet50, transformer "
            "or spconv_net, or give your own Benchmark `layers=model`."
        )
    return results, caveat_text.sentences(caveats.of_runs(stored_runs))

"""Shows what `check` found: the conclusion, then each problem with its devices, and the notes."""

from collections.abc import Sequence

from fleetmark.orchestrator.analysis.acceptance.assessment import Assessment
from fleetmark.orchestrator.analysis.acceptance.findings import Verdict
from fleetmark.orchestrator.report import console, data_rows
from fleetmark.orchestrator.report.console import say
from fleetmark.orchestrator.report.exporters import (
    MAX_LINES_IN_VIEW,
    Format,
    VerdictFormat,
    junit,
    print_conclusion,
    print_grid,
    print_notes,
    print_rows,
    prometheus,
)
from fleetmark.orchestrator.report.exporters.host_list import failing_hosts, passing_hosts
from fleetmark.orchestrator.report.exporters.verdict_export import VerdictExport, has_failed
from fleetmark.orchestrator.report.finding_groups import gravest_first, groups_of
from fleetmark.orchestrator.report.grid import Cell, Grid
from fleetmark.orchestrator.report.terminal.verdict_blocks import INDENT, Block, blocks_of
from fleetmark.orchestrator.report.wording import verdict_summary, verdict_text

LABELS = {
    Verdict.FAIL: ("FAIL", "bold red"),
    Verdict.NOT_MEASURED: ("NOT MEASURED", "bold yellow"),
    Verdict.WARN: ("WARN", "yellow"),
}
VERDICT_EXPORTERS = {
    VerdictFormat.prometheus: prometheus.write_verdicts,
    VerdictFormat.junit: junit.write_verdicts,
}


def print_verdicts(
    assessment: Assessment,
    only_rejects: bool,
    caveats: Sequence[str],
    form: VerdictFormat,
    fails_on_warning: bool,
    details: bool = False,
) -> None:
    """Print what `check` prints, in any of its formats."""
    if form not in VERDICT_EXPORTERS:
        print_assessment(assessment, only_rejects, caveats, Format(form.value), details, fails_on_warning)
        return
    export = VerdictExport(
        rows=[verdict_text.describe(judgement) for judgement in assessment.judgements],
        only_rejects=only_rejects,
        fails_on_warning=fails_on_warning,
        has_failed=has_failed(assessment, fails_on_warning),
        measured_at=max(filter(None, (run.measured_at for run in assessment.fleet.runs)), default=None),
    )
    VERDICT_EXPORTERS[form](export)
    _say_notes(assessment, caveats)


def print_hosts(
    assessment: Assessment, caveats: Sequence[str], fails_on_warning: bool, passing: bool
) -> None:
    """Print the failing hosts, or the passing ones, and nothing else, on stdout."""
    hosts, notes = (passing_hosts if passing else failing_hosts)(assessment, fails_on_warning)
    for host in hosts:
        print(host)
    _say_notes(assessment, [*caveats, *notes])


def _say_notes(assessment: Assessment, caveats: Sequence[str]) -> None:
    """Print the conclusion and the notes on stderr. An empty reject list does not mean that all passed."""
    conclusion, *notes = sentences(assessment, caveats)
    say(conclusion, "bold")
    for note in notes:
        say(note)


def sentences(assessment: Assessment, caveats: Sequence[str]) -> list[str]:
    """Return the conclusion and the notes that go with rows for programs."""
    notes = [verdict_text.tally(assessment), *verdict_text.notes(assessment), *caveats]
    return [verdict_summary.headline(assessment, groups_of(assessment)), *dict.fromkeys(notes)]


def print_assessment(
    assessment: Assessment,
    only_rejects: bool,
    caveats: Sequence[str],
    form: Format,
    details: bool = False,
    fails_on_warning: bool = False,
) -> None:
    """Print the verdicts in a format that all commands have. CSV and JSON have the devices that pass, too."""
    if not form.is_for_people:
        print_rows(data_rows.verdict_rows(assessment, only_rejects), data_rows.VERDICT_COLUMNS, form)
        _say_notes(assessment, caveats)
        return
    groups = groups_of(assessment)
    headline = verdict_summary.headline(assessment, groups)
    if fails_on_warning and groups and not assessment.has_findings:
        headline += " With `--fail-on warn`, a warning fails the check."
    print_conclusion(headline, form)
    if groups and assessment.counts.total() > 1:
        print_notes([verdict_text.tally(assessment)], form)
    elif not groups:  # the headline has counted the devices
        print_notes(verdict_text.qualifications(assessment), form)

    shown = [Verdict.FAIL] if only_rejects else list(Verdict)
    if details:
        judgements = [judgement for judgement in gravest_first(assessment) if judgement.verdict in shown]
        body = [_cells(verdict_text.describe(judgement)) for judgement in judgements]
        length = _print_table(Grid([["device"], ["verdict"], ["basis"], ["findings"]], body), form)
    else:
        length = _print_blocks(list(blocks_of([group for group in groups if group.verdict in shown])), form)
    print_notes(dict.fromkeys([*verdict_text.notes(assessment), *caveats]), form)
    if form == Format.table and length > MAX_LINES_IN_VIEW:
        print_conclusion(headline, form)


def _print_blocks(blocks: Sequence[Block], form: Format) -> int:
    """Print the blocks, as a table in Markdown. Return the number of lines, before any wrapping."""
    if form != Format.table:
        body: list[list[Cell]] = [[[block.verdict], [block.title], block.lines] for block in blocks]
        return _print_table(Grid([["verdict"], ["problem"], ["findings"]], body), form)
    out = console.stdout()
    for block in blocks:
        label, style = LABELS[block.verdict]
        out.print()
        console.print_sentence(out, f"{label}  {block.title}", style, indent=INDENT)
        for line in block.lines:
            console.print_sentence(out, INDENT + line, indent=INDENT)
    if blocks:
        out.print()
    return sum(len(block.lines) + 2 for block in blocks)


def _print_table(grid: Grid, form: Format) -> int:
    """Print a table if it has rows. Return the number of lines, before any wrapping."""
    if grid.body:
        if form == Format.markdown:
            print()  # or the table would be part of the list before it
        print_grid(grid, form)
    return sum(max(map(len, row)) + 1 for row in grid.body)


def _cells(row: verdict_text.VerdictRow) -> list[Cell]:
    names = [name for name in (row.device_id, row.pool, row.host) if name]
    findings = [*row.findings, f"Re-test: {row.retest}"] if row.retest else row.findings
    return [
        [*names, *verdict_text.labels(row.serial, row.pci_address, row.measured_at)],
        [row.verdict],
        [row.basis],
        findings,
    ]

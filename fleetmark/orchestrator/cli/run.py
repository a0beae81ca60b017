"""`fleetmark run`."""

import contextlib
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated

import typer

from fleetmark.orchestrator.cli.compare import show
from fleetmark.orchestrator.cli.flag_builder import takes_run_options
from fleetmark.orchestrator.cli.options import FormatOption
from fleetmark.orchestrator.model.options import RunOptions
from fleetmark.orchestrator.report.console import say
from fleetmark.orchestrator.report.exporters import Format

if TYPE_CHECKING:
    from fleetmark.orchestrator.store.folder import Folder


@takes_run_options()
def run(
    options: RunOptions,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Print the plan and measure nothing.")] = False,
    form: FormatOption = Format.table,
) -> None:
    """Benchmark every device, and save the results in a run folder.

    It ends with the comparison of the pools, the verdict on the devices, and the command to run next.
    """
    from fleetmark.orchestrator.report.terminal.plan import print_plan
    from fleetmark.orchestrator.session.run import Session

    if dry_run:
        # It does not wait for expected GPUs, since waiting makes an autoscaler rent them.
        plan = Session(replace(options, selection=replace(options.selection, expect_timeout=0))).dry_run()
        print_plan(replace(plan.fleet, devices=plan.devices_in_use), plan.cases, form)
        return
    session = Session(options)
    session.run()
    say(saved_message(session.folder))
    say("")
    raise typer.Exit(show_ending(session.folder, form))


def saved_message(folder: "Folder") -> str:
    """Say where the run is, and name its report if that could be written."""
    from fleetmark.orchestrator.report.html import page

    with contextlib.suppress(OSError):
        if folder.has(page.NAME):
            return f"Saved in {folder}, with a {page.NAME}."
    return f"Saved in {folder}."


def show_ending(folder: "Folder", form: Format) -> int:
    """Print a run's comparison, its verdict and the next command, and return the exit code.

    A preflight run has its verdicts in full instead of a comparison.
    """
    from fleetmark.orchestrator.analysis.compare import caveats
    from fleetmark.orchestrator.report.terminal.verdict_table import print_assessment
    from fleetmark.orchestrator.report.wording import caveat_text, run_ending
    from fleetmark.orchestrator.session import ending
    from fleetmark.orchestrator.store import reader

    run = reader.read_run(folder)
    checked = ending.verdicts(run)
    exit_code = ending.exit_code(run, checked)
    if ending.has_verdicts(run.manifest):
        print_assessment(checked, False, caveat_text.sentences(caveats.of_runs(checked.fleet.record)), form)
        say(run_ending.next_step_after_preflight(checked, str(folder)))
    else:
        show([folder], form=form)
        say(run_ending.verdict(checked), "bold")
        say(run_ending.next_step(checked, str(folder)))
    return exit_code

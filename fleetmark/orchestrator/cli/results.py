"""The commands that read results, or import them. None of them loads Ray or torch."""

from typing import Annotated

import typer

from fleetmark.orchestrator.cli.flag_builder import FormatOption, takes
from fleetmark.orchestrator.model.errors import InputError
from fleetmark.orchestrator.report.exporters import Format, VerdictFormat
from fleetmark.orchestrator.session.commands import options


@takes(options.Compare)
def compare(
    asked: options.Compare,
    details: Annotated[
        bool, typer.Option("--details", help="Show every figure: intervals, worst device, energy, latency.")
    ] = False,
    form: FormatOption = Format.table,
) -> int:
    """Show the speed of each pool, and say which is the fastest."""
    from fleetmark.orchestrator.session.commands import comparing

    return comparing.compare(asked, is_brief=form.is_for_people and not details).show(form)


@takes(options.Layers)
def layers(asked: options.Layers, form: FormatOption = Format.table) -> int:
    """Show the time of each layer, with the pools side by side."""
    from fleetmark.orchestrator.session.commands import comparing

    return comparing.layers(asked).show(form)


@takes(options.Rank)
def rank(asked: options.Rank, form: FormatOption = Format.table) -> int:
    """Say which pool does the most work for the money.

    Without --prices, it ranks the pools by speed.
    """
    from fleetmark.orchestrator.session.commands import buying

    return buying.rank(asked).show(form)


@takes(options.Cost)
def cost(asked: options.Cost, form: FormatOption = Format.table) -> int:
    """Say what a million tokens or images cost on each pool."""
    from fleetmark.orchestrator.session.commands import buying

    return buying.cost(asked).show(form)


@takes(options.Check)
def check(
    asked: options.Check,
    hosts: Annotated[
        bool, typer.Option("--hosts", help="Print only the hosts with a failed, lost or missing GPU.")
    ] = False,
    passing_hosts: Annotated[
        bool, typer.Option("--passing-hosts", help="Print only the hosts that can return to service.")
    ] = False,
    details: Annotated[
        bool, typer.Option("--details", help="Give each device a row of its own, with all its findings.")
    ] = False,
    form: Annotated[VerdictFormat, typer.Option("--format", help="The output format.")] = VerdictFormat.table,
) -> int:
    """Say which devices to send back, and why.

    A RUN may also be a file that --evidence wrote.
    """
    from fleetmark.orchestrator.report.terminal import verdict_table
    from fleetmark.orchestrator.session.commands import checking

    if passing_hosts and (hosts or asked.rejects):
        raise InputError(f"Give either --passing-hosts or {'--hosts' if hosts else '--rejects'}, not both.")
    listing = "--hosts" if hosts else "--passing-hosts" if passing_hosts else None
    if listing and (details or form != VerdictFormat.table):
        other = "--details" if details else f"--format {form.value}"
        raise InputError(f"{listing} prints plain names, so it can't be combined with {other}.")
    if hosts and asked.rejects and asked.fail_on == "warn":
        raise InputError(
            "With --hosts, --rejects would leave out the hosts that --fail-on warn adds. Give one."
        )
    checked = checking.check(asked)
    assessment, caveats, fails_on_warning = checked.assessment, checked.caveats, checked.fails_on_warning
    if listing:
        verdict_table.print_hosts(assessment, caveats, fails_on_warning, passing_hosts)
    else:
        verdict_table.print_verdicts(assessment, asked.rejects, caveats, form, fails_on_warning, details)
    return checked.has_failed


@takes(options.Diff)
def diff(asked: options.Diff, form: FormatOption = Format.table) -> int:
    """Say what got slower, faster or went missing between two runs."""
    from fleetmark.orchestrator.session.commands import over_time

    return over_time.diff(asked).show(form)


@takes(options.History)
def history(asked: options.History, form: FormatOption = Format.table) -> int:
    """Say which devices are getting worse over many runs.

    It finds slow declines, sudden drops, growing error counters, and devices that have disappeared.
    """
    from fleetmark.orchestrator.session.commands import over_time

    return over_time.history(asked).show(form)


@takes(options.Report)
def report(asked: options.Report) -> int:
    """Write one HTML page with the conclusion and its evidence."""
    from fleetmark.orchestrator.session.commands import reporting

    reporting.write_report(asked)
    return 0


@takes(options.Import)
def import_results(asked: options.Import) -> int:
    """Turn another tool's results into a run folder."""
    from fleetmark.orchestrator.session import importing

    importing.import_file(asked)
    return 0

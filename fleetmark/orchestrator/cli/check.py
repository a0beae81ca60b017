"""The `check` command."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from fleetmark.orchestrator.cli import buyer_options, options
from fleetmark.orchestrator.model.errors import InputError
from fleetmark.orchestrator.report.exporters import VerdictFormat


def check(
    runs: options.RunsArgument,
    criteria: buyer_options.Criteria = None,
    reference: buyer_options.Reference = None,
    pool: buyer_options.Pools = None,
    rejects: Annotated[bool, typer.Option("--rejects", help="List only the devices that fail.")] = False,
    max_age: buyer_options.MaxAge = None,
    hosts: Annotated[
        bool, typer.Option("--hosts", help="Print only the hosts with a failed, lost or missing GPU.")
    ] = False,
    passing_hosts: Annotated[
        bool, typer.Option("--passing-hosts", help="Print only the hosts that can return to service.")
    ] = False,
    details: Annotated[
        bool, typer.Option("--details", help="Give each device a row of its own, with all its findings.")
    ] = False,
    fail_on: Annotated[
        Literal["fail", "warn"],
        typer.Option(
            "--fail-on", help="With warn, a warning fails too: in the exit code, --hosts and JUnit."
        ),
    ] = "fail",
    evidence: Annotated[
        Path | None,
        typer.Option(
            "--evidence", metavar="FILE.zip", help="Pack the evidence for a claim against the vendor."
        ),
    ] = None,
    form: Annotated[VerdictFormat, typer.Option("--format", help="The output format.")] = VerdictFormat.table,
) -> None:
    """Say which devices to send back, and why.

    A RUN may also be a file that --evidence wrote.
    """
    from fleetmark.orchestrator.report.terminal import verdict_table
    from fleetmark.orchestrator.session.commands import checking

    if passing_hosts and (hosts or rejects):
        raise InputError(f"Give either --passing-hosts or {'--hosts' if hosts else '--rejects'}, not both.")
    listing = "--hosts" if hosts else "--passing-hosts" if passing_hosts else None
    if listing and (details or form != VerdictFormat.table):
        other = "--details" if details else f"--format {form.value}"
        raise InputError(f"{listing} prints plain names, so it can't be combined with {other}.")
    if hosts and rejects and fail_on == "warn":
        raise InputError(
            "With --hosts, --rejects would leave out the hosts that --fail-on warn adds. Give one."
        )
    checked = checking.check(
        runs,
        criteria=criteria,
        reference=reference or (),
        pools=pool or (),
        fail_on=fail_on,
        evidence=evidence,
        max_age=max_age,
    )
    if listing:
        verdict_table.print_hosts(
            checked.assessment, checked.caveats, checked.fails_on_warning, passing_hosts
        )
    else:
        verdict_table.print_verdicts(
            checked.assessment, rejects, checked.caveats, form, checked.fails_on_warning, details
        )
    raise typer.Exit(int(checked.has_failed))

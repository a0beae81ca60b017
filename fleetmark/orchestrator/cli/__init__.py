"""The command line. Each command imports its machinery when it runs, so that `--help` is quick."""

import io
import sys
from typing import Annotated, NoReturn

import typer

from fleetmark.orchestrator import VERSION
from fleetmark.orchestrator.cli import compare, devices, layers, run, workloads
from fleetmark.orchestrator.errors import FleetmarkError, Interrupted
from fleetmark.orchestrator.report.console import say

app = typer.Typer(
    add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None
)
for command in (run.run, devices.devices, workloads.workloads, compare.compare, layers.layers):
    app.command()(command)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"fleetmark {VERSION}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Benchmark every GPU of a Ray cluster and compare the pools."""


def main() -> NoReturn:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # a job log may be ASCII
    try:
        app(prog_name="fleetmark")
    except (FleetmarkError, Interrupted) as error:
        say(f"Error: {error}" if isinstance(error, FleetmarkError) else str(error), "red")
        sys.exit(error.exit_code)
    sys.exit(0)

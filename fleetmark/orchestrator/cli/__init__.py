"""The command line. Each command imports its machinery when it runs, so that `--help` is quick."""

import io
import sys
from typing import Annotated, NoReturn

import typer

from fleetmark.orchestrator import VERSION
from fleetmark.orchestrator.cli import help_text, results, run
from fleetmark.orchestrator.report.console import exit_on_error, warn
from fleetmark.orchestrator.store import warning

app = typer.Typer(
    add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None
)
for name, command in {
    "run": run.run,
    "submit": run.submit,
    "devices": run.devices,
    "selftest": run.selftest,
    "workloads": run.workloads,
    "compare": results.compare,
    "layers": results.layers,
    "rank": results.rank,
    "cost": results.cost,
    "check": results.check,
    "diff": results.diff,
    "history": results.history,
    "report": results.report,
    "import": results.import_results,
}.items():
    app.command(name, epilog=help_text.epilog(name))(command)


def _show_version(was_given: bool) -> None:
    if was_given:
        print(f"fleetmark {VERSION}")
        raise typer.Exit


@app.callback(epilog=help_text.main_epilog())
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Benchmark every GPU of a Ray cluster and compare the pools."""


def main() -> NoReturn:
    """Run the command in `sys.argv`, and exit with its code."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # a job log may be ASCII
    with exit_on_error(), warning.shown_by(warn):
        app(prog_name="fleetmark")
    sys.exit(0)

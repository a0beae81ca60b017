from typing import Annotated

import typer

from fleetmark.orchestrator.cli.options import FormatOption
from fleetmark.orchestrator.report.tables import Format


def compare(
    runs: Annotated[list[str], typer.Argument(metavar="RUN...", help="Run folders.")],
    baseline: Annotated[
        str | None, typer.Option(metavar="POOL", help="The pool that speed-ups are measured against.")
    ] = None,
    case: Annotated[
        list[str] | None, typer.Option(metavar="GLOB", help="Only these cases or workloads. Repeatable.")
    ] = None,
    form: FormatOption = Format.table,
) -> None:
    """Set the pools of one or more runs side by side."""
    from fleetmark.orchestrator.analysis import caveats, comparison
    from fleetmark.orchestrator.report.side_by_side import print_comparison
    from fleetmark.orchestrator.store.reader import read_runs

    read, measurements = read_runs(runs)
    compared = comparison.compare(measurements, baseline, case or ())
    print_comparison(compared, caveats.caveats(compared, read), form)
    raise typer.Exit(int(compared.has_findings))

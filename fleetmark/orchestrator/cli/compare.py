from collections.abc import Sequence
from typing import TYPE_CHECKING

import typer

from fleetmark.orchestrator.cli.options import BaselineOption, CaseOption, FormatOption, RunsArgument
from fleetmark.orchestrator.report.tables import Format

if TYPE_CHECKING:
    from fleetmark.orchestrator.store.reader import Where


def compare(
    runs: RunsArgument,
    baseline: BaselineOption = None,
    case: CaseOption = None,
    form: FormatOption = Format.table,
) -> None:
    """Set the pools of one or more runs side by side."""
    raise typer.Exit(show(runs, baseline, case or (), form))


def show(
    runs: "Sequence[Where]",
    baseline: str | None = None,
    cases: Sequence[str] = (),
    form: Format = Format.table,
) -> int:
    """Returns the exit code."""
    from fleetmark.orchestrator.analysis import caveats, comparison
    from fleetmark.orchestrator.report.side_by_side import print_comparison
    from fleetmark.orchestrator.store.reader import read_runs

    read, measurements = read_runs(runs)
    compared = comparison.compare(measurements, baseline, cases)
    print_comparison(compared, caveats.caveats(compared, read), form)
    return int(compared.has_findings or any(run.shortfall for run in read))

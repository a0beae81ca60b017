import typer

from fleetmark.orchestrator.cli.options import BaselineOption, CaseOption, FormatOption, RunsArgument
from fleetmark.orchestrator.report.tables import Format


def compare(
    runs: RunsArgument,
    baseline: BaselineOption = None,
    case: CaseOption = None,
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

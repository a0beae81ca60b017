"""`fleetmark selftest`."""

from typing import Annotated

import typer

from fleetmark.orchestrator.cli.flag_builder import takes_run_options
from fleetmark.orchestrator.cli.options import FormatOption
from fleetmark.orchestrator.model.options import RunOptions
from fleetmark.orchestrator.report.exporters import Format, print_conclusion, print_rows
from fleetmark.orchestrator.report.terminal import device_table


@takes_run_options(only=("address", "device", "pools", "hosts", "device_ids", "max_per_pool"))
def selftest(
    options: RunOptions,
    output: Annotated[
        str | None, typer.Option(metavar="FOLDER", help="Save the evidence in this new folder or URI.")
    ] = None,
    form: FormatOption = Format.table,
) -> None:
    """Test that Fleetmark measures correctly on these devices."""
    from fleetmark.orchestrator.session.commands import cluster_work

    def show(rows: list[cluster_work.Row]) -> None:
        if form.is_for_people:
            device_table.print_selftest(rows, form)
        else:
            print_rows(rows, cluster_work.SELFTEST_COLUMNS, form)
        print_conclusion(device_table.selftest_conclusion(rows), form)

    rows = cluster_work.selftest(options, output, show)
    verdicts = {row["verdict"] for row in rows}
    raise typer.Exit(int("fail" in verdicts or "pass" not in verdicts))

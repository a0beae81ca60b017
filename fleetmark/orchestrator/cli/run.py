import enum
from typing import Annotated

import typer

from fleetmark.orchestrator.cli.compare import compare
from fleetmark.orchestrator.cli.options import AddressOption, DeviceKind, DeviceOption, FormatOption
from fleetmark.orchestrator.report.console import say
from fleetmark.orchestrator.report.tables import Format


class OnBusy(str, enum.Enum):
    wait = "wait"
    skip = "skip"
    run = "run"


def run(
    sweep: Annotated[
        str | None,
        typer.Argument(help="A YAML file, or a suite: quick (default), standard, reference, spconv."),
    ] = None,
    workload: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME[:KEY=VALUE,...]", help="A workload or .py file to run instead. Repeatable."
        ),
    ] = None,
    overrides: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="Set a parameter or a limit everywhere. Repeatable."),
    ] = None,
    address: AddressOption = None,
    output: Annotated[
        str | None, typer.Option(metavar="RUN", help="The run folder. Default: results/<time>-<id>.")
    ] = None,
    device: DeviceOption = DeviceKind.auto,
    on_busy: Annotated[
        OnBusy | None,
        typer.Option(help="What to do with a busy device. Default: wait a minute for a GPU, run on a CPU."),
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Print the plan and measure nothing.")] = False,
    form: FormatOption = Format.table,
) -> None:
    """Run a sweep on every device, and print the comparison."""
    from fleetmark.orchestrator.fleet.session import Request, Session
    from fleetmark.orchestrator.report.plan import print_plan

    session = Session(
        Request(
            sweep=sweep,
            workloads=workload or (),
            overrides=overrides or (),
            address=address,
            output=output,
            device=device.value,
            on_busy=on_busy.value if on_busy else None,
        )
    )
    if dry_run:
        print_plan(*session.plan(), form)
        return
    session.run()
    say(f"Saved in {session.folder}")
    compare([str(session.folder)], form=form)

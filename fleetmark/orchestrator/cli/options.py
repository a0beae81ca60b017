"""Options that several commands share."""

import enum
from typing import Annotated

import typer

from fleetmark.orchestrator.report.tables import Format


class DeviceKind(str, enum.Enum):
    auto = "auto"
    gpu = "gpu"
    cpu = "cpu"


RunsArgument = Annotated[list[str], typer.Argument(metavar="RUN...", help="Run folders.")]
BaselineOption = Annotated[
    str | None,
    typer.Option("--baseline", metavar="POOL", help="The pool that speed-ups are measured against."),
]
CaseOption = Annotated[
    list[str] | None,
    typer.Option("--case", metavar="GLOB", help="Only these cases or workloads. Repeatable."),
]
FormatOption = Annotated[Format, typer.Option("--format", help="How to print the rows.")]
AddressOption = Annotated[
    str | None,
    typer.Option(
        "--address",
        metavar="HOST:PORT",
        help="Join this Ray cluster, or 'auto' for this machine's. Default: RAY_ADDRESS, or a private Ray.",
    ),
]
DeviceOption = Annotated[
    DeviceKind,
    typer.Option("--device", help="auto takes the GPUs, or the CPUs where there is no NVIDIA GPU."),
]

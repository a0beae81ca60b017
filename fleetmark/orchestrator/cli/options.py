"""Options that several commands share."""

import enum
from typing import Annotated

import typer

from fleetmark.orchestrator.report.tables import Format


class DeviceKind(str, enum.Enum):
    auto = "auto"
    gpu = "gpu"
    cpu = "cpu"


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

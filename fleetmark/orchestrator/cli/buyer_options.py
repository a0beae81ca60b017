"""The options that `rank`, `cost`, `check` and `report` share, such as prices and criteria."""

from pathlib import Path
from typing import Annotated

import typer

PRICES_OPTION = typer.Option(
    "--prices", metavar="FILE", help="Quotes as CSV or .xlsx, or a SkyPilot catalogue."
)
Prices = Annotated[Path | None, PRICES_OPTION]
Weights = Annotated[
    Path | None, typer.Option("--weights", metavar="FILE", help="The weight of each workload or case.")
]
Criteria = Annotated[
    Path | None, typer.Option("--criteria", metavar="FILE", help="Contract terms that the devices must meet.")
]
Reference = Annotated[
    list[str] | None,
    typer.Option(
        "--reference", metavar="RUN", help="An earlier good run that the devices must match. Repeatable."
    ),
]
Spot = Annotated[bool, typer.Option("--spot", help="Take a catalogue's spot prices.")]
Region = Annotated[
    str | None, typer.Option("--region", metavar="NAME", help="Take a catalogue's prices of this region.")
]
Electricity = Annotated[
    float,
    typer.Option("--electricity", metavar="PRICE", help="The price of a kWh, for pools that are bought."),
]
EquivalentTo = Annotated[
    int,
    typer.Option(
        "--equivalent-to", metavar="N", min=1, help="Say how many devices do the work of N of the baseline's."
    ),
]
Pools = Annotated[
    list[str] | None, typer.Option("--pool", metavar="NAME", help="Only these pools. Repeatable.")
]
WithImported = Annotated[
    bool, typer.Option("--with-imported", help="Rank imported figures beside measured ones of the same case.")
]
Limits = Annotated[
    list[str] | None,
    typer.Option(
        "--limit",
        metavar="METRIC=MAX",
        help="Cost only the cases within this limit, such as ttft_p99_s=0.5. Repeatable.",
    ),
]
Demand = Annotated[
    float | None,
    typer.Option(
        "--demand",
        metavar="ITEMS_PER_SECOND",
        help="Work out the devices and the monthly bill for this load.",
    ),
]
MaxAge = Annotated[
    str | None,
    typer.Option(
        "--max-age",
        metavar="TIME",
        help="How long a device that can't be measured passes on its old figure. Default: 7d.",
    ),
]

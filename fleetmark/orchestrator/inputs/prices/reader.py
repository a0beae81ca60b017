"""Reads a prices file of either kind."""

from pathlib import Path

from fleetmark.orchestrator.inputs.prices import catalogue, quotes
from fleetmark.orchestrator.inputs.prices.price import Price
from fleetmark.orchestrator.inputs.sheets.layout import Layout
from fleetmark.orchestrator.inputs.sheets.sheet import (
    Warn,
    ignore,
    read_sheet,
    refuse_more_rows,
    warn_of_unused,
)
from fleetmark.orchestrator.model.errors import InputError

LAYOUT = Layout(
    headers=[*(("pool", column) for column in quotes.PRICE_COLUMNS), catalogue.HEADER],
    numeric=(*quotes.NUMERIC_COLUMNS, "price", "spotprice"),
    key=quotes.column_key,
)


def read_prices(
    path: Path, spot: bool = False, region: str | None = None, warn: Warn = ignore
) -> list[Price]:
    """Read the prices. `spot` and `region` choose among the offers of a SkyPilot catalogue."""
    table = read_sheet(path, LAYOUT, warn, catalogue.MAX_ROWS)
    if set(catalogue.HEADER) <= set(table.cells.column_names):
        warn_of_unused(table, path, catalogue.COLUMNS, warn)
        return catalogue.cheapest_offers(table, "spotprice" if spot else "price", region)
    if spot or region:
        raise InputError(f"--spot and --region are for a SkyPilot catalogue, and {path} is not one.")
    refuse_more_rows(table, path)
    advice = "Each price is taken to be for one GPU, unless a column `gpus` says for how many."
    warn_of_unused(table, path, quotes.COLUMNS, warn, "" if quotes.has_count(table) else advice)
    return quotes.read(table, warn)

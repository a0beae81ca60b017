"""Reads a prices file of either kind."""

from pathlib import Path

from fleetmark.orchestrator.inputs.prices import catalogue, columns, quotes
from fleetmark.orchestrator.inputs.prices.price import Price
from fleetmark.orchestrator.inputs.sheets.layout import Layout
from fleetmark.orchestrator.inputs.sheets.sheet import Warn, ignore, read_sheet, refuse_more_rows
from fleetmark.orchestrator.model.errors import InputError

LAYOUT = Layout(
    headers=[*(("pool", column) for column in columns.PRICES), catalogue.HEADER],
    numeric=(*columns.NUMERIC, "price"),
    key=columns.column_key,
    header_text="pool and a price such as price_per_hour or purchase_price, or a SkyPilot catalogue's",
)


def read_prices(
    path: Path, spot: bool = False, region: str | None = None, warn: Warn = ignore
) -> list[Price]:
    """Read the prices. `spot` and `region` choose among the offers of a SkyPilot catalogue."""
    table = read_sheet(path, LAYOUT, warn, catalogue.MAX_ROWS)
    if set(catalogue.HEADER) <= set(table.cells.column_names):
        columns.refuse_unknown(table, columns.not_about_money(table) | {"price", "spot_price"})
        return catalogue.cheapest_offers(table, spot, region)
    if spot or region:
        raise InputError(f"--spot and --region are for a SkyPilot catalogue, and {path} is not one.")
    refuse_more_rows(table, path)
    columns.refuse_unknown(table, columns.KNOWN)
    return quotes.read(table)

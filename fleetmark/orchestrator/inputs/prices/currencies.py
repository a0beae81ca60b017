"""Works out a price's currency from its cell, its row and its column's heading."""

import re
from collections.abc import Sequence
from functools import lru_cache

from fleetmark.orchestrator.inputs.prices.price import Price
from fleetmark.orchestrator.inputs.sheets.numbers import CURRENCIES, currency_in
from fleetmark.orchestrator.inputs.sheets.record import Record
from fleetmark.orchestrator.model.errors import InputError

# The other currencies that a symbol may stand for.
SHARED_SYMBOLS = {
    "$": ("AUD", "CAD", "HKD", "MXN", "NZD", "SGD", "TWD"),
    "¥": ("CNY",),
    "kr": ("DKK", "NOK", "SEK"),
}
PER_HOUR = re.compile(r"(/|per )\s*(h|hr|hour)$", re.IGNORECASE)


def amount(record: Record, column: str, heading: str) -> tuple[float, str]:
    """Return a cell's amount and its currency, which is empty if nothing names one."""
    number, unit = record.quantity(column)
    if column.endswith("_hour"):
        unit = PER_HOUR.sub("", unit)
    if not all(word.upper() in CURRENCIES for word in unit.split()):
        raise record.error(f"{column} '{record.cells[column]}' is not a plain number.")
    stated = record.cells.get("currency", "").upper()
    named = {CURRENCIES.get(word.upper(), word) for word in [*unit.split(), stated, currency_in(heading)]} - {
        ""
    }
    named -= {symbol for symbol, others in SHARED_SYMBOLS.items() if named.intersection(others)}
    if len(named) > 1:
        raise record.error(f"{column} is given both in {' and in '.join(sorted(named))}.")
    return number, named.pop() if named else _currency_of_title(f"{record.sheet} {record.title}")


@lru_cache(maxsize=1)
def _currency_of_title(title: str) -> str:
    """Return the currency that a sheet's name or title names, if that is only one."""
    named = set(map(currency_in, title.split())) - {"", "kr"}
    named -= {symbol for symbol, others in SHARED_SYMBOLS.items() if named.intersection(others)}
    return named.pop() if len(named) == 1 else ""


def refuse_mixed(prices: Sequence[Price]) -> None:
    with_currency = [price for price in prices if price.currency]
    for price in with_currency:
        first = with_currency[0].currency
        if price.currency != first:
            raise InputError(
                f"{price.source}: this price is in {price.currency}, and an earlier one in {first}. "
                "Convert them to one currency."
            )

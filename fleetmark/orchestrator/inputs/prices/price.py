"""A device's price, and what every kind of prices file says of it: the amount, the currency and the card."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

from fleetmark.orchestrator.inputs.sheets.numbers import CURRENCIES, currency_in
from fleetmark.orchestrator.inputs.sheets.record import Record
from fleetmark.orchestrator.model.errors import InputError

# The other currencies that a symbol may stand for.
SHARED_SYMBOLS = {
    "$": ("AUD", "CAD", "HKD", "MXN", "NZD", "SGD", "TWD"),
    "¥": ("CNY",),
    "kr": ("DKK", "NOK", "SEK"),
}
HOURS_PER_YEAR = 8766  # 365.25 days
PER_HOUR = re.compile(r"(/|per )\s*(h|hr|hour)$", re.IGNORECASE)
# The form factor and the memory that the instance types of AWS, Azure, OCI and Verda imply.
INSTANCE_TRAITS = {
    r"p3\.": "SXM 16GB",
    r"p3dn\.": "SXM 32GB",
    r"p4d\.": "SXM 40GB",
    r"p4de\.": "SXM 80GB",
    r"p5(en?)?\.|Standard_ND": "SXM",
    r"Standard_NC.*H100": "NVL",
    r"Standard_NC": "PCIe",
    r"[BV]M\.GPU(\d|\.[AH]\d00)|\d[AH]\d00\.": "SXM",
}


@dataclass(frozen=True)
class Purchase:
    """What the power of bought GPUs costs."""

    per_kwh: float | None = None
    pue: float = 1.0  # the site's power for each watt of the machine's
    host_watts: float = 0.0  # of the machine without its GPUs, for all the line's GPUs together


@dataclass(frozen=True)
class Price:
    """An offer as a file has it: some GPUs of one model, at a price, on some terms."""

    name: str  # as the file has it; it is matched to pools later
    # Of one GPU. A purchase's is its price over all the hours of its years. Infinite if none is given.
    per_hour: float
    source: str  # the file and line
    offer: str = "on demand"  # the label
    gpus: float | None = None  # that come together; None for a price of each GPU, however many are taken
    purchase: Purchase | None = None
    years: float = 0  # for which a purchase or a reservation is paid, whether it works or not
    utilization: float = 1.0  # the share of the paid time in which bought or reserved GPUs work
    currency: str = ""  # empty if the file names none
    details: tuple[str, ...] = ()  # what else the line says of the card's form factor and memory
    is_from_catalogue: bool = False
    lacks_machine: bool = False  # the catalogue prices the accelerator apart, and its machine was not found
    doubt: str = ""  # what the line leaves open that changes its price, and what to add

    @property
    def is_reserved(self) -> bool:
        return self.years > 0 and not self.purchase


def read_amount(record: Record, column: str, heading: str, is_hourly: bool = True) -> tuple[float, str]:
    """Return a cell's amount and its currency, which is empty if nothing names one."""
    number, unit = record.quantity(column)
    if is_hourly:
        unit = PER_HOUR.sub("", unit)
    if not all(word.upper() in CURRENCIES for word in unit.split()):
        raise record.error(f"{column} '{record.cells[column]}' is not a plain number.")
    stated = record.cells.get("currency", "").upper()
    words = filter(None, [*unit.split(), stated, currency_in(heading)])
    named = {CURRENCIES.get(word.upper(), word) for word in words}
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


def refuse_mixed_currencies(prices: Sequence[Price]) -> None:
    with_currency = [price for price in prices if price.currency]
    for price in with_currency:
        first = with_currency[0].currency
        if price.currency != first:
            raise InputError(
                f"{price.source}: this price is in {price.currency}, and an earlier one in {first}. "
                "Convert them to one currency."
            )


def instance_details(instance_type: str) -> list[str]:
    """Return texts that name the GPUs' form factor or memory, where the instance type tells."""
    known = [
        traits
        for pattern, traits in INSTANCE_TRAITS.items()
        if re.match(pattern, instance_type, re.IGNORECASE)
    ]
    return [instance_type, *known[:1]]

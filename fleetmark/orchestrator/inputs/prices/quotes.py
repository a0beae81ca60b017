"""Reads a list of quotes, by the hour or for a purchase."""

import math
import re
from dataclasses import replace

from fleetmark.orchestrator.inputs.prices.price import (
    Price,
    Purchase,
    instance_details,
    read_amount,
    refuse_mixed_currencies,
)
from fleetmark.orchestrator.inputs.sheets import record as records
from fleetmark.orchestrator.inputs.sheets.numbers import CURRENCIES, currency_in
from fleetmark.orchestrator.inputs.sheets.record import Record
from fleetmark.orchestrator.inputs.sheets.sheet import Warn
from fleetmark.orchestrator.inputs.sheets.table import Table
from fleetmark.orchestrator.model.errors import InputError
from fleetmark.orchestrator.model.gpus import names

PRICE_COLUMNS = ("price_per_hour", "purchase_price", "price_per_gpu_hour")
NUMERIC_COLUMNS = (*PRICE_COLUMNS, "years", "years_of_service", "price_per_kwh")
# The usual names for the number of GPUs that a price is for. Overlooking one would multiply the price.
COUNT_COLUMNS = tuple(
    form.format(noun)
    for noun in ("gpu", "accelerator", "card", "device")
    for form in (
        *("{}s", "{}_count", "{}count", "{}_qty", "{}_quantity", "{}_num"),
        *("num_{}s", "num{}s", "n_{}s", "n{}s", "number_of_{}s", "no_of_{}s", "of_{}s"),  # `# of GPUs`
        *(f"{{}}s_{per}{box}" for per in ("per_", "") for box in ("node", "instance", "server", "machine")),
        *("{}s_per_host", "{}s_per_vm", "{}s_per_system"),
    )
)
MEMORY_COLUMNS = ("gpu_memory", "gpu_memory_gb", "vram", "vram_gb", "memory", "memory_gb")
FORM_COLUMNS = ("form_factor", "form", "variant", "interface")
INSTANCE_COLUMNS = ("instance_type", "instance")
COLUMNS = (
    "pool",
    "currency",
    *NUMERIC_COLUMNS,
    *COUNT_COLUMNS,
    *MEMORY_COLUMNS,
    *FORM_COLUMNS,
    *INSTANCE_COLUMNS,
)
HOURS_PER_YEAR = 8766  # 365.25 days
MIN_MEBIBYTES = 8000  # no machine has so many GB of GPU memory, and no card so few MiB
NO_PRICE = ("n/a", "na", "#n/a", "-", "–", "tbd")
PER_GPU = re.compile(r"(per|/|\()[\s_]*(gpu|card|device)(?!s)|\beach\b", re.IGNORECASE)
PER_GPU_IN_TITLE = re.compile(r"\bper[ -](gpu|card|device)\b(?![ -](node|server|instance))", re.IGNORECASE)
WHOLE_MACHINE = re.compile(r"\b(dgx|hgx|node|server|system)\b", re.IGNORECASE)
PER_MACHINE = re.compile(r"(per|/)[\s_]*(node|server|system|machine|instance|host|vm)\b", re.IGNORECASE)
# In the brackets of a price's heading, these would change the amount, as in `Purchase price (k$)`.
SCALE = re.compile(
    r"(?<![a-z])(k|m|[kmt]eur|[km]usd|thousands?|millions?|ct?|cents?|pence|mwh|annual|yearly"
    r"|days?|weeks?|mo|months?|monthly|minutes?|sec|seconds?)(?![a-z])|(/|per )(min|s|yr|year)\b|000|¢"
)
SCALE_IN_TITLE = re.compile(
    r"\bin (thousands|millions|cents|'?000s?|k[$€£]|[kt]eur|kusd)(?!\w)", re.IGNORECASE
)


def column_key(heading: str) -> str:
    """Make a heading's key. A price's has no currency in it, and says if the price is of one GPU."""
    key = records.column_key(heading)
    words = [word for word in key.split("_") if word.upper() not in CURRENCIES]
    without_currency = "_".join(words)
    if without_currency in ("price_per_hour_per_gpu", "price_per_gpu_per_hour"):
        return "price_per_gpu_hour"
    return without_currency if without_currency in NUMERIC_COLUMNS else key


def has_count(table: Table) -> bool:
    return any(column in COUNT_COLUMNS for column in table.cells.column_names)


def read(table: Table, warn: Warn) -> list[Price]:
    """Read a price from each line."""
    _check_units(table, warn)
    lines = table.records()
    prices = [_price(record, table) for record in lines]
    refuse_mixed_currencies(prices)
    currency = next((price.currency for price in prices if price.currency), "")
    is_count_expected = not set(table.filled_columns()).isdisjoint(COUNT_COLUMNS)
    with_currency = set()  # the sheets in which a line so far had one
    for index, (record, price) in enumerate(zip(lines, prices, strict=True)):
        if price.per_hour == math.inf:
            continue
        doubt = _why_count_is_unclear(record, table, is_count_expected)
        if price.currency:
            with_currency.add(record.sheet)
        # Accountants write the sign only on a column's first amount.
        elif currency and (record.sheet not in with_currency or "currency" in table.headings):
            doubt = f"other prices are in {currency}, and this one has no currency. Add it."
        prices[index] = replace(price, doubt=doubt)
    return prices


def _check_units(table: Table, warn: Warn) -> None:
    """Refuse a heading or a title by which the amounts are not plain ones, such as thousands."""
    path = table.source.rpartition(", ")[0]
    for column in NUMERIC_COLUMNS:
        heading = table.headings.get(column, "")
        unit = records.heading_unit(heading)
        if SCALE.search(unit.lower()):
            raise InputError(f"{path}: the unit of '{heading}' is not understood. Give plain amounts.")
        is_understood = currency_in(unit) or names.card_count(unit) or PER_GPU.search(heading)
        if unit and column in PRICE_COLUMNS and not is_understood:
            warn(f"'{unit}' in the heading '{heading}' is not understood, and is not used.")
    for title in table.titles.values():
        if scale := SCALE_IN_TITLE.search(title):
            raise InputError(f"{path}: the title says '{scale[0]}'. Give plain amounts, and remove that.")


def _why_count_is_unclear(record: Record, table: Table, is_count_expected: bool) -> str:
    """Explain why the number of GPUs that a price is for is unclear, or return an empty string.

    `is_count_expected` says whether other lines give one, so that a blank may be a mistake.
    """
    headings = " ".join(table.headings[column] for column in _priced_columns(record))
    if PER_GPU.search(headings) or names.card_count(records.heading_unit(headings)):
        return ""
    if _stated_counts(record):
        if PER_GPU_IN_TITLE.search(record.title) and _device_count(record) != 1:
            return (
                "the title speaks of prices per GPU, and this line is of several. "
                "Head the prices `(per GPU)`, or remove that from the title."
            )
        return ""
    name = record.cells["pool"]
    is_card = any(WHOLE_MACHINE.search(model.name) for model in names.models_named(name))  # a Server Edition
    is_machine = (
        (WHOLE_MACHINE.search(name) and not is_card)
        or PER_MACHINE.search(f"{headings} {record.title}")
        or names.card_count(record.title)
        or any(column in record.cells for column in INSTANCE_COLUMNS)
    )
    if is_count_expected or is_machine:
        return "this price may be for one GPU or for a whole machine. Give the number in a column `gpus`."
    return ""


def _priced_columns(record: Record) -> list[str]:
    return [column for column in PRICE_COLUMNS if record.cells.get(column, "-").lower() not in NO_PRICE]


def _price(record: Record, table: Table) -> Price:
    """Read a line that has an hourly price, a purchase price, or neither."""
    cells = record.cells
    # A line without a price still keeps a vaguer name from pricing its pool.
    price = Price(record.text("pool"), math.inf, record.location, details=_details(record))
    columns = _priced_columns(record)
    if "price_per_hour" in columns and "price_per_gpu_hour" in columns:
        hourly, _ = _per_device(record, "price_per_hour", table)
        each, _ = _per_device(record, "price_per_gpu_hour", table)
        if math.isclose(hourly, each, abs_tol=0.01):  # the same, but for rounding to cents
            columns.remove("price_per_gpu_hour")
    if len(columns) > 1:
        raise record.error(f"give {columns[0]} or {columns[1]}, not both.")
    if not columns:
        return price
    (column,) = columns
    per_device, currency = _per_device(record, column, table)
    if column != "purchase_price":
        return replace(price, per_hour=per_device, currency=currency)

    years = record.number("years_of_service" if "years_of_service" in cells else "years", positive=True)
    per_kwh = None
    if "price_per_kwh" in cells:
        per_kwh, kwh_currency = _amount(record, "price_per_kwh", table)
        if currency and kwh_currency not in ("", currency):
            raise record.error(f"purchase_price is in {currency}, and price_per_kwh in {kwh_currency}.")
    per_hour = per_device / (years * HOURS_PER_YEAR)
    return replace(
        price, per_hour=per_hour, purchase=Purchase(years, per_kwh), offer="owned", currency=currency
    )


def _per_device(record: Record, column: str, table: Table) -> tuple[float, str]:
    """Return the price of one device, and its currency."""
    # `12.000` is twelve thousand in much of Europe, and nobody quotes a purchase to a tenth of a cent.
    if column == "purchase_price" and record.decimal_mark == "." and "." in record.cells[column]:
        record = replace(record, decimal_mark=None)
    amount, currency = _amount(record, column, table)
    heading = table.headings[column]
    if PER_GPU.search(heading):
        return amount, currency
    return amount / _device_count(record, names.card_count(records.heading_unit(heading))), currency


def _amount(record: Record, column: str, table: Table) -> tuple[float, str]:
    amount, currency = read_amount(record, column, table.headings[column])
    if amount <= 0:
        raise record.error(f"{column} must be above 0, not {record.cells[column]}.")
    return amount, currency


def _stated_counts(record: Record) -> dict[str, float]:
    """Return each number of GPUs that a line gives, by column. A name such as `8x H100` gives one too."""
    counts = {}
    for column, text in record.cells.items():
        if column in COUNT_COLUMNS:
            counts[column] = record.number(column, units=["x", "×"], positive=True)
        elif column in ("pool", *INSTANCE_COLUMNS) and (count := names.card_count(text)):
            counts[column] = count
    return counts


def _device_count(record: Record, in_heading: float | None = None) -> float:
    """Return how many devices a line's price is for."""
    counts = _stated_counts(record) | ({"the heading": in_heading} if in_heading else {})
    if len(set(counts.values())) > 1:
        stated = " and ".join(f"{count:g} by {where}" for where, count in counts.items())
        raise record.error(f"the price is for {stated}. Keep only the number of GPUs that it is for.")
    return next(iter(counts.values()), 1.0)


def _details(record: Record) -> tuple[str, ...]:
    """Gather what the other columns say of the card."""
    cells = record.cells
    details = [size for key in MEMORY_COLUMNS if key in cells for size in _memory_sizes(record, key)]
    details += [cells[key] for key in FORM_COLUMNS if key in cells]
    details += [text for key in INSTANCE_COLUMNS if key in cells for text in instance_details(cells[key])]
    return tuple(details)


def _memory_sizes(record: Record, column: str) -> list[str]:
    """Read a size in GB or MiB. It may be that of one card or of all the line's, so return both."""
    match = re.fullmatch(r"(\d+)(?:[.,]0+)?\s*([gm]i?b?)?", record.cells[column], re.IGNORECASE)
    if not match:
        return [record.cells[column]]
    size = int(match[1]) / (1024 if int(match[1]) >= MIN_MEBIBYTES else 1)
    return [f"{size:.0f}GB", f"{size / _device_count(record):.0f}GB"]

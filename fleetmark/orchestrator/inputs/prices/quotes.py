"""Reads the offers in a list of quotes: rented by the hour, or bought."""

import math
import re
from collections import defaultdict
from dataclasses import replace

from fleetmark.orchestrator.inputs.prices import columns
from fleetmark.orchestrator.inputs.prices.columns import ON_DEMAND, OWNED, PRICES
from fleetmark.orchestrator.inputs.prices.price import (
    HOURS_PER_YEAR,
    Price,
    Purchase,
    instance_details,
    read_amount,
    refuse_mixed_currencies,
)
from fleetmark.orchestrator.inputs.sheets.record import Record
from fleetmark.orchestrator.inputs.sheets.table import Table
from fleetmark.orchestrator.model.gpus import names

MIN_MEBIBYTES = 8000  # no machine has so many GB of GPU memory, and no card so few MiB
MAX_PUE = 5  # the worst sites reach about 3, so more is a percentage or a slip
MIN_HOST_WATTS = 20  # less is kilowatts
# A spot or reserved price, as a share of the line's price on demand. Outside this it has another unit.
USUAL_SHARES = (0.03, 3)
MAX_HOURLY = 100  # of one GPU, where there is no price on demand; more may be a month's or a year's
PER_GPU = re.compile(r"\bper[ -](gpu|card|device)\b(?![ -](node|server|instance))", re.IGNORECASE)
WHOLE_MACHINE = re.compile(r"\b(dgx|hgx|node|server|system)\b", re.IGNORECASE)
PER_MACHINE = re.compile(rf"(per|/)[\s_]*({columns.MACHINE})\b", re.IGNORECASE)
RESERVED = re.compile(r"reserv|commit", re.IGNORECASE)  # in a label, as is the next
TERM = re.compile(r"\b(\d+)[ -]?(?:(y|yrs?|years?)|m|months?)\b", re.IGNORECASE)
CARD_TRAIT = re.compile(r"sxm|pcie|nvl\b|hgx|\d ?gb\b", re.IGNORECASE)


def read(table: Table) -> list[Price]:
    """Read each price of each line."""
    lines = [(record, _offers(record, table)) for record in table.records()]
    offers = [offer for _, of_line in lines for offer in of_line]
    refuse_mixed_currencies(offers)
    currency = next((offer.currency for offer in offers if offer.currency), "")
    kinds: dict[str, set[str]] = defaultdict(set)  # by label
    for record, of_line in lines:
        kinds[_label(record)].update(offer.offer for offer in of_line)
    with_currency = set()  # the sheets in which a line so far had one
    prices = []
    for record, of_line in lines:
        _refuse_unused_terms(record, offers, table)
        label, doubt = _label(record), ""
        if any(offer.currency for offer in of_line):
            with_currency.add(record.sheet)
        # Accountants write the sign only on a column's first amount.
        elif currency and (record.sheet not in with_currency or "currency" in table.headings):
            doubt = f"other prices are in {currency}, and this one has no currency. Add it."
        for offer in of_line:
            if offer.is_reserved and "utilization" not in _filled(record):
                offer = replace(offer, utilization=_use_of_purchases(record, offers))
            is_kind_needed = not label or len(kinds[label]) > 1 or offer.offer not in (ON_DEMAND, OWNED)
            kind = offer.offer if is_kind_needed and offer.offer not in label.lower() else ""
            prices.append(replace(offer, offer=f"{label} {kind}".strip(), doubt=doubt or offer.doubt))
        if not of_line:  # it still keeps a vaguer name from pricing its pool
            blank = Price(record.text("pool"), math.inf, record.location, details=_details(record))
            prices.append(replace(blank, offer=label or ON_DEMAND))
    return prices


def _label(record: Record) -> str:
    return " ".join(text for key, text in _filled(record).items() if key in columns.LABELS)


def _filled(record: Record) -> dict[str, str]:
    """Return the cells that say something, which `n/a` and the like do not."""
    return {key: text for key, text in record.cells.items() if not columns.BLANK.fullmatch(text)}


def _offers(record: Record, table: Table) -> list[Price]:
    """Read a line's prices, each labelled with its kind."""
    keys = [key for key in _filled(record) if key in PRICES]
    offers: dict[str, Price] = {}
    for key in sorted(keys, key=lambda key: (PRICES[key].kind != ON_DEMAND, PRICES[key].is_per_gpu)):
        offer = _offer(record, key, table)
        first = offers.setdefault(offer.offer, offer)
        hours = offer.years * HOURS_PER_YEAR if offer.purchase else 1
        if not math.isclose(first.per_hour, offer.per_hour, abs_tol=0.01 / hours):  # but for rounding
            raise record.error(
                f"'{table.headings[key]}' does not agree with the price of all the line's GPUs. "
                "Give one of the two, not both."
            )
        if offer.offer not in (ON_DEMAND, OWNED):
            _check_unit_of_rental(record, key, offer, offers.get(ON_DEMAND), table)
    return list(offers.values())


def _offer(record: Record, key: str, table: Table) -> Price:
    kind, is_per_gpu = PRICES[key]
    # `12.000` is twelve thousand in much of Europe, and nobody quotes a purchase to a tenth of a cent.
    is_mark_open = kind == OWNED and record.decimal_mark == "." and "." in record.cells[key]
    amount, currency = _amount(replace(record, decimal_mark=None) if is_mark_open else record, key, table)
    gpus = _gpu_count(record, table.headings[key])
    per_gpu = amount if is_per_gpu else amount / (gpus or 1)
    purchase = _purchase(record, currency, table) if kind == OWNED else None
    years = record.number("years", positive=True) if purchase else _reserved_years(f"{kind} {_label(record)}")
    if purchase and purchase.host_watts and is_per_gpu and not gpus:
        raise record.error("host_watts is shared by a machine's GPUs. Give their number in a column `gpus`.")
    return Price(
        name=record.text("pool"),
        per_hour=per_gpu / (years * HOURS_PER_YEAR) if purchase else per_gpu,
        source=record.location,
        offer=kind,
        gpus=gpus,
        purchase=purchase,
        years=years,
        utilization=_utilization(record, table) if years else 1.0,
        currency=currency,
        details=_details(record),
        doubt=_why_count_is_unclear(record, key, table),
    )


def _reserved_years(label: str) -> float:
    """Return the length of the reservation that a label speaks of, which is a year unless it says."""
    if term := TERM.search(label):
        return int(term[1]) / (1 if term[2] else 12)
    return 1 if RESERVED.search(label) else 0


def _amount(record: Record, key: str, table: Table) -> tuple[float, str]:
    is_hourly = key in PRICES and PRICES[key].kind != OWNED
    amount, currency = read_amount(record, key, table.headings[key], is_hourly)
    if amount <= 0:
        raise record.error(f"{key} must be above 0, not {record.cells[key]}.")
    return amount, currency


def _check_unit_of_rental(
    record: Record, key: str, offer: Price, on_demand: Price | None, table: Table
) -> None:
    """Refuse a spot or reserved price whose heading leaves out a unit that can't be taken for granted."""
    heading = table.headings[key]
    said = columns.says(heading)
    is_beside_per_gpu = any(
        PRICES[other].is_per_gpu and PRICES[other].kind != OWNED for other in PRICES.keys() & table.headings
    )
    is_count_said = "gpu" in said or "machine" in said or columns.count_in(heading)
    if is_beside_per_gpu and not is_count_said and offer.gpus not in (None, 1):
        raise record.error(
            f"'{heading}' may be for one GPU, like another column, or for all {offer.gpus:g}. "
            "Add `(per GPU)` or `(per node)` to its heading."
        )
    least, most = [share * on_demand.per_hour for share in USUAL_SHARES] if on_demand else (0, MAX_HOURLY)
    if "hour" not in said and not least <= offer.per_hour <= most:
        raise record.error(
            f"'{heading}' is {record.cells[key]}, which does not look like an hourly price. "
            "Give it by the hour, and add `per hour` to its heading."
        )


def _purchase(record: Record, currency: str, table: Table) -> Purchase:
    cells = _filled(record)
    per_kwh = None
    if "price_per_kwh" in cells:
        per_kwh, kwh_currency = _amount(record, "price_per_kwh", table)
        if currency and kwh_currency not in ("", currency):
            raise record.error(f"purchase_price is in {currency}, and price_per_kwh in {kwh_currency}.")
    pue = record.number("pue") if "pue" in cells else 1.0
    if not 1 <= pue <= MAX_PUE:
        raise record.error(f"pue must be from 1 to {MAX_PUE}, such as 1.4, not {cells['pue']}.")
    watts = 0.0
    if "host_watts" in cells:
        scale = 1000 if cells["host_watts"].endswith("kW") else 1
        watts = record.number("host_watts", units=["W", "kW"]) * scale
    if watts and watts < MIN_HOST_WATTS:
        raise record.error(f"host_watts must be in watts, such as 1200, not {cells['host_watts']}.")
    return Purchase(per_kwh, pue, watts)


def _utilization(record: Record, table: Table) -> float:
    """Read `40%` or `0.4`. A plain 40 needs `%` in the heading, where 0.4 could mean either."""
    if "utilization" not in _filled(record):
        return 1.0
    heading = table.headings["utilization"]
    text, share = record.cells["utilization"], record.number("utilization", units=["%"])
    is_in_percent = "%" in heading or "percent" in heading.lower()
    if "%" in text or (is_in_percent and share > 1):
        share /= 100
    elif is_in_percent and share > 0:
        raise record.error(f"'{heading}' is {text}, which could be {share:.0%} or {share:g}%. Add the `%`.")
    if not 0 < share <= 1:
        raise record.error(f"utilization must be above 0 and at most 100%, as in 40% or 0.4, not {text}.")
    return share


def _use_of_purchases(record: Record, offers: list[Price]) -> float:
    """Return the use that a reservation takes from the file's purchases, as it too is paid while idle."""
    purchases = [offer for offer in offers if offer.purchase]
    own = [offer for offer in purchases if offer.name == record.text("pool")]
    shares = {offer.utilization for offer in own or purchases}
    if len(shares) > 1:
        raise record.error("the purchases differ in utilization. Give that of this reservation too.")
    return shares.pop() if shares else 1.0


def _refuse_unused_terms(record: Record, offers: list[Price], table: Table) -> None:
    """Refuse terms that count for none of the file's offers. Otherwise they may be filled down a column."""
    if any(offer.purchase for offer in offers):
        return
    if _utilization(record, table) < 1 and not any(offer.is_reserved for offer in offers):
        raise record.error(
            "utilization counts only for a purchase or a reservation, and the file has neither. "
            "If the rent is paid for idle hours too, head its column `reserved_1y` or the like."
        )
    if power := _filled(record).keys() & {"pue", "host_watts", "price_per_kwh"}:
        raise record.error(
            f"{min(power)} counts only for a purchase, as rent includes power. "
            "Remove the column. If power is billed apart, add it to the hourly price."
        )


def _why_count_is_unclear(record: Record, key: str, table: Table) -> str:
    """Explain why the number of GPUs that a price is for is unclear, or return an empty string."""
    heading = table.headings[key]
    name, described, counts = record.cells["pool"], _descriptions(record), _stated_counts(record)
    is_card = any(WHOLE_MACHINE.search(model.name) for model in names.models_named(name))  # a Server Edition
    names_machine = not is_card and any(map(WHOLE_MACHINE.search, [name, *described]))
    said = columns.says(heading)
    if said.get("gpu") == "each" and (names_machine or names.card_count(name) not in (None, 1)):
        return f"'{heading}' may mean each GPU or each machine. Head it `(per GPU)` or `(per node)`."
    if PRICES[key].is_per_gpu or columns.count_in(heading):
        return ""
    if any(map(PER_GPU.search, [record.title, *described])) and set(counts.values()) - {1}:
        return (
            "the title or the line speaks of prices per GPU, and the line is of several. "
            "Head the prices `(per GPU)`, or remove those words."
        )
    if counts.keys() - columns.QUANTITIES:
        return ""
    is_machine = (
        names_machine
        or "machine" in said
        or PER_MACHINE.search(record.title)
        or any(names.card_count(text) not in (None, *counts.values()) for text in [record.title, *described])
        or not record.cells.keys().isdisjoint(columns.INSTANCES)
    )
    # Where other lines give a count, a blank may be a mistake.
    if is_machine or (not counts and not set(table.filled_columns()).isdisjoint(columns.COUNTS)):
        return "this price may be for one GPU or for a whole machine. Give the number in a column `gpus`."
    return ""


def _stated_counts(record: Record) -> dict[str, float]:
    """Return each number of GPUs that a line gives, by column. A name such as `8x H100` gives one too."""
    counts = {}
    for key, text in record.cells.items():
        if key in columns.COUNTS:
            counts[key] = record.number(key, units=["x", "×"], positive=True)
        elif key in ("pool", *columns.INSTANCES) and (count := names.card_count(text)):
            counts[key] = count
    return counts


def _gpu_count(record: Record, heading: str = "") -> float | None:
    """Return how many GPUs come together in a line's offer, if the line or the price's heading says."""
    counts = _stated_counts(record)
    if in_heading := columns.count_in(heading):
        counts["the heading"] = in_heading
    # Beside another count, a quantity of 1 is one such machine.
    counts = {key: n for key, n in counts.items() if n != 1 or key not in columns.QUANTITIES} or counts
    if len(set(counts.values())) > 1:
        stated = " and ".join(f"{count:g} by {where}" for where, count in counts.items())
        raise record.error(f"the price is for {stated}. Keep only the number of GPUs that it is for.")
    return next(iter(counts.values()), None)


def _descriptions(record: Record) -> list[str]:
    return [text for key, text in record.cells.items() if key in (*columns.DESCRIPTIONS, *columns.LABELS)]


def _details(record: Record) -> tuple[str, ...]:
    """Gather what the other columns say of the card, the surest first."""
    cells = record.cells
    details = [size for key in columns.MEMORY if key in cells for size in _memory_sizes(record, key)]
    details += [cells[key] for key in columns.FORMS if key in cells]
    details += [text for key in columns.INSTANCES if key in cells for text in instance_details(cells[key])]
    return (*details, *filter(CARD_TRAIT.search, _descriptions(record)))


def _memory_sizes(record: Record, key: str) -> list[str]:
    """Read a size in GB or MiB. It may be that of one card or of all the line's, so return both."""
    match = re.fullmatch(r"(\d+)(?:[.,]0+)?\s*([gm]i?b?)?", record.cells[key], re.IGNORECASE)
    if not match:
        return [record.cells[key]]
    size = int(match[1]) / (1024 if int(match[1]) >= MIN_MEBIBYTES else 1)
    return [f"{size:.0f}GB", f"{size / (_gpu_count(record) or 1):.0f}GB"]

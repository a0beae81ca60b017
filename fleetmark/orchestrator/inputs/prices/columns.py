"""Says what each column of a list of quotes means, and refuses one that is unknown and could matter."""

import re
from typing import NamedTuple

from fleetmark.orchestrator.inputs.sheets import record as records
from fleetmark.orchestrator.inputs.sheets.numbers import CURRENCIES, currency_in
from fleetmark.orchestrator.inputs.sheets.table import Table
from fleetmark.orchestrator.model.errors import InputError
from fleetmark.orchestrator.model.gpus import names

ON_DEMAND, OWNED = "on demand", "owned"
MACHINE = "node|server|system|machine|instance|host|vm"


class PriceColumn(NamedTuple):
    """What the prices in a column are."""

    kind: str  # the offer's label, unless the line gives one
    is_per_gpu: bool


# The length of a reservation, by its number of months.
TERMS = {months: f"{months}m" if months % 12 else f"{months // 12}y" for months in range(1, 61)}
_KINDS = {
    "price_per_hour": ON_DEMAND,
    "spot_price": "spot",
    "reserved_price": "reserved",
    **{f"reserved_{term}": f"reserved {term}" for term in TERMS.values()},
    "purchase_price": OWNED,
}
PRICES = {
    **{key: PriceColumn(kind, False) for key, kind in _KINDS.items()},
    **{
        "price_per_gpu_hour" if kind == ON_DEMAND else f"{key}_per_gpu": PriceColumn(kind, True)
        for key, kind in _KINDS.items()
    },
}
_KEYS = {column: key for key, column in PRICES.items()}
# All that a price's heading may say, apart from a currency and, in brackets, a number of GPUs.
PRICE_WORDS = re.compile(
    r"\b(?:(?P<demand>on ?demand|payg|pay as you go)|(?P<spot>spot|preemptible|interruptible)"
    r"|(?P<reserved>reserved|reservation|committed)|(?P<owned>purchase|capex)"
    r"|(?P<length>\d+) ?(?:(?P<years>y|yrs?|years?)|m|mos?|months?)(?: (?:commit|commitment|contract|term))?"
    r"|(?P<hour>h|hr|hour|hourly)|(?P<gpu>gpu|card|device|accelerator|each)"
    r"|(?P<price>price|cost|rate)|(?P<total>total)|per|list|rental|(?:ex|excl) (?:vat|tax)"
    rf"|(?P<machine>{MACHINE}))\b"
)
# The terms of a purchase, each with what its heading may have in brackets.
PURCHASE_TERMS = {
    "years": "y|yrs?|years?|of|service",
    "price_per_kwh": "per|kwh",
    "utilization": "percent|share|fraction|0|1",
    "pue": "ratio",
    "host_watts": f"w|watts|per|{MACHINE}",
}
ALIASES = {"years_of_service": "years", "utilisation": "utilization", "host_power": "host_watts"}
QUANTITIES = ("qty", "quantity")  # of GPUs, unless the line is of a machine
# The usual names for the number of GPUs that a price is for. Overlooking one would multiply the price.
COUNTS = QUANTITIES + tuple(
    form.format(noun)
    for noun in ("gpu", "accelerator", "card", "device")
    for form in (
        *("{}s", "{}_count", "{}count", "{}_qty", "{}_quantity", "{}_num"),
        *("num_{}s", "num{}s", "n_{}s", "n{}s", "number_of_{}s", "no_of_{}s", "of_{}s"),  # `# of GPUs`
        *(f"{{}}s_{per}{box}" for per in ("per_", "") for box in MACHINE.split("|")),
    )
)
MEMORY = ("gpu_memory", "gpu_memory_gb", "gpu_ram", "vram", "vram_gb", "memory", "memory_gb")
FORMS = ("form_factor", "form", "variant", "interface")
INSTANCES = ("instance_type", "instance")
LABELS = (
    *("offer", "vendor", "provider", "cloud", "supplier", "seller"),
    *("term", "terms", "plan", "tier", "type", "pricing", "price_type", "purchase_option"),
)
DESCRIPTIONS = ("description", "product", "item", "sku", "name", "model", "gpu", "gpu_model", "gpu_type")
NUMERIC = (*PRICES, *PURCHASE_TERMS)
KNOWN = {"pool", "currency", *NUMERIC, *COUNTS, *MEMORY, *FORMS, *INSTANCES, *LABELS, *DESCRIPTIONS}

BLANK = re.compile(r"#?n/?a|[-–—]|tb[cd]|none|poa|on request", re.IGNORECASE)
REMARK = re.compile(r"^(note|comment|remark)s?(_|$)|_(note|comment|remark)s?$")
# A column with one of these words in its heading describes the host or the quote, and not the price.
BYSTANDER = re.compile(
    r"\b(v?cpus?|cores|processors?|ram|(host|system) memory|disks?|storage|ssd|nvme|network|interconnect"
    r"|bandwidth|t?flops|url|link|source|date|updated|valid|expires|lead time|delivery|contact|e ?mail|phone"
    r"|as of|checked|retrieved|os|driver|cuda|region|zone|location|country|id|ref|reference|sheet)\b"
    r"|^(no|line|row)$|^(quote|part) (no|number)$"
)
MONEY = re.compile(
    r"\b(price|cost|fees?|charges?|discount|rebate|tax|vat|upfront|commit\w*|spot|reserved)\b"
    r"|\b(surcharge|markup|multiplier|delivery|month(ly)?)\b|^(is )?per\b"
)
ADDRESS_OR_DATE = re.compile(
    r"(https?://|www\.)\S+|\S+@\S+|\+\d[\d ()-]{7,}|\b(\d{4}|\d\d?)[-./]\d\d?[-./]\d{1,4}([ T][\d:]+)?"
    r"|\b(\d\d?\W*)?(q[1-4]|jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\W+(\d\d?\W+)?20\d\d\b",
    re.IGNORECASE,
)
# A number that is not part of a name such as `us-east-1`, or a word about a price's unit, terms or card.
TELLING = re.compile(
    r"(?<![\w.-])[-x]?\.?\d|\b(per(?! h(ou)?r)|each|(dai|week|month|year)ly|annual\w*|day|week|month|year"
    rf"|minute|second|cents?|thousands?|gpus?|cards?|spot|reserved|[hd]gx|sxm\d?|pcie|nvl|{MACHINE})\b",
    re.IGNORECASE,
)
ZERO = re.compile(r"\W*0[0.,]*\W*|no|false|free|waived|included", re.IGNORECASE)
SCALE_IN_TITLE = re.compile(
    r"\bin (thousands|millions|cents|'?000s?|k[$€£]|[kt]eur|kusd)(?!\w)", re.IGNORECASE
)


def column_key(heading: str) -> str:
    """Make a heading's key. All spellings of a price share one: `Spot ($/hr)` becomes `spot_price`."""
    if REMARK.search(whole := records.whole_key(heading)):
        return whole
    key = records.column_key(heading)
    if price := _price_column(heading) or _price_column(key):
        return _KEYS[price]
    bare = "_".join(_words(key))
    return ALIASES.get(bare, bare if bare in PURCHASE_TERMS else key)


def says(heading: str) -> dict[str, str]:
    """Return what a price's heading says, by the groups of PRICE_WORDS. Empty if a word is unknown."""
    unit = records.heading_unit(heading)
    heading = heading.replace(unit, names.CARD_COUNT.sub(" ", unit)) if unit else heading
    text = " ".join(_words(re.sub(r"(?<=[a-z]{3})(?=[A-Z])", " ", heading)))
    if PRICE_WORDS.sub("", text).strip() or "%" in heading or "¢" in heading:
        return {}
    found = (match.groupdict().items() for match in PRICE_WORDS.finditer(text))
    return {group: word for groups in found for group, word in groups if word}


def _price_column(heading: str) -> PriceColumn | None:
    """Work out what a column's prices are. A bare `Price` could be any kind, and so is none."""
    said = says(heading)
    kinds = [kind for kind in ("demand", "spot", "reserved", "owned") if kind in said]
    is_hourly_price = "hour" in said and ("price" in said or said["hour"] == "hourly" or currency_in(heading))
    if not kinds and is_hourly_price:
        kinds = ["reserved" if "length" in said else "demand"]
    # A purchase has no hours, and a rental's total without them may be that of its whole term.
    if len(kinds) != 1 or ("hour" in said if kinds == ["owned"] else "total" in said and "hour" not in said):
        return None
    kind = {"demand": ON_DEMAND}.get(kinds[0], kinds[0])
    if "length" in said:
        kind += " " + TERMS.get(int(said["length"]) * (12 if "years" in said else 1), "?")
    # A `GPU node` is a machine, and the price of `(8x GPU)` is that of all eight.
    is_per_gpu = "gpu" in said and "machine" not in said and not count_in(heading)
    # `GPU price` may be that of all the line's GPUs.
    if is_per_gpu and re.match(r"\W*(gpu|card|device|accelerator)[ _](?!h)", heading, re.IGNORECASE):
        return None
    column = PriceColumn(kind, is_per_gpu)
    return column if column in _KEYS else None


def count_in(heading: str) -> float | None:
    """Return the number of GPUs that a heading such as `Price per hour (8 GPUs)` gives."""
    return names.card_count(records.heading_unit(heading))


def _words(text: str) -> list[str]:
    """Split a text into lower-case words, without those that name a currency."""
    words = re.findall(r"[^\W_]+", re.sub(r"\b(us|a|ca?|hk|r|s)\$", " ", text.lower()))
    return [word for word in words if word.upper() not in CURRENCIES]


def not_about_money(table: Table) -> set[str]:
    """Return the columns whose headings name no charge. Each cloud adds such columns to its catalogue."""
    return {key for key in table.headings if not MONEY.search(" ".join(_words(table.headings[key])))}


def refuse_unknown(table: Table, known: set[str]) -> None:
    """Refuse a title, a unit or a column that is not understood and could change a price."""
    path = table.source.rpartition(", ")[0]
    for title in table.titles.values():
        if scale := SCALE_IN_TITLE.search(title):
            raise InputError(f"{path}: the title says '{scale[0]}'. Give plain amounts, and remove that.")
    for key in table.filled_columns():
        heading = table.headings[key]
        if not _is_unit_understood(key, heading):
            raise InputError(
                f"{path}: the unit of '{heading}' is not understood. "
                f"Give plain amounts under the heading `{key}`."
            )
        if REMARK.search(key) or (key in known and key not in DESCRIPTIONS):
            continue
        for line, text in zip(table.lines, table.cells[key].to_pylist(), strict=True):
            if text and _could_change_price(key, heading, text):
                raise InputError(
                    f"{table.source} {line}: the column '{heading}' is not understood, and its '{text}' "
                    "could change the answer. Work it into the hourly or purchase price, or head it `gpus` "
                    "if it counts GPUs, or `offer` if it names the offer. "
                    f"To keep it as a remark, head it `note: {heading}`."
                )


def _is_unit_understood(key: str, heading: str) -> bool:
    if key in PRICES:
        return _price_column(heading) is not None
    allowed = f"per|number|count|total|gpus?|{MACHINE}" if key in COUNTS else PURCHASE_TERMS.get(key, ".*")
    unit = records.heading_unit(heading).replace("¢", "cents")
    return all(re.fullmatch(allowed, word) for word in _words(unit))


def _could_change_price(key: str, heading: str, text: str) -> bool:
    """Say whether a cell of an unknown column could bear on its line's price."""
    text = ADDRESS_OR_DATE.sub("", text).strip()
    if not text or BLANK.fullmatch(text) or ZERO.fullmatch(text):
        return False
    words = " ".join(_words(heading))
    is_amount = bool(currency_in(f"{heading} {text}") and re.search(r"\d", text))
    if key in DESCRIPTIONS:  # `GPU` may head a name or a count
        return is_amount or (key == "gpu" and bool(re.fullmatch(r"x?\d\d?x?", text)))
    if BYSTANDER.search(words):
        return is_amount or bool(MONEY.search(words) and re.match(r"[\d.,]+ ?%?$", text))
    return is_amount or bool(MONEY.search(words) or TELLING.search(text) or text.upper() in CURRENCIES)

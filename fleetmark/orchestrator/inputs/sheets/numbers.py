"""Parses numbers as spreadsheets save them: `$1,200.50`, `1.200,50 €`, `4,10`."""

import math
import re
from collections.abc import Iterable

_SYMBOLS = {"USD": "$", "EUR": "€", "GBP": "£", "JPY": "¥", "INR": "₹", "KRW": "₩"}
_OTHER_CODES = "AED AUD BRL CAD CHF CNY CZK DKK HKD ILS MXN NOK NZD PLN SAR SEK SGD TWD ZAR"
# What to show for each way of writing a currency, in upper case.
CURRENCIES = {
    **_SYMBOLS,
    **{shown: shown for shown in (*_SYMBOLS.values(), *_OTHER_CODES.split())},
    "US$": "$",
    "EURO": "€",
    "EUROS": "€",
    "YEN": "¥",
    "￥": "¥",
    "RMB": "CNY",
    "KR": "kr",
    "KČ": "CZK",
    "ZŁ": "PLN",
    "A$": "AUD",
    "C$": "CAD",
    "CA$": "CAD",
    "HK$": "HKD",
    "R$": "BRL",
    "S$": "SGD",
}
_CURRENCY = "|".join(map(re.escape, sorted(CURRENCIES, key=len, reverse=True)))
_SPACER = "[ \xa0\u202f'’]"  # between thousands, and never a decimal mark
_QUANTITY = re.compile(
    rf"(?P<currency>{_CURRENCY})?\s*"
    rf"(?P<digits>[-+−]?[\d.,]*\d(?:{_SPACER}\d{{3}}[\d.,]*)*(?:e[-+]?\d+)?)"
    r"\s*(?P<unit>.*)",
    re.IGNORECASE,
)
_FULL_WIDTH = {0xFEE0 + ord(char): char for char in "0123456789.,-"}  # as East Asian keyboards type them
_THOUSANDS_MARKS = {".": ",", ",": "."}  # by decimal mark
# What a number looks like with each decimal mark.
_FORMS = {
    decimal: re.compile(
        rf"[-+]?(\d*|[1-9]\d{{0,2}}(\{thousands}\d{{3}})+)(\{decimal}\d+)?(e[-+]?\d+)?", re.IGNORECASE
    )
    for decimal, thousands in _THOUSANDS_MARKS.items()
}


def currency_in(text: str) -> str:
    """Return the currency that a text names, as `Price per hour (EUR)` does, or else an empty string."""
    match = re.search(rf"(?<![A-Z])(?:{_CURRENCY})(?![A-Z])|[$€£¥]", text.upper())
    return CURRENCIES[match[0]] if match else ""


def split_unit(text: str) -> tuple[str, str]:
    """Split a text into its digits and the unit or currency around them. Raise ValueError if it has none."""
    match = _QUANTITY.fullmatch(text.strip().translate(_FULL_WIDTH))
    if not match:
        raise ValueError(f"'{text}' is not a number")
    digits = re.sub(_SPACER, "", match["digits"]).replace("−", "-")
    unit = " ".join(filter(None, [match["currency"], match["unit"]]))
    return digits, CURRENCIES.get(unit.upper(), unit)


def is_quantity(text: str) -> bool:
    """Say whether a text is a number, with at most a unit of one word: `$4.10`, but not `3 weeks to ship`."""
    match = _QUANTITY.fullmatch(text.strip().translate(_FULL_WIDTH))
    return match is not None and " " not in match["unit"].replace("% of ", "%")


def proven_decimal_marks(texts: Iterable[str]) -> set[str]:
    """Find the decimal marks that some number proves: `4,10` proves the comma, and `1,200` neither."""
    proven = set()
    for text in set(texts):
        try:
            digits, _ = split_unit(text)
        except ValueError:
            continue
        possible = _possible_decimal_marks(digits)
        if len(possible) == 1:
            proven.add(possible[0])
    return proven


def parse_digits(digits: str, decimal_mark: str | None) -> float:
    """Parse a number. `decimal_mark` decides only where both marks fit. Raise ValueError if nothing does."""
    readings = {
        decimal: float(digits.replace(_THOUSANDS_MARKS[decimal], "").replace(decimal, "."))
        for decimal in _possible_decimal_marks(digits)
    }
    if not readings or not all(map(math.isfinite, readings.values())):
        raise ValueError(f"'{digits}' is not a number")
    if len(set(readings.values())) == 1:
        return next(iter(readings.values()))
    if decimal_mark is None:
        raise ValueError(
            f"'{digits}' could be {readings['.']:g} or {readings[',']:g}; "
            "add a decimal place or drop the separator"
        )
    return readings[decimal_mark]


def _possible_decimal_marks(digits: str) -> list[str]:
    return [decimal for decimal, form in _FORMS.items() if form.fullmatch(digits)]

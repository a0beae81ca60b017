"""The one table of units: how each is written, how large it is, and which one to show a number in."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple


@dataclass(frozen=True)
class Unit:
    """A unit of time, or a prefix such as giga."""

    symbol: str  # as it is shown
    size: float  # in seconds, or as a factor
    # How a measured figure may spell it, in lower case. An imported case's id depends on whether its unit is
    # known, so a new spelling here changes the ids of the cases that use it.
    spellings: tuple[str, ...] = ()
    # How a duration may spell it, where `m` is a minute. The first spelling is part of a burn-in's case id.
    duration_spellings: tuple[str, ...] = ()


NANOSECOND = Unit("ns", 1e-9, ("ns", "nanosecond", "nanoseconds"))
# The micro sign and the Greek mu look alike.
MICROSECOND = Unit("µs", 1e-6, ("us", "\xb5s", "\u03bcs", "microsecond", "microseconds"))
MILLISECOND = Unit("ms", 1e-3, ("ms", "millisecond", "milliseconds"))
SECOND = Unit("s", 1.0, ("s", "sec", "second", "seconds"), ("s", "sec", "secs", "second", "seconds"))
MINUTE = Unit("min", 60.0, ("min",), ("m", "min", "mins", "minute", "minutes"))
HOUR = Unit("h", 3600.0, ("h",), ("h", "hr", "hrs", "hour", "hours"))
DAY = Unit("days", 86400.0, (), ("d", "day", "days"))

# Each of these lists has its largest unit first.
SHORT_TIMES = (SECOND, MILLISECOND, MICROSECOND, NANOSECOND)
LONG_TIMES = (DAY, HOUR, MINUTE, SECOND)
DECIMAL_PREFIXES = (
    Unit("P", 1e15),
    Unit("T", 1e12),
    Unit("G", 1e9),
    Unit("M", 1e6),
    Unit("k", 1e3),
    Unit("", 1.0),
)
BINARY_PREFIXES = (Unit("Ti", 2.0**40), Unit("Gi", 2.0**30), Unit("Mi", 2.0**20), Unit("Ki", 2.0**10))

_SECONDS = {name: unit.size for unit in (*LONG_TIMES, *SHORT_TIMES) for name in unit.spellings}
_DURATION_SECONDS = {name: unit.size for unit in LONG_TIMES for name in unit.duration_spellings}
_FACTORS = {prefix.symbol.lower(): prefix.size for prefix in (*DECIMAL_PREFIXES, *BINARY_PREFIXES)}
# Of these, more in an hour is not better.
_COSTS = re.compile(r"[$€£¥]|usd|eur|gbp|dollar|cent|cost|err|fail|fault|\b[km]?(wh?|j)\b|^$")
# Figures are shown with three digits, so from this share of a unit on they round up to a whole one.
_ROUNDS_TO_ONE = 0.9995


class Base(NamedTuple):
    """A unit as a multiple of its base unit."""

    size: float
    unit: str  # s, flop/s, b/s (bytes), bit/s, or any other unit in lower case


def base(unit: str) -> Base:
    """Reduce a unit to its base: `ms` is 0.001 `s`, and `TFLOPS` is 1e12 `flop/s`."""
    unit = unit.strip()
    if unit.lower() in _SECONDS:
        return Base(_SECONDS[unit.lower()], "s")
    # `Gb/s` is bits. In `gb/s` the letter case says nothing, so that is taken for bytes.
    if bits := re.fullmatch(r"([kKMGT]i?)b(?:/s|ps)", unit):
        return Base(_FACTORS[bits[1].lower()], "bit/s")
    lowered = re.sub(r"flops(/s)?$", "flop/s", unit.lower())
    if rate := re.fullmatch(r"([kmgtp]|[kmgt]i)(?:\s*(flop/s|b/s)|\s+(\w+/s))", lowered):
        return Base(_FACTORS[rate[1]], rate[2] or rate[3])
    return Base(1.0, lowered)


def is_higher_better(unit: str) -> bool | None:
    """Return True for a rate, False for a time such as `ms` or `ms/step`, and None for any other unit."""
    base_unit = base(unit).unit
    if base_unit == "s":
        return False
    if base_unit.endswith("/s") or base_unit in ("fps", "qps", "rps"):
        return True
    amount, _, per = (part.strip() for part in base_unit.replace(" per ", "/").rpartition("/"))
    if per in _DURATION_SECONDS and per != "m":  # `ns/day` is simulated time, and so a rate too
        return None if _COSTS.search(amount) else True
    return False if amount in _SECONDS or amount in ("hour", "hours") else None


def duration_seconds(spelling: str) -> float | None:
    """Return the seconds in one unit of a duration, such as `m` or `hours`, or None for any other word."""
    return _DURATION_SECONDS.get(spelling)


def exact_duration(seconds: float) -> str:
    """Write a duration in the largest unit that divides it, such as `90m`. Case ids contain this text."""
    unit = next((unit for unit in LONG_TIMES if seconds % unit.size == 0), SECOND)
    return f"{seconds / unit.size:.10g}{unit.duration_spellings[0]}"


def time_unit_for(seconds: float) -> Unit:
    """Choose the unit, from ns to s, to show a measured time in."""
    return _largest_within(seconds, SHORT_TIMES)


def prefix_for(number: float) -> Unit:
    """Choose the decimal prefix, from none to P, to show a rate with."""
    return _largest_within(number, DECIMAL_PREFIXES)


def span_unit_for(seconds: float) -> Unit:
    """Choose the unit, from s to days, to show a long time in: the largest that fits twice."""
    return next((unit for unit in LONG_TIMES if seconds >= 2 * unit.size), SECOND)


def _largest_within(number: float, units: Sequence[Unit]) -> Unit:
    return next((unit for unit in units if abs(number) >= _ROUNDS_TO_ONE * unit.size), units[-1])

"""Reads the dates of an imported file, in any spelling that has one meaning."""

import re
from collections.abc import Sequence
from datetime import datetime, timezone

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from dateutil import parser
from numpy.typing import NDArray

ORDERS = ("dmy", "mdy", "ymd")
YEARS = range(2000, 2100)  # any other is a placeholder, or digits that are no date
# In `13/03/26`, the 13 is taken for a possible year only from this one to the present.
FIRST_SHORT_YEAR = 16
UNIX_TIME = r"^[1-3]\d{9}(\.\d*|\d{3}|\d{6}|\d{9})?$"  # in s, ms, µs or ns, from 2001 on
SERIAL = r"^4\d{4}(\.\d+)?$"  # a spreadsheet's count of days, from 2009 to 2036
SERIAL_EPOCH = np.datetime64("1899-12-30", "us")
MINUTES = (
    r"^(?P<before>.*?[ T_-]\d\d?):(?P<minutes>[0-5]\d)(?::(?P<seconds>[0-5]\d(?:[.,]\d+)?))?(?P<after>.*)$"
)
OPEN_ORDER = re.compile(r"(?<![\d:./-])(\d\d?)([-/.] ?| )(\d\d?)\2(\d{4}|\d\d)(?![\d:])")
# What dateutil refuses or misreads, and how it wants that written.
RESPELLINGS = (
    (r"(\d+)\s*[年년]\s*(\d+)\s*[月월]\s*(\d+)\s*[日일]", r"\1-\2-\3 "),
    (r"^(\d{4})-?(\d\d)-?(\d\d)[T_ -](\d\d)[-_.]?(\d\d)[-_.]?(\d\d)(Z?)$", r"\1-\2-\3 \4:\5:\6\7"),
    (r"(?<=\d)[_-](?=\d\d?:\d\d:)", " "),
    (r"(?:UTC|GMT) ?(?=[+-]\d)", ""),  # it takes UTC+2 for two hours west, as POSIX does
    (r"(?<=[+-]\d{4}) [A-Z]+$", ""),
)
# By their hours east of UTC. Names with several meanings, such as CST and IST, are not here.
EASTERN_ZONES = {1: "WEST BST CET", 2: "CEST EET", 3: "EEST MSK", 8: "HKT SGT", 9: "JST KST", 10: "AEST"}
WESTERN_ZONES = {0: "UTC GMT Z WET", -4: "EDT", -5: "EST CDT", -6: "MDT", -7: "MST PDT", -8: "PST"}
ZONES = {name: hours for hours, names in (EASTERN_ZONES | WESTERN_ZONES).items() for name in names.split()}


class DateError(ValueError):
    """A text that is no date, or has several meanings. Its message completes a sentence about the text."""

    def __init__(self, problem: str, index: int = 0) -> None:
        super().__init__(problem)
        self.index = index  # among the texts that were read


def read(texts: Sequence[str], order: str | None = None) -> NDArray[np.datetime64]:
    """Return each text's time in UTC, or raise DateError for the first that can't be read.

    Where day and month could be swapped, `order` decides, or else the order that fits all the other texts.
    """
    column = pa.array(texts, pa.string())
    times = np.zeros(len(column), "datetime64[us]")
    is_unix = np.asarray(pc.match_substring_regex(column, UNIX_TIME))
    digits = pc.utf8_rpad(pc.replace_substring(column.filter(is_unix), ".", ""), 16, "0")
    times[is_unix] = (
        pc.utf8_slice_codeunits(digits, 0, 16).cast(pa.int64()).to_numpy().astype("datetime64[us]")
    )

    is_serial = np.asarray(pc.match_substring_regex(column, SERIAL))
    seconds = np.round(column.filter(is_serial).cast(pa.float64()).to_numpy() * 86400)
    times[is_serial] = SERIAL_EPOCH + seconds.astype("timedelta64[s]")

    rows = np.flatnonzero(~is_unix & ~is_serial)
    hours, past_the_hour = _split_off_minutes(column.take(rows))
    codes, distinct = pd.factorize(hours)
    readings = [_readings(text) for text in distinct]
    fitting = {order} if order else set(ORDERS).intersection(*filter(None, readings))
    chosen = []
    for code, by_order in enumerate(readings):
        meanings = sorted({by_order[name] for name in fitting & by_order.keys() or by_order})
        if len(meanings) != 1:
            raise DateError(_problem(meanings, by_order), rows[np.argmax(codes == code)])
        chosen.append(meanings[0])
    times[rows] = np.array(chosen, "datetime64[us]")[codes] + past_the_hour
    return times


def is_date(text: str) -> bool:
    """Say whether a text can be read as a date, in one way or in several. A serial number may be anything."""
    return bool(re.match(UNIX_TIME, text) or _readings(text))


def _split_off_minutes(texts: pa.Array) -> tuple[NDArray[np.object_], NDArray[np.timedelta64]]:
    """Set each time back to its full hour, so that a million timestamps leave few texts to parse."""
    parts = pc.extract_regex(texts, MINUTES)
    before, minutes, seconds, after = parts.flatten()
    hours = pc.coalesce(pc.binary_join_element_wise(before, after, ":00:00"), texts)
    minutes, seconds = (
        pc.utf8_lpad(pc.replace_substring(part.fill_null(""), ",", "."), 1, "0").cast(pa.float64()).to_numpy()
        for part in (minutes, seconds)
    )
    return hours.to_numpy(False), np.round((minutes * 60 + seconds) * 1e6).astype("timedelta64[us]")


def _readings(text: str) -> dict[str, datetime]:
    """Return what a text means in each order of day, month and year in which it is a date."""
    for pattern, respelling in RESPELLINGS:
        text = re.sub(pattern, respelling, text)
    if not (match := OPEN_ORDER.search(text)):
        # Six digits don't show their order, and dateutil would guess it.
        time = None if re.match(r"\d{6}(\D|$)|(?!20)\d{12}$", text) else _parse(text)
        return dict.fromkeys(ORDERS, time) if time else {}
    numbers, readings = [int(match[group]) for group in (1, 3, 4)], {}
    for order in ORDERS:
        year, month, day = (numbers[order.index(part)] for part in "ymd")
        if order == "ymd" and not FIRST_SHORT_YEAR <= year <= datetime.now().year % 100:
            continue
        date = f"{year + 2000 if year < 100 else year}-{month:02}-{day:02}"
        if month <= 12 and (time := _parse(text[: match.start()] + date + text[match.end() :])):
            readings[order] = time
    return readings


def _parse(text: str) -> datetime | None:
    """Parse a whole date. dateutil fills in what is missing, which shows when two defaults disagree."""
    try:
        time, other = (
            parser.parse(text, default=default, tzinfos=_zone)
            for default in (datetime(2000, 1, 1), datetime(2004, 3, 3))
        )
        if time != other or time.year not in YEARS:
            return None
        return time.astimezone(timezone.utc).replace(tzinfo=None) if time.tzinfo else time
    except (ValueError, ArithmeticError, KeyError):
        return None


def _zone(name: str | None, offset: int | None) -> int | None:
    """Return a zone's offset in seconds, or raise KeyError if it has only a name that isn't known."""
    return ZONES[name] * 3600 if name and offset is None else offset


def _problem(meanings: list[datetime], by_order: dict[str, datetime]) -> str:
    if not meanings:
        return "is not a date. Write it as 2026-03-01, or as 2026-03-01T14:30:00+01:00."
    choices = [(order, time) for order, time in by_order.items() if time in meanings]
    return (
        f"could be {' or '.join(f'{time.day} {time:%B %Y}' for _, time in choices)}. "
        f"Add {' or '.join(f'--set date_order={order}' for order, _ in choices)}."
    )

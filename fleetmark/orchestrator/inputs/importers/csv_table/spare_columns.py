"""Looks through the columns that no field uses, for what would change the meaning of the results."""

import re

import numpy as np
import pandas as pd
import pyarrow.compute as pc
from numpy.typing import NDArray

from fleetmark.orchestrator.inputs.importers.csv_table.cells import FAILURE_WORD, Faults
from fleetmark.orchestrator.inputs.importers.csv_table.fields import Fields
from fleetmark.orchestrator.inputs.importers.dates import is_date
from fleetmark.orchestrator.inputs.importers.result_columns import ResultColumns, combine, first_rows
from fleetmark.orchestrator.model import nights
from fleetmark.orchestrator.model.errors import InputError
from fleetmark.orchestrator.model.status import Status

Numbers = NDArray[np.intp]


def _heading(words: str) -> re.Pattern[str]:
    return re.compile(rf"(?:^|_)(?:{words.replace(' ', '|')})(?:_|\d|$)")


# What a word in a heading says of a column. The first of these that fits applies.
READING = _heading(
    "temp temperature clocks? freq frequency mhz power pwr watts? energy util utilization fan used peak "
    "time elapsed duration runtime latency throughput ms us sec seconds std stdev stddev errors retries"
)
DEVICE = _heading(
    "host hostname node machine server box chassis rack cluster site ip "
    "gpu gpuid device card serial sn uuid slot bus pci rank"
)
SETTING = _heading(
    "batch batchsize bs size length len precision dtype concurrency threads gpus nodes tp day night week"
)
REPEAT = _heading(
    "run rep repeat repetition iter iteration trial try attempt sample seed round pass step epoch loop "
    "job jobid pid row line unnamed operator user tester by log logfile file path url message reason"
)
ROW_NUMBER = ("id", "index", "idx", "no", "nr", "i")
NUMBER_OR_CLOCK = r"(?i)^[-+]?[\d.,:]+(e[-+]?\d+)? ?[a-z%°/]*$|^\W*(n/?a|nan|null|none)?\W*$"
# The headings under which a table says that a row failed, each with how it says so.
OUTCOMES = {
    re.compile(r"(.*_)?(status|result|outcome|verdict)|pass_fail"): FAILURE_WORD,
    re.compile(r"(is_)?(ok|pass|passed|success|succeeded|valid|correct)"): re.compile(
        r"(?i)^(false|no|0)$|fail"
    ),
    re.compile(r"(is_)?failed"): re.compile(r"(?i)^(true|yes|1)$"),
    re.compile(r"(exit|return)_?(code|status)|rc"): re.compile(r"^-?[1-9]\d*(\.0)?$"),
}


def outcome_columns(fields: Fields) -> list[str]:
    """List the spare columns that say whether a row's test succeeded."""
    return [key for key in fields.spare_columns() if any(heading.fullmatch(key) for heading in OUTCOMES)]


def add_stated_failures(fields: Fields, faults: Faults) -> None:
    """Make an error of each row that such a column calls failed, whatever its value."""
    for key in outcome_columns(fields):
        column = fields.column_texts(key)
        signs = [sign for heading, sign in OUTCOMES.items() if heading.fullmatch(key)]
        reasons = [
            (Status.ERROR, f"{key} is '{text}'.") if any(sign.search(text) for sign in signs) else None
            for text in column.categories
        ]
        rows = np.flatnonzero(column.codes >= 0)
        faults.add_each(rows, column.codes[rows], reasons)


def refuse_unlike_repeats(fields: Fields, results: ResultColumns) -> None:
    """Refuse to merge rows that a spare column shows to be of different devices, work or dates."""
    keys = [key for key in fields.spare_columns() if key not in outcome_columns(fields)]
    if not keys:
        return
    rows = slice(fields.length)  # further columns of values repeat these rows
    series = repeats = combine(results.device_id[rows], results.host[rows], results.case[rows])[0]
    if results.time is not None and not np.isnat(results.time).any():
        repeats = pd.factorize(nights.numbers(results.time[rows]) * len(series) + series)[0]
    for key in keys:
        if READING.search(key):
            continue
        is_device = bool(DEVICE.search(key))
        if not (is_device or SETTING.search(key)) and (REPEAT.search(key) or key in ROW_NUMBER):
            continue
        # Compare device columns across nights too, or one device's newer result would replace another's.
        groups = series if is_device and not _has_uuids(results) else repeats
        column = fields.column_texts(key)
        filled = np.flatnonzero(column.codes >= 0)
        groups, codes = pd.factorize(groups[filled])[0], column.codes[filled]
        firsts = first_rows(groups)[groups]
        unlike = np.flatnonzero(codes != codes[firsts])
        if len(unlike) and _is_label(fields, key, groups, codes):
            raise _refusal(fields, results, key, filled[firsts[unlike[0]]], filled[unlike[0]])


def _has_uuids(results: ResultColumns) -> bool:
    return bool(results.device_id.categories.str.contains(r"(?i)(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}$").all())


def _is_label(fields: Fields, key: str, groups: Numbers, codes: NDArray[np.integer]) -> bool:
    """Say whether a column holds labels, such as batch sizes, and not readings.

    Numbers are labels if every group has each of them equally often, which readings hardly ever do.
    """
    texts = fields.table.column(key).drop_null().unique()
    if not pc.all(pc.match_substring_regex(texts, NUMBER_OR_CLOCK)).as_py():
        return True
    is_whole = not pc.any(pc.match_substring_regex(texts, r"^\d+[.,]\d*[1-9]\d*$|\d:\d\d$")).as_py()
    if is_whole and (DEVICE.search(key) or SETTING.search(key)):
        return True
    counts = np.unique(groups * len(texts) + codes, return_counts=True)[1]
    is_crossed = len(counts) > 0.75 * (groups.max() + 1) * len(texts) and counts.min() == counts.max()
    return bool(is_crossed and (is_whole or groups.max() > 0) and ":" not in texts[0].as_py())


def _refusal(fields: Fields, results: ResultColumns, key: str, first: int, second: int) -> InputError:
    column, table = fields.column_texts(key), fields.table

    def option(field: str) -> str:
        kept = fields.columns[field] if fields.has(field) and field not in fields.request.constants else []
        instead = f" in place of --set {field}" if field in fields.request.constants else ""
        return f"--column {field}={','.join([*kept, key] if field != 'time' else [key])}{instead}"

    advice = f"If it tells devices apart, add {option('device_id')}"
    if not fields.has("host"):
        advice += f", or {option('host')} if it names their hosts"
    advice += f". If it tells work apart, add {option('case')}."
    if not column[first].isdecimal() and is_date(column[first]):
        advice = f"If it says when they were measured, add {option('time')}."
    other_row = f"{table.source.rpartition(', ')[2]} {table.lines[first]}"
    return results.error(
        second,
        f"this row and {other_row} both count as {results.case[first]} on "
        f"{results.device_id[first]}, but '{table.headings[key]}' is '{column[second]}' here and "
        f"'{column[first]}' there. {advice} If they are repeats, add --column repeat={key}.",
    )

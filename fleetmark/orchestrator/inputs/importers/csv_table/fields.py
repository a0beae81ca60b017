"""Finds each field of a result in a user's table, or in `--set`."""

import re
import unicodedata
from collections.abc import Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fleetmark.orchestrator.inputs.importers import dates
from fleetmark.orchestrator.inputs.importers.outside_result import MAX_BYTES, ImportRequest
from fleetmark.orchestrator.inputs.importers.registry import READING_FIELDS, TABLE_FIELDS
from fleetmark.orchestrator.inputs.importers.result_columns import constant, derive
from fleetmark.orchestrator.inputs.sheets.layout import Layout
from fleetmark.orchestrator.inputs.sheets.record import column_key, heading_unit, whole_key
from fleetmark.orchestrator.inputs.sheets.sheet import NOTE_COLUMNS, read_table
from fleetmark.orchestrator.model.errors import InputError

# A file exported from a run has its readings under these names.
STORED_NAMES = {"clock": "sm_clock_mhz", "temperature": "temperature_c", "power": "power_w"}
# What stands between the cells of a field that several columns make up.
JOINERS = {"device_id": "/", "host": "/", "pool": " ", "time": " "}
ONE_FOR_EACH_VALUE = ("unit", "higher_is_better")
# The usual headings for a host, the likeliest first.
HOST_HEADINGS = [
    f"{word}{ending}"
    for word in ("host", "node", "machine", "server")
    for ending in ("", "name", "_name", "_id")
]
GPUS_HEADING = re.compile(
    r"((num|n|no|nr|number|total)_?(of_)?)?(gpus|accelerators)(_used|_total)?|(num|n)_?gpu"
    r"|(gpu|accelerator)_?(count|qty|quantity)"
)
# Two columns whose product is the number of GPUs.
NODES_HEADING = re.compile(r"((num|n|no|number)_?(of_)?)?nodes|node_?count")
PER_NODE_HEADING = re.compile(r"((num|n)_?)?(gpus?|accelerators)_(per_)?node")
# The usual headings for when a row was measured. Many files also call a duration `time`.
TIME_HEADING = re.compile(
    r"((run|test|job|bench|benchmark|start|started|end|ended|finished|completed|created|recorded|logged"
    r"|measured|measurement|utc|unix)_?)?"
    r"(date_?time|date|time_?stamp|time|datum|day|night|when|ts|at|on)(_utc|_ms|_s)?"
)
# Dates under any other heading are used too, unless the heading has one of these words.
OTHER_DATES = re.compile(
    "purchas|bought|order|deliver|receiv|install|warrant|expir|manufact|mfg|releas|build|commit|boot"
    "|driver|bios|firmware|version|image"
)
TIME_OF_DAY = r"(?i)^\d\d?:\d\d(:[\d.,]+)? ?([ap]m|z|utc|[+-][\d:]+)?$"
# What a misspelt or partial date has, and no duration does.
DATE_LIKE = (
    r"(?i)\d/\d|\d-\d+-\d|^\d\d?\.\d\d?\.\d|20\d\d-|^\pL+\.? \d|[a-z]day$|\d[ -](j|f|ma|a|sep|o|no|de)"
)
BY_POSITION = re.compile(r"column_\d+")  # the key of a column without a heading
YEAR = re.compile(r"\b20\d\d\b")
SAMPLED_DATES = 20  # the cells that show whether a column has dates


class Fields:
    """A table, and its columns for each field."""

    def __init__(self, request: ImportRequest) -> None:
        self.request = request
        self.columns = {
            field: [column_key(name) for name in request.columns.get(field, field).split(",")]
            for field in TABLE_FIELDS
        }
        self.columns["repeat"] = list(
            filter(None, map(column_key, request.columns.get("repeat", "").split(",")))
        )
        # Columns of figures often differ only in their brackets, as `Tokens/s (batch 8)` does.
        self.columns["value"] = list(map(whole_key, request.columns.get("value", "value").split(",")))
        self.metric_columns = list(dict.fromkeys(map(whole_key, request.metrics)))
        self._refuse_conflicts()
        self.table = read_table(request.path, self._layout(), request.warn, MAX_BYTES)
        for key in {*self._keys(list(request.columns)), *self.metric_columns} - set(self.table.headings):
            if BY_POSITION.fullmatch(key):
                raise InputError(f"{request.path} has no {key}. Name that column by its heading.")
        for field, stored in STORED_NAMES.items():
            if field not in request.columns and field not in self.table.headings:
                self.columns[field] = [stored]
        if not {"host"} & {*request.columns, *request.constants}:
            usual = [key for key in HOST_HEADINGS if key in ("host", *self.spare_columns())]
            self.columns["host"] = [key for key in usual if key in self.table.filled_columns()][:1]
        if "gpus" not in request.columns:
            self.columns["gpus"] = []
            self.columns["gpus"] = self._gpus_columns()
        if "time" not in request.columns:
            self.columns["time"] = []
            if "time" not in request.constants:
                self.columns["time"] = self._date_columns()

    @property
    def length(self) -> int:
        return self.table.cells.num_rows

    def spare_columns(self) -> list[str]:
        """List the columns that have something in them, and are neither used nor notes."""
        used = [
            key for field, keys in self.columns.items() if field not in self.request.constants for key in keys
        ]
        taken = {*used, *self.metric_columns, *NOTE_COLUMNS}
        return [key for key in self.table.filled_columns() if key not in taken]

    def has(self, field: str) -> bool:
        return field in self.request.constants or any(
            key in self.table.headings for key in self.columns[field]
        )

    def key(self, field: str, index: int = 0) -> str:
        """Return a field's column. `index` chooses among those that belong to several value columns."""
        keys = self.columns[field]
        return keys[index if len(keys) > 1 else 0]

    def cells(self, field: str, index: int = 0) -> pa.ChunkedArray:
        if field in self.request.constants:
            return pa.chunked_array([pa.repeat(self.request.constants[field], self.length)])
        return self.table.column(self.key(field, index))

    def texts(self, field: str, index: int = 0) -> pd.Categorical:
        """Return a field's text in each row. One of several columns is missing if any of them is."""
        if field in self.request.constants or not self.has(field):
            return constant(self.request.constants.get(field), self.length)
        keys = self.columns[field]
        if field not in JOINERS or len(keys) == 1:
            column = self.column_texts(self.key(field, index))
            return _with_typos_fixed(column) if field in ("pool", "host", "case") else column
        parts = map(self.column_texts, keys)
        return derive(lambda *cells: JOINERS[field].join(cells) if all(cells) else None, *parts)

    def column_texts(self, key: str) -> pd.Categorical:
        return self.table.column(key).dictionary_encode().to_pandas().array

    def unit_in_heading(self, key: str) -> str:
        return heading_unit(self.table.headings.get(key, ""))

    def metric_name(self, key: str) -> str:
        """Name a metric after its heading, with its unit: `TTFT p99 (ms)` is `ttft_p99_ms`."""
        return whole_key(self.table.headings[key])

    def _refuse_conflicts(self) -> None:
        for field in self.request.columns:
            count = len(self.columns[field])
            if field in self.request.constants:
                self.request.warn(f"--column {field}=... has no effect beside --set {field}=...")
            if field in ONE_FOR_EACH_VALUE and count not in (1, len(self.columns["value"])):
                raise InputError(f"--column {field} takes one column, or one for each column of value.")
            if count > 1 and field not in (*JOINERS, *ONE_FOR_EACH_VALUE, "case", "value", "gpus", "repeat"):
                raise InputError(f"--column {field} takes one column, not {count}.")

    def _layout(self) -> Layout:
        """Ask for the columns that options name, and for those of the required fields that are still open."""
        required = ["device_id", "pool", "value"]
        if len(self.columns["value"]) == 1:  # several are named after their columns
            required.insert(2, "case")
        fields = [field for field in required if field not in self.request.constants]
        header = [*self._keys([*fields, *self.request.columns]), *self.metric_columns]
        figures = {*self.columns["value"], *self.metric_columns}
        return Layout(
            headers=[[key for key in dict.fromkeys(header) if not BY_POSITION.fullmatch(key)]],
            numeric=[*self._keys(["value", *READING_FIELDS]), *STORED_NAMES.values(), *self.metric_columns],
            subjects=self._keys(["device_id", "host", "pool"]),
            cases=self._keys(["case", "workload"]),
            key=lambda heading: whole_key(heading) if whole_key(heading) in figures else column_key(heading),
        )

    def _keys(self, fields: Sequence[str]) -> list[str]:
        return [key for field in fields for key in self.columns[field]]

    def _gpus_columns(self) -> list[str]:
        """Find the column of the number of GPUs, or those of the nodes and the GPUs of each."""
        if "gpus" in self.request.constants:
            return []
        keys = [*self.spare_columns(), *self.columns["case"]]
        total, nodes, per_node = (
            list(filter(heading.fullmatch, keys))
            for heading in (GPUS_HEADING, NODES_HEADING, PER_NODE_HEADING)
        )
        if len(total) > 1 and not all(self.table.column(key) == self.table.column(total[0]) for key in total):
            raise InputError(
                f"{self.request.path} counts GPUs in {' and '.join(total)}. "
                "Say which produced each value, with --column gpus=NAME."
            )
        return total[:1] or ([nodes[0], per_node[0]] if nodes and per_node else [])

    def _date_columns(self) -> list[str]:
        """Find the column of the rows' dates, and that of their times of day if those stand apart."""
        keys = sorted(filter(TIME_HEADING.fullmatch, self.spare_columns()), key=lambda key: key != "time")
        texts = {key: self.table.column(key).drop_null().unique() for key in keys}
        clocks = [key for key in keys if pc.all(pc.match_substring_regex(texts[key], TIME_OF_DAY)).as_py()]
        candidates = [key for key in keys if key not in clocks]
        dated = [key for key in candidates if any(map(dates.is_date, texts[key][:SAMPLED_DATES].to_pylist()))]
        # A column of unreadable dates is chosen too, so that it is refused and not ignored.
        dated += [
            key
            for key in candidates
            if re.search("dat|stamp", key) or pc.any(pc.match_substring_regex(texts[key], DATE_LIKE)).as_py()
        ]
        dated = dated or self._unusual_date_column()
        if not dated:
            return []
        has_clock = pc.any(pc.match_substring(self.table.column(dated[0]), ":")).as_py()
        full_clocks = [key for key in clocks if key == "time" and not self.table.column(key).null_count]
        return dated[:1] if has_clock else dated[:1] + full_clocks

    def _unusual_date_column(self) -> list[str]:
        for key in self.spare_columns():
            texts = self.table.column(key).drop_null()[:SAMPLED_DATES].to_pylist()
            if not OTHER_DATES.search(key) and all(
                YEAR.search(text) and dates.is_date(text) for text in texts
            ):
                self.request.warn(
                    f"The rows are dated by '{self.table.headings[key]}'. If that is not when they were "
                    "measured, add --set time=DATE."
                )
                return [key]
        return []


def _with_typos_fixed(names: pd.Categorical) -> pd.Categorical:
    """Replace a rare spelling of a name, such as `a100`, with a much commoner one, such as `A100`."""
    texts = names.categories.tolist()
    forms = [unicodedata.normalize("NFKC", text).casefold().rstrip(".") for text in texts]
    if len(set(forms)) == len(forms):
        return names
    counts = np.bincount(names.codes[names.codes >= 0])
    commonest = {forms[code]: code for code in counts.argsort()}
    usual = [
        commonest[form] if 2 * counts[code] <= counts[commonest[form]] else code
        for code, form in enumerate(forms)
    ]
    return pd.Categorical([*(texts[code] for code in usual), None]).take(names.codes)

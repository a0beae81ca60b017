"""Reads a result from each row of a table, for each of its columns of values."""

import json
import re
from collections.abc import Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from pandas.api.types import union_categoricals

from fleetmark.orchestrator.inputs.importers.csv_table import cells, gpu_counts, spare_columns
from fleetmark.orchestrator.inputs.importers.csv_table.cells import Faults
from fleetmark.orchestrator.inputs.importers.csv_table.fields import NODES_HEADING, STORED_NAMES, Fields
from fleetmark.orchestrator.inputs.importers.outside_result import ImportRequest
from fleetmark.orchestrator.inputs.importers.result_columns import (
    UNKNOWN,
    Floats,
    ResultColumns,
    constant,
    derive,
)
from fleetmark.orchestrator.inputs.sheets.sheet import warn_of_unused
from fleetmark.orchestrator.model import identity
from fleetmark.orchestrator.model.errors import InputError
from fleetmark.orchestrator.model.status import Status


def read(request: ImportRequest) -> ResultColumns:
    """Read the table. Refuse it if a figure can't be given to one device, case, unit and night."""
    fields = Fields(request)
    _drop_rows_without_a_subject(fields)
    table, value_keys = fields.table, fields.columns["value"]
    times = cells.read_times(fields)

    all_faults, figures, names = [Faults(table) for _ in value_keys], [], []
    for index, faults in enumerate(all_faults):
        spare_columns.add_stated_failures(fields, faults)
        workload, *case = _case_names(fields, value_keys[index] if len(value_keys) > 1 else None)
        gpus, *case = gpu_counts.add_to_cases(fields, *case)
        figures.append(cells.read_values(fields, index, faults, gpus))
        names.append((workload, *case))
    # A column with no figure and no word such as `failed` was probably chosen by mistake.
    says_failed = any(cells.FAILURE_WORD.search(text) for faults in all_faults for _, text in faults.reasons)
    if not says_failed and not any(faults.is_clean.any() for faults in all_faults):
        for error in filter(None, (faults.first_error() for faults in all_faults)):
            raise error

    values, unit_names, directions = zip(*figures, strict=True)
    workloads, labels, params = zip(*names, strict=True)
    copies, source, lines = len(value_keys), table.source, table.lines
    results = ResultColumns(
        locate=lambda row: f"{source} {lines[row % len(lines)]}",
        device_id=_joined([fields.texts("device_id")] * copies),
        pool=_joined([fields.texts("pool")] * copies),
        host=_joined([fields.texts("host")] * copies),
        case=_joined(labels),
        workload=_joined(workloads),
        params=_joined(params),
        status=_joined([faults.statuses() for faults in all_faults]),
        message=_joined([faults.messages() for faults in all_faults]),
        value=np.concatenate(values),
        unit=_joined(unit_names),
        higher_is_better=np.concatenate(directions),
        time=None if times is None else np.tile(times, copies),
        readings={name: np.tile(column, copies) for name, column in _readings(fields).items()},
        metrics=_metrics(fields, np.concatenate([faults.is_error for faults in all_faults])),
    )
    spare_columns.refuse_unlike_repeats(fields, results)
    unused = set(fields.spare_columns()) - set(spare_columns.outcome_columns(fields))
    advice = "Use --column or --metric to import more columns."
    warn_of_unused(table, request.path, set(table.headings) - unused, request.warn, advice)
    for faults in all_faults:
        faults.report(request.warn, "The row is imported without a value.")
    return results


def _drop_rows_without_a_subject(fields: Fields) -> None:
    """Leave out a row, such as a footnote, that lacks its device or case. Refuse one that has a value."""
    table = fields.table
    faults = Faults(table)
    for field in ("device_id", "pool", "case"):
        if field not in fields.request.constants and fields.has(field):
            for key in fields.columns[field]:
                faults.add(np.flatnonzero(table.column(key).is_null()), Status.ERROR, f"{key} is empty.")
    if faults.is_clean.all():
        return
    values = [fields.cells("value", index) for index in range(len(fields.columns["value"]))]
    has_value = np.logical_or.reduce([_has_result(column) for column in values])
    for row in np.flatnonzero(~faults.is_clean & (has_value | ~faults.is_clean.any()))[:1]:
        raise InputError(
            f"{table.source} {table.lines[row]}: {faults.messages()[row]} Fill it in, or delete the row."
        )
    faults.report(fields.request.warn, "The row has no result either, and is left out.")
    fields.table = table.without(~faults.is_clean)


def _has_result(values: pa.ChunkedArray) -> NDArray[np.bool_]:
    """Mark the cells with a digit or a word of failure. A row of units under the header has neither."""
    said = [
        text
        for text in values.drop_null().unique().to_pylist()
        if re.search(r"\d", text) or cells.FAILURE_WORD.search(text)
    ]
    return np.asarray(pc.is_in(values, pa.array(said, pa.string())))


def _case_names(fields: Fields, value_key: str | None) -> tuple[pd.Categorical, ...]:
    """Return each row's workload, label and parameters. `value_key` tells one of several value columns."""
    workload, keys = fields.texts("workload"), fields.columns["case"]
    extra = {"benchmark": value_key} if value_key else {}
    if len(keys) > 1:
        # Under another name, the number of GPUs would pass for a difference in the work.
        keys = [key for key in keys if key == "gpus" or [key] != fields.columns["gpus"]]
        params = derive(
            lambda *texts: identity.canonical(dict(zip(keys, texts, strict=True)) | extra),
            *map(fields.column_texts, keys),
        )
        stem = fields.request.path.stem
        label = derive(lambda name, text: identity.label(name or stem, json.loads(text)), workload, params)
        return workload, label, params
    if value_key and not fields.has("case"):
        return workload, constant(value_key, fields.length), constant("{}", fields.length)
    label = fields.texts("case")
    if value_key:
        label = derive(lambda text: _with_benchmark(text, value_key), label)
    return workload, label, constant(identity.canonical(extra), fields.length)


def _with_benchmark(label: str, name: str) -> str:
    if label.endswith("]") and "[" in label:
        return f"{label[:-1]},benchmark={name}]"
    return f"{label}[benchmark={name}]"


def _readings(fields: Fields) -> dict[str, Floats]:
    readings = {}
    for field in filter(fields.has, STORED_NAMES):
        allowed, unit = cells.READING_UNITS[field], fields.unit_in_heading(fields.key(field))
        if unit and unit.lower() not in allowed:
            fields.request.warn(
                f"The {field} is left out, as it is in {unit} and not in {allowed[0].upper()}."
            )
        else:
            readings[STORED_NAMES[field]] = cells.read_readings(fields, fields.cells(field), field, allowed)
    return readings


def _metrics(fields: Fields, is_error: NDArray[np.bool_]) -> dict[str, Floats]:
    """Read the `--metric` columns. A cell may repeat the unit that its column's name ends in."""
    metrics = {}
    if fields.has("gpus") and (nodes := next(filter(NODES_HEADING.fullmatch, fields.table.headings), None)):
        counts = cells.read_readings(fields, fields.table.column(nodes), nodes, ["nodes"])
        metrics["system_nodes"] = np.resize(counts, len(is_error))
    for key in fields.metric_columns:
        name = fields.metric_name(key)
        allowed = [name.rpartition("_")[2], fields.unit_in_heading(key).lower()]
        column = np.resize(
            cells.read_readings(fields, fields.table.column(key), name, allowed), len(is_error)
        )
        # A failed try may have timed out, and so leaves the latency open.
        metrics[name] = np.where(is_error & bool(cells.LATENCY.search(name)), UNKNOWN, column)
    return metrics


def _joined(columns: Sequence[pd.Categorical]) -> pd.Categorical:
    if len(columns) == 1:
        return columns[0]
    # A column without any text has categories of another type.
    return union_categoricals([column.set_categories(column.categories.astype(object)) for column in columns])

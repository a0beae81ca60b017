"""The files of a run folder and their columns. docs/results.md describes each column."""

import dataclasses
import types
from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import Any, Literal, get_args, get_origin, get_type_hints

import pyarrow as pa

from fleetmark.orchestrator.model.device import DeviceInfo
from fleetmark.orchestrator.model.health import HealthReading
from fleetmark.orchestrator.model.measurement import LayerTiming, Measurement, TelemetryPoint

FORMAT_VERSION = 1
MANIFEST = "run.json"
PARTS = "parts"
SELFTEST = "selftest.json"  # in place of a manifest, in the folder of a selftest

text, real, whole, truth = pa.string(), pa.float64(), pa.int64(), pa.bool_()
texts = pa.list_(text)
ARROW_TYPES = {str: text, float: real, int: whole, bool: truth, datetime: pa.timestamp("us", tz="UTC")}


def of_record(record: type) -> pa.Schema:
    """Make the schema whose columns are the stored fields of a dataclass."""
    hints = get_type_hints(record)
    return pa.schema({name: _arrow_type(hints[name]) for name in _stored_fields(record)})


def _stored_fields(record: type) -> list[str]:
    return [field.name for field in dataclasses.fields(record) if field.metadata.get("is_stored", True)]


def _arrow_type(hint: Any) -> pa.DataType:
    origin, arguments = get_origin(hint), get_args(hint)
    if origin is types.UnionType:  # `X | None`; every column may be null
        return _arrow_type(arguments[0])
    if origin in (list, tuple):
        return pa.list_(_arrow_type(arguments[0]))
    if origin is dict:
        return pa.map_(*map(_arrow_type, arguments))
    if origin is Literal or issubclass(hint, str):
        return text
    return ARROW_TYPES[hint]


MEASUREMENTS = of_record(Measurement)
DEVICES = of_record(DeviceInfo)
TELEMETRY = of_record(TelemetryPoint)
HEALTH = of_record(HealthReading)
LAYERS = of_record(LayerTiming)
COMPARISON = pa.schema(
    {
        "pool": text,
        "case": text,
        "status": text,
        "devices": whole,
        "value": real,
        "unit": text,
        "ci_low": real,
        "ci_high": real,
        "worst": real,
        "worst_device_id": text,
        "speedup": real,
        "baseline": text,
        "rate": real,
        "rate_unit": text,
        "copy_share": real,
        "matmul_share": real,
        "bound": text,
        "peak_share": real,
        "peak_source": text,
        "power_w": real,
        "energy_j": real,
        "energy_per_unit": real,
        "memcpy_ratio": real,
        "peak_memory_bytes": real,
        "higher_is_better": truth,
        "devices_planned": whole,
        "devices_failed": whole,
        "hosts": whole,
        "warnings": texts,
        "message": text,
        "workload": text,
        "workload_version": whole,
        "params": text,
        "case_id": text,
        "implementation": text,
        "node_load": text,
        "group_size": whole,
        "algbw": real,
        "busbw": real,
        "sustained_ratio": real,
        "first_throttle_s": real,
        "new_corrected_ecc": real,
        "new_uncorrected_ecc": real,
        "new_remapped_rows": real,
        "variant": text,
        "ttft_p50_s": real,
        "ttft_p99_s": real,
        "tpot_p50_s": real,
        "tpot_p99_s": real,
        "nodes": whole,
        "group_rate": real,
        "scaling_efficiency": real,
        "mfu": real,
    }
)

# The tables that grow while a run goes on, in the order that a batch is written.
GROWING = {
    "health": HEALTH,
    "telemetry": TELEMETRY,
    "layers": LAYERS,
    "ceilings": MEASUREMENTS,
    "measurements": MEASUREMENTS,
}

# The columns that a row can't be interpreted without. Every release has written them.
_ATTEMPT = "run_id device_id case_id attempt"
ESSENTIAL = [
    (MEASUREMENTS, f"{_ATTEMPT} pool workload params case status warnings value unit higher_is_better"),
    (DEVICES, "device_id pool"),
    (TELEMETRY, f"{_ATTEMPT} seconds"),
    (LAYERS, f"{_ATTEMPT} pool case index name type phase time_ms pass_ms"),
    (HEALTH, f"{_ATTEMPT} signal part before after growth text_before text unchecked seconds read_at"),
]
# The identifiers among them, which may not be null.
NEVER_NULL = ("run_id", "device_id", "pool", "workload", "params", "case", "case_id", "status", "signal")


def essential_columns(declared: pa.Schema) -> list[str]:
    """List the columns that a file of this table must have."""
    return next(names.split() for known, names in ESSENTIAL if known is declared)


def table(records: Iterable[Any], schema: pa.Schema) -> pa.Table:
    """Make a table of dataclasses or mappings. Raises ValueError for a key that is not a column."""
    records = list(records)
    keys: set[str] = set()
    for record_type in set(map(type, records)):
        if dataclasses.is_dataclass(record_type):
            keys.update(_stored_fields(record_type))
    keys.update(*(record for record in records if isinstance(record, dict)))
    if undeclared := keys - set(schema.names):
        raise ValueError(f"The table has no column {', '.join(sorted(undeclared))}.")
    rows = [record if isinstance(record, dict) else vars(record) for record in records]
    try:
        return pa.Table.from_pylist(rows, schema)
    except UnicodeEncodeError:  # a file name or message with bytes that are not UTF-8
        return pa.Table.from_pylist([_encodable(row) for row in rows], schema)


def with_column(table: pa.Table, name: str, column: pa.ChunkedArray) -> pa.Table:
    """Replace a column, and keep its place."""
    return table.set_column(table.column_names.index(name), name, column)


def _encodable(value: Any) -> Any:
    """Replace what can't be encoded in a text, or in the keys and values of a mapping."""
    if isinstance(value, Mapping):
        return {_encodable(key): _encodable(item) for key, item in value.items()}
    return value.encode(errors="replace").decode() if isinstance(value, str) else value

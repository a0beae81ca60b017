"""The formats that `import` reads. `--help` imports this, so a format's module is loaded only to read."""

import importlib
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

from fleetmark.orchestrator.inputs.importers.outside_result import MAX_BYTES, ImportRequest

if TYPE_CHECKING:
    from fleetmark.orchestrator.inputs.importers.result_columns import ResultColumns

COMMON_FIELDS = ("device_id", "pool", "host", "time", "date_order")  # of every format
READING_FIELDS = ("clock", "temperature", "power")
TABLE_FIELDS = (
    *("device_id", "pool", "host", "time", "workload", "case", "value", "unit", "higher_is_better"),
    "gpus",
    *READING_FIELDS,
)
# The largest file with each suffix that is searched for a log. Searching reads it a second time.
SEARCHED_BYTES = {".csv": 4 << 20, ".tsv": 4 << 20, ".xlsx": 0, ".xlsm": 0}


@dataclass(frozen=True)
class Importer:
    """How to read one format, and which options it takes."""

    module: str  # in this package; its `read(request)` returns `OutsideResult`s or `ResultColumns`
    suffixes: tuple[str, ...] = ()  # of the files for which it is the default
    is_log: bool = False  # if so, it is the default where its module's `recognises(text)` says so
    set_fields: tuple[str, ...] = COMMON_FIELDS  # what `--set` may give
    column_fields: tuple[str, ...] = ()  # what `--column` may name
    names_pools: bool = False  # whether the file says which pool each device is in

    @property
    def code(self) -> ModuleType:
        return importlib.import_module(f"{__package__}.{self.module}")

    def read(self, request: ImportRequest) -> "ResultColumns":
        from fleetmark.orchestrator.inputs.importers.result_columns import columns_of

        results = self.code.read(request)
        return columns_of(results) if isinstance(results, list) else results


# By the name that `--from` takes.
IMPORTERS: Mapping[str, Importer] = {
    "csv": Importer(
        "csv_table",
        set_fields=(*TABLE_FIELDS, "date_order"),
        column_fields=(*TABLE_FIELDS, "repeat"),
        names_pools=True,
    ),
    "spconv": Importer("spconv_log", is_log=True, set_fields=(*COMMON_FIELDS, "dtype")),
    "google-benchmark": Importer("gbench_json", suffixes=(".json",)),
    "nccl-tests": Importer(
        "nccl_tests_log", is_log=True, set_fields=(*COMMON_FIELDS, "workload"), names_pools=True
    ),
}


def default_for(path: Path) -> Importer:
    """Choose an importer by the file's content, or else by its suffix. Any other file is taken for CSV."""
    from fleetmark.orchestrator.inputs.text_file import read_text

    suffix = path.suffix.lower()
    # A pipe can't be read twice.
    if os.path.isfile(path) and 0 < path.stat().st_size <= SEARCHED_BYTES.get(suffix, MAX_BYTES):
        text = read_text(path, MAX_BYTES)
        for importer in IMPORTERS.values():
            if importer.is_log and importer.code.recognises(text):
                return importer
    return next(
        (importer for importer in IMPORTERS.values() if suffix in importer.suffixes), IMPORTERS["csv"]
    )

"""The formats that `import` reads. `--help` imports this, so a format's module is loaded only to read."""

import importlib
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

from fleetmark.orchestrator.inputs.importers.outside_result import MAX_BYTES, ImportRequest

if TYPE_CHECKING:
    from fleetmark.orchestrator.inputs.importers.result_columns import ResultColumns

COMMON_FIELDS = ("device_id", "pool", "host", "time", "date_order")  # of a format that describes one device
HOST_FIELDS = ("pool", "host", "time", "date_order")  # of a format that tells its devices apart
SERVING_PARAMS = ("prompt_tokens", "output_tokens", "precision", "engine", "deployment")
SERVING_FIELDS = (*COMMON_FIELDS, "gpus", "workload", *SERVING_PARAMS)
READING_FIELDS = ("clock", "temperature", "power")
TABLE_FIELDS = (
    *("device_id", "pool", "host", "time", "workload", "case", "value", "unit", "higher_is_better"),
    "gpus",
    *READING_FIELDS,
)
# The largest file with each suffix that is searched for a log. Searching reads it a second time.
SEARCHED_BYTES = {".csv": 4 << 20, ".tsv": 4 << 20, ".xlsx": 0, ".xlsm": 0}
SIGNED_CHARACTERS = 1 << 20  # how far into a file a signature is looked for


@dataclass(frozen=True)
class Importer:
    """How to read one format, and which options it takes."""

    module: str  # in this package; its `read(request)` returns `OutsideResult`s or `ResultColumns`
    signature: str = ""  # it is the default for a file that has this pattern
    is_log: bool = False  # if so, it is the default where its module's `recognises(text)` says so
    set_fields: tuple[str, ...] = COMMON_FIELDS  # what `--set` may give
    column_fields: tuple[str, ...] = ()  # what `--column` may name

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
    ),
    "spconv": Importer("spconv_log", is_log=True, set_fields=(*COMMON_FIELDS, "dtype")),
    "nccl-tests": Importer("nccl_tests_log", is_log=True, set_fields=(*COMMON_FIELDS, "workload")),
    "inferencex": Importer("tools.inferencex", r'"tput_per_gpu"\s*:', set_fields=("time", "date_order")),
    "vllm": Importer("tools.vllm", r'"output_throughput"\s*:', set_fields=SERVING_FIELDS),
    "guidellm": Importer(
        "tools.guidellm", r'"guidellm_version"|"generative_benchmark"', set_fields=SERVING_FIELDS
    ),
    "mlperf": Importer(
        "tools.mlperf",
        r'(?i)\bMlperfModel\b|"Performance_Result"\s*:|MLPerf Results Summary',
        set_fields=(*COMMON_FIELDS, "gpus", "workload", "deployment"),
    ),
    "superbench": Importer("tools.superbench", r'/return_code(:\d+)?"\s*:', set_fields=HOST_FIELDS),
    "dcgm": Importer(
        "tools.dcgm", r'"DCGM (GPU )?Diagnostic"\s*:|\| Diagnostic +\| Result', set_fields=HOST_FIELDS
    ),
    "gpu-fryer": Importer(
        "tools.gpu_fryer", r'Detected GPU #\d+: "|GPU #\d+: +\d+ Gflops/s \(min', set_fields=HOST_FIELDS
    ),
    "google-benchmark": Importer("gbench_json", r'"benchmarks"\s*:\s*\['),
}


def default_for(path: Path, is_mapped: bool = False) -> Importer:
    """Choose an importer by the file's content. Any other file is taken for a table.

    `is_mapped` says that the user has named columns, and so reads even a known tool's table their own way.
    """
    from fleetmark.orchestrator.inputs.text_file import read_text

    # A pipe can't be read twice.
    if os.path.isfile(path) and 0 < path.stat().st_size <= SEARCHED_BYTES.get(path.suffix.lower(), MAX_BYTES):
        text = read_text(path, MAX_BYTES)
        for importer in IMPORTERS.values():
            if importer.is_log and importer.code.recognises(text):
                return importer
            if (
                importer.signature
                and not is_mapped
                and re.search(importer.signature, text[:SIGNED_CHARACTERS])
            ):
                return importer
    return IMPORTERS["csv"]

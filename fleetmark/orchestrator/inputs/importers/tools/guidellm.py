"""Imports guidellm's JSON report, in which each benchmark is one load."""

import re
from collections.abc import Iterator

from fleetmark.orchestrator.inputs.importers.outside_result import MAX_BYTES, ImportRequest, OutsideResult
from fleetmark.orchestrator.inputs.importers.tools import rows
from fleetmark.orchestrator.inputs.importers.tools.rows import first, number
from fleetmark.orchestrator.inputs.sheets import json_rows
from fleetmark.orchestrator.inputs.sheets.record import Record
from fleetmark.orchestrator.inputs.text_file import read_text

# Its `time_per_output_token_ms` includes the first token. Our TPOT is its inter-token latency.
LATENCIES = [
    f"metrics.{name}_ms.successful.{statistic}"
    for name in ("time_to_first_token", "inter_token_latency")
    for statistic in ("median", "percentiles.p99")
]


def read(request: ImportRequest) -> list[OutsideResult]:
    """Read a result from each benchmark."""
    return rows.map_rows(request, _benchmarks(request), _result)


def _benchmarks(request: ImportRequest) -> Iterator[Record]:
    for line, report in json_rows.objects(read_text(request.path, MAX_BYTES), request.path):
        shared = json_rows.flatten(report | {"benchmarks": None})
        benchmarks = report.get("benchmarks")
        for index, benchmark in enumerate(benchmarks if isinstance(benchmarks, list) else [], start=1):
            cells = json_rows.flatten(benchmark | {"requests": None}) if isinstance(benchmark, dict) else {}
            yield Record(shared | cells, f"{request.path}, line {line}, benchmark {index}")


def _result(request: ImportRequest, row: Record) -> OutsideResult:
    def strategy(name: str) -> tuple[str, str]:
        return f"config.strategy.{name}", f"args.strategy.{name}"

    def length(name: str) -> int | None:
        data = first(row, "config.spec.data", "config.requests.data", "request_loader.data")
        asked = re.search(rf"\b{name}_tokens\W+(\d{{1,9}})", data)
        measured = number(row, f"metrics.{name}_token_count.successful.mean")
        return rows.length(int(asked[1]) if asked else 0, measured)

    device, kind = request.single_device(), first(row, *strategy("type_"))
    params = {
        "concurrency": 1 if kind == "synchronous" else number(row, *strategy("streams")),
        "request_rate": float(f"{number(row, *strategy('rate')):.3g}"),
        "deployment": "" if kind in ("synchronous", "concurrent") else kind,
        "prompt_tokens": length("prompt"),
        "output_tokens": length("output"),
        "gpus": rows.stated_gpus(request, row),
    }
    passed, failed = (
        number(row, f"metrics.request_totals.{status}", f"request_totals.{status}")
        for status in ("successful", "errored")
    )
    # Requests that were still running at the end have not failed, and their tokens count.
    counted = "successful" if failed or not passed else "total"
    rate = row.number(f"metrics.output_tokens_per_second.{counted}.mean")
    outcome = rows.served(rate, rows.latencies(row, LATENCIES, 1e-3), passed, failed)
    model = first(row, "config.backend.model", "worker.backend_model")
    time = first(row, "start_time", "scheduler_metrics.start_time")
    return rows.result_of(request, row, device, model, params, outcome, time)

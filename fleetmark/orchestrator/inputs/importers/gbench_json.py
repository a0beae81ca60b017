"""Imports Google Benchmark's JSON report."""

import re

from fleetmark.orchestrator.inputs.google_benchmark_report import BenchmarkResult, ReportError, parse_report
from fleetmark.orchestrator.inputs.importers.outside_result import (
    MAX_BYTES,
    Figure,
    ImportRequest,
    NoFigure,
    OutsideResult,
)
from fleetmark.orchestrator.inputs.text_file import read_text
from fleetmark.orchestrator.model.errors import InputError
from fleetmark.orchestrator.model.status import Status

DATE = re.compile(r'"context"\s*:\s*\{[^{}]*?"date"\s*:\s*"([^"]+)"')


def read(request: ImportRequest) -> list[OutsideResult]:
    """Read a result from each repetition of each benchmark."""
    text = read_text(request.path, MAX_BYTES)
    try:
        benchmarks = parse_report(text)
    except ReportError as error:
        raise InputError(f"{request.path}: {error}") from None
    device, time = request.single_device(), request.stated_time
    if not time and (date := DATE.search(text)):
        time = request.read_time(date[1], str(request.path))
    return [
        OutsideResult(
            location=f"{request.path}, {benchmark.name}",
            device=device,
            case=benchmark.name,
            workload=re.split("[/<#]", benchmark.name)[0],  # without arguments, template types or number
            outcome=outcome,
            time=time,
        )
        for benchmark in benchmarks
        for outcome in _outcomes(benchmark)
    ]


def _outcomes(benchmark: BenchmarkResult) -> list[Figure | NoFigure]:
    if benchmark.status != Status.OK:
        return [NoFigure(benchmark.status, benchmark.message)]
    return [Figure(seconds, "s") for seconds in benchmark.seconds]

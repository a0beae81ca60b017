"""Imports MLPerf Inference's table of submissions, or the `mlperf_log_summary.txt` of one run."""

import re

from fleetmark.orchestrator.inputs.importers.outside_result import (
    Figure,
    ImportRequest,
    NoFigure,
    OutsideResult,
)
from fleetmark.orchestrator.inputs.importers.tools import rows
from fleetmark.orchestrator.inputs.importers.tools.rows import LeftOut, first, number
from fleetmark.orchestrator.inputs.sheets.record import Record, whole_key
from fleetmark.orchestrator.model.status import Status

# Of summary.csv, and of summary_results.json, whose `a#` is the accelerators per node.
HEADERS = [
    ("mlperfmodel", "scenario", "result", "units", "number_of_nodes", "accelerators_per_node"),
    ("model", "scenario", "performance_result", "performance_units", "nodes", "a"),
]
LOG_TITLE = "MLPerf Results Summary"
LOG_RATES = {"tokens/s": "tokens_per_second", "samples/s": "samples_per_second"}
LOG_LATENCIES = [
    f"{percent}_00_percentile_{name}_ns"
    for name in ("first_token_latency", "time_to_output_token")
    for percent in (50, 99)
]
# The rows whose result is in tokens per second, which v5.1's table calls queries or samples.
COUNTS_TOKENS = re.compile("(llama|mixtral|deepseek|gpt).* interactive|whisper.* offline")


def read(request: ImportRequest) -> list[OutsideResult]:
    """Read a result from each row of the table, or from each run in the log."""
    if request.path.suffix.lower() in (".txt", ".log"):
        _, *runs = request.read_log().split(LOG_TITLE)
        if runs:
            return rows.map_rows(request, (_log_row(request, run) for run in runs), _log_result)
    return rows.map_rows(request, rows.read_rows(request, HEADERS), _table_result)


def _table_result(request: ImportRequest, row: Record) -> OutsideResult:
    if "gpus" in request.constants or "pool" in request.constants:
        raise row.error("the table names each system's accelerators. Remove --set pool and --set gpus.")
    pool = first(row, "accelerator_model_name", "accelerator")
    per_node = first(row, "accelerators_per_node", "a")
    if not (pool and re.fullmatch(r"[1-9]\d*(\.0)?", per_node)):
        raise LeftOut("without a number of accelerators")
    if re.search(r"\(x\d+\)| \+ |, (AMD|NVIDIA|Intel)", pool):
        raise LeftOut("with two models of accelerator")
    unit = first(row, "units", "performance_units").lower().replace("latency (ms)", "ms")
    if unit != "ms" and not unit.endswith("/s"):
        raise LeftOut("of power or energy")
    # In the open division, a submitter may change the model.
    is_open = first(row, "division", "category").lower() == "open"
    benchmark = first(row, "mlperfmodel", "model")
    model = first(row, "usedmodel", "model") if is_open else benchmark
    scenario = row.text("scenario").lower()
    if COUNTS_TOKENS.fullmatch(f"{benchmark} {scenario}"):
        unit = "tokens/s"
    nodes = row.number("nodes" if "nodes" in row.cells else "number_of_nodes", positive=True)
    params = {
        "scenario": scenario,
        "division": "open" * is_open,
        "benchmark": benchmark * (model != benchmark),  # which sets the accuracy to reach
        "gpus": float(per_node) * nodes,
        "deployment": "/".join(
            filter(
                None, [first(row, "organization", "submitter"), first(row, "platform"), first(row, "version")]
            )
        ),
    }
    value = number(row, "result", "performance_result")
    outcome: Figure | NoFigure = Figure(value, unit, unit != "ms")
    if value <= 0 or number(row, "errors"):
        outcome = NoFigure(Status.ERROR, "MLPerf's checker found no valid result.")
    return rows.result_of(
        request, row, rows.published_device(request, "mlperf", pool), model, params, outcome
    )


def _log_row(request: ImportRequest, run: str) -> Record:
    lines = (line.partition(":") for line in reversed(run.splitlines()))  # the first of a name counts
    cells = {whole_key(name): text.strip() for name, _, text in lines if text.strip()}
    # The Server scenario's rates are `Completed ...`, and some token rates are marked `(inferred)`.
    cells = {re.sub("^completed_|_inferred$", "", key): text for key, text in cells.items()}
    return Record(cells, str(request.path))


def _log_result(request: ImportRequest, row: Record) -> OutsideResult:
    device, scenario = request.single_device(), row.text("scenario").lower()
    unit = next((unit for unit, key in LOG_RATES.items() if key in row.cells), None)
    if not unit or scenario not in ("offline", "server"):
        raise row.error("only a performance run of the Offline or Server scenario has a rate to import.")
    outcome: Figure | NoFigure = NoFigure(Status.ERROR, f"MLPerf's result is {row.text('result_is')}.")
    if row.text("result_is") == "VALID":
        rate = row.number(LOG_RATES[unit], positive=True)
        outcome = Figure(rate, unit, True, rows.latencies(row, LOG_LATENCIES, 1e-9))
    params = {"scenario": scenario, "gpus": rows.stated_gpus(request, row)}
    return rows.result_of(request, row, device, "", params, outcome)

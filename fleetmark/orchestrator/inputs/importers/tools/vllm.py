"""Imports what `vllm bench serve --save-result` and SGLang's `bench_serving` write."""

from fleetmark.orchestrator.inputs.importers.outside_result import ImportRequest, OutsideResult
from fleetmark.orchestrator.inputs.importers.tools import rows
from fleetmark.orchestrator.inputs.importers.tools.rows import first, number
from fleetmark.orchestrator.inputs.sheets.record import Record

HEADER = ("output_throughput", "completed")
LATENCIES = ("median_ttft_ms", "p99_ttft_ms", "median_tpot_ms", "p99_tpot_ms")


def read(request: ImportRequest) -> list[OutsideResult]:
    """Read a result from each load."""
    return rows.map_rows(request, rows.read_rows(request, [HEADER]), _result)


def _result(request: ImportRequest, row: Record) -> OutsideResult:
    device = request.single_device()
    passed = row.number("completed")
    failed = max(number(row, "failed"), number(row, "num_prompts") - passed)
    rate = 0 if first(row, "request_rate").lower().startswith("inf") else number(row, "request_rate")
    # SGLang writes the random dataset's lengths for every dataset.
    is_random = first(row, "dataset_name").startswith("random")
    lengths = {
        name: rows.length(
            is_random and number(row, f"random_{side}_len"),
            passed and number(row, f"total_{side}_tokens") / passed,
        )
        for name, side in (("prompt_tokens", "input"), ("output_tokens", "output"))
    }
    params = {
        **lengths,
        # With neither limit, all the requests are sent at once.
        "concurrency": number(row, "max_concurrency") or (0 if rate else passed + failed),
        "request_rate": rate,
        "burstiness": rate and number(row, "burstiness") != 1 and number(row, "burstiness"),
        "gpus": rows.stated_gpus(request, row),
        # `--metadata` adds such fields.
        **{name: first(row, name, f"server_info_{name}_size") for name in ("tp", "pp", "ep", "dp")},
        **{name: first(row, name) for name in ("engine", "precision")},
        "deployment": first(row, "deployment", "label", "tag"),
    }
    outcome = rows.served(
        row.number("output_throughput"), rows.latencies(row, LATENCIES, 1e-3), passed, failed
    )
    model = first(row, "model_id", "server_info_model_path")
    return rows.result_of(request, row, device, model, params, outcome, first(row, "date"))

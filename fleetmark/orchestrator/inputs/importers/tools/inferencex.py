"""Imports InferenceX's results: the JSON that its runs save, or that its site's API returns."""

import math
import re
from dataclasses import replace

from fleetmark.orchestrator.inputs.importers.outside_result import ImportRequest, OutsideResult
from fleetmark.orchestrator.inputs.importers.tools import rows
from fleetmark.orchestrator.inputs.importers.tools.rows import LeftOut, first, is_true, number
from fleetmark.orchestrator.inputs.sheets.record import Record

HEADERS = [("hw", "conc", "tput_per_gpu"), ("hardware", "conc", "metrics_tput_per_gpu")]
LATENCIES = ("median_ttft", "p99_ttft", "median_tpot", "p99_tpot")


def read(request: ImportRequest) -> list[OutsideResult]:
    """Read a result from each row."""
    return rows.map_rows(request, rows.read_rows(request, HEADERS), _result)


def _result(request: ImportRequest, row: Record) -> OutsideResult:
    row = replace(row, cells={key.removeprefix("metrics_"): text for key, text in row.cells.items()})
    if not (number(row, "isl") > 0 and number(row, "osl") > 0):
        raise LeftOut("without fixed lengths of prompt and reply")
    if _pool(first(row, "prefill_hw")) != _pool(first(row, "decode_hw")):
        raise LeftOut("with two models of GPU")
    gpus = _gpus(row)
    params = {
        "concurrency": row.number("conc", positive=True),
        "prompt_tokens": number(row, "isl"),
        "output_tokens": number(row, "osl"),
        "precision": first(row, "precision").lower(),
        "engine": first(row, "framework"),
        "gpus": gpus,
        "deployment": _deployment(row),
    }
    outcome = rows.served(_output_rate(row, gpus), rows.latencies(row, LATENCIES, 1))
    device = rows.published_device(request, "inferencex", _pool(first(row, "hardware") or row.text("hw")))
    model = first(row, "infmax_model_prefix") or row.text("model")
    return rows.result_of(request, row, device, model, params, outcome, first(row, "date"))


def _pool(runner: str) -> str:
    """Take the GPU's name from a runner's, such as `cluster:h200-nv_0`."""
    return re.split("[-_]", runner.rpartition(":")[2])[0].upper()


def _gpus(row: Record) -> float:
    """Count all the GPUs of a row. For one node, the API's `num_prefill_gpu` and `num_decode_gpu` don't."""
    if not is_true(row, "is_multinode"):
        tp = row.number("tp" if "tp" in row.cells else "decode_tp", positive=True)
        return tp * (number(row, "pp", "decode_pp") or 1) * (number(row, "pcp_size", "decode_pcp_size") or 1)
    prefill, decode = row.number("num_prefill_gpu", positive=True), row.number("num_decode_gpu")
    return prefill if prefill == decode and not _has_roles(row) else prefill + decode


def _has_roles(row: Record) -> bool:
    """Say whether a row's input and output rates are per prefill GPU and per decode GPU."""
    if not (prompts := number(row, "input_tput_per_gpu")):
        return is_true(row, "disagg")
    both = prompts + number(row, "output_tput_per_gpu")
    return not math.isclose(both, row.number("tput_per_gpu"), rel_tol=0.01)


def _output_rate(row: Record, gpus: float) -> float:
    """Return the output tokens per second of the whole system."""
    per_gpu = number(row, "output_tput_per_gpu")
    if per_gpu and not _has_roles(row):
        return per_gpu * gpus
    if per_gpu and is_true(row, "is_multinode"):
        return per_gpu * (number(row, "num_decode_gpu") or gpus)
    # Early rows lack the output rate or the number of decode GPUs. Their total splits as the lengths do.
    return row.number("tput_per_gpu") * gpus * number(row, "osl") / (number(row, "isl") + number(row, "osl"))


def _deployment(row: Record) -> str:
    """Describe the setup, such as `tp8-ep8+mtp`, or `prefill-2xtp4+decode-1xtp16` on several nodes."""

    def layout(role: str) -> str:
        def keys(name: str) -> tuple[str, str]:
            return f"{role}_{name}", name

        workers = number(row, f"{role}_num_workers")
        parts = [f"{workers:g}x" * (workers > 0) + f"tp{number(row, *keys('tp')):g}"]
        for name in ("ep", "pp", "dcp_size", "pcp_size"):
            if (size := number(row, *keys(name))) > 1:
                parts.append(f"{name.removesuffix('_size')}{size:g}")
        return "-".join(parts + ["dpa"] * is_true(row, *keys("dp_attention")))

    if is_true(row, "is_multinode"):
        parts = [f"{role}-{layout(role)}" for role in ("prefill", "decode") if number(row, f"num_{role}_gpu")]
    else:
        parts = [layout("decode"), "disagg" * is_true(row, "disagg")]
    return "+".join(filter(None, [*parts, first(row, "spec_method", "spec_decoding")]))

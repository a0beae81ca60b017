"""What the tools that write a table share: reading its rows, and making a result of one."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence

from fleetmark.orchestrator.inputs.importers.csv_table.gpu_counts import system_size
from fleetmark.orchestrator.inputs.importers.outside_result import (
    MAX_BYTES,
    Figure,
    ImportRequest,
    NoFigure,
    OutsideDevice,
    OutsideResult,
    is_blank,
    is_not_available,
)
from fleetmark.orchestrator.inputs.importers.registry import SERVING_PARAMS
from fleetmark.orchestrator.inputs.sheets.layout import Layout
from fleetmark.orchestrator.inputs.sheets.record import Record
from fleetmark.orchestrator.inputs.sheets.sheet import read_table
from fleetmark.orchestrator.model import identity, serving
from fleetmark.orchestrator.model.errors import InputError
from fleetmark.orchestrator.model.flags import Flag
from fleetmark.orchestrator.model.formatting import count
from fleetmark.orchestrator.model.status import Status

LATENCIES = ("ttft_p50_s", "ttft_p99_s", "tpot_p50_s", "tpot_p99_s")
# Lengths that people ask for. A tokenizer or a chat template moves the measured mean by a few tokens.
USUAL_LENGTHS = [base << shift for base in (2, 3) for shift in range(20)] + [
    base * 10**power for base in (10, 15, 20, 25, 30, 40, 50, 60, 80) for power in range(5)
]


class LeftOut(Exception):
    """A row that is no result of one model of GPU. Its message says why."""


def read_rows(request: ImportRequest, headers: Sequence[Collection[str]]) -> list[Record]:
    """Read a tool's table, in any format, without the cells that stand for nothing."""
    layout = Layout(headers, numeric=[key for keys in headers for key in keys], subjects=())
    records = read_table(request.path, layout, request.warn, MAX_BYTES).records()
    for cells in (record.cells for record in records):
        for key, text in list(cells.items()):
            if not text[-1].isdigit() and (is_blank(text) or is_not_available(text) or text.lower() == "nan"):
                del cells[key]
    return records


def map_rows(
    request: ImportRequest, rows: Iterable[Record], convert: Callable[[ImportRequest, Record], OutsideResult]
) -> list[OutsideResult]:
    """Convert each row, and warn once of each reason to leave rows out."""
    results, left_out = [], defaultdict(list)
    for row in rows:
        try:
            results.append(convert(request, row))
        except LeftOut as reason:
            left_out[str(reason)].append(row.location)
    for why, locations in left_out.items():
        request.warn(f"Left out {count(len(locations), 'row')} {why}. The first is at {locations[0]}.")
    if not results:
        raise InputError(f"{request.path} has no result to import.")
    return results


def first(row: Record, *keys: str) -> str:
    """Return the first of these cells that is filled, as a tool's versions name one field differently."""
    return next((row.cells[key] for key in keys if key in row.cells), "")


def number(row: Record, *keys: str) -> float:
    """Return the number in the first of these cells that is filled, or 0."""
    return next((row.number(key) for key in keys if key in row.cells), 0)


def is_true(row: Record, *keys: str) -> bool:
    return first(row, *keys).lower() in ("true", "1", "yes")


def stated_gpus(request: ImportRequest, row: Record) -> int:
    """Return the number of GPUs of a file that doesn't give it. Taking it for 1 would understate the cost."""
    text = request.constants.get("gpus") or first(row, "gpus")
    try:
        gpus = system_size([text] if text else [], request.constants.get("pool", ""))
    except ValueError as error:
        raise row.error(f"gpus {error}") from None
    if not gpus:
        raise InputError(f"{request.path} doesn't say how many GPUs did the work. Add --set gpus=N.")
    return int(gpus)


def length(requested: float, measured: float) -> int | None:
    """Choose a length in tokens for a label, so that the same load on two pools is the same case."""
    if requested and (not measured or abs(measured / requested - 1) <= 0.2):
        return round(requested)
    if measured <= 0:
        return None
    usual = min(USUAL_LENGTHS, key=lambda tokens: abs(tokens - measured))
    return usual if abs(measured / usual - 1) <= 0.05 else round(float(f"{measured:.2g}"))


def latencies(row: Record, keys: Sequence[str], seconds: float) -> dict[str, float]:
    """Name the cells that hold `LATENCIES`, in units of `seconds`. Tools write 0 for none."""
    found = {name: number(row, key) * seconds for name, key in zip(LATENCIES, keys, strict=True)}
    return {name: value for name, value in found.items() if value > 0}


def served(rate: float, metrics: dict[str, float], passed: float = 0, failed: float = 0) -> Figure | NoFigure:
    """Judge a load by its output tokens per second, and its requests where the tool counts them."""
    message = f"{failed:.0f} of {passed + failed:.0f} requests failed." if failed > 0 else None
    if failed > serving.MAX_FAILED_SHARE * (passed + failed) or not 0 < rate < math.inf:
        return NoFigure(Status.ERROR, message or "The server gave no tokens.")
    if passed:
        metrics = metrics | {"requests": passed + failed, "failed_requests": failed}
    return Figure(rate, serving.UNIT, True, metrics, Flag.FAILED_REQUESTS if message else None, message)


def result_of(
    request: ImportRequest,
    row: Record,
    device: OutsideDevice,
    model: str,
    params: Mapping[str, object],
    outcome: Figure | NoFigure,
    time: str = "",
) -> OutsideResult:
    """Make a row's result. `--set` overrides its model and parameters, and empty parameters are left out."""
    # One model is served under several paths, such as `Qwen/Qwen3-8B` and `/models/Qwen3-8B`.
    workload = request.constants.get("workload") or re.split(r"[/\\]", model.rstrip("/\\"))[-1]
    if not workload:
        raise row.error("the model is not named. Add --set workload=NAME.")
    stated = {name: text for name, text in request.constants.items() if name in SERVING_PARAMS}
    shown = {
        name: re.sub(r"[\s,=\[\]]+", "_", value) if isinstance(value, str) else f"{value:.10g}"
        for name, value in {**params, **stated}.items()
        if value and (name, value) != ("gpus", 1)
    }
    return OutsideResult(
        location=row.location,
        device=device,
        case=identity.label(workload, shown),
        workload=workload,
        params=shown,
        outcome=outcome,
        time=request.stated_time or (request.read_time(time, row.location) if time else None),
    )


def published_device(request: ImportRequest, tool: str, pool: str) -> OutsideDevice:
    """Describe one device for all of a pool's published results, which name no card."""
    return OutsideDevice(f"{tool}:{pool}", pool, request.constants.get("host"))

"""Imports SuperBench's `results-summary.jsonl`, which has a line of `benchmark/metric:rank` for each node."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from statistics import multimode
from typing import NamedTuple

from fleetmark.orchestrator.inputs.importers.outside_result import (
    MAX_BYTES,
    PASSED,
    Figure,
    ImportRequest,
    NoFigure,
    OutsideDevice,
    OutsideResult,
)
from fleetmark.orchestrator.inputs.sheets import json_rows
from fleetmark.orchestrator.inputs.text_file import read_text
from fleetmark.orchestrator.model import identity, units
from fleetmark.orchestrator.model.errors import InputError
from fleetmark.orchestrator.model.formatting import listed
from fleetmark.orchestrator.model.status import Status

KEY = re.compile(r"(?P<benchmark>.+?)(?P<run>/\d+)?/(?P<metric>[^/]+?)(:(?P<rank>\d{1,4}))?")
NOT_OF_GPUS = re.compile("ib-|cpu-|disk|tcp-|gpcnet|[nr]ccl-")  # their ranks are NICs, sockets or groups
CHECK = re.compile(r"gpu_(?P<gpu>\d{1,4})_pass|.*(_correctness|tests_pass)")
# What is no speed, or repeats another metric. The bandwidth of a small message is rounded to 0.
SKIPPED = re.compile(
    r"monitor/|gpu-burn.*/(time|abort)$|.*(train_step_time|inference_step_time|steptime_|_algbw$|_\d{1,6}_busbw$)"
)
# The file has no units. The first pattern that `benchmark/metric` matches gives one.
UNITS = {
    "(cublas|hipblas)lt.*_flops$|.*_tflops$": "TFLOP/s",
    r"gemm-flops.*/int\d": "GOP/s",
    "gemm-flops|cpu-hpl.*/throughput": "GFLOP/s",
    "cpu-(stream|memory).*(_throughput|_bw)$": "MB/s",
    "cpu-memory.*_lat$|disk.*_lat_ns": "ns",
    "cpu-(stream|hpl).*time": "s",
    "disk.*_iops$": "IO/s",
    "(cublas|cudnn)-function.*_time$|[nr]ccl-bw.*_time$|ib-.*_lat_": "us",
    "(mem-bw|gpu-(sm-)?copy-bw|gpu-stream|nvbandwidth|[nr]ccl-bw|ib-).*/.*(bw(_|$)|dtoh|htod)": "GB/s",
    ".*/.*((train|inference)_throughput|throughput_(train|inference))": "samples/s",
    "(kernel-launch|pytorch-|tensorrt-|ort-|tcp-|dist-inference).*/.*(time|overhead|cost)": "ms",
}
BY_RETURN_CODE = {10: Status.UNSUPPORTED, 34: Status.UNSUPPORTED, 124: Status.TIMEOUT}


class Case(NamedTuple):
    benchmark: str
    metric: str
    is_of_gpu: bool  # or else of a whole node


class Entry(NamedTuple):
    line: int
    node: str
    gpu: int | None
    case: Case
    outcome: Figure | NoFigure


def read(request: ImportRequest) -> list[OutsideResult]:
    """Read each GPU's metrics. A whole node's go to a pool of nodes, so that they are compared with those."""
    entries: list[Entry] = []
    unknown: set[str] = set()
    for line, record in json_rows.objects(read_text(request.path, MAX_BYTES), request.path):
        cells = json_rows.flatten(record)
        if not (node := cells.pop("node", request.constants.get("host"))):
            raise InputError(f"{request.path}, line {line} names no node. Add --set host=NAME.")
        entries += _entries(line, node, cells, unknown)
    if unknown:
        request.warn(f"Left out the metrics whose unit is not known: {listed(sorted(unknown), 5)}.")
    if not entries:
        raise InputError(f"{request.path} has no metric of SuperBench, such as gemm-flops/fp32_flops:0.")
    pool = request.single_device().pool
    return [
        OutsideResult(
            location=f"{request.path}, line {line}",
            device=OutsideDevice(f"{node}:gpu{gpu}", pool, node)
            if case.is_of_gpu
            else OutsideDevice(node, f"{pool} nodes", node),
            case=identity.label(case.benchmark, {"metric": case.metric}),
            params={"metric": case.metric},
            outcome=outcome,
            time=request.stated_time,
        )
        for line, node, gpu, case, outcome in _with_failures_spread(entries)
    ]


def _entries(line: int, node: str, cells: dict[str, str], unknown: set[str]) -> Iterator[Entry]:
    """Yield a node's figures and failed return codes. Add the metrics without a known unit to `unknown`."""
    series: dict[tuple[str, str, str], dict[int | None, float]] = defaultdict(dict)
    for key, text in cells.items():
        if match := KEY.fullmatch(key):
            value = float(text) if re.fullmatch(r"-?\d+(\.\d+)?([eE][-+]?\d\d?)?", text) else math.nan
            rank = int(match["rank"]) if match["rank"] else None
            series[match["benchmark"], match["metric"], match["run"] or ""][rank] = value
    sizes = Counter[str]()
    for (benchmark, _, _), by_rank in series.items():
        if None not in by_rank and not NOT_OF_GPUS.match(benchmark):
            sizes[benchmark] = max(sizes[benchmark], *(1 + (rank or 0) for rank in by_rank))
    # A benchmark may have a rank for each pair of a GPU and a NUMA node.
    usual_size = max(multimode(sizes.values()), default=0)
    for (benchmark, metric, _), by_rank in series.items():
        name, check = f"{benchmark}/{metric}", CHECK.fullmatch(metric)
        unit = next((unit for pattern, unit in UNITS.items() if re.match(pattern, name.lower())), None)
        if SKIPPED.match(name):
            continue
        if not (unit or check or metric == "return_code"):
            unknown.add(name)
            continue
        # A failed rank has no metrics, and SuperBench numbers those of the others without a gap.
        codes = series.get((benchmark, "return_code", ""), {})
        passed = sorted(rank for rank, code in codes.items() if rank is not None and code == 0)
        if len(passed) < len(codes) and metric != "return_code" and set(by_rank) == set(range(len(passed))):
            by_rank = {rank: by_rank[place] for place, rank in enumerate(passed)}
        for rank, value in by_rank.items():
            gpu = int(check["gpu"]) if check and check["gpu"] else rank
            case = Case(benchmark, "pass" if check and check["gpu"] else metric, gpu is not None)
            if gpu is not None and (NOT_OF_GPUS.match(benchmark) or sizes[benchmark] > usual_size):
                case = Case(benchmark, metric if metric == "return_code" else f"{metric}:{gpu}", False)
            if metric != "return_code" or value != 0:
                yield Entry(line, node, gpu if case.is_of_gpu else None, case, _outcome(metric, value, unit))


def _outcome(metric: str, value: float, unit: str | None) -> Figure | NoFigure:
    if metric == "return_code":
        status = next((status for code, status in BY_RETURN_CODE.items() if code == value), Status.ERROR)
        return NoFigure(status, f"SuperBench's return code is {value:g}.")
    if not unit or CHECK.fullmatch(metric):
        return PASSED if value > 0 else NoFigure(Status.WRONG_RESULT, f"SuperBench's {metric} is {value:g}.")
    if value > 0:
        return Figure(value, unit, bool(units.is_higher_better(unit)))
    return NoFigure(Status.ERROR, f"SuperBench's {metric} is {value:g}.")


def _with_failures_spread(entries: list[Entry]) -> Iterator[Entry]:
    """Make a failed return code an error in each case of its benchmark, where it has peers that passed."""
    figures = [entry for entry in entries if entry.case.metric != "return_code"]
    places: dict[str, dict[tuple[int | None, Case], None]] = defaultdict(dict)
    for entry in figures:
        places[entry.case.benchmark][entry.gpu, entry.case] = None
    failures = {}
    for failure in (entry for entry in entries if entry.case.metric == "return_code"):
        known = places[failure.case.benchmark]
        alike = [(failure.gpu, case) for _, case in known if case.is_of_gpu == failure.case.is_of_gpu]
        for gpu, case in alike or known or [(failure.gpu, failure.case)]:
            failures[failure.line, failure.node, gpu, case] = failure._replace(gpu=gpu, case=case)
    yield from (entry for entry in figures if entry[:4] not in failures)
    yield from failures.values()

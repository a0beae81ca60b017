"""Imports gpu-fryer's log: each GPU's speed under a matrix load, and whether it was throttled."""

import re
from collections.abc import Iterator

from fleetmark.orchestrator.inputs.importers.outside_result import (
    Figure,
    ImportRequest,
    NoFigure,
    OutsideDevice,
    OutsideResult,
)
from fleetmark.orchestrator.model import identity
from fleetmark.orchestrator.model.errors import InputError
from fleetmark.orchestrator.model.flags import Flag
from fleetmark.orchestrator.model.status import Status

DETECTED = re.compile(r'Detected GPU #(\d{1,4}): "(.+)"(?: \(([0-9a-f-]{36})\))?')
SUMMARY = re.compile(r"GPU #(\d{1,4}): +(\d{1,12}) Gflops/s")
PROBLEM = re.compile(r"- GPU #?(\d{1,4})\W*([A-Za-z].*)")
VERDICT = re.compile("All GPUs seem healthy|Some GPUs are not healthy")
PANIC = re.compile(r"Unable to burn GPU #(\d{1,4}): (.*)")
PRECISIONS = re.compile(r"Using precision\(s\): (.*)")


def read(request: ImportRequest) -> list[OutsideResult]:
    """Read a result for each GPU of each run in the log."""
    text = request.read_log()
    starts, seen = [0], set[str]()
    for match in DETECTED.finditer(text):
        if match[1] in seen:
            starts.append(match.start())
            seen.clear()
        seen.add(match[1])
    runs = [text[start:end] for start, end in zip(starts, [*starts[1:], None], strict=True)]
    if not all(map(VERDICT.search, runs[:-1])) or any(len(VERDICT.findall(run)) > 1 for run in runs):
        raise InputError(f"{request.path} mixes several runs, or has one that is cut short. Split it by run.")
    if results := [result for run in runs for result in _results(request, run)]:
        return results
    raise InputError(f"{request.path} has no GPU's result. Save gpu-fryer's output without --json.")


def _results(request: ImportRequest, run: str) -> Iterator[OutsideResult]:
    cards = {gpu: (name, uuid) for gpu, name, uuid in DETECTED.findall(run)}
    speeds, panics = dict(SUMMARY.findall(run)), dict(PANIC.findall(run))
    used = PRECISIONS.search(run)
    params = {"dtype": "+".join(used[1].lower().split())} if used else {}
    for gpu in sorted(cards.keys() | speeds.keys(), key=int):
        name, uuid = cards.get(gpu, (None, ""))
        device = request.numbered_device(int(gpu), name)
        problems = [problem.strip() for number, problem in PROBLEM.findall(run) if number == gpu]
        outcome: Figure | NoFigure
        if gpu in panics:
            outcome = NoFigure(Status.CRASHED, f"gpu-fryer could not load it: {panics[gpu].strip()}")
        elif gpu not in speeds or not VERDICT.search(run):
            outcome = NoFigure(Status.NOT_RUN, "gpu-fryer hung, or its log is cut short.")
        elif "not healthy" in run and not PROBLEM.search(run):
            outcome = NoFigure(
                Status.NOT_RUN, "gpu-fryer found an unhealthy GPU, and the log doesn't name it."
            )
        else:
            outcome = _outcome(float(speeds[gpu]), problems)
        yield OutsideResult(
            location=str(request.path),
            device=OutsideDevice(f"GPU-{uuid}", device.pool, device.host) if uuid else device,
            case=identity.label("gpu_fryer", params),
            params=params,
            outcome=outcome,
            time=request.stated_time,
        )


def _outcome(gflops: float, problems: list[str]) -> Figure | NoFigure:
    """Judge a GPU. A speed of 0 stays a figure, which `check` fails even if every GPU has it."""
    message = f"gpu-fryer says: {'. '.join(problems)}." if problems else None
    if any("throttled" in problem for problem in problems):
        return Figure(gflops, "GFLOP/s", True, flag=Flag.THROTTLED, message=message)
    if problems and gflops:
        return NoFigure(Status.ERROR, f"It reached {gflops:,.0f} GFLOP/s. {message}")
    return Figure(gflops, "GFLOP/s", True)

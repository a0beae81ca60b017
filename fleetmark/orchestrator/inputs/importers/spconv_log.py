"""Imports the output of spconv's benchmark, with lines such as `basic[f16|ConvAlgo.Native|forward] 12.3`."""

import re

from fleetmark.orchestrator.inputs.importers.outside_result import (
    MAX_BYTES,
    NOT_AVAILABLE,
    Figure,
    ImportRequest,
    NoFigure,
    OutsideResult,
    is_not_available,
)
from fleetmark.orchestrator.inputs.sheets.record import Record
from fleetmark.orchestrator.inputs.text_file import read_text
from fleetmark.orchestrator.model import identity
from fleetmark.orchestrator.model.errors import InputError
from fleetmark.orchestrator.model.status import Status

RESULT_LINE = re.compile(r"\s*(basic(?:-L)?)\[(\w+)\|(?:ConvAlgo\.)?(\w+)\|(forward|backward)\]\s*(.*?)\s*$")
SCENES = {"basic": "basic", "basic-L": "large"}  # our name for each of spconv's


def recognises(text: str) -> bool:
    """Say whether a text has a line of spconv's results."""
    return any(map(RESULT_LINE.match, text.splitlines()))


def read(request: ImportRequest) -> list[OutsideResult]:
    """Read a result from each line that has one."""
    device = request.single_device()
    results = []
    for number, line in enumerate(read_text(request.path, MAX_BYTES).splitlines(), start=1):
        match = RESULT_LINE.match(line)
        if not match:
            continue
        scene, dtype, algo, phase, milliseconds = match.groups()
        if dtype == "f32":  # spconv prints TF32 as f32 too, so the user may say which it was
            dtype = request.constants.get("dtype", dtype)
        params = {"scene": SCENES[scene], "dtype": dtype, "algo": algo, "phase": phase}
        location = f"{request.path}, line {number}"
        results.append(
            OutsideResult(
                location=location,
                device=device,
                case=identity.label("spconv_net", params),
                params=params,
                outcome=_outcome(milliseconds, location, request),
                time=request.stated_time,
            )
        )
    if not results:
        raise InputError(f"{request.path} has no line such as 'basic[f16|ConvAlgo.Native|forward] 12.3'.")
    return results


def _outcome(milliseconds: str, location: str, request: ImportRequest) -> Figure | NoFigure:
    if is_not_available(milliseconds):
        return NOT_AVAILABLE
    record = Record({"value": milliseconds}, location)
    try:
        return Figure(record.number("value", units=["ms"], positive=True), "ms")
    except InputError as error:
        request.warn(f"{error} The line is imported without a value.")
        return NoFigure(Status.ERROR, str(error).removeprefix(f"{location}: "))

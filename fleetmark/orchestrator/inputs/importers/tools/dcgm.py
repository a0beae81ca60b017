"""Imports the output of `dcgmi diag`, as JSON or as its table. Each test is a case."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from fleetmark.orchestrator.inputs.importers.outside_result import (
    PASSED,
    Figure,
    ImportRequest,
    NoFigure,
    OutsideResult,
)
from fleetmark.orchestrator.inputs.sheets import json_rows
from fleetmark.orchestrator.inputs.sheets.record import whole_key
from fleetmark.orchestrator.model import identity
from fleetmark.orchestrator.model.errors import InputError
from fleetmark.orchestrator.model.flags import Flag
from fleetmark.orchestrator.model.status import Status

VERDICTS = ("skip", "pass", "warn", "fail")  # of repeats, the last of these counts
JSON_START = re.compile(r'"DCGM (GPU )?Diagnostic"')
TABLE_START = re.compile(r"\|\s*Diagnostic\s*\|\s*Result")
TABLE_END = re.compile(r"\+-{20,}\+-{40,}\+(?!\s.*\n?.*\| Diagnostic +\| Result)")
TABLE_ROW = re.compile(r"\| ((?:[^|\n]{0,40}[^|\s])?) *\| ([^|\n]*)\|")
# `Pass`, `Pass - All`, `Fail - GPUs: 0, 3`, or `GPU3: Fail`.
VERDICT = re.compile(
    r"(GPU ?(?P<gpu>\d+): )?(?P<verdict>Pass|Fail|Warn|Skip)( - (All|GPUs?: (?P<gpus>[\d, ]+)))?"
)
CONFIG_SEVERITY = "5"
# What a setting causes, and what only a faulty card does, whatever its peers did.
SETTING = re.compile(r"(?i)persistence mode|graphics process|environment variable|permission")
WRONG = re.compile(r"(?i)miscompare|memory mismatch|(faulty|NaN-value) memory")
CARD_FAULTS = {
    Flag.REMAPPED_ROWS: re.compile(r"(?i)row remap(ping failed| limit)|retired pages"),
    Flag.ECC_ERRORS: re.compile(r"(?i)double.bit|\bDBEs?\b|uncorrectable"),
}


@dataclass
class Line:
    """What one test says of one GPU, or with no `gpu` of the whole host."""

    test: str
    gpu: int | None
    verdict: str
    message: str = ""
    is_setting: bool = False


def read(request: ImportRequest) -> list[OutsideResult]:
    """Read a result for each GPU and test."""
    text = request.read_log()
    start = JSON_START if JSON_START.search(text) else TABLE_START
    runs = len(start.findall(text))
    if start is TABLE_START and len(TABLE_END.findall(text)) < runs:
        raise InputError(f"{request.path} is cut short: its table has no last line.")
    series = len(re.findall('"iterations"|Running iteration 1 of', text))
    if (series or runs) > 1 and "host" not in request.constants:
        raise InputError(
            f"{request.path} has several diagnostics, and none names its host. Import each host's by itself, "
            "with --set host=NAME."
        )
    lines, models = _from_json(request, text) if start is JSON_START else _from_table(request, text)
    gpus = list(models)
    if not (lines and gpus):
        raise InputError(f"{request.path} has no result of `dcgmi diag` for a GPU. Run it with --json.")
    worst: dict[tuple[str, int], Line] = {}
    for line in sorted(lines, key=lambda line: VERDICTS.index(line.verdict)):
        for gpu in _subjects(line, lines, gpus):
            worst[line.test, gpu] = line
    return [
        OutsideResult(
            location=str(request.path),
            device=request.numbered_device(gpu, f"NVIDIA device {models[gpu]}" if models.get(gpu) else None),
            case=identity.label("dcgm", {"test": test}),
            params={"test": test},
            outcome=_outcome(line),
            time=request.stated_time,
        )
        for (test, gpu), line in sorted(worst.items())
    ]


def _subjects(line: Line, lines: list[Line], gpus: list[int]) -> list[int]:
    """Return the GPUs that a line is about. A test's summary counts only for what no GPU's own line says."""
    if line.gpu is not None:
        return [line.gpu]
    own = {other.verdict for other in lines if other.test == line.test and other.gpu is not None}
    if own and (line.verdict != "fail" or "fail" in own):
        return []
    named = [int(gpu) for gpu in re.findall(r"GPU ?(\d+)\b", line.message) if int(gpu) in gpus]
    return named if named and line.verdict in ("warn", "fail") else gpus


def _outcome(line: Line) -> Figure | NoFigure:
    message = f"DCGM says {line.verdict.title()}. {line.message}".strip()
    if line.verdict == "pass":
        return PASSED
    if line.verdict == "warn":
        return replace(PASSED, flag=Flag.TOOL_WARNING, message=message)
    if line.verdict == "skip":  # the EUD is a separate package, which most sites lack
        return NoFigure(Status.UNSUPPORTED if "eud" in line.test else Status.NOT_RUN, message)
    flag = next((flag for flag, sign in CARD_FAULTS.items() if sign.search(line.message)), None)
    if WRONG.search(line.message):
        return NoFigure(Status.WRONG_RESULT, message)
    if not flag and (line.is_setting or SETTING.search(line.message)):
        return NoFigure(Status.UNAVAILABLE, message)
    return NoFigure(Status.ERROR, message, flag)


def _from_json(request: ImportRequest, text: str) -> tuple[list[Line], dict[int, str]]:
    """Return the tests' lines, and each GPU's PCI device id."""
    # A wrapper's messages may stand around the JSON.
    before = re.split(r"(?m)^\s*\{", text, maxsplit=1)[0]
    text = "\n" * before.count("\n") + text[len(before) : text.rfind("}") + 1]
    lines: list[Line] = []
    models: dict[int, str] = {}
    for number, report in json_rows.objects(text, request.path):
        try:
            for run in filter(None, report.get("iterations", [report])):
                body = run.get("DCGM Diagnostic") or run["DCGM GPU Diagnostic"]
                if error := body.get("runtime_error"):
                    raise InputError(f"{request.path}: the diagnostic did not run to its end. {error}")
                for category in body["test_categories"]:
                    lines += (line for test in filter(None, category["tests"]) for line in _test_lines(test))
                for group in run.get("entity_groups", []):
                    if group["entity_group"] == "GPU":
                        models |= {int(gpu["entity_id"]): gpu["device_id"] for gpu in group["entities"]}
                models = _numbered(run.get("GPU Device IDs", []), lines) | models
            if report.get("Overall Result") == "Fail" and all(line.verdict != "fail" for line in lines):
                raise InputError(f"{request.path}: an iteration did not run. {report.get('Warning', '')}")
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            problem = f"this is not the JSON that `dcgmi diag` writes ({error!r})."
            raise InputError(f"{request.path}, line {number}: {problem}") from None
    return lines, models


def _test_lines(test: dict[str, Any]) -> Iterator[Line]:
    for result in filter(None, [*test.get("results", []), test.get("test_summary")]):
        if result.get("entity_group", "GPU") != "GPU" or result["status"].lower() == "not run":
            continue
        verdict = VERDICTS[VERDICTS.index(result["status"].lower()[:4])]
        warnings = result.get("warnings") or []
        details = [
            item if isinstance(item, dict) else {"warning": item}
            for item in filter(None, warnings if isinstance(warnings, list) else [warnings])
        ]
        message = " ".join(item.get("warning") or item["warnings"] for item in details)
        if verdict == "pass" and details:  # as when the memory test could allocate too little
            verdict = "warn"
        if verdict == "skip":
            info = result.get("info", "")
            message = message or (info if isinstance(info, str) else " ".join(info))
        is_setting = {item.get("error_severity") for item in details} == {CONFIG_SEVERITY}
        ids = next((result[key] for key in ("entity_id", "gpu_id", "gpu_ids") if key in result), "")
        for gpu in _gpus_in(ids):
            yield Line(whole_key(test["name"]), gpu, verdict, " ".join(message.split()), is_setting)


def _gpus_in(ids: str) -> list[int | None]:
    """Parse a list of GPUs' numbers. No number, or -1 with or without its sign, stands for the whole host."""
    return [int(gpu) for gpu in re.findall(r"(?<![-\d])\d{1,3}\b", ids)] or [None]


def _from_table(request: ImportRequest, text: str) -> tuple[list[Line], dict[int, str]]:
    """Return the tests' lines, and each GPU's PCI device id."""
    rows: list[list[str]] = []
    for name, cell in TABLE_ROW.findall(text):
        if name or VERDICT.fullmatch(cell.strip()) or not rows:
            rows.append([name, cell.strip()])
        else:  # a long text is wrapped at any character
            rows[-1][1] += cell.rstrip()
    lines: list[Line] = []
    test, ids = "", []
    for name, cell in rows:
        if name.startswith("GPU Device IDs"):
            ids = re.findall("[0-9a-fA-F]{4}", cell)
        elif match := VERDICT.fullmatch(cell):
            test = whole_key(name) or test
            gpus = _gpus_in(match["gpu"] or match["gpus"] or "")
            lines += (Line(test, gpu, match["verdict"].lower()) for gpu in gpus)
        elif name.startswith(("Warning", "Error")):
            named = re.search(r"GPU ?(\d+)", f"{name} {cell}")
            for line in lines:
                if line.test == test and (not named or line.gpu in (None, int(named[1]))):
                    line.message = f"{line.message} {cell}".strip()
        elif name != "Info" and "Fail" in cell:
            raise InputError(f"{request.path}: '{cell}' is not understood. Run `dcgmi diag` with --json.")
    return lines, _numbered(ids, lines)


def _numbered(ids: list[str], lines: list[Line]) -> dict[int, str]:
    """Give each GPU one of the PCI device ids, which are listed in order and without the GPUs' numbers."""
    named = sorted({line.gpu for line in lines if line.gpu is not None})
    if len(named) < len(ids) and max(named, default=0) < len(ids):  # `Pass - All` names none
        return dict(enumerate(ids))
    return dict(zip(named, [*ids, *[""] * len(named)], strict=False))

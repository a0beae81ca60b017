"""Finds the figures in a command's output, and the signs that its results were wrong."""

import json
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from fleetmark.orchestrator.inputs import nccl_tests_report
from fleetmark.orchestrator.inputs.google_benchmark_report import NotAReport, ReportError, parse_report
from fleetmark.orchestrator.model import masking
from fleetmark.orchestrator.model.case import Command, value_group
from fleetmark.orchestrator.model.measurement import Measurement, failure
from fleetmark.orchestrator.model.status import Status
from fleetmark.orchestrator.node.modes.command.execution import Execution
from fleetmark.orchestrator.node.modes.command.numbers import read_group
from fleetmark.orchestrator.node.process.endings import MAX_QUOTED_CHARACTERS, last_output
from fleetmark.workloads.api import CannotRun

BENCHMARK_GROUP = "benchmark"  # of a regex: each text that it takes gets a row of its own
# An object or a list of objects, perhaps after a logger's prefix. An indented line is inside another.
DOCUMENT_START = re.compile(r'^(?!\s)[^\n{]*?((?:\[\s*)?\{\s*")', re.MULTILINE)
MAX_BROKEN_DOCUMENTS = 100  # each takes a pass over the output to report
MAX_LISTED_KEYS = 20


@dataclass
class Samples:
    """What one run of a command measured of one benchmark."""

    values: list[float] = field(default_factory=list)
    metrics: dict[str, list[float]] = field(default_factory=dict)
    bytes: float | None = None  # of one call
    is_checked: bool = False  # whether the program validated its own output


# Samples, or a failure, by benchmark. A command with one figure has the name None.
Figures = dict[str | None, Samples | Measurement]


def reported_failure(command: Command, execution: Execution) -> Measurement | None:
    """Return a wrong result if the output matches the command's `fail`."""
    if command.fail is None:
        return None
    for text in execution.texts():
        if match := re.search(command.fail, text, re.MULTILINE):
            return failure(Status.WRONG_RESULT, f"The output matches `fail`: {_line_of(match)}")
    return None


def _line_of(match: re.Match[str]) -> str:
    """Quote the line in which a match begins. A progress bar ends its lines with a carriage return."""
    before = re.split("[\r\n]", match.string[: match.start()])[-1]
    after = re.split("[\r\n]", match.string[match.start() :].lstrip("\r\n"), maxsplit=1)[0]
    line = "".join(char if char.isprintable() else " " for char in masking.output(before + after))
    return " ".join(line.split())[:MAX_QUOTED_CHARACTERS]


def parse(command: Command, execution: Execution) -> Figures:
    """Take the figures from one run, or raise `CannotRun` if it has none."""
    if command.parser == "wall-time":
        return {None: Samples([execution.seconds])}
    if command.parser == "google-benchmark":
        return google_benchmark(execution.stdout)
    if command.parser == "nccl-tests":
        return _nccl_tests(command, execution)
    if command.parser == "json":
        return _by_json_key(command, execution)
    return _by_regex(command, execution)


def google_benchmark(output: bytes) -> Figures:
    """Take each benchmark's times from Google Benchmark's JSON report."""
    try:
        results = parse_report(output.decode("utf-8-sig", errors="replace"))
    except NotAReport as error:
        raise CannotRun(f"{error}{last_output(output)}") from error
    except ReportError as error:
        raise CannotRun(str(error)) from error
    return {
        result.name: (
            Samples(list(result.seconds)) if result.seconds else failure(result.status, result.message or "")
        )
        for result in results
    }


def _nccl_tests(command: Command, execution: Execution) -> Figures:
    """Take the time of each message size, under a name such as `all_reduce/kib:1024`."""
    quote = last_output(execution.stdout or execution.stderr)
    try:
        tables = nccl_tests_report.parse_output(execution.texts()[0], hint=" ".join(command.argv))
    except nccl_tests_report.NotNcclTests as error:
        raise CannotRun(f"{error}{quote}") from error
    figures: Figures = {}
    for number, table in enumerate(tables, start=1):
        collective = table.collectives[0] if len(table.collectives) == 1 else f"table{number}"
        gpus = [f"gpus:{len(table.ranks)}"] if table.ranks else []
        for row in table.rows:
            if not row.size and row.status != Status.WRONG_RESULT:
                continue
            name = "/".join([collective, *gpus, *(f"{key}:{value}" for key, value in row.params().items())])
            samples = figures.setdefault(name, Samples(bytes=row.size, is_checked=row.is_checked))
            if row.status != Status.OK and not is_wrong(samples):
                figures[name] = failure(row.status, row.message or "")
            elif isinstance(samples, Samples):
                samples.values.append(row.seconds)
                for metric, value in row.metrics.items():
                    samples.metrics.setdefault(metric, []).append(value)
    is_whole = figures and all(table.is_finished for table in tables)
    if not is_whole and not any(map(is_wrong, figures.values())):
        raise CannotRun(f"nccl-tests did not finish its table.{quote}")
    return figures


def is_wrong(outcome: Samples | Measurement) -> bool:
    """Say whether a benchmark's outcome is a wrong result."""
    return isinstance(outcome, Measurement) and outcome.status == Status.WRONG_RESULT


def _by_json_key(command: Command, execution: Execution) -> Figures:
    """Take a sample from each JSON document that has the key, in stdout or else in stderr."""
    assert command.json_key
    for text in execution.texts():
        if documents := list(_json_documents(text.removeprefix("\ufeff"))):
            values = _json_numbers(command.json_key, documents)
            metrics = {name: _json_numbers(key, documents) for name, key in command.metrics}
            return {None: Samples(values, metrics)}
    raise CannotRun(
        f"The output has no valid JSON object.{last_output(execution.stdout or execution.stderr)}"
    )


def _by_regex(command: Command, execution: Execution) -> Figures:
    """Take a sample from each match. Its other named groups, and the regexes of `metrics`, give metrics."""
    assert command.regex
    pattern = re.compile(command.regex, re.MULTILINE)
    group = value_group(pattern)
    assert group
    other_groups = {name: index for name, index in pattern.groupindex.items() if index != group}
    name_group = other_groups.pop(BENCHMARK_GROUP, None)

    by_name: dict[str | None, Samples] = {}
    for match in _matches(command.regex, execution):
        name = (match[name_group] or "").strip() if name_group else None
        samples = by_name.setdefault(name, Samples())
        # With `a|b`, each match has only some of the groups.
        if match[group] is not None or not other_groups:
            samples.values.append(read_group(match, group))
        for metric, index in other_groups.items():
            if match[index] is not None:
                samples.metrics.setdefault(metric, []).append(read_group(match, index))
    if not all(samples.values for samples in by_name.values()):
        output = last_output(execution.stdout or execution.stderr)
        raise CannotRun(f"The regex matched other figures, but not the main one.{output}")

    for metric, regex in command.metrics:
        values = [read_group(match, 1) for match in _matches(regex, execution)]
        for samples in by_name.values():
            samples.metrics[metric] = values
    return dict(by_name)


def _matches(regex: str, execution: Execution) -> list[re.Match[str]]:
    """Return the regex's matches in stdout, or else in stderr."""
    for text in execution.texts():
        if matches := list(re.finditer(regex, text, re.MULTILINE)):
            return matches
    output = last_output(execution.stdout or execution.stderr)
    raise CannotRun(f"The output has no match for the regex '{regex}'.{output}")


def _json_documents(text: str) -> Iterator[Any]:
    """Yield each JSON document among a program's other output. A list stands for its items."""
    position = 0
    broken = 0
    while start := DOCUMENT_START.search(text, position):
        try:
            document, position = json.JSONDecoder().raw_decode(text, start.start(1))
        except RecursionError:
            raise CannotRun("The output's JSON is nested too deeply to read.") from None
        except ValueError as error:
            position = start.end()
            broken += 1
            if broken > MAX_BROKEN_DOCUMENTS:
                raise CannotRun(f"The output's JSON is not valid: {error}.") from error
        else:
            yield from document if isinstance(document, list) else [document]


def _json_numbers(path: str, documents: list[Any]) -> list[float]:
    """Return the numbers at a path such as `results.0.rate`, from each document that has it."""
    numbers = []
    for document in documents:
        for found in _at_path(path, document):
            numbers += [
                _json_number(path, value) for value in (found if isinstance(found, list) else [found])
            ]
    if not numbers:
        keys = dict.fromkeys(key for document in documents if isinstance(document, dict) for key in document)
        listed = ", ".join(repr(key[:50]) for key in list(keys)[:MAX_LISTED_KEYS])
        raise CannotRun(f"The output's JSON has no number at '{path}'. Its keys are {listed}.")
    return numbers


def _at_path(path: str, value: Any) -> Iterator[Any]:
    """Yield what lies at the path, if anything. A key may have dots of its own, as `p99.9` does."""
    if isinstance(value, list):
        value = {str(index): item for index, item in enumerate(value)}
    if not isinstance(value, dict):
        return
    if path in value:
        yield value[path]
        return
    for dot in re.finditer(r"\.", path):
        if path[: dot.start()] in value:
            yield from _at_path(path[dot.end() :], value[path[: dot.start()]])


def _json_number(path: str, value: Any) -> float:
    if isinstance(value, dict | list):
        raise CannotRun(f"The output's JSON has more levels at '{path}'. Name the key of the number in it.")
    try:
        number = math.nan if isinstance(value, bool) else float(value)
    except (TypeError, ValueError, OverflowError):
        number = math.nan
    if not math.isfinite(number):
        raise CannotRun(f"The output's JSON has {json.dumps(value)[:50]} at '{path}', which is not a number.")
    return number

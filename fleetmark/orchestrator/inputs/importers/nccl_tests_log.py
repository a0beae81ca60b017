"""Imports the output of nccl-tests. The GPUs of a test have one figure between them, and are one device."""

import hashlib
import os
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from fleetmark.orchestrator.inputs import nccl_tests_collectives as collectives
from fleetmark.orchestrator.inputs.importers.outside_result import (
    MAX_BYTES,
    Figure,
    ImportRequest,
    NoFigure,
    OutsideDevice,
    OutsideResult,
)
from fleetmark.orchestrator.inputs.nccl_tests_report import (
    COLUMNS_LINE,
    RANK_LINE,
    NotNcclTests,
    Row,
    Table,
    parse_output,
)
from fleetmark.orchestrator.inputs.text_file import read_text
from fleetmark.orchestrator.model import identity
from fleetmark.orchestrator.model.errors import InputError
from fleetmark.orchestrator.model.status import Status

ANY_HOST = "localhost"  # a name that doesn't tell one machine from another
MAX_REPEAT_RATIO = 1.15  # between the times of runs there, beyond which they may be of different machines


def recognises(text: str) -> bool:
    """Say whether a text has nccl-tests' list of ranks, or its table."""
    return bool(RANK_LINE.search(text) or re.search(rf"(?m)(#|^)[ \t]*{COLUMNS_LINE.pattern}", text))


def read(request: ImportRequest) -> list[OutsideResult]:
    """Read a result from each message size of each run in the file."""
    try:
        tables = parse_output(read_text(request.path, MAX_BYTES), hint=request.path.stem)
    except NotNcclTests as error:
        raise InputError(f"{request.path}: {error}") from None
    results = [result for table in tables for result in _results(request, table)]
    if not results:
        raise InputError(f"{request.path} has only messages of 0 bytes.")
    _warn_of_gaps(request, tables)
    if "host" not in request.constants and "device_id" not in request.constants:
        _refuse_unlike_repeats(request, [table for table in tables if table.ranks[0].host == ANY_HOST])
    return _spread_failures(results)


def _results(request: ImportRequest, table: Table) -> Iterator[OutsideResult]:
    location = f"{request.path}, line {table.line}"
    if not table.ranks:
        raise InputError(
            f"{location}: the table has no '# Rank' lines above it, which say how many GPUs and nodes took "
            "part. Ask for the whole output."
        )
    workload = _collective(request, table, location)
    device, group = _device(request, table), _group_params(table) | table.variant
    time = request.stated_time or (request.read_time(table.timestamp, location) if table.timestamp else None)

    def result(line: int, params: dict[str, str], outcome: Figure | NoFigure) -> OutsideResult:
        return OutsideResult(
            location=f"{request.path}, line {line}",
            device=device,
            case=identity.label(workload, params),
            params=params,
            outcome=outcome,
            time=time,
        )

    for row in table.rows:
        if row.size or row.status == Status.WRONG_RESULT:
            yield result(row.line, group | row.params(), _outcome(row))
    # A size is rounded down to a whole number of elements for each rank.
    has_all_sizes = table.last_size and any(row.size >= 0.9 * table.last_size for row in table.rows[-1:])
    if table.failure or not table.rows or not (table.is_finished or has_all_sizes):
        message = (
            f"nccl-tests stopped: {table.failure}"
            if table.failure
            else "nccl-tests hung, or its log is cut short."
        )
        if table.last_size and not has_all_sizes:
            # As an error at a size that it never reached, it is held against peers, and a re-test clears it.
            last = table.rows[-1] if table.rows else Row(line=table.line, size=0, dtype="float")
            group |= replace(last, size=table.last_size).params()
        yield result(table.line, group, NoFigure(Status.ERROR, message))


def _collective(request: ImportRequest, table: Table, location: str) -> str:
    """Return the table's collective, which the user must name where the log doesn't show it."""
    possible = table.collectives
    if "workload" in request.constants:
        stated = collectives.of_program(request.constants["workload"])
        if possible and stated not in possible:
            raise InputError(f"{location}: this is a table of {' or '.join(possible)}, not of {stated}.")
        return stated
    if len(possible) == 1:
        return possible[0]
    if not table.rows:
        return "nccl_tests"
    choices = f", such as {' or '.join(possible)}" if possible else ""
    raise InputError(
        f"{location}: the log doesn't show which collective it timed. "
        f"Name it with --set workload=NAME{choices}."
    )


def _device(request: ImportRequest, table: Table) -> OutsideDevice:
    """Describe a test's GPUs as one device, which is known by its hosts and their PCI addresses."""
    hosts = sorted({rank.host for rank in table.ranks})
    gpus = "\n".join(sorted(f"{rank.host} {rank.bus}" for rank in table.ranks)).encode(errors="replace")
    host = request.constants.get("host", hosts[0] if len(hosts) == 1 else None)
    if host == ANY_HOST:
        gpus += os.fsencode(request.path.absolute())
        host = None
    where = host or (hosts[0] if len(hosts) == 1 else f"{hosts[0]}+{len(hosts) - 1}")
    device_id = f"{where}:{len(table.ranks)}gpus:{hashlib.sha256(gpus).hexdigest()[:6]}"
    pool = " + ".join(sorted({rank.model for rank in table.ranks})) or request.path.stem
    return OutsideDevice(
        request.constants.get("device_id", device_id), request.constants.get("pool", pool), host
    )


def _group_params(table: Table) -> dict[str, str]:
    """Say how many GPUs and nodes took part. Only tests that agree on these are compared."""
    nodes = len({rank.host for rank in table.ranks})
    params = {"gpus": str(len(table.ranks)), "group": "node" if nodes == 1 else "pool"}
    if nodes > 1:
        params["nodes"] = str(nodes)
    if (groups := len({rank.group for rank in table.ranks})) > 1:
        params["splits"] = str(groups)
    return params


def _outcome(row: Row) -> Figure | NoFigure:
    if row.status != Status.OK:
        return NoFigure(row.status, row.message)
    return Figure(row.seconds, "s", metrics=row.metrics)


def _warn_of_gaps(request: ImportRequest, tables: list[Table]) -> None:
    """Name what was left out, and what the log can't vouch for."""
    rows = [row for table in tables for row in table.rows if row.status == Status.OK]
    if empty := [str(row.line) for row in rows if not row.size]:
        request.warn(f"Left out the messages of 0 bytes, from line {empty[0]}.")
    if not all(row.is_checked for row in rows):
        request.warn("nccl-tests ran without validation, so wrong results would not show. Ask for -c 1.")
    for table in tables:
        if table.rows and not table.is_finished and not table.failure:
            request.warn(
                f"The run that ends on line {table.rows[-1].line} has no 'Out of bounds values' line, so it "
                "hung or is cut short."
            )


def _refuse_unlike_repeats(request: ImportRequest, tables: list[Table]) -> None:
    """Refuse to merge runs that name no host if their largest messages took different times."""
    times: dict[tuple[OutsideDevice, str], list[float]] = defaultdict(list)
    for table in tables:
        for result in list(_results(request, table))[-1:]:
            if isinstance(result.outcome, Figure):
                seen = times[result.device, result.case]
                seen.append(result.outcome.value)
                if max(seen) > MAX_REPEAT_RATIO * min(seen):
                    raise InputError(
                        f"{result.location}: several runs are on '{ANY_HOST}', and their times differ. "
                        "If they are of one machine, add --set host=NAME. If not, give each its own file."
                    )


def _spread_failures(results: list[OutsideResult]) -> list[OutsideResult]:
    """Copy a wrong result or error to all of that date's repeats of the case, so that none hides it."""
    keys = [(result.device, result.case, result.time and result.time.date()) for result in results]
    failures = {}
    for status in (Status.ERROR, Status.WRONG_RESULT):
        for key, result in zip(keys, results, strict=True):
            if isinstance(result.outcome, NoFigure) and result.outcome.status == status:
                failures[key] = result.outcome
    return [
        replace(result, outcome=failures.get(key, result.outcome))
        for key, result in zip(keys, results, strict=True)
    ]

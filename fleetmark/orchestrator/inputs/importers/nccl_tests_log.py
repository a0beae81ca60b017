"""Imports the output of nccl-tests. Each test is a group of its hosts' GPUs, like those of a run."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace

from fleetmark.orchestrator.inputs import nccl_tests_collectives as collectives
from fleetmark.orchestrator.inputs.importers.outside_result import (
    MAX_BYTES,
    Figure,
    ImportRequest,
    NoFigure,
    OutsideDevice,
    OutsideGroup,
    OutsideResult,
)
from fleetmark.orchestrator.inputs.nccl_tests_report import (
    COLUMNS_LINE,
    RANK_LINE,
    NotNcclTests,
    Rank,
    Row,
    Table,
    parse_output,
)
from fleetmark.orchestrator.inputs.text_file import read_text
from fleetmark.orchestrator.model import identity
from fleetmark.orchestrator.model.errors import InputError
from fleetmark.orchestrator.model.flags import Flag
from fleetmark.orchestrator.model.formatting import count, listed
from fleetmark.orchestrator.model.status import Status

ANY_HOST = "localhost"  # a name that doesn't tell one machine from another
MAX_REPEAT_RATIO = 1.15  # between the times of runs there, beyond which they may be of different machines
# Older releases print only the bus. Bus 0 is no address: a virtual machine has all its GPUs there.
BUS = re.compile(r"0x(?!0+$)(?P<bus>[0-9a-f]{2})|(?P<address>[0-9a-f]{4,8}:[0-9a-f]{2}:[0-9a-f]{2})(?:\.0)?")


def recognises(text: str) -> bool:
    """Say whether a text has nccl-tests' list of ranks, or its table."""
    return bool(RANK_LINE.search(text) or re.search(rf"(?m)(#|^)[ \t]*{COLUMNS_LINE.pattern}", text))


def read(request: ImportRequest) -> list[OutsideResult]:
    """Read a result from each message size of each run in the file."""
    try:
        tables = parse_output(read_text(request.path, MAX_BYTES), hint=request.path.stem)
    except NotNcclTests as error:
        raise InputError(f"{request.path}: {error}") from None
    for table in tables:
        if not table.ranks:
            raise InputError(
                f"{request.path}, line {table.line}: the table has no '# Rank' lines above it, which say how "
                "many GPUs and nodes took part. Ask for the whole output."
            )
    # An older log shows its collective only in its rows, which a test that hung at once lacks.
    if len(shown := {table.collectives for table in tables if table.rows}) == 1:
        (usual,) = shown
        tables = [replace(one, collectives=usual) if one.collectives[1:] else one for one in tables]
    names = _host_names(request, tables)
    groups = _with_gpu_pairs([_group(request, table, names) for table in tables])
    last_rows = _last_rows(request, tables)
    tests = [list(_results(request, *test)) for test in zip(tables, groups, last_rows, strict=True)]
    if not any(tests):
        raise InputError(f"{request.path} has only messages of 0 bytes.")
    _warn_of_gaps(request, tables)
    if "host" not in request.constants and "device_id" not in request.constants:
        unnamed = (test for test, table in zip(tests, tables, strict=True) if table.ranks[0].host == ANY_HOST)
        _refuse_unlike_repeats([test[-1] for test in unnamed if test])
    return _spread_failures([result for test in tests for result in test])


def _results(
    request: ImportRequest, table: Table, group: OutsideGroup, last_row: Row | None
) -> Iterator[OutsideResult]:
    """Yield a result for each message size. A test that broke off has an error at `last_row`."""
    workload, params = _collective(request, table), _group_params(table)
    location = f"{request.path}, line {table.line}"
    time = request.stated_time or (request.read_time(table.timestamp, location) if table.timestamp else None)

    def result(line: int, row: Row | None, outcome: Figure | NoFigure) -> OutsideResult:
        own = params | (row.params() if row else {})
        if isinstance(outcome, NoFigure) and outcome.status != Status.UNSUPPORTED and len(group.ranks) > 1:
            outcome = replace(
                outcome, flag=Flag.GROUP_FAULT
            )  # a rank that reports an error may be its victim
        return OutsideResult(
            location=f"{request.path}, line {line}",
            device=group,
            case=identity.label(workload, own),
            params=own,
            outcome=outcome,
            time=time,
            bytes=row.size if row else None,
        )

    for row in table.rows:
        if row.size or row.status == Status.WRONG_RESULT:
            yield result(row.line, row, _outcome(row))
    if table.failure:
        yield result(table.line, last_row, NoFigure(Status.ERROR, f"nccl-tests stopped: {table.failure}"))
    elif not table.rows or not (table.is_finished or _has_all_sizes(table)):
        yield result(
            table.line, last_row, NoFigure(Status.ERROR, "nccl-tests hung, or its log is cut short.")
        )


def _has_all_sizes(table: Table) -> bool:
    # A size is rounded down to a whole number of elements for each rank.
    return bool(table.last_size and table.rows and table.rows[-1].size >= 0.9 * table.last_size)


def _last_rows(request: ImportRequest, tables: list[Table]) -> list[Row | None]:
    """Find the row that each test would end with: that of a like test which finished, or else its settings'.

    An error there is held against peers, and a re-test clears it.
    """
    keys = [(_collective(request, one), str(_group_params(one)), one.last_size) for one in tables]
    finished = [(key, one) for key, one in zip(keys, tables, strict=True) if one.is_finished and one.rows]
    ends: dict[object, Row] = {key: one.rows[-1] for key, one in finished}
    ends |= {(key, one.rows[-1].dtype): one.rows[-1] for key, one in finished}

    def last_row(key: object, table: Table) -> Row | None:
        own = table.rows[-1] if table.rows else None
        if _has_all_sizes(table):
            return own
        if like := ends.get((key, own.dtype) if own else key):
            return like
        return (
            replace(own or Row(line=0, size=0, dtype="float"), size=table.last_size)
            if table.last_size
            else own
        )

    return list(map(last_row, keys, tables))


def _collective(request: ImportRequest, table: Table) -> str:
    """Return the table's collective, which the user must name where the log doesn't show it."""
    possible, location = table.collectives, f"{request.path}, line {table.line}"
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


def _host_names(request: ImportRequest, tables: list[Table]) -> dict[str, tuple[str, str]]:
    """Return, for each host of the log, its name and how the ids of its GPUs begin.

    `--set` names `localhost`, or the log's only host.
    """
    hosts = {rank.host for table in tables for rank in table.ranks}
    names = {host: (host, host) for host in hosts}
    host, device_id = map(request.constants.get, ("host", "device_id"))
    if ANY_HOST in hosts:
        name = host or device_id or f"{ANY_HOST}-{request.path_hash}"
        names[ANY_HOST] = name, device_id or name
    elif len(hosts) == 1:
        (only,) = hosts
        names[only] = host or only, device_id or host or only
    elif host or device_id:
        request.warn("The log names several hosts, so `--set host` and `--set device_id` are not used.")
    return names


def _group(request: ImportRequest, table: Table, names: dict[str, tuple[str, str]]) -> OutsideGroup:
    """Describe a test's GPUs. Those of several models make a pool of their own, as they slow each other."""
    models = " + ".join(sorted({rank.model for rank in table.ranks}))
    pool = request.constants.get("pool", models or request.path.stem)
    by_host: dict[str, list[Rank]] = defaultdict(list)
    for rank in table.ranks:
        by_host[rank.host].append(rank)
    devices = [
        OutsideDevice(f"{names[host][1]}:{place}", pool, names[host][0], address)
        for host in sorted(by_host)
        for place, address in _places(by_host[host])
    ]
    splits = [Counter(rank.group for rank in ranks) for ranks in by_host.values()]
    scope = "node" if len(splits) == 1 else "pairs" if len(splits) == 2 and splits[0] == splits[1] else "pool"
    return OutsideGroup(tuple(devices), scope)


def _places(ranks: list[Rank]) -> list[tuple[str, str | None]]:
    """Return what tells each GPU of a host from the others, and its PCI address if all of that is printed."""
    buses = [match for rank in ranks if (match := BUS.fullmatch(rank.bus.lower()))]
    addresses = {
        bus["address"] or f"0000:{bus['bus']}:00": bus["address"] and f"{bus['address']}.0" for bus in buses
    }
    if len(addresses) == len(ranks):
        return sorted(addresses.items())
    # Where each process sees only its own GPU, all are device 0.
    indexes = {rank.index for rank in ranks}
    return [(f"gpu{n}", None) for n in (sorted(indexes) if len(indexes) == len(ranks) else range(len(ranks)))]


def _with_gpu_pairs(groups: list[OutsideGroup]) -> list[OutsideGroup]:
    """Give the scope `gpu_pairs` to a host's tests of two GPUs, if they cover every pair of several."""
    pairs = defaultdict(set)
    for group in groups:
        if group.scope == "node" and len(group.ranks) == 2:
            pairs[group.ranks[0].host].add(group.ranks)
    meshed = {
        pair for own in pairs.values() if 1 < len(own) == math.comb(len(set().union(*own)), 2) for pair in own
    }
    return [replace(group, scope="gpu_pairs") if group.ranks in meshed else group for group in groups]


def _group_params(table: Table) -> dict[str, str]:
    """Say how many GPUs and nodes took part. Only tests that agree on these are compared."""
    nodes = len({rank.host for rank in table.ranks})
    params = {"gpus": str(len(table.ranks)), "group": "node" if nodes == 1 else "pool"} | table.variant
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
    ends = [str(one.rows[-1].line) for one in tables if one.rows and not (one.is_finished or one.failure)]
    if ends:
        request.warn(
            f"No 'Out of bounds values' line ends {count(len(ends), 'test')}, which hung or got cut short. "
            f"See after line {listed(ends)}."
        )


def _refuse_unlike_repeats(last_results: list[OutsideResult]) -> None:
    """Refuse to merge runs that name no host if their largest messages took different times."""
    times: dict[object, list[float]] = defaultdict(list)
    for result in last_results:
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

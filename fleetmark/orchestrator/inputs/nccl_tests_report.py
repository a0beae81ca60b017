"""Parses the output of nccl-tests. Case processes import this, so it must load no large library."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from fleetmark.orchestrator.inputs import nccl_tests_collectives as collectives
from fleetmark.orchestrator.model.status import Status

COLUMNS_LINE = re.compile(r"\bsize\s+count\s+type\s.*\balgbw\s+busbw\b")
START_LINE = re.compile(r"#\s*(?:Collective test starting:\s*(?P<program>\S+)|nThread \d+ nGpus \d+)")
RANK_LINE = re.compile(
    r"#\s*Rank\s+(?P<rank>\d+)\s+(?:Group\s+(?P<group>\d+)\s+)?Pid\s+\d+\s+on\s+(?P<host>\S+)\s+"
    r"device\s+(?P<index>\d{1,9})\s+\[(?P<bus>[^\]]*)\]\s*(?P<model>.*)"
)
SETTING = re.compile(r"\b(minBytes|maxBytes|step|agg iters|graph|unalign):? (\d{1,20})(\(factor\))?")
# Any logger's prefix may come before a row, so long as the row's type is a known one.
ROW_START = re.compile(
    r"^\s*\d{1,20}\s+\d{1,20}\s+[a-z]\w*\s"
    r"|(?<![\w.])\d{1,20}\s+\d{1,20}\s+(?:u?int\d+|half|b?float\d*|double|fp?8\w+)\s"
)
ROW_REST = re.compile(r"(?:\s+(?:\d[\d.e+:-]*|N/A|-?nan|inf))+\s*")
TIMESTAMP = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:[\d.]+(?:Z|[+-]\d\d:\d\d)?")
FOOTER_LINE = re.compile(r"Out of bounds values\s*:\s*(\d{1,20})")
FAILURE_LINE = re.compile(r"Test (NCCL |CUDA )?failure|Test timeout")
# mpirun --tag-output puts this before each piece of output, and a row is printed in three pieces.
MPIRUN_TAG = re.compile(r"\[[^\s\[\]]{1,200}\]<std(?:out|err)>:")
# What srun --label, MPICH's -prepend-rank and kubectl logs --timestamps put before each line.
LINE_PREFIX = re.compile(rf"\s*\d+: |\[\d+\] |{TIMESTAMP.pattern} ")
TERMINAL_CODES = re.compile(r"\x1b\[[\d;]*m|\0")
# With NCCL_DEBUG, this follows a host's name, and may interrupt a row.
DEBUG_MESSAGE = re.compile(rf":\d+:\d+ \[\d+\] |NCCL version \d|\[{TIMESTAMP.pattern}\] \S+:\d+:\d+ ")
MISSING_RANKS = (
    "Some '# Rank' lines are missing, which say how many GPUs took part. Ask for the whole output."
)
INTERLEAVED = "The lines of several runs are mixed. Give each run's output a file of its own."
BANDWIDTH_ROUNDING = 0.01  # GB/s; two decimals are printed
MAX_DISAGREEMENT = 0.05  # between a row's time and its bandwidth, of which long times have two digits
MAX_QUOTED_CHARACTERS = 200


class NotNcclTests(ValueError):
    """Text that holds no run of nccl-tests that can be read. The text is a sentence for the user."""


@dataclass(frozen=True)
class Rank:
    """One GPU of a test."""

    host: str
    index: int  # among the GPUs that its process could see
    bus: str  # its PCI address, as far as it is printed
    model: str
    group: int  # NCCL_TESTS_SPLIT runs several groups at once


@dataclass(frozen=True, kw_only=True)
class Row:
    """One message size, with either its out-of-place time or the reason that it has none."""

    line: int
    size: int  # bytes
    dtype: str
    op: str | None = None
    root: int | None = None
    status: Status = Status.OK
    message: str | None = None
    seconds: float = 0.0
    metrics: dict[str, float] = field(default_factory=dict)  # algbw and busbw, and the in-place figures
    is_checked: bool = False  # whether the test validated the output
    is_checked_in_place: bool = False

    def params(self) -> dict[str, str]:
        """Return what tells this row from the others. What the built-in collectives also use is left out."""
        params = {"bytes": str(self.size)} if self.size % 1024 else {"kib": str(self.size // 1024)}
        if self.dtype != "float":
            params["dtype"] = self.dtype
        if self.op not in (None, "sum"):
            params["op"] = str(self.op)
        if self.root:
            params["root"] = str(self.root)
        return params


@dataclass(frozen=True, kw_only=True)
class Table:
    """One run of one of nccl-tests' programs."""

    line: int
    collectives: tuple[str, ...]  # those that it may be of; older releases don't say which
    ranks: tuple[Rank, ...]
    rows: tuple[Row, ...]
    is_finished: bool
    failure: str | None  # the line in which the program gave up
    variant: dict[str, str]  # the options that change what a time means, where they are not the defaults
    last_size: int | None  # the largest message that it was to send, if it says
    timestamp: str | None  # of its first row


def parse_output(text: str, hint: str = "") -> list[Table]:
    """Find each run in the output. `hint` may name the program, as a command line or a file's name does."""
    readers = [_TableReader(1)]
    for number, line in enumerate(TERMINAL_CODES.sub("", text).splitlines(), start=1):
        for piece in MPIRUN_TAG.split(line):
            if readers[-1].is_ended_by(piece):
                readers.append(_TableReader(number))
            readers[-1].read(piece, number)
    tables = [reader.table(hint) for reader in readers if reader.has_started]
    if not tables:
        raise NotNcclTests("There is no table of nccl-tests, with the columns size, count, type and busbw.")
    has_stray_footer = any(reader.is_finished and not reader.has_started for reader in readers)
    if has_stray_footer and not all(table.is_finished for table in tables):
        raise NotNcclTests(INTERLEAVED)
    return tables


class _TableReader:
    """Gathers the lines of one run."""

    def __init__(self, line: int) -> None:
        self._line = line
        self._program: str | None = None
        self._mentioned = ""  # the last line before the table that names a program, such as a shell's prompt
        self._ranks: dict[str, Rank] = {}
        self._columns: list[str] = []
        self._rows: list[tuple[int, str]] = []
        self._settings: dict[str, int] = {}
        self._timestamp: str | None = None
        self._out_of_bounds: int | None = None
        self._failure: str | None = None

    @property
    def has_started(self) -> bool:
        return bool(self._ranks or self._columns)

    @property
    def is_finished(self) -> bool:
        return self._out_of_bounds is not None

    def is_ended_by(self, line: str) -> bool:
        """Say whether this line belongs to the next run."""
        if self.is_finished:
            return True
        if self._columns and (COLUMNS_LINE.search(line) or RANK_LINE.search(line)):
            return True
        return self.has_started and bool(START_LINE.search(line))

    def read(self, line: str, number: int) -> None:
        if start := START_LINE.search(line):
            self._program = start["program"] or self._program
            self._settings = {
                "factor" if factor else name: int(n) for name, n, factor in SETTING.findall(line)
            }
        elif rank := RANK_LINE.search(line):
            self._line = self._line if self._ranks else number
            index, group = int(rank["index"]), int(rank["group"] or 0)
            gpu = Rank(rank["host"], index, rank["bus"], rank["model"].strip(), group)
            if self._ranks.setdefault(rank["rank"], gpu) != gpu:
                raise NotNcclTests(INTERLEAVED)
        elif COLUMNS_LINE.search(line):
            self._columns = line[line.index("size") :].replace("timestamp", "day hour").split()
        elif footer := FOOTER_LINE.search(line):
            self._out_of_bounds = int(footer[1])
        elif FAILURE_LINE.search(line):
            self._failure = self._failure or " ".join(line.split())[:MAX_QUOTED_CHARACTERS]
        elif self._columns:
            self._read_row(line, number)
        elif "_perf" in line and "concluded" not in line:
            self._mentioned = line

    def _read_row(self, line: str, number: int) -> None:
        """Keep a line that is a row, or the rest of a row that a message or a tag interrupted."""
        if message := DEBUG_MESSAGE.search(line):
            line = line[: message.start()]
            if message[0].startswith(":"):
                line = self._without_host(line)
        timestamp = TIMESTAMP.search(line)
        if prefix := LINE_PREFIX.match(line):
            line = line[prefix.end() :]
        if start := ROW_START.search(line + " "):
            self._rows.append((number, line[start.start() :]))
        elif self._rows and ROW_REST.fullmatch(" " + line) and self._is_short(self._rows[-1][1]):
            first_number, first_part = self._rows[-1]
            self._rows[-1] = (first_number, f"{first_part} {line}")
        else:
            return
        self._timestamp = self._timestamp or (timestamp[0] if timestamp else None)

    def _is_short(self, row: str) -> bool:
        return len(_cells(row, self._columns)) < len(self._columns)

    def _without_host(self, text: str) -> str:
        """Remove the host's name that begins a debug message, and that no space parts from the last cell."""
        hosts = [rank.host for rank in self._ranks.values() if text.endswith(rank.host)]
        if hosts:
            return text.removesuffix(max(hosts, key=len))
        return re.sub(r"[A-Za-z][\w.-]{0,253}$", "", text)

    def table(self, hint: str) -> Table:
        ranks = tuple(self._ranks.values())
        if ranks and max(map(int, self._ranks)) >= len(ranks):
            raise NotNcclTests(MISSING_RANKS)
        group_size = sum(rank.group == ranks[0].group for rank in ranks)
        rows = [_row(number, _cells(text, self._columns), self._columns) for number, text in self._rows]
        if self._program:
            names: tuple[str, ...] = (collectives.of_program(self._program),)
        else:
            names = _identify(rows, group_size, (self._mentioned, hint))
        if names == ("all_reduce",) and group_size > 1:
            good = sum(row.status == Status.OK for row in rows)
            fast = sum(row.metrics.get("algbw", 0) >= collectives.MIN_ALGBW for row in rows)
            rows = list(_cross_checked(rows, collectives.bus_factor("all_reduce", group_size)))
            if good - sum(row.status == Status.OK for row in rows) >= max(fast, 2):  # no mere misprint
                raise NotNcclTests(MISSING_RANKS)
        if self._out_of_bounds and not any(row.status == Status.WRONG_RESULT for row in rows):
            message = f"nccl-tests counted {self._out_of_bounds:,} out-of-bounds values in this run."
            rows = [_failed(row, Status.WRONG_RESULT, message) for row in rows]
        return Table(
            line=self._line,
            collectives=names,
            ranks=ranks,
            rows=tuple(rows),
            is_finished=self.is_finished,
            failure=self._failure,
            variant={
                name.replace(" ", "_"): str(self._settings[name])
                for name, default in (("agg iters", 1), ("graph", 0), ("unalign", 0))
                if self._settings.get(name, default) != default
            },
            last_size=_last_size(self._settings),
            timestamp=self._timestamp,
        )


def _last_size(settings: dict[str, int]) -> int | None:
    """Work out the last of the sizes that a run steps through."""
    size, limit = settings.get("minBytes", 0), settings.get("maxBytes", 0)
    if step := settings.get("step"):
        size += (limit - size) // step * step
    elif (factor := settings.get("factor", 0)) > 1:
        while 0 < size * factor <= limit:
            size *= factor
    return size if size > 0 else None


def _cells(row: str, columns: list[str]) -> list[str]:
    cells = row.split()
    if "redop" in columns and not "".join(cells[3:4]).isalpha():  # some releases leave it blank
        cells.insert(3, "none")
    return cells


def _row(line: int, cells: list[str], columns: list[str]) -> Row:
    """Read a row by the names of its columns, which differ between releases."""
    by_name: dict[str, list[str]] = {}  # the out-of-place cell, and then the in-place one
    for name, cell in zip(columns, cells, strict=False):
        by_name.setdefault(name, []).append(cell)
    op = by_name.get("redop", ["none"])[0]
    root = by_name.get("root", [""])[0]
    checks = by_name.get("#wrong") or by_name.get("error") or []
    row = Row(
        line=line,
        size=int(cells[0]),
        dtype=cells[2],
        op=None if op == "none" else op,
        root=int(root) if root.isdecimal() else None,
        is_checked=checks[:1] not in ([], ["N/A"]),
        is_checked_in_place=checks[1:] not in ([], ["N/A"]),
    )
    unreadable = _failed(row, Status.ERROR, "The row for this message size is cut short or garbled.")
    if len(cells) != len(columns):  # no cell can then be trusted to be under its name
        return unreadable
    try:
        errors = [float(cell) for cell in checks if cell != "N/A"]
        # The older `error` column is the largest rounding error, which is seldom 0.
        if "#wrong" in by_name and any(errors):
            return _failed(row, Status.WRONG_RESULT, f"nccl-tests counted {sum(errors):,.0f} wrong values.")
        if not all(map(math.isfinite, errors)):
            return _failed(row, Status.WRONG_RESULT, "nccl-tests found an output that is not a number.")
        return _with_figures(row, by_name)
    except (ValueError, KeyError):
        return unreadable


def _with_figures(row: Row, by_name: dict[str, list[str]]) -> Row:
    """Add the time and the bandwidths, or raise ValueError."""
    metrics: dict[str, float] = {}
    for name in ("algbw", "busbw"):
        metrics.update(zip((name, f"in_place_{name}"), map(float, by_name[name]), strict=False))
    if "time" in by_name:
        seconds = float(by_name["time"][0]) / 1e6
    elif metrics["algbw"] >= BANDWIDTH_ROUNDING / MAX_DISAGREEMENT:
        seconds = row.size / metrics["algbw"] / 1e9  # with -C 1, the time column is the host's
    else:
        return _failed(row, Status.UNSUPPORTED, "With -C 1, nccl-tests gives no time for so small a size.")
    if not all(0 <= value < math.inf for value in (seconds, *metrics.values())) or (row.size and not seconds):
        raise ValueError
    return replace(row, seconds=seconds, metrics=metrics)


def _failed(row: Row, status: Status, message: str) -> Row:
    return replace(row, status=status, message=message, seconds=0.0, metrics={})


def _identify(rows: list[Row], ranks: int, hints: Sequence[str]) -> tuple[str, ...]:
    """List the collectives that fit a table which names none."""
    names = collectives.NAMES
    if rows:
        fastest = max(rows, key=lambda row: row.metrics.get("algbw", 0))
        names = collectives.that_fit(
            ranks=ranks,
            reduces=fastest.op is not None,
            has_root=fastest.root is not None,
            checks_in_place=fastest.is_checked_in_place if fastest.is_checked else None,
            algbw=fastest.metrics.get("algbw", 0),
            busbw=fastest.metrics.get("busbw", 0),
        )
    for hint in hints:
        if (name := collectives.named_in(hint)) in names:
            return (str(name),)
    return names


def _cross_checked(rows: list[Row], bus_factor: float) -> Iterator[Row]:
    """Fail each row whose bus bandwidth is not what its time gives, as then one of the two is misprinted."""
    for row in rows:
        if row.status == Status.OK and row.size:
            printed, derived = row.metrics["busbw"], bus_factor * row.size / row.seconds / 1e9
            if abs(printed - derived) > MAX_DISAGREEMENT * derived + BANDWIDTH_ROUNDING:
                message = f"The row says {printed:g} GB/s, but its time and ranks give {derived:.2f} GB/s."
                row = _failed(row, Status.ERROR, message)
        yield row

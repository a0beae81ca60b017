"""A live display on a terminal, and plain lines in a job log."""

import contextlib
from collections.abc import Callable, Iterator, Sequence

from rich.progress import BarColumn, MofNCompleteColumn, Progress, SpinnerColumn, TimeElapsedColumn

from fleetmark.orchestrator.records import GOOD_STATUSES, NOT_ATTEMPTED, Case, DeviceInfo, Row
from fleetmark.orchestrator.report import console, units
from fleetmark.orchestrator.report.units import count

MOST_LINES = 200  # of good results; a large fleet would bury its failures
MOST_FAILURES = 1000


def plan_summary(devices: Sequence[DeviceInfo], cases: Sequence[Case]) -> str:
    kind = f"{devices[0].kind.upper()} device"
    pools = count(len({device.pool for device in devices}), "pool")
    return f"{count(len(cases), 'case')} on {count(len(devices), kind)} in {pools}"


@contextlib.contextmanager
def display(total: int) -> Iterator[Callable[[list[Row], bool], None]]:
    columns = (SpinnerColumn(), BarColumn(), MofNCompleteColumn(), TimeElapsedColumn())
    # Slow, because on a CPU device the display shares its cores with the case.
    bar = Progress(*columns, console=console.stderr, transient=True, refresh_per_second=2)
    task, done, every = bar.add_task("", total=total), 0, total // MOST_LINES + 1
    failures = 0
    last: dict[
        str, tuple[str, str | None]
    ] = {}  # by device, so that a lost one is one line and not one for each case

    def report(rows: list[Row], is_last_attempt: bool) -> None:
        nonlocal done, failures
        done += is_last_attempt
        bar.update(task, completed=done)
        for row in rows:
            failed = row["status"] not in GOOD_STATUSES
            outcome = row["status"], row.get("message")
            is_repeat = row["status"] in NOT_ATTEMPTED and last.get(row["device_id"]) == outcome
            last[row["device_id"]] = outcome
            failures += failed and not is_repeat
            if not is_repeat and (done % every == 0 or (failed and failures <= MOST_FAILURES)):
                again = "" if is_last_attempt else " (measuring again)"
                console.say(f"[{done}/{total}] {_line(row)}{again}", "red" if failed else "")

    with bar if console.stderr.is_terminal else contextlib.nullcontext():
        yield report


def _line(row: Row) -> str:
    if row["status"] == "ok":
        outcome = units.value(row["value"], row["unit"]) + "".join(f", {flag}" for flag in row["warnings"])
    else:
        outcome = f"{row['status']}: {row['message']}"
    return f"{row['host']} {row['device_id'][:18]} {row['case']}: {outcome}"

"""The work of `diff` and `history`."""

from collections.abc import Iterable, Iterator
from datetime import datetime

from fleetmark.orchestrator.analysis.diff import changes
from fleetmark.orchestrator.analysis.history import trends
from fleetmark.orchestrator.analysis.record.record import Record
from fleetmark.orchestrator.analysis.record.reducer import NIGHT_COLUMNS
from fleetmark.orchestrator.model import nights, times
from fleetmark.orchestrator.model.errors import InputError
from fleetmark.orchestrator.model.run import UNDATED, Run
from fleetmark.orchestrator.report.result import Result
from fleetmark.orchestrator.report.terminal import change_table, history_table
from fleetmark.orchestrator.session.commands import options
from fleetmark.orchestrator.store import schema
from fleetmark.orchestrator.store.reader import read_run, stream_runs
from fleetmark.orchestrator.store.run_locations import only_run

UNUSED_COLUMNS = sorted(set(schema.MEASUREMENTS.names) - {*NIGHT_COLUMNS, *schema.DEVICES.names})


def diff(asked: options.Diff) -> Result:
    """Find what changed between two runs."""
    # The two runs are apart already, and their pools must keep their names to be paired.
    old, new = (read_run(only_run(run, "diff")) for run in asked.runs)
    return change_table.result(changes.diff(old, new, asked.case))


def history(asked: options.History) -> Result:
    """Follow the devices through the runs."""
    start = None if asked.since is None else times.parse(asked.since)
    if asked.since is not None and start is None:
        raise InputError(f"--since takes a date such as 2026-03-01, not '{asked.since}'.")
    runs = stream_runs(asked.runs, UNUSED_COLUMNS)
    record = Record.of(_since(runs, start) if start else runs, asked.case)
    return history_table.result(trends.of_record(record))


def _since(runs: Iterable[Run], start: datetime) -> Iterator[Run]:
    """Yield the runs, and the nights of dated imports, from a time on."""
    newest = UNDATED
    for run in runs:
        for time, part in nights.split(run) if nights.is_dated_import(run) else [(run.measured_at, run)]:
            newest = max(newest, time or UNDATED)
            if time and time >= start:
                yield part
    if newest < start:
        raise InputError(f"No run is from {start:%Y-%m-%d} or later. The newest is from {newest:%Y-%m-%d}.")

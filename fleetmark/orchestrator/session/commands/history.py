"""The work of `history`."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime

from fleetmark.orchestrator.analysis.history import trends
from fleetmark.orchestrator.analysis.history.records import History
from fleetmark.orchestrator.analysis.record.record import Record
from fleetmark.orchestrator.analysis.record.reducer import NIGHT_COLUMNS
from fleetmark.orchestrator.model import nights, times
from fleetmark.orchestrator.model.errors import InputError
from fleetmark.orchestrator.model.run import UNDATED, Run
from fleetmark.orchestrator.store import schema
from fleetmark.orchestrator.store.reader import stream_runs
from fleetmark.orchestrator.store.run_locations import Where

UNUSED_COLUMNS = sorted(set(schema.MEASUREMENTS.names) - {*NIGHT_COLUMNS, *schema.DEVICES.names})


def read_history(locations: Iterable[Where], cases: Sequence[str] = (), since: str | None = None) -> History:
    """Follow the devices through these runs, from the date `since`."""
    start = None if since is None else times.parse(since)
    if since is not None and start is None:
        raise InputError(f"--since takes a date such as 2026-03-01, not '{since}'.")
    runs = stream_runs(locations, UNUSED_COLUMNS)
    return trends.of_record(Record.of(_since(runs, start) if start else runs, cases))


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

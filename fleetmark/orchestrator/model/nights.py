"""Divides the rows of an import into nights. Each night counts as a run of its own would."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime, timedelta, timezone

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from fleetmark.orchestrator.model.run import Run

NIGHT_LENGTH = timedelta(hours=12)  # a longer pause begins another night, even on the same date
# A job that runs past midnight stays one night, unless it pauses for this long or outlasts NIGHT_LENGTH.
MIDNIGHT_PAUSE = timedelta(hours=3)


def numbers(times: NDArray[np.datetime64]) -> NDArray[np.intp]:
    """Number the night of each time in UTC, from 0 for the oldest. No time may be missing."""
    distinct = np.unique(times)
    pauses = np.diff(distinct, prepend=distinct[:1])
    starts = [distinct[0]]
    # Only the first time of each hour can begin a night, which keeps the loop short.
    hours = distinct.astype("datetime64[h]")
    is_candidate = np.diff(hours, prepend=hours[:1]) > np.timedelta64(0, "h")
    for time, pause in zip(distinct[is_candidate], pauses[is_candidate].tolist(), strict=True):
        is_later_date = time.astype("datetime64[D]") > starts[-1].astype("datetime64[D]")
        is_over = pause >= MIDNIGHT_PAUSE or (time - starts[-1]).item() >= NIGHT_LENGTH
        if pause > NIGHT_LENGTH or (is_later_date and is_over):
            starts.append(time)
    return np.searchsorted(np.array(starts), times, side="right") - 1


def is_dated_import(run: Run) -> bool:
    """Say whether a run was imported from a file that says when it was measured."""
    return run.is_imported and run.measurements["started_at"].null_count < run.measurements.num_rows


def split(run: Run) -> Iterator[tuple[datetime, Run]]:
    """Yield each night of a dated import: when it began, and a run of only its rows and devices."""
    table = run.measurements
    stored = table["started_at"]
    times = stored.fill_null(pc.max(stored)).to_numpy().astype("datetime64[us]")
    nights = numbers(times)
    if not nights.any():
        yield times.min().item().replace(tzinfo=timezone.utc), run
        return
    owners = pc.index_in(_places(table), _places(run.devices).combine_chunks())
    for rows in np.split(nights.argsort(kind="stable"), np.bincount(nights).cumsum()[:-1]):
        devices = run.devices.take(np.unique(owners.take(rows).drop_null()))
        start = times[rows].min().item().replace(tzinfo=timezone.utc)
        yield start, replace(run, devices=devices, measurements=table.take(rows))


def _places(table: pa.Table) -> pa.ChunkedArray:
    """Join each row's id, host and pool, since an import may have one id in several of those."""
    parts = (table[name].cast(pa.string()).fill_null("") for name in ("device_id", "host", "pool"))
    return pc.binary_join_element_wise(*parts, "\n")

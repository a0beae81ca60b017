"""Dates a run's rows. The order in which the runs were named plays no part."""

from datetime import datetime, timedelta, timezone

import numpy as np
import pyarrow as pa

from fleetmark.orchestrator.analysis.record import numbering
from fleetmark.orchestrator.analysis.record.numbering import Indexes
from fleetmark.orchestrator.model.run import Run
from fleetmark.orchestrator.model.status import AttemptReason

EPOCH = datetime(1970, 1, 1, tzinfo=timezone.utc)
NO_TIME = np.iinfo(np.int64).min  # older than any time, and NaT to NumPy


def as_microseconds(time: datetime | None) -> int:
    """Return a time in microseconds of Unix time."""
    return (time - EPOCH) // timedelta(microseconds=1) if time else NO_TIME


def microseconds(run: Run) -> Indexes:
    """Return each row's time. One with none, such as a `lost` row, has that of its run or of the resume."""
    table = run.measurements
    times = table["started_at"].cast(pa.int64()).fill_null(NO_TIME).to_numpy()
    if not table["started_at"].null_count:
        return times
    is_resumed = numbering.is_in(table["attempt_reason"], [AttemptReason.RESUME])
    started, resumed = as_microseconds(run.started_at), as_microseconds(run.resumed_at or run.started_at)
    return np.where(times == NO_TIME, np.where(is_resumed, resumed, started), times)

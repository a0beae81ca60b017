"""Streams stored runs into the fleet's record, for every command that reads them."""

from collections.abc import Iterable, Sequence
from typing import cast

import pyarrow as pa

from fleetmark.orchestrator.analysis.record.record import Record
from fleetmark.orchestrator.store import labels
from fleetmark.orchestrator.store.reader import StoredRun, stream_runs
from fleetmark.orchestrator.store.run_locations import RunLocation, Where


def read_record(
    locations: Iterable[Where | RunLocation], cases: Sequence[str] = (), pools: Sequence[str] = ()
) -> Record:
    """Read runs, or folders of them. `cases` and `pools` are the patterns of --case and --pool."""
    # The samples can take longer to read than all the rest.
    runs = stream_runs(locations, skipped=["samples"])
    record = Record.of(labels.with_only_pools(runs, pools) if pools else runs, cases)
    pa.default_memory_pool().release_unused()  # or the analysis would come on top of the reading's peak
    return record


def stored_runs(record: Record) -> list[StoredRun]:
    """Return the runs of a record that was read from the store, with their folders."""
    return cast(list[StoredRun], record.runs)

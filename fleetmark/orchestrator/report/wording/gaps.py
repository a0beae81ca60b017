"""Says what a run lacks."""

import shlex

from fleetmark.orchestrator.analysis.record.completeness import AbsentGpus, Gap, gaps_of
from fleetmark.orchestrator.analysis.record.record import Record
from fleetmark.orchestrator.model.formatting import listed, status_name
from fleetmark.orchestrator.model.run import Run

# Enough to name the GPUs of a small node.
MAX_NAMED_DEVICES = 4


def describe(run: Run) -> list[str]:
    """Return a sentence for each gap of a run."""
    return [sentence(gap) for gap in gaps_of(Record.of([run]))]


def sentence(gap: Gap) -> str:
    """Say what is missing, and how to get it."""
    if isinstance(gap, AbsentGpus):
        return f"{gap.location} lacks {gap.count} of the GPUs that were expected."
    statuses = ", ".join(f"{count:,} {status_name(status)}" for status, count in gap.statuses)
    devices = listed((f"{device_id} of {host}" for device_id, host in gap.devices), MAX_NAMED_DEVICES)
    return (
        f"{gap.missing:,} of {gap.planned:,} measurements are missing ({statuses}), on {devices}. "
        f"To measure them: fleetmark run --resume --output {shlex.quote(gap.location)}"
    )

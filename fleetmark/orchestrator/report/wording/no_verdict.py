"""Says why runs that are not whole get no verdict."""

import shlex
from collections.abc import Callable, Sequence

from fleetmark.orchestrator.analysis.record.completeness import with_rounds_left
from fleetmark.orchestrator.store import edits
from fleetmark.orchestrator.store.reader import StoredRun


def reason(
    runs: Sequence[StoredRun], reference: Sequence[StoredRun], has_findings: Callable[[], bool]
) -> str | None:
    """Explain what the runs lack, if that could reverse the answer. `runs` are the oldest first.

    Lost rows may have held a failure, so the fleet can't pass. A lost column could also fail a good device.
    """
    for run in [*runs, *reference]:
        for doubt in edits.doubts(run.manifest, run.losses):
            if edits.LOST_COLUMNS in doubt or not has_findings():
                return (
                    f"There is no verdict, because {run.location} is not whole. {doubt} "
                    "Use a whole copy of that run, or measure again."
                )
    if (stopped := with_rounds_left(runs)) and not has_findings():
        return (
            f"There is no verdict, because {stopped.location} has not finished its rounds of pairs, and a "
            "slow link may be among the rest. Let it end, or finish it: "
            f"fleetmark run --resume --output {shlex.quote(stopped.location)}"
        )
    return None

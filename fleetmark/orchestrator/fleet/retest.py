"""Which measurements to make again before a run ends, so that one unlucky attempt fails nobody."""

import numpy as np

from fleetmark.orchestrator.analysis import outliers
from fleetmark.orchestrator.analysis.devices import Values
from fleetmark.orchestrator.store.progress import Progress
from fleetmark.orchestrator.store.reader import Run, planned_cases


def wanted(run: Run, earlier: Progress) -> Progress | None:
    """The run's progress with its outliers undone, or None if it has none. Each is re-tested once."""
    if run.devices.num_rows < outliers.LEAST_POOL or earlier.done.all():
        return None
    devices = {name: place for place, name in enumerate(run.devices["device_id"].to_pylist())}
    cases = {case["case_id"]: place for place, case in enumerate(planned_cases(run.manifest))}
    done = np.ones_like(earlier.done)
    for device, case in outliers.suspects(Values.of(run.measurements).frame):
        done[devices[device], cases[case]] = False
    return None if done.all() else Progress(done, run.progress.attempts)

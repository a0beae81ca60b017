"""Finds the cases that a device used to pass and now fails, which no series of figures shows."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from fleetmark.orchestrator.analysis.history.timeline import Timeline
from fleetmark.orchestrator.analysis.statistics.arrays import Indexes
from fleetmark.orchestrator.model.status import Status


@dataclass(frozen=True)
class Failure:
    """A case has failed on a device since this night."""

    status: Status
    night: int
    case: str


def standing(timeline: Timeline) -> dict[int, list[Failure]]:
    """Return each device's failures that no later figure has cleared, oldest first.

    Nothing clears a wrong result. A case that never worked on the device is no change, so it is left out.
    """
    if not any(entry.failures for entry in timeline.entries):
        return {}
    # A failed row lacks some of what tells series apart, so cases go by their labels here.
    labels, label_of = np.unique([case.label for case in timeline.cases], return_inverse=True)
    label_of = np.append(label_of, len(labels))[
        timeline.case_of
    ]  # the last is for cases that were not asked for
    shape = len(timeline.devices), len(labels) + 1
    last_figure: Indexes = np.full(shape, -1)
    for entry, night in zip(timeline.entries, timeline.night_of, strict=True):
        last_figure[timeline.device_of[entry.figures.cards], label_of[entry.figures.series]] = night
    # A command or a server that fails as a whole has one row, under the label of the whole.
    wholes = {label: np.char.startswith(labels, label.removesuffix("]")) for label in labels.tolist()}

    found: dict[int, dict[tuple[int, bool], Failure]] = defaultdict(dict)
    for entry, night in zip(timeline.entries, timeline.night_of, strict=True):
        for status, rows in entry.failures.items():
            is_wrong = status == Status.WRONG_RESULT
            devices, cases = timeline.device_of[rows.cards], label_of[rows.series]
            is_open = (cases < len(labels)) & (is_wrong | (last_figure[devices, cases] < night))
            for device, case in zip(devices[is_open].tolist(), cases[is_open].tolist(), strict=True):
                label, worked = str(labels[case]), last_figure[device, case]
                if worked < 0 and not (last_figure[:, case] >= 0).any():
                    worked = last_figure[device, :-1][wholes[label]].max()
                if is_wrong or 0 <= worked < night:
                    found[device].setdefault((case, is_wrong), Failure(status, night, label))
    return {
        device: sorted(failures.values(), key=lambda failure: (failure.night, failure.case))
        for device, failures in found.items()
    }

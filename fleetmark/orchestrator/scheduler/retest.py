"""Chooses the results to measure again before a run ends, so that one unlucky attempt fails no device."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from fleetmark.orchestrator.analysis.acceptance import peers
from fleetmark.orchestrator.analysis.record.record import Record
from fleetmark.orchestrator.analysis.statistics.thresholds import MIN_PEERS
from fleetmark.orchestrator.model.case import Case
from fleetmark.orchestrator.model.device import DeviceInfo
from fleetmark.orchestrator.model.run import Run
from fleetmark.orchestrator.scheduler.device_state import Group, by_pool


def pools_with_peers(devices: Sequence[DeviceInfo]) -> list[str]:
    """List the pools that have enough devices for one to be an outlier."""
    sizes = Counter(device.pool for device in devices)
    return [pool for pool, size in sizes.items() if size >= MIN_PEERS]


def outliers_to_retest(run: Run, pools: Sequence[str]) -> set[tuple[str, str]]:
    """Return the device id and case id of each outlier in these pools that has not been re-tested."""
    measurements = run.measurements.filter(pc.field("pool").isin(pa.array(pools, pa.string())))
    burn_ins = run.burn_ins  # a burn-in is long enough to be its own confirmation
    return {
        (device_id, case_id)
        for device_id, case_id in peers.suspects(
            Record.of([replace(run, measurements=measurements)], as_given=True)
        )
        if case_id not in burn_ins
    }


def on_node(node: Group, cases: Sequence[Case], outliers: set[tuple[str, str]]) -> list[tuple[Case, Group]]:
    """List one node's re-tests, each as a case and the devices that are to run it again."""
    retests = []
    for case in (case for case in cases if not case.nodes):  # one node can't repeat what several did
        suspects = {device for device in node if (device.id, case.case_id) in outliers}
        if case.is_one_program_per_node:
            for group in by_pool(node):
                if suspects & set(group) and all(device.is_selected for device in group):
                    retests.append((case, group))
        elif case.group:
            # The whole group runs again, as a smaller one would measure other links.
            for group in by_pool(device for device in node if not device.refusal or device in suspects):
                if len(group) > 1 and suspects & set(group) and all(device.is_selected for device in group):
                    retests.append((case, group))
        elif selected := tuple(device for device in node if device in suspects and device.is_selected):
            retests.append((case, selected))
    return retests

"""Chooses the results to measure again before a run ends, so that one unlucky attempt fails no device."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from fleetmark.orchestrator.analysis.acceptance import peers
from fleetmark.orchestrator.analysis.record.record import Record
from fleetmark.orchestrator.analysis.statistics.thresholds import MIN_PEERS
from fleetmark.orchestrator.model.case import Case
from fleetmark.orchestrator.model.device import DeviceInfo
from fleetmark.orchestrator.model.run import Run
from fleetmark.orchestrator.model.status import AttemptReason, Status
from fleetmark.orchestrator.scheduler.device_state import DeviceState, Group, by_pool
from fleetmark.orchestrator.scheduler.measurer import Assignment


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
    for case in (case for case in cases if not spans_nodes(case)):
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


def spans_nodes(case: Case) -> bool:
    return bool(case.nodes) or case.group in ("pairs", "pool")


def across_nodes(
    run: Run, devices: Sequence[DeviceState], case: Case, outliers: set[tuple[str, str]]
) -> Iterator[Assignment]:
    """Yield the re-tests of the groups of nodes that have a straggler. The other groups load the network."""
    suspects = {device for device in devices if (device.id, case.case_id) in outliers}
    if not suspects or not spans_nodes(case):
        return
    rows = run.measurements.filter((pc.field("case_id") == case.case_id) & (pc.field("status") == Status.OK))
    ranks = rows.select(["group_id", "group_rank", "device_id"]).to_pandas().sort_values("group_rank")
    by_id = {device.id: device for device in devices if device.is_selected}
    listed = ranks.groupby("group_id")["device_id"].unique()
    groups = [tuple(by_id[name] for name in names) for names in listed if by_id.keys() >= set(names)]
    while waiting := [group for group in groups if suspects.intersection(group)]:
        # A node may be in two groups, which can't run at once.
        running: list[Group] = []
        taken: set[DeviceState] = set()
        for group in [*waiting, *groups]:
            if taken.isdisjoint(group) and group[0].info.pool == waiting[0][0].info.pool:
                running.append(group)
                taken.update(group)
        suspects -= {device for group in running if group in waiting for device in group}
        load = [group for group in running if group not in waiting]
        yield Assignment(case, [group for group in running if group in waiting], AttemptReason.RETEST, load)

"""Chooses the sizes of a case whose group is `growing`, and cuts a pool's nodes into groups of one size."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from fleetmark.orchestrator.model import identity
from fleetmark.orchestrator.model.case import Case
from fleetmark.orchestrator.model.device import DeviceInfo
from fleetmark.orchestrator.scheduler.device_state import Group


def sized_cases(cases: Iterable[Case], devices: Sequence[DeviceInfo]) -> list[Case]:
    """Replace each growing case with one for each size that a pool has. The other pools skip it."""
    sizes = _sizes_by_pool(devices)
    skipping = {
        "node" if size == 1 else f"{size}_nodes": tuple(pool for pool in sizes if size not in sizes[pool])
        for size in sorted(set().union(*sizes.values()))
    }
    return with_groups(cases, skipping)


def with_groups(cases: Iterable[Case], skipping: Mapping[str, tuple[str, ...]]) -> list[Case]:
    """Replace each growing case with one for each group in `skipping`, which has the pools that skip it."""
    by_id: dict[str, Case] = {}
    for case in cases:
        if case.group != "growing":
            by_id[case.case_id] = case
            continue
        for group, pools in skipping.items():
            params = case.params | {"group": group}
            in_id = {name: value for name, value in params.items() if name not in case.defaults}
            case_id = identity.case_id(case.workload, case.version, in_id)
            label = re.sub(r"(?<=[\[,])group=growing(?=[,\]])", f"group={group}", case.label)
            sized = replace(case, case_id=case_id, label=label, params=params, group=group)
            by_id.setdefault(case_id, replace(sized, skipped_pools=pools))
    return list(by_id.values())


def _sizes_by_pool(devices: Sequence[DeviceInfo]) -> dict[str, set[int]]:
    """List each pool's sizes in nodes: 1 if a node has several devices, then 2, 4, 8 and so on, and all.

    The largest is named by its number of nodes too. So an id means the same size in every pool and run.
    """
    usable: dict[str, Counter[str]] = {device.pool: Counter() for device in devices}
    for device in devices:
        if not (device.fault or device.torch_problem):
            usable[device.pool][device.node_id] += 1
    sizes = {}
    for pool, by_node in sorted(usable.items()):
        alike = max(Counter(by_node.values()).values(), default=0)
        sizes[pool] = {2**power for power in range(alike.bit_length())} | {alike}
        sizes[pool] -= {0} if max(by_node.values(), default=0) > 1 else {0, 1}
    return sizes


def cut(nodes: Sequence[Group], size: int) -> tuple[list[list[Group]], list[Group]]:
    """Cut nodes into groups of `size`, within one rack where it has enough. Also return those left over."""
    by_rack = defaultdict(list)
    for node in sorted(nodes, key=lambda node: (node[0].info.host, node[0].id)):
        by_rack[node[0].info.rack].append(node)
    whole, rests = [], []
    for members in by_rack.values():
        in_groups = len(members) // size * size
        whole += members[:in_groups]
        rests.append(members[in_groups:])
    ordered = whole + [node for rest in sorted(rests, key=len, reverse=True) for node in rest]
    in_groups = len(ordered) // size * size
    return [ordered[start : start + size] for start in range(0, in_groups, size)], ordered[in_groups:]

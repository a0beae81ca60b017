"""Judges the network between racks, which is no node's fault."""

import statistics
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations

import pandas as pd

from fleetmark.orchestrator.analysis.acceptance.findings import Basis, Finding, Gravity, Problem, Verdict
from fleetmark.orchestrator.analysis.acceptance.fleet_results import FleetResults
from fleetmark.orchestrator.analysis.network.diagnosis import FEW_RACKS
from fleetmark.orchestrator.analysis.network.mesh import Mesh
from fleetmark.orchestrator.analysis.network.racks import Rack
from fleetmark.orchestrator.model.formatting import listed, pair_speed

MAX_NAMED_NODES = 16
SLOW_UPLINKS = Problem(Gravity.NETWORK, "Slow network between groups of nodes")
CAUSE = "the network between groups"
STEP = "check the uplinks of these groups' switches"


def slow_uplinks(fleet: FleetResults) -> Iterator[Finding]:
    """Yield the findings of each run whose uplinks no later run has measured again."""
    for mesh in _standing(fleet):
        yield from _findings(mesh)


def figures_between_racks(fleet: FleetResults, figures: pd.DataFrame) -> Iterator[pd.DataFrame]:
    """Yield a row like those of `figures` for the pairs between a pool's racks. It is no device's."""
    for mesh in _standing(fleet):
        own = figures[(figures["case"] == mesh.case) & (figures["pool"] == mesh.pool)]
        row = own[own["group_size"] == mesh.group_size].iloc[:1]
        if len(row) and (seconds := mesh.diagnosis.between_racks):
            yield row.assign(value=seconds, busbw=row["busbw"] * row["value"] / seconds, device_id=None)


def of_uplinks(breach: Finding, pool: str) -> Finding:
    """Turn a missed bound on such a row into a finding about the pool's network."""
    sentence = f"Between groups of healthy nodes, {breach.sentence}"
    return replace(breach, problem=SLOW_UPLINKS, sentence=sentence, pool=pool, cause=CAUSE, step=f"{STEP}.")


def _standing(fleet: FleetResults) -> Iterator[Mesh]:
    """Yield the meshes of uneven networks, unless later runs paired each rack with another."""
    later: dict[tuple[str, str], list[Mesh]] = defaultdict(list)
    for mesh in reversed(fleet.meshes):
        diagnosis, newer = mesh.diagnosis, later[mesh.pool, mesh.case_id]
        if diagnosis.between or diagnosis.quickest:
            racks = {mesh.names[node]: rack for node, rack in diagnosis.rack_of.items()}
            # Pairs that are all as slow show no groups, so only a fast one, or a new finding, settles it.
            ends = (
                {racks.get(one.names[node]) for node in link.pair}
                for one in newer
                for link in one.links.values()
                if link.seconds and (one.diagnosis.between or link.seconds <= diagnosis.bar)
            )
            crossed = {rack for both in ends if len(both) > 1 and None not in both for rack in both}
            is_settled = crossed.issuperset(rack for rack in diagnosis.racks if rack.times)
            if not diagnosis.between:  # congestion shows only when as many nodes run
                is_settled = any(len(one.names) >= len(mesh.names) for one in newer)
            if not is_settled:
                yield mesh
        newer.append(mesh)


def _findings(mesh: Mesh) -> Iterator[Finding]:
    """Warn of a network that is slow between groups of good nodes, or congested with no pattern."""
    diagnosis = mesh.diagnosis
    if mesh.is_small or not diagnosis.typical:
        return
    typical = pair_speed(diagnosis.typical, mesh.bus_gigabytes)
    warning = Finding(Verdict.WARN, SLOW_UPLINKS, "", case=mesh.case, pool=mesh.pool, basis=Basis.PEERS)
    if diagnosis.quickest:
        sentence = (
            f"In {mesh.case}, pairs of healthy nodes run at two speeds, about "
            f"{pair_speed(diagnosis.quickest, mesh.bus_gigabytes)} and {typical}, in no clear pattern. "
            "Nodes are judged against the slower one. If the network has racks, label them."
        )
        yield replace(warning, problem=Problem(Gravity.NETWORK, "Uneven network"), sentence=sentence)
    worst = diagnosis.slowest_rack
    is_labelled = mesh.has_own_labels and all(
        diagnosis.layout.are_apart(*one.pair) for one in diagnosis.between
    )
    if not diagnosis.between_racks or (is_labelled and not worst):
        return
    racks = [rack for rack in diagnosis.racks if rack.times]
    between = pair_speed(diagnosis.between_racks, mesh.bus_gigabytes)
    named = "; ".join(_hosts_in(rack, mesh) for rack in racks[:FEW_RACKS])
    sentence = (
        f"The nodes fall into {len(racks):,} groups, as in racks or behind switches: {named}"
        f"{f'; and {len(racks) - FEW_RACKS:,} more' if len(racks) > FEW_RACKS else ''}. "
        f"{mesh.case} gave {typical} within a group, and {between} between groups. "
        "The network between them is the cause, and no node."
    )
    is_split = any(diagnosis.may_be_one(*two) for two in combinations(racks, 2))
    if is_split and not diagnosis.names_follow_racks:
        sentence += " Some of the groups were never paired, and may be one."
    if worst:
        speed = pair_speed(statistics.median(worst.times), mesh.bus_gigabytes)
        sentence += f" The slowest uplink, at {speed}, is that of {_hosts_in(worst, mesh)}."
    step = f"{STEP}, unless the network is oversubscribed by design."
    yield replace(warning, sentence=sentence, measured=between, cause=CAUSE, step=step)


def _hosts_in(rack: Rack, mesh: Mesh) -> str:
    """Name a rack's hosts, as a range if no other node's name comes between."""
    first, last, size = rack.nodes[0], rack.nodes[-1], len(rack.nodes)
    if size > 2 and mesh.diagnosis.layout.distance(first, last) == size - 1:
        return f"{mesh.names[first]} to {mesh.names[last]} ({size:,} nodes)"
    return listed((mesh.names[node] for node in rack), MAX_NAMED_NODES)

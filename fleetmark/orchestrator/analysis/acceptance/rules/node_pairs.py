"""Judges nodes and links by the cases that ran on pairs of nodes."""

import statistics
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from fleetmark.orchestrator.analysis.acceptance.findings import (
    Finding,
    NoGoodPartner,
    PairFailedOnce,
    PairFinding,
    SlowLink,
    SlowNode,
    UnevenNetwork,
    Verdict,
    WrongResultInPair,
)
from fleetmark.orchestrator.analysis.acceptance.fleet_results import FleetResults
from fleetmark.orchestrator.analysis.network.links import WANTED_PARTNERS, Link, Pair
from fleetmark.orchestrator.analysis.network.mesh import Mesh
from fleetmark.orchestrator.model.status import Status

# Good nodes in a re-test: enough to tell the node from a link even if one of them turns out slow.
RETEST_PARTNERS = 3

NodeOrPair = str | Pair


def findings(fleet: FleetResults) -> Iterator[Finding]:
    """Judge each run. A later run clears a node or a link that now meets the earlier run's bar."""
    newest_times: dict[tuple[str, str, int], dict[NodeOrPair, float]] = defaultdict(dict)
    for mesh in reversed(fleet.meshes):
        key = (mesh.pool, mesh.case_id, mesh.group_size)
        later = newest_times[key]
        fast = {name for name, seconds in later.items() if seconds <= mesh.diagnosis.bar}
        subjects: list[NodeOrPair] = [*mesh.devices, *mesh.links]
        settled = {subject for subject in subjects if _name(subject, mesh) in fast}
        for finding in (*_nodes(mesh, settled), *_links(mesh, settled)):
            yield _with_ports(finding, mesh, fleet)
        yield from _racks(mesh)
        newest_times[key] = {_name(one, mesh): time for one, time in _times(mesh).items()} | later


def _name(subject: NodeOrPair, mesh: Mesh) -> NodeOrPair:
    """Name a node or a pair by its hosts, which stay the same when a card is replaced."""
    if isinstance(subject, str):
        return mesh.names[subject]
    first, second = sorted(mesh.names[node] for node in subject)
    return first, second


def _with_ports(finding: Finding, mesh: Mesh, fleet: FleetResults) -> Finding:
    """Add the faults of the nodes' ports to a slow node or link."""
    if not isinstance(finding, PairFinding) or not fleet.health.faults:
        return finding
    nodes = [node for node, name in mesh.names.items() if name in finding.nodes]
    faults = [
        replace(fault, nodes=(mesh.names[node],))
        for node in nodes
        for fault in fleet.health.faults.get(mesh.devices[node][0].device_id, ())
        if fault.signal.startswith("port") and fault.signal != "port_firmware"
    ]
    return replace(finding, port_faults=tuple(faults))


def _times(mesh: Mesh) -> dict[NodeOrPair, float]:
    """Return the times with which this run settles the findings of earlier ones."""
    times: dict[NodeOrPair, float] = {node: mesh.diagnosis.usual(node) for node in mesh.diagnosis.good}
    times |= {pair: link.seconds for pair, link in mesh.links.items() if link.seconds}
    # What this run has failed needs no second finding.
    return times | dict.fromkeys([*_failed_nodes(mesh), *_failed_pairs(mesh)], 0.0)


def _failed_nodes(mesh: Mesh) -> set[str]:
    """Return the nodes that are proven slow or faulty."""
    # The re-test that confirmed a node may have been of a slow pair. Its failed pairs count all the same.
    often_failing = (
        node
        for node, against in mesh.diagnosis.slow_nodes.items()
        if sum(bool(link.fault) for link in against) >= WANTED_PARTNERS
    )
    return {*mesh.hardware_diagnosis.slow_nodes, *often_failing}


def _failed_pairs(mesh: Mesh) -> set[Pair]:
    diagnosis = mesh.hardware_diagnosis
    return {link.pair for link in diagnosis.slow_links if diagnosis.is_proven(link)}


def _nodes(mesh: Mesh, settled: set[NodeOrPair]) -> Iterator[Finding]:
    """Yield a finding for each device of each node that is not known to be good."""
    diagnosis, failed = mesh.diagnosis, _failed_nodes(mesh)
    for node, against in (
        diagnosis.slow_nodes | diagnosis.suspects | mesh.hardware_diagnosis.slow_nodes
    ).items():
        gave_wrong_result = any(link.fault == Status.WRONG_RESULT for link in against)
        if node in settled and not gave_wrong_result:
            continue
        finding: Finding
        if against:
            figures = _figures(mesh, against, Verdict.FAIL if node in failed else Verdict.WARN)
            finding = SlowNode(**vars(figures), slow_partners=len(against), partners=diagnosis.partners[node])
        elif diagnosis.good:
            # Its only partners were slow or failed themselves, or the run stopped too soon.
            finding = NoGoodPartner(verdict=Verdict.NOT_MEASURED, case=mesh.case)
        else:
            continue
        finding = _about(finding, mesh, [node])
        yield from (replace(finding, device_id=rank.device_id) for rank in mesh.devices[node])


def _links(mesh: Mesh, settled: set[NodeOrPair]) -> Iterator[Finding]:
    """Yield the slow links, the wrong results that no node answers for, and the pairs that failed once."""
    diagnosis, failed = mesh.diagnosis, _failed_pairs(mesh)
    for link in diagnosis.slow_links:
        if link.pair not in settled and link.fault != Status.WRONG_RESULT:
            is_proven = link.pair in failed
            figures = _figures(mesh, [link], Verdict.FAIL if is_proven else Verdict.WARN)
            yield from _with_both_ends(SlowLink(**vars(figures), is_proven=is_proven), mesh, link.pair)
    for pair, link in mesh.links.items():
        if link.fault == Status.WRONG_RESULT and diagnosis.slow_nodes.keys().isdisjoint(pair):
            yield from _with_both_ends(WrongResultInPair(verdict=Verdict.FAIL, case=mesh.case), mesh, pair)
        elif pair in mesh.ever_failed and diagnosis.is_fast(link) and pair not in settled:
            yield from _with_both_ends(PairFailedOnce(verdict=Verdict.WARN, case=mesh.case), mesh, pair)


def _racks(mesh: Mesh) -> Iterator[Finding]:
    if mesh.diagnosis.quickest and mesh.diagnosis.typical:
        yield UnevenNetwork(
            verdict=Verdict.WARN,
            pool=mesh.pool,
            case=mesh.case,
            quick_seconds=mesh.diagnosis.quickest,
            slow_seconds=mesh.diagnosis.typical,
            bus_gigabytes=mesh.bus_gigabytes,
        )


def _figures(mesh: Mesh, slow_links: list[Link], verdict: Verdict) -> PairFinding:
    """Sum up some slow pairs, as the start of a node's or a link's finding."""
    return PairFinding(
        verdict=verdict,
        case=mesh.case,
        fault=next((link.fault for link in slow_links if link.fault), None),
        seconds=statistics.median(link.seconds or 0 for link in slow_links),
        typical=mesh.diagnosis.typical or mesh.diagnosis.bar,
        proof=mesh.diagnosis.proof,
        bus_gigabytes=mesh.bus_gigabytes,
        is_host_bound=mesh.is_host_bound,
    )


def _with_both_ends(finding: Finding, mesh: Mesh, pair: Pair) -> Iterator[Finding]:
    """Yield a link's finding, and the same as a warning for the devices at its ends."""
    finding = _about(finding, mesh, list(pair))
    yield replace(finding, pool=mesh.pool)
    for node in pair:
        for rank in mesh.devices[node]:
            yield replace(finding, device_id=rank.device_id, verdict=Verdict.WARN)


def _about(finding: Finding, mesh: Mesh, nodes: list[str]) -> Finding:
    """Add the names of the nodes, and the hosts that re-test them with good partners."""
    partners = sorted(mesh.diagnosis.good - set(nodes))[:RETEST_PARTNERS]
    hosts = dict.fromkeys(mesh.hosts[node] for node in (*nodes, *partners))
    return replace(finding, nodes=tuple(mesh.names[node] for node in nodes), retest_hosts=tuple(hosts))

"""Judges nodes, GPUs and the links between them, by the cases that ran on pairs."""

import math
import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from fleetmark.orchestrator.analysis.acceptance.findings import (
    MISSING_RESULT,
    WRONG_RESULT,
    Basis,
    Finding,
    Gravity,
    Numbers,
    Problem,
    Verdict,
    only_a_warning,
)
from fleetmark.orchestrator.analysis.acceptance.fleet_results import FleetResults
from fleetmark.orchestrator.analysis.network.gpu_pairs import GpuMesh
from fleetmark.orchestrator.analysis.network.links import Link, Pair, pair_of
from fleetmark.orchestrator.analysis.network.mesh import Mesh
from fleetmark.orchestrator.analysis.statistics.thresholds import MIN_PARTNERS, MIN_PEERS, WANTED_PARTNERS
from fleetmark.orchestrator.model import identity
from fleetmark.orchestrator.model.flags import Flag
from fleetmark.orchestrator.model.formatting import at_least_or_most, count, listed, outcome, pair_speed
from fleetmark.orchestrator.model.status import Status

# Good nodes in a re-test: enough to tell the node from a link even if one of them turns out slow.
RETEST_PARTNERS = 3
UNCONFIRMED = "More measurements are needed to confirm this."
GPU_LINKS_STEP = "have the links between the host's GPUs inspected."

NodeOrPair = str | Pair


@dataclass(frozen=True)
class LinkFinding(Finding):
    """A finding about a link. It is made once for the link, and as a warning for each device at its ends."""

    is_proven: bool = False  # whether the link itself is known to be at fault


@dataclass(frozen=True)
class SlowGpuLink(LinkFinding):
    """Two GPUs of a node are slow or fail together, and not with most others."""

    gpus: tuple[str, ...] = ()


@dataclass(frozen=True)
class _Evidence:
    """What some slow or failed pairs gave. Times are in seconds."""

    mesh: Mesh | GpuMesh
    fault: str | None  # a pair's failed status, which then stands in for the times
    seconds: float  # the median of the slow pairs
    typical: float
    proof: float  # the time from which a pair can fail hardware

    @property
    def clause(self) -> str:
        if self.fault:
            return f"{self.mesh.case} {outcome(self.fault)}"
        size = self.mesh.bus_gigabytes
        figure = pair_speed(self.seconds, size) + (" of bus bandwidth" if size else "")
        return f"{self.mesh.case} gave {figure} against a typical {pair_speed(self.typical, size)}"

    def finding(self, part: str, is_proven: bool, sentence: str, cause: str | None, step: str) -> Finding:
        """Blame a part, such as "network link". Until that is proven it is a warning, and has no step."""
        state = "failing" if self.fault else "slow"
        name = f"{state.capitalize()} {part}" if is_proven else f"Possibly {state} {part}"
        finding = Finding(
            Verdict.FAIL if is_proven else Verdict.WARN,
            WRONG_RESULT if self.fault == Status.WRONG_RESULT else Problem(Gravity.NETWORK, name),
            sentence,
            case=self.mesh.case,
            cause=cause,
            step=step if is_proven else None,
            kind=part,
        )
        if self.fault:
            return replace(finding, basis=Basis.FAULT, measured=self.fault, required=Status.OK)
        size, times = self.mesh.bus_gigabytes, (self.seconds, self.proof)
        return replace(
            finding,
            basis=Basis.PEERS,
            measured=pair_speed(self.seconds, size),
            required=at_least_or_most(pair_speed(self.proof, size), is_min=bool(size)),
            numbers=Numbers(size / self.seconds, size / self.proof, "GB/s") if size else Numbers(*times, "s"),
        )


def _failed_once(case: str, ends: Sequence[str]) -> LinkFinding:
    problem = Problem(Gravity.NETWORK, "Intermittent link failure")
    sentence = f"{case} failed once between {' and '.join(ends)}, and then worked."
    return LinkFinding(Verdict.WARN, problem, sentence, case=case, nodes=tuple(ends), basis=Basis.FAULT)


# Pairs of nodes


def node_pairs(fleet: FleetResults) -> Iterator[Finding]:
    """Judge each run. A later run clears a node or a link that now meets the earlier run's bar."""
    best_times: dict[tuple[str, str, int], dict[NodeOrPair, float]] = defaultdict(dict)
    slow_in_test: dict[tuple[str, str], set[str]] = defaultdict(set)  # at a larger or a later message
    most_ranks: dict[tuple[str, str, NodeOrPair], int] = defaultdict(int)  # with which it did well later
    for mesh in reversed(fleet.meshes):
        key = (mesh.pool, mesh.case_id, mesh.group_size)
        later = best_times[key]
        bars: dict[NodeOrPair, float] = dict.fromkeys(mesh.devices, mesh.diagnosis.bar)
        bars |= {pair: mesh.diagnosis.healthy_time(link) for pair, link in mesh.links.items()}
        settled = {one for one, bar in bars.items() if later.get(_name(one, mesh), math.nan) <= bar}
        # Where other jobs held some of the GPUs, no later run may have groups of that size again.
        settled |= {one for one in bars if most_ranks[(*key[:2], _name(one, mesh))] > mesh.group_size}
        slow = slow_in_test[mesh.pool, identity.without_message_size(mesh.case)]
        named = {node for node in mesh.devices if mesh.is_small and mesh.names[node] in slow}
        yield from _nodes(fleet, mesh, settled | (named - _failed_nodes(mesh)))
        slow.update(mesh.names[node] for node in mesh.diagnosis.slow_nodes.keys() - settled)
        yield from _links(fleet, mesh, settled)
        for one, time in _times(mesh).items():
            name = _name(one, mesh)
            # A repair stays proven, although the node has since had only partners in other racks.
            if name not in later or 0 < time < later[name]:
                later[name] = time
            if time <= mesh.diagnosis.bar and len(mesh.diagnosis.good) >= MIN_PEERS:
                most_ranks[(*key[:2], name)] = max(most_ranks[(*key[:2], name)], mesh.group_size)


def _name(subject: NodeOrPair, mesh: Mesh) -> NodeOrPair:
    """Name a node or a pair by its hosts, which stay the same when a card is replaced."""
    if isinstance(subject, str):
        return mesh.names[subject]
    first, second = mesh.named(subject)
    return first, second


def _times(mesh: Mesh) -> dict[NodeOrPair, float]:
    """Return the times with which this run settles the findings of earlier ones."""
    times: dict[NodeOrPair, float] = {node: mesh.diagnosis.usual(node) for node in mesh.diagnosis.good}
    times |= {pair: link.seconds for pair, link in mesh.links.items() if link.seconds}
    # What this run has failed needs no second finding.
    twins = [node for link in mesh.hardware_diagnosis.slow_twins for node in link.pair]
    return times | dict.fromkeys([*_failed_nodes(mesh), *_failed_pairs(mesh), *twins], 0.0)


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


def _nodes(fleet: FleetResults, mesh: Mesh, settled: set[NodeOrPair]) -> Iterator[Finding]:
    """Yield a finding for each device of each node that is not known to be good."""
    diagnosis, failed = mesh.diagnosis, _failed_nodes(mesh)
    doubtful = diagnosis.slow_nodes | diagnosis.suspects | mesh.hardware_diagnosis.slow_nodes
    twins = [link for link in mesh.hardware_diagnosis.slow_twins if not settled.issuperset(link.pair)]
    for link in twins:
        # The whole pool is re-tested, since no good node is known to share their rack.
        both = _with_both_ends(_slow_twins(fleet, mesh, link), mesh, link.pair)
        yield from (replace(finding, retest_hosts=()) for finding in both)
    settled = settled | {node for link in twins for node in link.pair}
    for node, against in doubtful.items():
        gave_wrong_result = any(link.fault == Status.WRONG_RESULT for link in against)
        if node in settled and not gave_wrong_result:
            continue
        if mesh.is_small and node not in diagnosis.slow_nodes and not any(one.fault for one in against):
            continue  # among dozens of small messages, some are always off
        if against:
            finding = _slow_node(fleet, mesh, node, against, is_proven=node in failed)
        elif diagnosis.good:
            # Its only partners were slow or failed themselves, or the run stopped too soon.
            sentence = f"{mesh.case} has no usable result for its node with a healthy partner node."
            if slow := [one for one in diagnosis.by_node[node] if one.seconds and diagnosis.is_slow(one)]:
                partners = listed(mesh.names[one.other(node)] for one in slow)
                sentence += f" With {partners}, {_node_evidence(mesh, slow).clause}. Either end may be slow."
            finding = Finding(Verdict.NOT_MEASURED, MISSING_RESULT, sentence, case=mesh.case, kind="partner")
        else:
            continue
        finding = _about(finding, mesh, [node])
        yield from (replace(finding, device_id=rank.device_id) for rank in mesh.devices[node])


def _slow_node(fleet: FleetResults, mesh: Mesh, node: str, against: list[Link], is_proven: bool) -> Finding:
    is_failing = any(link.fault for link in against)
    evidence = _node_evidence(mesh, against if is_failing else mesh.diagnosis.near(node))
    partners = count(mesh.diagnosis.partners[node], "healthy partner")
    shown = f"{evidence.clause}, with {len(against)} of {partners}."
    if is_proven:
        sentence = f"Its node, {mesh.names[node]}, is at fault, rather than a single link: {shown}"
    elif mesh.diagnosis.may_be_far(node):
        sentence = (
            f"Its node, {mesh.names[node]}, may be slow, or only in another rack: {shown} "
            "It has no time with a node that is known to share its rack."
        )
    elif not evidence.fault and (mates := [mesh.names[one] for one in mesh.diagnosis.alibis(node)]):
        sentence = (
            f"Its node, {mesh.names[node]}, may share a rack with {listed(mates)} alone. Any of them, or "
            f"their switch, may be at fault: {shown} Check their network adapters, cables and switch ports."
        )
    else:
        sentence = f"Its node, {mesh.names[node]}, or a link may be at fault: {shown} {UNCONFIRMED}"
    sentence += _other_explanations(fleet, mesh, [node], is_proven)
    step = "check the host's network adapters, cables and switch ports."
    return evidence.finding("host network", is_proven, sentence, "the node" if is_proven else None, step)


def _slow_twins(fleet: FleetResults, mesh: Mesh, link: Link) -> LinkFinding:
    evidence, ends = _node_evidence(mesh, [link]), " and ".join(mesh.named(link.pair))
    sentence = (
        f"{ends} are slow with every other node, and with each other: {evidence.clause}. They may be a rack "
        f"of two, so one of them may be good.{_other_explanations(fleet, mesh, link.pair, True)}"
    )
    step = "check the network adapters, cables and switch ports of both hosts."
    finding = evidence.finding("network of one host or both", True, sentence, "either node", step)
    return LinkFinding(**vars(finding))


def _links(fleet: FleetResults, mesh: Mesh, settled: set[NodeOrPair]) -> Iterator[Finding]:
    """Yield the slow links, the wrong results that no node answers for, and the pairs that failed once."""
    diagnosis, failed = mesh.diagnosis, _failed_pairs(mesh)
    for link in diagnosis.slow_links:
        is_noise = mesh.is_small and not link.fault
        if link.pair not in settled and link.fault != Status.WRONG_RESULT and not is_noise:
            yield from _with_both_ends(_slow_link(fleet, mesh, link, link.pair in failed), mesh, link.pair)
    unsettled = mesh.ever_failed - settled
    for pair, link in mesh.links.items():
        ends = mesh.named(pair)
        if link.fault == Status.WRONG_RESULT and diagnosis.slow_nodes.keys().isdisjoint(pair):
            yield from _with_both_ends(_wrong_result(mesh.case, ends), mesh, pair)
        elif pair in unsettled and (diagnosis.is_fast(link) or link in diagnosis.between):
            yield from _with_both_ends(_failed_once(mesh.case, ends), mesh, pair)


def _slow_link(fleet: FleetResults, mesh: Mesh, link: Link, is_proven: bool) -> LinkFinding:
    evidence, ends = _node_evidence(mesh, [link]), " and ".join(mesh.named(link.pair))
    if is_proven:
        sentence = (
            f"The link between {ends} is at fault, rather than either node: {evidence.clause}. "
            "Both are fast with other partners."
        )
    else:
        sentence = (
            f"Between {ends}, {evidence.clause}. That is too little evidence to blame the link or a node."
        )
    sentence += _other_explanations(fleet, mesh, link.pair, is_proven)
    step = "check the cables and switch ports between these hosts."
    finding = evidence.finding("network link", is_proven, sentence, "the link" if is_proven else None, step)
    return LinkFinding(**vars(finding), is_proven=is_proven)


def _wrong_result(case: str, ends: Sequence[str]) -> LinkFinding:
    return LinkFinding(
        Verdict.FAIL,
        WRONG_RESULT,
        f"{case} gave a wrong result between {' and '.join(ends)}. "
        "Either node, or the link, may be the cause.",
        case=case,
        basis=Basis.FAULT,
        measured=Status.WRONG_RESULT,
        required=Status.OK,
        step="run the suite `burn-in` on both hosts. If they pass, check the cables between them.",
    )


def _node_evidence(mesh: Mesh, slow_links: list[Link]) -> _Evidence:
    fault = next((link.fault for link in slow_links if link.fault), None)
    seconds = statistics.median(link.seconds or 0 for link in slow_links)
    return _Evidence(mesh, fault, seconds, mesh.diagnosis.typical or mesh.diagnosis.bar, mesh.diagnosis.proof)


def _other_explanations(fleet: FleetResults, mesh: Mesh, nodes: Sequence[str], is_proven: bool) -> str:
    """Cite the host's CPU and the faults of the nodes' ports, where these may explain slow pairs."""
    doubt = Flag.HOST_BOUND.meaning if mesh.is_host_bound else mesh.is_small and "larger messages count"
    return (f" {only_a_warning(doubt)}" if doubt and not is_proven else "") + "".join(
        f" A port fault on {mesh.names[node]} may explain it. {fault.finding().sentence}"
        for node in nodes
        for fault in fleet.health.faults.get(mesh.devices[node][0].device_id, ())
        if fault.signal.startswith("port") and fault.signal != "port_firmware"
    )


def _with_both_ends(finding: Finding, mesh: Mesh, pair: Pair) -> Iterator[Finding]:
    """Yield a link's finding, and the same as a warning for the devices at its ends."""
    finding = _about(finding, mesh, list(pair))
    yield replace(finding, pool=mesh.pool)
    for node in pair:
        for rank in mesh.devices[node]:
            yield replace(finding, device_id=rank.device_id, verdict=Verdict.WARN)


def _about(finding: Finding, mesh: Mesh, nodes: list[str]) -> Finding:
    """Add the names of the nodes, and the hosts that re-test them. With none, the whole pool does."""
    # Each end of a link between racks brings its own, or it would look slow beside the other's.
    ends = {mesh.diagnosis.rack_of.get(node): node for node in reversed(nodes)}.values()
    mates = ([one for one in mesh.diagnosis.rack_mates(end) if one not in nodes] for end in ends)
    partners = [one for own in mates for one in own[:RETEST_PARTNERS]]
    has_partners = len(nodes) > 1 or len(partners) >= min(MIN_PARTNERS, len(mesh.diagnosis.good))
    # Other slow nodes may share its rack, and it would then be slow without them even after a repair.
    slow = len(mesh.diagnosis.slow_nodes) + sum(map(bool, mesh.diagnosis.suspects.values()))
    has_partners &= len(nodes) > 1 or slow < 2 or bool(mesh.labels.get(nodes[0]))
    hosts = dict.fromkeys(mesh.hosts[node] for node in (*nodes, *partners) if has_partners)
    return replace(finding, nodes=tuple(mesh.named(nodes)), retest_hosts=tuple(hosts))


# Pairs of GPUs within a node


def gpu_pairs(fleet: FleetResults) -> Iterator[Finding]:
    """Yield the slow GPUs, the slow pairs that none of them explains, and the pairs that failed once."""
    for mesh in fleet.gpu_meshes:
        host = (mesh.host,)
        for gpu, pairs in mesh.slow_gpus.items():
            yield replace(_slow_gpu(mesh, gpu, pairs), device_id=gpu, nodes=host, retest_hosts=host)
        for pair in mesh.slow_pairs:
            if mesh.slow_gpus.keys().isdisjoint(pair):
                link = replace(_slow_gpu_link(mesh, pair), nodes=host, retest_hosts=host)
                yield replace(link, pool=mesh.pool)
                yield from (replace(link, device_id=gpu, verdict=Verdict.WARN) for gpu in pair)
        for pair in sorted(mesh.ever_failed & mesh.times.keys()):
            yield from (
                replace(_failed_once(mesh.case, pair), device_id=gpu, retest_hosts=host) for gpu in pair
            )


def _slow_gpu(mesh: GpuMesh, gpu: str, pairs: list[Pair]) -> Finding:
    evidence, is_proven = _gpu_evidence(mesh, pairs), mesh.is_gpu_proven(gpu)
    # GPUs that are as slow, and fast with this one, share a switch with it.
    as_slow = [other for other in mesh.slow_gpus if other != gpu and pair_of(gpu, other) not in pairs]
    cause = (
        f"the PCIe switch that it shares with {listed(as_slow)}" if as_slow else "its NVLinks or PCIe link"
    )
    if len(mesh.slow_gpus) == len(mesh.gpus):
        cause = "the links within its node"
    sentence = (
        f"{evidence.clause}, with {len(pairs)} of the {mesh.partners(gpu)} other GPUs of its node. "
        f"Likely cause: {cause}.{'' if is_proven else f' {UNCONFIRMED}'}"
    )
    finding = evidence.finding("GPU-to-GPU link", is_proven, sentence, cause, GPU_LINKS_STEP)
    return replace(finding, kind="GPU with most others")


def _slow_gpu_link(mesh: GpuMesh, pair: Pair) -> SlowGpuLink:
    evidence, is_proven = _gpu_evidence(mesh, [pair]), mesh.is_proven(pair)
    cause, conclusion = ("the link", "Their link is at fault.") if is_proven else (None, UNCONFIRMED)
    if evidence.fault == Status.WRONG_RESULT:
        cause, conclusion = None, "Either GPU, or their link, may be the cause."
    sentence = f"Between {' and '.join(pair)} of {mesh.host}, {evidence.clause}. {conclusion}"
    finding = evidence.finding("GPU-to-GPU link", is_proven, sentence, cause, GPU_LINKS_STEP)
    return SlowGpuLink(**vars(finding), is_proven=is_proven, gpus=pair)


def _gpu_evidence(mesh: GpuMesh, pairs: list[Pair]) -> _Evidence:
    """Sum up some slow pairs by the middle one."""
    times = mesh.times
    timed = [(times[pair] / mesh.expected[pair], pair) for pair in pairs if pair in times]
    middle = statistics.median_low(timed)[1] if timed else pairs[0]
    fault = next((mesh.links[pair].fault for pair in pairs if mesh.links[pair].fault), None)
    return _Evidence(mesh, fault, times.get(middle, 0.0), mesh.expected.get(middle, 0.0), mesh.proof(middle))

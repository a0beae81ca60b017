"""Judges NCCL's transport, and holds collectives to what their links can carry. Neither needs peers.

The faults are the software's or the network's, so no step sends a GPU back.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from fleetmark.orchestrator.analysis.acceptance.findings import (
    Basis,
    Finding,
    Gravity,
    Numbers,
    Problem,
    Verdict,
    limit_sentence,
    only_a_warning,
)
from fleetmark.orchestrator.analysis.acceptance.fleet_results import FleetResults
from fleetmark.orchestrator.analysis.acceptance.link_rates import (
    COLLECTIVES,
    Ports,
    Traffic,
    Transport,
    ethernet_rates,
    rdma_ports,
)
from fleetmark.orchestrator.analysis.health.ports import ports_of
from fleetmark.orchestrator.analysis.statistics.thresholds import (
    MAX_OVERSUBSCRIPTION,
    MIN_TCP_RATE,
    PORT_FAILING_SHARE,
    PORT_WARNING_SHARE,
)
from fleetmark.orchestrator.model.formatting import digits
from fleetmark.orchestrator.model.health import RDMA_IS_OPEN
from fleetmark.orchestrator.model.options import PREFLIGHT_SUITE, RunOptions

ON_TCP = Problem(Gravity.NETWORK, "Traffic between nodes uses TCP")
NO_GPUDIRECT = Problem(Gravity.NETWORK, "No GPUDirect RDMA")
UNDER_PORTS = Problem(Gravity.NETWORK, "Slower than its network ports")
COLLAPSED = Problem(Gravity.NETWORK, "Too slow for any link")
SLOWNESS = (UNDER_PORTS, COLLAPSED)
PROBLEMS = (ON_TCP, NO_GPUDIRECT, *SLOWNESS)

LACKS_GPUDIRECT = re.compile(r"GeForce|TITAN|GB10\b|\bRTX [2-5]0[5-9]0", re.IGNORECASE)
# The user's settings that force each problem, and those that can slow a collective.
FORCES_TCP = re.compile(r"NCCL_IB_DISABLE=[1-9]\d*|NCCL_NET=(?i:socket)")
FORBIDS_GPUDIRECT = re.compile(r"NCCL_(?:NET|IB)_GDR_LEVEL=(?:0|LOC)\b")
MAY_SLOW = re.compile(r"NCCL_(?:IB_HCA|SOCKET_IFNAME|ALGO|PROTO|MAX_\w+|P2P_\w+|SHM_DISABLE)=\S*[^\s,]")

RDMA_STEP = (
    "install libibverbs1 and ibverbs-providers (on EFA, aws-ofi-nccl), give a container /dev/infiniband, "
    "and check that `ibv_devinfo` lists the ports there."
)
ETHERNET_STEP = "check NCCL_SOCKET_IFNAME and the switches, and try NCCL_SOCKET_NTHREADS=4."
GPUDIRECT_STEP = (
    "load nvidia_peermem, or use the open kernel driver for DMA-BUF. If `nvidia-smi topo -m` shows no PCIe "
    "switch between the GPUs and the adapters, try NCCL_NET_GDR_LEVEL=SYS."
)
NETWORK_STEP = "check NCCL's settings, PCIe ACS, and the adapters, cables and switches."
NODE_STEP = "check NCCL's settings, PCIe ACS and the IOMMU, and the links in `nvidia-smi topo -m`."

Node = tuple[str, str]  # a pool and a host


def transports_and_rates(fleet: FleetResults) -> Iterator[Finding]:
    """Yield each node's worst transport and slow collectives, and the slow ones of whole pools."""
    transports = _newest_transports(fleet.traffic)
    best = _best_figures(fleet.traffic)
    of_nodes = [one for one in best if one.nodes <= 2]
    found = [*_transports(transports, of_nodes), *_blocked_rdma(fleet, transports), *_slow(fleet, of_nodes)]
    yield from found
    # One bad node slows a larger group, which then says nothing new.
    failing, told = {finding.device_id for finding in found if finding.verdict == Verdict.FAIL}, set()
    for one in best:
        key = one.node[0], one.case
        if one.nodes > 2 and key not in told and (finding := _miss(one, may_cross_uplinks=True)):
            told.add(key)
            if failing.isdisjoint(card.device_id for member in one.group for card in member.cards):
                yield replace(finding, pool=one.node[0], is_shared=True)


def devices_at_port_rate(fleet: FleetResults) -> set[str]:
    """Find the devices that met their ports' rate. That is no basis for one that did other work too."""
    met = {card.device_id for one in _best_figures(fleet.traffic) if _meets_ports(one) for card in one.cards}
    return met.difference(fleet.judged.loc[~fleet.judged["workload"].isin(COLLECTIVES), "device_id"].unique())


def _newest_transports(traffic: Sequence[Traffic]) -> dict[Node, Traffic]:
    """Choose each node's best transport in its newest run. A partner on TCP puts only some groups on it."""
    known = (one for one in traffic if one.transport)
    return {one.node: one for one in sorted(known, key=lambda one: (one.run_number, one.transport))}


def _best_figures(traffic: Sequence[Traffic]) -> list[Traffic]:
    """Choose each node's best large message of each collective, in the newest run that has one.

    Its other groups may have had a slow partner, or crossed an uplink. Of groups of three nodes or more, the
    largest counts.
    """
    large = sorted(
        (one for one in traffic if one.collective), key=lambda one: (one.run_number, one.nodes, one.busbw)
    )
    return list(
        {(one.node, one.collective, one.scope, min(one.nodes, 3), one.gpus): one for one in large}.values()
    )


def _meets_ports(one: Traffic) -> bool:
    return one.reach is not None and one.busbw >= PORT_WARNING_SHARE * one.reach


def _on_each_device(finding: Finding, one: Traffic) -> Iterator[Finding]:
    return (replace(finding, device_id=card.device_id) for card in one.cards)


# The transport


def _transports(transports: dict[Node, Traffic], best: Iterable[Traffic]) -> Iterator[Finding]:
    in_pool, figures = defaultdict(set), {}
    for (pool, _), one in transports.items():
        in_pool[pool].add(one.transport)
    for one in sorted(best, key=lambda one: one.busbw):
        if one.transport:
            figures[one.node, one.run_number, one.transport] = one
    for node, newest in transports.items():
        one = figures.get((node, newest.run_number, newest.transport or Transport.TCP), newest)
        if finding := _tcp(one) if one.transport == Transport.TCP else _no_gpudirect(one):
            yield from _on_each_device(replace(finding, is_shared=len(in_pool[node[0]]) == 1), one)


def _tcp(one: Traffic) -> Finding | None:
    """Judge a node that used TCP. That is healthy only on plain Ethernet, at its rate."""
    verdict, step, health = Verdict.WARN, RDMA_STEP, one.health
    sentence = f"NCCL used TCP sockets between nodes in {one.case}"
    sentence += f", at {digits(one.busbw)} GB/s of bus bandwidth." if one.collective else "."
    if health and (ports := rdma_ports(health)):
        sentence += f" The node has active RDMA ports: {ports}."
        # Most Ethernet adapters offer RoCE, whether or not the network is set up for it.
        is_roce = ports.layer == "Ethernet"
        used = 1 if _is_one_ethernet_adapter(ports) else ports.number  # the second port is often a spare
        if is_roce and one.collective and one.busbw >= PORT_WARNING_SHARE * used * ports.gigabits / 8:
            sentence += f" {only_a_warning('TCP reaches their rate')}"
        elif _is_one_ethernet_adapter(ports) and not one.collective:
            sentence += f" {only_a_warning('no large collective shows what TCP reaches')}"
        elif is_roce and ports.number == 1 and "port_pcie_width" in health.unchecked:
            sentence += f" {only_a_warning('a lone virtual adapter may not carry RoCE')}"
        else:
            verdict = Verdict.FAIL
    elif health and (
        health.values.get("driverless_adapters") or any(p.layer != "Ethernet" for p in ports_of(health))
    ):
        sentence += " The node has InfiniBand adapters, but no active port."
        step = "load the adapters' driver, and check their cables and the subnet manager."
    elif ethernet_rates(health):
        return None  # its rate is judged instead
    else:
        sentence += " That is normal only on plain Ethernet, and the node's ports are not known."
        step = f"if the nodes have InfiniBand, RoCE or EFA, {RDMA_STEP}"
    return _of_transport(verdict, ON_TCP, sentence, step, one.case, FORCES_TCP.findall(one.settings))


def _is_one_ethernet_adapter(ports: Ports) -> bool:
    """Say whether some RoCE ports are no more than a node on plain Ethernet has too."""
    return ports.layer == "Ethernet" and ports.number <= 2


def _no_gpudirect(one: Traffic) -> Finding | None:
    if one.transport != Transport.RDMA or LACKS_GPUDIRECT.search(one.cards[0].name or ""):
        return None
    sentence = f"NCCL copied the traffic of {one.case} through the host's memory, without GPUDirect RDMA."
    settings = FORBIDS_GPUDIRECT.findall(one.settings)
    return _of_transport(Verdict.WARN, NO_GPUDIRECT, sentence, GPUDIRECT_STEP, one.case, settings)


def _blocked_rdma(fleet: FleetResults, transports: dict[Node, Traffic]) -> Iterator[Finding]:
    """Yield the GPUs that would use TCP, of a preflight that sent nothing between nodes, as Ray Train's."""
    screened = {
        (row["pool"], row["host"]): number
        for number, run in enumerate(fleet.runs)
        if RunOptions.from_manifest(run.manifest).sweep == PREFLIGHT_SUITE
        and len(run.devices["host"].unique()) > 1
        for row in run.devices.select(["pool", "host"]).to_pylist()
    }
    found, open_pools = [], set()
    for device in fleet.devices.values() if screened else ():
        node, health = (device.pool, device.host or ""), fleet.health.devices.get(device.stored_id)
        if screened.get(node, -1) <= (transports[node].run_number if node in transports else -1):
            open_pools.add(device.pool)
        elif health and health.info.kind == "gpu":
            ports, obstacle = rdma_ports(health), str(health.values.get("rdma_access", RDMA_IS_OPEN))
            # EFA has neither layer, and a plug-in of its own.
            if not ports or obstacle == RDMA_IS_OPEN or ports.layer not in ("InfiniBand", "Ethernet"):
                open_pools.add(device.pool)
                continue
            verdict = Verdict.WARN if _is_one_ethernet_adapter(ports) else Verdict.FAIL
            sentence = f"NCCL would use TCP sockets between nodes: {obstacle}. Active RDMA ports: {ports}."
            finding = _of_transport(verdict, ON_TCP, sentence, RDMA_STEP, None, FORCES_TCP.findall(obstacle))
            found.append((device, finding))
    for device, finding in found:
        yield replace(finding, device_id=device.device_id, is_shared=device.pool not in open_pools)


def _of_transport(
    verdict: Verdict, problem: Problem, sentence: str, step: str, case: str | None, settings: list[str]
) -> Finding:
    """Make a finding about the transport. `settings` are the user's that cause it."""
    if cause := " and ".join(settings):
        sentence, step = f"{sentence} The cause is {cause}.", f"remove {cause} from the nodes and the job."
    measured, required = ("TCP", "RDMA") if problem == ON_TCP else ("RDMA", "GPUDirect RDMA")
    return Finding(
        verdict,
        problem,
        sentence,
        case=case,
        basis=Basis.FAULT,
        measured=measured,
        required=required,
        cause=cause or "the network's software",
        step=step,
    )


# The rates


def _slow(fleet: FleetResults, best: Iterable[Traffic]) -> Iterator[Finding]:
    """Judge the groups of one or two nodes."""
    # Each run's nodes that have shown what the network can do, by pool and collective.
    fast: dict[object, set[Node]] = defaultdict(set)
    partners: dict[object, set[Node]] = defaultdict(set)
    for one in fleet.traffic:
        if one.collective and one.nodes == 2:
            partners[one.run_number, one.node].update(member.node for member in one.group)
            if _meets_ports(one) or (not one.reach and one.busbw >= one.floor):
                fast[one.run_number, one.node[0], one.collective].add(one.node)
    for one in best:
        good = fast[one.run_number, one.node[0], one.collective] if one.nodes == 2 else set()
        # Where other pairs are fast, this node's may all have crossed an uplink.
        if finding := _miss(one, may_cross_uplinks=bool(good)):
            if good and good.isdisjoint(partners[one.run_number, one.node]):
                doubt = only_a_warning("its partners were all slow too")
                finding = replace(finding, verdict=Verdict.WARN, sentence=f"{finding.sentence} {doubt}")
            is_shared = len(one.group) == 2 and not good
            yield from _on_each_device(replace(finding, is_shared=is_shared), one)


def _miss(one: Traffic, may_cross_uplinks: bool) -> Finding | None:
    """Judge a figure against the floor, and then against its ports."""
    is_tcp, sentence = one.transport == Transport.TCP, f"{one.case} gave at best {digits(one.busbw)} GB/s"
    sentence += " of bus bandwidth over TCP" if is_tcp else " of bus bandwidth"
    verdict, problem, basis, bar = Verdict.FAIL, COLLAPSED, Basis.FAULT, one.floor
    if one.busbw < bar:
        sentence += f", which is too slow for any link {'between nodes' if one.nodes > 1 else 'in a node'}."
    elif not one.reach:
        return None
    else:
        reach = one.reach / (MAX_OVERSUBSCRIPTION if may_cross_uplinks else 1)
        if one.busbw >= PORT_WARNING_SHARE * reach:
            return None
        sentence += f", and the node's ports ({one.ports}) allow about {digits(one.reach)} GB/s."
        problem, basis, bar = UNDER_PORTS, Basis.PORTS, PORT_FAILING_SHARE * reach
        # TCP seldom fills a fast link, and may have taken a slower one of several.
        is_excused = one.busbw >= one.bus_rate(MIN_TCP_RATE) or len(ethernet_rates(one.health)) > 1
        if one.busbw >= bar or (is_excused and not rdma_ports(one.health)):
            verdict, bar = Verdict.WARN, PORT_WARNING_SHARE * reach
    allowed = f"{digits(bar)} GB/s"
    sentence += (
        f" {limit_sentence(allowed, True)}" if verdict == Verdict.FAIL else f" It should give {allowed}."
    )
    if settings := MAY_SLOW.findall(one.settings):
        sentence += f" NCCL ran with {', '.join(settings)}."
    step = NODE_STEP if one.nodes == 1 else ETHERNET_STEP if is_tcp else NETWORK_STEP
    if _no_gpudirect(one):
        sentence, step = f"{sentence} It did not use GPUDirect RDMA.", GPUDIRECT_STEP
    return Finding(
        verdict,
        problem,
        sentence,
        case=one.case,
        basis=basis,
        measured=f"{digits(one.busbw)} GB/s",
        required=f"at least {allowed}",
        numbers=Numbers(one.busbw, bar, "GB/s"),
        cause="the network" if one.nodes > 1 else "the links within its node",
        step=step,
    )

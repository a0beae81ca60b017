"""Judges a node's InfiniBand and RoCE ports against the pool's other nodes, and its own other ports.

Nodes have unused ports and slower ones by design, and may number them differently. So a port is at fault
only if its node has less than the usual node has.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

from fleetmark.orchestrator.analysis.acceptance.findings import Verdict
from fleetmark.orchestrator.analysis.health.faults import HealthFault, Source, Step
from fleetmark.orchestrator.analysis.health.state import ACTIVE, DeviceHealth, Row

# The usual node has what this share of the nodes has at least, as for a pool's speed.
MIN_USUAL_SHARE = 0.25
# Some nodes may have a spare cable. A node with less fails only if so many agree, and half of the pool.
MIN_AGREEING_NODES = 2
# With no other node, a port's rate is odd if it is alone beside this many faster ones.
MIN_FASTER_PORTS = 3
MAX_FLAPS = 5  # Azure's limit for a day
DAY = 86400  # seconds


@dataclass(frozen=True)
class Port:
    """The last known state of one port. A number that could not be read is None."""

    name: str
    state: str
    is_link_up: bool
    layer: str
    rate: float
    gids: float | None
    width: float | None
    max_width: float | None


Ports = tuple[Port, ...]


@dataclass(frozen=True)
class _Usual:
    """The active ports of one link layer on the pool's usual node."""

    ports: dict[str, Port]
    nodes: int  # how many have at least as much
    is_proof: bool


def faults(pool: Sequence[DeviceHealth]) -> Iterator[HealthFault]:
    """Yield each fault of a node's ports for each of its devices."""
    ports = {device.device_id: ports_of(device) for device in pool if device.is_recorded}
    by_host = {device.info.host: ports[device.device_id] for device in pool if device.is_recorded}
    layers = {port.layer for own in by_host.values() for port in own if port.state == ACTIVE}
    usual = {layer: _usual(list(by_host.values()), layer) for layer in sorted(layers)}
    judged: dict[Ports, list[HealthFault]] = {}  # most nodes are alike
    for device in pool:
        if (own := ports.get(device.device_id)) is None:
            continue
        if own not in judged:
            judged[own] = list(_at_rest(own, usual, is_alone=len(by_host) == 1))
        changes = {fault.subject: fault for fault in _in_the_run(device, own)}
        for fault in ({fault.subject: fault for fault in judged[own]} | changes).values():
            yield replace(fault, device_id=device.device_id)


def ports_of(device: DeviceHealth) -> Ports:
    """List the RDMA ports of a device's node."""

    def value(signal: str, name: str) -> float | str | None:
        return device.parts.get(signal, {}).get(name)

    def number(signal: str, name: str) -> float | None:
        return None if (found := value(signal, name)) is None else float(found)

    return tuple(
        Port(
            name=name,
            state=str(state),
            is_link_up=value("port_physical_state", name) == "LinkUp",
            layer=str(value("port_layer", name) or "RDMA"),
            rate=number("port_rate", name) or 0,
            gids=number("port_gids", name),
            width=number("port_pcie_width", name),
            max_width=number("port_max_pcie_width", name),
        )
        for name, state in device.parts.get("port_state", {}).items()
    )


def _active(ports: Ports, layer: str) -> dict[str, Port]:
    return {port.name: port for port in ports if port.state == ACTIVE and port.layer == layer}


def _capacity(active: dict[str, Port]) -> tuple[float, int]:
    return sum(port.rate for port in active.values()), len(active)


def _usual(nodes: list[Ports], layer: str) -> _Usual:
    """Choose the node a quarter of the way down from the best."""

    def order(active: dict[str, Port]) -> tuple[float, ...]:
        gids, lanes = (sum(getattr(p, name) or 0 for p in active.values()) for name in ("gids", "width"))
        return *_capacity(active), gids, lanes

    best_first = sorted((_active(ports, layer) for ports in nodes), key=order, reverse=True)
    chosen = best_first[math.ceil(MIN_USUAL_SHARE * len(nodes)) - 1]
    agreeing = sum(_capacity(active) >= _capacity(chosen) for active in best_first)
    return _Usual(chosen, agreeing, is_proof=agreeing >= max(MIN_AGREEING_NODES, len(nodes) / 2))


def _at_rest(own: Ports, usual_by_layer: dict[str, _Usual], is_alone: bool) -> Iterator[HealthFault]:
    for port in own:
        if port.is_link_up and port.state in ("INIT", "ARMED"):  # no subnet manager has taken it on
            yield _state_fault(port, Verdict.WARN, Source.FLEETMARK, Step.CONFIGURE_PORT)
    for layer, usual in usual_by_layer.items():
        active = _active(own, layer)
        if _capacity(active) < _capacity(usual.ports):
            yield from _shortfall(own, layer, usual)
        elif is_alone:
            yield from _lone_slow_port(active)
        yield from _gids(active, usual)
        yield from _widths(active, usual)


def _shortfall(own: Ports, layer: str, usual: _Usual) -> Iterator[HealthFault]:
    """Name the ports that leave a node with less than the usual one, or else say how many it lacks."""
    verdict = Verdict.FAIL if usual.is_proof else Verdict.WARN
    active = _active(own, layer)
    rates, usual_rates = (Counter(p.rate for p in ports.values()) for ports in (active, usual.ports))
    lacking, odd = usual_rates - rates, rates - usual_rates
    found = []
    for port in own:
        counterpart = usual.ports.get(port.name)
        if port.state != ACTIVE and counterpart and len(active) < len(usual.ports):
            found.append(_state_fault(port, verdict, Source.PEERS, Step.RESEAT_CABLE))
        is_slow = port.name in active and port.rate in odd and 0 < port.rate < max(lacking, default=0)
        # If some ports have that rate by design, the name tells which one should not.
        is_by_design = counterpart and counterpart.rate == port.rate and port.rate in usual_rates
        if is_slow and not is_by_design:
            found.append(_rate_fault(port, max(lacking), verdict, Source.PEERS))
    yield from found
    if len(active) < len(usual.ports) and not any(fault.signal == "port_state" for fault in found):
        # The adapter has gone, or the container was not given it.
        yield HealthFault(
            verdict=Verdict.WARN,
            signal="ports",
            subject=f"Active {layer} ports of its node",
            value=len(active),
            limit=len(usual.ports),
            is_min=True,
            source=Source.PEERS,
            step=Step.RESEAT_ADAPTER,
        )


def _lone_slow_port(active: dict[str, Port]) -> Iterator[HealthFault]:
    rates = Counter(port.rate for port in active.values())
    for port in active.values():
        if rates[port.rate] == 1 and 0 < port.rate < max(rates) and rates[max(rates)] >= MIN_FASTER_PORTS:
            yield _rate_fault(port, max(rates), Verdict.WARN, Source.OTHER_PORTS)


def _gids(active: dict[str, Port], usual: _Usual) -> Iterator[HealthFault]:
    """Find missing GIDs. A container without the RoCE interfaces sees none on any port, which is no fault."""
    most = max((port.gids or 0 for port in active.values()), default=0)
    is_short = sum(p.gids or 0 for p in active.values()) < sum(p.gids or 0 for p in usual.ports.values())
    for port in active.values():
        counterpart = usual.ports.get(port.name)
        if is_short and counterpart and (counterpart.gids or 0) > (port.gids or 0):
            wanted, source = counterpart.gids or 0, Source.PEERS
        elif port.gids == 0 and (most or port.layer == "InfiniBand"):
            wanted, source = (most, Source.OTHER_PORTS) if most else (1, Source.FLEETMARK)
        else:
            continue
        if port.gids is not None:
            yield HealthFault(
                verdict=Verdict.WARN,
                signal="port_gids",
                subject=f"GIDs of port {port.name}",
                value=port.gids,
                limit=wanted,
                is_min=True,
                source=source,
                step=Step.CONFIGURE_PORT,
            )


def _widths(active: dict[str, Port], usual: _Usual) -> Iterator[HealthFault]:
    """Find an adapter with fewer lanes than it could have, and than the usual node's adapters have."""
    widths = Counter(port.width for port in active.values())
    odd = widths - Counter(port.width for port in usual.ports.values())
    for port in active.values():
        if not port.width or not port.max_width or port.width >= port.max_width:
            continue
        if port.width in odd:
            source = Source.PEERS
        elif usual.nodes == 1 and widths[port.max_width] > widths[port.width]:
            source = Source.OTHER_PORTS
        else:
            continue
        yield HealthFault(
            verdict=Verdict.WARN,
            signal="port_pcie_width",
            subject=f"The PCIe link of port {port.name}",
            value=port.width,
            limit=port.max_width,
            unit="lanes",
            is_min=True,
            source=source,
            step=Step.RESEAT_ADAPTER,
        )


def _in_the_run(device: DeviceHealth, own: Ports) -> Iterator[HealthFault]:
    """Yield the ports that went down while the device was watched."""
    for port in own:
        if port.name in device.once_active_ports and port.state != ACTIVE:
            yield _state_fault(port, Verdict.FAIL, Source.EARLIER, Step.RESEAT_CABLE)
    flaps = defaultdict(list)
    for event in device.events.get("port_flaps", ()):
        flaps[event.part].append(event)
    for name, events in flaps.items():
        flapped = partial(HealthFault, signal="port_flaps", step=Step.RESEAT_CABLE)
        if (in_a_day := _most_in_a_day(events)) > MAX_FLAPS:
            subject = f"Times that port {name} went down in a day"
            yield flapped(
                verdict=Verdict.FAIL, subject=subject, value=in_a_day, limit=MAX_FLAPS, source=Source.AZURE
            )
        else:
            subject, count = f"Times that port {name} went down", sum(event.growth or 0 for event in events)
            yield flapped(
                verdict=Verdict.WARN, subject=subject, value=count, limit=0, source=Source.FLEETMARK
            )


def _most_in_a_day(events: list[Row]) -> int:
    """Return the most growth within 24 hours. That of a burn-in of several days is spread over them."""
    daily = [(event.read_at / 1e6, (event.growth or 0) / max(1, event.seconds / DAY)) for event in events]
    return math.ceil(max(sum(count for at, count in daily if 0 <= end - at < DAY) for end, _ in daily))


def _state_fault(port: Port, verdict: Verdict, source: Source, step: Step) -> HealthFault:
    return HealthFault(
        verdict=verdict,
        signal="port_state",
        subject=f"The state of port {port.name}",
        value=port.state,
        limit=ACTIVE,
        source=source,
        step=step,
    )


def _rate_fault(port: Port, wanted: float, verdict: Verdict, source: Source) -> HealthFault:
    return HealthFault(
        verdict=verdict,
        signal="port_rate",
        subject=f"The rate of port {port.name}",
        value=port.rate,
        limit=wanted,
        unit="Gb/s",
        is_min=True,
        source=source,
        step=Step.RESEAT_CABLE,
    )

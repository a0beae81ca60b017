"""Gathers what each node sent in its groups and how, and works out what its links could have carried.

Rates are bus bandwidths in GB/s, as nccl-tests counts them.
"""

import enum
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import Any, NamedTuple

import pandas as pd
import pyarrow.compute as pc

from fleetmark.orchestrator.analysis.health.ports import ports_of
from fleetmark.orchestrator.analysis.health.state import ACTIVE, DeviceHealth
from fleetmark.orchestrator.analysis.record import counting
from fleetmark.orchestrator.analysis.record.record import Record
from fleetmark.orchestrator.analysis.record.reducer import Kept
from fleetmark.orchestrator.analysis.record.slots import Card
from fleetmark.orchestrator.analysis.statistics import thresholds
from fleetmark.orchestrator.model.gpus import pcie
from fleetmark.orchestrator.model.gpus.names import models_named
from fleetmark.orchestrator.model.status import Status

# These run as rings or trees over all of a node's ports. A tree's bus bandwidth can be twice the ports' rate.
OVER_ALL_PORTS = ("all_reduce", "all_gather", "reduce_scatter", "broadcast", "reduce")
COLLECTIVES = (*OVER_ALL_PORTS, "send_recv", "all_to_all", "gather", "scatter")
# A label is `all_reduce[gpus=8,kib=1024]`, or has `all_reduce/gpus:8/kib:1024` if a command ran nccl-tests.
COLLECTIVE = re.compile(rf"\b({'|'.join(COLLECTIVES)})(?=\[|/gpus:)")
LABEL_NUMBER = re.compile(r"\b(gpus|nodes|kib|bytes|splits)[=:](\d+)")
BETWEEN_NODES = ("pairs", "pool")
COLUMNS = [
    *("case", "group_scope", "group_size", "implementation", "bytes"),
    *("pcie_gen", "pcie_width", "nccl_transport", "nccl_settings"),
]


class Transport(enum.IntEnum):
    """How NCCL reached other nodes. The worst comes first."""

    TCP = enum.auto()
    RDMA = enum.auto()  # or any other network plug-in, through the host's memory
    GPUDIRECT = enum.auto()
    NVLINK = enum.auto()  # as within a rack of GB200s


class Ports(NamedTuple):
    """Some like ports of a node."""

    number: int
    gigabits: float  # of each, a second. 0 if it is not known
    layer: str

    def __str__(self) -> str:
        return f"{self.number} × {self.gigabits:g} Gb/s" if self.gigabits else str(self.number)


@dataclass(kw_only=True)
class Traffic:
    """One node's part in one group. An import of an earlier release has one for a whole test."""

    run_number: int
    case: str
    scope: str | None
    collective: str | None  # None unless it sent a large message, with the device to itself
    busbw: float
    size: float  # in bytes
    ranks: int
    nodes: int
    splits: int  # how many groups shared the node's ports
    link: float | None  # the rate of a GPU's PCIe link
    settings: str  # NCCL's
    health: DeviceHealth | None
    cards: list[Card] = field(default_factory=list)
    transport: Transport | None = None  # the best of its ranks', since only some of them use the network
    group: list["Traffic"] = field(default_factory=list, repr=False)  # with itself
    reach: float | None = None  # what the ports of the group's slowest node allow

    @property
    def node(self) -> tuple[str, str]:
        """Return the pool and the host."""
        return self.cards[0].pool, self.cards[0].host or self.cards[0].device_id

    @property
    def gpus(self) -> float:
        """Count the ranks on one node."""
        return max(1, self.ranks / self.nodes)

    @property
    def is_on_board(self) -> bool:
        return _is_on_board(self.cards[0].name or self.cards[0].pool)

    @property
    def ports(self) -> Ports | None:
        """Return the ports whose rate it is held to, if they are known."""
        if self.nodes == 1 or self.transport == Transport.NVLINK:
            return None
        rdma = rdma_ports(self.health)
        if rdma:  # beside them, TCP is a fault at any rate
            return None if self.transport == Transport.TCP else rdma
        rates = ethernet_rates(self.health)
        return Ports(1, max(rates), "Ethernet") if rates and self.transport in (Transport.TCP, None) else None

    @property
    def floor(self) -> float:
        """Return the rate that is too slow for any link."""
        if self.nodes > 1:
            floor = self.bus_rate(thresholds.MIN_NETWORK_RATE)
            return min(floor, thresholds.PORT_WARNING_SHARE * self.reach) if self.reach else floor
        floor = thresholds.MIN_BOARD_RATE if self.is_on_board else thresholds.MIN_NODE_RATE
        return min(floor, thresholds.MIN_PCIE_SHARE * self.link) if self.link else floor

    def rate_over(self, ports: Ports) -> float:
        """Work out what its collective can reach over some ports, on cautious assumptions."""
        # A GPU drives one port, and a port to spare is for storage.
        one, used = min(ports.gigabits / 8, self.link or float("inf")), min(ports.number, self.gpus)
        if self.collective == "send_recv":  # one rank of a node sends to the next node
            used = thresholds.SEND_SHARE if ports.gigabits > thresholds.MAX_SEND_GIGABITS else 1
        rate = one * used
        if not self.is_on_board:  # without NVLink, all of a ring crosses each GPU's PCIe link
            rate = min(rate, thresholds.PCIE_RING_SHARE * (self.link or pcie.rate(gen=3, lanes=8)))
        return self.bus_rate(rate)

    def bus_rate(self, rate: float) -> float:
        """Turn the rate at which a node sends into the bus bandwidth of its collective."""
        rate /= self.splits
        if self.collective == "all_to_all":  # it counts one GPU's bytes, of which some stay in the node
            rate *= (self.ranks - 1) / (self.gpus * (self.ranks - self.gpus))
        return self.size / (self.size / rate + 1e9 * thresholds.HOP_SECONDS * (self.ranks - 1))


def rdma_ports(health: DeviceHealth | None) -> Ports | None:
    """Choose the like active ports that carry most. The others are for storage or management."""
    kinds = Counter((p.rate, p.layer) for p in (ports_of(health) if health else ()) if p.state == ACTIVE)
    choices = (Ports(number, *kind) for kind, number in kinds.items())
    return max(choices, key=lambda ports: ports.number * ports.gigabits, default=None)


def ethernet_rates(health: DeviceHealth | None) -> set[float]:
    """Return the rates of a node's Ethernet interfaces, in Gb/s."""
    return set(map(float, health.parts.get("ethernet_rate", {}).values())) if health else set()


def traffic_of(record: Record, health: Mapping[str, DeviceHealth]) -> list[Traffic]:
    """List the traffic of all GPUs, the oldest run's first. `health` is by stored id."""
    cases, found = set(record.rows["case"].unique()), []
    for number, kept in enumerate(record.reduced.kept):
        groups: dict[object, dict[str | None, list[Any]]] = defaultdict(lambda: defaultdict(list))
        for row in _rows(kept, cases):
            key = row.case_id, row.group_id if isinstance(row.group_id, str) else row.card
            groups[key][record.reduced.cards[row.card].host].append(row)
        for by_host in groups.values():
            group = [_traffic(number, rows, len(by_host), record, health) for rows in by_host.values()]
            reaches = [
                one.rate_over(ports) if one.collective and (ports := one.ports) and ports.gigabits else 0
                for one in group
            ]
            for one in group:
                one.group, one.reach = group, min(reaches) or None
            found += group
    return found


def _rows(kept: Kept, cases: set[str]) -> Iterator[Any]:
    """Yield the attempts that count and have a bus bandwidth or a transport. A device's groups all do."""
    table = kept.run.measurements
    table = table.append_column("busbw", pc.map_lookup(table["metrics"], "busbw", "first"))
    table = table.append_column("card", [kept.cards])
    table = table.filter(pc.field("busbw").is_valid() | pc.field("nccl_transport").is_valid())
    if table.num_rows:
        rows = counting.counted_attempts(table, [*COLUMNS, "host", "busbw", "card"])
        rows = rows[(rows["status"] == Status.OK) & (rows["card"] >= 0) & rows["case"].isin(cases)]
        rows = rows[rows["group_scope"].isin(BETWEEN_NODES) | ~(rows["bytes"] < thresholds.LARGE_MESSAGE)]
        yield from rows[rows["implementation"] != "gloo"].itertuples()


def _traffic(
    run_number: int, rows: list[Any], hosts: int, record: Record, health: Mapping[str, DeviceHealth]
) -> Traffic:
    first, cards = rows[0], [record.reduced.cards[row.card] for row in rows]
    collective, stated = _read_label(first.case)
    scope = first.group_scope if isinstance(first.group_scope, str) else None
    members = 1 if pd.isna(first.group_size) else int(first.group_size)
    ranks = stated.get("gpus", members)
    used = " ".join(row.nccl_transport for row in rows if isinstance(row.nccl_transport, str))
    # One host may have several nodes, and a command with more ranks than GPUs has started some elsewhere.
    is_spread = scope == "pairs" or (scope == "pool" and "NET/" in used)
    is_spread |= first.implementation == "command" and ranks > members
    nodes = stated.get("nodes", max(hosts, 1 + is_spread))
    size = stated.get("bytes", 1024 * stated.get("kib", 0)) if pd.isna(first.bytes) else first.bytes
    is_judged = size >= thresholds.LARGE_MESSAGE and ranks >= max(2, nodes) and first.busbw >= 0
    links = [pcie.rate(row.pcie_gen, row.pcie_width) for row in rows if row.pcie_gen > 0 < row.pcie_width]
    return Traffic(
        run_number=run_number,
        case=first.case,
        scope=scope,
        collective=collective if is_judged and not any(row.displaced for row in rows) else None,
        busbw=first.busbw,
        size=size,
        ranks=ranks,
        nodes=nodes,
        splits=stated.get("splits") or 1,
        link=min(links, default=None),
        settings=first.nccl_settings if isinstance(first.nccl_settings, str) else "",
        health=health.get(cards[0].stored_id),
        cards=cards,
        transport=_transport(used) if used and nodes > 1 else None,
    )


@cache
def _read_label(case: str) -> tuple[str | None, dict[str, int]]:
    """Return the collective that a case's label names, and its numbers."""
    name = COLLECTIVE.search(case)
    return name[1] if name else None, {key: int(n) for key, n in LABEL_NUMBER.findall(case) if int(n)}


def _transport(used: str) -> Transport:
    networks = set(re.findall(r"NET/(\w+)", used))
    if not networks:
        return Transport.NVLINK
    if networks == {"Socket"}:
        return Transport.TCP
    return Transport.GPUDIRECT if "GDRDMA" in used else Transport.RDMA


@cache
def _is_on_board(name: str) -> bool:
    """Say whether NVLink joins a node's GPUs of this name. One that is not known is taken for a card."""
    forms = {model.form for model in models_named(name, None)}
    return bool(forms) and forms <= {"SXM", "superchip"} and "GB10" not in name

"""Judges the pairs of GPUs within each node. docs/network.md gives the rules.

Healthy pairs of one node may differ by design, as across sockets. So each is held to what like pairs reach.
"""

import statistics
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pyarrow.compute as pc

from fleetmark.orchestrator.analysis.network.links import Link, Pair, pair_of
from fleetmark.orchestrator.analysis.network.mesh import counted_ranks, groups_that_failed
from fleetmark.orchestrator.analysis.statistics.arrays import lower_quartile, scaled_mad
from fleetmark.orchestrator.analysis.statistics.thresholds import (
    MIN_PARTNERS,
    OUTLIER_MADS,
    PROOF_MARGIN,
    SLOW_GROUP_RATIO,
)
from fleetmark.orchestrator.model.flags import Flag
from fleetmark.orchestrator.model.gpus.names import has_uniform_nvlinks
from fleetmark.orchestrator.model.run import Run
from fleetmark.orchestrator.model.status import Status

# From so many like nodes, a slow pair is a fault. Of two, either may be wired otherwise.
MIN_LIKE_NODES = 3
# Noise raises the bar only this far, so that many slow pairs can't hide each other.
MAX_SLOW_RATIO = 1.5
# Where all pairs should be alike, so many of the fastest set the bar. Three good GPUs are then enough.
FASTEST_PAIRS = 9


@dataclass
class GpuMesh:
    """One case between each two GPUs of one node."""

    pool: str
    case: str
    case_id: str
    host: str
    model: str
    slots: dict[str, str | None] = field(default_factory=dict)  # each GPU's PCI address, in their order
    links: dict[Pair, Link] = field(default_factory=dict)
    ever_failed: set[Pair] = field(default_factory=set)  # in the pair's newest run, with no rank to blame
    bus_gigabytes: float | None = None
    is_host_bound: bool = False
    has_uniform_nvlinks: bool = False  # every pair is wired alike
    may_use_nvlink: bool = False  # False if NCCL says that it sent nothing directly
    # `judged_meshes` fills in the rest.
    expected: dict[Pair, float] = field(default_factory=dict)  # the time of a healthy pair in that place
    slow_ratio: float = SLOW_GROUP_RATIO
    has_peers: bool = False  # whether a slow pair could stand out
    is_wiring_known: bool = False
    works_elsewhere: bool = False  # whether any pair of the pool ran the case

    @property
    def gpus(self) -> list[str]:
        return list(self.slots)

    @property
    def addresses(self) -> tuple[str | None, ...]:
        return tuple(self.slots.values())

    def seat(self, newer: dict[str, str | None]) -> None:
        """Put a newer run's GPUs in their slots. The other slots keep theirs."""
        taken = set(newer.values()) - {None}
        slots = {gpu: address for gpu, address in self.slots.items() if address not in taken} | newer
        self.slots = dict(sorted(slots.items(), key=lambda slot: (slot[1] or "", slot[0])))

    @property
    def times(self) -> dict[Pair, float]:
        return {pair: link.seconds for pair, link in self.links.items() if link.seconds}

    @cached_property
    def slow_pairs(self) -> list[Pair]:
        """List the pairs that failed with no rank to blame, or are slow beyond their own uncertainty."""
        return [
            pair
            for pair, link in self.links.items()
            if (link.fault and (self.works_elsewhere or link.fault == Status.WRONG_RESULT))
            or (
                link.seconds and link.seconds / (1 + link.uncertainty) > self.slow_ratio * self.expected[pair]
            )
        ]

    @cached_property
    def slow_gpus(self) -> dict[str, list[Pair]]:
        """Return the GPUs that are slow with most of their partners, each with its slow pairs."""
        slow = {gpu: [pair for pair in self.slow_pairs if gpu in pair] for gpu in self.gpus}
        found: dict[str, list[Pair]] = {}
        # The worst first, since a good GPU is slow with every bad one.
        for gpu in sorted(slow, key=lambda gpu: -len(slow[gpu])):
            worse = {other for other in found if len(slow[other]) > len(slow[gpu])}
            own = [pair for pair in slow[gpu] if worse.isdisjoint(pair)]
            if len(own) >= MIN_PARTNERS and 2 * len(own) > self.partners(gpu) - len(worse):
                found[gpu] = slow[gpu]
        return found

    def partners(self, gpu: str) -> int:
        return sum(gpu in pair for pair in self.links)

    def proof(self, pair: Pair) -> float:
        """Return the time from which a pair can fail hardware."""
        return PROOF_MARGIN * self.slow_ratio * self.expected.get(pair, np.inf)

    def is_proven(self, pair: Pair) -> bool:
        """Say whether a slow pair gave a wrong result, or stayed slow or failing when it was re-tested."""
        link = self.links[pair]
        if link.fault:
            return link.is_retest or link.fault == Status.WRONG_RESULT
        is_beyond = (link.seconds or 0) > self.proof(pair)
        return is_beyond and link.is_retest and self.is_wiring_known and not self.is_host_bound

    def is_gpu_proven(self, gpu: str) -> bool:
        pairs = self.slow_gpus.get(gpu, [])
        return 2 * sum(map(self.is_proven, pairs)) > len(pairs)


def judged_meshes(oldest_first: Sequence[Run], replaced: Collection[str] = ()) -> list[GpuMesh]:
    """Gather each node's newest pairs, and set each pair's expected time.

    The links of a GPU that has left its slot, or was `replaced`, leave with it, unless a result was wrong.
    """
    by_case = defaultdict(list)
    for mesh in _newest_meshes(oldest_first):
        present = {gpu for gpu in mesh.gpus if gpu not in replaced}
        mesh.links = {
            pair: link
            for pair, link in mesh.links.items()
            if present.issuperset(pair) or link.fault == Status.WRONG_RESULT
        }
        if mesh.links:
            by_case[mesh.pool, mesh.case_id].append(mesh)
    for meshes in by_case.values():
        # Servers of one kind have the same PCI addresses.
        by_kind = defaultdict(list)
        for mesh in meshes:
            by_kind[mesh.model, mesh.addresses].append(mesh)
        for alike in by_kind.values():
            _set_expected_times(alike)
        gaps = [
            np.log(seconds / mesh.expected[pair]) for mesh in meshes for pair, seconds in mesh.times.items()
        ]
        noise = float(np.exp(OUTLIER_MADS * scaled_mad(gaps))) if gaps else 1.0
        for mesh in meshes:
            mesh.slow_ratio = min(max(noise, SLOW_GROUP_RATIO), MAX_SLOW_RATIO)
            mesh.works_elsewhere = bool(gaps)
    return [mesh for meshes in by_case.values() for mesh in meshes]


def _set_expected_times(alike: list[GpuMesh]) -> None:
    by_place = defaultdict(list)
    for mesh in alike:
        for pair, seconds in mesh.times.items():
            by_place[frozenset(map(mesh.gpus.index, pair))].append(seconds)
    usual = {place: lower_quartile(times) for place, times in by_place.items()}
    for mesh in alike:
        times, is_uniform = mesh.times, mesh.has_uniform_nvlinks and mesh.may_use_nvlink
        if is_uniform and times:
            mesh.expected = dict.fromkeys(times, lower_quartile(sorted(usual.values())[:FASTEST_PAIRS]))
        elif len(alike) > 1:
            mesh.expected = {pair: usual[frozenset(map(mesh.gpus.index, pair))] for pair in times}
        else:
            mesh.expected = _by_symmetry(mesh)
        mesh.has_peers = bool(times) and (len(alike) > 1 or (is_uniform and len(times) > 1))
        mesh.is_wiring_known = is_uniform or len(alike) >= MIN_LIKE_NODES


def _by_symmetry(mesh: GpuMesh) -> dict[Pair, float]:
    """Set a lone node's expected times by its usual GPU, since a server is wired alike for all of them.

    A GPU whose middle pair is slow is held to the usual one's pairs, fastest to slowest. Any other pair is
    held only to the slowest of those.
    """
    times = mesh.times
    fastest_first = [
        sorted((pair for pair in times if gpu in pair), key=times.__getitem__) for gpu in mesh.gpus
    ]
    by_rank = defaultdict(list)
    for pairs in fastest_first:
        for rank, pair in enumerate(pairs):
            by_rank[rank].append(times[pair])
    usual = [statistics.median_low(of_rank) for of_rank in by_rank.values()]
    expected = {pair: min(seconds, max(usual)) for pair, seconds in times.items()}
    for pairs in filter(None, fastest_first):
        middle = len(pairs) // 2
        if times[pairs[middle]] > SLOW_GROUP_RATIO * usual[middle]:
            for pair, seconds in zip(pairs, usual, strict=False):
                expected[pair] = min(expected[pair], seconds)
    return expected


def _newest_meshes(oldest_first: Sequence[Run]) -> list[GpuMesh]:
    """Join the runs pair by pair. A newer time or fault replaces an older one, but not a wrong result."""
    meshes: list[GpuMesh] = []
    mesh_of: dict[tuple[str, str, str], GpuMesh] = {}  # by pool, case and GPU
    on_switches = set().union(*map(_gpus_on_switches, oldest_first))
    for run in oldest_first:
        paired = run.measurements.filter(
            (pc.field("group_scope") == "gpu_pairs") & pc.field("group_id").is_valid()
        )
        if not paired.num_rows:
            continue
        facts = run.devices.select(
            ["device_id", "host", "pool", "node_id", "name", "pci_address"]
        ).to_pylist()
        nodes = defaultdict(list)
        for device in facts:
            nodes[device["node_id"], device["host"], device["pool"]].append(device)
        node_of = {device["device_id"]: node for node in nodes.values() for device in node}
        failed_groups, seated = groups_that_failed(paired), set()
        for group, ranks in counted_ranks(paired).items():
            first, link = ranks[0], Link.of(ranks)
            if first.status == Status.UNSUPPORTED or first.device_id not in node_of:
                continue
            node, host = node_of[first.device_id], str(first.host)
            keys = [(first.pool, first.case_id, device["device_id"]) for device in node]
            if keys[0] not in seated:
                seated.add(keys[0])
                mesh = _same_node([mesh_of.get(key) for key in keys], host)
                if mesh is None:
                    mesh = GpuMesh(first.pool, first.case, first.case_id, host, node[0]["name"])
                    meshes.append(mesh)
                mesh.host = host
                mesh.seat({device["device_id"]: device["pci_address"] for device in node})
                mesh_of |= dict.fromkeys(keys, mesh)
            mesh = mesh_of[keys[0]]
            pair = pair_of(*link.pair)
            older = mesh.links.get(pair)
            if older is None or ((link.seconds or link.fault) and older.fault != Status.WRONG_RESULT):
                mesh.links[pair] = link
                mesh.ever_failed.discard(pair)
            if group in failed_groups:
                mesh.ever_failed.add(pair)
            mesh.is_host_bound = all(Flag.HOST_BOUND in rank.warnings for rank in ranks) or mesh.is_host_bound
            mesh.has_uniform_nvlinks |= has_uniform_nvlinks(mesh.model) or first.device_id in on_switches
            mesh.may_use_nvlink |= bool(first.value) and "P2P" in (first.nccl_transport or "P2P")
            if first.value and (bandwidth := first.metrics.get("busbw")):
                mesh.bus_gigabytes = bandwidth * first.value
    return meshes


def _same_node(earlier: list[GpuMesh | None], host: str) -> GpuMesh | None:
    """Find a node's earlier mesh: one on the same host, or one that had most of its GPUs."""
    known = [mesh for mesh in earlier if mesh]
    for mesh in known:
        if mesh.host == host or 2 * sum(other is mesh for other in known) > len(earlier):
            return mesh
    return None


def _gpus_on_switches(run: Run) -> set[str]:
    """Find the GPUs that report an NVLink to a switch, through which they reach all others alike."""
    if not run.health:
        return set()
    rows = run.health.filter((pc.field("signal") == "nvlinks_to_switches") & (pc.field("after") > 0))
    return set(rows["device_id"].to_pylist())

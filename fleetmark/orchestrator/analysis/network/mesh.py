"""Gathers a run's measurements of pairs of nodes."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import pyarrow as pa
import pyarrow.compute as pc

from fleetmark.orchestrator.analysis.network import imported_pairs
from fleetmark.orchestrator.analysis.network.diagnosis import Diagnosis, diagnose
from fleetmark.orchestrator.analysis.network.links import Link, Pair
from fleetmark.orchestrator.analysis.network.racks import Labels, Layout
from fleetmark.orchestrator.analysis.record import counting
from fleetmark.orchestrator.model.flags import Flag
from fleetmark.orchestrator.model.formatting import natural_order
from fleetmark.orchestrator.model.measurement import Measurement
from fleetmark.orchestrator.model.run import Run
from fleetmark.orchestrator.model.status import Status

GROUP_COLUMNS = ["run_id", "case_id", "group_id"]
RANK_COLUMNS = [
    *GROUP_COLUMNS,
    *("pool", "case", "group_size", "group_rank", "device_id", "host"),
    *("status", "warnings", "value", "uncertainty", "attempt_reason", "metrics", "nccl_transport"),
    *("workload", "bytes"),
]


@dataclass
class Mesh:
    """One run of one case between the nodes of a pool that have the same number of devices."""

    pool: str
    case: str
    case_id: str
    group_size: int  # the devices of two nodes
    ranks: dict[Pair, list[Measurement]] = field(default_factory=dict)  # in order of rank
    ever_failed: set[Pair] = field(default_factory=set)  # in any attempt, with no rank to blame
    labels: Labels = field(default_factory=dict)
    unpaired: dict[str, str] = field(default_factory=dict)  # the pool's other hosts, each by a device
    has_own_labels: bool = True  # or else they stand for an earlier run's racks
    is_small: bool = False  # whether the run has a larger message of the same collective

    @cached_property
    def links(self) -> dict[Pair, Link]:
        return {pair: Link.of(ranks) for pair, ranks in self.ranks.items()}

    @cached_property
    def diagnosis(self) -> Diagnosis:
        return diagnose(self.links.values(), Layout(self.hosts | self.unpaired, self.labels))

    @cached_property
    def is_host_bound(self) -> bool:
        """Say whether most figures are. One rank's flag may only show that it waited for a slow partner."""
        measured = [rank for ranks in self.ranks.values() for rank in ranks if rank.is_ok]
        return 2 * sum(Flag.HOST_BOUND in rank.warnings for rank in measured) > len(measured)

    @cached_property
    def hardware_diagnosis(self) -> Diagnosis:
        """Return the diagnosis that can fail hardware. For small messages, only failures count."""
        if not (self.is_host_bound or self.is_small):
            return self.diagnosis
        alike = (replace(link, seconds=1.0 if link.seconds else None) for link in self.links.values())
        return diagnose(alike, self.diagnosis.layout)

    @cached_property
    def devices(self) -> dict[str, list[Measurement]]:
        """Return a measurement of each device, by node."""
        node_size = self.group_size // 2
        devices = {}
        for (first, second), ranks in self.ranks.items():
            devices[first] = ranks[:node_size]
            devices[second] = ranks[node_size:]
        return devices

    @cached_property
    def hosts(self) -> dict[str, str]:
        """Return each node's host."""
        return {node: str(ranks[0].host) for node, ranks in self.devices.items()}

    @cached_property
    def names(self) -> dict[str, str]:
        """Name each node for people: by its host, and by a device too if the host has several nodes."""
        nodes = Counter(self.hosts.values())
        return {node: host if nodes[host] == 1 else f"{host} ({node})" for node, host in self.hosts.items()}

    def named(self, nodes: Iterable[str]) -> list[str]:
        """List these nodes' names in order, which then stays the same when a card is replaced."""
        return sorted((self.names[node] for node in nodes), key=natural_order)

    @cached_property
    def bus_gigabytes(self) -> float | None:
        """Return what one call moves, so that a time can be shown as a bus bandwidth."""
        for ranks in self.ranks.values():
            for rank in ranks:
                if rank.value and (bandwidth := rank.metrics.get("busbw")):
                    return bandwidth * rank.value
        return None


def meshes_over(runs: Sequence[Run]) -> list[Mesh]:
    """Gather each run's meshes, the oldest first. A run that can't see all racks knows an earlier one's."""
    meshes: list[Mesh] = []
    largest: dict[tuple[str, str], Mesh] = {}
    for of_run in (*_imported_meshes(runs), *(_own_meshes(run) for run in runs if not run.is_imported)):
        for mesh in of_run:
            earlier = largest.get((mesh.pool, mesh.case_id), mesh)
            is_partial = len(mesh.hosts) < len(earlier.hosts)
            lacks_labels = earlier.diagnosis.between and not mesh.labels.keys() & mesh.hosts
            if lacks_labels and (is_partial or _may_hide_a_rack(mesh.diagnosis)):
                racks = earlier.diagnosis.rack_of
                found = {earlier.names[node]: rack.nodes[0] for node, rack in racks.items()}
                labels = {node: found.get(name) for node, name in (mesh.names | mesh.unpaired).items()}
                mesh = replace(mesh, labels=labels, has_own_labels=False)
            elif not is_partial:
                largest[mesh.pool, mesh.case_id] = mesh
            meshes.append(mesh)
    return meshes


def _may_hide_a_rack(diagnosis: Diagnosis) -> bool:
    """Say whether the nodes in doubt could be all of a rack, as a rack of two is when one is slow."""
    return len(diagnosis.slow_nodes | diagnosis.suspects) > 1 and not diagnosis.between


def _own_meshes(run: Run) -> list[Mesh]:
    devices = run.devices.select(["device_id", "rack", "pool", "host"]).to_pylist()
    meshes = meshes_of(run.measurements, {one["device_id"]: one["rack"] for one in devices if one["rack"]})
    for mesh in meshes:
        hosts = {one["host"]: one["device_id"] for one in devices if one["pool"] == mesh.pool}
        mesh.unpaired = {hosts[host]: str(host) for host in hosts.keys() - mesh.hosts.values()}
    return meshes


def _imported_meshes(runs: Sequence[Run]) -> Iterator[list[Mesh]]:
    """Yield the meshes of each round of imported tests. A node has every GPU that its host gave to any."""
    ranks = imported_pairs.rows_of(runs, sorted({*RANK_COLUMNS, *counting.ATTEMPT_COLUMNS, "group_scope"}))
    if ranks is None:
        return
    gpus = defaultdict(list)
    for gpu in ranks.group_by(["pool", "host", "device_id"], use_threads=False).aggregate([]).to_pylist():
        gpus[gpu["pool"], gpu["host"]].append(Measurement(**gpu))
    sizes = dict(
        zip(*ranks.group_by("case_id").aggregate([("group_size", "max")]).to_pydict().values(), strict=True)
    )
    for tests in imported_pairs.rounds(ranks):
        meshes = meshes_of(tests)
        for mesh in meshes:
            mesh.devices = {host: gpus[mesh.pool, host] for host in mesh.devices}
            mesh.group_size = sizes[mesh.case_id]
        yield meshes


def meshes_of(measurements: pa.Table, labels: Labels | None = None) -> list[Mesh]:
    """Gather the attempts that count of each pair of nodes, by run, pool, case and size of node."""
    paired = measurements.filter((pc.field("group_scope") == "pairs") & pc.field("group_id").is_valid())
    if not paired.num_rows:
        return []
    failed_groups = groups_that_failed(paired)

    meshes: dict[tuple[str, str, str, int], Mesh] = {}
    for group, ranks in counted_ranks(paired).items():
        first = ranks[0]
        if len(ranks) != first.group_size or first.status == Status.UNSUPPORTED:
            continue
        key = (first.run_id, first.pool, first.case_id, len(ranks))
        mesh = meshes.setdefault(
            key, Mesh(first.pool, first.case, first.case_id, len(ranks), labels=labels or {})
        )
        pair = Link.of(ranks).pair
        mesh.ranks[pair] = ranks
        if group in failed_groups:
            mesh.ever_failed.add(pair)

    sizes: dict[tuple[object, ...], dict[float, list[Mesh]]] = defaultdict(lambda: defaultdict(list))
    for (run_id, pool, _, group_size), mesh in meshes.items():
        timed = (ranks[0] for ranks in mesh.ranks.values() if ranks[0].is_ok)
        if (rank := next(timed, None)) and rank.bytes and "busbw" in rank.metrics:
            sizes[run_id, pool, group_size, rank.workload][rank.bytes].append(mesh)
    for by_size in sizes.values():
        for size, alike in by_size.items():
            for mesh in alike:  # a larger message speaks for it only if that ran on all its nodes
                larger = (one for other, ones in by_size.items() if other > size for one in ones)
                mesh.is_small = any(mesh.devices.keys() <= one.devices.keys() for one in larger)
    return list(meshes.values())


def groups_that_failed(paired: pa.Table) -> set[tuple[str, ...]]:
    """Find the groups that failed in any attempt, with no rank to blame."""
    flags = counting.flags_of(paired)
    failed = paired.select(GROUP_COLUMNS).take(flags.index[flags == Flag.GROUP_FAULT].to_numpy())
    return {tuple(row.values()) for row in failed.to_pylist()}


def counted_ranks(paired: pa.Table) -> dict[tuple[str, ...], list[Measurement]]:
    """Return each group's measurements in order of rank. Statuses and flags stay as stored."""
    counted = paired.select(RANK_COLUMNS).take(counting.counted_attempts(paired).index.to_numpy())
    groups: dict[tuple[str, ...], list[Measurement]] = defaultdict(list)
    for row in counted.to_pylist():
        row["warnings"] = tuple(row["warnings"] or ())
        row["metrics"] = dict(row["metrics"] or ())
        groups[tuple(row[name] for name in GROUP_COLUMNS)].append(Measurement(**row))
    return {group: sorted(ranks, key=lambda rank: rank.group_rank or 0) for group, ranks in groups.items()}

"""Colours a matrix of the pairs of nodes, or of a node's GPUs, by their speed."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from fleetmark.orchestrator.analysis.network.gpu_pairs import GpuMesh
from fleetmark.orchestrator.analysis.network.links import Pair, pair_of
from fleetmark.orchestrator.analysis.network.mesh import Mesh
from fleetmark.orchestrator.model.formatting import pair_speed
from fleetmark.orchestrator.model.status import Status
from fleetmark.orchestrator.report.html.charts import TableCell

# Those with faults come first, and the rest are left out to keep the page small.
MAX_MATRICES = 12
MAX_NODES = 40


class NodeRow(NamedTuple):
    """One node, with a cell for each partner."""

    name: str
    is_at_fault: bool
    cells: list[TableCell]


@dataclass(frozen=True)
class PairMatrix:
    """The pairs of one pool on one case."""

    pool: str
    case: str
    nodes: int  # in the pool
    typical: str | None  # a healthy pair's speed
    rows: list[NodeRow]


def matrices(meshes: Sequence[Mesh]) -> list[PairMatrix]:
    """Return a matrix for each run, pool and case of pairs."""
    faulty_first = sorted(
        (mesh for mesh in meshes if not mesh.is_small),
        key=lambda mesh: not (mesh.diagnosis.slow_nodes or mesh.diagnosis.slow_links),
    )
    return [_matrix(mesh) for mesh in faulty_first[:MAX_MATRICES]]


def gpu_matrices(meshes: Sequence[GpuMesh]) -> list[PairMatrix]:
    """Return a matrix for each node and case of GPU pairs. Its `pool` also names the host."""
    faulty_first = sorted(meshes, key=lambda mesh: not mesh.slow_pairs)
    return [
        PairMatrix(
            f"{mesh.host} of {mesh.pool}",
            mesh.case,
            len(mesh.gpus),
            None,
            [
                NodeRow(
                    gpu,
                    mesh.is_gpu_proven(gpu),
                    [_gpu_cell(mesh, pair_of(gpu, other)) for other in mesh.gpus],
                )
                for gpu in mesh.gpus
            ],
        )
        for mesh in faulty_first[:MAX_MATRICES]
    ]


def _gpu_cell(mesh: GpuMesh, pair: Pair) -> TableCell:
    """Show a pair's speed in percent of what is expected of it, or why it has none."""
    link = mesh.links.get(pair)
    if link is None:
        return TableCell("none", "", "" if pair[0] == pair[1] else "not measured")
    if link.seconds is None:
        if link.fault or link.blamed:
            return TableCell("slow", "×", link.fault or "failed")
        return TableCell("gap", "?", "contended")
    percent = f"{100 * mesh.expected[pair] / link.seconds:.0f}"
    return TableCell(
        "slow" if pair in mesh.slow_pairs else "", percent, pair_speed(link.seconds, mesh.bus_gigabytes)
    )


def _matrix(mesh: Mesh) -> PairMatrix:
    nodes = _shown_nodes(mesh)
    typical = mesh.diagnosis.typical
    rows = [
        NodeRow(
            mesh.names[node],
            node in mesh.diagnosis.slow_nodes,
            [_cell(mesh, pair_of(node, other)) for other in nodes],
        )
        for node in nodes
    ]
    speed = pair_speed(typical, mesh.bus_gigabytes) if typical else None
    return PairMatrix(mesh.pool, mesh.case, len(mesh.devices), speed, rows)


def _shown_nodes(mesh: Mesh) -> list[str]:
    """Choose the faulty nodes, then their partners, then whole pairs."""
    diagnosis = mesh.diagnosis
    link_ends = [node for link in diagnosis.slow_links for node in link.pair]
    faulty = [*diagnosis.slow_nodes, *link_ends, *diagnosis.suspects]
    paired = [node for pair in sorted(mesh.links, key=set(faulty).isdisjoint) for node in pair]
    return sorted(
        list(dict.fromkeys([*faulty, *paired]))[:MAX_NODES], key=diagnosis.layout.positions.__getitem__
    )


def _cell(mesh: Mesh, pair: Pair) -> TableCell:
    """Show a pair's speed in percent of a typical pair's, or why it has none."""
    diagnosis, link = mesh.diagnosis, mesh.links.get(pair)
    if link is None:
        return TableCell("none", "", "" if pair[0] == pair[1] else "not measured")
    if link.seconds is None or diagnosis.typical is None:
        statuses = [rank.status for rank in mesh.ranks[pair]]
        failure = next((status for status in statuses if status not in (Status.OK, Status.ABORTED)), None)
        if failure is None and statuses[0] == Status.OK:
            return TableCell("gap", "?", "contended")
        return TableCell("slow", "×", failure or Status.ABORTED)
    css_class = "off"
    if diagnosis.is_slow(link) and link not in diagnosis.between:
        css_class = "slow"
    elif diagnosis.is_fast(link):
        css_class = ""
    percent = f"{100 * diagnosis.typical / link.seconds:.0f}"
    return TableCell(css_class, percent, pair_speed(link.seconds, mesh.bus_gigabytes))

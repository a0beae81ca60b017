"""What `check` says of the pairs of nodes."""

import statistics
from collections.abc import Iterator, Sequence

from fleetmark.orchestrator.analysis.findings import Finding
from fleetmark.orchestrator.analysis.links import Link
from fleetmark.orchestrator.analysis.network import Mesh
from fleetmark.orchestrator.report import units

LEAST_NODES = 3
RETEST_PARTNERS = 3


def findings(meshes: Sequence[Mesh]) -> Iterator[Finding]:
    """A later run's word on a node or a link replaces an earlier one's, so a repair can clear it."""
    judged: set[tuple[str, object]] = set()
    for mesh in reversed(meshes):
        found, case = mesh.diagnosis, mesh.first["case_id"]
        for node, against in (found.slow_nodes | found.suspects).items():
            if against and (case, node) not in judged:
                yield from _node(mesh, node, against)
        for link in found.slow_links:
            if (case, link.pair) not in judged:
                yield from _link(mesh, link)
        if len(mesh.devices) >= LEAST_NODES:
            settled = [
                pair for pair, link in mesh.links.items() if found.is_fast(link) or link in found.slow_links
            ]
            judged |= {(case, what) for what in (*found.good, *found.slow_nodes, *settled)}
        # Its only partners were slow or failed themselves, or the run stopped too soon.
        for node, against in found.suspects.items():
            if not against and found.good and (case, node) not in judged:
                why = f"{mesh.first['case']} has no clean figure of its node with a good partner."
                for row in mesh.devices[node]:
                    yield Finding(
                        row["device_id"], "not_measured", why, mesh.first["case"], hosts=_hosts(mesh, node)
                    )


def notes(meshes: Sequence[Mesh]) -> Iterator[str]:
    for mesh in meshes:
        nodes, about = len(mesh.devices), f"{mesh.first['case']} on {mesh.first['pool']}"
        if mesh.diagnosis.typical is None:
            yield f"{about} has no clean figure of any pair, so no node is judged."
        elif nodes < LEAST_NODES:
            yield f"{about} has only two nodes, too few to tell which is slow; give a floor in --criteria."
        elif len(mesh.links) < (pairs := nodes * (nodes - 1) // 2):
            yield f"{about} covers {len(mesh.links):,} of {pairs:,} links; --exhaustive measures them all."


def speed(mesh: Mesh, seconds: float) -> str:
    if mesh.bus_gigabytes:
        return f"{units.digits(mesh.bus_gigabytes / seconds)} GB/s"
    return units.value(seconds, "s")


def _node(mesh: Mesh, node: str, against: list[Link]) -> Iterator[Finding]:
    found, case, is_sure = mesh.diagnosis, mesh.first["case"], node in mesh.diagnosis.slow_nodes
    measured, required, told = _figures(mesh, against)
    evidence = f"{case} {told}, with {len(against)} of {units.count(found.partners[node], 'good partner')}."
    why = f"Its node, {mesh.names[node]}, is at fault, and not one link: {evidence}"
    if not is_sure:
        why = (
            f"Its node, {mesh.names[node]}, or a link may be at fault: {evidence} No re-test has settled it."
        )
    for row in mesh.devices[node]:
        verdict, cause = ("fail", "the node") if is_sure else ("warn", None)
        yield Finding(
            row["device_id"], verdict, why, case, measured, required, cause, hosts=_hosts(mesh, node)
        )


def _link(mesh: Mesh, link: Link) -> Iterator[Finding]:
    case, ends = mesh.first["case"], " and ".join(mesh.names[node] for node in link.pair)
    measured, required, told = _figures(mesh, [link])
    is_sure = link.is_retest or link.fault == "wrong_result"
    why = (
        f"The link between {ends} {'is' if is_sure else 'may be'} at fault, and neither node: {case} {told}."
    )
    why += " Both are fast with other partners." + " No re-test has confirmed it." * (not is_sure)
    hosts, pool = _hosts(mesh, *link.pair), mesh.first["pool"]
    yield Finding(
        None, "fail" if is_sure else "warn", why, case, measured, required, "the link", pool, ends, hosts
    )
    for node in link.pair:
        for row in mesh.devices[node]:
            yield Finding(row["device_id"], "warn", why, case, measured, required, "the link", hosts=hosts)


def _figures(mesh: Mesh, links: list[Link]) -> tuple[str, str, str]:
    """What was measured, what was required, and both in words."""
    found = mesh.diagnosis
    if fault := next((link.fault for link in links if link.fault), None):
        return fault, "ok", f"ended in {fault}"
    measured = speed(mesh, statistics.median(link.seconds or 0 for link in links))
    required = f"at {'least' if mesh.bus_gigabytes else 'most'} {speed(mesh, found.bar)}"
    kind = " of bus bandwidth" * bool(mesh.bus_gigabytes)
    return (
        measured,
        required,
        f"gave {measured}{kind} against a typical {speed(mesh, found.typical or found.bar)}",
    )


def _hosts(mesh: Mesh, *nodes: str) -> tuple[str, ...]:
    partners = [node for node in sorted(mesh.diagnosis.good)[: 2 * RETEST_PARTNERS] if node not in nodes]
    return tuple(
        dict.fromkeys(mesh.devices[node][0]["host"] for node in (*nodes, *partners[:RETEST_PARTNERS]))
    )

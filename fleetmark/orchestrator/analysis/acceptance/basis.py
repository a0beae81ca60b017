"""Says what each device's speed was judged against. With nothing to judge it by, a device does not pass."""

from collections import defaultdict
from dataclasses import dataclass

from fleetmark.orchestrator.analysis.acceptance.findings import Basis, Finding, Gravity, Problem, Verdict
from fleetmark.orchestrator.analysis.acceptance.fleet_results import FleetResults
from fleetmark.orchestrator.analysis.acceptance.outliers import has_like_units
from fleetmark.orchestrator.analysis.acceptance.published.bars import Origin
from fleetmark.orchestrator.analysis.acceptance.rules import contract, traffic
from fleetmark.orchestrator.analysis.statistics.thresholds import MIN_PEERS

# Two nodes make one pair, which has nothing to be compared with.
MIN_NODES = 3
NOT_JUDGED = Problem(Gravity.MISSING_EVIDENCE, "Speed not judged")


@dataclass(frozen=True)
class SpeedNotJudged(Finding):
    """A device has figures, and nothing to hold them to."""

    verdict: Verdict = Verdict.WARN
    problem: Problem = NOT_JUDGED
    sentence: str = (
        "Nothing could judge its speed: it has too few peers, and no published figure applies. "
        "Give `--reference` or `--criteria`."
    )


def bases_by_device(fleet: FleetResults) -> dict[str, list[Basis]]:
    """List what judged each device's speed. A device that nothing judged is left out."""
    in_reference = fleet.beside_reference
    devices_by_basis = {
        Basis.PEERS: _devices_with_peers(fleet),
        Basis.PUBLISHED: _devices_with_published_figures(fleet),
        Basis.REFERENCE: set() if in_reference is None else set(in_reference["device_id"]),
        Basis.CRITERIA: contract.bounded_devices(fleet),
        Basis.PORTS: traffic.devices_at_port_rate(fleet),
    }
    bases = defaultdict(list)
    for basis, device_ids in devices_by_basis.items():
        for device_id in device_ids:
            bases[device_id].append(basis)
    return dict(bases)


def bases_by_pool(fleet: FleetResults, by_device: dict[str, list[Basis]]) -> dict[str, list[Basis]]:
    """List what judged the speed of any of each pool's devices. A pool that nothing judged is left out."""
    found: dict[str, set[Basis]] = defaultdict(set)
    for device_id in by_device.keys() & fleet.devices.keys():
        found[fleet.devices[device_id].pool].update(by_device[device_id])
    return {pool: [basis for basis in Basis if basis in found[pool]] for pool in sorted(found)}


def _devices_with_published_figures(fleet: FleetResults) -> set[str]:
    """Find the devices that were held to a healthy card's result. A bar that is a guess passes no device.

    A copy says nothing of a card's clocks, so one that ran products needs a result for one of those.
    """
    held, ran_products, held_in_product = set(), set(), set()
    for rates in fleet.rates:
        if rates.case.task.workload == "gemm":
            ran_products.update(rates.figures["device_id"])
    for standing in fleet.published:
        if standing.bar.origin == Origin.PUBLISHED:
            held.update(standing.figures["device_id"])
            if standing.case.task.workload == "gemm":
                held_in_product.update(standing.figures["device_id"])
    return (held - ran_products) | held_in_product


def _devices_with_peers(fleet: FleetResults) -> set[str]:
    """Find the devices that have enough peers, in some case, for a slow one to stand out."""
    judged = fleet.judged
    can_stand_out = has_like_units(judged) & (judged["peers"] >= MIN_PEERS)
    in_pairs = {
        (mesh.pool, rank.device_id)
        for mesh in fleet.meshes
        if len(mesh.devices) >= MIN_NODES and mesh.diagnosis.typical is not None
        for ranks in mesh.devices.values()
        for rank in ranks
    }
    in_pairs |= {(mesh.pool, gpu) for mesh in fleet.gpu_meshes if mesh.has_peers for gpu in mesh.gpus}
    return set(judged.loc[can_stand_out, "device_id"].unique()) | {
        device.device_id for device in fleet.devices.values() if (device.pool, device.stored_id) in in_pairs
    }

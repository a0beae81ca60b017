"""Finds what `check` could not judge, or only weakly."""

from collections.abc import Iterator
from dataclasses import dataclass

from fleetmark.orchestrator.analysis.acceptance.fleet_results import FleetResults
from fleetmark.orchestrator.analysis.acceptance.outliers import MIN_POOL, MIN_RELIABLE_POOL

# Two nodes make one pair, which has nothing to be compared with.
MIN_NODES = 3


@dataclass(frozen=True)
class SmallPool:
    """A pool has too few devices for reliable outliers."""

    pool: str
    devices: int
    can_have_outliers: bool


@dataclass(frozen=True)
class ZeroMad:
    """Most of a pool has the very same value in some cases, so its spread is not known."""

    pool: str
    cases: int


@dataclass(frozen=True)
class NoCleanPair:
    """No pair of nodes has a figure."""

    pool: str
    case: str


@dataclass(frozen=True)
class TooFewNodes:
    """A case of pairs has only two nodes."""

    pool: str
    case: str


@dataclass(frozen=True)
class UnmeasuredLinks:
    """A case of pairs covers only some of the links."""

    pool: str
    case: str
    measured: int
    links: int


@dataclass(frozen=True)
class NoLikePeers:
    """Some hosts were measured under another load or software than the rest of their pool."""

    pool: str
    hosts: tuple[str, ...]


BlindSpot = NoLikePeers | SmallPool | ZeroMad | NoCleanPair | TooFewNodes | UnmeasuredLinks


def blind_spots_of(fleet: FleetResults) -> list[BlindSpot]:
    """List the blind spots of the pools and of their networks, each once."""
    return list(dict.fromkeys([*_of_pools(fleet), *_of_networks(fleet)]))


def _of_pools(fleet: FleetResults) -> Iterator[BlindSpot]:
    singles = fleet.judged[fleet.judged["group_scope"].isna()]
    for pool, hosts in singles[singles["is_alone"] & ~singles["is_flattered"]].groupby("pool")["host"]:
        yield NoLikePeers(pool, tuple(sorted(hosts.dropna().unique())))
    single_device_cases = singles.sort_values("peers").drop_duplicates("pool_case", keep="last")
    for pool, cases in single_device_cases.groupby("pool"):
        devices = int(cases["peers"].max())
        if devices < MIN_RELIABLE_POOL:
            yield SmallPool(pool, devices, can_have_outliers=devices >= MIN_POOL)
        if without_spread := int(((cases["mad"] == 0) & (cases["peers"] >= MIN_POOL)).sum()):
            yield ZeroMad(pool, without_spread)


def _of_networks(fleet: FleetResults) -> Iterator[BlindSpot]:
    for mesh in fleet.meshes:
        nodes = len(mesh.devices)
        links = nodes * (nodes - 1) // 2
        if mesh.diagnosis.typical is None:
            yield NoCleanPair(mesh.pool, mesh.case)
        elif nodes < MIN_NODES:
            yield TooFewNodes(mesh.pool, mesh.case)
        elif len(mesh.links) < links:
            yield UnmeasuredLinks(mesh.pool, mesh.case, len(mesh.links), links)

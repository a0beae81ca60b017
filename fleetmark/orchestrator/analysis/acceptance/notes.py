"""Words the notes of `check`: what each pool was judged against, and what could be judged only weakly."""

import math
from collections import defaultdict
from collections.abc import Iterator

from fleetmark.orchestrator.analysis.acceptance.basis import MIN_NODES
from fleetmark.orchestrator.analysis.acceptance.findings import Basis
from fleetmark.orchestrator.analysis.acceptance.fleet_results import FleetResults
from fleetmark.orchestrator.analysis.acceptance.published.bars import Origin
from fleetmark.orchestrator.analysis.acceptance.published.standings import Standing
from fleetmark.orchestrator.analysis.acceptance.split_pools import SplitPool, split_pools_of
from fleetmark.orchestrator.analysis.statistics.thresholds import MIN_GAP, MIN_PEERS, MIN_RELIABLE, share
from fleetmark.orchestrator.model import formatting
from fleetmark.orchestrator.model.formatting import count, joined, listed
from fleetmark.orchestrator.model.measurement import PASS_UNIT

BASIS_NAMES = {
    Basis.PEERS: "its own pool",
    Basis.PUBLISHED: "published figures",
    Basis.REFERENCE: "the reference run",
    Basis.CRITERIA: "the criteria",
    Basis.PORTS: "its network ports",
}


def notes_of(fleet: FleetResults, bases_by_pool: dict[str, list[Basis]]) -> list[str]:
    """List each note once."""
    notes = [
        *map(_split_pool, split_pools_of(fleet.judged)),
        *_on_peers(fleet),
        *_on_networks(fleet),
        *fleet.health.notes,
        *_on_bases(bases_by_pool),
        *_on_published_figures(fleet),
        *_on_reference(fleet),
    ]
    return list(dict.fromkeys(notes))


def _split_pool(split: SplitPool) -> str:
    """Name a pool's populations, each with its size, its speed and its hosts."""
    number = "two" if len(split.populations) == 2 else "three"
    more = f" and {count(split.other_cases, 'other case')}" if split.other_cases else ""
    populations = "; ".join(
        f"{count(one.devices, 'device')} at {formatting.value(one.median, split.unit)}"
        + (f", on {listed(one.hosts)}" if one.hosts else "")
        for one in split.populations
    )
    return f"{split.pool} splits into {number} groups by speed in {split.case}{more}: {populations}."


def _on_peers(fleet: FleetResults) -> Iterator[str]:
    singles = fleet.judged[fleet.judged["group_scope"].isna()]
    for pool, hosts in singles[singles["is_alone"] & ~singles["is_flattered"]].groupby("pool")["host"]:
        yield (
            f"No other host of {pool} was measured with the same load and software as "
            f"{listed(sorted(hosts.dropna().unique()))}. A gap to the other hosts is at most a warning there."
        )
    singles = singles[singles["unit"] != PASS_UNIT]
    single_device_cases = singles.sort_values("peers").drop_duplicates("pool_case", keep="last")
    for pool, cases in single_device_cases.groupby("pool"):
        devices = int(cases["peers"].max())
        if devices < MIN_PEERS:
            yield f"{pool} has {count(devices, 'device')}, too few to find an outlier."
        elif devices < MIN_RELIABLE:
            yield f"{pool} has only {devices} devices, so only a very large gap fails one."
        if without_spread := int(((cases["mad"] == 0) & (cases["peers"] >= MIN_PEERS)).sum()):
            yield (
                f"In {count(without_spread, 'case')}, most devices of {pool} have exactly the same value. "
                f"With no spread to go by, any gap over {share(MIN_GAP):.0%} counts as an outlier."
            )


def _on_networks(fleet: FleetResults) -> Iterator[str]:
    hosts: dict[str, set[str]] = defaultdict(set)
    tested: dict[str, set[frozenset[str | None]]] = defaultdict(set)
    for mesh in (mesh for mesh in fleet.meshes if not mesh.is_small):
        nodes = len(mesh.devices)
        if mesh.diagnosis.typical is None:
            yield f"{mesh.case} on {mesh.pool} has no usable result for any pair, so no node is judged."
        elif nodes < MIN_NODES:
            yield (
                f"{mesh.case} on {mesh.pool} has only two nodes, too few to tell which is slow. "
                "Give a minimum in `--criteria`."
            )
        else:
            hosts[mesh.pool].update(mesh.names.values())
            tested[mesh.pool].update(frozenset(map(mesh.names.get, pair)) for pair in mesh.links)
    for pool, pairs in tested.items():
        if len(pairs) < (links := math.comb(len(hosts[pool]), 2)):
            advice = "" if all(run.is_imported for run in fleet.runs) else "; `--exhaustive` tests them all"
            yield (
                f"The verdicts rest on {len(pairs):,} of the {links:,} links between the hosts of {pool}. "
                f"The others were not tested{advice}."
            )


def _on_bases(bases_by_pool: dict[str, list[Basis]]) -> Iterator[str]:
    """Say what each pool was judged against. The headline has those that were judged only by peers."""
    pools_by_bases = defaultdict(list)
    for pool, bases in bases_by_pool.items():
        if bases != [Basis.PEERS]:
            pools_by_bases[joined([BASIS_NAMES[basis] for basis in bases])].append(pool)
    for names, pools in pools_by_bases.items():
        yield f"Each device of {joined(pools)} was judged against {names}."


def _on_published_figures(fleet: FleetResults) -> Iterator[str]:
    by_pool: dict[str, list[Standing]] = defaultdict(list)
    for standing in fleet.published:
        by_pool[standing.figures["pool"].iloc[0]].append(standing)
    for pool, standings in by_pool.items():
        for standing in standings:
            if len(standing.models) > 1:
                yield (
                    f"{pool} may be any of {', '.join(model.name for model in standing.models)}, "
                    "so it is judged as the slowest of them. Import it under the full name."
                )
        if cases := {one.figures["case"].iloc[0] for one in standings if one.bar.origin == Origin.DATASHEET}:
            yield (
                f"Nothing is published for {pool} in {listed(sorted(cases))}, "
                "so only a low minimum applies, which is worked out from its datasheet."
            )


def _on_reference(fleet: FleetResults) -> Iterator[str]:
    for pool, cases in fleet.not_in_reference.groupby("pool")["case"]:
        yield f"The reference run has no comparable result for {listed(sorted(cases.unique()))} on {pool}."

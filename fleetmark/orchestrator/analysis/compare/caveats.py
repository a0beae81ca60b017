"""Finds what a reader should know before trusting a comparison."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import timedelta

import pyarrow as pa

from fleetmark.orchestrator.analysis.compare.comparison import Comparison
from fleetmark.orchestrator.analysis.compare.disagreements import Disagreement
from fleetmark.orchestrator.analysis.compare.pool_result import PoolResult
from fleetmark.orchestrator.analysis.record.completeness import Gap, gaps_of
from fleetmark.orchestrator.analysis.record.numbering import distinct_rows
from fleetmark.orchestrator.analysis.record.record import Record
from fleetmark.orchestrator.model.flags import Flag

ENVIRONMENT_COLUMNS = ("driver_version", "torch_version", "host_cpu")
# What may keep results of one label apart, the most telling first.
SEPARATING_FIELDS = ("workload_version", "implementation", "node_load", "variant", "case_id")


@dataclass(frozen=True)
class Unfinished:
    """A run is still running, or was interrupted."""

    location: str
    state: str


@dataclass(frozen=True)
class StoredWarning:
    """A warning from a run's manifest."""

    text: str


@dataclass(frozen=True)
class MixedEnvironment:
    """The devices were not all measured with the same software, host CPU or number of threads."""

    column: str
    values_by_pool: tuple[tuple[str, tuple[str, ...]], ...]


@dataclass(frozen=True)
class KeptApart:
    """Results with one label are not comparable."""

    workload: str
    field: str  # the first of SEPARATING_FIELDS in which they differ


@dataclass(frozen=True)
class HostBoundCases:
    """These cases time the hosts more than the GPUs."""

    cases: tuple[str, ...]


@dataclass(frozen=True)
class PeakSources:
    """The datasheets that the shares of a peak come from."""

    datasheets: frozenset[str]


@dataclass(frozen=True)
class SingleHostPools:
    """These pools were measured on one host each, so their intervals can't show how hosts differ."""

    pools: tuple[str, ...]


@dataclass(frozen=True)
class DevicesAbsent:
    """These devices count as far as they were measured, though a newer run or a resume lacks them."""

    devices: tuple[tuple[str, str | None], ...]  # the id and the host of each


@dataclass(frozen=True)
class DevicesReplaced:
    """Other cards have taken the place of these."""

    devices: tuple[tuple[str, str | None], ...]  # the id and the host of each


@dataclass(frozen=True)
class OldFigures:
    """Newer runs could not measure some devices, which count with older figures."""

    devices: int
    hosts: tuple[str, ...]
    age: timedelta  # of the oldest


@dataclass(frozen=True)
class LightlyLoaded:
    """Some devices of a pool were measured only while others of their nodes were idle."""

    pool: str
    devices: int
    left_out: int  # of some case, as that made them faster


Caveat = (
    Gap
    | Disagreement
    | DevicesAbsent
    | DevicesReplaced
    | OldFigures
    | LightlyLoaded
    | Unfinished
    | StoredWarning
    | MixedEnvironment
    | KeptApart
    | HostBoundCases
    | PeakSources
    | SingleHostPools
)


def of_runs(record: Record) -> list[Caveat]:
    """List the caveats that hold for anything said about a record's runs."""
    runs, slots = record.runs, record.slots
    caveats: list[Caveat] = [
        Unfinished(run.location, str(run.manifest.get("state")))
        for run in runs
        if run.manifest.get("state") != "finished"
    ]
    caveats += gaps_of(record)
    if len(old := record.ages):
        hosts = tuple(sorted(old["host"].dropna().unique()))
        caveats.append(OldFigures(old["device_id"].nunique(), hosts, old["age"].max().to_pytimedelta()))
    if slots.swaps:
        caveats.append(DevicesReplaced(tuple((swap.card.device_id, swap.card.host) for swap in slots.swaps)))
    caveats += [StoredWarning(text) for run in runs for text in run.manifest.get("warnings", ())]
    # Only the runs that have a figure which counts.
    counted = [runs[number] for number in record.figures["run_number"].unique()] or runs
    listings = pa.concat_tables(run.devices.select(["pool", *ENVIRONMENT_COLUMNS]) for run in counted)
    devices = distinct_rows(listings)[1]
    for number, column in enumerate(ENVIRONMENT_COLUMNS, 1):
        caveats += _mixed(column, [(device[0], device[number]) for device in devices])
    return list(dict.fromkeys(caveats))


def of_comparison(comparison: Comparison, record: Record) -> list[Caveat]:
    """List the caveats of the runs and of their comparison, each once."""
    rows = comparison.rows
    caveats = [*of_runs(record), *_of_cases(rows), *comparison.disagreements]
    if absent := [one.card for one in record.slots.missing.values() if not one.card.has_moved]:
        caveats.append(DevicesAbsent(tuple((card.device_id, card.host) for card in absent)))
    for pool, light in record.figures[record.figures["idle"] > 0].groupby("pool"):
        left_out = light.drop(record.typical_figures.index, errors="ignore")
        caveats.append(LightlyLoaded(pool, light["device_id"].nunique(), left_out["device_id"].nunique()))
    if host_bound := dict.fromkeys(row.case for row in rows if Flag.HOST_BOUND in row.warnings):
        caveats.append(HostBoundCases(tuple(host_bound)))
    if datasheets := frozenset(row.datasheet for row in rows if row.datasheet):
        caveats.append(PeakSources(datasheets))

    hosts: dict[str, int] = defaultdict(int)
    for row in rows:
        if row.devices > 1 and row.knows_hosts:
            hosts[row.pool] = max(hosts[row.pool], row.hosts)
    if single_host := sorted(pool for pool, count in hosts.items() if count == 1):
        caveats.append(SingleHostPools(tuple(single_host)))
    return list(dict.fromkeys(caveats))


def _of_cases(rows: list[PoolResult]) -> Iterator[Caveat]:
    """Yield what differs between the results that share a label."""
    by_label: dict[str, list[PoolResult]] = defaultdict(list)
    for row in rows:
        by_label[row.case].append(row)
    for results in by_label.values():
        for field in SEPARATING_FIELDS:
            if len({getattr(result, field) for result in results}) > 1:
                yield KeptApart(results[0].workload, field)
                break
        yield from _mixed("threads", [(result.pool, count) for result in results for count in result.threads])


def _mixed(column: str, pools_and_values: Iterable[tuple[str, object]]) -> Iterator[MixedEnvironment]:
    """Yield a caveat if the known values are not all the same."""
    by_pool: dict[str, set[str]] = defaultdict(set)
    for pool, value in pools_and_values:
        if value is not None:
            by_pool[pool].add(str(value))
    if len(set().union(*by_pool.values())) > 1:
        yield MixedEnvironment(
            column, tuple((pool, tuple(sorted(by_pool[pool]))) for pool in sorted(by_pool))
        )

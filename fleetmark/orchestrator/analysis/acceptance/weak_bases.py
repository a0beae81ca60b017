"""Finds where published figures or a reference run judge a pool only weakly, or only in part."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from fleetmark.orchestrator.analysis.acceptance.fleet_results import FleetResults
from fleetmark.orchestrator.analysis.acceptance.published.bars import Origin
from fleetmark.orchestrator.analysis.acceptance.published.standings import Standing


@dataclass(frozen=True)
class AmbiguousModel:
    """A pool's name fits several models, so it is held to the slowest."""

    pool: str
    models: tuple[str, ...]


@dataclass(frozen=True)
class NothingPublished:
    """Some cases of a pool are held only to a cautious share of its datasheet."""

    pool: str
    cases: tuple[str, ...]


@dataclass(frozen=True)
class NotInReference:
    """The reference has nothing like some cases of a pool."""

    pool: str
    cases: tuple[str, ...]


WeakBasis = AmbiguousModel | NothingPublished | NotInReference


def weak_bases_of(fleet: FleetResults) -> list[WeakBasis]:
    """List each weakness once."""
    return list(dict.fromkeys([*_of_published(fleet), *_of_reference(fleet)]))


def _of_published(fleet: FleetResults) -> Iterator[WeakBasis]:
    by_pool: dict[str, list[Standing]] = defaultdict(list)
    for standing in fleet.published:
        by_pool[standing.figures["pool"].iloc[0]].append(standing)
    for pool, standings in by_pool.items():
        for standing in standings:
            if len(standing.models) > 1:
                yield AmbiguousModel(pool, tuple(model.name for model in standing.models))
        unpublished = [standing for standing in standings if standing.bar.origin == Origin.DATASHEET]
        if unpublished:
            yield NothingPublished(pool, tuple(sorted({one.figures["case"].iloc[0] for one in unpublished})))


def _of_reference(fleet: FleetResults) -> Iterator[WeakBasis]:
    for pool, figures in fleet.not_in_reference.groupby("pool"):
        yield NotInReference(pool, tuple(sorted(figures["case"].unique())))

"""Finds racks from measurements. Here a rack is any set of nodes that are fast with each other."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from fleetmark.orchestrator.analysis.network.links import Link, Pair
from fleetmark.orchestrator.analysis.statistics.thresholds import MIN_ROUTES, SLOW_ROUTE_RATIO
from fleetmark.orchestrator.model.formatting import natural_order

Labels = Mapping[str, str | None]  # each node's rack, as the user labelled it


@dataclass(frozen=True)
class Layout:
    """What is known of the nodes' places before any is measured."""

    hosts: Mapping[str, str]  # by node
    labels: Labels = field(default_factory=dict)

    @cached_property
    def nodes(self) -> list[str]:
        """Return the nodes by label and host name, which mostly puts those of one rack side by side."""
        return sorted(
            self.hosts, key=lambda node: (self.labels.get(node) or "", natural_order(self.hosts[node]), node)
        )

    @cached_property
    def positions(self) -> dict[str, int]:
        return {node: position for position, node in enumerate(self.nodes)}

    def distance(self, a: str, b: str) -> int:
        return abs(self.positions.get(a, 0) - self.positions.get(b, 0))

    def are_apart(self, a: str, b: str) -> bool:
        """Say whether the labels put two nodes in different racks."""
        first, second = self.labels.get(a), self.labels.get(b)
        return bool(first and second and first != second)

    def are_together(self, a: str, b: str) -> bool:
        """Say whether the labels put two nodes in one rack."""
        return bool(self.labels.get(a)) and self.labels.get(a) == self.labels.get(b)


@dataclass(eq=False)
class Rack:
    """Good nodes that are fast with each other, or one node whose rack is not known."""

    nodes: list[str]  # in the layout's order
    times: list[float] = field(default_factory=list)  # with good nodes of other racks, the shortest first
    met: set["Rack"] = field(default_factory=set, repr=False)

    @property
    def best(self) -> float:
        """Return its shortest time with another rack, or 0 if it has none."""
        return self.times[0] if self.times else 0

    def __iter__(self) -> Iterator[str]:
        return iter(self.nodes)

    @cached_property
    def _members(self) -> set[str]:
        return set(self.nodes)

    def __contains__(self, node: str) -> bool:
        return node in self._members


def slow_routes(between: Iterable[Link], rack_of: Mapping[str, Rack]) -> list[Link]:
    """Find the pairs that are far slower than the others between the same two racks."""
    by_racks: dict[frozenset[Rack], dict[Link, float]] = defaultdict(dict)
    for link in between:
        by_racks[frozenset(rack_of[node] for node in link.pair)][link] = link.seconds or 0
    found = []
    for times in by_racks.values():
        if len(times) >= MIN_ROUTES:
            upper_quartile = statistics.quantiles(times.values(), method="inclusive")[-1]
            found += [link for link in times if times[link] > SLOW_ROUTE_RATIO * upper_quartile]
    return found


def clusters(fast: Iterable[Link], slow: Iterable[Pair]) -> list[list[str]]:
    """Join nodes along fast pairs, unless more of the pairs between the two sides are slow.

    The vote keeps one pair that had the uplinks to itself from making two racks one.
    """
    pairs = [link.pair for link in sorted(fast, key=lambda link: (link.seconds, link.pair))]
    leader = {node: node for pair in pairs for node in pair}
    members = {node: [node] for node in leader}
    votes: dict[str, Counter[str]] = defaultdict(Counter)
    for vote, voters in ((1, pairs), (-1, slow)):
        for a, b in voters:
            votes[a][b] = votes[b][a] = vote
    count = 0
    while count != len(members):  # a join can turn an earlier vote
        count = len(members)
        for pair in pairs:
            small, large = sorted((leader[node] for node in pair), key=lambda node: len(members[node]))
            if small != large and votes[small][large] >= 0:
                leader |= dict.fromkeys(members[small], large)
                members[large] += members.pop(small)
                for other, vote in votes.pop(small).items():
                    del votes[other][small]
                    if other != large:
                        votes[large][other] = votes[other][large] = votes[large][other] + vote
    return [nodes for nodes in members.values() if len(nodes) > 1]

"""Tells slow nodes from slow links and slow uplinks, given the times of pairs of nodes.

A pair is as slow as the worst of its two nodes and the path between them. So a node that is slow with its
partners may only be in another rack, until it has met all that it could share one with. A stray is a node
that has a time, and no rack yet. docs/network.md gives the rules.
"""

import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from heapq import nsmallest
from itertools import groupby, permutations

import numpy as np
from scipy.special import stdtrit

from fleetmark.orchestrator.analysis.network.links import Link
from fleetmark.orchestrator.analysis.network.racks import Layout, Rack, clusters, slow_routes
from fleetmark.orchestrator.analysis.statistics.arrays import MAD_TO_SIGMA, lower_quartile
from fleetmark.orchestrator.analysis.statistics.thresholds import (
    FAST_SHARE,
    GLARING_GAP,
    GLARING_RATIO,
    MAX_OVERSUBSCRIPTION,
    MIN_PARTNERS,
    MIN_PEERS,
    MIN_UNEVEN_LINKS,
    MIN_UNEVEN_SHARE,
    OUTLIER_MADS,
    PROOF_CHANCE,
    PROOF_MARGIN,
    SLOW_GROUP_RATIO,
    SLOW_PAIRS_PER_FAST,
    UPLINK_RATIO,
    WANTED_PARTNERS,
)

# Each step takes in the times near the last estimate of a healthy pair's. A fixed number bounds the search.
WIDENING_STEPS = 6
# So few racks can all be tried, at a round each. With more, host names help to place a node.
FEW_RACKS = 8
# If strays were racks of two, every other round among them would find one. After this many, they are not.
MAX_STRAYS_MET = 12


@dataclass
class Diagnosis:
    """Which nodes are good, slow or still in doubt, their racks, and the slow links. Times are in seconds."""

    links: list[Link]
    layout: Layout
    typical: float | None = None  # the time of a healthy pair
    bar: float = np.inf  # a pair over it is slow
    proof: float = np.inf  # a pair over it can fail a node or a link
    quickest: float | None = None  # the time of the fast pairs, where `typical` is that of slower ones

    good: set[str] = field(default_factory=set)
    racks: list[Rack] = field(default_factory=list)  # of the good nodes, in the layout's order
    rack_of: dict[str, Rack] = field(default_factory=dict)  # of each good node
    between: list[Link] = field(default_factory=list)  # the slow pairs of good nodes in two racks
    slow_links: list[Link] = field(default_factory=list)  # the other slow or failed pairs of good nodes
    slow_nodes: dict[str, list[Link]] = field(default_factory=dict)  # each with its slow links to good nodes
    suspects: dict[str, list[Link]] = field(default_factory=dict)  # the same, for those not yet confirmed
    partners: Counter[str] = field(default_factory=Counter)  # how many judged each node that is not good
    _strays: dict[str, Rack] = field(default_factory=dict)  # of each other node that has a time

    def __post_init__(self) -> None:
        self.by_node: dict[str, list[Link]] = defaultdict(list)
        for link in self.links:
            for node in link.pair:
                self.by_node[node].append(link)
        self._find_racks()
        for node in sorted(self.by_node.keys() - self.good):
            against = [link for link in self._with_good(node) if self.is_slow(link)]
            is_confirmed = self._is_confirmed(node, against) and not self._is_excused(node, against)
            (self.slow_nodes if is_confirmed else self.suspects)[node] = against
            self.partners[node] = len(against) + sum(map(self.is_fast, self.by_node[node]))

    def is_slow(self, link: Link) -> bool:
        """Say whether a pair failed, or is over the bar even at the best end of its interval."""
        return bool(link.fault) or (link.seconds or 0) / (1 + link.uncertainty) > self.bar

    def is_fast(self, link: Link) -> bool:
        """Say whether a pair has a clean time within the bar."""
        return link.seconds is not None and link.seconds <= self.bar

    def usual(self, node: str, without: Link | None = None) -> float:
        """Return a good node's median time within its rack, or the typical time if it has none."""
        links = [link for link in self.by_node[node] if link.other(node) in self.rack_of[node]]
        times = [link.seconds for link in links if link.seconds and link is not without]
        return statistics.median_low(times or [self.typical or self.bar])

    def is_proven(self, link: Link) -> bool:
        """Say whether a slow link is confirmed. It must stand out at both ends, or one may be the cause."""
        if self._may_be_uplinks(link.seconds) or (link.seconds and self.spans_racks(link)):
            # It could be the uplinks' doing, unless both ends are firmly in one rack.
            first, second = (
                {one.other(node) for one in self.by_node[node] if self.is_fast(one)} for node in link.pair
            )
            if len(first & second) < MIN_PARTNERS:
                return False
        slower_end = max(self.usual(node, link) for node in link.pair)
        return link.is_retest and (link.seconds or np.inf) > max(self.proof, SLOW_GROUP_RATIO * slower_end)

    def spans_racks(self, link: Link) -> bool:
        """Say whether a pair is of good nodes in two racks."""
        return len({self.rack_of.get(node) for node in link.pair} - {None}) == 2

    def healthy_time(self, link: Link) -> float:
        """Return the longest time that a pair may take, which is longer if it crosses the uplinks."""
        return UPLINK_RATIO * self._uplink_times[-1] if self.between and self.spans_racks(link) else self.bar

    def may_be_one(self, first: Rack, second: Rack) -> bool:
        """Say whether two racks have not met, and do alike with the others."""
        if first is second or second in first.met or self.layout.are_apart(first.nodes[0], second.nodes[0]):
            return False
        return not (first.times and second.times) or (
            first.times[0] <= UPLINK_RATIO * second.times[-1]
            and second.times[0] <= UPLINK_RATIO * first.times[-1]
        )

    def possible_mates(self, node: str) -> Iterator[str]:
        """Yield a node of each rack, and each stray, that a slow node may yet be fast with."""
        own = self._strays.get(node)
        if not own or self._is_placed(node):
            return
        candidates = [*self.racks, *self._strays.values()]
        if not self.between and sum(rack.nodes[0] in self._strays for rack in own.met) >= MAX_STRAYS_MET:
            candidates = self.racks
        elif len(self.racks) > FEW_RACKS and self.names_follow_racks:
            candidates = self._around(node) or candidates
        for rack in candidates:
            if self.may_be_one(own, rack):
                yield from nsmallest(MIN_PARTNERS, rack, key=lambda other: self.layout.distance(node, other))

    def may_be_far(self, node: str) -> bool:
        """Say whether a slow node may only be in another rack, as when its one mate there was busy."""
        if node not in self._strays or self._is_placed(node):
            return False
        at, own = self.layout.positions.get(node, 0), self._strays[node].best
        # A mate is next by name, unless the names are known to mislead, or too few to go by.
        is_anywhere = not self.names_follow_racks if self.between else len(self.good) < WANTED_PARTNERS
        has_untimed_mate = any(
            other not in self.good and other not in self._strays and not self.layout.are_apart(node, other)
            for other in (self.layout.nodes if is_anywhere else self.layout.nodes[max(at - 1, 0) : at + 2])
        )
        is_plausible = self._is_like_uplinks(own) if self.between else own <= MAX_OVERSUBSCRIPTION * self.bar
        return (
            (has_untimed_mate and is_plausible)
            or self._is_only_far_one(node)
            or any(self.possible_mates(node))
        )

    def best_partner(self, node: str) -> str | None:
        """Return the partner with which a node was fastest. Of two as fast, that is the good one."""
        links = self.by_node[node] if self.is_paired_off(node) else self._with_good(node)
        best = min((link for link in links if link.seconds), key=lambda link: link.seconds or 0, default=None)
        return best.other(node) if best else None

    def is_paired_off(self, node: str) -> bool:
        """Say whether a node is clearly best with another stray. Either may then be slow, or their switch."""
        best = min((link.seconds for link in self.by_node[node] if link.seconds), default=np.inf)
        with_good = [link.seconds for link in self._with_good(node) if link.seconds]
        return bool(with_good) and SLOW_GROUP_RATIO * best < min(with_good)

    def lacks_near_partner(self, node: str) -> bool:
        """Say whether one pair alone shows a node at its best, so that it could be that link's doing."""
        return len(self.near(node)) == 1

    def rack_mates(self, node: str) -> list[str]:
        """List the good nodes that are known to share a node's rack, the nearest by name first."""
        if node in self.good:
            mates = self.rack_of[node].nodes
        elif self.between or self.layout.labels.get(node) or self.may_be_far(node) or self.alibis(node):
            mates = [other for other in self.good if self.layout.are_together(node, other)]
        else:
            mates = list(self.good)
        return sorted(mates, key=lambda other: (self.layout.distance(node, other), other))

    def alibis(self, node: str) -> list[str]:
        """List the strays that may be all of a stray's rack, so that it need not be slow itself."""
        if node not in self._strays or self._is_placed(node):
            return []
        others = (other for other in self._strays if other != node and not self.layout.are_apart(node, other))
        return [other for other in others if self._may_be_behind(node, other)]

    @cached_property
    def slow_twins(self) -> list[Link]:
        """Return the pairs that may be a rack of two. One of the nodes is slow, and either could be."""
        alibis = {
            node: self.alibis(node) for node, own in self.suspects.items() if self._is_confirmed(node, own)
        }
        return [
            link
            for node, others in alibis.items()
            for link in self.by_node[node]
            if node == link.pair[0] and others == [link.pair[1]] and alibis.get(link.pair[1]) == [node]
            if (link.seconds or 0) > self.proof
        ]

    @property
    def between_racks(self) -> float | None:
        """Return the median time of the pairs between racks."""
        return statistics.median(self._uplink_times) if self.between else None

    @cached_property
    def slowest_rack(self) -> Rack | None:
        """Return the rack that is far slower with each of the others than they are among themselves."""
        racks = [rack for rack in self.racks if rack.times]
        if len(racks) < MIN_PEERS:
            return None
        worst = max(racks, key=lambda rack: rack.best)
        rest = [one.seconds or 0 for one in self.between if not any(node in worst for node in one.pair)]
        return worst if rest and worst.best > UPLINK_RATIO * statistics.median(rest) else None

    def _with_good(self, node: str) -> list[Link]:
        return [link for link in self.by_node[node] if link.other(node) in self.good]

    def near(self, node: str) -> list[Link]:
        """Return a node's best slow pairs with good nodes. Its slower ones may be the uplinks' doing."""
        timed = {link: link.seconds for link in self._with_good(node) if link.seconds and self.is_slow(link)}
        best = min(timed.values(), default=0)
        return [link for link, seconds in timed.items() if seconds <= SLOW_GROUP_RATIO * best]

    @cached_property
    def _uplink_times(self) -> list[float]:
        return sorted(link.seconds or 0 for link in self.between)

    def _find_racks(self) -> None:
        """Fill in the good nodes, their racks, the strays, and the slow pairs of good nodes."""
        fast, slow = (list(filter(test, self.links)) for test in (self.is_fast, self.is_slow))
        found = clusters(fast, (link.pair for link in slow if link.seconds))
        cluster_of = {node: number for number, nodes in enumerate(found) for node in nodes}
        # One fast pair shows that a node can be fast. Slow ones in its rack, and failures, count against it.
        votes = Counter(node for link in fast for node in link.pair)
        for link in slow:
            a, b = (cluster_of.get(node) for node in link.pair)
            if a is not None and b is not None and (a == b or link.fault):
                votes.subtract(link.pair)
        self.good = {node for node in cluster_of if votes[node] >= 0}
        self._place([[node for node in nodes if node in self.good] for nodes in found])
        if alone := [node for node in self._strays if self._is_alone_and_well(node)]:
            self.good.update(alone)
            self._place([*(rack.nodes for rack in self.racks), *([node] for node in alone)])

    def _place(self, racks: list[list[str]]) -> None:
        def position(node: str) -> int:
            return self.layout.positions.get(node, 0)

        self.racks = [Rack(sorted(nodes, key=position)) for nodes in racks if nodes]
        self.racks.sort(key=lambda rack: position(rack.nodes[0]))
        self.rack_of = {node: rack for rack in self.racks for node in rack}
        timed = {node for link in self.links if link.seconds for node in link.pair}
        self._strays = {node: Rack([node]) for node in sorted(timed - self.good)}
        places = self.rack_of | self._strays
        self.between, self.slow_links = [], []
        for link in self.links:
            first, second = (places.get(node) for node in link.pair)
            if self.is_slow(link) and self.good.issuperset(link.pair):
                (self.between if link.seconds and first is not second else self.slow_links).append(link)
            if first and second and first is not second and (link.seconds or link.fault):
                for own, other in ((first, second), (second, first)):
                    own.met.add(other)
                    own.times += [link.seconds] if link.seconds and other.nodes[0] in self.good else []
        for rack in (*self.racks, *self._strays.values()):
            rack.times.sort()
        if outliers := slow_routes(self.between, self.rack_of):
            self.between = [link for link in self.between if link not in outliers]
            self.slow_links += outliers

    def _is_alone_and_well(self, node: str) -> bool:
        """Say whether a node is the only one with its label, and does as well as pairs between racks do."""
        others = (other for other in self.by_node if other != node)
        is_alone = all(self.layout.are_apart(node, other) for other in others)
        works = not any(link.fault for link in self._with_good(node))
        return is_alone and works and self._may_be_uplinks(self._strays[node].best)

    def _may_be_uplinks(self, seconds: float | None) -> bool:
        """Say whether pairs between racks can take so long."""
        return bool(seconds and self.between and seconds <= UPLINK_RATIO * self._uplink_times[-1])

    @cached_property
    def names_follow_racks(self) -> bool:
        """Say whether there are several racks, and each is one run of host names."""
        runs = groupby(self.rack_of[node] for node in self.layout.nodes if node in self.good)
        return sum(1 for _ in runs) == len(self.racks) > 1

    def _around(self, node: str) -> list[Rack]:
        """List the strays and racks up to the next good name on each side. At an end, names tell nothing."""
        at, found = self.layout.positions[node], []
        for side in (self.layout.nodes[:at][::-1], self.layout.nodes[at + 1 :]):
            if not (good := next((other for other in side if other in self.good), None)):
                return []
            found += [self._strays[one] for one in side[: side.index(good)] if one in self._strays]
            found.append(self.rack_of[good])
        return found

    def _is_placed(self, node: str) -> bool:
        """Say whether a stray was slow within its labelled rack."""
        return any(self.layout.are_together(node, link.other(node)) for link in self.near(node))

    def _is_only_far_one(self, node: str) -> bool:
        """Say whether all good nodes have one other label, so that nothing shows what the uplinks cost."""
        if any(self.layout.are_together(*link.pair) for link in self.by_node[node] if link.seconds):
            return False  # that pair crossed no uplink
        labels = {self.layout.labels.get(other) for other in self.good}
        return self.layout.labels.get(node) not in (None, *labels) and len(labels) == 1

    def _may_be_behind(self, node: str, other: str) -> bool:
        """Say whether a stray may share a rack with another one, and be slow within it only for that."""
        if any(self.is_paired_off(a) and self.best_partner(a) == b for a, b in permutations((node, other))):
            return True
        own, theirs = self._strays[node].best, self._strays[other].best
        if self._is_placed(other) or UPLINK_RATIO * theirs < own:
            return False
        # No uplink is between two nodes of a rack, so the slow one would be at its best there.
        together = (link.seconds or 0 for link in self.by_node[node] if link.other(node) == other)
        if next(together, 0) > SLOW_GROUP_RATIO * theirs:
            return False
        if not self.between:  # two slow nodes are likelier than a second rack, unless the names or sizes fit
            ends = {*self.layout.nodes[:2]}, {*self.layout.nodes[-2:]}
            fits = {node, other} in ends or len(self.good) < WANTED_PARTNERS
            may_be_rack = (fits and len(self._strays) == 2) or self.layout.are_together(node, other)
            return may_be_rack and own <= MAX_OVERSUBSCRIPTION * self.bar
        if self.names_follow_racks:
            return self.layout.distance(node, other) == 1
        return self._is_like_uplinks(own)

    def _is_like_uplinks(self, seconds: float) -> bool:
        """Say whether a time fits the uplinks. Where they differ, one may be as much better again."""
        least, most = self._uplink_times[0], self._uplink_times[-1]
        return self._may_be_uplinks(seconds) and SLOW_GROUP_RATIO * seconds >= least**2 / most

    def _is_confirmed(self, node: str, against: list[Link]) -> bool:
        """Say whether a node's slow pairs are its own fault, and conclusive."""
        fast = [link for link in self.by_node[node] if self.is_fast(link)]
        needed = max(MIN_PARTNERS + SLOW_PAIRS_PER_FAST * len(fast), min(WANTED_PARTNERS, len(self.good) - 1))
        is_repeated = len(against) >= WANTED_PARTNERS or any(link.is_retest for link in against)
        if len(against) < needed or not is_repeated or any(one.other(node) not in self.good for one in fast):
            return False
        if _mostly_failed(against):
            return True
        near = [link.seconds or 0 for link in self.near(node)]
        return (
            len(near) >= MIN_PARTNERS
            and not (fast and self._may_be_uplinks(min(near)))
            and statistics.median(near) > self.proof
            and not self.may_be_far(node)
        )

    def _is_excused(self, node: str, against: list[Link]) -> bool:
        return not _mostly_failed(against) and bool(self.alibis(node))


def _mostly_failed(links: list[Link]) -> bool:
    """Say whether half of these pairs failed, which no uplink explains."""
    return 2 * sum(bool(link.fault) for link in links) >= len(links)


def diagnose(links: Iterable[Link], layout: Layout, trusts_fastest: bool = False) -> Diagnosis:
    """Estimate a healthy pair's time, and judge each node and link by it.

    It is the time that a quarter of the nodes reach. With `trusts_fastest`, one far faster pair is enough:
    that can't judge a node, but it shows that there are racks to look for.
    """
    links = list(links)
    times: dict[str, list[float]] = defaultdict(list)
    for link in links:
        for node in link.pair:
            times[node] += [link.seconds] if link.seconds else []
    # The median won't do: one slow node of four is in half the pairs, and most pairs may span racks.
    if not (best := [min(own) for own in times.values() if own]):
        return Diagnosis(links, layout)
    all_times = [link.seconds for link in links if link.seconds]
    typical, bar, proof = _thresholds(all_times, lower_quartile(best))
    if trusts_fastest and min(best) * proof < typical**2:
        typical, bar, proof = _thresholds(all_times, min(best))
    diagnosis = Diagnosis(links, layout, typical, bar, proof)

    slow_times = [link.seconds for link in diagnosis.slow_links if link.seconds]
    within = sum(diagnosis.good.issuperset(link.pair) for link in links) - len(diagnosis.between)
    is_congested = len(slow_times) >= max(MIN_UNEVEN_LINKS, MIN_UNEVEN_SHARE * within, len(diagnosis.between))
    if not is_congested:
        unplaced = sum(any(diagnosis.possible_mates(node)) for node in diagnosis.suspects)
        if trusts_fastest or not diagnosis.between or unplaced <= max(FEW_RACKS, FAST_SHARE * len(best)):
            return diagnosis
        slow_times = [link.seconds or 0 for link in diagnosis.between]
    # Pairs are slow with no pattern, or the racks were not found, so all are held to the slower time.
    slower = _thresholds([time for time in all_times if time > bar], statistics.median_low(slow_times))
    return Diagnosis(links, layout, *slower, quickest=typical)


def _thresholds(times: list[float], start: float) -> tuple[float, float, float]:
    """Widen from `start` to the cluster of times around it. Return its median, the bar and the proof."""
    log_times, typical, to_bar = np.log(times), np.log(start), np.log(SLOW_GROUP_RATIO)
    for _ in range(WIDENING_STEPS):
        # Times far to either side are of faults or of other paths, and are no noise.
        fast = log_times[abs(log_times - typical) <= to_bar]
        typical = np.quantile(fast, 0.5, method="lower")
        deviation = MAD_TO_SIGMA * np.median(abs(fast - typical))
        to_bar = np.clip(OUTLIER_MADS * deviation, np.log(SLOW_GROUP_RATIO), GLARING_GAP)
    by_chance = np.inf if len(fast) < 2 else -stdtrit(len(fast) - 1, PROOF_CHANCE) * fast.std(ddof=1)
    to_proof = max(to_bar + np.log(PROOF_MARGIN), min(by_chance, np.log(GLARING_RATIO)))
    return math.exp(typical), math.exp(typical + to_bar), math.exp(typical + to_proof)

"""Tells slow nodes from slow links, given the times of pairs of nodes.

A pair is as slow as the worst of its two nodes and the link between them. docs/network.md gives the rules.
"""

import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from scipy.special import stdtrit

from fleetmark.orchestrator.analysis.record.counting import SLOW_GROUP_RATIO
from fleetmark.orchestrator.analysis.statistics.arrays import MAD_TO_SIGMA, Values
from fleetmark.orchestrator.analysis.statistics.thresholds import OUTLIER_MADS
from fleetmark.orchestrator.model.flags import Effect, Flag, with_effect
from fleetmark.orchestrator.model.measurement import Measurement
from fleetmark.orchestrator.model.status import GOOD_STATUSES, AttemptReason, Status

# A time is proof only this far over the bar, so that a node right at the bar fails nothing.
PROOF_MARGIN = 1.05
# It must also be this unlikely for a healthy pair, by a t test on the fast pairs.
PROOF_CHANCE = 0.005
# This ratio of times is proof, however few or scattered the fast pairs are.
GLARING_RATIO = 1.75
# Good partners that a node must be slow with to fail. With one, it could be the link.
MIN_PARTNERS = 2
# The same, in a pool that has so many: a few slow links at one node should not fail it.
WANTED_PARTNERS = 4
# Each fast pair speaks for the node, and takes this many more slow ones to outweigh.
SLOW_PAIRS_PER_FAST = 3
# So many slow pairs of good nodes, and such a share of their pairs, are racks and not faults.
MIN_UNEVEN_LINKS = 3
MIN_UNEVEN_SHARE = 0.12
# Each step takes in the times near the last estimate of a healthy pair's. A fixed number bounds the search.
WIDENING_STEPS = 6
# Pairs between racks share uplinks, so their times vary with how many run at once. This allows for that.
UPLINK_RATIO = 1.5

Pair = tuple[str, str]  # of two `node_name`s, the lesser first
Racks = Mapping[str, str | None]  # each node's rack, as labelled


def node_name(device_ids: Iterable[str]) -> str:
    """Name a node by its least device id, which stays the same in any order of ranks and on any Ray."""
    return min(device_ids)


def pair_of(a: str, b: str) -> Pair:
    """Put two nodes in the order of a `Pair`."""
    return min(a, b), max(a, b)


@dataclass(frozen=True, kw_only=True)
class Link:
    """The result of one pair of nodes."""

    pair: Pair
    seconds: float | None = None  # None unless every rank has a clean figure
    uncertainty: float = 0.0  # of that time, as a share of it
    fault: str | None = None  # a status that is no one rank's doing
    blamed: frozenset[str] = frozenset()  # the nodes with a rank that failed on its own
    is_retest: bool = False

    @classmethod
    def of(cls, ranks: Sequence[Measurement]) -> "Link":
        """Sum up one attempt of a pair. `ranks` are in order of rank, so the first half are of one node."""
        sides = ranks[: len(ranks) // 2], ranks[len(ranks) // 2 :]
        first, second = (node_name(rank.device_id for rank in side) for side in sides)
        shared_faults = [rank.status for rank in ranks if Flag.GROUP_FAULT in rank.warnings]
        displacing = set(with_effect(Effect.DISPLACED))
        is_clean = all(rank.is_ok and displacing.isdisjoint(rank.warnings) for rank in ranks)
        blamed = [
            node
            for node, side in zip((first, second), sides, strict=True)
            if any(rank.status not in (*GOOD_STATUSES, Status.ABORTED) for rank in side)
        ]
        fault = next(iter(shared_faults), None)
        return cls(
            pair=(first, second),
            seconds=ranks[0].value if is_clean else None,
            uncertainty=ranks[0].uncertainty or 0.0,
            fault=Status.WRONG_RESULT if Status.WRONG_RESULT in shared_faults else fault,
            blamed=frozenset(() if shared_faults else blamed),
            is_retest=any(rank.attempt_reason == AttemptReason.RETEST for rank in ranks),
        )

    def other(self, node: str) -> str:
        """Return the node at the other end."""
        first, second = self.pair
        return second if node == first else first


@dataclass
class Diagnosis:
    """Which nodes are good, slow or still in doubt, and which links are slow. Times are in seconds."""

    by_node: dict[str, list[Link]]
    typical: float | None = None  # the time of a healthy pair
    bar: float = np.inf  # a pair over it is slow
    proof: float = np.inf  # a pair over it can fail a node or a link
    quickest: float | None = None  # the time within a rack, where the network is uneven
    good: set[str] = field(default_factory=set)
    slow_nodes: dict[str, list[Link]] = field(default_factory=dict)  # each with its slow links to good nodes
    suspects: dict[str, list[Link]] = field(default_factory=dict)  # the same, for those not yet confirmed
    slow_links: list[Link] = field(default_factory=list)  # between good nodes
    partners: Counter[str] = field(default_factory=Counter)  # how many judged each node that is not good
    racks: Racks = field(default_factory=dict)  # given only where the network is slower between them
    excused: set[Pair] = field(default_factory=set)  # slow only as pairs between racks may be
    doubtful: set[Pair] = field(default_factory=set)  # between racks, with no healthy pair to compare with

    def is_slow(self, link: Link) -> bool:
        """Say whether a pair failed, or is over the bar even at the best end of its interval."""
        is_over = (link.seconds or 0) / (1 + link.uncertainty) > self.bar
        return bool(link.fault) or (is_over and link.pair not in self.excused)

    def is_fast(self, link: Link) -> bool:
        """Say whether a pair has a clean time within the bar."""
        return link.seconds is not None and link.seconds <= self.bar

    def usual(self, node: str, without: Link | None = None) -> float:
        """Return a good node's median time with good partners."""
        links = [link for link in self.by_node[node] if link is not without and link.other(node) in self.good]
        times = [link.seconds for link in links if link.seconds and link.pair not in self.excused]
        return statistics.median_low(times or [self.bar])

    def is_proven(self, link: Link) -> bool:
        """Say whether a slow link is confirmed. It must stand out at both ends, or one may be the cause."""
        slower_end = max(self.usual(node, link) for node in link.pair)
        return link.is_retest and (link.seconds or np.inf) > max(self.proof, SLOW_GROUP_RATIO * slower_end)


def diagnose(links: Iterable[Link], racks: Racks | None = None) -> Diagnosis:
    """Estimate a healthy pair's time, and judge each node and link by it."""
    links = list(links)
    by_node: dict[str, list[Link]] = defaultdict(list)
    for link in links:
        for node in link.pair:
            by_node[node].append(link)
    log_times = np.log([link.seconds for link in links if link.seconds])
    if not len(log_times):
        return _classify(Diagnosis(by_node), links)

    if racks and (by_racks := _with_labelled_racks(by_node, links, racks)):
        return _classify(by_racks, links)
    diagnosis = _classify(_set_thresholds(by_node, log_times, _start(links)), links)

    slow_times = [link.seconds for link in diagnosis.slow_links if link.seconds]
    good_pairs = sum(diagnosis.good.issuperset(link.pair) for link in links)
    if len(slow_times) < max(MIN_UNEVEN_LINKS, MIN_UNEVEN_SHARE * good_pairs):
        return diagnosis
    # The network has racks, so all are held to the time between racks.
    slow_logs = log_times[log_times > np.log(diagnosis.bar)]
    between_racks = _set_thresholds(by_node, slow_logs, statistics.median(slow_times))
    between_racks.quickest = diagnosis.typical
    return _classify(between_racks, links)


def _start(links: list[Link]) -> float:
    """Guess a healthy pair's time. The median won't do: one slow node of four is in half the pairs."""
    times: dict[str, list[float]] = defaultdict(list)
    for link in links:
        for node in link.pair:
            times[node] += [link.seconds] if link.seconds else []
    return lower_quartile([lower_quartile(own) for own in times.values() if own])


def _with_labelled_racks(by_node: dict[str, list[Link]], links: list[Link], racks: Racks) -> Diagnosis | None:
    """Set the thresholds by the pairs within racks, and excuse those between racks that uplinks explain."""
    timed = {link: link.seconds for link in links if link.seconds}
    between = {link: seconds for link, seconds in timed.items() if len(set(map(racks.get, link.pair))) > 1}
    within = [link for link in timed if link not in between]
    if not within or not between:
        return None
    diagnosis = _set_thresholds(by_node, np.log([timed[link] for link in within]), _start(within))
    fast_in_rack = {node for link in within if diagnosis.is_fast(link) for node in link.pair}
    sound = [seconds for link, seconds in between.items() if fast_in_rack.issuperset(link.pair)]
    if not sound:
        diagnosis.doubtful = {link.pair for link in between}
        return diagnosis
    # Re-tests have the uplinks to themselves, so the slower half shows the network under load.
    loaded = float(np.quantile(sound, 0.75))
    bar = diagnosis.bar
    if loaded > bar:
        diagnosis.racks, bar = racks, UPLINK_RATIO * loaded
    diagnosis.excused = {
        link.pair
        for link, seconds in between.items()
        if seconds > diagnosis.bar and (seconds <= bar or fast_in_rack.issuperset(link.pair))
    }
    return diagnosis


def lower_quartile(values: list[float]) -> float:
    """Return the value that a quarter of them reach or better."""
    return sorted(values)[(len(values) - 1) // 4]


def _set_thresholds(by_node: dict[str, list[Link]], log_times: Values, start: float) -> Diagnosis:
    """Widen from the time `start` to the cluster of times around it, and take that cluster as healthy."""
    typical = np.log(start)
    to_bar = np.log(SLOW_GROUP_RATIO)
    for _ in range(WIDENING_STEPS):
        fast = log_times[log_times <= typical + to_bar]
        typical = np.median(fast)
        # From the fast side alone, where no fault can widen it.
        deviation = MAD_TO_SIGMA * np.median(typical - log_times[log_times <= typical])
        to_bar = max(np.log(SLOW_GROUP_RATIO), OUTLIER_MADS * deviation)
    by_chance = np.inf if len(fast) < 2 else -stdtrit(len(fast) - 1, PROOF_CHANCE) * fast.std(ddof=1)
    to_proof = max(to_bar + np.log(PROOF_MARGIN), min(by_chance, np.log(GLARING_RATIO)))
    return Diagnosis(by_node, math.exp(typical), math.exp(typical + to_bar), math.exp(typical + to_proof))


def _classify(diagnosis: Diagnosis, links: list[Link]) -> Diagnosis:
    """Fill in the good nodes, the slow ones, the suspects and the slow links."""
    by_node = diagnosis.by_node
    fast_pairs = {node: sum(map(diagnosis.is_fast, by_node[node])) for node in by_node}
    slow_pairs = {node: list(filter(diagnosis.is_slow, by_node[node])) for node in by_node}
    # One fast pair shows that a node can be fast. A slow one counts against it if the partner can be too.
    for node in by_node:
        slow_with_fast_partner = sum(fast_pairs[link.other(node)] > 0 for link in slow_pairs[node])
        # A node that is alone in its rack can do no better.
        is_excused = not slow_pairs[node] and any(link.pair in diagnosis.excused for link in by_node[node])
        if is_excused or fast_pairs[node] >= max(1, slow_with_fast_partner):
            diagnosis.good.add(node)
    good = diagnosis.good

    for node in sorted(by_node.keys() - good):
        against = [link for link in slow_pairs[node] if link.other(node) in good]
        available = len(good) - 1
        if racks := diagnosis.racks:  # uplinks can hide a slow node from all but its own rack
            available = sum(racks.get(partner) == racks.get(node) for partner in good)
        needed = max(MIN_PARTNERS + SLOW_PAIRS_PER_FAST * fast_pairs[node], min(WANTED_PARTNERS, available))
        is_confirmed = (
            len(against) >= needed
            and any(link.is_retest for link in against)
            and any(link.pair not in diagnosis.doubtful for link in against)
            # Nodes that are fast among themselves share a rack, and are not slow.
            and all(link.other(node) in good for link in by_node[node] if diagnosis.is_fast(link))
            and statistics.median(link.seconds or np.inf for link in against) > diagnosis.proof
        )
        if is_confirmed:
            diagnosis.slow_nodes[node] = against
        else:
            diagnosis.suspects[node] = against
        diagnosis.partners[node] = len(against) + fast_pairs[node]
    diagnosis.slow_links = [link for link in links if diagnosis.is_slow(link) and good.issuperset(link.pair)]
    return diagnosis

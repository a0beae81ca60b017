"""Tells slow nodes from slow links, given the times of pairs. A pair is as slow as the worst of the three."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np

from fleetmark.orchestrator.analysis.outliers import MAD_TO_SIGMA, MADS
from fleetmark.orchestrator.records import GOOD_STATUSES, GROUP_FAULT, Row

SLOWER = 0.15  # healthy pairs differ more than healthy devices do, with the routes between them
LEAST_PARTNERS = 2  # with one, it could be the link
Pair = tuple[str, str]  # a node goes by its first device's id, and the lesser comes first


@dataclass(frozen=True, kw_only=True)
class Link:
    """What counts of the attempts of one pair of nodes."""

    pair: Pair
    seconds: float | None = None
    uncertainty: float = 0.0
    fault: str | None = None  # a status that is no one rank's doing
    blamed: frozenset[str] = frozenset()  # the nodes with a rank that failed on its own
    is_retest: bool = False

    @classmethod
    def of(cls, ranks: Sequence[Row]) -> "Link":
        """From the rows in order of rank, of which the first half are of one node."""
        sides = ranks[: len(ranks) // 2], ranks[len(ranks) // 2 :]
        first, second = (side[0]["device_id"] for side in sides)
        shared = [row["status"] for row in ranks if GROUP_FAULT in row["warnings"]]
        is_clean = all(row["status"] == "ok" and "contended" not in row["warnings"] for row in ranks)
        return cls(
            pair=(first, second),
            seconds=ranks[0]["value"] if is_clean else None,
            uncertainty=ranks[0].get("uncertainty") or 0.0,
            fault=next(iter(shared), None),
            blamed=frozenset(
                side[0]["device_id"]
                for side in sides
                if not shared and any(row["status"] not in (*GOOD_STATUSES, "aborted") for row in side)
            ),
            is_retest=any(row["attempt_reason"] == "retest" for row in ranks),
        )

    def other(self, node: str) -> str:
        return self.pair[self.pair[0] == node]


@dataclass
class Diagnosis:
    typical: float | None = None  # seconds, of a healthy pair
    bar: float = np.inf
    good: set[str] = field(default_factory=set)
    # Each with its slow links to good nodes.
    slow_nodes: dict[str, list[Link]] = field(default_factory=dict)
    suspects: dict[str, list[Link]] = field(default_factory=dict)  # neither cleared nor confirmed
    slow_links: list[Link] = field(default_factory=list)  # between good nodes
    partners: Counter[str] = field(default_factory=Counter)  # good ones that told something

    def is_slow(self, link: Link) -> bool:
        return bool(link.fault) or (link.seconds or 0) / (1 + link.uncertainty) > self.bar

    def is_fast(self, link: Link) -> bool:
        return link.seconds is not None and link.seconds <= self.bar


def diagnose(links: Iterable[Link]) -> Diagnosis:
    links = list(links)
    by_node: dict[str, list[Link]] = defaultdict(list)
    for link in links:
        for node in link.pair:
            by_node[node].append(link)
    found = Diagnosis(*_level(links, by_node.values()))
    fast = {node: sum(map(found.is_fast, own)) for node, own in by_node.items()}
    slow = {node: list(filter(found.is_slow, own)) for node, own in by_node.items()}
    # One fast pair shows that a node can be fast. A slow one counts against it if the partner can be too.
    found.good = {
        node
        for node in by_node
        if fast[node] >= max(1, sum(bool(fast[link.other(node)]) for link in slow[node]))
    }
    for node in by_node.keys() - found.good:
        against = [link for link in slow[node] if link.other(node) in found.good]
        is_sure = len(against) >= max(LEAST_PARTNERS, fast[node] + 1) and any(
            link.is_retest for link in against
        )
        (found.slow_nodes if is_sure else found.suspects)[node] = against
        found.partners[node] = len(against) + fast[node]
    found.slow_links = [link for link in links if found.is_slow(link) and found.good.issuperset(link.pair)]
    return found


def _level(links: list[Link], by_node: Iterable[list[Link]]) -> tuple[float | None, float]:
    """A healthy pair's time, and the bar. The median won't do: one slow node of four is in half the pairs."""
    times = np.log([link.seconds for link in links if link.seconds])
    if not len(times):
        return None, np.inf
    each = (sorted(link.seconds for link in own if link.seconds) for own in by_node)
    quick = sorted(own[(len(own) - 1) // 4] for own in each if own)
    reach = least = np.log1p(SLOWER)
    typical = np.log(quick[(len(quick) - 1) // 2])
    for _ in range(4):
        typical = np.median(times[times <= typical + reach])
        # From the fast side alone, where no fault can widen it.
        reach = max(least, MADS * MAD_TO_SIGMA * np.median(typical - times[times <= typical]))
    return float(np.exp(typical)), float(np.exp(typical + reach))

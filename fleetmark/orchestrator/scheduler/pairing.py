"""Chooses which nodes are paired in each round. No node is in two pairs of one round."""

import random
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import combinations, pairwise, zip_longest

from fleetmark.orchestrator.analysis.network.diagnosis import FEW_RACKS, Diagnosis, diagnose
from fleetmark.orchestrator.analysis.network.links import Link, Pair, pair_of
from fleetmark.orchestrator.analysis.network.racks import Layout
from fleetmark.orchestrator.analysis.statistics.thresholds import MIN_PARTNERS

FIRST_ROUNDS = 3  # with a few slow nodes in a pool, three partners almost always include a good one
MAX_FOLLOW_UPS = 32  # rounds. A node whose rack is not found by then only gets a warning
NEIGHBOUR_ROUNDS = 4  # of those, which find the racks if host names follow them
MAX_SEARCHED_NODES = 128  # in a larger pool, other racks are only sought if they are large too
MIN_FAST_SHARE = 0.08  # of the pairs, which shows that they are
MAX_RETESTS = 3  # of a node with good partners, beyond the search for its rack. These confirm a slow one
MAX_FAILURES = 3  # of a node that has never worked, since each failure may cost a whole timeout


def rounds(layout: Layout, links: Mapping[Pair, Link], exhaustive: bool) -> Iterator[tuple[list[Pair], bool]]:
    """Yield each round's pairs, and whether they are re-tests. The caller adds each result to `links`."""
    for planned in _round_robin(_seats(layout), len(layout.nodes) if exhaustive else FIRST_ROUNDS):
        given_up = nodes_that_never_work(links)
        if pairs := [pair for pair in planned if pair not in links and given_up.isdisjoint(pair)]:
            yield pairs, False
    tries: Counter[Pair] = Counter()  # a pair whose devices are busy may leave no link
    for number in range(MAX_FOLLOW_UPS):
        diagnosis = diagnose(links.values(), layout, trusts_fastest=True)
        are_few_fast = sum(map(diagnosis.is_fast, links.values())) < MIN_FAST_SHARE * len(links)
        if number >= NEIGHBOUR_ROUNDS and len(layout.nodes) > MAX_SEARCHED_NODES and are_few_fast:
            diagnosis = diagnose(links.values(), layout)
        if not (pairs := _follow_ups(diagnosis, links, tries)):
            return
        tries.update(pairs)
        yield pairs, True


def tournament(nodes: Sequence[str], max_rounds: int) -> Iterator[list[Pair]]:
    """Yield the rounds of a round robin, in which no two nodes meet twice."""
    # Seeded, so that a resume gets the same rounds.
    return _round_robin(random.Random(0).sample(sorted(nodes), len(nodes)), max_rounds)


def _seats(layout: Layout) -> list[str | None]:
    """Seat the nodes so that neighbours meet first, and then nodes drawn at random.

    Neighbours mostly share a rack, where no uplink can hide a slow node. The other rounds cross the uplinks.
    """
    pairs = _disjoint(pair for pair in pairwise(layout.nodes) if not layout.are_apart(*pair))
    rest = sorted(set(layout.nodes).difference(*pairs))
    facing: list[tuple[str, str | None]] = [*pairs, *zip_longest(rest[::2], rest[1::2])]
    random.Random(0).shuffle(facing)
    return [*(a for a, _ in facing), *(b for _, b in reversed(facing))]


def _round_robin(seats: Sequence[str | None], max_rounds: int) -> Iterator[list[Pair]]:
    ring = [*seats, None] if len(seats) % 2 else [*seats]  # the partner of None sits the round out
    for _ in range(min(max_rounds, len(ring) - 1)):
        facing = zip(ring[: len(ring) // 2], reversed(ring), strict=False)
        yield [pair_of(a, b) for a, b in facing if a is not None and b is not None]
        ring.insert(1, ring.pop())


def _follow_ups(diagnosis: Diagnosis, links: Mapping[Pair, Link], tries: Counter[Pair]) -> list[Pair]:
    """Choose the pairs that best settle which nodes share a rack, and which nodes and links are slow."""
    layout = diagnosis.layout
    done = {pair for pair, link in links.items() if link.is_retest} | tries.keys()
    retests = Counter(node for pair in done if diagnosis.good.intersection(pair) for node in pair)
    given_up = nodes_that_never_work(links, by_own_fault=True)
    # Where good partners are few, the nodes with the fewest re-tests choose first.
    doubtful = sorted(set(layout.nodes) - diagnosis.good - diagnosis.slow_nodes.keys() - given_up)
    doubtful.sort(key=retests.__getitem__)
    searches = [(node, other) for node in doubtful for other in diagnosis.possible_mates(node)]
    good, rack_of = (node for node in layout.nodes if node in diagnosis.good), diagnosis.rack_of
    searches += [(a, b) for a, b in pairwise(good) if diagnosis.may_be_one(rack_of[a], rack_of[b])]
    searches.sort(key=lambda pair: layout.distance(*pair))
    usable = set(layout.nodes) - given_up
    wanted = (
        *searches,
        *(
            (node, partner)
            for node in doubtful
            if retests[node] < MAX_RETESTS or diagnosis.lacks_near_partner(node)
            for partner in _partners(node, diagnosis, links)
        ),
        *_between_unmet_racks(diagnosis),
    )

    def open_among(pairs: Iterable[Pair]) -> list[Pair]:
        return _disjoint(pair for pair in pairs if usable.issuperset(pair) and pair_of(*pair) not in done)

    # Slow links come last and one at a time, so that no other pair loads their switches.
    failed = (link.pair for link in diagnosis.slow_links if link.fault)
    slowest_first = sorted(diagnosis.slow_links, key=lambda link: -(link.seconds or 0))
    return open_among(wanted) or open_among(failed) or open_among(link.pair for link in slowest_first)[:1]


def _partners(node: str, diagnosis: Diagnosis, links: Mapping[Pair, Link]) -> list[str]:
    """List the partners that can confirm or clear a node: those of its likeliest rack, and then new ones."""
    best = diagnosis.best_partner(node)
    rack = diagnosis.rack_of.get(best or "", ())
    good = sorted(diagnosis.good)
    random.Random(f"{node} {len(links)}").shuffle(good)
    good.sort(key=lambda partner: (partner not in rack, pair_of(node, partner) in links))
    if len(diagnosis.near(node)) > MIN_PARTNERS:  # repeats there would leave it short of partners
        good.sort(key=lambda partner: pair_of(node, partner) in links)
    # Two suspects that are best with each other may have had one unlucky attempt.
    return [best, *good] if best and not rack and diagnosis.is_paired_off(node) else good


def _between_unmet_racks(diagnosis: Diagnosis) -> Iterator[Pair]:
    """Yield pairs that would show whether two racks are one."""
    racks = list(enumerate(diagnosis.racks))
    # Many racks take many rounds, which only pay if a suspect would have to meet every piece of each.
    is_worth_it = len(racks) <= FEW_RACKS or (diagnosis.suspects and not diagnosis.names_follow_racks)
    for (i, first), (j, second) in combinations(racks, 2) if is_worth_it else ():
        if diagnosis.may_be_one(first, second):  # each has other nodes for other racks, in the same round
            yield first.nodes[j % len(first.nodes)], second.nodes[i % len(second.nodes)]


def _disjoint(pairs: Iterable[Pair]) -> list[Pair]:
    """Take each pair whose nodes are still free."""
    taken: set[str] = set()
    chosen = []
    for pair in pairs:
        if taken.isdisjoint(pair):
            taken.update(pair)
            chosen.append(pair_of(*pair))
    return chosen


def nodes_that_never_work(links: Mapping[Pair, Link], by_own_fault: bool = False) -> set[str]:
    """Find the nodes with several failures and no time.

    A failure counts against a node if one of its ranks caused it or, unless `by_own_fault`, if the
    partner works with other nodes.
    """
    working = {node for link in links.values() if link.seconds for node in link.pair}
    failures: Counter[str] = Counter()
    for link in links.values():
        for node in set(link.pair) - working:
            partner_works = bool(link.fault) and link.other(node) in working
            if node in link.blamed or (partner_works and not by_own_fault):
                failures[node] += 1
    return {node for node, count in failures.items() if count >= MAX_FAILURES}

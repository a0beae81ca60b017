"""Simulated racks without labels, for the real choice of pairs and their diagnosis. Nothing is measured."""

import random
from collections import Counter

from fleetmark.orchestrator.analysis.network.diagnosis import diagnose
from fleetmark.orchestrator.analysis.network.links import Link
from fleetmark.orchestrator.analysis.network.racks import Layout
from fleetmark.orchestrator.scheduler import pairing

# How an uplink slows a pair.
UPLINKS = {
    "even": "all are as slow",
    "varied": "each pair has its own route",
    "unequal": "each rack has its own",
    "shared": "by the pairs that cross it at once",
    "added": "on top of a slow node's own loss",
}


class RackedFleet:
    """2 to 12 racks of 2 to 24 nodes, with uplinks 1 to 4 times slower, and up to three slow nodes."""

    def __init__(self, seed, uplinks="even", is_scattered=False):
        self._draw = draw = random.Random(seed)
        sizes = [draw.choice([2, 2, 3, 4, 4, 8, 16, 24]) for _ in range(draw.randint(2, 6))]
        self._sizes = sizes if seed % 3 else [draw.choice([2, 3, 4, 8])] * draw.randint(2, 12)
        racks = [rack for rack, size in enumerate(self._sizes) for _ in range(size)]
        if is_scattered:  # host names then say nothing of the racks
            draw.shuffle(racks)
        self._seed, self._kind, common = seed, uplinks, draw.uniform(1, 4)
        self._uplinks = [draw.uniform(1, 4) if uplinks == "unequal" else common for _ in self._sizes]
        self.racks = {f"{draw.getrandbits(48):x}": rack for rack in racks}
        slow = draw.sample(list(self.racks), min(draw.choice([0, 1, 1, 2, 3]), len(racks) // 4))
        self.slow = {node: draw.uniform(1.4, 4) for node in slow}
        self.rounds = 0

    def set_racks(self, racks, uplink):
        """Give each node's rack, in order of host name."""
        self.racks = {f"{self._draw.getrandbits(48):x}": rack for rack in racks}
        self._sizes, self._uplinks = Counter(racks), dict.fromkeys(racks, uplink)

    def diagnosis(self, exhaustive=False):
        layout, links = Layout({node: f"host{number}" for number, node in enumerate(self.racks)}), {}
        for pairs, is_retest in pairing.rounds(layout, links, exhaustive):
            self.rounds += 1
            ends = ({self.racks[node] for node in pair} for pair in pairs)
            load = Counter(rack for both in ends if len(both) > 1 for rack in both)
            for pair in pairs:
                seconds = self._seconds(pair, load) * self._draw.lognormvariate(0, 0.02)
                links[pair] = Link(pair=pair, seconds=seconds, is_retest=is_retest)
        return diagnose(links.values(), layout)

    def _seconds(self, pair, load):
        racks, own = {self.racks[node] for node in pair}, max(self.slow.get(node, 1) for node in pair)
        if len(racks) == 1:
            return own
        path = max(self._uplinks[rack] for rack in racks)
        if self._kind == "varied":
            path = random.Random(f"{self._seed} {pair}").uniform((1 + path) / 2, path)
        elif self._kind == "shared":
            path *= max(load[rack] / self._sizes[rack] for rack in racks)
        return own * path if self._kind == "added" else max(own, path)

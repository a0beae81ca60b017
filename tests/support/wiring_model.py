"""Simulated links within nodes, and uplinks between racks, for the real scheduler. Nothing is measured."""

import asyncio
import random
from collections import defaultdict
from dataclasses import replace
from datetime import datetime, timezone

from fleetmark.orchestrator.model.measurement import Attempt, Heartbeat, failure
from fleetmark.orchestrator.scheduler import events
from tests.support import runs
from tests.support.network_model import Network
from tests.support.scheduling import gpu, schedule, timed

H100, V100, L40S = "NVIDIA H100 80GB HBM3", "Tesla V100-SXM2-16GB", "NVIDIA L40S"
# A healthy pair's time, by the two GPUs' positions.
WIRINGS = {
    H100: lambda a, b: 1,
    V100: lambda a, b: {1: 2, 2: 2, 3: 1, 4: 1}.get(a ^ b, 5),  # two NVLinks, one, or none
    L40S: lambda a, b: 1 if a // 2 == b // 2 else 1.3 if a // 4 == b // 4 else 2,  # a switch, a socket
}


class Servers:
    """`fault(node, a, b)` gives the factor on a pair's time, or a status."""

    def __init__(self, model, nodes=1, size=8, fault=lambda *_: 1, seed=0, run_id="run", transport="P2P"):
        self.devices = [
            gpu(f"GPU-{node}-{n}", node, model, run_id, pci_address=f"0000:{n:02}")
            for node in range(nodes)
            for n in range(size)
        ]
        self.wiring, self._fault, self._transport = WIRINGS[model], fault, transport
        self._random, self._met, self._noise = random.Random(seed), defaultdict(set), {}
        self._working, self.attempts, self.stop_after = set(), 0, None

    async def reserve(self, device_ids):
        return {}

    async def prepare(self, device_id, case):
        assert device_id not in self._working, "a GPU is in two pairs at once"
        self._working.add(device_id)
        return device_id, self._random.random()

    async def run(self, device_id, case):
        meeting = case.rank_info.rendezvous
        _, node, position = device_id.split("-")
        self._met[meeting].add(int(position))
        await asyncio.sleep(0)
        self._working.remove(device_id)
        self.attempts += case.rank_info.rank
        factor = self._fault(int(node), *sorted(self._met[meeting]))
        if isinstance(factor, str):
            return Attempt([failure(factor, "RuntimeError: NCCL error")], heartbeat=Heartbeat(1))
        noise = self._noise.setdefault(meeting, self._random.lognormvariate(0, 0.02))
        seconds = factor * noise * self.wiring(*self._met[meeting])
        columns = {"nccl_transport": self._transport, "started_at": datetime.now(timezone.utc)}
        return Attempt([timed(seconds, metrics={"busbw": 300 / seconds}, **columns)])

    async def abort(self, device_id):
        """Every rank has ended by itself."""

    def release(self, device_id):
        """Nothing was reserved."""

    def sweep(self, folder, resume=False):
        def listen(event):
            if isinstance(event, events.Measured) and self.stop_after and self.attempts > self.stop_after:
                raise asyncio.CancelledError

        return schedule(
            folder, self.devices, [runs.case("send_recv", group="gpu_pairs")], self, resume, listen
        )


def racked(sizes, uplink=2.0, slow=(), seed=0, labelled=True, run_id="run"):
    """Racks of these sizes. A pair between two is up to `uplink` times slower."""
    racks = [rack for rack, size in enumerate(sizes) for _ in range(size)]
    draw = random.Random(seed).uniform
    apart = {
        frozenset((a, b)): draw((1 + uplink) / 2, uplink)
        for a in range(len(racks))
        for b in range(a)
        if racks[a] != racks[b]
    }
    network = Network(len(racks), slow=apart | dict(slow), seed=seed, run_id=run_id)
    if labelled:
        network.devices = [
            replace(device, rack=f"r{rack}") for device, rack in zip(network.devices, racks, strict=True)
        ]
    return network

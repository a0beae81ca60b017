"""Simulated devices on a simulated network, for the real scheduler and store. No figure here is measured."""

import asyncio
import random
from collections import defaultdict
from dataclasses import replace
from datetime import datetime, timezone

from fleetmark.orchestrator.model.case import Limits
from fleetmark.orchestrator.model.measurement import Attempt, Heartbeat, failure
from fleetmark.orchestrator.scheduler import events
from fleetmark.orchestrator.scheduler.backend import ActorLost
from tests.support import runs
from tests.support.fleets import checked
from tests.support.scheduling import gpu, schedule, timed


class Network:
    """`slow` gives the factor on the time of a node, or of a frozenset of two. Nodes are numbers."""

    def __init__(self, nodes, per_node=1, slow=(), noise=0.02, seed=0, run_id="run"):
        self.devices = [
            gpu(f"GPU-{node:04}-{n}", node, run_id=run_id) for node in range(nodes) for n in range(per_node)
        ]
        self.slow, self._noise, self._random = dict(slow), noise, random.Random(seed)
        self.absent, self.busy, self.cut_off, self.dying = set(), set(), set(), set()
        self.corrupting, self.broken_links, self.unsupported = set(), set(), False
        self.groups, self.stop_after, self.flags = [], None, {}
        self._met, self._times, self._working = defaultdict(set), {}, set()

    async def reserve(self, device_ids):
        return {name: failure("unavailable", "Taken.") for name in device_ids if _node(name) in self.absent}

    async def prepare(self, device_id, case):
        assert device_id not in self._working, "a device is in two groups at once"
        self._working.add(device_id)
        return None if _node(device_id) in self.busy else (device_id, self._random.random())

    async def run(self, device_id, case):
        attempt = await self._outcome(device_id, case)
        return replace(
            attempt, measurements=[replace(attempt.measurements[0], started_at=datetime.now(timezone.utc))]
        )

    async def _outcome(self, device_id, case):
        meeting = case.rank_info.rendezvous
        self._met[meeting].add(_node(device_id))
        await asyncio.sleep(0)
        self._working.remove(device_id)
        if meeting is None:
            return Attempt([failure("busy" if _node(device_id) in self.busy else "aborted", "Not now.")])
        nodes = frozenset(self._met[meeting])
        if _node(device_id) in self.dying:
            self.absent.add(_node(device_id))
            raise ActorLost("The node went away.")
        if nodes & (self.cut_off | self.dying) or nodes in self.broken_links:
            return Attempt(
                [failure("error", "RuntimeError: [gloo] Connection reset")], heartbeat=Heartbeat(1)
            )
        if self.unsupported:
            return Attempt([failure("unsupported", "No.")])
        if nodes & self.corrupting:  # what it sends arrives wrong
            is_receiver = _node(device_id) not in self.corrupting and device_id.endswith("-0")
            return Attempt(
                [failure("wrong_result" if is_receiver else "aborted", "A piece.")], heartbeat=Heartbeat(1)
            )
        if meeting not in self._times:
            factor = max(self.slow.get(what, 1) for what in (*nodes, nodes))
            self._times[meeting] = factor * self._random.lognormvariate(0, self._noise)
            self.groups.append(nodes)
        seconds = self._times[meeting]
        return Attempt([timed(seconds, metrics={"busbw": 100 / seconds}).with_flags(self.flags)])

    async def abort(self, device_id):
        """Every rank has ended by itself."""

    def release(self, device_id):
        """Nothing was reserved."""

    def sweep(self, folder, group="pairs", pairing="adaptive", resume=False, **fields):
        cases = [runs.case("all_reduce", group=group, limits=Limits(pairing=pairing), **fields)]

        def listen(event):
            if isinstance(event, events.Measured) and self.stop_after and len(self.groups) >= self.stop_after:
                raise asyncio.CancelledError

        return schedule(folder, self.devices, cases, self, resume, listen)

    def set_pci_addresses(self, addresses):
        pairs = zip(self.devices, addresses, strict=True)
        self.devices = [replace(device, pci_address=address) for device, address in pairs]


def verdicts(run):
    """The hosts that do not pass."""
    return {row["host"]: row["verdict"] for row in checked(run).rows if row["verdict"] != "pass"}


def _node(device_id):
    return int(device_id.split("-")[1])

"""Answers the real scheduler from a simulated fleet's truth, and notes which faults each attempt showed."""

import asyncio
import math
from collections import Counter, defaultdict
from dataclasses import replace
from datetime import timedelta

from fleetmark.orchestrator.model.health import HealthReading
from fleetmark.orchestrator.model.measurement import Attempt, Heartbeat, Measurement, failure
from fleetmark.orchestrator.model.samples import summarize
from fleetmark.orchestrator.model.status import Status
from fleetmark.orchestrator.node.hardware.nvidia import fault_flags
from tests.support import nights
from tests.support.showcase import speeds
from tests.support.simulator.world import (
    COMPUTE,
    CORRUPTING,
    HOT,
    LOST,
    TRAINING,
    XID,
    traits,
    transfer_slowdown,
)

ATTEMPT = timedelta(seconds=10)
SAMPLES = 6  # the fewest that give an uncertainty
SAMPLE_NOISE = 0.002
ATTEMPT_NOISE = 0.003  # the scale of Student's t with 3 degrees of freedom
SIGNALS = ("xid", "uncorrected_ecc", "pcie_width")
LOST_MESSAGE = "The GPU has fallen off the bus."
WRONG_MESSAGE = "The output is 0.31 off the reference; the tolerance is 0.01."
LOST_PEER = "RuntimeError: NCCL error: remote process exited"
TOKENS = 8192  # of a rank in a step of training
# The time of a step's transfers within a node, and between nodes, as a share of its compute time.
NODE_TRANSFER_SHARE, NETWORK_TRANSFER_SHARE = 0.1, 0.3
OVERLAP = 0.5  # the share of the shorter of compute and transfers that the longer hides


class Actors:
    """The actors of one run, which begins at `world.now`."""

    def __init__(self, world):
        self._world, self._began = world, world.now
        self._places = {card.device_id: (host, card) for host in world.hosts.values() for card in host.cards}
        self._running = defaultdict(set)  # the slots, by host
        self._calls = Counter()
        self._meetings = defaultdict(lambda: ([], asyncio.Event()))  # the ranks that have come, by address
        self.struck = {}  # the faults of each attempt, by its device id and start

    @property
    def ended_at(self):
        return self._began + ATTEMPT * (max(self._calls.values(), default=0) + 2)

    async def reserve(self, device_ids):
        return {
            device_id: failure(Status.UNAVAILABLE, "Another job has the GPU.")
            for device_id in device_ids
            if self._world.is_held(*self._places[device_id])
        }

    async def prepare(self, device_id, case):
        return (device_id, self._calls[device_id]) if case.group else None

    async def abort(self, device_id):
        """Every attempt ends by itself."""

    async def new_windows(self, device_id):
        return []

    def release(self, device_id):
        """Nothing was reserved."""

    async def run(self, device_id, case):
        host, card = self._places[device_id]
        self._calls[device_id] += 1
        running = self._running[host]
        if not card.is_gone:
            running.add(card.slot)
        await asyncio.sleep(0)  # until all that start together have started
        neighbours = running - {card.slot}
        await asyncio.sleep(0)  # until they have all seen each other
        running.discard(card.slot)
        attempt = self._attempt(host, card, case, neighbours)
        return await self._as_rank(host, case, attempt) if case.group else attempt

    async def _as_rank(self, host, case, attempt):
        """Wait for the other ranks, and give this one the time of the whole group."""
        address, (own,) = case.rank_info.rendezvous, attempt.measurements
        ranks, all_came = self._meetings[address]
        ranks.append((host, own))
        if len(ranks) == case.rank_info.size:
            all_came.set()
        await all_came.wait()
        if not all(other.is_ok for _, other in ranks):
            lost_peer = replace(failure(Status.ERROR, LOST_PEER), started_at=own.started_at)
            return replace(attempt, measurements=[lost_peer if own.is_ok else own], heartbeat=Heartbeat(1))
        hosts = {host for host, _ in ranks}
        slowdown = transfer_slowdown(hosts) * _noise(self._world.chance("links", address, self._began), 3)
        work = _healthy_call(host.model, case)
        if TRAINING in traits(case):
            share = NETWORK_TRANSFER_SHARE if len(hosts) > 1 else NODE_TRANSFER_SHARE
            parts = max(other.value for _, other in ranks), share * work.value * slowdown
            seconds, metrics = sum(parts) - OVERLAP * min(parts), own.metrics
        else:
            seconds = work.value * slowdown
            metrics = {"busbw": work.bytes * speeds.bus_factor(case) / seconds / 1e9}
        own = replace(own, value=seconds, samples=[seconds] * SAMPLES, metrics=metrics)
        return replace(attempt, measurements=[own])

    def _attempt(self, host, card, case, neighbours):
        call = self._calls[card.device_id]
        started_at = self._began + ATTEMPT * call
        chance = self._world.chance("attempt", card.device_id, started_at.isoformat())
        load = len(neighbours) / max(len(host.cards) - 1, 1)
        faults = [fault for fault in host.faults if card in fault.cards]
        struck = [fault for fault in faults if fault.strikes(case, load, chance)]
        kinds, health = {fault.kind for fault in struck}, []
        if card.is_gone or LOST in kinds:
            card.is_gone = True
            struck = [fault for fault in faults if fault.kind == LOST]
            measurement = failure(Status.LOST, LOST_MESSAGE)
        else:
            if call == 1:  # a GPU that awaits a reset raises its Xid again in each run
                health = _readings([fault.xid for fault in struck if fault.xid], started_at + ATTEMPT)
            else:
                struck = [fault for fault in struck if fault.kind != XID]
            if CORRUPTING in kinds:
                struck = [fault for fault in struck if fault.kind in (CORRUPTING, XID)]
                measurement = failure(Status.WRONG_RESULT, WRONG_MESSAGE)
            else:
                measurement = self._timed(host, card, case, neighbours, struck, chance)
        self.struck[card.device_id, started_at] = struck
        measurement = replace(measurement, started_at=started_at, node_load=case.limits.node_load)
        return Attempt([measurement], health=health)

    def _timed(self, host, card, case, neighbours, struck, chance):
        model, room = host.model, self._world.warm_room
        work = _healthy_call(model, case)
        if work is None:
            return failure(Status.UNSUPPORTED, f"{model.name} has no {case.params['dtype']}.")
        seconds = work.value * self._world.healthy_slowdown(host, card, case, neighbours)
        seconds *= math.prod(fault.slowdown for fault in struck)
        seconds *= _noise(chance)
        heat = [fault.slowdown for fault in struck if fault.kind == HOT]
        is_throttled = bool(heat)
        if room and COMPUTE in traits(case):
            heat.append(room.slowdowns.get(host.name, room.usual_slowdown))
            is_throttled |= room.throttles
        measurement = replace(
            summarize([seconds * chance.gauss(1, SAMPLE_NOISE) for _ in range(SAMPLES)]),
            **{name: getattr(work, name) for name in ("flops", "bytes", "item_count", "item_name", "dtype")},
            implementation="torch",
            implementation_version=1,
            timing="gated",
            contention="clean",
            gpu_busy_share=0.99,
            sm_clock_mhz=round(model.clock_mhz / math.prod(heat)),
            temperature_c=(87 if is_throttled else 76 if room else 64) + chance.randint(-2, 2),
            power_w=0.85 * model.watts,
            power_limit_w=model.watts,
            pcie_gen=model.pcie_gen,
            pcie_width=16,
        )
        if TRAINING in traits(case):
            own = {"compute_seconds": measurement.value, "compute_uncertainty": measurement.uncertainty}
            measurement = replace(measurement, metrics=own)
        return measurement.with_flags(fault_flags.lasting_heat(6, 8)) if is_throttled else measurement


def _healthy_call(model, case):
    if TRAINING not in traits(case):
        return speeds.healthy_call(model, case)
    return Measurement(value=100 / model.tflops["f16"], item_count=TOKENS, item_name="tokens")


def _noise(chance, scale=1):
    t = chance.gauss(0, 1) / math.sqrt(chance.gammavariate(1.5, 2) / 3)
    return math.exp(scale * ATTEMPT_NOISE * t)


def _readings(xids, read_at):
    """Make the health rows of a first attempt, during which the driver raised these Xids."""
    rows = {signal: nights.reading(signal, nights.GPU_SIGNALS[signal]) for signal in SIGNALS}
    rows["xid"] = nights.reading("xid", len(xids), growth=len(xids))
    rows |= {xid: nights.reading("xid", 1, str(xid), growth=1) for xid in xids}
    return [HealthReading(**row, read_at=read_at, seconds=ATTEMPT.seconds) for row in rows.values()]

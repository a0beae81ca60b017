"""Pins one Ray actor to each device, and notices when one goes away."""

import asyncio
import contextlib
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import Future
from typing import Any

import ray

from fleetmark.orchestrator.model.case import Address, Case, ShippedFile, Waits
from fleetmark.orchestrator.model.deadline import Deadline
from fleetmark.orchestrator.model.device import DeviceInfo, Fleet
from fleetmark.orchestrator.model.measurement import Attempt, Measurement, TelemetryPoint, failure
from fleetmark.orchestrator.model.status import Status
from fleetmark.orchestrator.node.hardware.registry import visibility_variables
from fleetmark.orchestrator.node.runner import Settings
from fleetmark.orchestrator.ray_backend import worker_side
from fleetmark.orchestrator.ray_backend.connection import first_line
from fleetmark.orchestrator.scheduler.backend import ActorLost

PING_SECONDS = 10  # of waiting for a case, before its actor is asked whether it is still there
# Beyond a case's timeout, for imports and checks. Only an actor that is itself stuck takes this long.
STUCK_SECONDS = 1800
SLOT_MISMATCH = (
    "Ray's GPU slots don't match the node's. "
    f"Remove {' and '.join(visibility_variables())} from the job's env_vars."
)


class RayActors:
    """The scheduler's `Actors` on a Ray cluster. No actor starts until its device is reserved."""

    def __init__(
        self, fleet: Fleet, settings: Settings, files: dict[ShippedFile, bytes], waits: Waits
    ) -> None:
        self._fleet = fleet
        self._settings = settings
        self._waits = waits
        self._files = ray.put(files)
        self._devices = {device.device_id: device for device in fleet.devices}
        self._actors: dict[str, Any] = {}  # by device id
        self._reserved_on_node: dict[str, set[str]] = defaultdict(set)
        self._why_lost: dict[str, str] = {}  # by device id

    async def reserve(self, device_ids: Sequence[str]) -> dict[str, Measurement]:
        devices = [self._devices[device_id] for device_id in device_ids]
        refusals = {
            device.device_id: failure(device.fault_status or Status.LOST, device.fault)
            for device in devices
            if device.fault
        }
        wanted = [device for device in devices if not device.fault]
        if wanted and (problem := await self._start_actors(wanted)):
            for device in wanted:
                if device.device_id not in self._actors:
                    # An earlier loss is the likelier cause of what went wrong now.
                    why_lost = self._why_lost.get(device.device_id)
                    refusals[device.device_id] = failure(Status.LOST, why_lost) if why_lost else problem
        return refusals

    async def _start_actors(self, devices: list[DeviceInfo]) -> Measurement | None:
        """Start an actor for each of these devices of one node. If any gets none, return why.

        Ray can't be asked for a particular GPU. So this asks for all that the node has free, keeps the
        actors that were given the right ones, and ends the others.
        """
        node_id, timeout = devices[0].node_id, self._waits.reserve_timeout
        await self._release_dead_actors(node_id)
        wanted_by_slot = {device.slot: device for device in devices}
        gpus_each = 1 if self._fleet.kind == "gpu" else 0
        actor_class = worker_side.on_node(node_id, worker_side.FleetmarkDevice, num_gpus=gpus_each)
        free_slots = self._fleet.gpu_slots.get(node_id, 1) - len(self._reserved_on_node[node_id])
        unassigned = [actor_class.remote() for _ in range(free_slots)]
        starting = {_awaitable(actor.slot.remote()): actor for actor in unassigned}
        problem = failure(Status.UNAVAILABLE, SLOT_MISMATCH)
        try:
            while wanted_by_slot and starting:
                # The timeout restarts with each grant, so that a slow node isn't mistaken for a busy one.
                answers = await _first_of(list(starting), timeout)
                if not answers:
                    why = f"Ray did not grant this device within {timeout:g} s; another Ray job may hold it."
                    return failure(Status.UNAVAILABLE, why)
                for answer in answers:
                    actor, slot = starting.pop(answer), answer.result()
                    if error := slot.exception():
                        problem = failure(
                            Status.LOST, f"The device's Ray actor did not start: {first_line(error)}"
                        )
                    elif device := wanted_by_slot.pop(slot.result(), None):
                        actor.begin.remote(device, self._settings, self._files)
                        unassigned.remove(actor)
                        self._actors[device.device_id] = actor
                        self._reserved_on_node[node_id].add(device.device_id)
        finally:
            for actor in reversed(unassigned):  # waiting ones first, or they would take the freed GPUs
                ray.kill(actor)
        return problem if wanted_by_slot else None

    async def _release_dead_actors(self, node_id: str) -> None:
        """Give up the node's actors that have died unnoticed. Ray counts their GPUs as free."""
        for device_id in list(self._reserved_on_node[node_id]):
            if (actor := self._actors.get(device_id)) is None:
                continue
            answer = _awaitable(actor.ping.remote())
            if await _first_of([answer], PING_SECONDS) and (error := answer.result().exception()):
                self._give_up(device_id, _went_away(error))

    async def prepare(self, device_id: str, case: Case) -> Address | None:
        with contextlib.suppress(ActorLost):  # `run` will raise it again
            return await self._call(device_id, "prepare", case)
        return None

    async def run(self, device_id: str, case: Case) -> Attempt:
        return await self._call(device_id, "run", case)

    async def start_competitor(self, device_id: str, case: Case) -> str | None:
        """Start the selftest's competing process. Returns why it did not start, if it didn't."""
        try:
            return await self._call(device_id, "start_competitor", case)
        except ActorLost as lost:
            return str(lost)

    async def abort(self, device_id: str) -> None:
        await self._call_beside_case(device_id, "abort")

    async def new_windows(self, device_id: str) -> list[TelemetryPoint]:
        return await self._call_beside_case(device_id, "new_windows") or []

    def release(self, device_id: str) -> None:
        """End the device's actor. Its keeper process then ends its case and removes its files."""
        if (actor := self._actors.pop(device_id, None)) is not None:
            self._reserved_on_node[self._devices[device_id].node_id].remove(device_id)
            ray.kill(actor)

    def release_all(self) -> None:
        for device_id in list(self._actors):
            self.release(device_id)

    async def _call(self, device_id: str, method: str, case: Case) -> Any:
        """Call a method that may take as long as the case. Raises ActorLost."""
        if (actor := self._actors.get(device_id)) is None:
            raise ActorLost(self._why_lost[device_id])
        answer = _awaitable(getattr(actor, method).remote(case))
        longest_case = case.limits.timeout + (case.limits.duration or 0)
        stuck = Deadline(longest_case + self._settings.busy_wait + STUCK_SECONDS)
        silence = self._waits.lost_timeout
        # Ray itself misses a frozen actor, and a node that its head can reach but the driver can't.
        while not await _first_of([answer], PING_SECONDS):
            if not await _first_of([answer, _awaitable(actor.ping.remote())], silence):
                raise self._give_up(device_id, f"The device's Ray actor has not answered for {silence:g} s.")
            if stuck.has_passed:
                raise self._give_up(
                    device_id, "The device's Ray actor is stuck, long after the case's timeout."
                )
        if error := answer.result().exception():
            raise self._give_up(device_id, _went_away(error))
        return answer.result().result()

    async def _call_beside_case(self, device_id: str, method: str) -> Any:
        """Call a quick method while a case runs. If the actor is lost, return None: the case reports it."""
        if (actor := self._actors.get(device_id)) is None:
            return None
        answer = _awaitable(getattr(actor, method).remote())
        if await _first_of([answer], self._waits.lost_timeout) and not answer.result().exception():
            return answer.result().result()
        return None

    def _give_up(self, device_id: str, why: str) -> ActorLost:
        self.release(device_id)
        self._why_lost[device_id] = why
        return ActorLost(why)


def _went_away(error: BaseException) -> str:
    return f"The device's Ray actor or its node went away: {first_line(error).rstrip('.')}."


# It resolves to Ray's own finished future, which holds the value or the error.
Answer = asyncio.Future[Future[Any]]


def _awaitable(reference: Any) -> Answer:
    """Wrap a Ray reference for asyncio. Unlike Ray's own, it may be dropped unread or outlive the loop."""
    loop = asyncio.get_running_loop()
    answer: Answer = loop.create_future()

    def on_done(outcome: Future[Any]) -> None:
        with contextlib.suppress(RuntimeError):  # the loop has closed
            loop.call_soon_threadsafe(answer.set_result, outcome)

    reference.future().add_done_callback(on_done)
    return answer


async def _first_of(answers: list[Answer], timeout: float) -> set[Answer]:
    """Wait until any answer arrives, and return those that have. After the timeout, that is none."""
    arrived, _ = await asyncio.wait(answers, timeout=timeout, return_when=asyncio.FIRST_COMPLETED)
    return arrived

"""Reserves devices and runs one attempt on them. Whatever happens comes back as measurements."""

import asyncio
import dataclasses
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

from fleetmark.orchestrator.model.case import Address, Case, RankInfo
from fleetmark.orchestrator.model.measurement import Attempt, TelemetryPoint, failure
from fleetmark.orchestrator.model.status import Status
from fleetmark.orchestrator.scheduler.backend import ActorLost, Actors
from fleetmark.orchestrator.scheduler.device_state import DeviceState, Group, by_node

# Losses in a row before a device is given up. Each can cost its node's other devices a long wait.
MAX_LOSSES = 3
# How long the other ranks may go on after one has failed, so that they can report faults of their own.
GRACE_SECONDS = 2.0
WRONG_RESULT_GRACE_SECONDS = 20.0  # lets the other ranks finish verifying their own output
WINDOW_POLL_SECONDS = 2.0  # a killed driver loses this much of a burn-in's curve

OnWindows = Callable[[DeviceState, list[TelemetryPoint]], None]


class Dispatcher:
    def __init__(self, actors: Actors, should_stop: Callable[[], bool]) -> None:
        self._actors = actors
        self._should_stop = should_stop
        # Two reservations on one node at once could each be granted the other's GPU.
        self._node_locks: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def reserve(self, devices: Iterable[DeviceState]) -> None:
        """Reserve an actor for each device that lacks one. A device that can't have one gets a refusal."""
        missing = [device for device in devices if not device.is_reserved and not device.refusal]
        if missing:
            await asyncio.gather(*(self._reserve_on_node(node) for node in by_node(missing)))

    def release(self, devices: Iterable[DeviceState]) -> None:
        for device in devices:
            device.is_reserved = False
            self._actors.release(device.id)

    async def prepare(self, group: Group, case: Case) -> Address | None:
        """Make each device of the group ready to start. Returns where ranks meet, if all are ready."""
        addresses = await asyncio.gather(
            *(
                self._actors.prepare(device.id, _for_rank(case, rank, group))
                for rank, device in enumerate(group)
            )
        )
        return addresses[0] if all(addresses) else None

    async def run(
        self, group: Group, case: Case, rendezvous: Address | None, on_windows: OnWindows
    ) -> list[Attempt]:
        """Run the case once on each device of the group. If one fails, the others are soon ended."""
        tasks = [
            asyncio.ensure_future(self._run_on(device, _for_rank(case, rank, group, rendezvous), on_windows))
            for rank, device in enumerate(group)
        ]
        try:
            for finished in asyncio.as_completed(tasks):
                status = (await finished).measurements[0].status
                if status != Status.OK:
                    await self._abort_the_rest(group, tasks, status)
                    break
            return [await task for task in tasks]
        finally:
            for task in tasks:
                task.cancel()

    async def _reserve_on_node(self, devices: Group) -> None:
        async with self._node_locks[devices[0].info.node_id]:
            refusals = await self._actors.reserve([device.id for device in devices])
        for device in devices:
            device.refusal = refusals.get(device.id)
            device.is_reserved = device.refusal is None

    async def _abort_the_rest(
        self, group: Group, tasks: Sequence[asyncio.Task[Attempt]], first_failure: Status
    ) -> None:
        grace = WRONG_RESULT_GRACE_SECONDS if first_failure == Status.WRONG_RESULT else GRACE_SECONDS
        await asyncio.wait(tasks, timeout=grace)
        still_running = [device for device, task in zip(group, tasks, strict=True) if not task.done()]
        await asyncio.gather(*(self._actors.abort(device.id) for device in still_running))

    async def _run_on(self, device: DeviceState, case: Case, on_windows: OnWindows) -> Attempt:
        """Run the case on one device, and note in its state if it is lost."""
        try:
            if case.limits.duration:
                attempt = await self._follow_burn_in(device, case, on_windows)
            else:
                attempt = await self._actors.run(device.id, case)
        except ActorLost as lost:
            if self._should_stop():  # the user's Ctrl-C has ended the actor too, which is not its fault
                raise asyncio.CancelledError from None
            device.is_reserved = False
            attempt = Attempt([failure(Status.LOST, str(lost))])
        outcome = attempt.measurements[0]
        device.losses = device.losses + 1 if outcome.status == Status.LOST else 0
        if device.losses >= MAX_LOSSES:
            device.refusal = failure(Status.LOST, outcome.message or "")
            self.release([device])
        return attempt

    async def _follow_burn_in(self, device: DeviceState, case: Case, on_windows: OnWindows) -> Attempt:
        """Run a burn-in, and pass on its windows as they come, so that they outlive a crash."""
        running = asyncio.ensure_future(self._actors.run(device.id, case))
        try:
            while True:
                ended, _ = await asyncio.wait([running], timeout=WINDOW_POLL_SECONDS)
                on_windows(device, await self._actors.new_windows(device.id))
                if ended:
                    return running.result()
        finally:
            running.cancel()


def _for_rank(case: Case, rank: int, group: Group, rendezvous: Address | None = None) -> Case:
    if not case.group:
        return case
    devices = tuple(device.info for device in group) if case.is_one_program_per_node else ()
    return dataclasses.replace(case, rank_info=RankInfo(rank, len(group), rendezvous, devices))

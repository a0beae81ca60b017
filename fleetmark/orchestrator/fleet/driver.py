"""The driver loop: takes each node through the cases, and turns whatever happens into rows."""

import asyncio
import contextlib
import itertools
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

from fleetmark.orchestrator.node.runner import Attempt
from fleetmark.orchestrator.records import Case, Row, add_flags, failure
from fleetmark.orchestrator.store import rows
from fleetmark.orchestrator.store.progress import Progress
from fleetmark.orchestrator.store.writer import RunWriter

WAKE_SECONDS = 0.1
# Losses in a row before a device is given up. Each can cost its node's other devices a long wait.
MOST_LOSSES = 3
Report = Callable[[list[Row], bool], None]  # an attempt's rows, and whether the case is done with there


class Gone(Exception):
    """A device's actor, or its node, went away."""


class Devices(Protocol):
    async def claim(self, device_ids: Sequence[str]) -> dict[str, Row]:
        """Reserve devices of one node. Returns, for each that can't be had, the outcome of its cases."""

    async def prepare(self, device_id: str, case: Case) -> None:
        """Take the case as far as its warm-up, and hold it there for `run`."""

    async def run(self, device_id: str, case: Case) -> Attempt: ...

    def release(self, device_id: str) -> None: ...


@dataclass(eq=False)
class _Lane:
    device: Row
    done: list[bool]  # by case, before this driver
    attempts: list[int]
    is_held: bool = False
    refusal: Row | None = None
    losses: int = 0

    @property
    def id(self) -> str:
        return self.device["device_id"]


class Driver:
    def __init__(
        self,
        devices: list[Row],
        cases: list[Case],
        earlier: Progress,
        writer: RunWriter,
        report: Report,
        retest: bool = False,
    ) -> None:
        """In a `retest`, a suspect's neighbours run beside it as load, as they did the first time."""
        self._cases, self._writer, self._report = cases, writer, report
        self._nodes: dict[str, list[_Lane]] = defaultdict(list)
        for device, done, attempts in zip(devices, earlier.done, earlier.attempts, strict=True):
            self._nodes[device["node_id"]].append(_Lane(device, done.tolist(), attempts.tolist()))
        self._reason = "retest" if retest else "resume" if earlier.attempts.any() else "first"
        if retest:  # a node with no suspect has nothing to do
            self._nodes = {
                node: own for node, own in self._nodes.items() if not all(all(lane.done) for lane in own)
            }

    def run(self, held: Devices, should_stop: Callable[[], bool]) -> None:
        self._held, self._should_stop = held, should_stop
        asyncio.run(self._run())

    async def _run(self) -> None:
        nodes = asyncio.gather(*map(self._sweep, self._nodes.values()))
        try:
            while not nodes.done() and not self._should_stop():
                await asyncio.wait([nodes], timeout=WAKE_SECONDS)
                self._writer.flush_if_due()
        finally:
            nodes.cancel()
            with contextlib.suppress(asyncio.CancelledError):
                await nodes

    async def _sweep(self, lanes: list[_Lane]) -> None:
        is_retest = self._reason == "retest"
        await self._claim([lane for lane in lanes if is_retest or not all(lane.done)])
        for place, case in enumerate(self._cases):
            waiting = [lane for lane in lanes if not lane.done[place]]
            if case.limits.node_load == "together":
                working = lanes if is_retest and waiting else waiting
                await self._measure(working, place, resting=len(lanes) - len(working))
            else:
                for lane in waiting:
                    await self._measure([lane], place, resting=0)
        for lane in lanes:
            self._held.release(lane.id)

    async def _claim(self, lanes: list[_Lane]) -> None:
        if lanes := [lane for lane in lanes if not lane.is_held and not lane.refusal]:
            refusals = await self._held.claim([lane.id for lane in lanes])
            for lane in lanes:
                lane.refusal = refusals.get(lane.id)
                lane.is_held = not lane.refusal

    async def _measure(self, lanes: list[_Lane], place: int, resting: int) -> None:
        """One case on these devices at once. For a retry the others run too, so that the load is the same."""
        case, wanted = self._cases[place], {lane for lane in lanes if not lane.done[place]}
        for tries in itertools.count():
            await self._claim(lanes)
            for lane in lanes:
                if lane.refusal and lane in wanted:
                    wanted.remove(lane)
                    if lane.attempts[place]:  # its last row already says that it is missing
                        self._report([], True)
                    else:
                        self._record(lane, place, Attempt([lane.refusal]), tries, is_last=True)
            if not wanted:
                return
            working = [lane for lane in lanes if lane.is_held]
            if len(working) > 1:
                await asyncio.gather(*(self._held.prepare(lane.id, case) for lane in working))
            await asyncio.gather(
                *(self._attempt(lane, place, tries, wanted, len(working) - 1, resting) for lane in working)
            )

    async def _attempt(
        self, lane: _Lane, place: int, tries: int, wanted: set[_Lane], peers: int, resting: int
    ) -> None:
        case = self._cases[place]
        try:
            attempt = await self._held.run(lane.id, case)
            again = any("contended" in row.get("warnings", ()) for row in attempt.rows)
        except Gone as gone:
            if self._should_stop():  # the signal has ended the actor too
                raise asyncio.CancelledError from None
            # One more try: if the case itself is what kills the actor, the other cases deserve their turn.
            attempt, again, lane.is_held = Attempt([failure("lost", str(gone))]), tries == 0, False
        lane.losses = lane.losses + 1 if attempt.rows[0]["status"] == "lost" else 0
        if lane.losses >= MOST_LOSSES:
            lane.refusal, lane.is_held, again = failure("lost", attempt.rows[0]["message"]), False, False
            self._held.release(lane.id)
        if lane not in wanted:
            return
        again = again and tries < case.limits.retries
        if not again:
            wanted.remove(lane)
        measured = [row | {"node_peers": peers} for row in attempt.rows]
        if resting:
            why = {
                "light_load": f"Resumed while {resting} of the node's devices, being done with it, were idle."
            }
            measured = [add_flags(row, why) if row["status"] == "ok" else row for row in measured]
        self._record(lane, place, Attempt(measured, attempt.telemetry, attempt.layers), tries, not again)

    def _record(self, lane: _Lane, place: int, attempt: Attempt, tries: int, is_last: bool) -> None:
        case = self._cases[place]
        number = lane.attempts[place] = lane.attempts[place] + 1
        reason = {"attempt_reason": "retry" if tries else self._reason}
        measurements = [rows.measurement(lane.device, case, row | reason, number) for row in attempt.rows]
        key = {name: lane.device[name] for name in ("run_id", "device_id", "pool")}
        key |= {"case": case.label, "case_id": case.case_id, "attempt": number}
        telemetry, layers = ([key | row for row in own] for own in (attempt.telemetry, attempt.layers))
        self._writer.add(measurements, telemetry, layers)
        self._report(measurements, is_last)

"""The driver loop: keeps every device working, and turns whatever happens into rows."""

import queue
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Protocol

from fleetmark.orchestrator.fleet.connection import first_line
from fleetmark.orchestrator.node.runner import Attempt
from fleetmark.orchestrator.records import Case, Row, failure
from fleetmark.orchestrator.store import rows
from fleetmark.orchestrator.store.writer import RunWriter

WAKE_SECONDS = 0.2
INTERRUPTED = failure("not_run", "The run was interrupted.")


class Devices(Protocol):
    @property
    def refused(self) -> Mapping[str, Row]:
        """By device id, the outcome of every case on a device that we don't hold."""

    def start(self, device_id: str, case: Case) -> "Future[Attempt]": ...


@dataclass
class _Lane:
    device: Row
    position: int = 0
    attempt: int = 1


class Driver:
    def __init__(
        self,
        devices: list[Row],
        cases: list[Case],
        writer: RunWriter,
        report: Callable[[list[Row], bool], None],
    ) -> None:
        """`report` is given each attempt's rows, and whether the case is done with on that device."""
        self._cases, self._writer, self._report = cases, writer, report
        self._lanes = {device["device_id"]: _Lane(device) for device in devices}
        self._answers: queue.SimpleQueue[tuple[_Lane, Future[Attempt]]] = queue.SimpleQueue()

    def run(self, held: Devices, should_stop: Callable[[], bool]) -> None:
        for device_id, lane in list(self._lanes.items()):
            if device_id in held.refused:
                self._give_up(lane, held.refused[device_id])
            else:
                self._start(held, lane)
        while self._lanes:
            stopping = should_stop()
            try:
                lane, answer = self._answers.get(block=not stopping, timeout=WAKE_SECONDS)
            except queue.Empty:
                if stopping:
                    return
                self._writer.flush_if_due()
                continue
            if error := answer.exception():
                why = f"The device's actor or its node went away: {first_line(error)}"
                self._give_up(lane, INTERRUPTED if stopping else failure("lost", why))
            elif self._record(lane, answer.result()) and not stopping:
                self._start(held, lane)

    def abandon(self) -> None:
        """Account for all that is left."""
        for lane in list(self._lanes.values()):
            if lane.attempt > 1:  # the contended attempt stands
                lane.position, lane.attempt = lane.position + 1, 1
            self._give_up(lane, INTERRUPTED)

    def _start(self, held: Devices, lane: _Lane) -> None:
        answer = held.start(lane.device["device_id"], self._cases[lane.position])
        answer.add_done_callback(lambda done: self._answers.put((lane, done)))

    def _record(self, lane: _Lane, attempt: Attempt) -> bool:
        """Store an attempt and move on. Returns whether the device has more to do."""
        case = self._cases[lane.position]
        measurements = [rows.measurement(lane.device, case, row, lane.attempt) for row in attempt.rows]
        key = {name: lane.device[name] for name in ("run_id", "device_id", "pool")}
        key |= {"case": case.label, "case_id": case.case_id, "attempt": lane.attempt}
        telemetry, layers = ([key | row for row in own] for own in (attempt.telemetry, attempt.layers))
        self._writer.add(measurements, telemetry, layers)

        contended = any("contended" in row["warnings"] for row in measurements)
        retry = contended and lane.attempt <= case.limits.retries
        lane.position, lane.attempt = (lane.position, lane.attempt + 1) if retry else (lane.position + 1, 1)
        self._report(measurements, not retry)
        if lane.position < len(self._cases):
            return True
        del self._lanes[lane.device["device_id"]]
        return False

    def _give_up(self, lane: _Lane, outcome: Row) -> None:
        while lane.position < len(self._cases):
            self._record(lane, Attempt([outcome]))
        self._lanes.pop(lane.device["device_id"], None)

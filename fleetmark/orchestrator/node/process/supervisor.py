"""Runs one case process from the actor: reads its messages, enforces its limits, and explains a crash."""

import contextlib
import os
import signal
import threading
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from multiprocessing.connection import Pipe, wait
from typing import Any, TypeVar

import psutil

from fleetmark.orchestrator.model import masking
from fleetmark.orchestrator.model.case import Address
from fleetmark.orchestrator.model.deadline import Deadline
from fleetmark.orchestrator.model.measurement import (
    Heartbeat,
    LayerTiming,
    Measurement,
    TelemetryPoint,
    failure,
)
from fleetmark.orchestrator.model.status import Status
from fleetmark.orchestrator.node.checks.monitoring import Activity, DeviceLost, Watch
from fleetmark.orchestrator.node.hardware import host
from fleetmark.orchestrator.node.process import lifetime, protocol, variables
from fleetmark.orchestrator.node.process.endings import (
    MAX_OUTPUT_BYTES,
    TAIL_BYTES,
    describe_exit,
    last_output,
)
from fleetmark.orchestrator.node.process.launcher import Launcher, LaunchError
from fleetmark.workloads.parameters import Description

T = TypeVar("T")

TICK_SECONDS = 0.1  # between readings of the device, and between looks at the limits
KILL_SECONDS = 20  # after SIGKILL; longer means that the process is stuck in the driver
# Ray kills workers when a node's memory is 95% full, which would cost the device and not just the case.
MIN_FREE_MEMORY_SHARE = 0.07
MIN_CULPRIT_BYTES = 1 << 30  # a smaller case is not what fills the host


@dataclass(frozen=True)
class CaseControl:
    """What passes between a running case and the actor's other threads."""

    # Blocks until the case may start its load. Takes a rank's address, and returns rank 0's.
    wait_for_start: Callable[[Address | None], Address | None] = lambda _: None
    abort: threading.Event = field(default_factory=threading.Event)
    trace: deque[TelemetryPoint] = field(default_factory=deque)  # of a burn-in, until the driver fetches it


@dataclass
class Outcome:
    """All that a case process reported. `measurements` has a failure if it reported no result."""

    measurements: list[Measurement] = field(default_factory=list)
    columns: Measurement = field(default_factory=Measurement)  # fields to copy into each measurement
    activity: Activity = field(default_factory=Activity)  # the case's own report, for the watch
    parts: list[protocol.PartEnds] = field(default_factory=list)  # finished parts, such as a server's loads
    layers: list[LayerTiming] = field(default_factory=list)
    heartbeat: Heartbeat | None = None
    workloads: list[Description] | None = None  # the result of a `DescribeJob`


class Supervisor:
    """Runs one job in a new case process, and kills that if it passes a limit."""

    def __init__(
        self,
        launcher: Launcher,
        timeout: float,
        watch: Watch | None = None,
        control: CaseControl | None = None,
        watches_children_only: bool = False,
    ) -> None:
        """`watches_children_only` is for a case process that only starts the user's program."""
        self._launcher = launcher
        self._timeout = timeout
        self._watch = watch or Watch()
        self._control = control or CaseControl()
        self._watches_children_only = watches_children_only
        self._outcome = Outcome()
        self._other_rank: psutil.Process | None = None  # the case process that runs this device's program
        self._killed_for: Measurement | None = None
        self._last_heartbeat_at = 0.0
        self._burn_in_seconds = 0.0
        self._output_tail = b""
        self._output_bytes = 0

    def run(self, job: protocol.Job) -> Outcome:
        """Run the job. Return once its processes are gone, or have outlived SIGKILL by KILL_SECONDS."""
        if isinstance(job, protocol.CaseJob):
            variables.mask_secrets_of(job.case)
        oom_kills_before = host.oom_kills()
        try:
            exit_code = self._run_process(job)
        except LaunchError as error:
            return Outcome([failure(Status.ERROR, str(error))])
        outcome = self._outcome
        has_result = bool(outcome.measurements) or outcome.workloads is not None
        if self._killed_for and (not has_result or self._killed_for.status == Status.LOST):
            outcome.measurements = [self._killed_for]
        elif not has_result:
            outcome.measurements = [self._explain_death(exit_code, host.oom_kills() > oom_kills_before)]
        return outcome

    def _run_process(self, job: protocol.Job) -> int | None:
        """Start the process and follow it. Return its exit code, or None if that is unknown."""
        self._channel, their_channel = Pipe()
        self._output, their_output = os.pipe()
        try:
            with their_channel, open(their_output, "wb"):
                # Held as an object, which won't signal a PID that was reused.
                self._process = psutil.Process(self._launcher.start(their_channel.fileno(), their_output))
            with contextlib.suppress(OSError):
                self._channel.send(job)
            return self._follow()
        except psutil.NoSuchProcess:
            return self._exit_code()
        finally:
            self._channel.close()
            os.close(self._output)

    def _follow(self) -> int | None:
        """Read messages and output, and tick in between, until the fork server reports the exit."""
        server = self._launcher.control
        sources: list[Any] = [self._channel, self._output]
        self._deadline = Deadline(self._timeout)
        next_tick = Deadline(TICK_SECONDS)
        while True:
            readable = wait([*sources, server], next_tick.seconds_left)
            if self._channel in readable and not self._receive():
                sources.remove(self._channel)
            if self._output in readable and not self._read_output():
                sources.remove(self._output)
            if readable == [server]:  # the process has ended, and all that it sent has been read
                return self._exit_code()
            if next_tick.has_passed:
                if self._killed_for and self._deadline.has_passed:
                    self._launcher.close()
                    return None
                self._tick()
                next_tick = Deadline(TICK_SECONDS)

    def _exit_code(self) -> int | None:
        try:
            return self._launcher.control.recv()
        except (EOFError, OSError):
            self._launcher.close()
            return None

    def _receive(self) -> bool:
        """Act on one message. Return False once the channel has closed."""
        try:
            message: protocol.Message = self._channel.recv()
        except (EOFError, OSError):
            return False
        outcome = self._outcome
        match message:
            case protocol.Results(measurements):
                outcome.measurements = list(map(_masked, measurements))
            case protocol.Columns(columns):
                outcome.columns = columns.filled_from(outcome.columns)
            case protocol.PartEnds():
                outcome.parts.append(replace(message, measurement=_masked(message.measurement)))
                self._watch.end_part()
            case protocol.WatchProcess(pid):
                with contextlib.suppress(psutil.Error):
                    self._other_rank = psutil.Process(pid)
            case protocol.Layers(timings):
                outcome.layers = timings
            case protocol.Workloads(descriptions):
                outcome.workloads = descriptions
            case Activity():
                outcome.activity = message
            case Heartbeat():
                outcome.heartbeat = message
                self._last_heartbeat_at = time.monotonic()
            case protocol.WindowEnds():
                self._end_window(message)
            case protocol.Ready(address):
                waiting_since = time.monotonic()
                rendezvous = self._control.wait_for_start(address)
                self._deadline.extend(time.monotonic() - waiting_since)
                self._answer(rendezvous)
            case protocol.SamplingStarts():
                self._observe(self._watch.start_sampling, self._case_processes())
                self._answer(self._watch.speed_period())
            case protocol.SamplingStops(queued_seconds):
                self._observe(self._watch.stop_sampling, self._case_processes(), queued_seconds)
                self._answer(None)
        return True

    def _answer(self, answer: Address | float | None) -> None:
        with contextlib.suppress(OSError):
            self._channel.send(answer)

    def _end_window(self, window: protocol.WindowEnds) -> None:
        """Record a burn-in's window. A burn-in times out only if it stops making calls."""
        sensors = self._observe(self._watch.end_window, self._case_processes()) or TelemetryPoint(seconds=0.0)
        self._control.trace.append(replace(sensors, seconds=window.seconds, throughput=window.throughput))
        window_length = window.seconds - self._burn_in_seconds
        self._burn_in_seconds = window.seconds
        if not self._killed_for:
            self._deadline = Deadline(2 * window_length + self._timeout)

    def _read_output(self) -> bool:
        """Keep the end of what the process prints. Return False once the pipe has closed."""
        data = os.read(self._output, 1 << 16)
        self._output_tail = (self._output_tail + data)[-TAIL_BYTES:]
        self._output_bytes += len(data)
        if self._output_bytes > MAX_OUTPUT_BYTES:
            self._kill(Status.ERROR, f"Stopped after it printed more than {MAX_OUTPUT_BYTES >> 20} MiB.")
        return bool(data)

    def _tick(self) -> None:
        """Enforce the limits, and let the watch take a reading."""
        if self._control.abort.is_set():
            self._kill(Status.ABORTED, "Another rank failed.")
        if self._deadline.has_passed:
            why = f"Killed after the timeout of {self._timeout:g} s.{last_output(self._output_tail)}"
            self._kill(Status.TIMEOUT, why)
        processes = self._case_processes()
        available, total = host.memory()
        if available < MIN_FREE_MEMORY_SHARE * total:
            used = _resident_bytes(processes)
            if used > max(available, MIN_CULPRIT_BYTES):
                why = f"Stopped at {used / 2**30:.1f} GiB, as the host was running out of memory."
                self._kill(Status.OOM, why + last_output(self._output_tail))
        self._observe(self._watch.tick, processes)

    def _observe(
        self, method: Callable[..., T], processes: list[psutil.Process], *arguments: float
    ) -> T | None:
        """Call a method of the watch, unless the case is being killed. A lost device ends the case."""
        if self._killed_for:
            return None
        try:
            return method(processes[1:] if self._watches_children_only else processes, *arguments)
        except DeviceLost as lost:
            self._kill(Status.LOST, str(lost))
            return None

    def _case_processes(self) -> list[psutil.Process]:
        """List the case process, then all else below the server, which adopts orphans."""
        process = self._other_rank or self._process
        with contextlib.suppress(psutil.Error):
            if server := process.parent():
                return [process, *(p for p in lifetime.descendants(server) if p != process)]
        return []

    def _kill(self, status: Status, why: str) -> None:
        """Kill the case process. The first reason stands."""
        if self._killed_for:
            return
        self._killed_for = failure(status, why)
        self._deadline = Deadline(KILL_SECONDS)
        if self._outcome.heartbeat:  # now, since a healthy rank may be slow to exit
            silent_seconds = time.monotonic() - self._last_heartbeat_at
            self._outcome.heartbeat = replace(self._outcome.heartbeat, silent_seconds=silent_seconds)
        with contextlib.suppress(psutil.Error):
            self._process.kill()

    def _explain_death(self, exit_code: int | None, oom_killer_ran: bool) -> Measurement:
        """Explain a process that ended by itself with no result."""
        if exit_code == -signal.SIGKILL and oom_killer_ran:
            return failure(Status.OOM, "The kernel killed the case for lack of memory.")
        how = "lost its server" if exit_code is None else describe_exit(exit_code)
        return failure(Status.CRASHED, f"The case process {how}.{last_output(self._output_tail)}")


def _masked(measurement: Measurement) -> Measurement:
    """Mask a message, which may quote what a program reported."""
    return replace(measurement, message=measurement.message and masking.message(measurement.message))


def _resident_bytes(processes: list[psutil.Process]) -> int:
    total = 0
    for process in processes:
        with contextlib.suppress(psutil.Error):
            total += process.memory_info().rss
    return total

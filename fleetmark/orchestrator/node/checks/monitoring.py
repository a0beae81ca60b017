"""How a device is checked while it is idle, and watched while a case runs on it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Literal

import psutil

from fleetmark.orchestrator.model.flags import Flags
from fleetmark.orchestrator.model.health import HealthReading
from fleetmark.orchestrator.model.measurement import Measurement, TelemetryPoint
from fleetmark.orchestrator.node.checks.health_recorder import Reader
from fleetmark.orchestrator.node.hardware import node_signals

State = Literal["ready", "busy", "unhealthy", "lost", "unknown", "unsupported"]


class DeviceLost(Exception):
    """The device no longer answers."""


@dataclass(frozen=True)
class OwnProcesses:
    """How to tell Fleetmark's and Ray's processes from other programs."""

    ray_session: str = ""  # in the command line of each of Ray's services
    driver: tuple[int, float] | None = None  # PID and start time
    worker_titles: tuple[str, ...] = ()


@dataclass(frozen=True)
class Check:
    """Whether a device is free while no case runs on it. Its flags and health are judged later."""

    state: State
    reason: str | None = None  # why it is busy or lost, or could not be checked
    flags: Flags = field(default_factory=dict)  # its faults, and what else would qualify a measurement
    caveat: str | None = None  # what the check was unable to see
    health: list[HealthReading] = field(default_factory=list)  # read only for `fleetmark devices`

    @property
    def findings(self) -> list[str]:
        """The reason, the flags and the caveat, as sentences."""
        return [sentence for sentence in (self.reason, *self.flags.values(), self.caveat) if sentence]


@dataclass(frozen=True)
class Activity:
    """What the case process reports that it did while it was timed."""

    calls: int = 0  # 0 if unknown
    timed_share: float = 0.0  # of the sampling time; the rest is set-up and cache clearing
    gpu_busy_share: float | None = None
    memory_growth: int | None = None  # of the case's own GPU memory, in bytes
    should_fill_device: bool = True  # False for an outside program, which may well leave the GPU idle


@dataclass(frozen=True)
class Observations:
    """What a watch saw of one case."""

    columns: Measurement = field(default_factory=Measurement)  # contention, sensors and metrics
    flags: Flags = field(default_factory=dict)
    telemetry: list[TelemetryPoint] = field(default_factory=list)


class Watch:
    """Follows a device through one case. This base class sees nothing.

    `processes` are the case's. Any method may raise `DeviceLost`.
    """

    def tick(self, processes: list[psutil.Process]) -> None:
        """Take a reading. Called ten times a second for as long as the case process lives."""

    def start_sampling(self, processes: list[psutil.Process]) -> None:
        """Note that the timed part begins. The case waits until this returns."""

    def speed_period(self) -> float:
        """Return the seconds in which the device's speed now swings up and down, or 0 if it is steady."""
        return 0.0

    def stop_sampling(self, processes: list[psutil.Process], queued_seconds: float = 0.0) -> None:
        """Note that the timed part is over. Processes that have ended waited `queued_seconds` for a CPU."""

    def end_window(self, processes: list[psutil.Process]) -> TelemetryPoint:
        """Sum up the sensors over a burn-in's last window. The caller adds the time and the throughput."""
        return TelemetryPoint(seconds=0.0)

    def end_part(self) -> None:
        """Note that one part of the case is over, and that what follows belongs to another row."""

    def finish(self, activity: Activity) -> Observations:
        """Sum up the case. Called once its processes are gone."""
        return Observations()


class Monitor(ABC):
    """Checks one device between cases, and watches it during them."""

    # Whether to check even under `--on-busy run`. A watch may need the check as its baseline.
    checks_every_case = True

    @abstractmethod
    def check(self) -> Check:
        """Check the idle device. Pause before answering "busy", because the caller polls in a loop."""

    def check_without_opening(self) -> Check:
        """Check a device that Ray has not granted us, so that nothing may run on it."""
        return self.check()

    def health_readers(self) -> dict[str, Reader]:
        """Return the readers of the device's health signals. This base class has its node's."""
        return node_signals.READERS

    @abstractmethod
    def watch(self, threads: int) -> Watch:
        """Start to follow a case that uses this many threads on the host."""

    def watch_burn_in(self, threads: int) -> Watch:
        """Start to follow a case that may last for days."""
        return self.watch(threads)


class WatchSeries(Watch):
    """Gives each part of a case its own watch, and so its own power, energy and contention."""

    def __init__(self, start_watch: Callable[[], Watch]) -> None:
        self._start_watch = start_watch
        self._watches = [start_watch()]

    def tick(self, processes: list[psutil.Process]) -> None:
        self._watches[-1].tick(processes)

    def start_sampling(self, processes: list[psutil.Process]) -> None:
        self._watches[-1].start_sampling(processes)

    def speed_period(self) -> float:
        return self._watches[-1].speed_period()

    def stop_sampling(self, processes: list[psutil.Process], queued_seconds: float = 0.0) -> None:
        self._watches[-1].stop_sampling(processes, queued_seconds)

    def end_window(self, processes: list[psutil.Process]) -> TelemetryPoint:
        return self._watches[-1].end_window(processes)

    def end_part(self) -> None:
        self._watches.append(self._start_watch())

    def finish_each(self, activities: Sequence[Activity]) -> list[Observations]:
        """Return the observations of each finished part, and then of the rest of the case."""
        return [watch.finish(activity) for watch, activity in zip(self._watches, activities, strict=True)]

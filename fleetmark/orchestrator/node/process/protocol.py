"""The job that the actor gives a case process, and the messages that come back."""

import threading
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from typing import Any

from fleetmark.orchestrator.model.case import Address, Case
from fleetmark.orchestrator.model.device import DeviceInfo
from fleetmark.orchestrator.model.measurement import Heartbeat, LayerTiming, Measurement
from fleetmark.orchestrator.node.checks.monitoring import Activity
from fleetmark.orchestrator.node.hardware.affinity import Affinity
from fleetmark.orchestrator.node.hardware.interface import Hardware
from fleetmark.workloads.parameters import Description


@dataclass(frozen=True, kw_only=True)
class Job:
    """What any case process needs."""

    threads: int = 1
    paths: dict[str, str] = field(default_factory=dict)  # by digest, where the shipped files lie
    source_folder: str | None = None  # of a user's workload file, on the driver


class DescribeJob(Job):
    """Describe the workloads in the one shipped file."""


@dataclass(frozen=True, kw_only=True)
class CaseJob(Job):
    """Measure a case on a device."""

    case: Case
    device: DeviceInfo
    hardware: Hardware
    affinity: Affinity | None = None
    address: str = "127.0.0.1"  # at which the other nodes reach this one

    @property
    def devices(self) -> tuple[DeviceInfo, ...]:
        """Return the devices that the case's program gets: this one, or all of its node's."""
        rank_info = self.case.rank_info
        return rank_info.devices if rank_info and rank_info.devices else (self.device,)


@dataclass(frozen=True)
class Columns:
    """Columns for each of the attempt's measurements, whether it goes on to succeed or not."""

    columns: Measurement


@dataclass(frozen=True)
class Results:
    """The attempt's measurements. They replace any that were sent before."""

    measurements: list[Measurement]


@dataclass(frozen=True)
class PartEnds:
    """One part of the case is over, such as one load of a server. Its row stands whatever happens next."""

    measurement: Measurement
    activity: Activity


@dataclass(frozen=True)
class WatchProcess:
    """Another rank's case process runs the program on this device, so its processes are no competitors."""

    pid: int


@dataclass(frozen=True)
class Layers:
    """The per-layer profile."""

    timings: list[LayerTiming]


@dataclass(frozen=True)
class Workloads:
    """The answer to a `DescribeJob`."""

    descriptions: list[Description]


@dataclass(frozen=True)
class WindowEnds:
    """A window of a burn-in is over."""

    seconds: float  # since the burn-in began
    throughput: float  # calls per second


@dataclass(frozen=True)
class Ready:
    """The case waits to start its load. A rank offers its address, and is answered with rank 0's."""

    address: Address | None = None


@dataclass(frozen=True)
class SamplingStarts:
    """The case waits for the actor's readings, so that they bracket the samples exactly.

    The answer is the period with which the device's speed swings, in seconds, or 0.
    """


@dataclass(frozen=True)
class SamplingStops:
    """The samples are taken, and the case waits for the actor's readings."""

    queued_seconds: float = 0.0  # that processes which have already ended waited for a CPU


Request = Ready | SamplingStarts | SamplingStops  # the actor answers these
Report = Columns | Results | PartEnds | WatchProcess | Layers | Workloads | WindowEnds | Activity | Heartbeat
Message = Report | Request


class Aborted(Exception):
    """Another rank of the group failed."""


class Reporter:
    """The case process's line to the actor. It is separate from stdout, which belongs to the workload."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._lock = threading.Lock()  # a rank's heartbeats come from another thread

    def send(self, message: Message) -> None:
        with self._lock:
            self._connection.send(message)

    def send_and_wait(self, request: Request) -> Any:
        """Return the actor's answer, once it has acted on the request. A rank's `Ready` gets an address."""
        self.send(request)
        return self._connection.recv()

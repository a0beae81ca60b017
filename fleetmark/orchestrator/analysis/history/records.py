"""What `history` finds."""

from dataclasses import dataclass, field
from datetime import datetime

from fleetmark.orchestrator.analysis.history.counters import Growth
from fleetmark.orchestrator.analysis.history.environment import Difference, PoolSettingChanged
from fleetmark.orchestrator.analysis.history.failures import Failure
from fleetmark.orchestrator.analysis.history.timeline import Case
from fleetmark.orchestrator.analysis.record.slots import Card
from fleetmark.orchestrator.analysis.statistics.arrays import Values
from fleetmark.orchestrator.model.status import TextEnum


class Trend(TextEnum):
    """How a device compares with its own past. The gravest comes first."""

    GONE = "gone"
    STEP = "step"
    DECLINING = "declining"
    NEW = "new"
    REPLACED = "replaced"
    STEADY = "steady"

    @property
    def is_alarm(self) -> bool:
        return self in (Trend.GONE, Trend.STEP, Trend.DECLINING)


@dataclass(frozen=True)
class SpeedChange:
    """A device got slower than it was."""

    is_step: bool
    night: int  # the first that was worse
    size: float  # the log of how many times slower it is
    case: Case  # the worst
    cases: int  # how many slowed
    has_recovered: bool
    differences: list[PoolSettingChanged]  # of the device's own settings, on the night of a step


@dataclass(frozen=True)
class PoolStep:
    """Nearly all of a pool got slower or faster on one night."""

    pool: str
    night: int
    size: float  # the median over `cases`; above 0 is slower
    cases: list[Case]  # the one that moved most comes first
    largest: float
    devices: int
    is_undone: bool  # whether later steps took it back
    is_alarm: bool
    differences: list[Difference]  # what else changed that night


@dataclass
class DeviceHistory:
    """All that is known of one device. `trend`, `night` and `cause` come from the gravest of it."""

    device: Card
    first_night: int
    last_night: int
    nights: int = 0  # with a figure that counts
    last_figure_night: int = 0
    repeats: int = 0  # the most nights that one case has figures of
    has_arrived: bool = False
    gone_night: int | None = None
    successor: str | None = None  # the device that took its slot
    speed: SpeedChange | None = None
    growths: list[Growth] = field(default_factory=list)
    failures: list[Failure] = field(default_factory=list)
    pool_step: PoolStep | None = None  # the newest of its pool that is an alarm

    trend: Trend = Trend.STEADY
    night: int | None = None
    cause: SpeedChange | Growth | Failure | None = None

    @property
    def has_past(self) -> bool:
        return self.repeats > 1

    @property
    def is_current(self) -> bool:
        """Say whether it has a past, and a usable figure from the newest night that wanted one."""
        return self.has_past and self.last_figure_night >= self.last_night


@dataclass(frozen=True)
class PoolCurves:
    """A pool's slowdown since its first nights, by night, on the log scale."""

    pool: str
    low: Values  # a tenth of the devices are below this, and a tenth above `high`
    middle: Values
    high: Values
    devices: dict[str, Values]  # of those that slowed, each on its worst case unless most cases did


@dataclass(frozen=True)
class History:
    """Each device against its own past. A night is an index into `times`."""

    times: list[datetime]
    devices: list[DeviceHistory]  # the gravest first
    pool_steps: list[PoolStep]
    curves: list[PoolCurves]  # if they were asked for
    contended: int  # figures that were left out
    unusable_cases: list[str]  # with figures of 0 or less, which were left out
    split_cases: list[str]  # whose figures are not all comparable
    undated_runs: list[str]
    has_imports: bool

    @property
    def has_findings(self) -> bool:
        return any(device.trend.is_alarm for device in self.devices) or any(
            step.is_alarm for step in self.pool_steps
        )

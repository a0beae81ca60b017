"""What `diff` says of one pool and case."""

from collections.abc import Sequence
from dataclasses import dataclass

from fleetmark.orchestrator.analysis.record.comparability import CaseKey
from fleetmark.orchestrator.model.status import NOT_ATTEMPTED, Status, TextEnum


class ChangeVerdict(TextEnum):
    """The `verdict` column of `diff`."""

    SLOWER = "slower"
    FASTER = "faster"
    SAME = "same"
    INCONCLUSIVE = "inconclusive"
    INCOMPARABLE = "incomparable"  # one run has no comparable measurement


@dataclass(frozen=True)
class UnmeasuredDevice:
    """A device newly fails a case, or has no figure for it."""

    device_id: str
    host: str | None
    status: str | None  # `ok` if it gave a value that no working device can; None if it has no row
    is_gone: bool = False  # whether the new run lacks the device altogether

    @property
    def has_failed(self) -> bool:
        return self.status not in (None, Status.UNSUPPORTED, *NOT_ATTEMPTED)


@dataclass(frozen=True, kw_only=True)
class SlowedDevice:
    """A device slowed against its own old figure, by more than its peers did."""

    device_id: str
    host: str | None
    old: float
    new: float
    is_clear: bool  # if not, it may be noise

    @property
    def slowdown(self) -> float:
        """Return how many times slower it is, whether the value is a time or a rate."""
        return max(self.new / self.old, self.old / self.new)


@dataclass(frozen=True)
class PoolMissing:
    """The new run has nothing of the pool."""

    pool: str


@dataclass(frozen=True)
class CaseMissing:
    """The new run has the pool, and no row of it for the case."""

    pool: str


@dataclass(frozen=True)
class NoLongerMeasured:
    """The new run has rows for the case, and no figure."""

    status: str


@dataclass(frozen=True)
class NoCounterpart:
    """One run or both have no measurement with this key."""

    is_in_old: bool
    is_in_new: bool
    workload_version: int
    key: CaseKey


@dataclass(frozen=True)
class AllContended:
    """One run has only contended figures."""


@dataclass(frozen=True)
class TooFewUnits:
    """There are too few devices, or groups, to show how much runs differ."""

    needed: int
    are_groups: bool


CaseLoss = PoolMissing | CaseMissing | NoLongerMeasured
Remark = CaseLoss | NoCounterpart | AllContended | TooFewUnits


@dataclass(frozen=True, kw_only=True)
class CaseChange:
    """How one pool's value on one case changed."""

    pool: str
    case: str
    verdict: ChangeVerdict = ChangeVerdict.INCOMPARABLE
    change: float | None = None  # relative; None if the old value was 0 and the new one is not
    ci_low: float | None = None  # the 95% interval of the change
    ci_high: float | None = None
    old: float | None = None  # the median value, as is `new`
    new: float | None = None
    unit: str | None = None
    devices: int | None = None
    paired: bool | None = None  # whether each device was compared with itself
    remark: Remark | None = None
    unmeasured: Sequence[UnmeasuredDevice] = ()
    slowed: Sequence[SlowedDevice] = ()  # the worst first

    @property
    def clearly_slowed(self) -> list[SlowedDevice]:
        return [device for device in self.slowed if device.is_clear]

    @property
    def is_regression(self) -> bool:
        """Say whether the pool or one of its devices slowed, or lost its figure."""
        has_loss = isinstance(self.remark, CaseLoss) or bool(self.unmeasured)
        return self.verdict == ChangeVerdict.SLOWER or has_loss or bool(self.clearly_slowed)

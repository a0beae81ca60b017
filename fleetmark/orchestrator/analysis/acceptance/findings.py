"""A finding is one reason for a verdict. Each kind has its numbers here, and its sentence in `report`.

A new rule needs no new kind if one of the general ones fits: `BeyondLimit`, `Mismatch` or `FlagRaised`.
"""

import enum
from dataclasses import dataclass
from datetime import datetime, timedelta

from fleetmark.orchestrator.analysis.acceptance.causes import Cause
from fleetmark.orchestrator.model.flags import Flag
from fleetmark.orchestrator.model.status import TextEnum

# A device shows this many findings. More would add length, and not change what is done with it.
MAX_FINDINGS = 5


class Verdict(TextEnum):
    """What `check` says of a device. The gravest comes first."""

    FAIL = "fail"
    NOT_MEASURED = "not_measured"
    WARN = "warn"
    PASS = "pass"

    @property
    def order(self) -> int:
        """Return the key that sorts the gravest first."""
        return list(Verdict).index(self)


@dataclass(frozen=True, kw_only=True)
class Finding:
    """What every kind of finding has."""

    verdict: Verdict
    device_id: str | None = None  # None for a whole pool, or a link
    case: str | None = None
    pool: str | None = None  # of a finding with no device
    nodes: tuple[str, ...] = ()  # the names of the node, or of the two ends of the link, that it is about
    retest_hosts: tuple[str, ...] = ()  # enough for a re-test of pairs
    other_cases: tuple[str, ...] = ()  # of which the same is true
    is_shared: bool = False  # by the whole pool, so that no one host is to blame


# General kinds


@dataclass(frozen=True, kw_only=True)
class BeyondLimit(Finding):
    """A figure of a case is under a minimum or over a maximum."""

    value: float  # in `unit`, as is the limit
    limit: float
    unit: str
    is_min: bool
    name: str | None = None  # of the figure, unless it is the case's main one
    is_contract: bool = False  # whether the limit is from the user's criteria
    doubts: tuple[Flag, ...] = ()  # flags that keep the figure from failing the device


@dataclass(frozen=True, kw_only=True)
class Mismatch(Finding):
    """A property of a device, such as a version, is not the wanted one."""

    name: str
    actual: str | None  # None if it is not known
    wanted: str


@dataclass(frozen=True, kw_only=True)
class FlagRaised(Finding):
    """A case raised a flag that fails or warns."""

    flag: Flag
    message: str | None = None  # as the node stored it


# Failures and gaps


@dataclass(frozen=True, kw_only=True)
class CaseFailed(Finding):
    """A case ended without a figure."""

    status: str
    message: str | None


@dataclass(frozen=True, kw_only=True)
class NodeGroupFailed(CaseFailed):
    """A group within one node failed, with no rank to blame."""


@dataclass(frozen=True, kw_only=True)
class PoolGroupFailed(CaseFailed):
    """A group of a whole pool gave a wrong result, with no rank to blame."""

    seen_on: str  # the host


@dataclass(frozen=True, kw_only=True)
class ImplausibleValue(Finding):
    """A time or a speed is 0 or less."""

    value: float
    unit: str


@dataclass(frozen=True, kw_only=True)
class LacksFigure(Finding):
    """A device has no figure for a case that most of its pool ran, or else the card that it replaced."""

    is_of_predecessor: bool


@dataclass(frozen=True, kw_only=True)
class NoLongerSupported(Finding):
    """A device once had a figure for a case, and its newest row is `unsupported`."""


@dataclass(frozen=True, kw_only=True)
class StaleFigure(Finding):
    """A device's newest figure was too old when a run last wanted another, and could not measure it."""

    measured_at: datetime
    wanted_at: datetime
    max_age: timedelta


@dataclass(frozen=True, kw_only=True)
class OnlyLightLoad(Finding):
    """A device has run a case only while some of its neighbours were idle."""

    loaded: int
    neighbours: int


@dataclass(frozen=True, kw_only=True)
class MissingGpu(Finding):
    """A slot that an earlier run or the reference had is empty."""

    location: str  # of the newest run that lacks it
    temporary_id: str | None  # of a GPU of its host that would not tell its UUID in that run
    stand_in: str | None  # the device that finished that run in its place


@dataclass(frozen=True, kw_only=True)
class KeepsRelapsing(Finding):
    """A device has often been slow or failed, and then passed."""

    times: int


@dataclass(frozen=True, kw_only=True)
class SlowAtTimes(Finding):
    """A device was slow twice in one run, and is known to pass by luck."""

    clean_runs: int
    needed_runs: int


@dataclass(frozen=True, kw_only=True)
class SharedCause(Finding):
    """Devices fail for a cause that their whole pool shares."""

    example: Finding
    devices: int
    hosts: int


@dataclass(frozen=True, kw_only=True)
class NoMeasurement(Finding):
    """A device has no figure at all, and no other finding says why."""


@dataclass(frozen=True, kw_only=True)
class GpusNeverCame(Finding):
    """GPUs that `--expect-gpus` waited for are absent."""

    count: int


@dataclass(frozen=True, kw_only=True)
class OnlyContended(Finding):
    """A device has no clean figure of a case."""


@dataclass(frozen=True, kw_only=True)
class LittleMemoryTested(Finding):
    """The memory test could take only a small share of the device's memory."""

    share: float


# Criteria


@dataclass(frozen=True, kw_only=True)
class TooFewDevices(Finding):
    """A pool has fewer working devices than the criteria ask."""

    present: int
    required: int


@dataclass(frozen=True, kw_only=True)
class NoSuchPool(Finding):
    """A line of the criteria fits no pool."""

    line: str  # its file and number
    known_pools: tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class LacksContractFigure(Finding):
    """A device has no figure for a case that the criteria bound."""

    missing_case: str


# Digests


@dataclass(frozen=True, kw_only=True)
class NoMajorityDigest(Finding):
    """The devices' outputs differ, and no majority says which is right."""


@dataclass(frozen=True, kw_only=True)
class OddDigest(Finding):
    """A device's output differs from the majority's."""

    digest: str
    usual: str
    majority: int  # devices
    twins: int  # other devices with the same odd output


# Speed


class Doubt(enum.Enum):
    """Why a slow figure with no doubtful flag does not fail its device."""

    SMALL_POOL = enum.auto()
    CHANCE = enum.auto()  # no test confirms the outlier
    LARGE_GROUP = enum.auto()  # it is in a population that is only slightly slow
    WIDE_SPREAD = enum.auto()  # it is no outlier
    ONE_NIGHT = enum.auto()  # a small gap in one case, which the run before did not show
    OTHER_SOFTWARE = enum.auto()  # than its peers had, as is the next
    OTHER_LOAD = enum.auto()


@dataclass(frozen=True, kw_only=True)
class SlowDevice(Finding):
    """A device is worse than its pool's median."""

    value: float
    median: float
    is_of_fast_population: bool  # whether the median is, as the pool splits
    bar: float  # the worst value that is no outlier
    unit: str
    higher_is_better: bool
    worse: float | None  # as a share of the median; None if that is 0
    doubt: Flag | Doubt | None  # None if it fails
    causes: tuple[Cause, ...]  # only with the device's gravest such finding
    missed_retest: str | None  # the status of a re-test that could not be made


@dataclass(frozen=True, kw_only=True)
class SlowHost(Finding):
    """A device's host is slower than the few others of its pool."""

    worse: float  # as a share, in the typical case


@dataclass(frozen=True, kw_only=True)
class Sagged(Finding):
    """A device lost speed over a burn-in. The ratios are shares of the initial speed."""

    ratio: float
    pool_ratio: float | None  # None if the device is alone
    min_ratio: float | None = None  # the bar, if it fails
    first_throttle_s: float | None = None  # if it fails


@dataclass(frozen=True, kw_only=True)
class Dipped(Finding):
    """A device was slow for a stretch of a burn-in, and then recovered."""

    ratio: float
    pool_ratio: float


# Pairs of nodes


@dataclass(frozen=True, kw_only=True)
class PairFinding(Finding):
    """The figures that a slow node and a slow link share. Times are in seconds."""

    fault: str | None  # a pair's failed status, which then stands in for the times
    seconds: float  # the median of the slow pairs
    typical: float
    proof: float  # the time from which a pair can fail hardware
    bus_gigabytes: float | None  # of one call, if the times can be shown as a bandwidth
    is_host_bound: bool
    port_faults: tuple[Finding, ...] = ()  # of its nodes, which may explain it


@dataclass(frozen=True, kw_only=True)
class SlowNode(PairFinding):
    """A node is slow or fails with good partners. It is a warning until that is proven."""

    slow_partners: int
    partners: int


@dataclass(frozen=True, kw_only=True)
class SlowLink(PairFinding):
    """Two good nodes are slow or fail together."""

    is_proven: bool


@dataclass(frozen=True, kw_only=True)
class NoGoodPartner(Finding):
    """A node has no clean figure with a good partner."""


@dataclass(frozen=True, kw_only=True)
class WrongResultInPair(Finding):
    """A pair gave a wrong result, and neither node has been named."""


@dataclass(frozen=True, kw_only=True)
class PairFailedOnce(Finding):
    """A pair failed, and then worked."""


@dataclass(frozen=True, kw_only=True)
class UnevenNetwork(Finding):
    """Pairs of good nodes run at two speeds, as within racks and between them."""

    quick_seconds: float
    slow_seconds: float
    bus_gigabytes: float | None


# Pairs of GPUs within a node


@dataclass(frozen=True, kw_only=True)
class SlowGpu(PairFinding):
    """A GPU is slow or fails with most others of its node."""

    slow_partners: int
    partners: int
    shares_with: tuple[str, ...]  # GPUs that are as slow, and fast with this one
    is_whole_node: bool


@dataclass(frozen=True, kw_only=True)
class SlowGpuLink(PairFinding):
    """Two GPUs of a node are slow or fail together, and not with most others."""

    gpus: tuple[str, str]
    is_proven: bool

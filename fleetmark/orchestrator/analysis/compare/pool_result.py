"""The result of one pool on one case."""

from dataclasses import dataclass, field

from fleetmark.orchestrator.analysis.record.comparability import CaseKey
from fleetmark.orchestrator.model import serving
from fleetmark.orchestrator.model.measurement import IMPORTED


@dataclass(frozen=True, kw_only=True)
class PoolResult:
    """One pool's figures on one case. docs/results.md describes those that comparison.parquet stores.

    A figure is the median over the devices that counted, unless its comment says otherwise.
    """

    pool: str
    case: str
    case_id: str
    variant: str | None
    implementation: str | None
    node_load: str | None
    workload: str
    workload_version: int | None
    params: str | None  # canonical JSON
    group_size: int | None = None
    nodes: int | None = None  # of one group or imported system; None if they are not known to be alike

    status: str  # ok if any device counted; otherwise why none did
    devices: int = 0  # that counted, as are `hosts`
    hosts: int = 0
    knows_hosts: bool = False  # an imported run may not
    devices_planned: int = 0
    devices_displaced: int = 0  # that were measured, and left out as contended
    devices_flattered: int = 0  # that were left out as faster for their idle neighbours
    failures: dict[str, int] = field(default_factory=dict)  # devices by status, the commonest first
    failure_message: str | None = None  # of the first device that failed, or that can't run the case
    warnings: tuple[str, ...] = ()  # the flags of the rows that counted
    warning_message: str | None = None  # of the first of those rows that has one
    threads: tuple[int, ...] = ()  # each thread count that was used

    value: float | None = None
    unit: str | None = None
    higher_is_better: bool | None = None
    ci_low: float | None = None  # the 95% interval of the value
    ci_high: float | None = None
    uncertainty: float | None = None  # the widest of any device's own median, as a share of that
    worst: float | None = None  # the value of the worst device
    worst_device_id: str | None = None
    baseline: str = ""  # the pool that `speedup` is measured against
    speedup: float | None = None  # above 1 is better; None unless both values are above 0

    rate: float | None = None  # of the first kind of work that the case declares
    rate_unit: str | None = None
    group_rate: float | None = None  # the items a second of a whole group or imported system
    scaling_efficiency: float | None = None  # that, over the rate of as many single nodes
    mfu: float | None = None
    flop_rate: float | None = None
    byte_rate: float | None = None
    dtype: str | None = None
    copy_share: float | None = None  # of the device's ceilings
    matmul_share: float | None = None
    peak_share: float | None = None  # of the peak in `datasheet`
    datasheet: str | None = None
    power_w: float | None = None
    energy_j: float | None = None  # per call
    peak_memory_bytes: float | None = None
    memcpy_ratio: float | None = None
    algbw: float | None = None  # GB/s, as is busbw
    busbw: float | None = None
    ttft_p50_s: float | None = None  # a server's time to the first token, and for each later one
    ttft_p99_s: float | None = None
    tpot_p50_s: float | None = None
    tpot_p99_s: float | None = None

    sustained_ratio: float | None = None
    first_throttle_s: float | None = None  # the earliest
    new_corrected_ecc: float | None = None  # the sum, as are the next two
    new_uncorrected_ecc: float | None = None
    new_remapped_rows: float | None = None

    @property
    def key(self) -> CaseKey:
        return CaseKey(self.case_id, self.variant or "", self.implementation or "", self.node_load or "")

    @property
    def counts_per_rank(self) -> bool:
        """Say whether `rate` is one rank's, as for a Python workload. Any other is the whole system's."""
        return bool(self.group_size and self.rate) and self.implementation not in ("command", IMPORTED)

    @property
    def devices_failed(self) -> int:
        return sum(self.failures.values())

    @property
    def bound(self) -> str | None:
        """Name the ceiling that the rate comes closest to: copy or matmul."""
        if self.bound_share is None:
            return None
        return "copy" if self.bound_share == self.copy_share else "matmul"

    @property
    def bound_share(self) -> float | None:
        """Return the rate's share of that ceiling."""
        return max(
            (share for share in (self.copy_share, self.matmul_share) if share is not None), default=None
        )

    @property
    def energy_per_unit(self) -> float | None:
        """Return the joules for each FLOP, byte or item of `rate_unit`, or for each token of a server."""
        if self.implementation == serving.IMPLEMENTATION:
            return self.energy_j
        if self.energy_j is None or not self.rate or not self.value:
            return None
        return self.energy_j / (self.rate * self.value)

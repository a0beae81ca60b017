"""What an attempt at a case produces. The fields of these records are the stored columns, in order."""

from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any

from fleetmark.orchestrator.model import identity
from fleetmark.orchestrator.model.case import Case
from fleetmark.orchestrator.model.flags import Flag, Flags
from fleetmark.orchestrator.model.health import HealthReading
from fleetmark.orchestrator.model.serving import LoadCase
from fleetmark.orchestrator.model.status import AttemptReason, Status

IMPORTED = "imported"  # the `implementation` of a figure that was measured elsewhere
PASS_UNIT = "passed"  # of an imported test that measures nothing. Its value is 1
SOFTWARE_POWER_CAP = 0x4  # the bit of `throttle_reasons` that says that a GPU is at its power limit


@dataclass(frozen=True, kw_only=True)
class Measurement:
    """One attempt at one case on one device: a row of measurements.parquet.

    The node fills in what it saw. The scheduler adds which device, case and attempt it was.
    """

    run_id: str = ""
    device_id: str = ""
    host: str | None = None
    pool: str = ""

    workload: str = ""
    workload_version: int = 0
    params: str = ""  # canonical JSON
    case: str = ""  # the readable label
    case_id: str = ""
    parent_case_id: str | None = None  # the planned case, of a server's load or a command's benchmark
    implementation: str | None = None
    implementation_version: int | None = None
    threads: int | None = None
    node_load: str | None = None  # together or alone
    node_peers: int | None = None  # other devices of the node that ran at the same time

    group_id: str | None = None  # None unless the case spans devices
    group_rank: int | None = None
    group_size: int | None = None
    group_scope: str | None = None  # node, gpu_pairs, pairs or pool
    group_round: int | None = None  # of pairs, from 1

    attempt: int = 1
    attempt_reason: AttemptReason = AttemptReason.FIRST
    status: Status = Status.NOT_RUN
    warnings: tuple[Flag, ...] = ()
    message: str | None = None  # explains the status and each flag

    value: float | None = None  # the median of the samples; for timed work, seconds per call
    unit: str | None = None
    higher_is_better: bool | None = None
    samples: list[float] | None = None
    calls_per_sample: int | None = None
    timing: str | None = None  # the method of the clock that was used
    uncertainty: float | None = None  # how far the median's 95% interval reaches, as a share of the median

    flops: float | None = None  # per call, as are bytes and item_count
    bytes: float | None = None
    item_count: float | None = None
    item_name: str | None = None
    dtype: str | None = None  # of the arithmetic
    copy_share: float | None = None  # bytes per second, over the device's copy bandwidth
    matmul_share: float | None = None  # FLOP/s, over the device's matmul rate
    metrics: dict[str, float] = field(default_factory=dict)  # the workload's other figures

    error: float | None = None  # of the output against the reference
    digest: str | None = None  # of a deterministic output
    software_stack: str | None = None  # all else that the digest depends on
    peak_memory_bytes: int | None = None

    contention: str | None = None  # clean, contended or unknown
    gpu_busy_share: float | None = None  # of a call's time
    sm_clock_mhz: float | None = None  # the median while sampling, as are the memory clock and the power
    memory_clock_mhz: float | None = None
    temperature_c: float | None = None  # the highest while sampling
    power_w: float | None = None
    power_limit_w: float | None = None  # the lowest while sampling
    energy_j: float | None = None  # per call
    energy_source: str | None = None  # counter or power
    throttle_reasons: int | None = None  # every reason bit that the driver showed while sampling
    pcie_gen: int | None = None  # the highest while sampling, as is the width
    pcie_width: int | None = None

    tf32: bool | None = None
    cache: str | None = None  # warm or cold
    isolation: str | None = None  # fork or spawn
    uuid_confirmed: bool | None = None  # whether CUDA showed the case this GPU and no other
    niceness: int | None = None
    cpu_affinity: str | None = None  # such as 0-15,32-47
    nccl_version: str | None = None
    nccl_settings: str | None = None
    nccl_transport: str | None = None
    started_at: datetime | None = None
    duration_s: float | None = None  # of the whole attempt

    @property
    def is_ok(self) -> bool:
        return self.status == Status.OK

    @property
    def is_contended(self) -> bool:
        return Flag.CONTENDED in self.warnings

    def with_flags(self, flags: Flags) -> "Measurement":
        """Add each flag that is new to `warnings`, and its sentence to `message`."""
        new = {flag: sentence for flag, sentence in flags.items() if flag not in self.warnings}
        if not new:
            return self
        message = " ".join(filter(None, [self.message, *new.values()]))
        return replace(self, warnings=(*self.warnings, *new), message=message)

    def filled_from(self, other: "Measurement") -> "Measurement":
        """Take from `other` each field that is None here, and each metric that is missing here."""
        missing: dict[str, Any] = {
            name: value for name, value in vars(other).items() if getattr(self, name) is None
        }
        return replace(self, **missing, metrics=other.metrics | self.metrics)

    def of_benchmark(self, case: Case, name: str) -> "Measurement":
        """Label this as one of several benchmarks that the case's command reported."""
        params = case.params | {"benchmark": name}
        return replace(
            self,
            params=identity.canonical(params),
            case=identity.label(case.workload, {"benchmark": name}),
            case_id=identity.case_id(case.workload, case.version, params),
            parent_case_id=case.case_id,
        )

    def of_load(self, case: Case, load: LoadCase) -> "Measurement":
        """Label this as one of the loads that the case's server was put under."""
        return replace(
            self, params=load.params, case=load.label, case_id=load.case_id, parent_case_id=case.case_id
        )


def failure(status: Status, message: str) -> Measurement:
    """Make the measurement of an attempt that gave no value."""
    return Measurement(status=status, message=message)


@dataclass(frozen=True, kw_only=True)
class TelemetryPoint:
    """One reading of a device's sensors, or one window of a burn-in: a row of telemetry.parquet."""

    run_id: str = ""
    device_id: str = ""
    case_id: str = ""
    attempt: int = 1
    seconds: float  # since sampling began
    sm_clock_mhz: float | None = None
    memory_clock_mhz: float | None = None
    temperature_c: float | None = None
    power_w: float | None = None
    utilization: float | None = None  # percent
    throttle_reasons: int | None = None
    group_id: str | None = None
    throughput: float | None = None  # calls per second in a burn-in's window
    warnings: tuple[Flag, ...] | None = None  # flags that a burn-in first raised in this window
    message: str | None = None


@dataclass(frozen=True, kw_only=True)
class LayerTiming:
    """The time of one layer in one pass of a model: a row of layers.parquet."""

    run_id: str = ""
    device_id: str = ""
    pool: str = ""
    case: str = ""
    case_id: str = ""
    attempt: int = 1
    index: int  # from 1, in the order that the layers ran
    name: str
    type: str
    phase: str  # forward or backward
    time_ms: float
    pass_ms: float  # of a whole pass that was not profiled
    input_shape: str | None = None
    input_layout: str | None = None
    output_shape: str | None = None
    output_layout: str | None = None
    kernel: str | None = None
    stride: str | None = None


@dataclass(frozen=True)
class Heartbeat:
    """How far a rank had come when it last reported. It tells a rank that hung from those that waited."""

    collectives: int  # how many it has entered
    stalled_seconds: float = 0.0  # since it entered the last of them
    is_waiting: bool = False  # for the other ranks
    source_line: str = ""  # where it stands, such as "model.py, line 12"
    silent_seconds: float = 0.0  # from this heartbeat until the case was ended


@dataclass(frozen=True)
class Attempt:
    """All that one run of a case on one device produced."""

    measurements: list[Measurement]  # one, or one for each load of a server or benchmark of a command
    telemetry: list[TelemetryPoint] = field(default_factory=list)
    layers: list[LayerTiming] = field(default_factory=list)
    heartbeat: Heartbeat | None = None  # the last one of a rank
    health: list[HealthReading] = field(default_factory=list)

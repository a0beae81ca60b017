"""The plain data that passes between the driver and the nodes."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

from fleetmark.orchestrator import identity

Row = dict[str, Any]
Kind = Literal["cpu", "gpu"]
OnBusy = Literal["wait", "skip", "run"]
Flags = dict[str, str]  # a flag, and the sentence that explains it
Address = tuple[str, int]

# Hardware that lacks a feature is not wrong.
GOOD_STATUSES = ("ok", "unsupported")
# The device never got to show what it can do, so `--resume` runs these again.
NOT_ATTEMPTED = ("busy", "unavailable", "lost", "aborted", "not_run")
# The flag of a failure that can't be laid on the device that reported it.
GROUP_FAULT = "group_fault"


@dataclass(frozen=True, kw_only=True)
class DeviceInfo:
    """One row of devices.parquet, as far as discovery can tell."""

    device_id: str
    kind: Kind
    name: str
    pool: str
    host: str
    node_id: str = ""
    index: int | None = None
    slot: str | None = None  # what Ray calls this GPU on its node
    parent_id: str | None = None  # the GPU that a MIG slice is part of
    memory_bytes: int | None = None
    capability: str | None = None
    serial: str | None = None
    pci_address: str | None = None
    vbios: str | None = None
    power_limit_w: float | None = None
    default_power_limit_w: float | None = None
    max_sm_clock_mhz: int | None = None
    max_pcie_gen: int | None = None
    max_pcie_width: int | None = None
    driver_version: str | None = None
    cuda_driver_version: str | None = None
    host_cpu: str | None = None
    host_cores: int | None = None
    python_version: str | None = None
    torch_version: str | None = None
    spconv_version: str | None = None
    # Set when the device can't be measured: the status of its rows, and why.
    fault_status: str | None = None
    fault: str | None = None


@dataclass(frozen=True)
class Fleet:
    kind: Kind
    devices: list[DeviceInfo]
    warnings: list[str]
    gpu_slots: dict[str, int] = field(default_factory=dict)  # by node, as Ray counts
    missing_gpus: int = 0  # of those that were expected


@dataclass(frozen=True)
class Shipped:
    """A file that travels to the nodes. Only its content identifies it."""

    name: str
    digest: str
    origin: str = field(compare=False)
    imports: bytes = field(default=b"", compare=False, repr=False)  # a zip of the modules beside it


@dataclass(frozen=True, kw_only=True)
class Command:
    argv: tuple[str, ...]
    cwd: str | None = None
    parser: Literal["wall-time", "regex", "google-benchmark"] = "wall-time"
    regex: str | None = None
    unit: str = "s"
    higher_is_better: bool = False
    repeat: int = 1


@dataclass(frozen=True, kw_only=True)
class Limits:
    time_budget: float = 5.0
    min_time: float = 0.0
    timeout: float = 600.0
    retries: int = 2
    threads: int | None = None
    node_load: str = "together"
    duration: float | None = None  # makes the case a burn-in
    pairing: str = "adaptive"


@dataclass(frozen=True)
class Seat:
    """A device's place in a group."""

    rank: int
    size: int
    meeting: Address | None = None  # where rank 0 listens, once every rank is there


@dataclass(frozen=True, kw_only=True)
class Case:
    case_id: str
    label: str
    workload: str
    version: int
    params: dict[str, Any]
    limits: Limits = Limits()
    inputs: dict[str, Shipped | None] = field(default_factory=dict)  # file parameters
    source: Shipped | None = None  # a user's workload file
    command: Command | None = None
    preload: tuple[str, ...] = ()
    group: str | None = None  # node, pairs or pool
    seat: Seat | None = None

    @cached_property
    def canonical_params(self) -> str:
        return identity.canonical(self.params | identity.burn_in(self.limits.duration))

    def files(self) -> list[Shipped]:
        return [file for file in (self.source, *self.inputs.values()) if file]


def failure(status: str, message: str) -> Row:
    return {"status": status, "message": message}


def add_flags(row: Row, flags: Flags) -> Row:
    """The row with these flags among its warnings and their sentences in its message."""
    new = {flag: why for flag, why in flags.items() if flag not in row.get("warnings", ())}
    sentences = [text for text in (row.get("message"), *new.values()) if text]
    return row | {"warnings": [*row.get("warnings", ()), *new], "message": " ".join(sentences) or None}

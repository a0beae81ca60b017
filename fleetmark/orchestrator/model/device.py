"""The devices of a cluster, as discovery describes them."""

from dataclasses import dataclass, field
from typing import Literal

from fleetmark.orchestrator.model.status import Status

Kind = Literal["cpu", "gpu"]
NOT_STORED = {"is_stored": False}  # the metadata of a field that is not a column
# A power limit is lowered if it is under this share of another, which leaves room for rounding.
MIN_POWER_LIMIT_SHARE = 0.99


@dataclass(frozen=True, kw_only=True)
class DeviceInfo:
    """One GPU, MIG slice or CPU: a row of devices.parquet. What could not be read is None."""

    run_id: str = ""  # set when a run plans the device
    device_id: str
    host: str
    pool: str
    kind: Kind
    name: str  # the model, as the driver names it
    node_id: str = ""  # Ray's
    index: int | None = None  # the driver's number for the GPU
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
    pcie_path_gb_per_s: float | None = None  # of the slowest link between the GPU and the CPU
    driver_version: str | None = None
    cuda_driver_version: str | None = None
    host_cpu: str | None = None
    host_cores: int | None = None
    python_version: str | None = None
    torch_version: str | None = None
    spconv_version: str | None = None
    fault: str | None = None  # why the device can't be measured
    rack: str | None = None  # from the node's label
    fault_status: Status | None = field(default=None, metadata=NOT_STORED)  # of a faulty device's rows
    torch_problem: str | None = field(default=None, metadata=NOT_STORED)  # why torch can't run on this GPU
    slot: str | None = field(default=None, metadata=NOT_STORED)  # what Ray calls this GPU on its node
    vendor: str = field(default="", metadata=NOT_STORED)  # a GPU's key in the registry of hardware


@dataclass(frozen=True)
class Fleet:
    """The devices of one kind that a cluster has."""

    kind: Kind
    devices: list[DeviceInfo]
    warnings: list[str]
    gpu_slots: dict[str, int] = field(default_factory=dict)  # how many GPUs Ray counts, by node id
    missing_gpus: int = 0  # of those that `--expect-gpus` waited for

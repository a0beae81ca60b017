"""The record of a health signal. docs/health.md lists the signals."""

from dataclasses import dataclass, field
from datetime import datetime

from fleetmark.orchestrator.model.device import NOT_STORED

# A program that crashes or is killed raises the first four on a healthy card. The rest only inform.
HARMLESS_XIDS = {13, 31, 43, 45, 92, 121, 154}
FIRMWARE_SIGNALS = ("gsp_firmware", "port_firmware")
RDMA_IS_OPEN = "open"  # the signal `rdma_access`, which otherwise says what keeps NCCL from the ports
# The signals that are followed from night to night, with their names.
COUNTERS = {
    "remapped_rows": "Remapped rows",
    "retired_pages": "Retired pages",
    "sram_errors": "Uncorrected SRAM errors",
    "uncorrected_ecc": "Uncorrected ECC errors",
    "lifetime_uncorrected_ecc": "Lifetime uncorrected ECC errors",
    "corrected_ecc": "Corrected ECC errors",
    "lifetime_corrected_ecc": "Lifetime corrected ECC errors",
    "pcie_replays": "PCIe replays",
    "nvlink_crc_errors": "NVLink CRC errors",
    "nvlink_replays": "NVLink replays",
    "nvlink_recoveries": "NVLink recoveries",
    "port_symbol_errors": "Symbol errors",
    "port_flaps": "Link flaps",
}


@dataclass(frozen=True, kw_only=True)
class HealthReading:
    """One signal of a device or its node, around one attempt: a row of health.parquet.

    An actor's first attempt has a row for every signal, and its later ones for those that changed.
    """

    run_id: str = ""
    device_id: str = ""
    case_id: str = ""
    attempt: int = 1
    group_id: str | None = None
    case: str | None = None  # None for a change between two cases, and for a device at rest

    signal: str
    part: str = ""  # which port, sensor or Xid, where there are several
    before: float | None = None
    after: float | None = None
    growth: float | None = None  # from before to after, and never under 0, as a counter may be reset
    text_before: str | None = None  # these two are for a signal that is not a number
    text: str | None = None
    unchecked: str | None = None  # why it could not be read
    seconds: float = 0.0  # from before to after
    read_at: datetime
    is_between_cases: bool = field(default=False, metadata=NOT_STORED)

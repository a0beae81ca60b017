"""The finding about a health signal: what was read, whose threshold it breaks, and what to do next."""

import enum
from dataclasses import dataclass

from fleetmark.orchestrator.analysis.acceptance.findings import (
    MEMORY_FAULT,
    OTHER_FAULT,
    Basis,
    Finding,
    Gravity,
    Numbers,
    Problem,
    Verdict,
)
from fleetmark.orchestrator.model.flags import Flag
from fleetmark.orchestrator.model.formatting import at_least_or_most

# Each signal's problem, by how its name starts. The first that fits holds.
PROBLEMS: dict[str | tuple[str, ...], Problem] = {
    ("driver_version", "vbios", "gsp_firmware", "port_firmware", "ecc_mode", "compute_mode"): Problem(
        Gravity.SETTING, "Version or setting differs from the pool's"
    ),
    ("remap", "retire", "sram", "uncorrected_ecc", "corrected_ecc"): MEMORY_FAULT,
    ("nvlink", "fabric", "sxid"): Problem(Gravity.HARDWARE, "NVLink fault"),
    "pcie": Problem(Gravity.HARDWARE, "Degraded PCIe link"),
    "port": Problem(Gravity.NETWORK, "Network port fault"),
    "xid": Problem(Gravity.HARDWARE, "Xid error"),
    "failed_starts": Problem(Gravity.HARDWARE, "Failed to start"),
    "power_limited": Problem(Gravity.SETTING, "Lowered power limit"),
    ("fan_alarm", "power_supply_alarm"): Problem(Gravity.HARDWARE, "Fan or power supply alarm"),
}


class Source(enum.Enum):
    """Whose threshold it is, with the words that come before a maximum, and before a state or a minimum."""

    NVIDIA = "NVIDIA allows", "NVIDIA expects"
    DCGM = "DCGM allows", "DCGM expects"
    AZURE = "Azure's health checks allow", "Azure's health checks expect"
    FLEETMARK = "Fleetmark allows", "Fleetmark expects"
    PEERS = ("its peers have",) * 2
    OTHER_PORTS = ("the node's other ports have",) * 2
    MODEL = ("it should have",) * 2  # what the hardware is built for
    EARLIER = ("earlier in the run it was",) * 2


class Step(enum.Enum):
    """What to do about a fault. Each completes "Next step: "."""

    RESET = "reset the GPU, and replace it if that comes back."
    REBOOT = "reboot the node, and reseat or replace the GPU if that comes back."
    RESEAT = "reseat the GPU, and replace it if that does not help."
    REPLACE = "replace the GPU."
    WATCH = "reset the GPU and run a burn-in, to see whether that comes back."
    START_FABRIC_MANAGER = "start nvidia-fabricmanager, and reboot if that does not help."
    CHECK_SWITCHES = "reboot the node, and have its NVLink switches checked if that comes back."
    RESEAT_CABLE = "reseat the cable, and replace it if that does not help."
    RESEAT_ADAPTER = "check that the job is given the adapter, and reseat it."
    CONFIGURE_PORT = "check the subnet manager or the port's address, and reboot."
    REPLACE_PART = "reseat or replace that part."
    CHANGE_SETTING = "change it, unless that is on purpose."


@dataclass(frozen=True, kw_only=True)
class HealthFault:
    """A signal is beyond its threshold."""

    verdict: Verdict
    device_id: str | None = None
    case: str | None = None  # during which it arose
    signal: str
    subject: str  # what was read, such as "Failed row remaps"
    value: float | str
    limit: float | str
    unit: str = ""
    is_min: bool = False
    source: Source
    step: Step
    same_as: Flag | None = None  # a flag that says the same, where a measurement has it
    retest_hosts: tuple[str, ...] = ()

    def finding(self) -> Finding:
        value, limit = (
            one if isinstance(one, str) else f"{one:,.10g} {self.unit}".rstrip()
            for one in (self.value, self.limit)
        )
        is_state = isinstance(self.limit, str)
        during = f" during {self.case}" if self.case else ""
        numbers = Numbers()
        if not isinstance(self.value, str) and not isinstance(self.limit, str):
            numbers = Numbers(self.value, self.limit, self.unit or None)
        return Finding(
            self.verdict,
            next((one for start, one in PROBLEMS.items() if self.signal.startswith(start)), OTHER_FAULT),
            f"{self.subject}: {value}{during}; {self.source.value[is_state or self.is_min]} {limit}.",
            device_id=self.device_id,
            case=self.case,
            basis=Basis.FAULT,
            measured=value,
            required=limit if is_state else at_least_or_most(limit, self.is_min),
            numbers=numbers,
            cause=self.signal,
            remedy=self.step.value,
            retest_hosts=self.retest_hosts,
            kind=f"signal {self.signal}: {self.subject}",
        )

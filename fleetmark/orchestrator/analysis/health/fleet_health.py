"""Runs every health rule over each pool. `devices`, `check` and the report all use this."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from fleetmark.orchestrator.analysis.health import gpu_links, limits, ports, settings, xid_classes
from fleetmark.orchestrator.analysis.health.faults import HealthFault
from fleetmark.orchestrator.analysis.health.state import DeviceHealth
from fleetmark.orchestrator.model.formatting import count

RULES = [limits.faults, xid_classes.faults, gpu_links.faults, ports.faults, settings.faults]


@dataclass
class FleetHealth:
    """The faults of each device, by its id, and what else is worth knowing about the pools."""

    devices: dict[str, DeviceHealth]
    faults: dict[str, list[HealthFault]] = field(default_factory=lambda: defaultdict(list))
    notes: list[str] = field(default_factory=list)


def judge(devices: Iterable[DeviceHealth]) -> FleetHealth:
    """Judge each device against fixed limits and its pool."""
    health = FleetHealth({device.device_id: device for device in devices})
    pools = defaultdict(list)
    for device in health.devices.values():
        pools[device.info.pool].append(device)
    for pool in pools.values():
        for rule in RULES:
            for fault in rule(pool):
                health.faults[str(fault.device_id)].append(fault)
        health.notes += [*settings.notes(pool), *_unchecked(pool)]
    return health


def _unchecked(pool: list[DeviceHealth]) -> Iterator[str]:
    """Name the signals that could not be read, the most widely lacking first."""
    by_count = defaultdict(list)
    for signal, devices in sorted(Counter(signal for device in pool for signal in device.unchecked).items()):
        by_count[devices].append(f"`{signal}`")
    if lacking := "; ".join(
        ", ".join(signals) + ("" if devices == len(pool) else f" on {count(devices, 'device')}")
        for devices, signals in sorted(by_count.items(), reverse=True)
    ):
        yield f"Health signals that could not be read on {pool[0].info.pool} were not checked: {lacking}."

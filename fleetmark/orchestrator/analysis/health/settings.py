"""Judges versions, modes and power limits. These are a site's choice, so a difference only warns."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence

from fleetmark.orchestrator.analysis.acceptance.findings import Verdict
from fleetmark.orchestrator.analysis.health.faults import HealthFault, Source, Step
from fleetmark.orchestrator.analysis.health.state import DeviceHealth
from fleetmark.orchestrator.model.device import MIN_POWER_LIMIT_SHARE
from fleetmark.orchestrator.model.formatting import count


def _gsp_firmware(device: DeviceHealth) -> object:
    """It comes with the driver, so only one that is not the driver's own is a difference of its own."""
    version = device.values.get("gsp_firmware")
    return "the driver's" if version and version == device.info.driver_version else version


def _adapter_firmware(device: DeviceHealth) -> str:
    return " and ".join(sorted({str(version) for version in device.parts.get("port_firmware", {}).values()}))


# What should be the same on all of a pool's devices of one model, by signal.
SETTINGS: dict[str, tuple[str, Callable[[DeviceHealth], object]]] = {
    "driver_version": ("The driver", lambda device: device.info.driver_version),
    "vbios": ("The VBIOS", lambda device: device.info.vbios),
    "gsp_firmware": ("The GSP firmware", _gsp_firmware),
    "port_firmware": ("The network adapters' firmware", _adapter_firmware),
    "ecc_mode": ("ECC", lambda device: device.values.get("ecc_mode")),
}
MODES_OFF = {
    "ecc_mode": "ECC is off on {devices} of {pool}, so memory errors go uncounted.",
    "persistence_mode": "Persistence mode is off on {devices} of {pool}, so counters may restart.",
}


def faults(pool: Sequence[DeviceHealth]) -> Iterator[HealthFault]:
    """Yield each setting in which a device differs from the pool's others of its model."""
    for devices in _by_model(pool):
        yield from _drift(devices)
        highest = max(device.power_limit_w or 0 for device in devices)
        for device in devices:
            limit, default = device.power_limit_w, device.info.default_power_limit_w
            # A peer whose limit was raised above the default sets no bar.
            if limit and default and limit < MIN_POWER_LIMIT_SHARE * min(highest, default):
                yield HealthFault(
                    verdict=Verdict.WARN,
                    device_id=device.device_id,
                    signal="power_limited",
                    subject="The power limit",
                    value=limit,
                    limit=highest,
                    unit="W",
                    is_min=True,
                    source=Source.PEERS,
                    step=Step.CHANGE_SETTING,
                )


def notes(pool: Sequence[DeviceHealth]) -> Iterator[str]:
    """Word the settings that are worth knowing, and are no one device's fault."""
    name = pool[0].info.pool
    for devices in _by_model(pool):
        known = [device for device in devices if device.power_limit_w and device.info.default_power_limit_w]
        limit = max((device.power_limit_w or 0 for device in known), default=0)
        default = min((device.info.default_power_limit_w or 0 for device in known), default=0)
        if limit < MIN_POWER_LIMIT_SHARE * default:
            yield (
                f"All of {name} is capped at {limit:g} W or less, of a default {default:g} W. "
                "To forbid that, give a `power_limit` in `--criteria`."
            )
    for signal, note in MODES_OFF.items():
        modes = Counter(device.values.get(signal) for device in pool)
        if modes["off"] and (signal == "persistence_mode" or not modes["on"]):
            yield note.format(devices=count(modes["off"], "device"), pool=name)


def _by_model(pool: Sequence[DeviceHealth]) -> list[list[DeviceHealth]]:
    by_name = defaultdict(list)
    for device in pool:
        by_name[device.info.name].append(device)
    return list(by_name.values())


def _drift(devices: list[DeviceHealth]) -> Iterator[HealthFault]:
    for signal, (subject, read) in SETTINGS.items():
        values = [(device, str(value)) for device in devices if (value := read(device))]
        counts = Counter(value for _, value in values)
        if len(counts) < 2:
            continue
        # A tie goes to the later version. ECC should be on, however many have it off.
        usual = "on" if signal == "ecc_mode" else max(sorted(counts, reverse=True), key=counts.__getitem__)
        for device, value in values:
            if value != usual:
                yield HealthFault(
                    verdict=Verdict.WARN,
                    device_id=device.device_id,
                    signal=signal,
                    subject=subject,
                    value=value,
                    limit=usual,
                    source=Source.PEERS,
                    step=Step.CHANGE_SETTING,
                )

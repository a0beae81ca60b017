"""Finds what else differs between two runs: software, settings and the devices themselves."""

from collections.abc import Iterator
from dataclasses import dataclass

from fleetmark.orchestrator.analysis.record.slots import Card, Roster, Slots
from fleetmark.orchestrator.model.run import Run

DEVICE_COLUMNS = [
    *("driver_version", "cuda_driver_version", "torch_version", "spconv_version", "python_version"),
    *("vbios", "power_limit_w", "host_cpu"),
]
DRIVER_PACKAGES = ("fleetmark", "ray")


@dataclass(frozen=True)
class PoolSettingChanged:
    """A pool's devices have other values in a column of devices.parquet."""

    pool: str
    column: str
    old: list[str]
    new: list[str]


@dataclass(frozen=True)
class VersionChanged:
    """The driver process had another version of a package."""

    package: str
    old: str | None
    new: str | None


@dataclass(frozen=True)
class ThreadsChanged:
    """The cases ran with other numbers of threads."""

    old: list[str]
    new: list[str]


@dataclass(frozen=True)
class DeviceSwapped:
    """Another device has the same host and PCI address."""

    host: str
    old_id: str
    new_id: str


@dataclass(frozen=True)
class DevicesGone:
    """These devices are only in the old run."""

    devices: list[Card]


@dataclass(frozen=True)
class DevicesAdded:
    """These devices are only in the new run."""

    device_ids: list[str]


Difference = PoolSettingChanged | VersionChanged | ThreadsChanged | DeviceSwapped | DevicesGone | DevicesAdded


def differences(slots: Slots) -> list[Difference]:
    """List all that could explain a change of speed between the two runs of `slots`."""
    old, new = slots.rosters
    return [*setting_differences(old.run, new.run), *_devices(slots)]


def setting_differences(old: Run, new: Run) -> list[Difference]:
    """List the differences in software and settings."""
    return [*_pool_settings(old, new), *_run_settings(old, new)]


def _pool_settings(old: Run, new: Run) -> Iterator[Difference]:
    frames = [run.devices.select(["pool", *DEVICE_COLUMNS]).to_pandas() for run in (old, new)]
    for pool in sorted(set(frames[0]["pool"]) & set(frames[1]["pool"])):
        pool_frames = [frame[frame["pool"] == pool] for frame in frames]
        for column in DEVICE_COLUMNS:
            before, after = (sorted(map(str, frame[column].dropna().unique())) for frame in pool_frames)
            if before != after:
                yield PoolSettingChanged(pool, column, before, after)


def _run_settings(old: Run, new: Run) -> Iterator[Difference]:
    for package in DRIVER_PACKAGES:
        old_version, new_version = (run.manifest.get("versions", {}).get(package) for run in (old, new))
        if old_version != new_version:
            yield VersionChanged(package, old_version, new_version)
    before, after = (
        sorted(map(str, run.measurements["threads"].drop_null().unique().to_pylist())) for run in (old, new)
    )
    if before != after:
        yield ThreadsChanged(before, after)


def _devices(slots: Slots) -> Iterator[Difference]:
    """Yield the devices that were swapped in their slots, and then those only gone or only added."""
    old, new = slots.rosters
    swapped, gone = (
        {swap.card.device_id: swap.successor.device_id for swap in slots.swaps},
        _only_in(old, new),
    )
    for device in gone:
        if device.device_id in swapped:
            yield DeviceSwapped(device.host or "", device.device_id, swapped[device.device_id])
    if only_old := [device for device in gone if device.device_id not in swapped]:
        yield DevicesGone(only_old)
    if only_new := sorted({device.device_id for device in _only_in(new, old)} - set(swapped.values())):
        yield DevicesAdded(only_new)


def _only_in(roster: Roster, other: Roster) -> list[Card]:
    return [device for device in roster.cards if not other.has(device)]

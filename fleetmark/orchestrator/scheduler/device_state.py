"""What the scheduler remembers of each device, and how it sorts devices into groups."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from fleetmark.orchestrator.model.case import Case
from fleetmark.orchestrator.model.device import DeviceInfo
from fleetmark.orchestrator.model.measurement import Measurement, failure
from fleetmark.orchestrator.model.status import Status


@dataclass(eq=False)
class DeviceState:
    info: DeviceInfo
    is_selected: bool = True  # False for a planned device that a resume's options leave out
    done_before: set[str] = field(default_factory=set)  # the ids of the cases that earlier drivers ran
    attempts: Counter[str] = field(default_factory=Counter)  # the number of the last attempt, by case id
    ceiling_attempts: Counter[str] = field(default_factory=Counter)  # the same, for ceilings

    is_reserved: bool = False
    refusal: Measurement | None = None  # why it can't be used; each of its remaining cases gets this row
    losses: int = 0  # how many of its latest attempts ended as `lost`

    @property
    def id(self) -> str:
        return self.info.device_id

    def needs(self, case: Case) -> bool:
        """Return whether this driver is to measure the case on the device."""
        return self.is_selected and case.is_for(self.info.pool) and case.case_id not in self.done_before

    def refusal_of(self, case: Case) -> Measurement | None:
        """Return the row that the device gets in place of running the case, if it can't run it."""
        if self.info.torch_problem and case.needs_torch:
            return failure(Status.UNAVAILABLE, self.info.torch_problem)
        return self.refusal

    def can_run(self, case: Case) -> bool:
        return self.is_reserved and not self.refusal_of(case)

    def has_row(self, case: Case) -> bool:
        """Return whether any row is stored for the case, even one that only says why it did not run."""
        return self.attempts[case.case_id] > 0


# The devices that run one attempt together, in order of rank. A single device is a group of one.
Group = tuple[DeviceState, ...]


def by_node(devices: Iterable[DeviceState]) -> list[Group]:
    return _split(devices, lambda info: info.node_id)


def by_pool(devices: Iterable[DeviceState]) -> list[Group]:
    return _split(devices, lambda info: info.pool)


def by_pool_and_node(devices: Iterable[DeviceState]) -> list[Group]:
    return [node for pool in by_pool(devices) for node in by_node(pool)]


def _split(devices: Iterable[DeviceState], key: Callable[[DeviceInfo], str]) -> list[Group]:
    """Split the devices by `key`, each part in order of PCI address.

    In that order, a ring crosses the same links on identical nodes. No order depends on Ray's ids,
    so a resumed run forms the same groups.
    """
    parts: dict[str, list[DeviceState]] = defaultdict(list)
    for device in sorted(devices, key=lambda device: device.id):
        parts[key(device.info)].append(device)
    return [tuple(sorted(part, key=lambda device: device.info.pci_address or "")) for part in parts.values()]

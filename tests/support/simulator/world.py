"""The hidden truth of a simulated fleet: its hosts, cards and faults, and how they change a case's time."""

import random
import uuid
from dataclasses import dataclass, field
from datetime import datetime, timezone

from tests.support.showcase import speeds

FIRST_NIGHT = datetime(2026, 3, 1, 2, tzinfo=timezone.utc)
OLD_DRIVER, NEW_DRIVER = "570.86.15", "580.65.06"
# The traits of a case, by which a fault or an event picks the cases that it affects.
COMPUTE, MEMORY, HOST_COPY, MODEL = "compute", "memory", "host copy", "model"
TRAINING, NETWORK = "training", "network"
EVERY_CASE = frozenset({COMPUTE, MEMORY, HOST_COPY})
# The kinds of fault. Any sign of the first four counts, and the others only cost speed.
HARDWARE_FAULTS = CORRUPTING, HOT, XID, LOST = "corrupting", "hot", "xid", "lost"
SPEED_FAULTS = SLOW, SLOW_HOST, LOAD_DEPENDENT, INTERMITTENT = (
    "slow",
    "slow host",
    "load-dependent",
    "intermittent",
)
# These show only in the cases that span devices.
GROUP_FAULTS = STRAGGLER, SLOW_NETWORK = "straggler", "slow network"


def traits(case):
    """Say what limits the case's speed, and whether it runs a whole model."""
    if case.workload == "all_reduce":
        return {NETWORK}
    if case.workload == "llm_train":
        return {COMPUTE, MODEL, TRAINING}
    if case.workload == "memcpy":
        return {MEMORY if case.params["direction"] == "device" else HOST_COPY}
    limit = MEMORY if case.params.get("phase") == "decode" else COMPUTE
    return {limit} if case.workload == "gemm" else {limit, MODEL}


@dataclass(eq=False)
class Fault:
    """One thing that is wrong with a card, or with a whole host."""

    kind: str
    host: "Host" = field(repr=False)
    card: "Card | None" = field(repr=False)  # None for the whole host
    affects: frozenset[str] = EVERY_CASE
    slowdown: float = 1.0  # multiplies a time
    chance: float = 1.0  # that it strikes in an attempt
    least_load: float = 0.0  # the share of the neighbours that must run for it to strike
    is_mendable: bool = False  # without a new card
    xid: int | None = None

    @property
    def cards(self):
        return [self.card] if self.card else self.host.cards

    def strikes(self, case, load, chance):
        """Draw whether the fault shows in one attempt, while the share `load` of the neighbours run."""
        return bool(self.affects & traits(case)) and load >= self.least_load and chance.random() < self.chance


@dataclass(eq=False)
class Card:
    device_id: str
    serial: str
    slot: int
    nature: float  # its time over that of a typical healthy card
    is_gone: bool = False  # it has fallen off the bus, so discovery does not list it

    @property
    def pci_address(self):
        return f"00000000:{7 + 16 * self.slot:02X}:00.0"


@dataclass(eq=False)
class Rack:
    name: str
    uplink: float = 1.0  # multiplies the time of a transfer that leaves the rack, by design
    damage: float = 1.0  # multiplies that again, until it is mended


@dataclass(eq=False)
class Host:
    name: str
    model: speeds.Card
    nature: float
    cards: list[Card] = field(default_factory=list)  # by slot
    faults: list[Fault] = field(default_factory=list)
    driver: str = OLD_DRIVER
    jobs: list["Job"] = field(default_factory=list)
    is_drained: bool = False
    rack: Rack | None = None  # None on a network with no racks
    node_links: float = 1.0  # multiplies the time of a transfer between its GPUs


@dataclass(frozen=True)
class Job:
    """Someone else's work, which holds some GPUs of a host."""

    slots: frozenset[int]
    last_day: int


@dataclass(frozen=True)
class WarmRoom:
    slowdowns: dict[str, float]  # of the compute cases, by host
    usual_slowdown: float  # of a host that joins meanwhile
    throttles: bool


def transfer_slowdown(hosts):
    """Return what multiplies the time of a transfer among these hosts. Its slowest part sets that."""
    parts = [host.node_links for host in hosts]
    if len(hosts) > 1:
        parts += [fault.slowdown for host in hosts for fault in host.faults if fault.kind == SLOW_NETWORK]
    if len(racks := {host.rack for host in hosts if host.rack}) > 1:
        parts += [rack.uplink * rack.damage for rack in racks]
    return max(parts)


class World:
    """A fleet at a moment. Only the actors, a technician's repair and the scoring may look at its faults."""

    def __init__(self, seed, gpus_per_host, spread, shares_switches):
        """`spread` is the standard deviation of healthy cards, and that of healthy hosts."""
        self.seed, self.gpus_per_host, self.spread = seed, gpus_per_host, spread
        self.shares_switches = shares_switches  # slots 0 and 1 have one PCIe switch, 2 and 3 the next
        self.hosts = {}
        self.now = FIRST_NIGHT
        self.new_driver_slowdown = 1.0
        self.warm_room = None
        self.labels_racks = False

    @property
    def day(self):
        return (self.now - FIRST_NIGHT).days

    @property
    def faults(self):
        return [fault for host in self.hosts.values() for fault in host.faults]

    @property
    def is_busy(self):
        return any(self.is_held(host, card) for host in self.hosts.values() for card in host.cards)

    def chance(self, *purpose):
        """Make a generator for one purpose, so that no draw depends on how many others came before it."""
        return random.Random(f"{self.seed} {purpose}")

    def add_host(self, model):
        name = f"node{len(self.hosts) + 1:02}"
        host = self.hosts[name] = Host(name, model, self.chance("host", name).gauss(1, self.spread))
        host.cards = [self._new_card(name, slot) for slot in range(self.gpus_per_host)]
        return host

    def swap(self, host, slot):
        """Put a new card in the slot. The old one takes its faults with it."""
        old = host.cards[slot]
        host.cards[slot] = self._new_card(old.device_id, slot)
        host.faults = [fault for fault in host.faults if fault.card is not old]

    def repair(self, host):
        """Put right all that is wrong with the host, and return a phrase for each thing done."""
        done = []
        while host.faults:
            fault = host.faults.pop()
            place = f"slot {fault.card.slot}" if fault.card else "the host"
            done.append(f"{'mends' if fault.is_mendable else 'swaps'} {place} ({fault.kind})")
            if not fault.is_mendable:
                self.swap(host, fault.card.slot)
            elif fault.kind == LOST:
                fault.card.is_gone = False
        return done

    def mend_uplinks(self):
        """Put right the damaged uplinks, and return their racks' names."""
        damaged = {host.rack for host in self.hosts.values() if host.rack and host.rack.damage > 1}
        for rack in damaged:
            rack.damage = 1.0
        return sorted(rack.name for rack in damaged)

    def drain(self, host):
        """Make other jobs leave the host, and keep new ones off it."""
        host.is_drained, host.jobs = True, []

    def is_held(self, host, card):
        return any(card.slot in job.slots and self.day <= job.last_day for job in host.jobs)

    def healthy_slowdown(self, host, card, case, running):
        """Return what multiplies the case's time apart from faults, while the slots `running` run it too."""
        slowdown, kinds = host.nature * card.nature, traits(case)
        if COMPUTE in kinds and self.warm_room:
            slowdown *= self.warm_room.slowdowns.get(host.name, self.warm_room.usual_slowdown)
        if HOST_COPY not in kinds and host.driver == NEW_DRIVER:
            slowdown *= self.new_driver_slowdown
        if HOST_COPY in kinds and self.shares_switches and card.slot ^ 1 in running:
            slowdown *= 2
        return slowdown

    def _new_card(self, origin, slot):
        chance = self.chance("card", origin, slot)
        device_id = f"GPU-{uuid.UUID(int=chance.getrandbits(128), version=4)}"
        return Card(device_id, f"EXAMPLE{chance.randrange(10**9):09}", slot, chance.gauss(1, self.spread))

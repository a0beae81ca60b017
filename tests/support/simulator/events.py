"""Draws a seed's fleet and its month of events. The events are independent, so they may overlap."""

import random
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from tests.support.showcase.speeds import A100, V100
from tests.support.simulator import world as truth
from tests.support.simulator.world import COMPUTE, EVERY_CASE, HOST_COPY, MEMORY, MODEL, Fault, World

DAYS = 30
HOST_COUNTS = range(2, 17)
FAULT_CHANCE = 0.25  # of each kind in a story; a large fleet draws twice
LARGE_FLEET_GPUS = 48
LEAST_SLOWDOWN = 1.15
LEAST_NETWORK_SLOWDOWN = 1.5
# The shares of the fleets that train, of those the ones with racks, and of those the ones that label them.
TRAINING_SHARE, RACK_SHARE, LABEL_SHARE = 0.25, 0.75, 0.25
MAX_UPLINK_SLOWDOWN = 4
TRAINING_DAYS = (5, 17, 27)  # on which that takes the place of the frequent sweep
GRAVE_XIDS = (62, 74, 119, 120)  # NVIDIA's remedy for each is a reset
# Each is a third or more of the weekly cases. Only the weekly sweep runs models.
SLOW_CASES = [*(frozenset({trait}) for trait in (COMPUTE, MEMORY, HOST_COPY, MODEL)), EVERY_CASE]
LOADED_CASES = [frozenset({COMPUTE}), frozenset({COMPUTE, MEMORY})]


class Event(NamedTuple):
    day: int  # it happens before that night's sweep
    happen: Callable[[], str]  # changes the world, and says how


def draw_fleet(seed):
    """Make a healthy fleet, more often a small one. Some of the larger ones have a second pool."""
    chance = random.Random(f"{seed} fleet")
    (hosts,) = chance.choices(HOST_COUNTS, [count**-1.2 for count in HOST_COUNTS])
    world = World(seed, chance.choice([2, 4, 4, 8]), chance.uniform(0.005, 0.01), chance.random() < 0.35)
    older = chance.randint(2, hosts // 2) if hosts >= 6 and chance.random() < 0.25 else 0
    for model in [A100] * (hosts - older) + [V100] * older:
        world.add_host(model)
    chance = world.chance("racks")
    if trains(world) and chance.random() < RACK_SHARE:
        world.labels_racks = chance.random() < LABEL_SHARE
        _fill_racks(world, chance)
    return world


def trains(world):
    """Say whether the fleet also runs pairs of nodes and training."""
    return world.chance("trains").random() < TRAINING_SHARE


def _fill_racks(world, chance):
    """Put each pool in racks of two hosts or more, whose names tell nothing of that."""
    uplink = chance.uniform(1, MAX_UPLINK_SLOWDOWN)
    for model in (A100, V100):
        hosts = [host for host in world.hosts.values() if host.model == model]
        chance.shuffle(hosts)
        while hosts:
            size = chance.randint(2, max(2, len(hosts) - 2)) if len(hosts) > 3 else len(hosts)
            rack = truth.Rack(f"rack-{model.pool}-{len(hosts)}", uplink)
            for _ in range(size):
                hosts.pop().rack = rack


def draw_events(world):
    """List the month's events in order. They do not depend on what the operator does."""
    is_large = len(world.hosts) * world.gpus_per_host >= LARGE_FLEET_GPUS
    kinds = (*truth.HARDWARE_FAULTS, *truth.SPEED_FAULTS) * (1 + is_large)
    # Each has its chance of happening, and its first possible day. A delivery may be faulty on arrival.
    candidates = [
        *((partial(_fault, kind), FAULT_CHANCE, 0) for kind in kinds),
        *[(_other_jobs, 0.4, 0)] * 3,
        (_swap, 0.25, 1),
        (_new_host, 0.3 if len(world.hosts) < max(HOST_COUNTS) else 0, 1),
        (_driver_upgrade, 0.3, 1),
    ]
    events = []
    for number, (happen, likelihood, first_day) in enumerate(candidates):
        chance = world.chance("event", number)
        if chance.random() < likelihood:
            events.append(Event(chance.randrange(first_day, DAYS), partial(happen, world, chance)))
    for kind in (*truth.GROUP_FAULTS, "uplink") if trains(world) else ():
        chance = world.chance("event", kind)
        if chance.random() < 2 * FAULT_CHANCE:
            happen = partial(_fault, kind) if kind in truth.GROUP_FAULTS else _slow_uplink
            events.append(Event(chance.randrange(max(TRAINING_DAYS)), partial(happen, world, chance)))
    chance = world.chance("warm room")
    if chance.random() < 0.3:
        day = chance.randrange(1, DAYS)
        events.append(Event(day, partial(_warm_room, world, chance)))
        events.append(Event(day + chance.randint(2, 5), partial(_cool_room, world)))
    return sorted(events, key=lambda event: event.day)


def end_month(world):
    """Stop all that is temporary. The faults stay."""
    world.warm_room = None
    for host in world.hosts.values():
        host.jobs = []
    return "The month ends. Other jobs leave, and the room is cool."


def _fault(kind, world, chance):
    host = chance.choice(list(world.hosts.values()))
    card = None if kind in (truth.SLOW_HOST, truth.SLOW_NETWORK) else chance.choice(host.cards)
    place = f"{host.name} slot {card.slot}" if card else host.name
    if card and card.is_gone:
        return f"{place} is empty, so it escapes a fault."
    details = _fault_details(kind, chance)
    host.faults.append(Fault(kind, host, card, **details))
    told = ", ".join(f"{name}={_as_text(value)}" for name, value in details.items())
    return f"{place} gets a fault: {kind} ({told})."


def _fault_details(kind, chance):
    slowdown = LEAST_SLOWDOWN + chance.expovariate(1 / 0.15)
    match kind:
        case truth.SLOW:
            return {"slowdown": slowdown, "affects": chance.choice(SLOW_CASES)}
        case truth.SLOW_HOST:
            return {"slowdown": slowdown, "affects": chance.choice(SLOW_CASES), "is_mendable": True}
        case truth.STRAGGLER:
            return {"slowdown": slowdown, "affects": frozenset({truth.TRAINING})}
        case truth.SLOW_NETWORK:
            slowdown = LEAST_NETWORK_SLOWDOWN + chance.expovariate(1)
            return {"slowdown": slowdown, "affects": frozenset({truth.NETWORK}), "is_mendable": True}
        case truth.LOAD_DEPENDENT:
            least_load = chance.uniform(0.6, 1)
            return {"slowdown": slowdown, "affects": chance.choice(LOADED_CASES), "least_load": least_load}
        case truth.INTERMITTENT:
            return {"slowdown": chance.uniform(1.3, 2), "chance": chance.uniform(0.3, 0.7)}
        case truth.CORRUPTING:
            return {"affects": frozenset({COMPUTE}), "chance": chance.uniform(0.3, 1)}
        case truth.HOT:
            return {"slowdown": slowdown, "affects": frozenset({COMPUTE}), "is_mendable": True}
        case truth.XID:
            return {"xid": chance.choice(GRAVE_XIDS), "is_mendable": True}
        case truth.LOST:  # reseating brings some cards back
            return {"chance": 0.5, "is_mendable": chance.random() < 0.3}


def _as_text(value):
    if isinstance(value, frozenset):
        return "+".join(sorted(value))
    return f"{value:.2f}" if isinstance(value, float) else str(value)


def _slow_uplink(world, chance):
    rack = chance.choice(list(world.hosts.values())).rack
    if rack is None:
        return "The network has no uplink that could slow."
    rack.damage = chance.uniform(1, MAX_UPLINK_SLOWDOWN / rack.uplink)
    return f"The uplink of {rack.name} takes {rack.damage:.2f} times as long."


def _other_jobs(world, chance):
    hosts = chance.sample(list(world.hosts.values()), chance.randint(1, max(1, len(world.hosts) - 1)))
    last_day, size, told = world.day + chance.choice([1, 1, 2, 3, 5, 10]), world.gpus_per_host, []
    for host in hosts:
        slots = chance.sample(range(size), size if chance.random() < 0.4 else chance.randint(1, size - 1))
        if not host.is_drained:
            host.jobs.append(truth.Job(frozenset(slots), last_day))
            told.append(f"{host.name} {sorted(slots)}")
    return f"Until day {last_day}, other jobs hold {', '.join(told) or 'nothing'}."


def _swap(world, chance):
    host, slot = chance.choice(list(world.hosts.values())), chance.randrange(world.gpus_per_host)
    world.swap(host, slot)
    return f"{host.name} slot {slot} gets a new card, which nobody asked for."


def _new_host(world, chance):
    like = chance.choice(list(world.hosts.values()))
    host = world.add_host(like.model)
    host.driver, host.rack = like.driver, like.rack
    return f"{host.name} joins the pool {host.model.pool}."


def _driver_upgrade(world, chance):
    names = sorted(chance.sample(list(world.hosts), chance.randint(1, len(world.hosts) - 1)))
    world.new_driver_slowdown = chance.uniform(0.85, 1.15)
    for name in names:
        world.hosts[name].driver = truth.NEW_DRIVER
    return f"A new driver multiplies times by {world.new_driver_slowdown:.2f} on {', '.join(names)}."


def _warm_room(world, chance):
    usual, throttles = chance.uniform(1.115, 1.165), chance.random() < 0.4
    slowdowns = {name: usual + chance.uniform(-0.015, 0.015) for name in world.hosts}
    world.warm_room = truth.WarmRoom(slowdowns, usual, throttles)
    return f"The room is warm: compute takes {usual:.2f} times as long{', throttled' if throttles else ''}."


def _cool_room(world):
    world.warm_room = None
    return "The room is cool again."

"""Scores what `check` said against the truth of a simulated fleet."""

import re
from collections import defaultdict
from typing import NamedTuple

from tests.support.simulator.advice import BLOCKING
from tests.support.simulator.world import HARDWARE_FAULTS, LOST, NEW_DRIVER, SLOW_NETWORK

# The scores, each named for what should hold.
CAUGHT = "a fault stops passing on the first night that shows it"
HEALTHY_UNLISTED = "no healthy host is listed"
SIGNED_OFF = "the story ends in exit 0"
CLEARED = "a repaired host is cleared"
STILL_HELD = "an unrepaired fault is not cleared"
COMMAND_RUNS = "a command runs as printed"

SPANS_HOSTS = re.compile(r"group=(pairs|\d+_nodes)")


class Trial(NamedTuple):
    """One occasion on which a score was met or missed."""

    score: str
    is_met: bool
    seed: int
    day: int
    host: str
    kind: str  # of the fault, or else the circumstances

    def __str__(self):
        where = ", ".join(filter(None, [f"seed {self.seed}", f"day {self.day}", self.host, self.kind]))
        return f"{'Met' if self.is_met else 'Missed'}: {self.score} ({where})"


class Scores:
    """Collects the trials of one story, as it is told each step of the operator."""

    def __init__(self, world):
        self._world = world
        self.trials = []
        self._shown = set()  # the faults that some run has shown
        self._newly_shown = {}  # of those, the ones that no `check` has seen, with the cards that showed them
        # By host, the slots and cases that a fault has struck, and that have had no sound re-test since.
        self._tainted = defaultdict(set)
        self._repaired = {}  # the kinds of fault, by each host that is yet to be cleared
        self._kinds = {}  # of each host's faults at the last `check`
        self._wrongly_listed = set()

    def ran(self, recorded):
        """Note the faults that a run shows. `recorded` is None if its command was refused."""
        self._add(COMMAND_RUNS, recorded is not None)
        if recorded is None:
            return
        self._follow_taints(recorded.rows)
        for fault in self._world.faults:
            if fault not in self._shown and (cards := _cards_showing(fault, recorded, self._world)):
                self._shown.add(fault)
                self._newly_shown[fault] = cards

    def checked(self, advice):
        for fault, cards in self._newly_shown.items():
            is_caught = all(advice.verdict_of(fault.host, card) not in ("pass", None) for card in cards)
            self._add(CAUGHT, is_caught, fault.host.name, fault.kind)
        self._newly_shown = {}
        for name, host in self._world.hosts.items():
            self._kinds[name] = sorted({fault.kind for fault in host.faults})
            is_healthy = not host.faults and not self._tainted[name]
            if is_healthy and name in advice.hosts and name not in self._wrongly_listed:
                self._wrongly_listed.add(name)
                self._add(HEALTHY_UNLISTED, False, name, self._circumstances(host))

    def retested_without_repair(self, host, before, after):
        for fault in host.faults:
            if fault in self._shown and _is_held(fault, before):
                self._add(STILL_HELD, _is_held(fault, after), host.name, fault.kind)

    def repaired(self, host):
        self._repaired[host.name] = " + ".join(self._kinds[host.name])

    def left_for_the_day(self, advice):
        """Judge the repairs. That waits while a warm room or other jobs can keep a sound card back."""
        for name, kinds in list(self._repaired.items()):
            if self._world.hosts[name].faults:  # a new fault has come before it could be judged
                del self._repaired[name]
            elif advice.clears(name) or not (self._world.warm_room or self._lacks_partners(name, advice)):
                del self._repaired[name]
                self._add(CLEARED, advice.clears(name), name, kinds)

    def signed_off(self, advice):
        hosts = sorted({row.get("host", "a pool") for row in advice.blocking})
        verdicts = sorted({row["verdict"] for row in advice.blocking})
        self._add(SIGNED_OFF, advice.exit_code == 0, " ".join(hosts), " + ".join(verdicts))
        if not self._wrongly_listed:
            self._add(HEALTHY_UNLISTED, True)

    def _lacks_partners(self, name, advice):
        """Say whether the host only lacks cases that span hosts, while other jobs hold some of those."""
        rows = advice.blocking_on(name)
        lacks = (row["verdict"] == "not_measured" and SPANS_HOSTS.search(row.get("case", "")) for row in rows)
        return self._world.is_busy and name not in advice.hosts and all(lacks)

    def _follow_taints(self, rows):
        """Taint what a fault struck. Only a sound attempt beside all its neighbours lifts that."""
        slots = {card.device_id: card.slot for host in self._world.hosts.values() for card in host.cards}
        for row in sorted(rows, key=lambda row: row["attempt"]):
            # A rank computes the same in a group of any size.
            case = row["workload"] if row["workload"] == "llm_train" else row["case_id"]
            host, test = self._world.hosts[row["host"]], (slots[row["device_id"]], case)
            is_full_test = row["status"] == "ok" and row["node_peers"] == len(host.cards) - 1
            if row["faults"]:
                self._tainted[host.name].add(test)
            elif is_full_test and not host.faults:  # before a repair, a fault may just have skipped it
                self._tainted[host.name].discard(test)

    def _circumstances(self, host):
        """Name what is going on that could make a healthy host look bad."""
        world, hosts = self._world, self._world.hosts.values()
        found = {
            "warm room": world.warm_room,
            "two drivers": any(other.driver == NEW_DRIVER for other in hosts),
            "other jobs": world.is_busy,
            "racks": len({other.rack for other in hosts}) > 1,
            "shared switches": world.shares_switches,
            "once faulty": any(fault.host is host for fault in self._shown),
        }
        return " + ".join(name for name, is_so in found.items() if is_so) or "nothing unusual"

    def _add(self, score, is_met, host="", kind=""):
        self.trials.append(Trial(score, is_met, self._world.seed, self._world.day, host, kind))


def _cards_showing(fault, recorded, world):
    """List the cards whose stored rows, or whose absence from the run, show the fault.

    A loss of speed must be in a third of the cases, and in their last attempts, which are those that count.
    A slow network needs two other hosts of its pool in the pairs, as either end of one pair may be the cause.
    """
    if fault.kind == SLOW_NETWORK:
        paired = [row for row in recorded.rows if row["workload"] == "all_reduce" and row["status"] == "ok"]
        hosts = {row["host"] for row in paired if world.hosts[row["host"]].model == fault.host.model}
        return fault.cards if fault.host.name in hosts and len(hosts) > 2 else []
    if fault.kind == LOST and fault.card.is_gone and fault.host.name in recorded.whole_hosts:
        is_absent = all(row["device_id"] != fault.card.device_id for row in recorded.rows)
        if is_absent:
            return [fault.card]
    showing = []
    for card in fault.cards:
        rows = [row for row in recorded.rows if row["device_id"] == card.device_id]
        if fault.kind in HARDWARE_FAULTS:
            shows = any(fault in row["faults"] for row in rows)
        else:
            last = {row["case_id"]: row for row in sorted(rows, key=lambda row: row["attempt"])}
            shows = last and 3 * sum(fault in row["faults"] for row in last.values()) >= len(last)
        if shows:
            showing.append(card)
    return showing


def _is_held(fault, advice):
    """Say whether a card with this fault keeps the exit code from 0."""
    return any(advice.verdict_of(fault.host, card) in BLOCKING for card in fault.cards)

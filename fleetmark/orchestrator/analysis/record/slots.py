"""Follows the cards from run to run. A slot is a host and a PCI address, and holds one card at a time.

A card is present, or missing from a newer run that wanted it, or replaced by another in its slot.
"""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from fleetmark.orchestrator.analysis.record.device_ids import UUID
from fleetmark.orchestrator.model.options import RunOptions, Selection
from fleetmark.orchestrator.model.run import Run

# An import does not say which devices it wanted. One that repeats this share of a pool is taken for the whole
# pool again. A re-test of the rejects has fewer, unless the pool is past saving.
MIN_REPEATED_SHARE = 0.75
# So is the third one in a row that repeats half of the pool.
MIN_PARTIAL_IMPORTS = 3

Slot = tuple[str | None, str | int | None]


@dataclass(frozen=True, eq=False, kw_only=True)
class Card:
    """A device as a run lists it. The runs that list it alike share one `Card`."""

    device_id: str  # as in `Record.rows`, as is `stored_id`
    stored_id: str
    pool: str
    host: str | None
    index: int | None
    pci_address: str | None
    parent_id: str | None  # of a MIG slice, the GPU that it is part of
    serial: str | None
    name: str | None  # of its model
    versions: dict[str, str | None]  # by the column of devices.parquet
    fault: str | None  # why it could not be used
    node_size: int  # how many devices the run has on its node
    is_imported: bool
    replaced_by: str | None  # the id of the device that stood in for it when the run was resumed
    has_moved: bool = False  # if so, this stands for the slot that a card left for another host

    @cached_property
    def identity(self) -> str:
        """Return its lasting id. A measured GPU is the same one in any pool; an imported id may not be."""
        return self.device_id if self.is_imported else self.stored_id

    @property
    def is_temporary(self) -> bool:
        """Say whether the id is `host:index`, of a GPU that would not tell its UUID."""
        return not self.is_imported and self.stored_id.startswith(f"{self.host}:")

    @property
    def gpu(self) -> str:
        """Return the id of the hardware, which stays when MIG is turned on or off."""
        return self.parent_id or self.stored_id

    @property
    def slot(self) -> Slot:
        """Return where it sits. The index stands in for an address that is not known."""
        return self.host, self.pci_address or self.index


@dataclass(frozen=True)
class Roster:
    """The cards that one run planned, in the order of its devices.parquet."""

    run: Run
    cards: list[Card]
    widest_test: int = 0  # of an imported log: the most GPUs that one of its tests took on one host

    @cached_property
    def selection(self) -> Selection | None:
        """Return which devices the run asked for, or None if it does not say, as for an import."""
        if "request" not in self.run.manifest:
            return None
        return RunOptions.from_manifest(self.run.manifest).selection

    @property
    def is_sweep(self) -> bool:
        """Say whether the run asked for whole pools, and not for some hosts or devices."""
        return not (self.selection and (self.selection.hosts or self.selection.device_ids))

    @property
    def kind(self) -> str | None:
        return self.run.manifest.get("sweep", {}).get("device")

    @cached_property
    def hosts(self) -> set[str]:
        return {card.host for card in self.cards if card.host}

    @cached_property
    def host_sizes(self) -> Counter[str | None]:
        return Counter(card.host for card in self.cards)

    @cached_property
    def pool_sizes(self) -> Counter[str]:
        return Counter(card.pool for card in self.cards if not card.replaced_by)

    @cached_property
    def by_identity(self) -> dict[str, Card]:
        return {card.identity: card for card in self.cards}

    @cached_property
    def by_slot(self) -> dict[Slot, list[Card]]:
        """Return the cards by their address, and by their index too. MIG slices share an address.

        An import names a slot and not its card, so it replaces none.
        """
        found: dict[Slot, list[Card]] = {}
        for card in self.cards:
            for place in (
                {card.pci_address, card.index} - {None, ""} if card.host and not card.is_imported else ()
            ):
                found.setdefault((card.host, place), []).append(card)
        return found

    def has(self, card: Card) -> bool:
        return card.identity in self.by_identity or card.stored_id in self.by_identity

    def left_out(self, card: Card) -> bool:
        """Say whether the run's selection would pass over this card, even if it were there."""
        if self.selection is None:
            return False
        if card.is_imported and not re.fullmatch(UUID, card.stored_id):  # no run would know it by that id
            return True
        limit = self.selection.max_per_pool
        if limit is not None and self.pool_sizes[card.pool] >= limit:
            return True
        return not self.selection.fits(self.run.stored_pool(card.pool), card.host or "", card.stored_id)


@dataclass(frozen=True)
class Absence:
    """A card is not in a newer run that wanted it, and its slot has no other."""

    card: Card
    since: int  # the number of the first such roster
    location: str  # of the newest
    temporary_id: str | None  # of a GPU of its host that would not tell its UUID in that run


@dataclass(frozen=True)
class Replacement:
    """Another card has taken a card's place."""

    card: Card
    successor: Card
    since: int  # the number of the roster


class Slots:
    """What became of each card. Each mapping is by the card's identity."""

    def __init__(self, oldest_first: Sequence[Roster], is_one_fleet: bool = False) -> None:
        """Unless `is_one_fleet`, runs that no host or card connects say nothing of each other's cards."""
        self.rosters = oldest_first
        self.missing: dict[str, Absence] = {}
        self.replaced: dict[str, Replacement] = {}
        self._last: dict[str, tuple[Card, Roster]] = {}
        self._fleets: list[set[str]] = []  # the hosts and identities of each
        self._is_one_fleet = is_one_fleet
        self._times_lacked: Counter[str] = Counter()
        for number, roster in enumerate(oldest_first):
            previous = oldest_first[number - 1]
            is_repeat = number and roster.cards is previous.cards and roster.selection == previous.selection
            if not is_repeat or roster.selection is None:
                self._take_in(number, roster)

    def _take_in(self, number: int, roster: Roster) -> None:
        fleet = {*roster.hosts, *roster.by_identity}
        apart = [names for names in self._fleets if names.isdisjoint(fleet)]
        fleet.update(*(names for names in self._fleets if not names.isdisjoint(fleet)))
        self._fleets = [*apart, fleet]

        new_hosts = self._note_moves(roster)
        known = [
            (card, seen_in)
            for name, (card, seen_in) in self._last.items()
            if name not in self.replaced
            and (self._is_one_fleet or name in fleet or card.host in fleet)
            and len({seen_in.kind, roster.kind} - {None}) < 2  # a run of the CPUs says nothing of the GPUs
        ]
        sizes = Counter(card.pool for card, _ in known if card.identity not in self.missing)
        repeated = Counter(card.pool for card, _ in known if roster.has(card))
        temporary_ids = {card.host: card.stored_id for card in roster.cards if card.is_temporary}
        for card, seen_in in known:
            if roster.has(card):
                continue
            # A host that came back under another name, as a pod does, has the same slots.
            host = card.host if card.host in roster.hosts else new_hosts.get(card.host)
            if not card.is_imported and (successor := _successor(card, seen_in, host, roster)):
                self.missing.pop(card.identity, None)
                if successor.gpu != card.gpu:
                    self.replaced[card.identity] = Replacement(card, successor, number)
            elif card.host in temporary_ids or self._wanted(
                roster, card, repeated[card.pool] / max(sizes[card.pool], 1)
            ):
                self._note_absence(card, number, roster, temporary_ids.get(card.host))

        for name, card in roster.by_identity.items():
            if self._tells_place(card):
                self._last[name] = card, roster
            for states in (self.missing, self.replaced, self._times_lacked):
                states.pop(name, None)
            if card.replaced_by:  # its stand-in may be anywhere, and it may be absent because it broke
                stand_in = roster.by_identity.get(card.replaced_by)
                if stand_in and card.pci_address and stand_in.slot == card.slot:
                    self.replaced[name] = Replacement(card, stand_in, number)
                else:
                    self.missing[name] = Absence(card, number, roster.run.location, None)

    def _tells_place(self, card: Card) -> bool:
        """Say whether a listing tells where its card is. An import knows less than a run that measured it."""
        return not card.is_imported or self._last.get(card.identity, (card,))[0].is_imported

    def _note_moves(self, roster: Roster) -> dict[str | None, str | None]:
        """Remember each slot that a card has left for another host. Returns the renamed hosts' new names.

        A host was renamed if half of its cards or more are on a host that has none of its own earlier ones.
        """
        moves: Counter[tuple[str | None, str | None]] = Counter()
        sizes = {}
        for name, card in roster.by_identity.items():
            if name not in self._last or not self._tells_place(card):
                continue
            old, seen_in = self._last[name]
            moves[old.host, card.host] += 1
            if old.host != card.host:
                sizes[old.host] = seen_in.host_sizes[old.host]
                if old.pci_address and name not in self.replaced:
                    slot = f"{old.host}:{old.pci_address}"
                    empty = replace(
                        old, device_id=slot, stored_id=slot, serial=None, parent_id=None, has_moved=True
                    )
                    self._last[slot] = empty, seen_in
                    self.replaced.pop(slot, None)
        return {old: new for (old, new), n in moves.items() if not moves[new, new] and 2 * n >= sizes[old]}

    def _wanted(self, roster: Roster, card: Card, repeated_share: float) -> bool:
        """Say whether a run that lacks a card was meant to have it."""
        if roster.selection is not None or self._is_one_fleet:
            return True
        if 0 < roster.widest_test <= roster.host_sizes[card.host]:  # no test needed more GPUs of the host
            return False
        self._times_lacked[card.identity] += repeated_share >= 0.5
        return (
            repeated_share >= MIN_REPEATED_SHARE or self._times_lacked[card.identity] >= MIN_PARTIAL_IMPORTS
        )

    def _note_absence(self, card: Card, number: int, roster: Roster, temporary_id: str | None) -> None:
        # A temporary id has failures of its own, which stand until the GPU tells its UUID.
        is_a_loss = card.host in roster.hosts if card.has_moved else not card.is_temporary
        if is_a_loss and not roster.left_out(card):
            earlier = self.missing.get(card.identity)
            first = number - max(self._times_lacked[card.identity] - 1, 0)
            since = earlier.since if earlier else first
            self.missing[card.identity] = Absence(card, since, roster.run.location, temporary_id)

    @cached_property
    def newest_cards(self) -> list[Card]:
        """List each card that has not been replaced, as the newest run that has it lists it."""
        lists = {id(roster.cards): roster.cards for roster in reversed(self.rosters)}
        newest = {card.device_id: card for cards in reversed(lists.values()) for card in cards}
        return [card for card in newest.values() if card.identity not in self.replaced]

    @property
    def swaps(self) -> list[Replacement]:
        """List the real cards that were replaced. A temporary id only gives way to its GPU's UUID."""
        return [swap for swap in self.replaced.values() if not swap.card.is_temporary]

    def heir_of(self, swap: Replacement) -> Card:
        """Return the card that has a replaced one's place today."""
        later = self.replaced.get(swap.successor.identity)
        return self.heir_of(later) if later and later.since > swap.since else swap.successor

    def came_late(self, card: Card, first: int) -> bool:
        """Say whether a roster before the card's first would have had it."""
        own = self.rosters[first]
        return any(
            not older.left_out(card)
            and len({older.kind, own.kind} - {None}) < 2
            and not (
                older.hosts.isdisjoint(own.hosts) and older.by_identity.keys().isdisjoint(own.by_identity)
            )
            and (older.selection is not None or 2 * older.pool_sizes[card.pool] >= own.pool_sizes[card.pool])
            for older in self.rosters[:first]
        )

    def neighbours(self, cards: Sequence[Card]) -> list[int]:
        """Count, for each card, the other devices of its node that can be loaded today."""
        largest: Counter[object] = Counter()
        for card in cards:
            for name in (card.identity, card.slot if card.pci_address else None):
                largest[name] = max(largest[name], card.node_size)
        largest[None] = 0
        present = Counter(
            card.host
            for name, (card, _) in self._last.items()
            if not card.fault and not (card.has_moved or name in self.missing or name in self.replaced)
        )
        # A host may have several nodes, and a run may have only some of a node's devices.
        newest = (self._last.get(card.identity, (card,))[0] for card in cards)
        return [
            max(min(max(largest[card.identity], largest[card.slot]), present[card.host]) - 1, 0)
            for card in newest
        ]

    @cached_property
    def short_runs(self) -> list[Run]:
        """List the runs that `--expect-gpus` waited for in vain, unless a newer one expected as many."""

        def recounts(newer: Roster, older: Roster) -> bool:
            if not (newer.selection and older.selection):
                return False
            is_same_request = replace(newer.selection, expect_timeout=older.selection.expect_timeout)
            return is_same_request == older.selection and not newer.hosts.isdisjoint(older.hosts)

        return [
            older.run
            for number, older in enumerate(self.rosters)
            if older.run.missing_gpus
            and not any(recounts(newer, older) for newer in self.rosters[number + 1 :])
        ]


def _successor(gone: Card, seen_in: Roster, host: str | None, roster: Roster) -> Card | None:
    """Pick the card that has taken a gone one's place on a host.

    A former neighbour is no successor, since it may have moved up when the driver dropped a GPU, so the slot
    that it left is searched next. Nor is a GPU that no longer tells its UUID, which may be the same card.
    """
    places = [gone.slot[1]]
    for place in places:
        for card in roster.by_slot.get((host, place), ()):
            before = seen_in.by_identity.get(card.identity)
            if card.is_temporary:
                continue
            if before is None or before.host != gone.host or (gone.has_moved and before.slot == gone.slot):
                return card
            if before.slot[1] not in places:
                places.append(before.slot[1])
    return None

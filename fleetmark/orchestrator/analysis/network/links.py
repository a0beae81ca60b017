"""A link: the result of one pair of nodes, or of GPUs."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from fleetmark.orchestrator.model.flags import Effect, Flag, with_effect
from fleetmark.orchestrator.model.measurement import Measurement
from fleetmark.orchestrator.model.status import GOOD_STATUSES, AttemptReason, Status

Pair = tuple[str, str]  # of two `node_name`s, the lesser first


def node_name(device_ids: Iterable[str]) -> str:
    """Name a node by its least device id, which stays the same in any order of ranks and on any Ray."""
    return min(device_ids)


def pair_of(a: str, b: str) -> Pair:
    """Put two nodes in the order of a `Pair`."""
    return min(a, b), max(a, b)


@dataclass(frozen=True, kw_only=True)
class Link:
    """The result of one pair of nodes."""

    pair: Pair
    seconds: float | None = None  # None unless every rank has a clean figure
    uncertainty: float = 0.0  # of that time, as a share of it
    fault: str | None = None  # a status that is no one rank's doing
    blamed: frozenset[str] = frozenset()  # the nodes with a rank that failed on its own
    is_retest: bool = False

    @classmethod
    def of(cls, ranks: Sequence[Measurement]) -> "Link":
        """Sum up one attempt of a pair. `ranks` are in order of rank, so the first half are of one node."""
        sides = ranks[: len(ranks) // 2], ranks[len(ranks) // 2 :]
        first, second = (node_name(rank.device_id for rank in side) for side in sides)
        shared_faults = [rank.status for rank in ranks if Flag.GROUP_FAULT in rank.warnings]
        displacing = set(with_effect(Effect.DISPLACED))
        is_clean = all(rank.is_ok and displacing.isdisjoint(rank.warnings) for rank in ranks)
        blamed = [
            node
            for node, side in zip((first, second), sides, strict=True)
            if any(rank.status not in (*GOOD_STATUSES, Status.ABORTED) for rank in side)
        ]
        fault = next(iter(shared_faults), None)
        return cls(
            pair=(first, second),
            seconds=ranks[0].value if is_clean else None,
            uncertainty=ranks[0].uncertainty or 0.0,
            fault=Status.WRONG_RESULT if Status.WRONG_RESULT in shared_faults else fault,
            blamed=frozenset(() if shared_faults else blamed),
            is_retest=any(rank.attempt_reason == AttemptReason.RETEST for rank in ranks),
        )

    def other(self, node: str) -> str:
        """Return the node at the other end."""
        first, second = self.pair
        return second if node == first else first

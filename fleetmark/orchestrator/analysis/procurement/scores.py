"""Chooses the work on which each two pools are compared, so that no third pool bears on their order.

A pool that lacks work that counts is disqualified, and does not take that work from the others.
"""

import enum
import math
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from fleetmark.orchestrator.analysis.procurement import works
from fleetmark.orchestrator.analysis.procurement.work_weights import WorkWeights
from fleetmark.orchestrator.analysis.procurement.works import Option, Work
from fleetmark.orchestrator.inputs.weights import Weight
from fleetmark.orchestrator.model.flags import Flag
from fleetmark.orchestrator.model.status import Status


class Lack(enum.Enum):
    """Why a pool has no speed-up on a piece of work."""

    NOT_COMPARABLE = enum.auto()  # it has no result that is comparable with the others'
    UNSUPPORTED = enum.auto()
    FAILED = enum.auto()
    NO_RATIO = enum.auto()  # less is better, and its value is 0 or less


@dataclass(frozen=True)
class Lacking:
    """Pools that have no speed-up on a piece of work, for one reason."""

    pools: tuple[str, ...]
    lack: Lack
    status: str | None = None  # of a failure


@dataclass(frozen=True)
class Exclusion:
    """Why a piece of work is left out. With no field set, it has no weight."""

    lacking: tuple[Lacking, ...] = ()
    flag: Flag | None = None  # one that says that the time may be the host's
    pools: tuple[str, ...] = ()  # those for whose comparisons alone it is left out
    has_newer_type: bool = False
    is_probe: bool = False


class Scores:
    """The pools that can be ranked, and the work that counts between any two of them."""

    def __init__(
        self,
        options: Sequence[Option],
        weights: Sequence[Weight] = (),
        patterns: Collection[str] = (),
        is_priced: bool = False,
    ) -> None:
        """`patterns` are those of `--case`."""
        self._weights = WorkWeights(options, weights)
        self.options = works.by_work_and_pool(self._weights.options)
        # Each pool's fastest option. Failing that, it is one that says why there is none.
        self.best: dict[str, dict[Work, Option]] = defaultdict(dict)
        for work, pools in self.options.items():
            for pool, own in pools.items():
                self.best[pool][work] = max(own, key=lambda one: (one.rate > 0 and one.rate, len(one.rates)))
        self._measured = [
            pool for pool, own in self.best.items() if any(one.result.devices for one in own.values())
        ]
        self._probes = set() if weights else self._needless_probes(patterns)
        weighted = [
            work for work in self.options if self._weights.has_weight(work) and work not in self._probes
        ]
        self._compared = [work for work in weighted if self._is_compared(work, bool(weights))]
        if weights:  # a line of which no pool delivers anything is still what the user asked for
            met = {self._weights.owner(work) for work in self._compared}
            self._compared += [work for work in weighted if self._weights.owner(work) not in met]
        # A pool that lacks one of these is disqualified.
        self._mandatory = self._weights.required(self._compared)
        self._counted = self._weights.counted(self._compared)
        # The work that each pool is disqualified by, under the reason.
        self.disqualified: dict[str, dict[Lacking, list[str]]] = {}
        for pool in self.best:
            for work in self._mandatory:
                if (lacking := self._lacking(pool, work)) and lacking.lack != Lack.NO_RATIO:
                    self.disqualified.setdefault(pool, {}).setdefault(lacking, []).append(work.label)
        self.pools = [pool for pool in self._measured if pool not in self.disqualified]
        # With nothing else to go by, a figure that the host limited is priced as `cost` prices it.
        self._keeps_flagged = is_priced and len(self._counted) == 1
        self._usable = {
            pool: dict.fromkeys(work for work in weighted if self._tells(pool, work, self._keeps_flagged))
            for pool in self.best
        }
        # Most pools have the same work, and so share their weights.
        first: dict[frozenset[Work], str] = {}
        self._like = {pool: first.setdefault(frozenset(own), pool) for pool, own in self._usable.items()}
        self._between: dict[tuple[str, str], dict[Work, float]] = {}

    def weights(self, pool: str, other: str) -> dict[Work, float]:
        """Return the weight of each piece of work on which two pools are compared."""
        key = self._like[pool], self._like[other]
        if key not in self._between:
            shared = [work for work in self._usable[pool] if work in self._usable[other]]
            self._between[key] = self._weights.of(self._weights.counted(shared))
        return self._between[key]

    def counted(self, pool: str) -> set[Work]:
        """Return the work on which a pool is compared with any other."""
        return {
            work for other in {self._like[one] for one in self.pools} for work in self.weights(pool, other)
        }

    def left_out(self) -> dict[Exclusion, list[str]]:
        """List the labels of the work that doesn't count for every ranked pool, under the reason."""
        labels: dict[Exclusion, list[str]] = defaultdict(list)
        for work in self.options:
            if exclusion := self._exclusion(work):
                labels[exclusion].append(work.workload if exclusion.is_probe else work.label)
        return dict(labels)

    def _needless_probes(self, patterns: Collection[str]) -> set[Work]:
        """Return the probes that were not asked for, if the pools can be compared without them."""
        probes = {work for work in self.options if works.is_unnamed_probe(work, patterns)}
        telling = (
            sum(self._tells(pool, work) for pool in self._measured) for work in self.options.keys() - probes
        )
        return probes if max(telling, default=0) >= (2 if len(self._measured) > 1 else 1) else set()

    def _is_compared(self, work: Work, is_weighted_by_user: bool) -> bool:
        """Say whether the pools are compared on some work. What a single pool was given tells nothing."""
        lacks = [self._lacking(pool, work) for pool in self._measured]
        if all(lacks):
            return False
        tried = [lacking for lacking in lacks if not lacking or lacking.lack != Lack.NOT_COMPARABLE]
        return is_weighted_by_user or len(tried) > 1 or len(lacks) == 1

    def _lacking(self, pool: str, work: Work) -> Lacking | None:
        option = self.best[pool].get(work)
        if option is None or not len(option.rates):
            return Lacking((pool,), Lack.NOT_COMPARABLE)
        if math.isnan(option.rate):
            return Lacking((pool,), Lack.NO_RATIO)
        if option.rate > 0:
            return None
        if option.result.status == Status.UNSUPPORTED:
            return Lacking((pool,), Lack.UNSUPPORTED)
        return Lacking((pool,), Lack.FAILED, next(iter(option.result.failures), "a speed of 0"))

    def _tells(self, pool: str, work: Work, even_if_flagged: bool = False) -> bool:
        """Say whether a piece of work tells of a pool's speed."""
        return not self._lacking(pool, work) and (even_if_flagged or not self.best[pool][work].host_flag)

    def _exclusion(self, work: Work) -> Exclusion | None:
        if work in self._probes:
            return Exclusion(is_probe=True)
        if not self._weights.has_weight(work):
            return Exclusion()
        if work in self._compared and work not in self._counted:
            return Exclusion(has_newer_type=True)
        by_reason: dict[tuple[Lack, str | None], list[str]] = defaultdict(list)
        for pool in self.pools if work in self._mandatory else self._measured:
            if lacking := self._lacking(pool, work):
                by_reason[lacking.lack, lacking.status].append(pool)
        if by_reason:
            lacks = tuple(Lacking(tuple(pools), *reason) for reason, pools in by_reason.items())
            without = tuple(pool for pool in self.pools if self._lacking(pool, work))
            return Exclusion(lacks, pools=without if len(self.pools) - len(without) > 1 else ())
        flags = {pool: flag for pool in self.pools if (flag := self.best[pool][work].host_flag)}
        if not flags or self._keeps_flagged:
            return None
        counts_for_others = len(self.pools) - len(flags) > 1
        return Exclusion(flag=next(iter(flags.values())), pools=tuple(flags) if counts_for_others else ())

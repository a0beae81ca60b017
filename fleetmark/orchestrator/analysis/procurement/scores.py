"""Compares pools two at a time, so that no third pool bears on their order.

One pool's speed-up over another is the weighted geometric mean over the cases that both deliver. A pool that
lacks a case that counts is disqualified, and does not take the case from the others.
"""

import enum
import math
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from fleetmark.orchestrator.analysis.procurement.case_weights import CaseWeights
from fleetmark.orchestrator.analysis.procurement.delivery import Delivery, by_pool_and_case
from fleetmark.orchestrator.analysis.record.comparability import CaseKey
from fleetmark.orchestrator.inputs.weights import Weight
from fleetmark.orchestrator.model.flags import Effect, Flag, with_effect
from fleetmark.orchestrator.model.status import Status


class Lack(enum.Enum):
    """Why a pool has no speed-up on a case."""

    NOT_COMPARABLE = enum.auto()  # it has no result that is comparable with the others'
    UNSUPPORTED = enum.auto()
    FAILED = enum.auto()
    NO_RATIO = enum.auto()  # less is better, and its value is 0 or less


@dataclass(frozen=True)
class Lacking:
    """Pools that have no speed-up on a case, for one reason."""

    pools: tuple[str, ...]
    lack: Lack
    status: str | None = None  # of a failure


@dataclass(frozen=True)
class Exclusion:
    """Why a case is left out. With no field set, it has no weight."""

    lacking: tuple[Lacking, ...] = ()
    flag: Flag | None = None  # one that says that the time may be the host's
    pools: tuple[str, ...] = ()  # those for whose comparisons alone it is left out
    has_newer_type: bool = False


class Scores:
    """The pools that can be ranked, and the speed-up of any pool over any other."""

    def __init__(self, deliveries: Sequence[Delivery], weights: Sequence[Weight] = ()) -> None:
        self.deliveries = by_pool_and_case(deliveries)
        self._labels = {delivery.result.key: delivery.result.case for delivery in deliveries}
        self._workloads = {delivery.result.key: delivery.result.workload for delivery in deliveries}
        self._weights = CaseWeights([delivery.result for delivery in deliveries], weights)
        self._measured = [
            pool
            for pool, cases in self.deliveries.items()
            if any(one.result.devices for one in cases.values())
        ]
        self._weighted = [case for case in self._labels if self._weights.has_weight(case)]
        self._compared = [case for case in self._weighted if self._is_compared(case, bool(weights))]
        if weights:  # a line of which no pool delivers anything is still what the user asked for
            met = {self._weights.owner(case) for case in self._compared}
            self._compared += [case for case in self._weighted if self._weights.owner(case) not in met]
        # A pool that lacks one of these is disqualified.
        self._mandatory = self._weights.required(self._compared)
        self._counted = self._weights.counted(self._compared)
        # The cases that each pool is disqualified by, under the reason.
        self.disqualified: dict[str, dict[Lacking, list[str]]] = {}
        for pool in self.deliveries:
            for case in self._mandatory:
                if (lacking := self._lacking(pool, case)) and lacking.lack != Lack.NO_RATIO:
                    self.disqualified.setdefault(pool, {}).setdefault(lacking, []).append(self._labels[case])
        self.pools = [pool for pool in self._measured if pool not in self.disqualified]
        self._usable = {pool: self._usable_cases(pool) for pool in self.deliveries}

    def case_weights(
        self, pool: str, other: str, without_workload: str | None = None
    ) -> dict[CaseKey, float]:
        """Return the weight of each case on which two pools are compared."""
        shared = [case for case in self._usable[pool] if case in self._usable[other]]
        cases = self._weights.counted(shared)
        return self._weights.of([case for case in cases if self._workloads[case] != without_workload])

    def speedup(self, pool: str, other: str, without_workload: str | None = None) -> float:
        """Return how much more a device of `pool` delivers than one of `other`, or NaN if nothing tells."""
        return self._mean_speedup(pool, other, self.case_weights(pool, other, without_workload))

    def speedups_by_workload(self, pool: str, other: str) -> dict[str, float]:
        """Return the speed-up of `pool` over `other` in each workload on which they are compared."""
        weights: dict[str, dict[CaseKey, float]] = defaultdict(dict)
        for case, weight in self.case_weights(pool, other).items():
            weights[self._workloads[case]][case] = weight
        return {workload: self._mean_speedup(pool, other, cases) for workload, cases in weights.items()}

    def _mean_speedup(self, pool: str, other: str, weights: dict[CaseKey, float]) -> float:
        ours, theirs = self.deliveries[pool], self.deliveries[other]
        logs = [weight * math.log(ours[case].speed / theirs[case].speed) for case, weight in weights.items()]
        return math.exp(sum(logs) / sum(weights.values())) if logs else math.nan

    def workloads(self, cases: Collection[CaseKey]) -> list[str]:
        return list(dict.fromkeys(self._workloads[case] for case in cases))

    def left_out(self) -> dict[Exclusion, list[str]]:
        """List the labels of the cases that don't count for every ranked pool, under the reason."""
        labels: dict[Exclusion, list[str]] = defaultdict(list)
        for case, label in self._labels.items():
            if exclusion := self._exclusion(case):
                labels[exclusion].append(label)
        return dict(labels)

    def _is_compared(self, case: CaseKey, is_weighted_by_user: bool) -> bool:
        """Say whether the pools are compared on a case. One that a single pool was given tells nothing."""
        lacks = [self._lacking(pool, case) for pool in self._measured]
        if all(lacks):
            return False
        tried = [lacking for lacking in lacks if not lacking or lacking.lack != Lack.NOT_COMPARABLE]
        return is_weighted_by_user or len(tried) > 1 or len(lacks) == 1

    def _lacking(self, pool: str, case: CaseKey) -> Lacking | None:
        delivery = self.deliveries[pool].get(case)
        if delivery is None or not len(delivery.speeds):
            return Lacking((pool,), Lack.NOT_COMPARABLE)
        if math.isnan(delivery.speed):
            return Lacking((pool,), Lack.NO_RATIO)
        if delivery.speed > 0:
            return None
        if delivery.result.status == Status.UNSUPPORTED:
            return Lacking((pool,), Lack.UNSUPPORTED)
        return Lacking((pool,), Lack.FAILED, next(iter(delivery.result.failures), "a speed of 0"))

    def _host_flag(self, pool: str, case: CaseKey) -> Flag | None:
        warnings = self.deliveries[pool][case].result.warnings
        return next((flag for flag in with_effect(Effect.TIMES_THE_HOST) if flag in warnings), None)

    def _usable_cases(self, pool: str) -> dict[CaseKey, None]:
        """Return the weighted cases that tell of a pool's speed, as an ordered set."""
        delivered = (case for case in self._weighted if not self._lacking(pool, case))
        return dict.fromkeys(case for case in delivered if not self._host_flag(pool, case))

    def _exclusion(self, case: CaseKey) -> Exclusion | None:
        if not self._weights.has_weight(case):
            return Exclusion()
        if case in self._compared and case not in self._counted:
            return Exclusion(has_newer_type=True)
        by_reason: dict[tuple[Lack, str | None], list[str]] = defaultdict(list)
        for pool in self.pools if case in self._mandatory else self._measured:
            if lacking := self._lacking(pool, case):
                by_reason[lacking.lack, lacking.status].append(pool)
        if by_reason:
            lacks = tuple(Lacking(tuple(pools), *reason) for reason, pools in by_reason.items())
            without = tuple(pool for pool in self.pools if self._lacking(pool, case))
            return Exclusion(lacks, pools=without if len(self.pools) - len(without) > 1 else ())
        flags = {pool: flag for pool in self.pools if (flag := self._host_flag(pool, case))}
        if not flags:
            return None
        counts_for_others = len(self.pools) - len(flags) > 1
        return Exclusion(flag=next(iter(flags.values())), pools=tuple(flags) if counts_for_others else ())

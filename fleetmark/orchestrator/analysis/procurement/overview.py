"""Adds to a comparison what its medians hide: the slow devices, and which pool is the fastest overall."""

from collections.abc import Mapping
from dataclasses import dataclass

from fleetmark.orchestrator.analysis.compare.comparison import Comparison
from fleetmark.orchestrator.analysis.compare.pool_result import PoolResult
from fleetmark.orchestrator.analysis.procurement import ranking
from fleetmark.orchestrator.analysis.procurement.delivery import Delivery, deliveries
from fleetmark.orchestrator.analysis.record.comparability import CaseKey
from fleetmark.orchestrator.analysis.record.record import Record
from fleetmark.orchestrator.model.flags import Effect, with_effect

# Healthy devices differ by a few percent. One with less than this share of the better ones' speed is named.
MIN_USUAL_SHARE = 0.85


@dataclass(frozen=True)
class Unevenness:
    """The devices of a pool that its median on one case does not stand for."""

    slow_ids: frozenset[str] = frozenset()
    slowest_share: float = 1.0  # of the speed of the pool's better devices
    too_fast: int = 0  # devices that probably skipped work


@dataclass(frozen=True)
class Overview:
    """A comparison, and the ranking that `rank` gives it without prices or weights."""

    comparison: Comparison
    ranking: ranking.Ranking
    uneven: Mapping[tuple[str, CaseKey], Unevenness]  # by pool and case

    def unevenness(self, result: PoolResult) -> Unevenness:
        return self.uneven.get((result.pool, result.key), Unevenness())


def overview(comparison: Comparison, record: Record) -> Overview:
    """Rank the pools of a comparison by speed, and find the devices that are far from their pool."""
    delivered = deliveries(comparison, record)
    return Overview(
        comparison,
        ranking.rank(comparison, record, ranking.RankOptions(), delivered),
        {(one.result.pool, one.result.key): _unevenness(one) for one in delivered if _times_devices(one)},
    )


def _times_devices(delivery: Delivery) -> bool:
    """Say whether a difference between the figures is one between the devices."""
    other_causes = with_effect(Effect.TIMES_THE_HOST, Effect.DISPLACED)
    return delivery.good_speed > 0 and not any(flag in delivery.result.warnings for flag in other_causes)


def _unevenness(delivery: Delivery) -> Unevenness:
    shares = delivery.speeds / delivery.good_speed
    is_slow = (shares > 0) & (shares < MIN_USUAL_SHARE)  # one with 0 has failed
    return Unevenness(
        slow_ids=frozenset(delivery.device_ids[is_slow]),
        slowest_share=float(shares[is_slow].min(initial=1.0)),
        too_fast=delivery.doubted,
    )

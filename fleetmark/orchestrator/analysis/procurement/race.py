"""Orders the pools by comparing each with each other, and tries how firmly the first one leads."""

from collections.abc import Mapping
from dataclasses import dataclass

import pandas as pd

from fleetmark.orchestrator.analysis.procurement.scores import Scores
from fleetmark.orchestrator.analysis.statistics import arrays, ratios
from fleetmark.orchestrator.analysis.statistics.noise import Noise

# Merits that differ by less than this share differ only by rounding, and tie.
TIE_TOLERANCE = 1e-9


@dataclass(frozen=True)
class Race:
    """The pools that get a rank, with the cost of one device of each."""

    scores: Scores
    costs: Mapping[str, float]

    def merit(self, pool: str, other: str, without_workload: str | None = None) -> float:
        """Return how much more `pool` delivers for the money than `other`, or NaN if nothing tells."""
        return self.scores.speedup(pool, other, without_workload) * self.costs[other] / self.costs[pool]

    def merits_by_workload(self, pool: str, other: str) -> dict[str, float]:
        """Return how much more `pool` delivers for the money than `other` in each workload."""
        speedups = self.scores.speedups_by_workload(pool, other)
        return {name: speedup * self.costs[other] / self.costs[pool] for name, speedup in speedups.items()}

    def places(self, without_workload: str | None = None) -> dict[str, int]:
        """Rank the pools from 1, by how many others beat each. Pools that beat each other in a circle tie."""
        defeats = {
            pool: sum(self.merit(other, pool, without_workload) > 1 + TIE_TOLERANCE for other in self.costs)
            for pool in self.costs
        }
        return {pool: 1 + sum(other < own for other in defeats.values()) for pool, own in defeats.items()}

    def best(self, without_workload: str | None = None) -> str:
        places = self.places(without_workload)
        return min(places, key=places.__getitem__)

    def chances_of_best(self) -> dict[str, float]:
        """Return how often each pool would come first with other hosts and devices of its kind."""
        best = self.best()
        if len(self.costs) < 2 or not all(self.scores.case_weights(pool, best) for pool in self.costs):
            return {}
        merits = [self.merit(pool, best) for pool in self.costs]
        chances = ratios.chances_of_best(merits, [self._error(pool, best) for pool in self.costs])
        return dict(zip(self.costs, chances, strict=True))

    def _error(self, pool: str, other: str) -> Noise:
        """Return the error of a pool's score, from each device's weighted share of its pool's speed."""
        frames = []
        for case, weight in self.scores.case_weights(pool, other).items():
            one = self.scores.deliveries[pool][case]
            columns = {"host": one.hosts, "share": weight * one.speeds / one.speed, "weight": weight}
            frames.append(pd.DataFrame(columns, one.device_ids))
        devices = pd.concat(frames).groupby(level=0).agg({"host": "first", "share": "sum", "weight": "sum"})
        shares = (devices["share"] / devices["weight"]).to_numpy()
        return ratios.error_of_mean(shares, arrays.host_numbers(devices["host"]))

    def winners_without_each_workload(self) -> dict[str, str]:
        """Return the pool that comes first once a workload is dropped, if there are several workloads."""
        best = self.best()
        counted = [
            case for pool in self.costs if pool != best for case in self.scores.case_weights(best, pool)
        ]
        workloads = self.scores.workloads(counted)
        return {workload: self.best(workload) for workload in workloads} if len(workloads) > 1 else {}

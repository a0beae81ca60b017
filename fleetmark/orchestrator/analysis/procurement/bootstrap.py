"""Estimates how much each pool's score would vary with another choice of its devices."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from fleetmark.orchestrator.analysis.procurement.delivery import Delivery
from fleetmark.orchestrator.analysis.record.comparability import CaseKey
from fleetmark.orchestrator.analysis.spread import Floats

# With so many, a chance is known to about one point.
RESAMPLES = 2000


def score_factors(
    deliveries: Mapping[CaseKey, Delivery], weights: Mapping[CaseKey, float], generator: np.random.Generator
) -> Floats | None:
    """Redraw a pool's hosts, or its devices if it has one host, and return each draw's factor on its score.

    There is none for a pool of one device.
    """
    devices = _relative_speeds(deliveries, weights)
    if len(devices) < 2:
        return None
    hosts = devices.groupby(level="host").agg(["sum", "size"])
    if len(hosts) > 1:
        sums, sizes = hosts["sum"].to_numpy(), hosts["size"].to_numpy()
    else:
        sums, sizes = devices.to_numpy(), np.ones(len(devices))
    drawn = generator.integers(len(sums), size=(RESAMPLES, len(sums)), dtype=np.int32)
    factors = sums[drawn].sum(axis=1) / sizes[drawn].sum(axis=1) / devices.mean()
    # A few hosts vary less than their pool does, and show only roughly by how much. So each draw is widened
    # as in Student's t distribution. Otherwise two fast devices would prove a pool faster than two slow ones.
    widening = np.sqrt(len(sums) / generator.chisquare(len(sums) - 1, RESAMPLES))
    # Widening by 3 turns 1.1 into 1.3, and 1/1.1 into 1/1.3. A power would swamp even a tenfold lead.
    faster, slower = np.maximum(factors, 1), np.minimum(factors, 1)
    return (1 + (faster - 1) * widening) * slower / (slower + (1 - slower) * widening)


def _relative_speeds(deliveries: Mapping[CaseKey, Delivery], weights: Mapping[CaseKey, float]) -> pd.Series:
    """Return each device's weighted speed over its pool's, by host and device."""
    frames = [
        pd.DataFrame(
            {
                "host": deliveries[case].hosts,
                "device_id": deliveries[case].device_ids,
                "speed": weight * deliveries[case].speeds / deliveries[case].speed,
                "weight": weight,
            }
        )
        for case, weight in weights.items()
    ]
    devices = pd.concat(frames).groupby(["host", "device_id"]).sum()
    return devices["speed"] / devices["weight"]

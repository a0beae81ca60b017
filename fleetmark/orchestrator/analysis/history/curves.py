"""Makes the lines of the report's timelines, from the figures as they were measured."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from fleetmark.orchestrator.analysis.history import pool_trends
from fleetmark.orchestrator.analysis.history.records import PoolCurves
from fleetmark.orchestrator.analysis.statistics import arrays
from fleetmark.orchestrator.analysis.statistics.arrays import Values

MAX_DEVICES = 8
BASELINE_NIGHTS = 3


def of_pool(
    pool: str, figures: Values, device_ids: Sequence[str], slowdowns: Mapping[int, pool_trends.Slowdown]
) -> PoolCurves:
    """Draw a pool's spread and its slowed devices. `figures`, by case, night and device, are changed."""
    for of_case in figures:
        pool_trends.centre(of_case)
        of_case -= _start(arrays.median(of_case, axis=1))
    means = arrays.mean(figures)
    low, middle, high = pd.DataFrame(means).quantile([0.1, 0.5, 0.9], axis=1).to_numpy()
    devices = {}
    worst_first = sorted(
        slowdowns.items(), key=lambda item: (item[1].shape.has_recovered, -item[1].shape.size)
    )
    for column, slowdown in worst_first[:MAX_DEVICES]:
        values = means[:, column] if slowdown.cases > len(figures) / 2 else figures[slowdown.case, :, column]
        before = np.where(np.arange(len(values)) < slowdown.shape.night, values - middle, np.nan)
        devices[device_ids[column]] = values - _start(before)
    return PoolCurves(pool, low, middle, high, devices)


def _start(values: Values) -> float:
    """Return the level of the first few known values."""
    known = values[~np.isnan(values)][:BASELINE_NIGHTS]
    return float(np.median(known)) if len(known) else 0.0

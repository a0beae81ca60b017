"""Lists the slowest layers of each profiled case, with the pools side by side."""

from dataclasses import dataclass

import pandas as pd

from fleetmark.orchestrator.analysis.compare.layer_times import LayerResult, by_case, per_layer
from fleetmark.orchestrator.analysis.record.record import Record
from fleetmark.orchestrator.model.errors import InputError
from fleetmark.orchestrator.report.html.large_tables import LargeTables

# `fleetmark layers` shows them all.
MAX_CASES = 20
MAX_LAYERS = 8
# Of each pool. One device's profile is hundreds of rows.
MAX_DEVICES = 16


@dataclass(frozen=True)
class Profile:
    """The slowest layers of one case."""

    case: str
    pools: list[LayerResult]  # any one layer of each pool, for the pool's totals
    lines: list[tuple[LayerResult, list[LayerResult | None]]]  # a layer, and its result in each pool


def profiles(record: Record, tables: LargeTables, baseline: str | None) -> list[Profile]:
    """Return the profile of each case that has one."""
    devices = pd.concat(run.devices.select(["device_id", "pool"]).to_pandas() for run in record.runs)
    timings = tables.layers(devices.groupby("pool").head(MAX_DEVICES)["device_id"])
    if not timings.num_rows:
        return []
    try:
        results = per_layer(record, timings, baseline)
    except InputError:  # the baseline has no profile
        return []
    return [_profile(case_results) for case_results in by_case(results)[:MAX_CASES]]


def _profile(results: list[LayerResult]) -> Profile:
    pools = {result.pool: result for result in results}
    by_pool_and_layer = {(result.pool, result.index): result for result in results}
    first_pool = [result for result in results if result.pool == results[0].pool]
    slowest = sorted(first_pool, key=lambda result: -result.time_ms)[:MAX_LAYERS]
    lines = [(layer, [by_pool_and_layer.get((pool, layer.index)) for pool in pools]) for layer in slowest]
    return Profile(results[0].case, list(pools.values()), lines)

"""Compares the pools layer by layer, over the devices whose figures count."""

from dataclasses import dataclass, fields

import pandas as pd
import pyarrow as pa

from fleetmark.orchestrator.analysis.compare.comparison import choose_baseline
from fleetmark.orchestrator.analysis.record.comparability import KEY_COLUMNS, POOL_CASE, CaseKey
from fleetmark.orchestrator.analysis.record.counting import drop_displaced
from fleetmark.orchestrator.analysis.record.record import Record

ATTEMPT_COLUMNS = ["run_id", "device_id", "case_id", "attempt"]
LAYER_COLUMNS = ["index", "name", "phase", "type"]
SHAPE_COLUMNS = ["kernel", "stride", "input_shape", "input_layout", "output_shape", "output_layout"]


@dataclass(frozen=True, kw_only=True)
class LayerResult:
    """The median time of one layer over one pool's devices."""

    pool: str
    case: str
    index: int  # from 1, in the order that the layers ran
    name: str
    phase: str  # forward or backward
    type: str
    time_ms: float
    share: float  # of the pass
    speedup: float | None  # over the baseline
    kernel: str | None
    stride: str | None
    input_shape: str | None
    input_layout: str | None
    output_shape: str | None
    output_layout: str | None
    pass_ms: float  # of a whole pass that was not profiled
    accounted: float  # the sum of the shares of all the case's layers
    devices: int
    contended: bool  # whether every measurement was
    baseline: str
    implementation: str
    case_id: str
    variant: str
    node_load: str

    @property
    def key(self) -> CaseKey:
        return CaseKey(self.case_id, self.variant, self.implementation, self.node_load)


def per_layer(record: Record, layers: pa.Table, baseline: str | None = None) -> list[LayerResult]:
    """Return a result for each pool, case and layer. `layers` has the rows of layers.parquet."""
    figures = drop_displaced(record.figures, within=["pool_case"])
    figures = figures.assign(device_id=figures["stored_id"], contended=figures["displaced"])
    timings = layers.select(
        [*ATTEMPT_COLUMNS, *LAYER_COLUMNS, *SHAPE_COLUMNS, "time_ms", "pass_ms"]
    ).to_pandas()
    timings = timings.merge(
        figures[sorted({*ATTEMPT_COLUMNS, *POOL_CASE, "case", "contended"})], on=ATTEMPT_COLUMNS
    )
    if timings.empty:
        return []

    summaries = dict.fromkeys([*SHAPE_COLUMNS, "case", "contended"], "first")
    summaries |= {"time_ms": "median", "pass_ms": "median", "device_id": "nunique"}
    table = timings.groupby([*POOL_CASE, *LAYER_COLUMNS], sort=False).agg(summaries)
    table = table.rename(columns={"device_id": "devices"}).reset_index()
    table["share"] = table["time_ms"] / table["pass_ms"]
    table["accounted"] = table.groupby(POOL_CASE)["share"].transform("sum")

    profiles = table.drop_duplicates(POOL_CASE)
    baseline = choose_baseline(baseline, list(zip(profiles["pool"], profiles["devices"], strict=True)))
    table = _with_speedups(table, baseline)
    table = table.assign(case_order=pd.factorize(table["case_id"])[0], is_other=table["pool"] != baseline)
    table = table.sort_values(["case_order", *KEY_COLUMNS, "is_other", "pool", "index"])
    table = table[[field.name for field in fields(LayerResult)]]
    return [LayerResult(**row) for row in table.astype(object).where(table.notna(), None).to_dict("records")]


def by_case(results: list[LayerResult]) -> list[list[LayerResult]]:
    """Gather the results of each case, over all its pools and layers."""
    cases: dict[CaseKey, list[LayerResult]] = {}
    for result in results:
        cases.setdefault(result.key, []).append(result)
    return list(cases.values())


def _with_speedups(table: pd.DataFrame, baseline: str) -> pd.DataFrame:
    same_layer = [*KEY_COLUMNS, *LAYER_COLUMNS]
    reference = table.loc[table["pool"] == baseline, [*same_layer, "time_ms"]]
    table = table.merge(reference.rename(columns={"time_ms": "baseline_ms"}), on=same_layer, how="left")
    speedup = table["baseline_ms"] / table["time_ms"].where(table["time_ms"] > 0)
    return table.assign(baseline=baseline, speedup=speedup)

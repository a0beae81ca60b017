"""Brings a run that an earlier release wrote up to date as it is read. Nothing stored is changed."""

import re
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from fleetmark.orchestrator.model.gpus.names import sold_gb
from fleetmark.orchestrator.model.run import AnyRun
from fleetmark.orchestrator.model.status import Status

LARGE_POOL = re.compile(r"(.+) (\d{3})GB")
FREED_GRAPH = re.compile(r"launch_latency\[.*mode=graph\]")
FREED_GRAPH_MESSAGE = (
    "The release of Fleetmark that ran this case failed it on every GPU, by a fault of its own. Run it again."
)


def up_to_date(run: AnyRun) -> AnyRun:
    """Apply every migration."""
    return _without_false_wrong_results(_with_current_pool_names(run))


def _without_false_wrong_results(run: AnyRun) -> AnyRun:
    """Make errors of the wrong results of launch_latency's first graph, which read a tensor that was freed.

    Nothing clears a wrong result, so every GPU that ran `standard` would stay rejected.
    """
    rows = run.measurements
    graphs = [case["case"] for case in run.planned_cases if FREED_GRAPH.fullmatch(case["case"])]
    if not graphs:
        return run
    is_old = pc.and_(pc.is_in(rows["case"], pa.array(graphs)), pc.equal(rows["implementation_version"], 1))
    is_false = pc.and_(is_old, pc.equal(rows["status"], Status.WRONG_RESULT.value)).fill_null(False)
    for name, text in (("status", Status.ERROR.value), ("message", FREED_GRAPH_MESSAGE)):
        if pc.any(is_false).as_py():
            mended = pc.if_else(is_false, text, rows[name].cast(pa.string()))
            rows = rows.set_column(rows.column_names.index(name), name, mended)
    return replace(run, measurements=rows)


def _with_current_pool_names(run: AnyRun) -> AnyRun:
    """Rename the pools that were named by their usable memory, as a B200's was by 179GB and not 180GB.

    Otherwise the same GPUs would be in two pools, and a newer run could not clear or confirm an older one.
    """
    if run.is_imported or not any(map(LARGE_POOL.fullmatch, run.devices["pool"].unique().to_pylist())):
        return run
    models = set(run.devices["name"].to_pylist())

    def current(pool: str) -> str:
        match = LARGE_POOL.fullmatch(pool)
        return f"{match[1]} {sold_gb(int(match[2]))}GB" if match and match[1] in models else pool

    def renamed(table: pa.Table) -> pa.Table:
        pools = table["pool"].cast(pa.string())
        old = pools.unique()
        new = pa.array(map(current, old.to_pylist()), pa.string())
        if new.equals(old):
            return table
        return table.set_column(table.column_names.index("pool"), "pool", new.take(pc.index_in(pools, old)))

    return replace(run, devices=renamed(run.devices), measurements=renamed(run.measurements))

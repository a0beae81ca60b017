"""Brings a run that an earlier release wrote up to date as it is read. Nothing stored is changed."""

import re
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from fleetmark.orchestrator.model.gpus.names import sold_gb
from fleetmark.orchestrator.model.manifest import Manifest
from fleetmark.orchestrator.model.run import AnyRun
from fleetmark.orchestrator.model.status import Status
from fleetmark.orchestrator.store import schema

LARGE_POOL = re.compile(r"(.+) (\d{3})GB")
FREED_GRAPH = re.compile(r"launch_latency\[.*mode=graph\]")
FREED_GRAPH_MESSAGE = (
    "The release of Fleetmark that ran this case failed it on every GPU, by a fault of its own. Run it again."
)
# The first release did not list its columns in the manifest.
FIRST_COLUMNS = {
    "measurements": """
        host workload_version parent_case_id implementation threads node_load group_id group_rank
        attempt_reason message samples calls_per_sample timing uncertainty flops bytes item_count metrics
        error peak_memory_bytes contention gpu_busy_share sm_clock_mhz memory_clock_mhz temperature_c power_w
        power_limit_w energy_j energy_source throttle_reasons pcie_gen pcie_width tf32 cache isolation
        uuid_confirmed niceness started_at duration_s
    """,
    "devices": """
        run_id host kind name node_id index parent_id memory_bytes capability serial pci_address vbios
        power_limit_w default_power_limit_w max_sm_clock_mhz max_pcie_gen max_pcie_width driver_version
        cuda_driver_version host_cpu host_cores python_version torch_version spconv_version fault
    """,
}


def up_to_date(run: AnyRun) -> AnyRun:
    """Apply every migration."""
    return _without_false_wrong_results(_with_current_pool_names(run))


def written_columns(manifest: Manifest, table: str) -> list[str]:
    """List the columns that a run wrote to its table of measurements or of devices."""
    written = manifest.get("tables", {}).get(table)
    return written["columns"] if written else FIRST_COLUMNS[table].split()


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
            rows = schema.with_column(rows, name, mended)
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
        return schema.with_column(table, "pool", new.take(pc.index_in(pools, old)))

    return replace(run, devices=renamed(run.devices), measurements=renamed(run.measurements))

"""Benchmark every GPU of a Ray cluster and compare the pools.

The names below are the whole public interface; the subpackages are private.
"""

from fleetmark.orchestrator import VERSION
from fleetmark.orchestrator.api import (
    check,
    compare,
    cost,
    devices,
    diff,
    history,
    import_results,
    layers,
    list_workloads,
    load,
    rank,
    report,
    run,
    selftest,
    submit,
)
from fleetmark.orchestrator.model.errors import FleetmarkError
from fleetmark.orchestrator.session.preflight import preflight
from fleetmark.workloads.api import Benchmark, Device, Unsupported, WrongResult, workload

__version__ = VERSION
__all__ = [
    "Benchmark",
    "Device",
    "FleetmarkError",
    "Unsupported",
    "WrongResult",
    "check",
    "compare",
    "cost",
    "devices",
    "diff",
    "history",
    "import_results",
    "layers",
    "list_workloads",
    "load",
    "preflight",
    "rank",
    "report",
    "run",
    "selftest",
    "submit",
    "workload",
]

"""The registry of acceptance rules. A rule takes the `FleetResults` and yields findings."""

from collections.abc import Callable, Iterable
from importlib import import_module

from fleetmark.orchestrator.analysis.acceptance.findings import Finding
from fleetmark.orchestrator.analysis.acceptance.fleet_results import FleetResults

Rule = Callable[[FleetResults], Iterable[Finding]]

# Each of these modules has a rule called `findings`. A device lists findings of one verdict in this order.
RULE_MODULES = [
    "absent_gpus",
    "failures",
    "implausible_values",
    "missing_figures",
    "health_flags",
    "health_signals",
    "contention",
    "memory_coverage",
    "digests",
    "node_pairs",
    "gpu_pair_faults",
    "contract",
    "published_figures",
    "one_way_copies",
    "reference_run",
    "sag",
    "slow_devices",
    "slow_hosts",
    "few_leaders",
    "relapses",
]
RULES: list[Rule] = [import_module(f"{__name__}.{name}").findings for name in RULE_MODULES]

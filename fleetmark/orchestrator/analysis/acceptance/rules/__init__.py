"""Lists the acceptance rules. A rule takes the `FleetResults` and yields findings."""

from collections.abc import Callable, Iterable

from fleetmark.orchestrator.analysis.acceptance.findings import Finding
from fleetmark.orchestrator.analysis.acceptance.fleet_results import FleetResults
from fleetmark.orchestrator.analysis.acceptance.rules import (
    contract,
    coverage,
    digests,
    faults,
    pairs,
    published_figures,
    reference_run,
    speed,
    stragglers,
    traffic,
    uplinks,
)

# A device lists its findings of one verdict in this order.
RULES: list[Callable[[FleetResults], Iterable[Finding]]] = [
    coverage.absent_gpus,
    faults.failed_cases,
    faults.failed_pairs,
    faults.implausible_values,
    coverage.missing_figures,
    coverage.no_longer_supported,
    coverage.stale_figures,
    coverage.light_loads,
    faults.raised_flags,
    faults.health_signals,
    coverage.contention,
    coverage.untested_memory,
    digests.odd_outputs,
    traffic.transports_and_rates,
    pairs.node_pairs,
    uplinks.slow_uplinks,
    pairs.gpu_pairs,
    stragglers.slow_groups,
    contract.broken_terms,
    published_figures.off_published,
    published_figures.one_way_copies,
    reference_run.off_reference,
    speed.sags,
    speed.slow_devices,
    speed.slow_hosts,
    speed.few_leaders,
    faults.slow_at_times,
    faults.relapses,
]

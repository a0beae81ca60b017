"""Warns of a slow host among a few. It moves its pool's median and MAD, so none of its devices stands out."""

from collections.abc import Iterator

from fleetmark.orchestrator.analysis.acceptance.findings import Finding, SlowHost, Verdict
from fleetmark.orchestrator.analysis.acceptance.fleet_results import FleetResults
from fleetmark.orchestrator.analysis.acceptance.outliers import MIN_OUTLIER_GAP, MIN_RELIABLE_POOL
from fleetmark.orchestrator.model.flags import Effect, with_effect

# Twice an outlier's gap, as no test can confirm a gap between so few hosts.
MIN_HOST_GAP = 2 * MIN_OUTLIER_GAP


def findings(fleet: FleetResults) -> Iterator[Finding]:
    """Compare each host's typical figure with the other hosts'."""
    judged = fleet.judged
    is_doubtful = fleet.record.has_flag(judged, with_effect(Effect.DISPLACED, Effect.TIMES_THE_HOST))
    # A value of 0 or less is a count, and says nothing of speed.
    is_speed = judged.groupby("pool_case")["value"].transform("min") > 0
    usable = judged.loc[
        judged["group_scope"].isna() & is_speed & ~is_doubtful & ~judged["is_flattered"],
        ["pool", "host", "device_id", "worse"],
    ]
    for _, figures in usable.groupby("pool"):
        has_few_hosts = 1 < figures["host"].nunique() < MIN_RELIABLE_POOL
        if not has_few_hosts or figures["device_id"].nunique() < MIN_RELIABLE_POOL:
            continue
        host_gaps = figures.groupby("host")["worse"].median()
        for host, gap in host_gaps.items():
            worse = (1 + gap) / (1 + host_gaps.drop(host).median()) - 1
            if worse > MIN_HOST_GAP:
                for device_id in figures.loc[figures["host"] == host, "device_id"].unique():
                    yield SlowHost(verdict=Verdict.WARN, device_id=device_id, worse=worse)

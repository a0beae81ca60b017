"""Finds the GPUs that copy far slower to their host than from it, or the reverse. Both use one link."""

from collections.abc import Iterator
from dataclasses import dataclass

import pandas as pd

from fleetmark.orchestrator.analysis.acceptance.findings import Finding, Verdict
from fleetmark.orchestrator.analysis.acceptance.fleet_results import FleetResults
from fleetmark.orchestrator.model.flags import Effect, with_effect
from fleetmark.orchestrator.model.gpus.table import HOST_COPIES

# Healthy hosts differ by about 15%. Copies of several GPUs that share a host's memory can differ twofold.
MAX_RATIO = 3.0


@dataclass(frozen=True, kw_only=True)
class OneWayCopy(Finding):
    """A host copy is far slower than the one in the other direction. Rates are in GB/s."""

    rate: float
    other_rate: float
    required: float


def findings(fleet: FleetResults) -> Iterator[Finding]:
    """Warn of the slower direction. The host is as likely a cause as the card."""
    directions = [[rates.figures for rates in fleet.rates if rates.case.task == task] for task in HOST_COPIES]
    if not all(directions):
        return
    inward, outward = map(pd.concat, directions)
    for own, other in ((inward, outward), (outward, inward)):
        own = own[~fleet.record.has_flag(own, with_effect(Effect.DISPLACED, Effect.TIMES_THE_HOST))]
        # Only copies that had as many neighbours copying are alike.
        key = ["device_id", "node_peers"]
        slowest_other = other.groupby(key, dropna=False)["rate"].min().rename("other_rate").reset_index()
        both = own.merge(slowest_other, on=key)
        for row in both[MAX_RATIO * both["rate"] < both["other_rate"]].itertuples():
            yield OneWayCopy(
                verdict=Verdict.WARN,
                device_id=row.device_id,
                case=row.case,
                rate=row.rate,
                other_rate=row.other_rate,
                required=row.other_rate / MAX_RATIO,
            )

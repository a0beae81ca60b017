"""Warns where a few devices are far ahead of their pool. The rest is slow, or the few did other work."""

from collections.abc import Iterator
from dataclasses import dataclass

from fleetmark.orchestrator.analysis.acceptance.causes import Cause
from fleetmark.orchestrator.analysis.acceptance.findings import Finding, Verdict
from fleetmark.orchestrator.analysis.acceptance.fleet_results import FleetResults
from fleetmark.orchestrator.model.flags import Effect, with_effect


@dataclass(frozen=True, kw_only=True)
class BehindLeaders(Finding):
    """A device is like most of its pool, and far behind the pool's fastest devices."""

    value: float
    lead: float
    unit: str
    causes: tuple[Cause, ...]


@dataclass(frozen=True, kw_only=True)
class TooFast(Finding):
    """A device is too far ahead of its pool to have done the same work."""

    value: float
    median: float
    unit: str


def findings(fleet: FleetResults) -> Iterator[Finding]:
    """Yield the widest such gap of each device."""
    judged = fleet.judged
    odd = judged[judged["is_too_fast"] | (judged["is_trailing"] & ~judged["is_slow"])]
    # Hosts may well differ that much.
    odd = odd[~fleet.record.has_flag(odd, with_effect(Effect.TIMES_THE_HOST))]

    for row in odd[odd["is_too_fast"]].sort_values("worse").drop_duplicates("device_id").itertuples():
        yield TooFast(
            verdict=Verdict.WARN,
            device_id=row.device_id,
            case=row.case,
            value=row.value,
            median=row.median,
            unit=row.unit,
        )

    behind = odd[odd["is_trailing"]]
    behind = behind.assign(gap=(behind["value"] / behind["lead"] - 1).abs())
    for row in behind.sort_values("gap", ascending=False).drop_duplicates("device_id").itertuples():
        yield BehindLeaders(
            verdict=Verdict.WARN,
            device_id=row.device_id,
            case=row.case,
            value=row.value,
            lead=row.lead,
            unit=row.unit,
            causes=fleet.causes.of_row(row.Index),
        )

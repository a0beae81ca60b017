"""Holds figures to a criterion that is a share, such as `90%` or `90% of reference`."""

from collections.abc import Iterator
from dataclasses import dataclass

import pandas as pd

from fleetmark.orchestrator.analysis.acceptance.findings import BeyondLimit, Finding, Verdict
from fleetmark.orchestrator.analysis.acceptance.fleet_results import FleetResults
from fleetmark.orchestrator.analysis.acceptance.outliers import MIN_POOL
from fleetmark.orchestrator.analysis.acceptance.published.bars import Origin
from fleetmark.orchestrator.analysis.acceptance.reference import speed_share
from fleetmark.orchestrator.inputs.criteria import Bound, ShareOf
from fleetmark.orchestrator.model.flags import Effect, with_effect

# A bare share is of the first of these that a figure has.
DEFAULT_ORDER = (ShareOf.REFERENCE, ShareOf.PUBLISHED, ShareOf.MEDIAN)


@dataclass(frozen=True, kw_only=True)
class NothingToShare(Finding):
    """A criterion asks a share of something that a device's figure does not have."""

    bound: str  # as written


def speeds(fleet: FleetResults, bound: Bound, figures: pd.DataFrame) -> pd.DataFrame:
    """Keep the figures that have what the bound is a share of, with `speed` as that share, and `share_of`."""
    parts = []
    for share_of in [bound.share_of] if bound.share_of else DEFAULT_ORDER:
        speed = _speeds(fleet, share_of).reindex(figures.index)
        parts.append(figures.assign(speed=speed, share_of=share_of.value)[speed.notna()])
        figures = figures[speed.isna()]
    return pd.concat(parts)


def breaches(fleet: FleetResults, bound: Bound, figures: pd.DataFrame) -> Iterator[Finding]:
    """Yield the figures beyond a share, and the devices with no figure that it applies to.

    A `min` is a share of the speed, and a `max` of the value, so that both forbid a long time.
    """
    held = speeds(fleet, bound, figures)
    for row in (
        figures[~figures["device_id"].isin(held["device_id"])].drop_duplicates("device_id").itertuples()
    ):
        yield NothingToShare(
            verdict=Verdict.NOT_MEASURED, device_id=row.device_id, case=row.case, bound=bound.text
        )

    percent = 100 * held["speed"].where(held["higher_is_better"] | bound.is_min, 1 / held["speed"])
    beyond = held[percent < bound.number if bound.is_min else percent > bound.number]
    doubts = fleet.record.flags_by_row(beyond, with_effect(Effect.DISPLACED, Effect.TIMES_THE_HOST))
    for row in beyond.itertuples():
        yield BeyondLimit(
            verdict=Verdict.NOT_MEASURED if doubts[row.Index] else Verdict.FAIL,
            device_id=row.device_id,
            case=row.case,
            value=percent[row.Index],
            limit=bound.number,
            unit=f"% of {row.share_of}",
            is_min=bound.is_min,
            is_contract=True,
            doubts=tuple(doubts[row.Index]),
        )


def _speeds(fleet: FleetResults, share_of: ShareOf) -> pd.Series:
    """Return each figure's speed as a share of one thing, by its row. A figure without that is absent."""
    if share_of == ShareOf.MEDIAN:
        judged = fleet.judged[(fleet.judged["peers"] >= MIN_POOL) & (fleet.judged["median"] >= 0)]
        return speed_share(judged, judged["median"])
    shares = []
    if share_of == ShareOf.REFERENCE and fleet.beside_reference is not None:
        shares.append(fleet.beside_reference["speed"])
    for standing in fleet.published:
        rate = standing.figures["rate"]
        if share_of == ShareOf.PUBLISHED and standing.bar.origin == Origin.PUBLISHED:
            shares.append(rate / standing.bar.typical)
        elif share_of == ShareOf.DATASHEET and standing.peak:
            shares.append(rate / min(model.peaks[standing.case.task] for model in standing.models))
    return pd.concat(shares) if shares else pd.Series(dtype=float)

"""Judges each device's figures against its pool's."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from fleetmark.orchestrator.analysis.acceptance.findings import (
    MAX_FINDINGS,
    Doubt,
    Finding,
    SlowDevice,
    Verdict,
)
from fleetmark.orchestrator.analysis.acceptance.fleet_results import FleetResults
from fleetmark.orchestrator.analysis.acceptance.outliers import (
    MIN_LARGE_GAP,
    MIN_OUTLIER_GAP,
    MIN_POOL,
    MIN_RELIABLE_POOL,
    PAIRED_OR_POOL,
)
from fleetmark.orchestrator.analysis.acceptance.populations import GROSS_GAP
from fleetmark.orchestrator.analysis.record.record import FIGURE, Record
from fleetmark.orchestrator.analysis.spread import OUTLIER_MADS
from fleetmark.orchestrator.model.flags import Effect, Flag, with_effect


def findings(fleet: FleetResults) -> Iterator[Finding]:
    """Fail the confirmed outliers, and warn of the other large gaps."""
    record = fleet.record
    slow = _slow_figures(fleet)
    if slow.empty:
        return
    doubtful_flags = [*with_effect(Effect.UNCERTAIN), *with_effect(Effect.TIMES_THE_HOST)]
    is_proven = slow["is_certain"] | _is_proven_by_its_link(slow, fleet)
    slow = slow.assign(is_of_one_night=_is_of_one_night(slow, record))
    is_proven &= ~slow["is_of_one_night"]
    slow = slow.assign(fails=is_proven & ~record.has_flag(slow, doubtful_flags))
    # One more than a device shows, so that it can say that there are more.
    slow = slow.sort_values(["fails", "worse"], ascending=False).groupby("device_id").head(MAX_FINDINGS + 1)
    slow = slow.assign(is_gravest=~slow["device_id"].duplicated())

    flags = record.flags_by_row(slow, doubtful_flags)
    missed_retests = record.missed_retests(slow)
    for row in slow.itertuples():
        yield SlowDevice(
            verdict=Verdict.FAIL if row.fails else Verdict.WARN,
            device_id=row.device_id,
            case=row.case,
            value=row.value,
            median=row.median,
            is_of_fast_population=row.is_split,
            bar=_bar(row),
            unit=row.unit,
            higher_is_better=row.higher_is_better,
            worse=row.worse if row.median else None,
            doubt=None if row.fails else _doubt(row, flags[row.Index]),
            causes=fleet.causes.of_row(row.Index) if row.is_gravest else (),
            missed_retest=missed_retests.get(row.Index),
        )


def _slow_figures(fleet: FleetResults) -> pd.DataFrame:
    """Choose the clean figures that are slow, or a little slow with a reading that would explain it."""
    judged = fleet.judged
    is_eligible = ~judged["displaced"] & ~judged["group_scope"].isin(PAIRED_OR_POOL)
    is_slow = is_eligible & judged["is_slow"]
    borderline = judged.index[is_eligible & ~is_slow & (judged["worse"] > MIN_OUTLIER_GAP)]
    if len(borderline):
        is_slow[borderline] = fleet.causes.odd_readings(borderline).any(axis=1)
    return judged[is_slow]


def _is_of_one_night(slow: pd.DataFrame, record: Record) -> pd.Series:
    """Mark a device's only gap, if it is small and its figure before was none.

    The tests of chance allow for one run. A fleet that is checked every night gets many more chances.
    """
    small = slow[~slow["device_id"].duplicated(keep=False) & (slow["worse"] < MIN_LARGE_GAP)]
    rows = record.rows[record.rows["device_id"].isin(small["device_id"])]
    rows = record.by_time(rows[rows["plausible"] & ~rows["displaced"]])
    before = rows.groupby(FIGURE)["value"].shift().reindex(slow.index)
    gap = (before / slow["median"] - 1) * np.where(slow["higher_is_better"], -1, 1)
    return slow.index.isin(small.index) & (gap <= MIN_OUTLIER_GAP)


def _is_proven_by_its_link(slow: pd.DataFrame, fleet: FleetResults) -> pd.Series:
    """Of two devices, one is the odd one after all if it is grossly slower and has the narrower PCIe link."""
    other = 2 * slow["median"] - slow["value"]
    ratio = (other / slow["value"]).where(slow["higher_is_better"], slow["value"] / other)
    is_gross = (slow["peers"] < MIN_POOL) & (ratio >= np.exp(GROSS_GAP))
    return is_gross & fleet.causes.odd_readings(slow.index)["pcie_width"]


def _bar(row: Any) -> float:
    """Return the worst value that would not have stood out."""
    allowed_gap = MIN_OUTLIER_GAP * abs(row.median)
    if allowed_gap < OUTLIER_MADS * row.mad < abs(row.value - row.median):
        allowed_gap = OUTLIER_MADS * row.mad
    return float(row.median - allowed_gap if row.higher_is_better else row.median + allowed_gap)


def _doubt(row: Any, flags: list[Flag]) -> Flag | Doubt:
    """Say why a slow figure is not proof."""
    if flags:
        return flags[0]
    if isinstance(row.unlike, Doubt):
        return row.unlike
    if row.is_of_one_night:
        return Doubt.ONE_NIGHT
    if row.is_slightly_slow:
        return Doubt.LARGE_GROUP
    if row.peers < MIN_RELIABLE_POOL:
        return Doubt.SMALL_POOL
    return Doubt.CHANCE if row.is_outlier else Doubt.WIDE_SPREAD

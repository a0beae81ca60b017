"""Judges the devices that lost far more of their speed in a burn-in than their peers did."""

from collections.abc import Iterator
from dataclasses import replace

import pandas as pd

from fleetmark.orchestrator.analysis.acceptance.findings import Dipped, Finding, Sagged, Verdict
from fleetmark.orchestrator.analysis.acceptance.fleet_results import FleetResults
from fleetmark.orchestrator.analysis.acceptance.outliers import MIN_POOL
from fleetmark.orchestrator.analysis.record.counting import drop_displaced
from fleetmark.orchestrator.analysis.spread import OUTLIER_MADS, scaled_mad
from fleetmark.orchestrator.model.flags import Flag

METRICS = ["sustained_ratio", "sustained_uncertainty", "lowest_ratio", "first_throttle_s"]
# A gap is in points of the initial speed, below the pool's median. This one is the gap of an outlier.
MIN_WARNING_GAP = 0.05
# Twice that, since a ratio has the noise of two medians.
MIN_FAILING_GAP = 0.10
# For the slowest stretch, which is short and so noisier still.
MIN_DIP_GAP = 0.2
# Keeping less than this is worth a look even if the peers do the same, as a whole room may be too warm.
MIN_SUSTAINED_RATIO = 0.85


def findings(fleet: FleetResults) -> Iterator[Finding]:
    """Compare each burn-in's devices with their pool."""
    record = fleet.record
    figures = record.extend(record.plausible_figures, metrics=["sustained_ratio"])
    burn_ins = record.extend(figures[figures["sustained_ratio"].notna()], metrics=METRICS)
    burn_ins = burn_ins.assign(
        is_doubtful=burn_ins["displaced"] | record.has_flag(burn_ins, [Flag.HOST_BOUND])
    )
    for _, devices in burn_ins.groupby("pool_case"):
        peers = drop_displaced(devices)
        yield from _sags(devices, peers)
        if len(peers) >= MIN_POOL:
            yield from _dips(devices, peers["lowest_ratio"].median())


def _sags(devices: pd.DataFrame, peers: pd.DataFrame) -> Iterator[Finding]:
    """Yield the devices that ended slow."""
    pool_ratio = peers["sustained_ratio"].median()
    pool_seconds = peers["value"].median()
    outlier_gap = OUTLIER_MADS * scaled_mad(peers["sustained_ratio"])
    failing_gap = max(MIN_FAILING_GAP, outlier_gap)
    is_low = devices["sustained_ratio"] < max(pool_ratio - MIN_WARNING_GAP, MIN_SUSTAINED_RATIO)
    for row in devices[is_low].itertuples():
        gap = pool_ratio - row.sustained_ratio
        warning = Sagged(
            verdict=Verdict.WARN,
            device_id=row.device_id,
            case=row.case,
            ratio=row.sustained_ratio,
            pool_ratio=pool_ratio if len(devices) > 1 else None,
        )
        # An uncertainty of NaN, from too few windows, is never sure.
        is_sure = len(peers) >= MIN_POOL and gap > failing_gap and gap > row.sustained_uncertainty
        # A device that only started colder ends no slower than the rest.
        if is_sure and not row.is_doubtful and row.value >= pool_seconds:
            yield replace(
                warning,
                verdict=Verdict.FAIL,
                min_ratio=pool_ratio - failing_gap,
                first_throttle_s=None if pd.isna(row.first_throttle_s) else row.first_throttle_s,
            )
        elif row.sustained_ratio < MIN_SUSTAINED_RATIO or gap > outlier_gap:
            yield warning


def _dips(devices: pd.DataFrame, pool_ratio: float) -> Iterator[Finding]:
    """Yield the devices that were slow for a while, and then well again."""
    lowest = devices["lowest_ratio"]
    recovered = lowest < devices["sustained_ratio"] - MIN_FAILING_GAP
    for row in devices[(lowest < pool_ratio - MIN_DIP_GAP) & recovered].itertuples():
        yield Dipped(
            verdict=Verdict.WARN,
            device_id=row.device_id,
            case=row.case,
            ratio=row.lowest_ratio,
            pool_ratio=pool_ratio,
        )

"""Holds each card to the published figures of its model, or else to a cautious share of its datasheet."""

import enum
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import pandas as pd

from fleetmark.orchestrator.analysis.acceptance.findings import Finding, Verdict
from fleetmark.orchestrator.analysis.acceptance.fleet_results import FleetResults
from fleetmark.orchestrator.analysis.acceptance.published.bars import MAX_PEAK_SHARE, Bar
from fleetmark.orchestrator.analysis.acceptance.published.standings import Standing
from fleetmark.orchestrator.analysis.record.record import Record
from fleetmark.orchestrator.model.device import MIN_POWER_LIMIT_SHARE
from fleetmark.orchestrator.model.flags import Effect, Flag, with_effect
from fleetmark.orchestrator.model.gpus.table import PUBLISHED_UNITS
from fleetmark.orchestrator.model.measurement import SOFTWARE_POWER_CAP

# A rate is worked out from a time, so one that is right on the bar may come out this much under it.
ROUNDING = 1e-4
# MPS can limit a client to a part of the card.
DOUBTFUL_FLAGS = [*with_effect(Effect.DISPLACED, Effect.TIMES_THE_HOST, Effect.UNCERTAIN), Flag.MPS]
AT_POWER_LIMIT_SHARE = 0.95


class Unproven(enum.Enum):
    """Why a figure under the failing bar, with no doubtful flag, does not fail its device."""

    UNKNOWN_SIZE = enum.auto()
    NCCL_SETTINGS = enum.auto()  # they may keep the traffic off NVLink
    LOWERED_POWER_LIMIT = enum.auto()
    AT_POWER_LIMIT = enum.auto()  # there, the chip's luck, its temperature and the data set its speed


@dataclass(frozen=True, kw_only=True)
class UnderPublished(Finding):
    """A card is slower than healthy ones of its model."""

    rate: float
    required: float  # the failing bar if it fails, or else the warning one
    unit: str
    bar: Bar
    doubt: Flag | Unproven | None


@dataclass(frozen=True, kw_only=True)
class OverDatasheet(Finding):
    """A card is faster than its model can be."""

    rate: float
    peak: float
    unit: str


def findings(fleet: FleetResults) -> Iterator[Finding]:
    """Yield each figure that is under its bar, or far over its datasheet."""
    for standing in fleet.published:
        yield from _too_slow(standing, fleet.record)
        yield from _too_fast(standing)


def _too_slow(standing: Standing, record: Record) -> Iterator[Finding]:
    bar, workload = standing.bar, standing.case.task.workload
    slow = standing.figures[standing.figures["rate"] < bar.warn_under]
    if slow.empty:
        return
    flags = record.flags_by_row(slow, DOUBTFUL_FLAGS)
    for row in slow.itertuples():
        doubt = _doubt(standing, flags[row.Index], row)
        fails = row.rate < bar.fail_under * (1 - ROUNDING) and doubt is None
        yield UnderPublished(
            verdict=Verdict.FAIL if fails else Verdict.WARN,
            device_id=row.device_id,
            case=row.case,
            rate=row.rate,
            required=bar.fail_under if fails else bar.warn_under,
            unit=PUBLISHED_UNITS[workload][0],
            bar=bar,
            doubt=doubt,
        )


def _doubt(standing: Standing, flags: list[Flag], row: Any) -> Flag | Unproven | None:
    if flags:
        return flags[0]
    if not standing.case.is_size_known:
        return Unproven.UNKNOWN_SIZE
    if "NCCL_P2P_" in str(row.nccl_settings):
        return Unproven.NCCL_SETTINGS
    # Only a product takes all the power that a card may draw.
    return _power_doubt(standing.bar, row) if standing.case.task.workload == "gemm" else None


def _power_doubt(bar: Bar, row: Any) -> Unproven | None:
    """Say whether the power limit may explain a rate. It explains no gross gap, and none if not reached."""
    # Some boards of one name are built for less power than the ones that figures are published for.
    usual_limits = (row.default_power_limit_w, bar.model.watts)
    share = min(
        [1.0, *(row.power_limit_w / watts for watts in usual_limits if watts and watts > row.power_limit_w)]
    )
    if row.rate < share * bar.gross_under:
        return None
    if share < MIN_POWER_LIMIT_SHARE and (pd.isna(row.power_w) or _is_at_power_limit(row)):
        return Unproven.LOWERED_POWER_LIMIT
    return Unproven.AT_POWER_LIMIT if _is_at_power_limit(row) else None


def _is_at_power_limit(row: Any) -> bool:
    """Go by the power if it was read, as the reason's bit may have shown for only a moment."""
    if pd.notna(row.power_w) and pd.notna(row.power_limit_w):
        return row.power_w >= AT_POWER_LIMIT_SHARE * row.power_limit_w
    return pd.notna(row.throttle_reasons) and bool(int(row.throttle_reasons) & SOFTWARE_POWER_CAP)


def _too_fast(standing: Standing) -> Iterator[Finding]:
    if standing.peak is None:
        return
    for row in standing.figures[standing.figures["rate"] > MAX_PEAK_SHARE * standing.peak].itertuples():
        yield OverDatasheet(
            verdict=Verdict.WARN,
            device_id=row.device_id,
            case=row.case,
            rate=row.rate,
            peak=standing.peak,
            unit=PUBLISHED_UNITS[standing.case.task.workload][0],
        )

"""Holds each device to an earlier good run."""

import enum
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from fleetmark.orchestrator.analysis.acceptance.findings import MAX_FINDINGS, Finding, Verdict
from fleetmark.orchestrator.analysis.acceptance.fleet_results import FleetResults
from fleetmark.orchestrator.analysis.spread import OUTLIER_MADS
from fleetmark.orchestrator.model.flags import Effect, Flag, with_effect

# A loss is a share of the reference's speed. Hosts shift by a few percent between runs, and this is more.
MIN_WARNING_LOSS = 0.05
# Twice that, since the reference is of another day, and perhaps of other cards.
MIN_FAILING_LOSS = 0.10
# A reference that varies widely raises both, but only this far: beyond it, it was not a good run.
MAX_SPREAD_LOSS = 0.20
# Other software moves a case by 20%, so only a loss beyond this is the hardware's.
MAX_SOFTWARE_LOSS = 0.25
# Even heavy-tailed noise does not reach this, so one figure is enough.
MIN_LONE_LOSS = 1 / 3
# A loss is no stray figure if it shows in this share of a device's cases, or of a case's devices.
MIN_REPEATED_SHARE = 0.25
# No tuning doubles the speed of the same work on the same model.
MAX_SPEED = 2.0
DOUBTFUL_FLAGS = with_effect(Effect.DISPLACED, Effect.TIMES_THE_HOST, Effect.UNCERTAIN)


class Unproven(enum.Enum):
    """Why a slow figure with no doubtful flag does not fail its device."""

    SMALL_LOSS = enum.auto()
    LONE_FIGURE = enum.auto()
    OTHER_SOFTWARE = enum.auto()
    LIGHTER_LOAD = enum.auto()
    SPANS_NODES = enum.auto()


@dataclass(frozen=True, kw_only=True)
class OffReference(Finding):
    """The figures that a slow device and a doubtfully fast one share."""

    value: float
    expected: float
    unit: str
    speed: float  # as a share of the reference's


@dataclass(frozen=True, kw_only=True)
class SlowerThanReference(OffReference):
    """A device is slower than like ones were in the reference."""

    bar: float  # the failing one if it fails, or else the warning one
    higher_is_better: bool
    doubt: Flag | Unproven | None  # None if it fails


@dataclass(frozen=True, kw_only=True)
class FasterThanReference(OffReference):
    """A device is too much faster than the reference to have done the same work."""


@dataclass(frozen=True, kw_only=True)
class PoolNotInReference(Finding):
    """The reference has nothing like any figure of a pool, which could so be slow throughout."""


def findings(fleet: FleetResults) -> Iterator[Finding]:
    """Fail the clear and repeated losses, and warn of the others."""
    figures = fleet.beside_reference
    if figures is None or figures.empty:
        return
    for pool in sorted(set(fleet.not_in_reference["pool"]) - set(figures["pool"])):
        yield PoolNotInReference(verdict=Verdict.NOT_MEASURED, pool=pool)
    slow = _slow_figures(figures)
    flags = fleet.record.flags_by_row(slow, DOUBTFUL_FLAGS)
    slow = slow.assign(fails=slow["unproven"].isna() & ~fleet.record.has_flag(slow, DOUBTFUL_FLAGS))
    # One more than a device shows, so that it can say that there are more.
    slow = slow.sort_values(["fails", "speed"], ascending=[False, True])
    for row in slow.groupby("device_id").head(MAX_FINDINGS + 1).itertuples():
        min_speed = 1 - max(row.noise, MIN_FAILING_LOSS if row.fails else MIN_WARNING_LOSS)
        yield SlowerThanReference(
            verdict=Verdict.FAIL if row.fails else Verdict.WARN,
            device_id=row.device_id,
            case=row.case,
            value=row.value,
            expected=row.expected,
            unit=row.unit,
            speed=row.speed,
            bar=row.expected * min_speed if row.higher_is_better else row.expected / min_speed,
            higher_is_better=row.higher_is_better,
            doubt=None if row.fails else next(iter(flags[row.Index]), row.unproven),
        )

    # A count, as of errors, may well fall by half.
    is_speed = figures["higher_is_better"] | (figures["unit"] == "s")
    for row in figures[is_speed & (figures["speed"] > MAX_SPEED)].drop_duplicates("device_id").itertuples():
        yield FasterThanReference(
            verdict=Verdict.WARN,
            device_id=row.device_id,
            case=row.case,
            value=row.value,
            expected=row.expected,
            unit=row.unit,
            speed=row.speed,
        )


def _slow_figures(figures: pd.DataFrame) -> pd.DataFrame:
    """Choose the figures worth a finding, with `noise` and `unproven`, which is None where it is proof."""
    loss = 1 - figures["speed"]
    noise = (OUTLIER_MADS * figures["spread"]).clip(upper=MAX_SPREAD_LOSS)
    is_small, is_clear = (loss > noise.clip(lower=least) for least in (MIN_WARNING_LOSS, MIN_FAILING_LOSS))
    reasons = {
        Unproven.SMALL_LOSS: ~is_clear,
        Unproven.SPANS_NODES: figures["group_scope"].isin(["pairs", "pool"]),
        Unproven.OTHER_SOFTWARE: ~figures["is_same_software"] & (loss <= MAX_SOFTWARE_LOSS),
        Unproven.LIGHTER_LOAD: _may_be_load(figures, is_clear),
        Unproven.LONE_FIGURE: ~_is_repeated(figures, is_clear) & (loss < MIN_LONE_LOSS),
    }
    # The first reason that holds is given.
    first_reason = np.select(list(reasons.values()), list(range(len(reasons))), len(reasons))
    unproven = np.array([*reasons, None], dtype=object)[first_reason]
    return figures.assign(noise=noise, unproven=unproven)[is_clear | _is_repeated(figures, is_small)]


def _may_be_load(figures: pd.DataFrame, is_slow: pd.Series) -> pd.Series:
    """Say which figures had more load than the reference, and a neighbour that they may have slowed too."""
    has_company = is_slow.groupby([figures["pool_case"], figures["host"]], dropna=False).transform("sum") > 1
    return (figures["node_peers"] > figures["reference_load"]) & has_company


def _is_repeated(figures: pd.DataFrame, is_slow: pd.Series) -> pd.Series:
    """Say which slow figures have company on their device or in their case, or are all that a device has."""
    is_repeated = is_slow.groupby(figures["device_id"]).transform("all")
    for column in ("device_id", "pool_case"):
        group = is_slow.groupby(figures[column])
        is_repeated |= (group.transform("sum") > 1) & (group.transform("mean") >= MIN_REPEATED_SHARE)
    return is_slow & is_repeated

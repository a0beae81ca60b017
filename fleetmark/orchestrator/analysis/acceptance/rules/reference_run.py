"""Holds each device to an earlier good run."""

import enum
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from fleetmark.orchestrator.analysis.acceptance.findings import (
    MAX_FINDINGS,
    TOO_FAST,
    Basis,
    Finding,
    Gravity,
    Numbers,
    Problem,
    Verdict,
)
from fleetmark.orchestrator.analysis.acceptance.fleet_results import FleetResults
from fleetmark.orchestrator.analysis.acceptance.limits import SKIPPED_WORK, Limit
from fleetmark.orchestrator.analysis.spread import OUTLIER_MADS
from fleetmark.orchestrator.model import formatting
from fleetmark.orchestrator.model.flags import Effect, with_effect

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
NOT_IN_REFERENCE = Problem(Gravity.MISSING_EVIDENCE, "Not in the reference")


class Unproven(enum.Enum):
    """Why a slow figure with no doubtful flag does not fail its device. Each completes `only_a_warning`."""

    SMALL_LOSS = "healthy runs can differ by a few percent"
    LONE_FIGURE = "few other results of this device or this case are slow"
    OTHER_SOFTWARE = "the reference had another driver or other libraries"
    LIGHTER_LOAD = "the reference had fewer of each host's devices loaded"
    SPANS_NODES = "the case spans nodes, so the slowest of them sets its time"


def off_reference(fleet: FleetResults) -> Iterator[Finding]:
    """Fail the clear and repeated losses, and warn of the others."""
    figures = fleet.beside_reference
    if figures is None or figures.empty:
        return
    yield from map(_pool_not_in_reference, sorted(set(fleet.not_in_reference["pool"]) - set(figures["pool"])))
    slow = _slow_figures(figures)
    flags = fleet.record.flags_by_row(slow, DOUBTFUL_FLAGS)
    slow = slow.assign(fails=slow["unproven"].isna() & ~fleet.record.has_flag(slow, DOUBTFUL_FLAGS))
    # One more than a device shows, so that it can say that there are more.
    slow = slow.sort_values(["fails", "speed"], ascending=[False, True])
    for row in slow.groupby("device_id").head(MAX_FINDINGS + 1).itertuples():
        doubts = [] if row.fails else [flag.meaning for flag in flags[row.Index]] or [row.unproven.value]
        yield _slower(row, max(row.noise, MIN_WARNING_LOSS), max(row.noise, MIN_FAILING_LOSS), doubts)

    # A count, as of errors, may well fall by half.
    is_speed = figures["higher_is_better"] | (figures["unit"] == "s")
    too_fast = figures[is_speed & (figures["speed"] > MAX_SPEED)]
    yield from map(_faster, too_fast.drop_duplicates("device_id").itertuples())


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


def _slower(row: Any, warning_loss: float, failing_loss: float, doubts: Sequence[str]) -> Finding:
    warn_at, fail_at = (
        row.expected * (1 - loss) if row.higher_is_better else row.expected / (1 - loss)
        for loss in (warning_loss, failing_loss)
    )
    limit = Limit(
        basis=Basis.REFERENCE, unit=row.unit, is_min=row.higher_is_better, fail_at=fail_at, warn_at=warn_at
    )
    finding = limit.finding(row, row.value, doubts, _comparison(row))
    return replace(finding, figure=f"{row.speed:.0%} of the reference's speed")


def _faster(row: Any) -> Finding:
    return Finding(
        Verdict.WARN,
        TOO_FAST,
        f"{_comparison(row)} {SKIPPED_WORK}",
        device_id=row.device_id,
        case=row.case,
        basis=Basis.REFERENCE,
        measured=formatting.value(row.value, row.unit),
        numbers=Numbers(row.value, None, row.unit),
        kind="faster than the reference",
    )


def _comparison(row: Any) -> str:
    value, expected = (formatting.value(number, row.unit) for number in (row.value, row.expected))
    return f"{row.case} has {row.speed:.0%} of the reference's speed: {value} against {expected}."


def _pool_not_in_reference(pool: str) -> Finding:
    sentence = (
        f"The reference has no comparable result for {pool}. "
        "Give a good run of it as another `--reference`, or check the pools apart with `--pool`."
    )
    return Finding(Verdict.NOT_MEASURED, NOT_IN_REFERENCE, sentence, pool=pool, basis=Basis.REFERENCE)

"""Holds each device to an earlier good run."""

import enum
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from fleetmark.orchestrator.analysis.acceptance.findings import (
    MAX_FINDINGS,
    POSSIBLY_SLOW,
    TOO_FAST,
    Basis,
    Doubt,
    Finding,
    Gravity,
    Numbers,
    Problem,
    Verdict,
)
from fleetmark.orchestrator.analysis.acceptance.fleet_results import FleetResults
from fleetmark.orchestrator.analysis.acceptance.limits import SKIPPED_WORK, Limit
from fleetmark.orchestrator.analysis.acceptance.message_sizes import one_per_test
from fleetmark.orchestrator.analysis.acceptance.reference import speed_share
from fleetmark.orchestrator.analysis.statistics.thresholds import (
    LARGE_GAP,
    MAX_REFERENCE_SPREAD,
    MAX_SOFTWARE_LOSS,
    MAX_SPEEDUP,
    MIN_GAP,
    OUTLIER_MADS,
    share,
)
from fleetmark.orchestrator.model import formatting
from fleetmark.orchestrator.model.flags import Effect, with_effect

# A loss is a share of the reference's speed.
MIN_WARNING_LOSS, MIN_FAILING_LOSS = share(MIN_GAP), share(LARGE_GAP)
DOUBTFUL_FLAGS = with_effect(Effect.DISPLACED, Effect.TIMES_THE_HOST)
NOT_IN_REFERENCE = Problem(Gravity.MISSING_EVIDENCE, "Not in the reference")


class Unproven(enum.Enum):
    """Why a slow figure with no doubtful flag does not fail its device. Each completes `only_a_warning`."""

    SMALL_LOSS = "healthy runs can differ by a few percent"
    OTHER_SOFTWARE = "the reference had another driver or other libraries"
    LIGHTER_LOAD = "the reference had fewer of each host's devices loaded"


def off_reference(fleet: FleetResults) -> Iterator[Finding]:
    """Fail the large losses that chance does not explain, and warn of the others."""
    figures = fleet.beside_reference
    if figures is None or figures.empty:
        return
    yield from map(_pool_not_in_reference, sorted(set(fleet.not_in_reference["pool"]) - set(figures["pool"])))
    figures = figures[figures.index.isin(fleet.judged.index)]  # without the compute times that are cleared
    slow = _slow_figures(figures)
    flags = fleet.record.flags_by_row(slow, DOUBTFUL_FLAGS)
    slow = slow.assign(fails=slow["unproven"].isna() & ~fleet.record.has_flag(slow, DOUBTFUL_FLAGS))
    slow = one_per_test(slow.sort_values(["fails", "speed"], ascending=[False, True]), figures)
    slow["unproven"] = slow["unproven"].mask(slow["is_of_some_sizes"], Doubt.SOME_SIZES)
    # One more than a device shows, so that it can say that there are more.
    for row in slow.groupby("device_id").head(MAX_FINDINGS + 1).itertuples():
        doubts = [] if row.fails else [flag.meaning for flag in flags[row.Index]] or [row.unproven.value]
        yield _slower(row, max(row.noise, MIN_WARNING_LOSS), max(row.noise, MIN_FAILING_LOSS), doubts)
    # Where devices fail for it, `shared_causes` speaks of the pool.
    failing_pools = slow.loc[slow["fails"] & (slow["pool_shift"] > 0), "pool"]
    shifted = figures[(figures["pool_shift"] > 0) & ~figures["pool"].isin(failing_pools)]
    yield from map(_slower_pool, shifted.sort_values("pool_shift").groupby("pool").tail(1).itertuples())

    # A count, as of errors, may well fall by half.
    is_speed = figures["higher_is_better"] | (figures["unit"] == "s")
    too_fast = figures[is_speed & (figures["speed"] > MAX_SPEEDUP)]
    yield from map(_faster, too_fast.drop_duplicates("device_id").itertuples())


def _slow_figures(figures: pd.DataFrame) -> pd.DataFrame:
    """Choose the figures worth a finding, with `noise` and `unproven`, which is None where it is proof."""
    loss = 1 - figures["speed"]
    noise = (OUTLIER_MADS * figures["spread"]).clip(upper=MAX_REFERENCE_SPREAD)
    is_small, is_clear = (loss > noise.clip(lower=least) for least in (MIN_WARNING_LOSS, MIN_FAILING_LOSS))
    is_sure = figures["is_slower"] | ((figures["pool_shift"] > 0) & is_small)
    reasons = {
        Unproven.SMALL_LOSS: ~is_clear,
        Doubt.SPANS_NODES: figures["group_scope"].isin(["pairs", "pool"]),
        Unproven.OTHER_SOFTWARE: ~figures["is_same_software"] & (loss <= MAX_SOFTWARE_LOSS),
        Unproven.LIGHTER_LOAD: _may_be_load(figures, is_clear),
        Doubt.CHANCE: ~is_sure,
    }
    # The first reason that holds is given.
    first_reason = np.select(list(reasons.values()), list(range(len(reasons))), len(reasons))
    unproven = np.array([*reasons, None], dtype=object)[first_reason]
    # A device that was ahead of the reference's median may have slowed and still be near it.
    expected = figures["expected"].where(is_small, figures["before"])
    figures = figures.assign(
        noise=noise, unproven=unproven, expected=expected, speed=speed_share(figures, expected)
    )
    return figures[is_sure | is_clear | _is_typical(figures, is_small)]


def _may_be_load(figures: pd.DataFrame, is_slow: pd.Series) -> pd.Series:
    """Say which figures had more load than the reference, and a neighbour that they may have slowed too."""
    has_company = is_slow.groupby([figures["pool_case"], figures["host"]], dropna=False).transform("sum") > 1
    return (figures["node_peers"] > figures["reference_load"]) & has_company


def _is_typical(figures: pd.DataFrame, is_slow: pd.Series) -> pd.Series:
    """Say which slow figures are like half of those of their device, or of several devices in their case."""
    of_device, of_case = (is_slow.groupby(figures[name]) for name in ("device_id", "pool_case"))
    is_common = (of_case.transform("mean") >= 0.5) & (of_case.transform("sum") > 1)
    return is_slow & ((of_device.transform("mean") >= 0.5) | is_common)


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


def _slower_pool(row: Any) -> Finding:
    slower = f"{np.expm1(row.pool_shift):.1%} slower"
    sentence = (
        f"{row.pool} as a whole has slowed since the reference. At worst it is {slower}, in {row.case}."
    )
    return Finding(
        Verdict.WARN,
        POSSIBLY_SLOW,
        sentence,
        pool=row.pool,
        basis=Basis.REFERENCE,
        measured=slower,
        is_shared=True,
    )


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

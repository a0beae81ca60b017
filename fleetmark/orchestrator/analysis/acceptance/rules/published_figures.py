"""Holds each card to the published figures of its model, or else to a cautious share of its datasheet."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from fleetmark.orchestrator.analysis.acceptance.findings import (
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
from fleetmark.orchestrator.analysis.acceptance.published.bars import MAX_PEAK_SHARE, Bar, Origin
from fleetmark.orchestrator.analysis.acceptance.published.standings import Standing
from fleetmark.orchestrator.model import formatting
from fleetmark.orchestrator.model.device import MIN_POWER_LIMIT_SHARE
from fleetmark.orchestrator.model.flags import Effect, Flag, with_effect
from fleetmark.orchestrator.model.formatting import digits
from fleetmark.orchestrator.model.gpus.table import HOST_COPIES, PUBLISHED_UNITS, PublishedRange
from fleetmark.orchestrator.model.measurement import SOFTWARE_POWER_CAP

# A rate is worked out from a time, so one that is right on the bar may come out this much under it.
ROUNDING = 1e-4
# MPS can limit a client to a part of the card.
DOUBTFUL_FLAGS = [*with_effect(Effect.DISPLACED, Effect.TIMES_THE_HOST), Flag.MPS]
AT_POWER_LIMIT_SHARE = 0.95
# A healthy host's copies differ by about 15% by direction. Those of GPUs that share its memory, twofold.
MAX_DIRECTION_RATIO = 3.0


def off_published(fleet: FleetResults) -> Iterator[Finding]:
    """Yield each figure that is under its bar, or far over its datasheet."""
    if not fleet.published:
        return
    limits = list(map(_limit, fleet.published))
    figures = pd.concat(
        one.figures.assign(standing=number, is_slow=limits[number].is_missed_by(one.figures["rate"]))
        for number, one in enumerate(fleet.published)
    )
    slow = one_per_test(figures[figures["is_slow"]].assign(fails=True).sort_values("rate"), figures)
    flags = fleet.record.flags_by_row(slow, DOUBTFUL_FLAGS)
    for row in slow.sort_values("standing", kind="stable").itertuples():
        doubts = [*(flag.meaning for flag in flags[row.Index]), *_doubts(fleet.published[row.standing], row)]
        yield limits[row.standing].finding(row, row.rate, doubts)
    for standing, limit in zip(fleet.published, limits, strict=True):
        yield from _too_fast(standing, limit.unit)


def _limit(standing: Standing) -> Limit:
    unit = PUBLISHED_UNITS[standing.case.task.workload][0]
    return Limit(
        basis=Basis.PUBLISHED,
        unit=unit,
        fail_at=standing.bar.fail_under,
        warn_at=standing.bar.warn_under,
        tolerance=ROUNDING,
        grounds=_grounds(standing.bar, unit),
    )


def _grounds(bar: Bar, unit: str) -> str:
    """Say what a bar rests on."""
    if published := bar.published:
        span = " to ".join(dict.fromkeys(map(digits, (published.low, published.high))))
        return f"a healthy {bar.model.name} gives {span} {unit} ({sources(published)})"
    if bar.origin == Origin.LINK:
        return f"the limit is a conservative share of its PCIe path's {digits(bar.typical)} {unit}"
    return (
        f"nothing is published for the {bar.model.name}, so the limit is a conservative share of "
        f"its datasheet's {digits(bar.typical)} {unit}"
    )


def sources(published: PublishedRange) -> str:
    """Name a range's sources, and say how their figures were adapted."""
    parts = [", ".join(published.sources)]
    if published.siblings:
        parts.append(f"with figures of the {formatting.joined(published.siblings)}")
    if published.has_bursts:
        parts.append("bursts scaled to a sustained rate")
    return "; ".join(parts)


def _doubts(standing: Standing, row: Any) -> Iterator[str]:
    """Yield the reasons, other than flags, why a slow figure is no proof."""
    if row.is_of_some_sizes:
        yield Doubt.SOME_SIZES.value
    if not standing.case.is_size_known:
        yield "the case's name gives no size"
    if "NCCL_P2P_" in str(row.nccl_settings):  # they may keep the traffic off NVLink
        yield "NCCL's peer-to-peer settings were changed"
    # Only a product takes all the power that a card may draw.
    if standing.case.task.workload == "gemm":
        yield from _power_doubts(standing.bar, row)


def _power_doubts(bar: Bar, row: Any) -> Iterator[str]:
    """Say whether the power limit may explain a rate. It explains no gross gap, and none if not reached."""
    # Some boards of one name are built for less power than the ones that figures are published for.
    usual_limits = (row.default_power_limit_w, bar.model.watts)
    share = min(
        [1.0, *(row.power_limit_w / watts for watts in usual_limits if watts and watts > row.power_limit_w)]
    )
    if row.rate < share * bar.gross_under:
        return
    if share < MIN_POWER_LIMIT_SHARE and (pd.isna(row.power_w) or _is_at_power_limit(row)):
        yield "its power limit is under the usual one for its model"
    elif _is_at_power_limit(row):  # there, the chip's luck, its temperature and the data set its speed
        yield "it was at its power limit, where healthy cards differ"


def _is_at_power_limit(row: Any) -> bool:
    """Go by the power if it was read, as the reason's bit may have shown for only a moment."""
    if pd.notna(row.power_w) and pd.notna(row.power_limit_w):
        return row.power_w >= AT_POWER_LIMIT_SHARE * row.power_limit_w
    return pd.notna(row.throttle_reasons) and bool(int(row.throttle_reasons) & SOFTWARE_POWER_CAP)


def _too_fast(standing: Standing, unit: str) -> Iterator[Finding]:
    if standing.peak is None:
        return
    for row in standing.figures[standing.figures["rate"] > MAX_PEAK_SHARE * standing.peak].itertuples():
        measured, peak = (f"{digits(rate)} {unit}" for rate in (row.rate, standing.peak))
        yield Finding(
            Verdict.WARN,
            TOO_FAST,
            f"{row.case} gave {measured}, and its datasheet's peak is {peak}. {SKIPPED_WORK}",
            device_id=row.device_id,
            case=row.case,
            basis=Basis.PUBLISHED,
            measured=measured,
            required=f"at most {peak}",
            numbers=Numbers(row.rate, standing.peak, unit),
            kind="over the datasheet",
        )


def one_way_copies(fleet: FleetResults) -> Iterator[Finding]:
    """Warn of a GPU that copies far slower to its host than from it, or the reverse. Both use one link."""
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
        for row in both[MAX_DIRECTION_RATIO * both["rate"] < both["other_rate"]].itertuples():
            measured, least = f"{digits(row.rate)} GB/s", row.other_rate / MAX_DIRECTION_RATIO
            yield Finding(
                Verdict.WARN,
                Problem(Gravity.SPEED, "Host copy slow in one direction"),
                f"{row.case} gave {measured}, and the other direction {digits(row.other_rate)} GB/s "
                "over the same link. Check the host's IOMMU and PCIe settings, and reseat the card.",
                device_id=row.device_id,
                case=row.case,
                measured=measured,
                required=f"at least {digits(least)} GB/s",
                numbers=Numbers(row.rate, least, "GB/s"),
                figure=f"{measured} in {row.case}",
            )

"""Judges each device's speed against its pool's.

Each rule first decides which figures stand out, and then hands them to the function that makes its finding.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from fleetmark.orchestrator.analysis.acceptance.findings import (
    GAP_TO_PEERS,
    MAX_FINDINGS,
    POSSIBLY_SLOW,
    TOO_FAST,
    TOO_SLOW,
    Basis,
    Cause,
    Doubt,
    Finding,
    Gravity,
    Numbers,
    Problem,
    Verdict,
    limit_sentence,
    only_a_warning,
)
from fleetmark.orchestrator.analysis.acceptance.fleet_results import FleetResults
from fleetmark.orchestrator.analysis.acceptance.message_sizes import one_per_test
from fleetmark.orchestrator.analysis.acceptance.outliers import has_like_units
from fleetmark.orchestrator.analysis.record.counting import drop_displaced
from fleetmark.orchestrator.analysis.record.record import FIGURE, Record
from fleetmark.orchestrator.analysis.statistics import arrays, levels
from fleetmark.orchestrator.analysis.statistics.thresholds import (
    GROSS_GAP,
    LARGE_GAP,
    MIN_DIP,
    MIN_GAP,
    MIN_PEERS,
    MIN_RELIABLE,
    MIN_SPREAD,
    MIN_SUSTAINED_RATIO,
    OUTLIER_MADS,
    UNKNOWN_DOUBT,
    share,
)
from fleetmark.orchestrator.model import formatting
from fleetmark.orchestrator.model.flags import Effect, Flag, with_effect
from fleetmark.orchestrator.model.formatting import at_least_or_most, digits, outcome

BURN_IN_METRICS = ["sustained_ratio", "sustained_uncertainty", "lowest_ratio", "first_throttle_s"]


# Slow devices


def slow_devices(fleet: FleetResults) -> Iterator[Finding]:
    """Fail the confirmed outliers, and warn of the other large gaps."""
    record = fleet.record
    slow = _slow_figures(fleet)
    if slow.empty:
        return
    doubtful_flags = with_effect(Effect.TIMES_THE_HOST)
    is_proven = slow["is_certain"] | _is_proven_by_its_link(slow, fleet)
    slow = slow.assign(is_of_one_night=_is_of_one_night(slow, fleet.by_rank))
    is_proven &= ~slow["is_of_one_night"]
    slow = slow.assign(fails=is_proven & ~record.has_flag(slow, doubtful_flags))
    slow = one_per_test(slow.sort_values(["fails", "worse"], ascending=False), fleet.judged)
    # One more than a device shows, so that it can say that there are more.
    slow = slow.groupby("device_id").head(MAX_FINDINGS + 1)
    slow = slow.assign(is_gravest=~slow["device_id"].duplicated())

    flags = record.flags_by_row(slow, doubtful_flags)
    missed_retests = record.missed_retests(slow)
    for row in slow.itertuples():
        doubt = None if row.fails else _doubt(row, flags[row.Index])
        has_cause = row.is_gravest and doubt not in (Doubt.SOME_SIZES, Doubt.SPANS_NODES)
        causes = fleet.causes.of_row(row.Index) if has_cause else ()
        yield _slow_device(row, _bar(row), doubt, causes, missed_retests.get(row.Index))


def _slow_figures(fleet: FleetResults) -> pd.DataFrame:
    """Choose the clean figures that are slow, or a little slow with a reading that would explain it."""
    judged = fleet.judged
    is_eligible = ~judged["displaced"] & has_like_units(judged)
    is_slow = is_eligible & judged["is_slow"]
    borderline = judged.index[is_eligible & ~is_slow & (judged["worse"] > share(MIN_GAP))]
    if len(borderline):
        is_slow[borderline] = fleet.causes.odd_readings(borderline).any(axis=1)
    return judged[is_slow]


def _is_of_one_night(slow: pd.DataFrame, record: Record) -> pd.Series:
    """Mark a device's only gap, if it is small and its figure before was none.

    The tests of chance allow for one run. A fleet that is checked every night gets many more chances.
    """
    small = slow[~slow["device_id"].duplicated(keep=False) & (slow["worse"] < share(LARGE_GAP))]
    rows = record.rows[record.rows["device_id"].isin(small["device_id"])]
    rows = record.by_time(rows[rows["plausible"] & ~rows["displaced"]])
    before = rows.groupby(FIGURE)["value"].shift().reindex(slow.index)
    gap = (before / slow["median"] - 1) * np.where(slow["higher_is_better"], -1, 1)
    return slow.index.isin(small.index) & (gap <= share(MIN_GAP))


def _is_proven_by_its_link(slow: pd.DataFrame, fleet: FleetResults) -> pd.Series:
    """Of two devices, one is the odd one after all if it is grossly slower and has the narrower PCIe link."""
    other = 2 * slow["median"] - slow["value"]
    ratio = (other / slow["value"]).where(slow["higher_is_better"], slow["value"] / other)
    is_gross = (slow["peers"] < MIN_PEERS) & (ratio >= np.exp(GROSS_GAP + slow["doubt"]))
    return is_gross & fleet.causes.odd_readings(slow.index)["pcie_width"]


def _bar(row: Any) -> float:
    """Return the worst value that would not have stood out."""
    allowed_gap = share(MIN_GAP) * abs(row.median)
    if allowed_gap < OUTLIER_MADS * row.mad < abs(row.value - row.median):
        allowed_gap = OUTLIER_MADS * row.mad
    return float(row.median - allowed_gap if row.higher_is_better else row.median + allowed_gap)


def _doubt(row: Any, flags: list[Flag]) -> Flag | Doubt:
    """Say why a slow figure is not proof."""
    if flags:
        return flags[0]
    if isinstance(row.unlike, Doubt):
        return row.unlike
    if row.is_of_some_sizes:
        return Doubt.SOME_SIZES
    if row.group_scope == "pool":
        return Doubt.SPANS_NODES
    if row.is_of_one_night:
        return Doubt.ONE_NIGHT
    if row.doubt:
        return Flag.NOISY
    if row.is_slightly_slow:
        return Doubt.LARGE_GROUP
    if row.peers < MIN_RELIABLE:
        return Doubt.SMALL_POOL
    return Doubt.CHANCE if row.is_outlier else Doubt.WIDE_SPREAD


def _slow_device(
    row: Any, bar: float, doubt: Flag | Doubt | None, causes: tuple[Cause, ...], missed_retest: str | None
) -> Finding:
    """Make the finding, which fails unless it has a doubt. `missed_retest` is that attempt's status."""
    value, median, allowed = (formatting.value(number, row.unit) for number in (row.value, row.median, bar))
    worse = f"{row.worse:.1%} worse" if row.median else "worse"
    peers = "faster devices" if row.is_split else "median"
    sentences = [f"{row.case} is {worse} than the pool's {peers}: {value} against {median}."]
    if doubt:
        sentences.append(only_a_warning(doubt.meaning if isinstance(doubt, Flag) else doubt.value))
    else:
        sentences.append(limit_sentence(allowed, row.higher_is_better))
    if missed_retest:
        sentences.append(f"Its re-test {outcome(missed_retest)}.")
    return Finding(
        Verdict.WARN if doubt else Verdict.FAIL,
        POSSIBLY_SLOW if doubt else TOO_SLOW,
        " ".join(sentences),
        device_id=row.device_id,
        case=row.case,
        basis=None if doubt else Basis.PEERS,
        measured=value,
        required=at_least_or_most(allowed, row.higher_is_better),
        numbers=Numbers(row.value, bar, row.unit),
        figure=worse if row.median else value,
        figure_alone=f"{worse} than the rest of its pool" if row.median else None,
        likely_causes=causes,
        kind=GAP_TO_PEERS,
    )


# Slow hosts


def slow_hosts(fleet: FleetResults) -> Iterator[Finding]:
    """Warn of a slow host among a few. It moves its pool's median and MAD, so no device of it stands out."""
    judged = fleet.judged
    is_doubtful = fleet.record.has_flag(judged, with_effect(Effect.DISPLACED, Effect.TIMES_THE_HOST))
    # A value of 0 or less is a count, and says nothing of speed.
    is_speed = judged.groupby("pool_case")["value"].transform("min") > 0
    usable = judged.loc[
        judged["group_scope"].isna() & is_speed & ~is_doubtful & ~judged["is_flattered"],
        ["pool", "host", "device_id", "worse"],
    ]
    for _, figures in usable.groupby("pool"):
        has_few_hosts = 1 < figures["host"].nunique() < MIN_RELIABLE
        if not has_few_hosts or figures["device_id"].nunique() < MIN_RELIABLE:
            continue
        host_gaps = figures.groupby("host")["worse"].median()
        for host, gap in host_gaps.items():
            worse = (1 + gap) / (1 + host_gaps.drop(host).median()) - 1
            if worse > share(LARGE_GAP):
                for device_id in figures.loc[figures["host"] == host, "device_id"].unique():
                    yield _slow_host(device_id, worse)


def _slow_host(device_id: str, worse: float) -> Finding:
    sentence = f"Its host is {worse:.0%} slower than the pool's other hosts, in the median case."
    return Finding(Verdict.WARN, POSSIBLY_SLOW, sentence, device_id, cause="the host", kind="slow host")


# A few devices far ahead


def few_leaders(fleet: FleetResults) -> Iterator[Finding]:
    """Warn where a few devices are far ahead of their pool. The rest is slow, or the few did other work."""
    judged = fleet.judged
    odd = judged[judged["is_too_fast"] | (judged["is_trailing"] & ~judged["is_slow"])]
    # Hosts may well differ that much.
    odd = odd[~fleet.record.has_flag(odd, with_effect(Effect.TIMES_THE_HOST))]
    yield from map(
        _too_fast, odd[odd["is_too_fast"]].sort_values("worse").drop_duplicates("device_id").itertuples()
    )

    behind = odd[odd["is_trailing"]]
    behind = behind.assign(gap=(behind["value"] / behind["lead"] - 1).abs())
    for row in behind.sort_values("gap", ascending=False).drop_duplicates("device_id").itertuples():
        yield _behind_leaders(row, fleet.causes.of_row(row.Index))


def _too_fast(row: Any) -> Finding:
    value, median = (formatting.value(number, row.unit) for number in (row.value, row.median))
    factor = digits(max(row.value / row.median, row.median / row.value))
    return Finding(
        Verdict.WARN,
        TOO_FAST,
        f"{row.case} is {factor}× as fast as the pool's median: {value} against {median}. "
        "That is too fast to believe: it may have skipped the work, or be another model.",
        device_id=row.device_id,
        case=row.case,
        measured=value,
        numbers=Numbers(row.value, None, row.unit),
    )


def _behind_leaders(row: Any, causes: tuple[Cause, ...]) -> Finding:
    value, lead = (formatting.value(number, row.unit) for number in (row.value, row.lead))
    doubt = only_a_warning("too few devices are that fast to set the standard")
    return Finding(
        Verdict.WARN,
        POSSIBLY_SLOW,
        f"{row.case} gave {value}, and the pool's fastest devices give {lead}. {doubt}",
        device_id=row.device_id,
        case=row.case,
        measured=value,
        numbers=Numbers(row.value, None, row.unit),
        figure=f"{value} in {row.case}",
        likely_causes=causes,
    )


# Burn-ins


def sags(fleet: FleetResults) -> Iterator[Finding]:
    """Judge the devices that lost far more of their speed in a burn-in than their peers did."""
    record = fleet.record
    figures = record.extend(record.plausible_figures, metrics=["sustained_ratio"])
    burn_ins = record.extend(figures[figures["sustained_ratio"].notna()], metrics=BURN_IN_METRICS)
    burn_ins = burn_ins.assign(
        is_doubtful=burn_ins["displaced"] | record.has_flag(burn_ins, [Flag.HOST_BOUND])
    )
    for _, devices in burn_ins.groupby("pool_case"):
        peers = drop_displaced(devices)
        yield from _ended_slow(devices, peers)
        if len(peers) >= MIN_PEERS:
            lowest, usual = devices["lowest_ratio"], peers["lowest_ratio"].median()
            recovered = lowest < devices["sustained_ratio"] * np.exp(-LARGE_GAP)
            for row in devices[(lowest < usual - MIN_DIP) & recovered].itertuples():
                yield _dipped(row, usual)


def _ended_slow(devices: pd.DataFrame, peers: pd.DataFrame) -> Iterator[Finding]:
    """Judge the share of its speed that each device kept, as one more case of the pool."""
    grid = arrays.Grid(peers)
    slowness = -np.log(grid.of(peers["sustained_ratio"].clip(lower=MIN_SPREAD)))
    doubts = grid.of(np.log1p(peers["sustained_uncertainty"]).fillna(UNKNOWN_DOUBT))
    found = levels.of_pool(slowness, grid.hosts, doubts, np.zeros(slowness.shape, bool))
    is_certain = pd.Series(found.is_certain[grid.cell], peers.index)
    pool_ratio, bar = float(np.exp(-found.usual[0])), float(found.outlier_gap[0])
    min_ratio = pool_ratio * np.exp(-max(bar, LARGE_GAP))
    is_low = devices["sustained_ratio"] < max(pool_ratio * np.exp(-bar), MIN_SUSTAINED_RATIO)
    for row in devices[is_low].itertuples():
        is_sure = is_certain.get(row.Index, False) and row.sustained_ratio < min_ratio and not row.is_doubtful
        # A device that only started colder ends no slower than the rest.
        if is_sure and row.value >= peers["value"].median():
            yield _sagged(row, pool_ratio, min_ratio)
        else:
            yield _sagged(row, pool_ratio if len(devices) > 1 else None)


def _sagged(row: Any, pool_ratio: float | None, min_ratio: float | None = None) -> Finding:
    """Make the finding, which fails if it has a `min_ratio`. Ratios are shares of the initial speed."""
    measured = f"{row.sustained_ratio:.1%} of its initial speed"
    pool = "" if pool_ratio is None else f"; its pool keeps {pool_ratio:.1%}"
    fails = min_ratio is not None
    throttled = fails and pd.notna(row.first_throttle_s)
    return Finding(
        Verdict.FAIL if fails else Verdict.WARN,
        Problem(Gravity.HEAT, "Slows down under sustained load"),
        f"During {row.case} it slowed to {measured}{pool}.",
        device_id=row.device_id,
        case=row.case,
        measured=measured,
        required=f"at least {min_ratio:.1%}" if fails else None,
        numbers=Numbers(100 * row.sustained_ratio, min_ratio and 100 * min_ratio, "%"),
        cause=f"throttling from {row.first_throttle_s:,.0f} s" if throttled else None,
        may_be_of_site=True,
    )


def _dipped(row: Any, pool_ratio: float) -> Finding:
    measured = f"{row.lowest_ratio:.0%} of its initial speed"
    return Finding(
        Verdict.WARN,
        Problem(Gravity.HEAT, "Slowed for part of a burn-in"),
        f"For part of {row.case} it fell to {measured}; its pool typically stays above {pool_ratio:.0%}.",
        device_id=row.device_id,
        case=row.case,
        measured=measured,
        numbers=Numbers(100 * row.lowest_ratio, None, "%"),
    )

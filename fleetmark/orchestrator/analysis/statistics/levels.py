"""Says which devices of a pool are slower than their peers in one run."""

import math
from dataclasses import dataclass

import numpy as np

from fleetmark.orchestrator.analysis.statistics import arrays, noise, populations
from fleetmark.orchestrator.analysis.statistics.arrays import Indexes, Mask, Values
from fleetmark.orchestrator.analysis.statistics.thresholds import (
    FALSE_ALARM,
    FAST_SHARE,
    FAULT_GAP,
    GLARING_GAP,
    GROSS_GAP,
    LEADER_SHARE,
    LEADING_SHARE_OF_CASES,
    MAX_LEAD,
    MAX_LONE_LEAD,
    MIN_GAP,
    MIN_PEERS,
    MIN_RELIABLE,
    OUTLIER_MADS,
    TRAILING_GAP,
)


@dataclass(frozen=True, kw_only=True)
class Levels:
    """How each figure stands against its peers. The marks are by device and case, and the rest by case."""

    usual: Values  # the median slowness of the fast population
    outlier_gap: Values  # the least gap to that of an outlier
    is_fast: Mask  # its population, in a case that splits, as are the next two
    is_slightly_slow: Mask
    is_faulty: Mask
    is_outlier: Mask  # whether it is far enough behind the median to be measured again
    is_certain: Mask  # whether chance does not explain that
    lead: Values  # the slowness that the leaders reach
    is_trailing: Mask  # whether it is far behind them. That is never proof, since few devices show it
    is_too_fast: Mask


def of_pool(slowness: Values, hosts: Indexes, doubts: Values, is_verified: Mask) -> Levels:
    """Judge a pool's figures, by device and case. `doubts` are as from `noise.doubt`."""
    peers = arrays.count(slowness)
    has_peers = peers >= MIN_PEERS
    is_credible = ~np.isnan(slowness) & ~_is_impossibly_fast(slowness, is_verified)
    is_fast, is_slightly_slow, is_faulty = _populations(slowness, is_credible & has_peers)
    lead, is_trailing, is_too_fast = _leaders(np.where(has_peers, slowness, np.nan), is_credible)

    is_usual = np.where(is_fast.any(0), is_fast, is_credible)
    usual = np.where(is_usual, slowness, np.nan)
    median = arrays.median(usual)
    gaps = np.where(has_peers, slowness - median, np.nan)
    outlier_gap = np.maximum(OUTLIER_MADS * arrays.scaled_mad(usual), MIN_GAP)
    if has_peers.sum() == 1 and peers.max() >= MIN_RELIABLE:
        # With one case, nothing can corroborate an outlier, and there are few chances of a false one.
        is_certain = gaps - doubts > outlier_gap
    else:
        found = noise.Gaps(to_peers=gaps[None], is_usual=is_usual[None], hosts=hosts, doubts=doubts[None])
        is_certain = noise.slower(found)[0]
    is_certain = (is_certain & ~is_slightly_slow) | (is_faulty & (gaps - doubts > MIN_GAP))
    # Of two devices neither is the odd one, unless both surely did the work and one took far longer.
    is_verified_pair = (peers == 2) & ((is_verified & is_credible).sum(0) == 2)
    behind = slowness - np.fmin.reduce(slowness) - np.nansum(doubts, 0)
    is_certain |= is_verified_pair & (behind >= GROSS_GAP)
    return Levels(
        usual=median,
        outlier_gap=outlier_gap,
        is_fast=is_fast,
        is_slightly_slow=is_slightly_slow,
        is_faulty=is_faulty,
        is_outlier=(gaps > outlier_gap) | is_faulty | is_certain,
        is_certain=is_certain,
        lead=lead,
        is_trailing=is_trailing,
        is_too_fast=is_too_fast,
    )


def _is_impossibly_fast(slowness: Values, is_verified: Mask) -> Mask:
    """Mark the figures that probably skipped the work. The others are credible, and can set the bar."""
    runner_up = np.sort(slowness, axis=0)[min(1, len(slowness) - 1)]
    is_lone_leader = (slowness < runner_up - MAX_LONE_LEAD) & ~is_verified
    return is_lone_leader | (slowness < arrays.median(slowness) - MAX_LEAD)


def _is_often(leads: Mask, cases: int) -> Mask:
    """Mark the devices that lead too many cases for luck."""
    return leads.sum(1) >= LEADING_SHARE_OF_CASES * cases


def _populations(slowness: Values, is_credible: Mask) -> tuple[Mask, Mask, Mask]:
    """Mark the fast, the slightly slow and the faulty devices of each case that splits."""
    is_fast, is_slightly_slow, is_faulty = marks = np.zeros((3, *slowness.shape), bool)
    cases = np.flatnonzero(is_credible.any(0))
    splits = {case: populations.split(slowness[:, case], is_credible[:, case]) for case in cases}
    if any(splits.values()):
        # Of many cases, some split by chance. The pool's other cases say how wide such a split can be.
        mads = arrays.scaled_mad(slowness)
        spread = float(np.median([one.spread if one else mads[case] for case, one in splits.items()]))
        for case, first in splits.items():
            if first and (found := populations.split(slowness[:, case], is_credible[:, case], spread)):
                marks[:, :, case] = found.fast, found.slightly_slow, found.faulty
        # One device sets the bar for the rest only if it often leads, or leads by a gross gap.
        fast, faulty = (arrays.median(np.where(mark, slowness, np.nan)) for mark in (is_fast, is_faulty))
        is_steady = (is_fast & _is_often(is_fast, len(cases))[:, None]).any(0)
        marks &= (is_fast.sum(0) > 1) | is_steady | (faulty - fast >= GROSS_GAP)
    return is_fast, is_slightly_slow, is_faulty


def _leaders(slowness: Values, is_credible: Mask) -> tuple[Values, Mask, Mask]:
    """Set each case beside its fastest devices, which a slow majority can't move as it does a median."""
    credible = np.where(is_credible, slowness, np.nan)
    counts, median = arrays.count(credible), arrays.median(slowness)
    leaders = np.maximum(MIN_PEERS, np.ceil(LEADER_SHARE * counts))
    last = np.minimum(leaders, np.ceil(FAST_SHARE * counts)).astype(int) - 1
    lead = np.take_along_axis(np.sort(credible, axis=0), last[None], 0)[0]
    is_too_fast = (~np.isnan(slowness) & ~is_credible) | (slowness < lead - GLARING_GAP)

    # Where the leaders stand apart, whoever is nearer to the median trails them.
    stand_apart = median - lead > np.maximum(OUTLIER_MADS * arrays.scaled_mad(slowness), MIN_GAP)
    stand_apart &= leaders <= FAST_SHARE * counts
    allowed = np.where(stand_apart, np.clip((median - lead) / 2, MIN_GAP, TRAILING_GAP), TRAILING_GAP)

    # Fewer devices set the lead if something besides one lucky figure speaks for them.
    is_ahead = credible < median - FAULT_GAP
    is_proven = is_too_fast | _is_often(is_ahead, int(np.count_nonzero(counts)))[:, None]
    while is_ahead.any():
        theirs = np.where(is_ahead & (is_proven | (is_ahead.sum(0) > 1)), slowness, -math.inf).max(0)
        is_better = np.isfinite(theirs) & (theirs < lead)
        lead, allowed = np.where(is_better, (theirs, np.minimum(allowed, FAULT_GAP)), (lead, allowed))
        # Some of those ahead may be slow themselves, only less so than the median.
        is_ahead &= slowness < np.where(is_ahead, slowness, -math.inf).max(0) - FAULT_GAP
    return lead, slowness > lead + allowed, is_too_fast


def odd_counts(values: Values, is_usual: Mask, tests: int) -> Mask:
    """Test one case on a plain scale, as a count that may be 0 needs. Less is better."""
    usual = values[is_usual]
    if len(usual) < 2:
        return np.zeros_like(is_usual)
    spread = noise.Noise(usual.std(ddof=1) * np.sqrt(1 + 1 / len(usual)), np.array(len(usual) - 1.0))
    return values > usual.mean() + spread.bar(FALSE_ALARM / tests)

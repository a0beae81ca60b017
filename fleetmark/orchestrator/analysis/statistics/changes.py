"""Says which devices got slower from one run to the next, and in which cases their whole pool changed.

`diff` and `check --reference` ask about two runs. `history` asks about each of its newest nights.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from fleetmark.orchestrator.analysis.statistics import arrays, noise, populations
from fleetmark.orchestrator.analysis.statistics import thresholds as at
from fleetmark.orchestrator.analysis.statistics.arrays import Indexes, Mask, Values
from fleetmark.orchestrator.analysis.statistics.noise import Noise


@dataclass(frozen=True, kw_only=True)
class Changes:
    """What changed on each night after the first."""

    # By night, device and case:
    excess: Values  # how much more the device slowed than its peers did
    is_slower: Mask
    # By night and case:
    is_paired: Mask  # whether most devices were compared with themselves
    shift: Values  # the pool's mean
    margin: Values  # half the width of its 95% interval. NaN for too few units
    pool_shift: Values  # of the devices that did not slow by themselves, if beyond chance; else 0


def of_pool(
    slowness: Values, hosts: Indexes, doubts: ArrayLike = 0, shared_by: ArrayLike = 1, pools: int = 1
) -> Changes:
    """Compare each figure, by night, device and case, with the device's one before it.

    `doubts` and `shared_by` are as in `noise.Gaps`. The fleet's `pools` share the chance of a false alarm.
    """
    doubts = np.broadcast_to(np.nan_to_num(doubts), slowness.shape)
    nights = np.arange(len(slowness))[:, None, None]
    previous = np.maximum.accumulate(np.where(np.isnan(slowness), 0, nights))[:-1]
    own = slowness[1:] - np.take_along_axis(slowness, previous, 0)
    doubts = doubts[1:] + np.take_along_axis(doubts, previous, 0)
    sample, are_paired = _samples(slowness, own)
    units = arrays.count(sample, 1) // np.asarray(shared_by)
    # A night with under half of the usual devices may be a re-test of the slow ones.
    is_pool = (units >= at.MIN_PEERS) & (2 * units >= units.max(0))

    usual_shift, is_usual = _usual_shift(own, is_pool & are_paired)
    gaps = own - usual_shift[:, None]
    is_slower = noise.slower(
        noise.Gaps(
            to_peers=gaps, to_itself=own, is_usual=is_usual, hosts=hosts, doubts=doubts, shared_by=shared_by
        ),
        at.FALSE_ALARM / pools,
    )

    shift = arrays.mean(sample, 1)
    doubt = np.nan_to_num(arrays.median(np.where(np.isnan(sample), np.nan, doubts), 1))
    # Too few units to show their noise need a change that no healthy pair of runs has.
    is_glaring = (units.max(0) < at.MIN_PEERS) & (np.abs(shift) - doubt > at.GLARING_GAP)
    sample = np.where(is_pool[:, None], sample, np.nan)
    shifts = _Shifts(np.where(is_slower, np.nan, sample), hosts, shared_by)
    is_sure = shifts.beyond_chance(doubt, pools) & (shift * np.sign(shifts.size) > at.MIN_CHANGE)
    return Changes(
        excess=np.minimum(gaps, own),
        is_slower=is_slower,
        is_paired=are_paired,
        shift=shift,
        margin=np.where(is_pool, _Shifts(sample, hosts, shared_by).margin(), np.nan),
        pool_shift=np.where(is_sure, shifts.size, np.where(is_glaring, shift, 0)),
    )


def is_paired(common: ArrayLike, smaller: ArrayLike) -> Mask:
    """Say whether two runs have enough devices in common, for the smaller run's number, to pair them."""
    return (2 * np.asarray(common) > np.asarray(smaller)) & (common >= np.minimum(smaller, at.MIN_PEERS))


def _samples(slowness: Values, own: Values) -> tuple[Values, Mask]:
    """Return the differences that show each case's shift, and whether they are of devices with themselves.

    A cloud gives other devices each time. They are then matched in order, which gives as much scatter.
    """
    counts, common = arrays.count(slowness, 1), arrays.count(own, 1)
    smaller = np.minimum(counts[1:], counts[:-1])
    sample, are_paired = own.copy(), is_paired(common, smaller)
    for night, case in np.argwhere(~are_paired & (smaller > 0)):
        old, new = slowness[night : night + 2, :, case]
        before, after = (np.flatnonzero(~np.isnan(side))[: smaller[night, case]] for side in (old, new))
        differences = new[after] - old[before]
        sample[night, :, case] = np.nan
        sample[night, after, case] = differences - differences.mean() + arrays.mean(new) - arrays.mean(old)
    return sample, are_paired


def _usual_shift(own: Values, has_peers: Mask) -> tuple[Values, Mask]:
    """Return the shift of each case's fast population, and mark the devices that are not in a faulty one."""
    shift, is_usual = np.where(has_peers, arrays.median(own, 1), 0), ~np.isnan(own)
    is_credible = own > np.minimum(shift, 0)[:, None] - at.MIN_GAP  # repaired devices set no bar
    fastest = np.where(is_credible, own, np.inf).min(1, keepdims=True)
    may_split = (own > np.maximum(fastest, 0) + at.MIN_GAP).sum(1) >= at.POPULATION_SHARE * is_usual.sum(1)
    for night, case in np.argwhere(may_split & has_peers):
        found = populations.split(own[night, :, case], is_credible[night, :, case])
        if found and found.fast.sum() > 1:
            shift[night, case] = np.median(own[night, found.fast, case])
            is_usual[night, found.faulty, case] = False
    return shift, is_usual


class _Shifts:
    """A pool's mean shift by night and case, and the noise that its devices, hosts and cases show."""

    def __init__(self, sample: Values, hosts: Indexes, shared_by: ArrayLike) -> None:
        self.size = arrays.mean(sample, 1)
        self._cases = np.maximum(arrays.count(self.size, 1), 1)[:, None]
        self._has_scatter = self._cases >= at.MIN_CASES_FOR_SCATTER
        scatter = np.minimum(arrays.scaled_mad(self.size, 1), at.MAX_SCATTER)[:, None]
        # A MAD is worth about half as many values as a standard deviation.
        self._of_cases = Noise(np.where(self._has_scatter, scatter, 0), np.maximum(self._cases / 2, 1))

        units = np.maximum(arrays.count(sample, 1) / np.asarray(shared_by), 2)
        of_hosts = np.where(self._has_scatter, arrays.median(sample - self.size[:, None], 2), 0)
        self._of_devices = Noise(np.sqrt(arrays.variance(sample - of_hosts[..., None], 1) / units), units - 1)

        on_hosts = arrays.by_host(sample.swapaxes(1, 2), hosts)
        sizes = arrays.count(on_hosts, 3)
        self._host_freedom = np.count_nonzero(sizes, axis=2) - 1
        self._host_variance = arrays.variance(arrays.mean(on_hosts, 3), 2)
        # Hosts of unequal sizes count as fewer.
        self._hosts = np.maximum(sizes.sum(2) ** 2 / np.maximum(np.square(sizes).sum(2), 1), 1)

    def margin(self) -> Values:
        """Return half the width of the 95% interval, from the scatter that was measured."""
        of_hosts = Noise(
            np.sqrt(self._host_variance / self._hosts), np.maximum(self._host_freedom, at.HEAVIEST_TAIL)
        )
        return np.maximum(self._case_bar(0.05), of_hosts.bar(0.025))

    def _case_bar(self, chance: ArrayLike) -> Values:
        one_side = np.asarray(chance) / 2
        return np.maximum(self._of_devices.bar_of_fault(one_side), self._of_cases.bar_of_fault(one_side))

    def _night_bar(self, pools: int) -> Values:
        """Return how far the pool moves on other nights. Hosts that share a room can't show that."""
        others = np.where(np.eye(len(self.size), dtype=bool)[..., None], np.nan, np.abs(self.size))
        spread = np.minimum(np.nan_to_num(arrays.MAD_TO_SIGMA * arrays.median(others, 1)), at.MAX_SCATTER)
        return Noise(spread, np.array(noise.NORMAL)).bar(at.FALSE_CASE / pools / self._cases)

    def beyond_chance(self, doubt: Values, pools: int) -> Mask:
        """Mark the shifts that hosts and noise don't explain, or that stand out from the other cases."""
        case_bar = np.maximum(self._case_bar(at.FALSE_CASE / pools / self._cases), self._night_bar(pools))
        # Where the cases' scatter is known, it holds what hosts do to single cases. The rest is one test.
        chance = np.where(self.size > 0, at.FALSE_LOSS, at.FALSE_GAIN) / pools
        chance /= np.where(self._has_scatter, 1, self._cases)
        of_hosts = noise.of_hosts(self._host_variance, self._host_freedom, at.HOST_SPREAD * np.sqrt(2))
        # Under four hosts can't show a heavy tail, and assuming one would hide a shift of 10%.
        is_few = self._host_freedom < at.HEAVIEST_TAIL
        of_hosts = of_hosts.with_freedom(np.where(is_few, noise.NORMAL, of_hosts.freedom))
        host_bar = of_hosts.bar(chance) / np.sqrt(self._hosts)

        size, common = np.abs(self.size) - doubt, arrays.median(self.size, 1)[:, None]
        is_beyond = size > np.hypot(case_bar, host_bar)
        beyond_others = np.minimum((self.size - common) * np.sign(self.size) - doubt, size)
        is_beyond |= self._has_scatter & (np.abs(common) <= host_bar) & (beyond_others > case_bar)
        return is_beyond & (size > at.MIN_CHANGE)

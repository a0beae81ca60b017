"""Says which devices got slower from one run to the next, and in which cases their whole pool changed.

`diff` and `check --reference` ask about two runs. `history` asks about each of its newest nights.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from fleetmark.orchestrator.analysis.statistics import arrays, noise
from fleetmark.orchestrator.analysis.statistics.arrays import Indexes, Mask, Values
from fleetmark.orchestrator.analysis.statistics.noise import Noise
from fleetmark.orchestrator.analysis.statistics.thresholds import (
    FALSE_ALARM,
    FALSE_CASE,
    FALSE_GAIN,
    FALSE_LOSS,
    FAST_SHARE,
    FAULT_GAP,
    GLARING_GAP,
    HEAVIEST_TAIL,
    HOST_SPREAD,
    LARGE_GAP,
    MAX_NOISE_MADS,
    MAX_SCATTER,
    MIN_CASES_FOR_SCATTER,
    MIN_CHANGE,
    MIN_PEERS,
    POPULATION_SHARE,
)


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
    slowness: Values, hosts: Indexes, doubts: ArrayLike = 0, group_sizes: ArrayLike = 1, pools: int = 1
) -> Changes:
    """Compare each figure, by night, device and case, with the device's one before it.

    `doubts` and `group_sizes` are as in `noise.Gaps`. The fleet's `pools` share the chance of a false alarm.
    """
    doubts = np.broadcast_to(np.nan_to_num(doubts), slowness.shape)
    nights = np.arange(len(slowness))[:, None, None]
    previous = np.maximum.accumulate(np.where(np.isnan(slowness), 0, nights))[:-1]
    own = slowness[1:] - np.take_along_axis(slowness, previous, 0)
    doubts = np.hypot(doubts[1:], np.take_along_axis(doubts, previous, 0))
    sample, are_paired = _samples(slowness, own)
    units = arrays.count(sample, 1) // np.asarray(group_sizes)
    # A night with under half of the usual devices may be a re-test of the slow ones.
    has_peers = (units >= MIN_PEERS) & (2 * units >= units.max(0))

    usual_shift, is_usual = _usual_shift(sample, own, has_peers)
    gaps = own - usual_shift[:, None]
    is_slower = noise.slower(
        noise.Gaps(
            to_peers=gaps,
            to_itself=own,
            is_usual=is_usual,
            hosts=hosts,
            doubts=doubts,
            group_sizes=group_sizes,
        ),
        FALSE_ALARM / pools,
    )

    # The figures' doubts average out in a pool's mean.
    doubt = arrays.median(np.where(np.isnan(sample), np.nan, doubts), 1) / np.sqrt(np.maximum(units, 1))
    whole = np.where(has_peers[:, None], sample, np.nan)
    shift, rest = arrays.mean(sample, 1), _Shifts(np.where(is_slower, np.nan, whole), hosts, group_sizes)
    is_sure = rest.beyond_chance(doubt, pools) & (shift * np.sign(rest.size) > MIN_CHANGE)
    # A pool has also changed if nearly all its devices moved far. One of under three must move further.
    least = np.where(has_peers, FAULT_GAP, np.where(units.max(0) < MIN_PEERS, GLARING_GAP, np.inf))
    have_all_moved = _fast_quarter(sample * np.sign(shift)[:, None]) - doubt > least
    common_shift = np.where(has_peers, usual_shift, shift)
    return Changes(
        excess=np.minimum(gaps, own),
        is_slower=is_slower,
        is_paired=are_paired,
        shift=shift,
        margin=np.where(has_peers, _Shifts(whole, hosts, group_sizes).margin(), np.nan),
        pool_shift=np.where(is_sure, rest.size, np.where(have_all_moved, common_shift, 0)),
    )


def is_paired(common: ArrayLike, smaller: ArrayLike) -> Mask:
    """Say whether two runs have enough devices in common, for the smaller run's number, to pair them."""
    return (2 * np.asarray(common) > np.asarray(smaller)) & (common >= np.minimum(smaller, MIN_PEERS))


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


def _fast_quarter(changes: Values) -> Values:
    """Return the change that the fastest FAST_SHARE of the devices keep within, by night and case."""
    last = np.ceil(FAST_SHARE * arrays.count(changes, 1)).astype(int) - 1
    return np.take_along_axis(np.sort(changes, axis=1), last[:, None], 1)[:, 0]


def _usual_shift(sample: Values, own: Values, has_peers: Mask) -> tuple[Values, Mask]:
    """Return each case's median shift, and mark the figures that are not in a slower population.

    The devices that slowed far more than the fastest quarter are left out, so they can't hide each other.
    Noise goes both ways, so the quarter's gains show how far it reaches.
    """
    fast = _fast_quarter(sample)
    reach = np.maximum(fast, 0) + np.maximum(LARGE_GAP, -MAX_NOISE_MADS * fast)
    shift = arrays.median(np.where(sample <= reach[:, None], sample, np.nan), 1)
    is_beyond = own > reach[:, None]
    is_population = is_beyond.sum(1) >= np.maximum(POPULATION_SHARE * arrays.count(own, 1), 2)
    return np.where(has_peers, shift, 0), ~np.isnan(own) & ~(is_beyond & is_population[:, None])


class _Shifts:
    """A pool's mean shift by night and case, and the noise that its devices, hosts and cases show."""

    def __init__(self, sample: Values, hosts: Indexes, group_sizes: ArrayLike) -> None:
        self.size = arrays.mean(sample, 1)
        self._cases = np.maximum(arrays.count(self.size, 1), 1)[:, None]
        self._has_scatter = self._cases >= MIN_CASES_FOR_SCATTER
        scatter = np.minimum(arrays.scaled_mad(self.size, 1), MAX_SCATTER)[:, None]
        # A MAD is worth about half as many values as a standard deviation.
        self._of_cases = Noise(np.where(self._has_scatter, scatter, 0), np.maximum(self._cases / 2, 1))

        units = np.maximum(arrays.count(sample, 1) / np.asarray(group_sizes), 2)
        typical = np.where(self._has_scatter, arrays.median(sample - self.size[:, None], 2), 0)
        self._of_devices = Noise(np.sqrt(arrays.variance(sample - typical[..., None], 1) / units), units - 1)

        on_hosts = arrays.by_host(sample.swapaxes(1, 2), hosts)
        sizes = arrays.count(on_hosts, 3)
        self._host_freedom = np.count_nonzero(sizes, axis=2) - 1
        self._host_variance = arrays.variance(arrays.mean(on_hosts, 3), 2)
        # Hosts of unequal sizes count as fewer.
        self._hosts = np.maximum(sizes.sum(2) ** 2 / np.maximum(np.square(sizes).sum(2), 1), 1)

    def margin(self) -> Values:
        """Return half the width of the 95% interval, from the scatter that was measured."""
        of_hosts = Noise(
            np.sqrt(self._host_variance / self._hosts), np.maximum(self._host_freedom, HEAVIEST_TAIL)
        )
        return np.maximum(self._case_bar(0.05), of_hosts.bar(0.025))

    def _case_bar(self, chance: ArrayLike) -> Values:
        """Return the shift of one case that noise exceeds, up or down, with this chance."""
        one_side = np.asarray(chance) / 2
        return np.maximum(self._of_devices.capped_bar(one_side), self._of_cases.capped_bar(one_side))

    def _night_bar(self, pools: int) -> Values:
        """Return how far the whole pool moves by chance, as its moves the other way on other nights show."""
        back = np.minimum(self.size * np.sign(self.size)[:, None], 0)
        squares = np.nansum(np.square(back), 1) / np.maximum(arrays.count(back, 1) - 1, 1)
        spread = np.minimum(np.sqrt(2 * squares), MAX_SCATTER)
        return Noise(spread, np.array(noise.NORMAL)).bar(FALSE_CASE / pools / self._cases)

    def beyond_chance(self, doubt: Values, pools: int) -> Mask:
        """Mark the shifts that hosts and noise don't explain, or that stand out from the other cases."""
        case_bar = np.maximum(self._case_bar(FALSE_CASE / pools / self._cases), self._night_bar(pools))
        # Where the cases' scatter is known, hosts count only for what all cases share, which is one test.
        chance = np.where(self.size > 0, FALSE_LOSS, FALSE_GAIN) / pools
        chance /= np.where(self._has_scatter, 1, self._cases)
        of_hosts = noise.host_noise(self._host_variance, self._host_freedom, HOST_SPREAD * np.sqrt(2))
        # Fewer than four hosts can't show a heavy tail, and assuming one would hide a shift of 10%.
        is_few = self._host_freedom < HEAVIEST_TAIL
        of_hosts = of_hosts.with_freedom(np.where(is_few, noise.NORMAL, of_hosts.freedom))
        host_bar = of_hosts.bar(chance) / np.sqrt(self._hosts)

        size, common = np.abs(self.size) - doubt, arrays.median(self.size, 1)[:, None]
        is_beyond = size > np.hypot(case_bar, host_bar)
        beyond_others = np.minimum((self.size - common) * np.sign(self.size) - doubt, size)
        is_beyond |= self._has_scatter & (np.abs(common) <= host_bar) & (beyond_others > case_bar)
        return is_beyond & (size > MIN_CHANGE)

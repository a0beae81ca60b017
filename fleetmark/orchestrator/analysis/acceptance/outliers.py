"""Sets each figure against its pool's on the same case. docs/methods.md gives the rule."""

from collections import Counter

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fleetmark.orchestrator.analysis.acceptance import leaders, populations, significance
from fleetmark.orchestrator.analysis.acceptance.populations import Mask, Split
from fleetmark.orchestrator.analysis.record.counting import drop_displaced
from fleetmark.orchestrator.analysis.spread import OUTLIER_MADS, Floats, scaled_mad

Rows = NDArray[np.intp]

# An outlier is also this much worse than the median, so that a very even pool fails nobody for a trifle.
MIN_OUTLIER_GAP = 0.05
# Of two devices, neither is the odd one.
MIN_POOL = 3
# With fewer devices, the median and the MAD rest on one or two of them.
MIN_RELIABLE_POOL = 5
# A gap this large is worth a look even in a pool that varies too widely for it to be an outlier.
MIN_LARGE_GAP = 2 * MIN_OUTLIER_GAP
# One device sets the bar for the rest only if it leads in this share of the cases, or by a gross gap.
MIN_LONE_LEADER_CASES = 1 / 3

# The groups whose devices can't be told apart by one figure each.
PAIRED_OR_POOL = ["gpu_pairs", "pairs", "pool"]

FIGURES = ["peers", "median", "mad", "worse", "lead"]
MARKS = [
    *("is_split", "is_fast", "is_slightly_slow", "is_faulty"),
    *("is_slow", "is_outlier", "is_certain", "is_trailing", "is_too_fast"),
]


def judge(figures: pd.DataFrame) -> pd.DataFrame:
    """Add to each figure how it stands against its pool's on the same case.

    - `peers`: the pool's number of devices.
    - `is_fast`, `is_slightly_slow`, `is_faulty`: its population, where the pool `is_split`. See `Split`.
    - `median`, `mad`: the median and scaled MAD of the fast population, or else of the whole pool.
    - `worse`: the gap as a share of the median, above 0 if worse. Any gap from a median of 0 counts as 1.
    - `is_outlier`: whether it is worse by over OUTLIER_MADS and MIN_OUTLIER_GAP, or in a faulty population.
    - `is_certain`: whether it is an outlier that chance does not explain.
    - `is_slow`: whether it is an outlier, in a slower population, or worse by a large gap.
    - `lead`: the value that the case's leaders reach. `is_trailing` and `is_too_fast` are far from it.
    """
    is_group = figures["group_scope"].notna()
    if not is_group.any():
        return _judge_units(figures)
    # A node's group counts once, and gives its verdict to all its devices. Pairs are judged in `network`.
    ranks = figures[is_group]
    is_node = ranks["group_scope"] == "node"
    unit = ranks["group_id"].where(is_node, ranks["device_id"])
    first_ranks = ranks.index.to_series().groupby([ranks["pool_case"], unit]).transform("first")
    units = pd.concat(
        _judge_units(rows) for _, rows in ranks.loc[first_ranks.unique()].groupby("group_scope")
    )
    judged = units.loc[first_ranks, [*FIGURES, *MARKS]].set_axis(ranks.index)
    judged = judged.assign(**{name: judged[name] & is_node for name in MARKS})
    return pd.concat([_judge_units(figures[~is_group]), ranks.join(judged)])


def _judge_units(figures: pd.DataFrame) -> pd.DataFrame:
    """Judge figures that are each a unit of the statistics."""
    units = _Units(figures)
    for cases in units.cases_by_pool():
        units.judge_pool(cases)
    return figures.assign(**{name: getattr(units, name) for name in [*FIGURES, *MARKS]})


class _Units:
    """Holds the columns of `judge` as arrays, and fills them in pool by pool."""

    def __init__(self, figures: pd.DataFrame) -> None:
        self._figures = figures
        self._value = figures["value"].to_numpy(float)
        self._sign = np.where(figures["higher_is_better"], -1.0, 1.0)
        # A value of 0 or less is a count. It has no logarithm, so its whole case has no costs.
        is_speed = figures.groupby("pool_case")["value"].transform("min").to_numpy() > 0
        self._cost = self._sign * np.log(np.where(is_speed, self._value, np.nan))
        self._is_peer = figures.index.isin(drop_displaced(figures, within=["pool_case"]).index)
        self._device = pd.factorize(figures["device_id"])[0]
        self._is_usual = np.zeros(len(figures), bool)

        self.peers = np.zeros(len(figures), int)
        self.median, self.mad, self.worse, self.lead = np.full((4, len(figures)), np.nan)
        self.is_split, self.is_fast, self.is_slightly_slow, self.is_faulty = np.zeros((4, len(figures)), bool)
        self.is_slow, self.is_outlier, self.is_certain = np.zeros((3, len(figures)), bool)
        self.is_trailing, self.is_too_fast = np.zeros((2, len(figures)), bool)

    def cases_by_pool(self) -> list[list[Rows]]:
        """List the rows of each case, for each pool."""
        pools: dict[str, list[Rows]] = {}
        for rows in self._figures.groupby("pool_case").indices.values():
            pools.setdefault(self._figures["pool"].iat[rows[0]], []).append(rows)
        return list(pools.values())

    def judge_pool(self, cases: list[Rows]) -> None:
        """Fill in every column for one pool."""
        peers_by_case = [rows[self._is_peer[rows]] for rows in cases]
        comparable = [peers for peers in peers_by_case if len(peers) >= MIN_POOL]
        speeds = [peers for peers in comparable if np.isfinite(self._cost[peers[0]])]
        self._mark_populations(speeds)
        for rows, peers in zip(cases, peers_by_case, strict=True):
            self._measure_gaps(rows, peers)
        self._mark_leaders(speeds)
        for peers in comparable:
            if np.isnan(self._cost[peers[0]]):
                self._judge_count(peers, tests=sum(map(len, comparable)))

        if len(comparable) == 1 and len(comparable[0]) >= MIN_RELIABLE_POOL:
            # With one case, nothing can corroborate an outlier, and there are few chances of a false one.
            (peers,) = comparable
            self.is_certain[peers] = self.is_outlier[peers] & ~self.is_slightly_slow[peers]
        elif speeds:
            self._confirm(speeds)

    def _mark_populations(self, cases: list[Rows]) -> None:
        costs = [self._cost[peers] for peers in cases]
        splits = [populations.split(cost) for cost in costs]
        if not any(splits):
            return
        # Of many cases, some split by chance. The pool's other cases say how wide such a split can be.
        spreads = [
            found.spread if found else scaled_mad(cost) for cost, found in zip(costs, splits, strict=True)
        ]
        noise = float(np.median(spreads))
        confirmed = [
            (peers, found)
            for peers, cost, first in zip(cases, costs, splits, strict=True)
            if first and (found := populations.split(cost, noise))
        ]
        cases_led = Counter(
            device for peers, found in confirmed for device in self._device[peers[found.fast]]
        )
        for peers, found in confirmed:
            leader, *others = self._device[peers[found.fast]]
            is_steady = cases_led[leader] >= MIN_LONE_LEADER_CASES * len(cases)
            if others or is_steady or _is_gross(self._cost[peers], found):
                self.is_fast[peers] = found.fast
                self.is_slightly_slow[peers] = found.slightly_slow
                self.is_faulty[peers] = found.faulty

    def _measure_gaps(self, rows: Rows, peers: Rows) -> None:
        self.is_split[rows] = self.is_fast[peers].any()
        usual = peers[self.is_fast[peers]] if self.is_split[peers[0]] else peers
        self._is_usual[usual] = True
        median, mad = np.median(self._value[usual]), scaled_mad(self._value[usual])
        gap = self._sign[rows] * (self._value[rows] - median)
        worse = gap / abs(median) if median else np.sign(gap)
        self.peers[rows], self.median[rows], self.mad[rows], self.worse[rows] = len(peers), median, mad, worse
        if len(peers) >= MIN_POOL:
            is_far = (gap > OUTLIER_MADS * mad) & (worse > MIN_OUTLIER_GAP)
            self.is_outlier[rows] = is_far | self.is_faulty[rows]
        large_gap = MIN_OUTLIER_GAP if len(peers) < MIN_RELIABLE_POOL else MIN_LARGE_GAP
        self.is_slow[rows] = self.is_outlier[rows] | self.is_slightly_slow[rows] | (worse > large_gap)

    def _mark_leaders(self, cases: list[Rows]) -> None:
        cases_led = np.zeros(self._device.max() + 1, int)
        for peers in cases:
            cases_led[self._device[peers]] += leaders.far_ahead(self._cost[peers])
        is_often_ahead = cases_led >= MIN_LONE_LEADER_CASES * len(cases)
        for peers in cases:
            lead = leaders.lead_of(self._cost[peers], is_often_ahead[self._device[peers]])
            self.lead[peers] = np.exp(self._sign[peers[0]] * lead.cost)
            self.is_trailing[peers], self.is_too_fast[peers] = lead.is_trailing, lead.is_too_fast

    def _judge_count(self, peers: Rows, tests: int) -> None:
        """Judge a case with values of 0 or less. Of counts, only some against none is a gap of any size."""
        values = self._value[peers]
        if values.min() == 0:
            self.lead[peers], self.is_trailing[peers] = 0, values > 0
        is_usual = ~self.is_outlier[peers]
        is_beyond = significance.count_beyond_chance(self._sign[peers] * values, is_usual, tests)
        self.is_certain[peers] = self.is_outlier[peers] & is_beyond

    def _confirm(self, cases: list[Rows]) -> None:
        """Test one pool's outliers, with its figures as a matrix of devices by cases."""
        rows = np.concatenate(cases)
        if not self.is_outlier[rows].any():
            return
        devices, device_numbers = np.unique(self._device[rows], return_inverse=True)
        cell = device_numbers, np.repeat(np.arange(len(cases)), [len(peers) for peers in cases])
        gaps = np.full((len(devices), len(cases)), np.nan)
        is_usual, is_outlier = np.zeros((2, *gaps.shape), bool)
        gaps[cell] = self._cost[rows] - self._sign[rows] * np.log(self.median[rows])
        is_usual[cell] = self._is_usual[rows] & ~self.is_too_fast[rows]
        is_outlier[cell] = self.is_outlier[rows] & ~self.is_slightly_slow[rows]
        self.is_certain[rows] = (
            significance.beyond_chance(gaps, is_usual, is_outlier)[cell] | self.is_faulty[rows]
        )


def _is_gross(costs: Floats, found: Split) -> bool:
    """Say whether a faulty population is so slow that one case proves it."""
    faulty: Mask = found.faulty
    return bool(faulty.any() and np.median(costs[faulty]) - costs[found.fast].max() >= populations.GROSS_GAP)

"""Sets the newest nights beside each device's own usual figures.

That shows the nights on which a whole site was slow, as in a warm room, and the devices that keep relapsing.
"""

import math
from collections.abc import Iterator
from datetime import timedelta
from functools import cached_property

import numpy as np
import pandas as pd

from fleetmark.orchestrator.analysis.record.numbering import Indexes, Numbering
from fleetmark.orchestrator.analysis.record.reducer import RELAPSE_RATIO, Reduced

MAX_NIGHTS = 40
# A pool's level moves by less than this from night to night.
MIN_SITE_LOSS = 0.04
# A site's loss is one that all but this share of its hosts have, in this share of the cases or more.
TERCILE = 1 / 3
# A run of a few hosts shares the state of the site in a sweep that was no longer before it than this.
SITE_STATE_LASTS = timedelta(days=3)
RELAPSES_FORGOTTEN_AFTER = timedelta(days=30)


class RecentNights:
    """The measured figures of the newest runs. A loss is the logarithm of a ratio of times."""

    def __init__(self, reduced: Reduced, neighbours: Indexes) -> None:
        """`neighbours` has, for each card, how many other devices of its node can be loaded."""
        measured = [n for n, night in enumerate(reduced.nights) if not night.run.is_imported][-MAX_NIGHTS:]
        self._nights = [reduced.nights[number] for number in measured]
        self._is_sweep = np.array([reduced.rosters[number].is_sweep for number in measured], bool)
        self._cards, self._series, self._neighbours = reduced.cards, reduced.series, neighbours
        self._device_of = np.array([card.device_id for card in self._cards], object)
        self._pool_of = Numbering[str]().of(card.pool for card in self._cards)
        self._driver_of = Numbering[object]().of(card.versions["driver_version"] for card in self._cards)

    @cached_property
    def _figures(self) -> pd.DataFrame:
        """Return each figure's `loss` against its card's usual one. New software starts a card anew."""
        cards, series, values = (
            np.concatenate([getattr(night.figures, name) for night in self._nights])
            for name in ("cards", "series", "values")
        )
        marks = {
            name: np.concatenate([getattr(night, name) for night in self._nights])
            for name in ("loads", "is_retest", "is_doubtful", "has_fault")
        }
        sign = np.where(self._series["higher_is_better"].eq(True), -1, 1).astype(np.float32)
        slowness = pd.Series(sign[series] * np.log(np.where(values > 0, values, np.nan)))
        is_full = marks.pop("loads") >= self._neighbours[cards]
        cells = pd.factorize(cards.astype(np.int64) * len(sign) + series)[0]
        own = slowness.where(is_full).groupby(cells)
        # The lower quartile, as a fault or a warm room may last for most of the nights.
        usual = own.quantile(0.25, interpolation="lower").to_numpy()[cells]
        has_other_night = own.count().to_numpy()[cells] > is_full
        night = np.repeat(np.arange(len(self._nights)), [len(night.loads) for night in self._nights])
        columns = {"night": night, "card": cards, "series": series, "pool": self._pool_of[cards]}
        return pd.DataFrame(columns | marks | {"loss": (slowness - usual).where(has_other_night)})

    @cached_property
    def _host_losses(self) -> pd.DataFrame:
        """Return each host's median `loss`, by night, pool, driver and series."""
        figures = self._figures[self._figures["loss"].notna()]
        hosts = pd.factorize(np.array([card.host or card.device_id for card in self._cards], object))[0]
        figures = figures.assign(host=hosts[figures["card"]], driver=self._driver_of[figures["card"]])
        key = ["night", "pool", "driver", "series", "host"]
        return figures.groupby(key, sort=False, as_index=False)["loss"].median()

    def _common_losses(self, key: list[str]) -> pd.DataFrame:
        """Return the `loss` that most hosts have, and whether it `is_shared` by several in a sweep."""
        of_hosts = self._host_losses.groupby([*key, "series"])["loss"]
        losses = of_hosts.quantile(TERCILE, interpolation="lower").reset_index()
        return losses.assign(is_shared=self._is_sweep[losses["night"]] & (of_hosts.size().to_numpy() > 1))

    @cached_property
    def _by_driver(self) -> pd.DataFrame:
        """Return the losses of each driver's hosts. Those upgraded in a warm room have no cool figure yet."""
        losses = self._common_losses(["night", "pool", "driver"])
        return losses.assign(case=self._series["case"].to_numpy()[losses["series"]])

    @cached_property
    def _site(self) -> dict[tuple[int, int], float]:
        """Return the site's loss in each sweep, by pool and night."""
        estimates = []
        for losses, key in ((self._by_driver, ["driver"]), (self._common_losses(["night", "pool"]), [])):
            of_cases = losses[losses["is_shared"]].groupby(["pool", "night", *key])["loss"]
            estimates.append(of_cases.quantile(1 - TERCILE, interpolation="higher").reset_index())
        return pd.concat(estimates).groupby(["pool", "night"])["loss"].max().to_dict()

    def site_losses(self, rows: pd.DataFrame) -> pd.DataFrame:
        """Return the `site_loss` of each row's night and case, and whether that is `borrowed` from a sweep.

        A run of chosen hosts may be of the faulty ones, so it is excused no more than the sweep before it.
        """
        found = pd.DataFrame({"site_loss": 0.0, "borrowed": False}, rows.index)
        if len(self._nights) < 2 or max(self._site.values(), default=0) <= MIN_SITE_LOSS:
            return found
        numbers = {night.run.run_id: number for number, night in enumerate(self._nights)}
        rows = rows[rows["run_id"].isin(numbers) & (rows["card"] >= 0)]
        keys = pd.DataFrame({"night": rows["run_id"].map(numbers).astype(int), "case": rows["case"]})
        keys = keys.assign(pool=self._pool_of[rows["card"]], driver=self._driver_of[rows["card"]])
        key = list(keys.columns)
        own = keys.merge(self._by_driver.drop_duplicates(key), "left", on=key)
        sweeps = list(zip(keys["pool"].tolist(), keys["night"].tolist(), strict=True))
        states = {sweep: self._state(*sweep) for sweep in set(sweeps)}
        is_shared, loss = own["is_shared"].eq(True).to_numpy(), own["loss"].to_numpy(float)
        loss = np.where(is_shared, loss, np.fmin(loss, [states[sweep] for sweep in sweeps])).clip(min=0)
        found.loc[rows.index, "site_loss"] = loss
        found.loc[rows.index, "borrowed"] = ~is_shared & (loss > 0)
        return found

    def _state(self, pool: int, night: int) -> float:
        """Return the site's loss in the newest sweep of the pool up to this night."""
        for earlier in range(night, -1, -1):
            if self._nights[night].time - self._nights[earlier].time > SITE_STATE_LASTS:
                break
            if (loss := self._site.get((pool, earlier))) is not None:
                return float(loss) if loss > MIN_SITE_LOSS else 0.0
        return 0.0

    @cached_property
    def _last_month(self) -> list[int]:
        ages = (self._nights[-1].time - night.time for night in self._nights)
        return [number for number, age in enumerate(ages) if age <= RELAPSES_FORGOTTEN_AFTER]

    def intermittent(self) -> Iterator[tuple[str, str, int]]:
        """Yield each device whose slowness one re-test confirmed, and another did not.

        Each item has its id, the case that was last confirmed slow, and how many runs have measured that case
        since the device's last slow attempt.
        """
        last_lapse = {self._device_of[card]: n for n in self._last_month for card in self._nights[n].retested}
        if not last_lapse:
            return
        figures = self._figures[self._figures["night"] >= self._last_month[0]]
        figures = figures[np.isin(self._device_of, list(last_lapse))[figures["card"]]]
        site = [
            max(self._site.get(sweep, 0), 0) for sweep in zip(figures["pool"], figures["night"], strict=True)
        ]
        figures = figures.assign(
            case=self._series["case"].to_numpy()[figures["series"]],
            is_slow=(figures["loss"] - site > math.log(RELAPSE_RATIO)) & ~figures["is_doubtful"],
        )
        for device_id, own in figures.groupby(self._device_of[figures["card"]]):
            twice = own[own["is_slow"] & own["is_retest"]]
            if not twice.empty:
                case, since = twice["case"].iloc[-1], max(last_lapse[device_id], twice["night"].iloc[-1])
                yield device_id, case, int(((own["case"] == case) & (own["night"] > since)).sum())

    def passed_retests(self) -> pd.Series:
        """Count, by device, how often it was slow or failed and then passed, in a run or from run to run."""
        if not self._nights:
            return pd.Series(dtype=int)
        recent, device_of = self._last_month, self._device_of
        counts = pd.Series(
            device_of[np.concatenate([self._nights[n].retested for n in recent])]
        ).value_counts()
        if len(recent) < 2:
            return counts

        figures = self._figures[self._figures["night"] >= recent[0]]
        is_slow = (figures["loss"] > math.log(RELAPSE_RATIO)) & ~figures["is_doubtful"]
        outcomes = [figures[["night", "card", "series"]].assign(is_bad=is_slow | figures["has_fault"])]
        outcomes += [
            pd.DataFrame({"night": n, "card": rows.cards, "series": rows.series, "is_bad": True})
            for n in recent
            for rows in self._nights[n].failures.values()
        ]
        rows = pd.concat(outcomes, ignore_index=True)
        rows = rows[rows["card"].isin(rows["card"][rows["is_bad"]].unique())].sort_values("night")
        # A failed row lacks some of what tells series apart, so cases go by their labels here.
        key = [device_of[rows["card"]], pd.factorize(self._series["case"])[0][rows["series"]]]
        has_recovered = rows["is_bad"].groupby(key).shift(fill_value=False) & ~rows["is_bad"]
        recoveries = has_recovered.groupby(key).sum().groupby(level=0).max()
        return counts.add(recoveries, fill_value=0).astype(int)

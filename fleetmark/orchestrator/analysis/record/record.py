"""The fleet's record: what still counts of any number of runs. Every analysis starts from it.

Only an equal or harder test clears a figure or a fault: a newer run of the same case, with as many of the
device's neighbours loaded. Nothing clears a wrong result, which leaves with its card.
"""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fleetmark.orchestrator.analysis.record import (
    case_filter,
    comparability,
    conditions,
    counting,
    group_sizes,
    imported_cases,
    numbering,
    rank_times,
    recency,
)
from fleetmark.orchestrator.analysis.record.counting import drop_displaced, planned_case_ids, shares
from fleetmark.orchestrator.analysis.record.device_ids import with_distinct_ids
from fleetmark.orchestrator.analysis.record.group_faults import without_faults_of
from fleetmark.orchestrator.analysis.record.numbering import Indexes
from fleetmark.orchestrator.analysis.record.recent_nights import RecentNights
from fleetmark.orchestrator.analysis.record.reducer import Reduced, reduce
from fleetmark.orchestrator.analysis.record.slots import Slots
from fleetmark.orchestrator.model import units
from fleetmark.orchestrator.model.flags import LASTING, Effect, Flag, with_effect
from fleetmark.orchestrator.model.measurement import IMPORTED, Measurement
from fleetmark.orchestrator.model.run import Run
from fleetmark.orchestrator.model.status import GOOD_STATUSES, NOT_ATTEMPTED, AttemptReason, Status

ROW_COLUMNS = [
    *(*counting.ATTEMPT_COLUMNS, *counting.CASE_COLUMNS, *comparability.SOURCE_COLUMNS),
    *("host", "attempt_reason", "started_at", "message", "value", "unit", "higher_is_better"),
]
FIGURE = ["pool_case", "device_id"]
TEST = ["device_id", "case_id"]


@dataclass(frozen=True)
class Record:
    """The slots of a fleet, and the figures and faults of the cards that are in them.

    Each frame is indexed by the row's number in `measurements`. Beside the stored columns, it has:

    - `pool_case`: a number shared by the rows of one pool and case that may be pooled.
    - `device_id`: unique across pools. `id_in_pool` is so within one, and `stored_id` is as the run has it.
    - `run_number`: higher for a newer run. The rows are in this order.
    - `card` and `series`: its places in those lists of `reduced`. A row of no listed device has the card -1.
    - `measured_at`, and `recency`, which numbers the rows from the oldest.
    - `idle`: how many of the device's neighbours were not loaded. `software`: a number for its versions.
    - `displaced`: whether the row has a flag whose effect is DISPLACED.
    - `doubt`: how far a noisy figure may be off. `is_verified`: whether Fleetmark checked the output.
    - `work`: the `case_id`, or what cases with compute times share if they differ only in their group.
    - `plausible`: whether the row is `ok`, with a value that a working device can give.
    """

    reduced: Reduced
    slots: Slots
    cases: Sequence[str] = ()  # the --case patterns that choose its rows

    @classmethod
    def of(cls, runs: Iterable[Run], cases: Sequence[str] = (), as_given: bool = False) -> "Record":
        """Stream runs into a record. `reduce` explains `as_given`."""
        reduced = reduce(runs, as_given)
        slots = Slots(reduced.rosters)
        if slots.replaced:
            has_left = np.array([*(card.identity in slots.replaced for card in reduced.cards), False])
            reduced = replace(reduced, kept=[without_faults_of(has_left, kept) for kept in reduced.kept])
        return cls(reduced, slots, cases)

    @cached_property
    def runs(self) -> list[Run]:
        """Return the runs, oldest first, without the rows that newer ones stand for."""
        return [kept.run for kept in self.reduced.kept]

    @cached_property
    def measurements(self) -> pa.Table:
        """Return the rows of `runs`, whether or not they count."""
        columns = [field.name for field in fields(Measurement)]  # a user may have added others
        tables = [run.measurements.select(columns) for run in self.runs]
        return pa.concat_tables([table for table in tables if table.num_rows] or tables)

    @cached_property
    def neighbours(self) -> Indexes:
        """Count, by the number of each card, the other devices of its node that can be loaded."""
        return np.array([*self.slots.neighbours(self.reduced.cards), 0])

    @cached_property
    def recent_nights(self) -> RecentNights:
        return RecentNights(self.reduced, self.neighbours)

    @cached_property
    def rank_times(self) -> pd.DataFrame:
        """Return the compute times of the ranks that have one. See `rank_times.of`."""
        return rank_times.of(self.measurements)

    @cached_property
    def _cards(self) -> Indexes:
        return np.concatenate([kept.cards for kept in self.reduced.kept])

    @cached_property
    def _times(self) -> pd.Series:
        times = np.concatenate([recency.microseconds(run) for run in self.runs])
        return pd.Series(times.view("datetime64[us]")).dt.tz_localize("UTC")

    @cached_property
    def all_rows(self) -> pd.DataFrame:
        """Return `rows`, and the rows of the cards that were replaced, which `has_left` marks."""
        table, kept, cards = self.measurements, self.reduced.kept, self.reduced.cards
        counts = np.concatenate([one.counts for one in kept])
        # A card that gave way to another model stays in the comparison: the hosts may only share a name.
        swaps = self.slots.replaced
        has_left = [
            card.identity in swaps and (card.is_temporary or swaps[card.identity].successor.pool == card.pool)
            for card in cards
        ]
        rows = table.select(ROW_COLUMNS).to_pandas()
        rows = rows.assign(
            run_number=np.repeat(np.arange(len(kept)), [len(one.counts) for one in kept]),
            card=self._cards,
            series=np.concatenate([one.series for one in kept]),
            work=rank_times.works(rows, self.rank_times.index),
            measured_at=self._times,
            idle=(self.neighbours[self._cards] - conditions.loads_of(table)).clip(min=0),
            software=conditions.software_of(cards, self._cards, table["workload"]),
            displaced=counting.has_flag(table, Effect.DISPLACED),
            doubt=counting.doubts(table),
            is_verified=~counting.has_any(table, [Flag.UNVERIFIED]) & (rows["implementation"] != IMPORTED),
            has_left=np.array([*has_left, False])[self._cards],
        )
        # The device that stood in for one is held to the whole sweep, so their pool lacks nothing.
        has_stand_in = np.array([*(bool(card.replaced_by) for card in cards), False])[self._cards]
        counts &= ~(has_stand_in & numbering.is_in(table["status"], NOT_ATTEMPTED))
        rows = counting.fail_each_benchmark(rows[counts]).sort_values("run_number", kind="stable")
        rows = imported_cases.in_common_units(rows)
        rows = with_distinct_ids(rows, rows["implementation"] == IMPORTED)
        rows = comparability.with_key_columns(case_filter.select(rows, self.cases))
        rows = rows.assign(higher_is_better=rows["higher_is_better"].fillna(False).astype(bool))
        oldest_first = rows.sort_values(["measured_at", "run_number"], na_position="first", kind="stable")
        return rows.assign(
            recency=pd.Series(range(len(rows)), oldest_first.index), plausible=_is_plausible(rows)
        )

    @cached_property
    def rows(self) -> pd.DataFrame:
        """Return the rows that count within their runs, failures included."""
        rows = self.all_rows[~self.all_rows["has_left"]]
        return rows.assign(pool_case=rows.groupby(comparability.POOL_CASE, sort=False, dropna=False).ngroup())

    @cached_property
    def flags(self) -> pd.Series:
        """Return the flags of `rows`, by their index."""
        flags = counting.flags_of(self.measurements)
        return flags[flags.index.isin(self.rows.index)]

    def by_time(self, frame: pd.DataFrame) -> pd.DataFrame:
        """Sort some of the rows, oldest first."""
        return frame.iloc[self.rows["recency"].loc[frame.index].to_numpy().argsort()]

    def is_cleared(self, rows: pd.DataFrame, passes: pd.DataFrame, key: list[str]) -> pd.Series:
        """Say of each row whether a newer one of `passes` has the same key, and as much load."""
        both = self.rows.loc[rows.index.union(passes.index), [*key, "idle", "recency"]]
        both = both.sort_values("recency", ascending=False)
        groups = both.groupby(key, sort=False, dropna=False).ngroup()
        idle = both["idle"].astype(float).where(both.index.isin(passes.index), np.inf)
        least_since = idle.groupby(groups).cummin().groupby(groups).shift()
        return (least_since <= both["idle"]).loc[rows.index]

    @cached_property
    def _standing_figures(self) -> pd.DataFrame:
        """Return each device's newest figure of each case, and the older ones that had more load."""
        measured = self.rows[(self.rows["status"] == Status.OK) & self.rows["value"].notna()]
        if not measured.duplicated(FIGURE).any():
            return measured
        measured = drop_displaced(measured, within=FIGURE)
        return measured[~self.is_cleared(measured, measured, FIGURE)]

    @cached_property
    def figures(self) -> pd.DataFrame:
        """Return one measured row for each device and case.

        It is the newest under the heaviest load, unless a newer one under less load is worse.
        """
        standing = self._standing_figures
        rivals = standing[standing.duplicated(FIGURE, keep=False)]
        if rivals.empty:
            return standing
        is_lighter = rivals["idle"] > rivals.groupby(FIGURE)["idle"].transform("min")
        slowness = conditions.slowness(rivals) - is_lighter * conditions.REPEAT_GAP * rivals["value"].abs()
        worst = slowness.groupby([rivals[name] for name in FIGURE]).idxmax()
        return standing.drop(rivals.index.difference(worst))

    @cached_property
    def plausible_figures(self) -> pd.DataFrame:
        """Return the figures that a device's speed can be judged by.

        A newer variant, such as a tuned kernel, clears an older one once half of the pool has run it.
        """
        figures, key = self.figures[self.figures["plausible"]], [*TEST, "implementation", "node_load"]
        if len(self.runs) < 2 or not figures["variant"].any():
            return figures
        devices = figures.groupby(["pool", "case_id"])["device_id"].transform("nunique")
        is_usual = 2 * figures.groupby("pool_case")["device_id"].transform("size") >= devices
        is_smaller = figures["group_size"] < figures.groupby(key)["group_size"].transform("max")
        return figures[~self.is_cleared(figures, figures[is_usual & ~is_smaller], key)]

    @cached_property
    def typical_figures(self) -> pd.DataFrame:
        """Return the figures that speak for their pool: not contended, and not flattered by a light load."""
        figures = drop_displaced(self.figures, within=["pool_case"])
        return figures[~conditions.is_flattered(figures, figures["idle"] > 0, figures["pool_case"])]

    def with_earlier_software(self, figures: pd.DataFrame) -> pd.DataFrame:
        """Return, for some figures, the device's last one under a full load with each other software.

        `successor` is the row of today's figure. The rows are numbered on from those of `measurements`.
        """
        cards, series = self.reduced.cards, figures["series"].unique()
        is_wanted = np.zeros((len(cards), len(self.reduced.series)), bool)
        is_wanted[:, series] = np.isin([card.device_id for card in cards], figures["device_id"].unique())[
            :, None
        ]
        found = [pd.DataFrame(columns=["card", "series", "value", "run_id"])]
        for night in reversed(self.reduced.nights):
            rows = night.figures
            is_full = night.loads >= self.neighbours[rows.cards]
            if (chosen := is_wanted[rows.cards, rows.series] & is_full & (rows.values > 0)).any():
                columns = {"card": rows.cards, "series": rows.series, "value": rows.values.astype(float)}
                found.append(pd.DataFrame(columns)[chosen].assign(run_id=night.run.run_id))
                is_wanted[rows.cards[chosen], rows.series[chosen]] = False
        earlier = pd.concat(found[1:] or found).astype({"card": int, "series": int, "value": float})
        earlier["device_id"] = np.array([card.device_id for card in cards], object)[earlier["card"]]
        today = figures.drop(columns=["card", "value", "run_id"]).rename_axis("successor").reset_index()
        earlier = earlier.merge(today, on=["device_id", "series"])
        workloads = pa.chunked_array([earlier["workload"].tolist()], pa.string())
        software = conditions.software_of(cards, earlier["card"].to_numpy(), workloads)
        full = {"node_peers": earlier["node_peers"] + earlier["idle"], "idle": 0, "displaced": False}
        earlier = earlier.assign(**full, software=software)[software != earlier["software"]]
        earlier = earlier.drop_duplicates(["successor", "software"])
        return earlier.set_axis(pd.RangeIndex(len(earlier)) + self.measurements.num_rows)

    @cached_property
    def passed_in(self) -> pd.DataFrame:
        """Return the `run_number` and the `idle` of each device's newest clean figure under the most load.

        It is indexed by the stored id and the case's label.
        """
        passes = self._standing_figures
        passes = passes[passes["plausible"] & ~passes["displaced"]]
        heaviest = passes.sort_values(["idle", "run_number"], ascending=[True, False])
        key = ["stored_id", "case"]
        return heaviest.drop_duplicates(key).set_index(key)[["run_number", "idle"]]

    def has_passed_since(self, stored_id: str, case: str | None, run_number: int) -> bool:
        """Say whether a device has repeated a case since a run. With no case, any will do."""
        return self._newest_passes.get((stored_id, case), -1) > run_number

    @cached_property
    def _newest_passes(self) -> dict[tuple[str, str | None], int]:
        passes = self.passed_in["run_number"]
        newest = passes.to_dict() | {(name, None): n for name, n in passes.groupby(level=0).max().items()}
        # A server's loads and a command's benchmarks have labels of their own.
        labels = {case["case_id"]: case["case"] for run in self.runs for case in run.planned_cases}
        pieces = self.plausible_figures.dropna(subset="parent_case_id")
        for (name, whole), n in pieces.groupby(["stored_id", "parent_case_id"])["run_number"].min().items():
            newest[name, labels.get(whole, whole)] = n
        return newest

    @cached_property
    def standing_flags(self) -> pd.Series:
        """Return the flags that fail or warn, by row, unless the same test has since passed without them."""
        raised = self.flags[self.flags.isin(with_effect(Effect.FAILS, Effect.WARNS))]
        rows = self.rows[self.rows["device_id"].isin(self.rows.loc[raised.index, "device_id"])]
        passes = rows[rows["plausible"] & ~rows["displaced"]]
        stands = np.ones(len(raised), bool)
        for flag in set(raised) - set(LASTING):
            has_it = (raised == flag).to_numpy()
            flagged = rows.loc[raised.index[has_it].unique()]
            # A group's other rows of the same run are no re-test.
            is_of_same_run = shares(passes, flagged, ["device_id", "work", "run_number"])
            is_cleared = self.is_cleared(flagged, passes[~is_of_same_run], ["device_id", "work"])
            stands[has_it] = ~is_cleared.loc[raised.index[has_it]]
        return raised[stands]

    @cached_property
    def standing_failures(self) -> pd.DataFrame:
        """Return the failures that no figure makes up for, the newest of each kind.

        A newer run's figure under as much load makes up for anything but a wrong result. Any answer makes up
        for an attempt that could not be made, which says nothing of the device, unless it was lost since.
        """
        rows = self.rows
        failures = rows[~rows["status"].isin(GOOD_STATUSES)]
        if failures.empty:
            return failures
        rows = rows[rows["device_id"].isin(failures["device_id"])]
        status, in_run = failures["status"], [*TEST, "run_number"]
        answers = rows[rows["plausible"] | is_beyond_hardware(rows)]
        is_retested = self.is_cleared(failures, answers[~shares(answers, failures, in_run)], TEST)
        is_retested |= group_sizes.is_passed_at_like_size(failures, answers)
        is_moot = status.isin(NOT_ATTEMPTED) & shares(failures, answers, TEST)
        is_moot &= (status != Status.LOST) | shares(failures, answers, in_run)
        is_moot |= group_sizes.lacked_only_partners(failures, answers)
        standing = failures[(status == Status.WRONG_RESULT) | ~(is_retested | is_moot)]
        return standing.drop_duplicates([*TEST, "pool_case", "status", "group_id"], keep="last")

    @cached_property
    def unresolved_failures(self) -> pd.DataFrame:
        """Return the failures that still count against a device, with `is_group_fault`.

        Beyond `standing_failures`, a later figure of the same run makes up for a group's failure with no
        rank to blame, unless that was a wrong result.
        """
        failures, figures = self.standing_failures, self.plausible_figures
        failures = failures.assign(is_group_fault=self.has_flag(failures, [Flag.GROUP_FAULT]))
        if not failures["is_group_fault"].any():
            return failures
        is_repaired = self.is_cleared(failures, figures, TEST) & (failures["status"] != Status.WRONG_RESULT)
        # Where a node works in other pairs, the rule for pairs of nodes says what one pair's failure means.
        works = shares(failures, figures, TEST)
        # A log's tests of one node may each have been given other GPUs of it.
        is_logged = (failures["implementation"] == IMPORTED) & (failures["group_scope"] == "pairs")
        works |= is_logged & shares(failures, figures, ["host", "case_id"])
        is_pair = failures["group_scope"].isin(["pairs", "gpu_pairs"]) & works
        return failures[~(failures["is_group_fault"] & (is_repaired | is_pair))]

    @cached_property
    def ages(self) -> pd.DataFrame:
        """Return the newest figures that a newer run wanted again in vain, with their `age` at that run."""
        rows = self.rows
        is_answer = rows["plausible"] & ~rows["displaced"]
        in_vain = rows[rows["status"].isin(NOT_ATTEMPTED) | rows["displaced"]]
        wanted = [
            in_vain.loc[~group_sizes.lacked_only_partners(in_vain, rows[is_answer]), ["device_id", "case"]]
        ]
        wanted[0] = wanted[0].assign(wanted_at=rows["measured_at"])
        if any(run.is_imported for run in self.runs):  # its empty cells lose to the figures of older nights
            is_blank = numbering.is_in(self.measurements["status"], NOT_ATTEMPTED) & (self._cards >= 0)
            device_ids = np.array([card.device_id for card in self.reduced.cards], object)
            blanks = {
                "device_id": device_ids[self._cards[is_blank]],
                "wanted_at": self._times[is_blank].array,
            }
            wanted.append(pd.DataFrame(blanks | {"case": self.measurements["case"].filter(is_blank)}))
        key = ["device_id", "case"]
        wanted_at = pd.concat(wanted).groupby(key)["wanted_at"].max()
        answers = rows[is_answer & rows["device_id"].isin(wanted_at.index.unique(0))]
        newest = self.by_time(answers).drop_duplicates(key, keep="last")
        newest["wanted_at"] = wanted_at.reindex(pd.MultiIndex.from_frame(newest[key])).array
        newest["age"] = newest["wanted_at"] - newest["measured_at"]
        is_outgrown = group_sizes.is_passed_at_like_size(newest, answers)
        return newest[(newest["age"] > pd.Timedelta(0)) & ~is_outgrown]

    @cached_property
    def expected_rows(self) -> pd.DataFrame:
        """Return the rows of the cases that a whole pool can be expected to have.

        A ceiling case is stored only for a device on which it gave a wrong result, so its peers lack nothing.
        """
        is_wrong = self.rows["status"] == Status.WRONG_RESULT
        if not is_wrong.any():
            return self.rows
        pool_and_case = [self.rows["pool"], self.rows["case"]]
        devices = self.rows["device_id"].groupby(pool_and_case).transform("nunique")
        pool_size = self.rows["device_id"].groupby(self.rows["pool"]).transform("nunique")
        return self.rows[~(is_wrong.groupby(pool_and_case).transform("all") & (devices < pool_size))]

    def missed_retests(self, frame: pd.DataFrame) -> dict[int, str]:
        """Return, by row, the status of a re-test that could not be made, so that the row still counts."""
        is_missed = (pc.field("attempt_reason") == AttemptReason.RETEST) & pc.field("status").isin(
            pa.array(NOT_ATTEMPTED, pa.string())
        )
        attempts = self.measurements.select([*counting.ATTEMPT_COLUMNS, "attempt_reason"])
        missed = attempts.filter(is_missed).to_pylist()
        statuses = {(row["run_id"], row["device_id"], row["case_id"]): row["status"] for row in missed}
        frame = frame[frame["attempt_reason"] != AttemptReason.RETEST]
        keys = zip(frame["run_id"], frame["stored_id"], planned_case_ids(frame), strict=True)
        return {index: statuses[key] for index, key in zip(frame.index, keys, strict=True) if key in statuses}

    def has_flag(self, frame: pd.DataFrame, flags: Collection[Flag]) -> pd.Series:
        """Say of each row whether it has one of these flags."""
        return pd.Series(frame.index.isin(self.flags.index[self.flags.isin(flags)]), frame.index)

    def flags_by_row(self, frame: pd.DataFrame, flags: Sequence[Flag]) -> dict[int, list[Flag]]:
        """List which of these flags each row has, in the order of `flags`."""
        raised: dict[int, list[Flag]] = {index: [] for index in frame.index}
        for flag in flags:
            for index in frame.index[self.has_flag(frame, [flag])]:
                raised[index].append(flag)
        return raised

    def extend(
        self, frame: pd.DataFrame, columns: Collection[str] = (), metrics: Collection[str] = ()
    ) -> pd.DataFrame:
        """Add more of the stored columns to a frame, and metrics as columns of their own."""
        arrays = {name: self.measurements[name] for name in columns}
        arrays |= {name: pc.map_lookup(self.measurements["metrics"], name, "first") for name in metrics}
        return frame.assign(
            **{name: array.to_pandas().reindex(frame.index) for name, array in arrays.items()}
        )


def is_beyond_hardware(rows: pd.DataFrame) -> pd.Series:
    """Mark the `unsupported` rows, except those of a device that only found no group in its run."""
    return (rows["status"] == Status.UNSUPPORTED) & (rows["group_scope"].isna() | rows["group_id"].notna())


def _is_plausible(rows: pd.DataFrame) -> pd.Series:
    """A time or a speed must be above 0. Where less is better, a count such as of errors may be anything."""
    other_units = [unit for unit in rows["unit"].dropna().unique() if units.base(unit).unit != "s"]
    may_be_any = ~rows["higher_is_better"] & rows["unit"].isin(other_units) & rows["value"].notna()
    return (rows["status"] == Status.OK) & ((rows["value"] > 0) | may_be_any)

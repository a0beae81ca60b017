"""Says what got slower, got faster or went missing between two runs. docs/methods.md gives the rules."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pyarrow as pa

from fleetmark.orchestrator.analysis.diff.case_change import (
    AllContended,
    CaseChange,
    ChangeVerdict,
    NoCounterpart,
    SlowedDevice,
    TooFewUnits,
)
from fleetmark.orchestrator.analysis.diff.losses import Losses, host_of
from fleetmark.orchestrator.analysis.history import environment
from fleetmark.orchestrator.analysis.record import case_filter, conditions
from fleetmark.orchestrator.analysis.record.comparability import KEY_COLUMNS, CaseKey
from fleetmark.orchestrator.analysis.record.completeness import Gap, gaps_of
from fleetmark.orchestrator.analysis.record.counting import drop_displaced
from fleetmark.orchestrator.analysis.record.record import Record
from fleetmark.orchestrator.analysis.record.reducer import reduce
from fleetmark.orchestrator.analysis.record.slots import Slots
from fleetmark.orchestrator.analysis.statistics import arrays, changes
from fleetmark.orchestrator.analysis.statistics.thresholds import GROSS_GAP, LARGE_GAP, MIN_GAP, MIN_PEERS
from fleetmark.orchestrator.model.run import Run

# The two may be copies of one run, so they get ids of their own. These sort in the order of time.
OLD, NEW = "1", "2"
COLUMNS = [
    *("pool_case", "run_id", "pool", "case", "workload", "workload_version", *KEY_COLUMNS, "group_size"),
    *("device_id", "id_in_pool", "host", "status", "plausible", "displaced"),
    *("value", "unit", "higher_is_better", "doubt"),
]


@dataclass(frozen=True)
class Changes:
    """The change of each pool and case, with what the new run lacks and what else differs."""

    rows: list[CaseChange]
    gaps: list[Gap]
    differences: list[environment.Difference]

    @property
    def has_findings(self) -> bool:
        """Say whether something got worse, or nothing could be compared."""
        nothing_compared = all(row.verdict == ChangeVerdict.INCOMPARABLE for row in self.rows)
        return nothing_compared or any(row.is_regression for row in self.rows)


def diff(old: Run, new: Run, cases: Sequence[str] = ()) -> Changes:
    """Compare two runs, pool by pool and case by case. `cases` are --case patterns."""
    reduced = reduce([_named_run(old, OLD), _named_run(new, NEW)], as_given=True)
    slots = Slots(sorted(reduced.rosters, key=lambda roster: roster.run.run_id), is_one_fleet=True)
    frame = _rows_of_both(Record(reduced, Slots([])))  # with no slots, so that a replaced card keeps its rows
    is_old = frame["run_id"] == OLD
    losses = Losses(slots, frame[is_old], frame[~is_old])
    rows, by_pool = {}, defaultdict(list)
    for number, case_rows in frame.groupby("pool_case"):
        rows[number], figures = _match(case_rows, losses)
        if figures is not None:
            by_pool[rows[number].pool].append(figures)
    for of_pool in by_pool.values():
        # A count may be 0 or less, so it has a scale of its own, and says nothing of the other cases' noise.
        counts = [[figures] for figures in of_pool if (figures["value"] <= 0).any()]
        speeds = [figures for figures in of_pool if (figures["value"] > 0).all()]
        for together in filter(None, [speeds, *counts]):
            rows |= _without_waiting_ranks(_tested(together, rows, len(by_pool)), together, len(by_pool))
    # Choose the cases after the tests, because the noise estimate uses every case.
    wanted = set(case_filter.select(frame, cases)["case"].unique())
    shown = [_never_same_with_a_loss(row) for row in rows.values() if row.case in wanted]
    return Changes(shown, gaps_of(Record.of([new])), environment.differences(slots))


def _named_run(run: Run, run_id: str) -> Run:
    table = run.measurements
    table = table.set_column(table.column_names.index("run_id"), "run_id", pa.repeat(run_id, table.num_rows))
    return replace(run, manifest=run.manifest | {"run_id": run_id}, measurements=table)


def _rows_of_both(record: Record) -> pd.DataFrame:
    """Return the rows that count. One that a lighter load than the other run's made faster is displaced."""
    rows = record.rows.sort_values("run_id", kind="stable")
    is_lighter = rows["node_peers"] < rows.groupby(["pool_case", "device_id"])["node_peers"].transform("max")
    is_flattered = conditions.is_flattered(rows, is_lighter, rows["pool_case"])
    ranks = record.rank_times.rename(columns={"doubt": "compute_doubt"})
    return rows[COLUMNS].assign(displaced=rows["displaced"] | is_flattered).join(ranks)


def _match(rows: pd.DataFrame, losses: Losses) -> tuple[CaseChange, pd.DataFrame | None]:
    """Begin the row of one pool and case. Also return both runs' figures, if there is anything to test."""
    first = rows.iloc[0]
    figures = drop_displaced(rows[rows["plausible"]], within=["run_id"])
    old, new = (figures[figures["run_id"] == side] for side in (OLD, NEW))
    row = CaseChange(pool=first["pool"], case=first["case"])
    if not old.empty:
        # A figure that was contended, and so is not compared, can still be lost.
        had_figure = rows[rows["plausible"] & (rows["run_id"] == OLD)]
        row = replace(row, remark=losses.of_case(had_figure), unmeasured=losses.of_devices(had_figure))
    if old.empty or new.empty:
        key = CaseKey(*first[KEY_COLUMNS])
        lack = NoCounterpart(not old.empty, not new.empty, first["workload_version"], key)
        return replace(row, remark=row.remark or lack), None

    common = old["device_id"].isin(new["device_id"]).sum()
    paired = bool(changes.is_paired(common, min(len(old), len(new))))
    if paired:
        figures = figures[figures["device_id"].duplicated(keep=False)]
        old, new = (figures[figures["run_id"] == side] for side in (OLD, NEW))
    row = replace(
        row,
        old=float(old["value"].median()),
        new=float(new["value"].median()),
        unit=old["unit"].iloc[0],
        devices=min(len(old), len(new)),
        paired=paired,
    )
    if (old["value"] == 0).all():
        return _from_zero(row, new["value"]), None
    is_speed = (figures["value"] > 0).all()
    scaled = np.log(figures["value"]) if is_speed else figures["value"] / old["value"].abs().mean()
    size = scaled[new.index].mean() - scaled[old.index].mean()
    row = replace(row, verdict=ChangeVerdict.INCONCLUSIVE, change=float(np.expm1(size) if is_speed else size))
    if figures["displaced"].any():
        return replace(row, remark=AllContended()), None
    return row, figures.assign(slowness=scaled.mask(figures["higher_is_better"], -scaled))


def _from_zero(row: CaseChange, new_values: pd.Series) -> CaseChange:
    """Judge a count that was 0 on every device. It showed no noise, so any move is a change."""
    if (new_values > 0).any():
        return replace(row, verdict=ChangeVerdict.SLOWER)
    if (new_values < 0).any():
        return replace(row, verdict=ChangeVerdict.FASTER)
    return replace(row, verdict=ChangeVerdict.SAME, change=0.0)


def _tested(cases: list[pd.DataFrame], rows: dict[int, CaseChange], pools: int) -> dict[int, CaseChange]:
    """Complete the rows of some of a pool's cases with their verdicts, and the devices that slowed."""
    figures = pd.concat(cases)
    figures = figures.sort_values(["run_id", "host"], ascending=[False, True], kind="stable")
    grid, is_new = arrays.Grid(figures), (figures["run_id"] == NEW).to_numpy()
    slowness, doubts, values = (
        np.array([grid.of(figures[name], ~is_new), grid.of(figures[name], is_new)])
        for name in ("slowness", "doubt", "value")
    )
    group_sizes = grid.by_case(figures["group_size"].fillna(1))
    found = changes.of_pool(slowness, grid.hosts, doubts, group_sizes, pools)

    names, tested = figures.drop_duplicates("device_id"), {}
    is_speed = (figures["value"] > 0).all()
    for column, number in enumerate(figures["pool_case"].unique()):
        row = rows[number]
        is_slower, excess = found.is_slower[0, :, column], found.excess[0, :, column]
        is_named = is_slower | (excess > LARGE_GAP)
        if not is_speed:  # small counts may well double by chance
            old, new = values[:, :, column]
            is_named &= (old > 0) & (new > np.exp(GROSS_GAP) * (np.nanmax(old) + 1))
        slowed = [
            SlowedDevice(
                device_id=names["id_in_pool"].iloc[device],
                host=host_of(names["host"].iloc[device]),
                old=float(values[0, device, column]),
                new=float(values[1, device, column]),
                is_clear=bool(is_slower[device]),
            )
            for device in np.flatnonzero(is_named)
        ]
        row = replace(row, slowed=sorted(slowed, key=lambda device: -device.slowdown))
        shift, margin, change = found.pool_shift[0, column], found.margin[0, column], row.change or 0.0
        if shift and (is_speed or not abs(shift) < margin):  # counts may all move far by chance
            row = replace(row, verdict=ChangeVerdict.SLOWER if shift > 0 else ChangeVerdict.FASTER)
        elif np.isnan(margin):
            row = replace(row, remark=TooFewUnits(MIN_PEERS, bool(group_sizes[column] > 1)))
        elif abs(found.shift[0, column]) + margin <= MIN_GAP:
            row = replace(row, verdict=ChangeVerdict.SAME)
        if not np.isnan(margin):
            reach = np.array([-margin, margin])
            low, high = ((1 + change) * np.exp(reach) - 1 if is_speed else change + reach).tolist()
            row = replace(row, ci_low=low, ci_high=high)
        tested[number] = row
    return tested


def _without_waiting_ranks(
    rows: dict[int, CaseChange], cases: list[pd.DataFrame], pools: int
) -> dict[int, CaseChange]:
    """Where ranks have compute times, name only the devices whose own grew. Slower links slow the case."""
    own = [
        one.assign(value=one["compute"], slowness=np.log(one["compute"]), doubt=one["compute_doubt"])
        for one in cases
        if one["compute"].notna().all()
    ]
    if not own:
        return rows
    by_compute = _tested([figures.assign(group_size=1) for figures in own], rows, pools)
    for figures in own:
        number = figures["pool_case"].iloc[0]
        waits = figures.pivot_table("link_time", "id_in_pool", "run_id").reindex(columns=[OLD, NEW])
        longer_waits = (waits[NEW] - waits[OLD]).to_dict()
        row = rows[number]
        if any(longer_waits.get(one.device_id, 0) > (one.new - one.old) / 2 for one in row.clearly_slowed):
            row = replace(row, verdict=ChangeVerdict.SLOWER)
        rows[number] = replace(row, slowed=by_compute[number].slowed)
    return rows


def _never_same_with_a_loss(row: CaseChange) -> CaseChange:
    """The devices that are left may be as fast as before, and the pool is still not the same."""
    if row.verdict == ChangeVerdict.SAME and (row.unmeasured or row.slowed):
        return replace(row, verdict=ChangeVerdict.INCONCLUSIVE)
    return row

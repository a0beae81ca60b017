"""Says what got slower, got faster or went missing between two runs. docs/methods.md gives the rules."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pyarrow as pa

from fleetmark.orchestrator.analysis.history import device_shifts, environment, pool_shifts
from fleetmark.orchestrator.analysis.history.case_change import (
    AllContended,
    CaseChange,
    ChangeVerdict,
    NoCounterpart,
    SlowedDevice,
    TooFewUnits,
)
from fleetmark.orchestrator.analysis.history.case_figures import MIN_UNITS, CaseFigures, RunFigures
from fleetmark.orchestrator.analysis.history.losses import Losses, host_of
from fleetmark.orchestrator.analysis.record import case_filter, conditions
from fleetmark.orchestrator.analysis.record.comparability import KEY_COLUMNS, CaseKey
from fleetmark.orchestrator.analysis.record.completeness import Gap, gaps_of
from fleetmark.orchestrator.analysis.record.counting import drop_displaced
from fleetmark.orchestrator.analysis.record.record import Record
from fleetmark.orchestrator.analysis.record.reducer import reduce
from fleetmark.orchestrator.analysis.record.slots import Slots
from fleetmark.orchestrator.model.flags import Effect, Flag, with_effect
from fleetmark.orchestrator.model.run import Run

# The two may be copies of one run, so they get ids of their own. These sort in the order of time.
OLD, NEW = "1", "2"
COLUMNS = [
    *("pool_case", "run_id", "pool", "case", "workload", "workload_version", *KEY_COLUMNS, "group_size"),
    *("device_id", "id_in_pool", "host", "status", "plausible", "displaced"),
    *("value", "unit", "higher_is_better"),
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


@dataclass(frozen=True)
class _Compared:
    """The figures of one pool and case, with the names of the new run's devices."""

    figures: CaseFigures
    device_ids: list[str]
    hosts: list[object]


def diff(old: Run, new: Run, cases: Sequence[str] = ()) -> Changes:
    """Compare two runs, pool by pool and case by case. `cases` are --case patterns."""
    reduced = reduce([_named_run(old, OLD), _named_run(new, NEW)], as_given=True)
    slots = Slots(sorted(reduced.rosters, key=lambda roster: roster.run.run_id), is_one_fleet=True)
    frame = _rows_of_both(Record(reduced, Slots([])))  # with no slots, so that a replaced card keeps its rows
    is_old = frame["run_id"] == OLD
    losses = Losses(slots, frame[is_old], frame[~is_old])
    rows = []
    by_pool: dict[str, dict[int, _Compared]] = defaultdict(dict)
    for number, (_, case_rows) in enumerate(frame.groupby("pool_case")):
        row, compared = _match(case_rows, losses)
        rows.append(row)
        if compared:
            by_pool[row.pool][number] = compared

    all_tests = sum(map(len, by_pool.values()))
    for of_pool in by_pool.values():
        tested = _test_pool([rows[number] for number in of_pool], list(of_pool.values()), all_tests)
        for number, row in zip(of_pool, tested, strict=True):
            rows[number] = row
    # Only now, so that all the cases have told of the noise.
    wanted = set(case_filter.select(frame, cases)["case"].unique())
    shown = [_never_same_with_a_loss(row) for row in rows if row.case in wanted]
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
    is_noisy = record.has_flag(rows, [*with_effect(Effect.UNCERTAIN), Flag.DRIFT])
    return rows[COLUMNS].assign(is_noisy=is_noisy, displaced=rows["displaced"] | is_flattered)


def _match(rows: pd.DataFrame, losses: Losses) -> tuple[CaseChange, _Compared | None]:
    """Set the two runs' figures for one pool and case side by side, if there is anything to test."""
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

    old, new = old.set_index("device_id"), new.set_index("device_id")
    common = old.index.intersection(new.index)
    smaller = min(len(old), len(new))
    paired = 2 * len(common) > smaller and len(common) >= min(smaller, MIN_UNITS)
    if paired:
        old, new = old.loc[common], new.loc[common]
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
    group_size = old["group_size"].iloc[0]
    case_figures = CaseFigures(
        old=_run_figures(old),
        new=_run_figures(new),
        is_paired=paired,
        higher_is_better=bool(old["higher_is_better"].iloc[0]),
        group_size=1 if pd.isna(group_size) else int(group_size),
    )
    return row, _Compared(case_figures, new["id_in_pool"].tolist(), new["host"].tolist())


def _run_figures(figures: pd.DataFrame) -> RunFigures:
    host_numbers = pd.factorize(figures["host"])[0]
    is_unknown = host_numbers < 0
    host_numbers[is_unknown] = host_numbers.max() + 1 + np.arange(is_unknown.sum())
    return RunFigures(
        values=figures["value"].to_numpy(),
        host_numbers=host_numbers,
        is_contended=figures["displaced"].to_numpy(),
        is_noisy=figures["is_noisy"].to_numpy(),
    )


def _from_zero(row: CaseChange, new_values: pd.Series) -> CaseChange:
    """Judge a count that was 0 on every device. It showed no noise, so any move is a change."""
    if (new_values > 0).any():
        return replace(row, verdict=ChangeVerdict.SLOWER)
    if (new_values < 0).any():
        return replace(row, verdict=ChangeVerdict.FASTER)
    return replace(row, verdict=ChangeVerdict.SAME, change=0.0)


def _test_pool(rows: list[CaseChange], cases: list[_Compared], all_tests: int) -> list[CaseChange]:
    """Give each of a pool's cases its verdict, and the devices that slowed on it."""
    figures = [case.figures for case in cases]
    shifts = pool_shifts.judge(figures, all_tests)
    is_slower = [shift.verdict == ChangeVerdict.SLOWER for shift in shifts]
    slowed = device_shifts.judge(figures, [case.device_ids for case in cases], is_slower)
    return [
        replace(_with_shift(row, shift, case.figures), slowed=_named(found, case))
        for row, case, shift, found in zip(rows, cases, shifts, slowed, strict=True)
    ]


def _with_shift(row: CaseChange, shift: pool_shifts.PoolShift, figures: CaseFigures) -> CaseChange:
    row = replace(row, verdict=shift.verdict, change=shift.change)
    if shift.interval:
        return replace(row, ci_low=shift.interval[0], ci_high=shift.interval[1])
    if shift.verdict != ChangeVerdict.INCONCLUSIVE:
        return row
    why = AllContended() if figures.is_contended else TooFewUnits(MIN_UNITS, figures.group_size > 1)
    return replace(row, remark=why)


def _named(shifts: list[device_shifts.DeviceShift], case: _Compared) -> list[SlowedDevice]:
    """Describe the devices that slowed, the worst first."""
    devices = [
        SlowedDevice(
            device_id=case.device_ids[shift.position],
            host=host_of(case.hosts[shift.position]),
            old=float(case.figures.old.values[shift.position]),
            new=float(case.figures.new.values[shift.position]),
            is_clear=shift.is_clear,
        )
        for shift in shifts
    ]
    return sorted(devices, key=lambda device: -device.slowdown)


def _never_same_with_a_loss(row: CaseChange) -> CaseChange:
    """The devices that are left may be as fast as before, and the pool is still not the same."""
    if row.verdict == ChangeVerdict.SAME and (row.unmeasured or row.slowed):
        return replace(row, verdict=ChangeVerdict.INCONCLUSIVE)
    return row

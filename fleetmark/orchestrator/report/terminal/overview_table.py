"""Shows a comparison on one screen: a row per case, a column per pool, footnotes and a conclusion."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from rich.cells import cell_len

from fleetmark.orchestrator.analysis.compare import scaling
from fleetmark.orchestrator.analysis.compare.comparison import by_case_and_pool
from fleetmark.orchestrator.analysis.compare.pool_result import PoolResult
from fleetmark.orchestrator.analysis.procurement.overview import Overview
from fleetmark.orchestrator.analysis.record.comparability import CaseKey
from fleetmark.orchestrator.model import formatting, units
from fleetmark.orchestrator.model.status import NOT_ATTEMPTED, Status
from fleetmark.orchestrator.report.grid import Cell, Grid
from fleetmark.orchestrator.report.result import Conclusion, Message, Result
from fleetmark.orchestrator.report.terminal import large_workloads, scaling_table
from fleetmark.orchestrator.report.terminal.large_workloads import ByPool, LargeWorkload
from fleetmark.orchestrator.report.terminal.short_labels import short_labels, short_word
from fleetmark.orchestrator.report.wording import footnotes, overview_text

SPCONV = "spconv_net"
# About what a screen holds. With more cases, a large workload is pivoted or summed up.
MAX_ROWS = 24

Column = list[Cell]  # its heading, and then a cell for each row


class _Entry(NamedTuple):
    """The parts of one cell, each of which is aligned with those above it."""

    figure: str
    mark: str = ""
    speedup: str = ""


class _Row(NamedTuple):
    """One case, or the mean of several."""

    label: str
    results: ByPool
    marks: Mapping[str, str]  # by pool


def result(overview: Overview, caveats: Sequence[str], with_hint: bool) -> Result:
    """Return the result of `compare` without --details. It is only for people, so it has no rows."""
    grids = list(_Tables(overview).grids())
    hints = [Message(overview_text.hint(overview))] if with_hint and grids else []
    return Result(parts=[grids, *caveats, *hints, Conclusion(overview_text.conclusion(overview))])


class _Tables:
    def __init__(self, overview: Overview) -> None:
        rows = overview.comparison.rows
        self._cases = by_case_and_pool(rows)
        self._files = overview.comparison.files
        self._labels = short_labels(rows, self._files)
        self._footnotes = footnotes.Footnotes(overview, self._labels)
        self._baseline = rows[0].baseline if rows else ""
        # The baseline, and then the fastest first.
        self._pools = sorted((row.pool for row in overview.ranking.rows), key=self._baseline.__ne__)
        self._published = list(dict.fromkeys(row.pool for row in rows if row.pool not in self._pools))
        self._sizes: dict[str, int] = defaultdict(int)
        for row in rows:
            self._sizes[row.pool] = max(self._sizes[row.pool], row.devices_planned)

    def grids(self) -> Iterator[Grid]:
        """Yield the tables, with the footnotes under the last."""
        spconv = [key for key, by_pool in self._cases.items() if _any(by_pool).workload == SPCONV]
        if not self._published and len(spconv) < len(self._cases):
            spconv = []
        curves = scaling.curves(result for by_pool in self._cases.values() for result in by_pool.values())
        scaled = {one.key for pools in curves.values() for own in pools.values() for one in own}
        others = [key for key in self._cases if key not in spconv and key not in scaled]
        rows = {key: self._row(key) for key in others}
        pivots, notes = self._shorten(rows) if len(rows) > MAX_ROWS else ([], [])
        grids: list[Grid] = []
        if listed := list(rows.values()):
            grids.append(self._pools_grid(listed) if len(self._pools) > 1 else self._single_pool_grid(listed))
        grids += [*pivots, *self._spconv_grids(spconv)]
        for work, pools in curves.items():
            grid = scaling_table.grid(work, pools, lambda result: self._footnotes.mark([result]))
            grids.append(replace(grid, has_rules=False))
        if grids:
            marks = self._footnotes.lines(self._cases.keys() - scaled)
            grids[-1] = replace(grids[-1], footnotes=[*marks, *notes, *scaling_table.notes(curves)])
        yield from grids

    def _row(self, case: CaseKey) -> _Row:
        results = self._cases[case]
        marks = {pool: self._footnotes.mark([result]) for pool, result in results.items()}
        return _Row(self._labels[case], results, marks)

    def _shorten(self, rows: dict[CaseKey, _Row]) -> tuple[list[Grid], list[str]]:
        """Move each large workload from `rows` to a pivot table, or else replace its rows with a few means.

        Return the pivot tables, and the notes that explain the means.
        """
        pivots, notes = [], []
        for workload in large_workloads.find({key: row.results for key, row in rows.items()}, self._files):
            if len(self._pools) == 1 and (grid := self._pivot_grid(workload)):
                pivots.append(grid)
                for key in workload.facts:
                    del rows[key]
            elif groups := workload.summable(self._cases):
                for fact, (first, *rest) in groups.items():
                    rows[first] = self._mean_row(f"{workload.name} {short_word(fact)}", [first, *rest])
                    for key in rest:
                        del rows[key]
                notes = ["A row of several cases has their geometric mean. `--details` has each case."]
        return pivots, notes

    def _mean_row(self, label: str, cases: Sequence[CaseKey]) -> _Row:
        by_pool: dict[str, list[PoolResult]] = defaultdict(list)
        for key in cases:
            for pool, result in self._cases[key].items():
                by_pool[pool].append(result)
        return _Row(
            f"{label} ({len(cases):,} cases)",
            {pool: large_workloads.mean(results) for pool, results in by_pool.items()},
            {pool: self._footnotes.mark(results) for pool, results in by_pool.items()},
        )

    def _pivot_grid(self, workload: LargeWorkload) -> Grid | None:
        """Make a lone pool's table of one parameter by the others, if it fits a screen and has one unit."""
        (pool,) = self._pools
        lines = workload.lines()
        results = [result for key in workload.facts for result in self._cases[key].values()]
        kinds = {(result.unit, result.rate_unit) for result in results if result.value is not None}
        if len(lines) > MAX_ROWS or len(kinds) > 1:
            return None
        scale = _Scale(results)
        columns: list[Column] = [[[f"{workload.parameter} →"], *([label] for label in lines)]]
        for name in dict.fromkeys(name for line in lines.values() for name in line):
            entries = [
                _entry(self._row(line[name]), pool, scale) if name in line else _Entry("")
                for line in lines.values()
            ]
            columns.append([[name], *_aligned(entries)])
        title = f"{workload.name} on {', '.join(self._heading(pool))}"
        return _grid(columns, f"{title}: median {scale.unit}" if scale.unit else title)

    def _pools_grid(self, rows: Sequence[_Row]) -> Grid:
        """Make the table with a column per pool."""
        scales = [_Scale(row.results.values()) for row in rows]
        columns: list[Column] = [
            [["case"], *([row.label] for row in rows)],
            [["unit"], *([scale.unit] for scale in scales)],
        ]
        for pool in self._pools:
            entries = [_entry(row, pool, scale) for row, scale in zip(rows, scales, strict=True)]
            columns.append([self._heading(pool), *_aligned(entries)])
        title = f"Median of each pool's devices. × is the speed relative to {self._baseline}."
        return replace(_grid(columns, title), figures_from=2)

    def _single_pool_grid(self, rows: Sequence[_Row]) -> Grid:
        """Make the table of a lone pool, which has room for its worst device."""
        (pool,) = self._pools
        medians, worsts = [], []
        scales = [_Scale(row.results.values()) for row in rows]
        for row, scale in zip(rows, scales, strict=True):
            result = row.results[pool]
            medians.append(_entry(row, pool, scale))
            worsts.append([scale.figure(result, result.worst) if result.devices > 1 else ""])
        figures = _padded([entry.figure for entry in medians], ">")
        endings = [f"{scale.unit} {entry.mark}" for scale, entry in zip(scales, medians, strict=True)]
        cells = [[f"{a} {b}"] for a, b in zip(figures, _padded(endings, "<"), strict=True)]
        columns: list[Column] = [
            [["case"], *([row.label] for row in rows)],
            [["median".center(cell_len(cells[0][0]))], *cells],
        ]
        if self._sizes[pool] > 1:
            columns.append([["worst device"], *worsts])
        return _grid(columns, ", ".join(self._heading(pool)))

    def _spconv_grids(self, cases: Sequence[CaseKey]) -> Iterator[Grid]:
        """Yield tables like the ones that spconv publishes: per scene, a row per GPU, in milliseconds."""
        by_scene: dict[str, list[CaseKey]] = defaultdict(list)
        for key in cases:
            by_scene[json.loads(_any(self._cases[key]).params or "{}").get("scene", "")].append(key)
        pools = [*self._pools, *self._published]
        legend = f". × is the speed relative to {self._baseline}." if len(pools) > 1 else ""
        for scene, keys in by_scene.items():
            columns: list[Column] = []
            for key in keys:
                row = self._row(key)
                scale = _Scale(row.results.values(), in_milliseconds=True)
                words = [word for word in row.label.split()[1:] if word != scene]
                heading = " ".join([*words, f"({scale.unit or 'ms'})"])
                columns.append([[heading], *_aligned([_entry(row, pool, scale) for pool in pools])])
            names: Column = [["pool"], *([pool] for pool in pools)]
            yield _grid([names, *columns], f"{SPCONV} {scene}".rstrip() + legend)
            legend = ""

    def _heading(self, pool: str) -> Cell:
        return [pool, formatting.count(self._sizes[pool], "device")]


class _Scale:
    """The unit in which some results are shown together: a rate wherever there is one."""

    def __init__(self, results: Iterable[PoolResult], in_milliseconds: bool = False) -> None:
        measured = [result for result in results if result.value is not None]
        self._field: str | None = None  # of a result, that has its rate
        self._size, self.unit = 1.0, (measured[0].unit or "" if measured else "")
        if self.unit != "s":
            return
        if in_milliseconds:
            self._size, self.unit = 1e-3, "ms"
        elif all(result.busbw for result in measured):
            self._field, self.unit = "busbw", "GB/s busbw"
        elif all(result.rate and result.rate_unit == measured[0].rate_unit for result in measured):
            slowest = min(result.rate or 0 for result in measured)
            self._field = "rate"
            self._size, self.unit = formatting.rate_scale(slowest, measured[0].rate_unit or "")
        else:
            time_unit = units.time_unit_for(min(result.value or 0 for result in measured))
            self._size, self.unit = time_unit.size, time_unit.symbol

    def figure(self, result: PoolResult, value: float | None) -> str:
        """Write the pool's median value, or that of one of its devices, in this unit."""
        if value is None:
            return ""
        if self._field and value:
            value = getattr(result, self._field) * (result.value or 0) / value
        return formatting.digits(value / self._size)


def _entry(row: _Row, pool: str, scale: _Scale) -> _Entry:
    result = row.results.get(pool)
    if result is None:
        return _Entry(footnotes.ABSENT)
    if result.value is None:
        return _Entry(_instead_of_figure(result), row.marks[pool])
    speedup = _speedup(result.speedup) if result.speedup and pool != result.baseline else ""
    return _Entry(scale.figure(result, result.value), row.marks[pool], speedup)


def _any(by_pool: ByPool) -> PoolResult:
    return next(iter(by_pool.values()))


def _instead_of_figure(result: PoolResult) -> str:
    if result.status == Status.UNSUPPORTED:
        return footnotes.UNSUPPORTED
    if result.status == Status.WRONG_RESULT:
        return "wrong"
    return "missing" if result.status in NOT_ATTEMPTED else "failed"


def _speedup(ratio: float) -> str:
    return f"{ratio:.2f}×" if 0.1 <= ratio < 10 else f"{formatting.digits(ratio)}×"


def _padded(texts: Sequence[str], side: str) -> list[str]:
    width = max(map(len, texts))
    return [f"{text:{side}{width}}" for text in texts]


def _aligned(entries: Sequence[_Entry]) -> list[Cell]:
    figures, marks, speedups = (_padded(texts, ">") for texts in zip(*entries, strict=True))
    return [
        [f"{figure}{mark} {speedup}" if speedup else figure + mark]
        for figure, mark, speedup in zip(figures, marks, speedups, strict=True)
    ]


def _grid(columns: Sequence[Column], title: str) -> Grid:
    header, *body = zip(*columns, strict=True)
    return Grid(header, body, title, figures_from=1, has_rules=False)

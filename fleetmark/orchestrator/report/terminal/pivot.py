"""Shows a workload of many cases as one table per pool, with one parameter across and the others down."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from fleetmark.orchestrator.analysis.compare.pool_result import PoolResult
from fleetmark.orchestrator.model import formatting
from fleetmark.orchestrator.report.grid import Grid
from fleetmark.orchestrator.report.terminal import pool_cells
from fleetmark.orchestrator.report.terminal.headings import Fact

# Up to a dozen cases still read well side by side.
MIN_CASES = 13
# More would not fit a terminal.
MAX_COLUMNS = 6

ByPool = dict[str, PoolResult]  # the results of one case


def column_parameter(case_facts: Sequence[Sequence[Fact]]) -> str | None:
    """Choose the parameter that heads the columns, or None if the cases do not call for this layout."""
    values: dict[str, list[str]] = defaultdict(list)
    for facts in case_facts:
        for fact in facts:
            if fact.name:
                values[fact.name].append(fact.text)
    # Of the parameters that every case has.
    distinct = {name: len(set(texts)) for name, texts in values.items() if len(texts) == len(case_facts)}
    if len(case_facts) < MIN_CASES or len(distinct) < 2:
        return None
    narrow = [name for name, count in distinct.items() if count <= MAX_COLUMNS]
    # Names read best across, and numbers down.
    return max(narrow, key=lambda name: (not values[name][0][:1].isdigit(), distinct[name]), default=None)


def grids(
    title: str,
    parameter: str,
    case_facts: Sequence[Sequence[Fact]],
    cases: Sequence[ByPool],
    pools: Sequence[str],
) -> Iterator[Grid]:
    """Yield each pool's table."""
    lines: dict[str, dict[str, ByPool]] = defaultdict(dict)
    for facts, by_pool in zip(case_facts, cases, strict=True):
        column = next(fact.text for fact in facts if fact.name == parameter)
        label = " ".join(str(fact) for fact in facts if fact.name != parameter)
        lines[label][column] = by_pool
    columns = list(dict.fromkeys(column for line in lines.values() for column in line))
    scale, unit = _common_rate([result for by_pool in cases for result in by_pool.values()])
    for pool in pools:
        body = [
            [[label], *(pool_cells.compact(line.get(column, {}).get(pool), scale) for column in columns)]
            for label, line in lines.items()
        ]
        heading = _heading(
            f"{title} on {pool}", [by_pool[pool] for by_pool in cases if pool in by_pool], unit
        )
        yield Grid([[f"{parameter} →"], *([column] for column in columns)], body, heading, figures_from=1)


def _heading(title: str, results: list[PoolResult], unit: str) -> str:
    """Add the pool's size to the title, and what the figures in the cells are."""
    devices = formatting.count(max((result.devices_planned for result in results), default=0), "device")
    legend = [unit] if unit else []
    bounds = {result.bound for result in results if pool_cells.ceiling_share(result) is not None}
    if ceilings := [name for bound, name in pool_cells.CEILING_NAMES.items() if bound in bounds]:
        legend.append(f"share of {' or '.join(ceilings)}")
    return f"{title}, {devices}: {', '.join(legend)}" if legend else f"{title}, {devices}"


def _common_rate(results: list[PoolResult]) -> tuple[float | None, str]:
    """Return the scale and the unit to show all the rates in, if every measured case has the same kind."""
    measured = [result for result in results if result.value is not None]
    rate_units = {result.rate_unit for result in measured}
    unit = rate_units.pop() if len(rate_units) == 1 else None
    if unit is None:
        return None, ""
    return formatting.rate_scale(max(result.rate or 0 for result in measured), unit)

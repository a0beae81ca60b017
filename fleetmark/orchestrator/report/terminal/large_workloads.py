"""Finds the workloads whose grid of parameters would fill the short comparison, and sums up their cases."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import geometric_mean

from fleetmark.orchestrator.analysis.compare.pool_result import PoolResult
from fleetmark.orchestrator.analysis.record.comparability import CaseKey
from fleetmark.orchestrator.report.terminal import pivot
from fleetmark.orchestrator.report.terminal.headings import Fact, headings

AVERAGED_FIELDS = ("value", "worst", "rate", "busbw", "speedup")

ByPool = Mapping[str, PoolResult]  # the results of one case


@dataclass(frozen=True)
class LargeWorkload:
    """A workload of many cases over two parameters or more."""

    name: str
    parameter: str  # one with few values
    facts: Mapping[CaseKey, Sequence[Fact]]  # that tell each case from the others

    def column(self, case: CaseKey) -> Fact:
        """Return the case's value of `parameter`."""
        return next(fact for fact in self.facts[case] if fact.name == self.parameter)

    def lines(self) -> dict[str, dict[str, CaseKey]]:
        """Arrange the cases by their other facts, and then by their value of `parameter`."""
        lines: dict[str, dict[str, CaseKey]] = defaultdict(dict)
        for case, facts in self.facts.items():
            label = " ".join(str(fact) for fact in facts if fact.name != self.parameter)
            lines[label][self.column(case).text] = case
        return lines

    def summable(self, cases: Mapping[CaseKey, ByPool]) -> dict[Fact, list[CaseKey]]:
        """Group the cases by their value of `parameter`, so that every pool's mean is of the same cases.

        A case is left out if a pool lacks its figure but has others of the group, if its unit differs,
        or if a figure is not above zero.
        """
        groups: dict[Fact, list[CaseKey]] = defaultdict(list)
        for case in self.facts:
            groups[self.column(case)].append(case)
        summable = {}
        for fact, group in groups.items():
            units = {case: _units_by_pool(cases[case]) for case in group}
            pools = {pool for own in units.values() for pool in own}
            complete = [case for case in group if set(units[case]) == pools and _is_positive(cases[case])]
            if len(alike := [case for case in complete if units[case] == units[complete[0]]]) > 1:
                summable[fact] = alike
        return summable


def find(cases: Mapping[CaseKey, ByPool], files: Collection[tuple[str, str]]) -> Iterator[LargeWorkload]:
    """Yield the workloads that `--details` gives a pivot table. `files` are names and digests of inputs."""
    by_workload: dict[str, list[PoolResult]] = defaultdict(list)
    for by_pool in cases.values():
        result = next(iter(by_pool.values()))
        by_workload[result.workload].append(result)
    for name, results in by_workload.items():
        _, facts = headings(results, files)
        if parameter := pivot.column_parameter(facts):
            keys = (result.key for result in results)
            yield LargeWorkload(name, parameter, dict(zip(keys, facts, strict=True)))


def mean(results: Sequence[PoolResult]) -> PoolResult:
    """Return a result with the geometric mean of each figure that all of one pool's results have."""
    means: dict[str, float | None] = {}
    for field in AVERAGED_FIELDS:
        figures = [getattr(result, field) for result in results]
        means[field] = geometric_mean(figures) if all((figure or 0) > 0 for figure in figures) else None
    most_failed = max(results, key=lambda result: result.devices_failed)
    return replace(most_failed, **means)  # type: ignore[arg-type]


def _units_by_pool(by_pool: ByPool) -> dict[str, tuple[str | None, str | None]]:
    """Return the units of each pool that has a figure."""
    return {pool: (one.unit, one.rate_unit) for pool, one in by_pool.items() if one.value is not None}


def _is_positive(by_pool: ByPool) -> bool:
    return all(result.value is None or result.value > 0 for result in by_pool.values())

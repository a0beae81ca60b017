"""Marks the figures of the short comparison that need care, and explains each mark in a line."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence, Set

from fleetmark.orchestrator.analysis.compare.pool_result import PoolResult
from fleetmark.orchestrator.analysis.procurement.overview import Overview
from fleetmark.orchestrator.analysis.record.comparability import CaseKey
from fleetmark.orchestrator.model.flags import Effect, Flag, with_effect
from fleetmark.orchestrator.model.formatting import count, listed, status_name
from fleetmark.orchestrator.model.status import Status

PROBLEM, CONDITION, NOISE = "!", "*", "~"
UNSUPPORTED, ABSENT = "N/A", "–"

PROBLEM_FLAGS = with_effect(Effect.FAILS, Effect.WARNS)
NOISE_FLAGS = (Flag.CONTENDED, Flag.NOISY, Flag.DRIFT)
# These bear only on figures that the short comparison does not show.
IGNORED_FLAGS = (Flag.NO_CEILING, Flag.NO_LAYERS, Flag.PUBLISHED)
# A stored flag may be of a later release, and is then shown by its name.
MEANINGS: Mapping[str, str] = {flag: flag.meaning for flag in Flag}
MAX_NAMED_CASES = 2


class Footnotes:
    """The marks of one comparison. `labels` has each case's name in the table."""

    def __init__(self, overview: Overview, labels: Mapping[CaseKey, str]) -> None:
        self._overview, self._labels = overview, labels
        self._by_pool: dict[str, list[PoolResult]] = defaultdict(list)
        for result in overview.comparison.rows:
            self._by_pool[result.pool].append(result)

    def mark(self, results: Sequence[PoolResult]) -> str:
        """Return the gravest mark that any of the results in one cell has, or none."""
        if any(has_problem(result, self._overview) for result in results):
            return PROBLEM
        if any(_conditions(result) or _displaced(result) or _unsupported(result) for result in results):
            return CONDITION
        return NOISE if any(flag in result.warnings for result in results for flag in NOISE_FLAGS) else ""

    def lines(self, side_by_side: Set[CaseKey]) -> list[str]:
        """Explain the marks, the gravest first. The cases of `side_by_side` have a cell for every pool."""
        by_pool = self._by_pool.items()
        problems = [
            *self._failures(),
            *(line for pool, results in by_pool for line in self._faults(pool, results)),
            *(line for pool, results in by_pool for line in self._uneven(pool, results)),
        ]
        partial = [line for pool, results in by_pool for line in self._partial(pool, results)]
        return [
            *(f"{PROBLEM} {line}" for line in problems),
            *(f"{CONDITION} {line}" for line in [*partial, *self._conditions()]),
            *(f"{NOISE} {line}" for line in self._noise()),
            *self._without_figure(side_by_side),
        ]

    def _failures(self) -> Iterator[str]:
        failed: dict[tuple[str, str], list[PoolResult]] = defaultdict(list)
        for result in self._overview.comparison.rows:
            for status in result.failures:
                failed[result.pool, status].append(result)
        for pool, status in sorted(failed, key=lambda key: key[1] != Status.WRONG_RESULT):
            results = failed[pool, status]
            worst = max(results, key=lambda result: result.failures[status])
            is_alike = all(result.failures[status] == worst.failures[status] for result in results)
            devices = f"{worst.failures[status]:,} of {count(worst.devices_planned, 'device')}"
            # A result has one message, so it is known to be this status's only if there is no other.
            reason = next((one.failure_message for one in results if len(one.failures) == 1), None)
            yield (
                f"{pool}: {status_name(status)} on {'' if is_alike else 'up to '}{devices}, "
                f"in {self._cases(results)}. {reason or ''}"
            ).rstrip()

    def _faults(self, pool: str, results: Sequence[PoolResult]) -> Iterator[str]:
        for flag in PROBLEM_FLAGS:
            if flagged := [result for result in results if flag in result.warnings]:
                subject = "at least one device" if flagged[0].devices > 1 else "the device"
                yield f"{pool}: {subject} {flag.meaning}, in {self._cases(flagged)}."

    def _uneven(self, pool: str, results: Sequence[PoolResult]) -> Iterator[str]:
        found = [(result, self._overview.unevenness(result)) for result in results]
        if slow := [result for result, uneven in found if uneven.slow_ids]:
            devices = len({device_id for _, uneven in found for device_id in uneven.slow_ids})
            loss = 1 - min(uneven.slowest_share for _, uneven in found)
            yield (
                f"{pool}: {count(devices, 'device')} ran up to {loss:.0%} slower than the pool's "
                f"better ones, in {self._cases(slow)}."
            )
        if fast := [result for result, uneven in found if uneven.too_fast]:
            devices = max(uneven.too_fast for _, uneven in found)
            yield f"{pool}: {count(devices, 'device')} ran too fast to believe, in {self._cases(fast)}."

    def _partial(self, pool: str, results: Sequence[PoolResult]) -> Iterator[str]:
        """Count the devices that the figures leave out, though they did not fail."""
        for left_out, reason in (
            (_displaced, "that other programs were using"),
            (_unsupported, "that can't run the case"),
        ):
            if partial := [result for result in results if left_out(result)]:
                worst = max(partial, key=left_out)
                is_alike = all(left_out(result) == left_out(worst) for result in partial)
                devices = f"{'' if is_alike else 'up to '}{count(left_out(worst), 'device')}"
                subject = "figure for {} leaves" if len(partial) == 1 else "figures for {} leave"
                yield (
                    f"{pool}: the {subject.format(self._cases(partial))} out {devices} "
                    f"(of {worst.devices_planned:,}) {reason}."
                )

    def _conditions(self) -> Iterator[str]:
        flagged: dict[str, list[PoolResult]] = defaultdict(list)
        for result in self._overview.comparison.rows:
            for flag in _conditions(result):
                flagged[flag].append(result)
        for flag, results in flagged.items():
            yield f"{self._cases(results)}{self._on_pools(results)}: {MEANINGS.get(flag, flag)}."

    def _noise(self) -> Iterator[str]:
        """Sum up in one line what a busy machine does to every figure."""
        rows = self._overview.comparison.rows
        causes = []
        if shared := [result for result in rows if Flag.CONTENDED in result.warnings]:
            causes.append(f"other programs were running{self._on_pools(shared)}")
        if noisy := [result for result in rows if Flag.NOISY in result.warnings]:
            reaches = [result.uncertainty for result in noisy if result.uncertainty]
            if len(reaches) == len(noisy):
                causes.append(f"the times varied (medians within ±{max(reaches):.1%})")
            else:
                causes.append("the times varied, with too few samples to say by how much")
        if any(Flag.DRIFT in result.warnings for result in rows):
            causes.append("the speed changed during a measurement")
        if causes:
            *others, last = causes
            yield f"Approximate: {', '.join(others)} and {last}." if others else f"Approximate: {last}."

    def _without_figure(self, side_by_side: Set[CaseKey]) -> Iterator[str]:
        rows = self._overview.comparison.rows
        if unsupported := [result for result in rows if result.status == Status.UNSUPPORTED]:
            reasons = list(dict.fromkeys(filter(None, (result.failure_message for result in unsupported))))
            example = "For example: " if len(reasons) > 1 else ""
            yield f"{UNSUPPORTED} means not supported. {example}{reasons[0] if reasons else ''}".rstrip()
        measured = [results for results in self._by_pool.values() if any(r.devices_planned for r in results)]
        if any(side_by_side - {result.key for result in results} for results in measured):
            yield f"{ABSENT} means that the pool did not run this case, or not in a comparable way."

    def _cases(self, results: Sequence[PoolResult]) -> str:
        labels = list(dict.fromkeys(self._labels[result.key] for result in results))
        if len(labels) <= MAX_NAMED_CASES:
            return " and ".join(labels)
        return f"{labels[0]} and {len(labels) - 1:,} other cases"

    def _on_pools(self, results: Sequence[PoolResult]) -> str:
        """Name the pools of some results, unless those are all the pools."""
        pools = list(dict.fromkeys(result.pool for result in results))
        return "" if len(pools) == len(self._by_pool) else f" on {listed(pools)}"


def has_problem(result: PoolResult, overview: Overview) -> bool:
    """Say whether a device failed, has a flag that fails or warns, or is far from its pool."""
    uneven = overview.unevenness(result)
    is_flagged = any(flag in result.warnings for flag in PROBLEM_FLAGS)
    return bool(result.failures or is_flagged or uneven.slow_ids or uneven.too_fast)


def _displaced(result: PoolResult) -> int:
    return result.devices_displaced


def _unsupported(result: PoolResult) -> int:
    """Count the devices that can't run a case which others of their pool can."""
    accounted_for = (
        result.devices + result.devices_failed + result.devices_displaced + result.devices_flattered
    )
    return max(result.devices_planned - accounted_for, 0) if result.devices else 0


def _conditions(result: PoolResult) -> list[str]:
    """List the flags that say what a figure is of, and are neither a fault nor noise."""
    return [flag for flag in result.warnings if flag not in (*PROBLEM_FLAGS, *NOISE_FLAGS, *IGNORED_FLAGS)]

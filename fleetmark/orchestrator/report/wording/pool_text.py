"""Words what failed, was left out or was flagged in a comparison."""

from collections import defaultdict
from collections.abc import Sequence

from fleetmark.orchestrator.analysis.compare.pool_result import PoolResult
from fleetmark.orchestrator.model.formatting import MAX_LISTED, status_name


def peak_source(datasheet: str) -> str:
    """Name the source of a peak."""
    return f"NVIDIA's {datasheet} datasheet"


def message(result: PoolResult) -> str | None:
    """Return the `message` column of one pool and case."""
    sentences: list[str | None] = []
    # If all failed in one way, the status says so.
    if result.failures and (result.devices or len(result.failures) > 1):
        counts = ", ".join(f"{count} {status_name(status)}" for status, count in result.failures.items())
        sentences.append(f"{result.devices_failed} of {result.devices_planned} devices failed: {counts}.")
    sentences.append(result.failure_message)
    if result.devices_displaced:
        sentences.append(
            f"{result.devices_displaced} of {result.devices_planned} devices are left out, "
            "because other programs were using them."
        )
    sentences.append(result.warning_message)
    return " ".join(filter(None, sentences)) or None


def notes(results: Sequence[PoolResult]) -> list[str]:
    """Return each message once, with the cases that it is about."""
    cases_by_message: dict[tuple[str, str], list[str]] = defaultdict(list)
    for result, text in zip(results, _merged_messages(results), strict=True):
        if text:
            cases_by_message[result.pool, text].append(result.case)
    has_several_pools = len({result.pool for result in results}) > 1
    lines = []
    for (pool, text), cases in cases_by_message.items():
        subject = (
            ", ".join(cases) if len(cases) < MAX_LISTED else f"{cases[0]} and {len(cases) - 1} more cases"
        )
        lines.append(f"{subject} on {pool}: {text}" if has_several_pools else f"{subject}: {text}")
    return lines


def _merged_messages(results: Sequence[PoolResult]) -> list[str | None]:
    """Return each result's message. Many cases of a workload with the same flags share the first's."""
    keys = [
        (result.pool, result.workload, result.warnings) if result.devices == result.devices_planned else None
        for result in results
    ]
    messages = [message(result) for result in results]
    flagged = defaultdict(list)
    for result, key, text in zip(results, keys, messages, strict=True):
        if key and text and result.warnings:
            flagged[key].append(text)
    for index, key in enumerate(keys):
        if key and len(flagged[key]) > MAX_LISTED:
            messages[index] = f"{', '.join(results[index].warnings)}. For the first: {flagged[key][0]}"
    return messages

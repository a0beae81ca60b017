"""Shows what `devices` and `selftest` found.

These results hold no generator, as a child process pickles them for the Python functions.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from fleetmark.orchestrator.model.formatting import count, device_name, listed
from fleetmark.orchestrator.report.grid import Grid
from fleetmark.orchestrator.report.result import Conclusion, Result, Tables
from fleetmark.orchestrator.store.schema import DEVICES

Row = Mapping[str, Any]

SUMMARY_COLUMNS = ["device_id", "host", "name", "state", "findings"]
DEVICE_COLUMNS = [
    *SUMMARY_COLUMNS,
    *(name for name in DEVICES.names if name not in (*SUMMARY_COLUMNS, "run_id", "fault")),
    "unchecked",
]
SELFTEST_COLUMNS = ["device_id", "test", "verdict", "detail"]


def devices_result(rows: Sequence[Row], notes: Sequence[str], has_findings: bool) -> Result:
    """Return the result of `devices`."""
    states = Counter(row["state"] for row in rows).most_common()
    tally = ", ".join(f"{number:,} {state}" for state, number in states)
    return Result(
        parts=[list(_device_tables(rows)), *notes, Conclusion(f"{count(len(rows), 'device')}: {tally}.")],
        rows=rows,
        columns=DEVICE_COLUMNS,
        exit_code=has_findings,
    )


def _device_tables(rows: Sequence[Row]) -> Tables:
    """Yield a table for each pool and model, and then each finding once."""
    by_model: dict[tuple[str, str], list[Row]] = defaultdict(list)
    by_finding: dict[str, list[Row]] = defaultdict(list)
    for row in rows:
        by_model[row["pool"], row["name"]].append(row)
        for finding in row["findings"]:
            by_finding[finding].append(row)
    for (pool, model), devices in by_model.items():
        title = f"{pool} ({model})" if model and model not in pool else pool
        body = [[[row["host"] or ""], [row["device_id"]], [row["state"]]] for row in devices]
        yield Grid([["host"], ["device"], ["state"]], body, title, has_rules=False)
    pool_sizes = Counter(row["pool"] for row in rows)
    for finding, having in by_finding.items():
        yield f"{_named(having, pool_sizes)}: {finding}"


def _named(rows: Sequence[Row], pool_sizes: Counter[str]) -> str:
    """Name each device, or its pool where all of the pool's devices are among them."""
    sizes = Counter(row["pool"] for row in rows)
    names = [
        f"All {size:,} of {row['pool']}"
        if 1 < (size := sizes[row["pool"]]) == pool_sizes[row["pool"]]
        else device_name(row["device_id"], row["host"])
        for row in rows
    ]
    return listed(names, len(names))


def selftest_result(rows: Sequence[Row]) -> Result:
    """Return the result of `selftest`."""
    verdicts = {row["verdict"] for row in rows}
    return Result(
        parts=[list(_selftest_tables(rows)), Conclusion(selftest_conclusion(rows))],
        rows=rows,
        columns=SELFTEST_COLUMNS,
        exit_code="fail" in verdicts or "pass" not in verdicts,
    )


def _selftest_tables(rows: Sequence[Row]) -> Tables:
    """Yield a table of the tests for each device, with those that failed first."""
    by_device: dict[str, list[Row]] = defaultdict(list)
    for row in rows:
        by_device[row["device_id"]].append(row)
    for device_id, tests in by_device.items():
        failed_first = sorted(tests, key=lambda row: row["verdict"] != "fail")
        body = [[[row["test"]], [row["verdict"]], [row["detail"]]] for row in failed_first]
        yield Grid([["test"], ["verdict"], ["detail"]], body, device_id, has_rules=False)


def selftest_conclusion(rows: Sequence[Row]) -> str:
    """Count the tests by verdict, and name those that failed. A pass needs a test that ran."""
    counts = Counter(row["verdict"] for row in rows)
    tally = f"{counts['pass']} pass, {counts['fail']} fail, {counts['skipped']} skipped."
    if counts["fail"]:
        failed = listed(row["test"] for row in rows if row["verdict"] == "fail")
        return f"The selftest failed in {failed}: {tally}"
    if not counts["pass"]:
        return f"The selftest shows nothing, as no test ran: {tally}"
    return f"The selftest passed: {tally}"

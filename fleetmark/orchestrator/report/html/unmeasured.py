"""Sums up what was not measured."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from fleetmark.orchestrator.analysis.compare.caveats import Caveat, DevicesAbsent, OldFigures
from fleetmark.orchestrator.analysis.record.completeness import AbsentGpus
from fleetmark.orchestrator.analysis.record.record import Record
from fleetmark.orchestrator.model.formatting import count, listed, outcome
from fleetmark.orchestrator.model.status import Status
from fleetmark.orchestrator.report.wording import caveat_text

MAX_SUMMARY_LINES = 3


@dataclass(frozen=True)
class Unmeasured:
    """The measurements of one pool that ended in one status."""

    pool: str
    status: str
    devices: int
    cases: list[str]
    message: str  # the first

    @property
    def outcome(self) -> str:
        """Return the status in words, as in "timed out"."""
        return outcome(self.status)

    @property
    def reason(self) -> str:
        """Return the status as a sentence about the cases."""
        if self.status == Status.UNSUPPORTED:
            return "Not supported."
        return f"{'Each' if len(self.cases) > 1 else 'The'} case {self.outcome}."


def summarise(record: Record) -> list[Unmeasured]:
    """Return a line for each pool and each status but `ok`. What the hardware cannot run comes last."""
    not_ok = pd.concat([record.standing_failures, record.rows[record.rows["status"] == Status.UNSUPPORTED]])
    lines = [
        Unmeasured(
            pool=pool,
            status=status,
            devices=rows["device_id"].nunique(),
            cases=list(rows["case"].unique()),
            message=next(iter(rows["message"].dropna()), ""),
        )
        for (pool, status), rows in not_ok.groupby(["pool", "status"])
    ]
    return sorted(lines, key=lambda line: line.status == Status.UNSUPPORTED)


def sentences(record: Record, lines: Sequence[Unmeasured], caveats: Sequence[Caveat]) -> list[str]:
    """Say briefly which devices and measurements are missing, and what the runs did not try."""
    absent = [caveat for caveat in caveats if isinstance(caveat, AbsentGpus | DevicesAbsent | OldFigures)]
    # A wrong result is a measurement, and the summary has it among the rejects.
    failed = [line for line in lines if line.status not in (Status.UNSUPPORTED, Status.WRONG_RESULT)]
    missing = caveat_text.sentences(absent) + [_gap(line) for line in failed]
    if len(missing) > MAX_SUMMARY_LINES + 1:
        missing[MAX_SUMMARY_LINES:] = [f"{len(missing) - MAX_SUMMARY_LINES:,} other gaps are listed below."]
    missing += _unsupported(lines)
    if all(run.is_imported for run in record.runs):
        return [*missing, "Fleetmark did not run these benchmarks, so it verified no output."]
    if not missing and not record.rows.empty:
        missing.append("Every planned measurement was made.")
    return [*missing, *_not_tried(record)]


def _unsupported(lines: Sequence[Unmeasured]) -> list[str]:
    """Name the cases that each pool cannot run, once for the pools that lack the same ones."""
    pools_by_cases = defaultdict(list)
    for line in lines:
        if line.status == Status.UNSUPPORTED:
            pools_by_cases[tuple(sorted(line.cases))].append(line.pool)
    if len(pools_by_cases) > MAX_SUMMARY_LINES:
        pools = listed(pool for alike in pools_by_cases.values() for pool in alike)
        return [f"Some cases are not supported on {pools}. They are listed below."]
    return [f"Not supported on {listed(pools)}: {listed(cases)}." for cases, pools in pools_by_cases.items()]


def _gap(line: Unmeasured) -> str:
    cases = "one case" if len(line.cases) == 1 else f"each of {len(line.cases):,} cases"
    devices = count(line.devices, "device")
    if line.devices > 1 and len(line.cases) > 1:
        devices = f"one or more of {devices}"
    return f"In {line.pool}, {cases} {line.outcome} on {devices}."


def _not_tried(record: Record) -> list[str]:
    """Name the suites that these results lack. An import may hold the like of either, so nothing is said."""
    rows = record.rows
    if any(run.is_imported or run.manifest.get("sweep", {}).get("device") == "cpu" for run in record.runs):
        return []
    untried = []
    if not rows["case_id"].isin([case_id for run in record.runs for case_id in run.burn_ins]).any():
        untried.append("These results have no `burn-in`, which finds faults under sustained load.")
    if rows["host"].nunique() > 1 and not rows["group_scope"].isin(["pairs", "pool"]).any():
        untried.append("These results have no `network` run, which tests the links between hosts.")
    return untried

"""Judges the cases that ended without a figure."""

from collections.abc import Iterator

import pandas as pd

from fleetmark.orchestrator.analysis.acceptance.findings import (
    CaseFailed,
    Finding,
    NodeGroupFailed,
    PoolGroupFailed,
    Verdict,
)
from fleetmark.orchestrator.analysis.acceptance.fleet_results import FleetResults
from fleetmark.orchestrator.model.status import NOT_ATTEMPTED, Status


def findings(fleet: FleetResults) -> Iterator[Finding]:
    """Fail a device for a wrong result, or for failing a case that its peers ran. Others are gaps."""
    failures = fleet.record.unresolved_failures
    if failures.empty:
        return
    failures = failures.assign(message=failures["message"].fillna(""))
    # A case that fails on a whole pool is the software's fault or the model's limit, and not one card's.
    key = ["pool", "case_id"]
    working_cases = pd.MultiIndex.from_frame(fleet.record.plausible_figures[key].drop_duplicates())
    works_on_peers = pd.MultiIndex.from_frame(failures[key]).isin(working_cases)
    ran = ~failures["status"].isin(NOT_ATTEMPTED)
    is_fault = (failures["status"] == Status.WRONG_RESULT) | (ran & works_on_peers)

    failures = failures.assign(fails=is_fault & ~failures["is_group_fault"])
    for row in failures.drop_duplicates(["device_id", "status", "fails"]).itertuples():
        yield CaseFailed(
            verdict=Verdict.FAIL if row.fails else Verdict.NOT_MEASURED,
            device_id=row.device_id,
            case=row.case,
            status=row.status,
            message=row.message,
        )
    yield from _group_faults(failures[is_fault & failures["is_group_fault"]], fleet.record.rows)


def _group_faults(faults: pd.DataFrame, rows: pd.DataFrame) -> Iterator[Finding]:
    """Judge the faults that no one rank can be blamed for. Those of pairs have a rule of their own."""
    for fault in faults.drop_duplicates(["group_id", "case"]).itertuples():
        if fault.group_scope == "node":
            for device_id in rows.loc[rows["group_id"] == fault.group_id, "device_id"].unique():
                yield NodeGroupFailed(
                    verdict=Verdict.FAIL,
                    device_id=device_id,
                    case=fault.case,
                    status=fault.status,
                    message=fault.message,
                )
        elif fault.group_scope == "pool" and fault.status == Status.WRONG_RESULT:
            yield PoolGroupFailed(
                verdict=Verdict.FAIL,
                pool=fault.pool,
                case=fault.case,
                status=fault.status,
                message=fault.message,
                seen_on=fault.host,
            )

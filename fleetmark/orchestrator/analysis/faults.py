"""Findings from what went wrong on a device, or is missing."""

from collections.abc import Iterator

import pandas as pd

from fleetmark.orchestrator.analysis.devices import Values
from fleetmark.orchestrator.analysis.findings import Finding
from fleetmark.orchestrator.records import GOOD_STATUSES, GROUP_FAULT, NOT_ATTEMPTED


def findings(values: Values) -> Iterator[Finding]:
    yield from _failures(values)
    yield from _lacking(values)


def _failures(values: Values) -> Iterator[Finding]:
    counted, measured = values.counted, values.frame
    bad = counted[~counted["status"].isin(GOOD_STATUSES)]
    is_shared = bad.index.isin(values.flags.index[values.flags == GROUP_FAULT])
    bad = bad.assign(is_shared=is_shared, is_pair=is_shared & (bad["group_scope"] == "pairs"))
    if len(bad):
        made_up = pd.MultiIndex.from_frame(bad[["device_id", "case_id"]]).isin(
            pd.MultiIndex.from_frame(measured[["device_id", "case_id"]])
        )
        # What a pair's shared failure says of a node that also works is for `culprits` to tell.
        bad = bad[~(made_up & (bad["status"].isin(NOT_ATTEMPTED) | bad["is_pair"]))]
    works = set(measured[["pool", "case_id"]].drop_duplicates().itertuples(index=False, name=None))
    # A case that fails on a whole pool is the software's fault or the model's limit, not one card's.
    fails = [
        status == "wrong_result" or (status not in NOT_ATTEMPTED and (pool, case) in works)
        for status, pool, case in bad[["status", "pool", "case_id"]].to_numpy()
    ]
    bad = bad.assign(
        fails=pd.Series(fails, bad.index, bool) & (~bad["is_shared"] | (bad["group_scope"] == "node"))
    )
    for row in bad.drop_duplicates(["device_id", "status", "fails"]).itertuples():
        verdict, why = (
            "fail" if row.fails else "not_measured",
            f"{row.case}: {row.status}. {_text(row.message)}",
        )
        yield Finding(row.device_id, verdict, why.rstrip(), row.case, row.status, "ok")
    corrupt = bad[(bad["status"] == "wrong_result") & ~bad["fails"]]
    for row in corrupt[corrupt["group_scope"] == "pool"].drop_duplicates(["pool", "case"]).itertuples():
        why = f"{row.case} gave several ranks a wrong result. Pairs of nodes may show whose fault it is."
        yield Finding(None, "fail", why, row.case, row.status, "ok", pool=row.pool)


def _lacking(values: Values) -> Iterator[Finding]:
    """A device with no figure, and no failure, for a case that most of its pool has one for."""
    counted = values.counted
    for row in counted[(counted["status"] == "ok") & ~(counted["value"] > 0)].itertuples():
        yield Finding(row.device_id, "fail", f"{row.case} gave {row.value:g} {row.unit}.", row.case)
    told = counted.loc[counted["status"] != "unsupported", ["pool", "case", "device_id"]]
    members = counted[["pool", "device_id"]].drop_duplicates().groupby("pool")["device_id"].agg(set)
    counts = told.groupby(["pool", "case"])["device_id"].nunique()
    named: set[str] = set()
    for (pool, case), count in counts.items():
        if len(members[pool]) / 2 <= count < len(members[pool]):
            having = set(told.loc[(told["pool"] == pool) & (told["case"] == case), "device_id"])
            for name in members[pool] - having - named:
                named.add(name)
                yield Finding(name, "not_measured", f"It has no figure for {case}, as its peers have.", case)


def _text(message: object) -> str:
    return message if isinstance(message, str) else ""

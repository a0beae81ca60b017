"""Keeps a device from passing without a recent figure, under a full load, of each case that it is held to.

It is held to the cases of half or more of its pool, to its own, and to those of the card that it replaced.
"""

from collections import defaultdict
from collections.abc import Iterator

import pandas as pd

from fleetmark.orchestrator.analysis.acceptance.findings import (
    Finding,
    LacksFigure,
    NoLongerSupported,
    OnlyLightLoad,
    StaleFigure,
    Verdict,
)
from fleetmark.orchestrator.analysis.acceptance.fleet_results import FleetResults
from fleetmark.orchestrator.analysis.record.record import Record, is_beyond_hardware
from fleetmark.orchestrator.model.measurement import IMPORTED
from fleetmark.orchestrator.model.status import Status

UNMEASURED = Verdict.NOT_MEASURED


def findings(fleet: FleetResults) -> Iterator[Finding]:
    """Yield one finding of each kind for a device. A case that it failed has a finding already."""
    record = fleet.record
    of_peers, of_predecessors = _lacked_of_peers(record), _lacked_of_predecessors(record)
    # No re-test can give a device that was measured here the figure of another tool.
    rows = record.all_rows
    is_imported = rows["implementation"] == IMPORTED
    imported_devices = set(rows.loc[is_imported, "device_id"].unique())
    measured_cases = set(rows.loc[~is_imported, "case"].unique())
    for device_id in of_peers.keys() | of_predecessors.keys():
        lacked = dict.fromkeys([*of_peers[device_id], *of_predecessors[device_id]])
        if cases := [one for one in lacked if device_id in imported_devices or one in measured_cases]:
            yield LacksFigure(
                verdict=UNMEASURED,
                device_id=device_id,
                case=cases[0],
                other_cases=tuple(cases[1:]),
                is_of_predecessor=cases[0] not in of_peers[device_id],
            )
    yield from _no_longer_supported(record)

    stale = record.ages[record.ages["age"] > fleet.max_age].sort_values("measured_at")
    for row, others in _first_with_others(stale):
        yield StaleFigure(
            verdict=UNMEASURED,
            device_id=row["device_id"],
            case=row["case"],
            other_cases=others,
            measured_at=row["measured_at"].to_pydatetime(),
            wanted_at=row["wanted_at"].to_pydatetime(),
            max_age=fleet.max_age,
        )
    for row, others in _first_with_others(_only_lightly_loaded(record)):
        yield OnlyLightLoad(
            verdict=UNMEASURED,
            device_id=row["device_id"],
            case=row["case"],
            other_cases=others,
            loaded=int(row["node_peers"]),
            neighbours=int(row["node_peers"] + row["idle"]),
        )


def _first_with_others(rows: pd.DataFrame) -> Iterator[tuple[pd.Series, tuple[str, ...]]]:
    """Yield each device's first row, with the cases of its others."""
    cases = rows.groupby("device_id")["case"].agg(tuple)
    for _, row in rows.drop_duplicates("device_id").iterrows():
        yield row, cases[row["device_id"]][1:]


def _lacked_of_peers(record: Record) -> dict[str, list[str]]:
    members = record.rows[["pool", "device_id"]].drop_duplicates().groupby("pool")["device_id"].agg(set)
    rows = record.expected_rows
    rows = rows.loc[rows["status"] != Status.UNSUPPORTED, ["pool", "case", "device_id"]]
    lacked = defaultdict(list)
    for (pool, case), count in rows.groupby(["pool", "case"])["device_id"].nunique().items():
        if len(members[pool]) / 2 <= count < len(members[pool]):
            with_row = set(rows.loc[(rows["pool"] == pool) & (rows["case"] == case), "device_id"])
            for device_id in members[pool] - with_row:
                lacked[device_id].append(case)
    return lacked


def _lacked_of_predecessors(record: Record) -> dict[str, list[str]]:
    lacked: dict[str, list[str]] = defaultdict(list)
    if not record.slots.swaps:
        return lacked
    rows = record.all_rows
    planned = [case["case_id"] for run in record.runs for case in run.planned_cases]
    was_run = rows["plausible"] | (rows["case_id"].isin(planned) & (rows["status"] != Status.UNSUPPORTED))
    was_tried = (rows["status"] != Status.UNSUPPORTED) | is_beyond_hardware(rows)
    for swap in record.slots.swaps:
        card = record.slots.heir_of(swap)
        if card.pool == swap.card.pool:
            own = rows.loc[was_tried & (rows["device_id"] == card.device_id), "case"]
            held = rows.loc[was_run & (rows["device_id"] == swap.card.device_id), "case"]
            if cases := held[~held.isin(own)].unique().tolist():
                lacked[card.device_id] += cases
    return lacked


def _only_lightly_loaded(record: Record) -> pd.DataFrame:
    """Choose the figures that always had several idle neighbours, or no loaded one, unlike their peers."""
    figures = record.plausible_figures
    figures = figures[figures["group_scope"].isna()]
    light = figures[(figures["idle"] > 1) | ((figures["idle"] > 0) & (figures["node_peers"] == 0))]
    light = light[light["pool_case"].isin(figures.loc[figures["idle"] == 0, "pool_case"])]
    if light.empty:
        return light
    least_idle = light[["stored_id", "case"]].join(record.passed_in["idle"], on=["stored_id", "case"])["idle"]
    return light[least_idle >= light["idle"].clip(upper=2)]


def _no_longer_supported(record: Record) -> Iterator[Finding]:
    """Yield each device whose newest answer in a case is `unsupported`, after an older figure."""
    rows, key = record.rows, ["device_id", "case_id"]
    is_unsupported = is_beyond_hardware(rows)
    if len(record.runs) < 2 or not is_unsupported.any():
        return
    answers = record.by_time(rows[is_unsupported | rows["plausible"]])
    had_figure = answers.groupby(key)["plausible"].transform("any")
    newest = answers[had_figure].drop_duplicates(key, keep="last")
    for row, others in _first_with_others(newest[~newest["plausible"]]):
        yield NoLongerSupported(
            verdict=UNMEASURED, device_id=row["device_id"], case=row["case"], other_cases=others
        )

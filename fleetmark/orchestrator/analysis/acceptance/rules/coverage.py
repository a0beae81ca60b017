"""Finds what was not measured: absent GPUs, and figures that are missing, old or from too easy a test."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from fleetmark.orchestrator.analysis.acceptance.findings import (
    IN_USE,
    MISSING_DEVICE,
    MISSING_RESULT,
    Finding,
    Gravity,
    Problem,
    Verdict,
)
from fleetmark.orchestrator.analysis.acceptance.fleet_results import FleetResults
from fleetmark.orchestrator.analysis.record import group_sizes
from fleetmark.orchestrator.analysis.record.record import Record, is_beyond_hardware
from fleetmark.orchestrator.model import units
from fleetmark.orchestrator.model.formatting import count
from fleetmark.orchestrator.model.measurement import IMPORTED
from fleetmark.orchestrator.model.status import Status

# Under this share, a faulty cell is more likely missed than found.
MIN_COVERED_SHARE = 0.5
MISSING_DEVICE_STEP = (
    "find out whether it was removed on purpose. If not, read the host's kernel log and reseat it."
)


def absent_gpus(fleet: FleetResults) -> Iterator[Finding]:
    """Yield a finding for each empty slot, and one for the GPUs that `--expect-gpus` waited for in vain."""
    for absence in fleet.absences:
        sentence = f"It is missing from the newer run {absence.location}."
        if stand_in := absence.card.replaced_by:
            sentence = f"It had gone when {absence.location} was resumed, and {stand_in} took its place."
        if absence.temporary_id:
            sentence += f" It may be {absence.temporary_id}, whose UUID could not be read in that run."
        yield Finding(
            Verdict.NOT_MEASURED,
            MISSING_DEVICE,
            sentence,
            device_id=absence.card.device_id,
            measured="absent",
            required="present",
            step=None if absence.temporary_id else MISSING_DEVICE_STEP,
        )
    if absent := sum(run.missing_gpus for run in fleet.record.slots.short_runs):
        sentence = f"{absent} of the expected GPUs did not join the cluster."
        yield Finding(Verdict.NOT_MEASURED, MISSING_DEVICE, sentence)


def missing_figures(fleet: FleetResults) -> Iterator[Finding]:
    """Yield each device that lacks a case of half or more of its pool, or of the card that it replaced."""
    record = fleet.record
    of_peers, of_predecessors = _lacked_of_peers(record), _lacked_of_predecessors(record)
    # No re-test can give a device that was measured here the figure of another tool.
    rows = record.all_rows
    is_imported = rows["implementation"] == IMPORTED
    imported_devices = set(rows.loc[is_imported, "device_id"].unique())
    measured_cases = set(rows.loc[~is_imported, "case"].unique())
    # Nor can it give a size that the pool had only while that device was away.
    measured_cases -= set(rows.loc[group_sizes.nodes_of(rows).notna(), "case"].unique())
    for device_id in of_peers.keys() | of_predecessors.keys():
        lacked = dict.fromkeys([*of_peers[device_id], *of_predecessors[device_id]])
        if cases := [one for one in lacked if device_id in imported_devices or one in measured_cases]:
            others = "its peers" if cases[0] in of_peers[device_id] else "the card that it replaced"
            sentence = f"It has no result for {_named(cases)}, which {others} ran."
            yield _unmeasured(MISSING_RESULT, sentence, device_id, cases)


def _lacked_of_peers(record: Record) -> dict[str, list[str]]:
    # A log has whichever groups someone tried, and a test that hung has a row of its own.
    planned, rows = (
        rows[rows["group_id"].isna() | (rows["implementation"] != IMPORTED)]
        for rows in (record.rows, record.expected_rows)
    )
    members = planned[["pool", "device_id"]].drop_duplicates().groupby("pool")["device_id"].agg(set)
    is_unsupported = rows["status"] == Status.UNSUPPORTED
    # A smaller node may have no second device, or too little memory. Its peers are the nodes of its size.
    by_size = rows[is_unsupported & (rows["group_scope"] == "node")].groupby("case")["device_id"].agg(set)
    hosts = planned.drop_duplicates("device_id").set_index("device_id")
    size_of = hosts.groupby(["pool", "host"])["pool"].transform("size").to_dict()
    rows = rows.loc[~is_unsupported, ["pool", "case", "device_id"]]
    lacked = defaultdict(list)
    for (pool, case), ran in rows.groupby(["pool", "case"])["device_id"].nunique().items():
        if len(members[pool]) / 2 <= ran < len(members[pool]):
            with_row = set(rows.loc[(rows["pool"] == pool) & (rows["case"] == case), "device_id"])
            sizes = set(map(size_of.get, with_row))
            for device_id in members[pool] - with_row:
                if device_id not in by_size.get(case, ()) or size_of[device_id] in sizes:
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


def no_longer_supported(fleet: FleetResults) -> Iterator[Finding]:
    """Yield each device whose newest answer in a case is `unsupported`, after an older figure."""
    record, rows, key = fleet.record, fleet.record.rows, ["device_id", "case_id"]
    is_unsupported = is_beyond_hardware(rows)
    if len(record.runs) < 2 or not is_unsupported.any():
        return
    answers = record.by_time(rows[is_unsupported | rows["plausible"]])
    had_figure = answers.groupby(key)["plausible"].transform("any")
    newest = answers[had_figure].drop_duplicates(key, keep="last")
    for row, cases in _by_device(newest[~newest["plausible"]]):
        sentence = f"{row.case} was measured before, and is now unsupported."
        finding = _unmeasured(MISSING_RESULT, sentence, row.device_id, cases)
        yield replace(finding, measured=Status.UNSUPPORTED, required=Status.OK, kind="unsupported")


def stale_figures(fleet: FleetResults) -> Iterator[Finding]:
    """Yield each device whose figure was too old when a run last wanted another, and could not measure it."""
    ages, limit = fleet.record.ages, units.exact_duration(fleet.max_age.total_seconds())
    for row, cases in _by_device(ages[ages["age"] > fleet.max_age].sort_values("measured_at")):
        sentence = (
            f"It last ran {_named(cases)} on {row.measured_at:%Y-%m-%d}, and the run of "
            f"{row.wanted_at:%Y-%m-%d} could not measure it. A figure counts for {limit} (`--max-age`)."
        )
        problem = Problem(Gravity.MISSING_EVIDENCE, "Last measured too long ago")
        finding = _unmeasured(problem, sentence, row.device_id, cases)
        yield replace(finding, measured=f"{row.measured_at:%Y-%m-%d}", required=f"at most {limit} old")


def light_loads(fleet: FleetResults) -> Iterator[Finding]:
    """Yield each device that has run a case only while some of its neighbours were idle."""
    for row, cases in _by_device(_only_lightly_loaded(fleet.record)):
        neighbours = count(int(row.node_peers + row.idle), "neighbour")
        sentence = (
            f"It has run {_named(cases)} only with {int(row.node_peers)} of its {neighbours} loaded. "
            "Some faults show only under a full load."
        )
        problem = Problem(Gravity.MISSING_EVIDENCE, "Measured only under a light load")
        yield _unmeasured(problem, sentence, row.device_id, cases)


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


def contention(fleet: FleetResults) -> Iterator[Finding]:
    """Yield each device's first case that has only a contended figure."""
    figures = fleet.record.plausible_figures
    for row in figures[figures["displaced"]].drop_duplicates("device_id").itertuples():
        sentence = f"{row.case} was measured only while another program used the device."
        yield Finding(Verdict.WARN, IN_USE, sentence, row.device_id, row.case)


def untested_memory(fleet: FleetResults) -> Iterator[Finding]:
    """Yield each memory test that was to take all the memory it could, and got little."""
    figures = fleet.record.plausible_figures
    tests = fleet.record.extend(figures[figures["case"] == "memory_test"], metrics=["covered_share"])
    for row in tests[tests["covered_share"] < MIN_COVERED_SHARE].itertuples():
        problem = Problem(Gravity.MISSING_EVIDENCE, "Memory only partly tested")
        sentence = f"{row.case} could test only {row.covered_share:.0%} of its memory."
        yield Finding(Verdict.WARN, problem, sentence, row.device_id, row.case)


def _by_device(rows: pd.DataFrame) -> Iterator[tuple[Any, tuple[str, ...]]]:
    """Yield each device's first row, with the cases of all its rows."""
    cases = rows.groupby("device_id")["case"].agg(tuple)
    for row in rows.drop_duplicates("device_id").itertuples():
        yield row, cases[row.device_id]


def _named(cases: Sequence[str]) -> str:
    return f"{cases[0]} and {count(len(cases) - 1, 'other case')}" if cases[1:] else cases[0]


def _unmeasured(problem: Problem, sentence: str, device_id: str, cases: Sequence[str]) -> Finding:
    return Finding(Verdict.NOT_MEASURED, problem, sentence, device_id, cases[0], tuple(cases[1:]))

"""Finds the faults that need no comparison: failed cases, health flags and signals, and relapses."""

import itertools
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fleetmark.orchestrator.analysis.acceptance.findings import (
    FAILED_TOGETHER,
    IN_USE,
    MEMORY_FAULT,
    OTHER_FAULT,
    WRONG_RESULT,
    WRONG_TOGETHER,
    Basis,
    Finding,
    Gravity,
    Numbers,
    Problem,
    Verdict,
)
from fleetmark.orchestrator.analysis.acceptance.fleet_results import FleetResults
from fleetmark.orchestrator.analysis.record.record import Record
from fleetmark.orchestrator.model.flags import LASTING, REMEDIES, Effect, Flag, with_effect
from fleetmark.orchestrator.model.formatting import outcome
from fleetmark.orchestrator.model.run import Run
from fleetmark.orchestrator.model.status import NOT_ATTEMPTED, Status

LOST = Problem(Gravity.FAILED_CASE, "Lost during the run")
RELAPSING = Problem(Gravity.HARDWARE, "Keeps needing re-tests")
BY_STATUS: dict[str, Problem] = {
    Status.WRONG_RESULT: WRONG_RESULT,
    Status.LOST: LOST,
    Status.CRASHED: Problem(Gravity.FAILED_CASE, "Crash"),
    Status.TIMEOUT: Problem(Gravity.FAILED_CASE, "Timeout"),
    Status.OOM: Problem(Gravity.FAILED_CASE, "Out of memory"),
    Status.BUSY: IN_USE,
    Status.UNAVAILABLE: Problem(Gravity.MISSING_EVIDENCE, "Unavailable"),
    Status.ABORTED: Problem(Gravity.MISSING_EVIDENCE, "Stopped by a failure on another device"),
    Status.NOT_RUN: Problem(Gravity.MISSING_EVIDENCE, "Not run"),
}
BY_FLAG = {
    Flag.ECC_ERRORS: MEMORY_FAULT,
    Flag.REMAPPED_ROWS: MEMORY_FAULT,
    Flag.CORRECTED_ECC: MEMORY_FAULT,
    Flag.FELL_OFF: Problem(Gravity.HARDWARE, "Stopped responding"),
    Flag.THROTTLED: Problem(Gravity.HEAT, "Throttling"),
    Flag.BRIEF_THROTTLE: Problem(Gravity.HEAT, "Brief throttling"),
    Flag.STRAY_OUTPUT: Problem(Gravity.WRONG_RESULT, "Output varies"),
    Flag.FAILED_TRIES: Problem(Gravity.FAILED_CASE, "Failed some tries"),
    Flag.TOOL_WARNING: Problem(Gravity.FAILED_CASE, "Warning of a diagnostic"),
    Flag.UNCHECKED: Problem(Gravity.MISSING_EVIDENCE, "Output not checked"),
    Flag.LIGHT_BURN: Problem(Gravity.MISSING_EVIDENCE, "Burn-in below full load"),
    Flag.FAILED_REQUESTS: Problem(Gravity.FAILED_CASE, "Failed requests"),
}
FLAG_VERDICTS = {Effect.FAILS: Verdict.FAIL, Effect.WARNS: Verdict.WARN}
HEAT_FLAGS = [Flag.THROTTLED, Flag.BRIEF_THROTTLE]

# One relapse is bad luck or a repair, and two are a repair that took two tries.
MIN_RELAPSES = 3
# Where every device has some, this many times the others' mean is no chance.
MIN_TIMES_USUAL = 5
# A card that is slow in a third of its attempts gets through so many runs of three cases 3% of the time.
CLEAN_RUNS = 3


def failed_cases(fleet: FleetResults) -> Iterator[Finding]:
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
        yield _failed_case(row, row.fails)
    yield from _group_faults(failures[is_fault & failures["is_group_fault"]], fleet.record.rows)


def _failed_case(row: Any, fails: bool) -> Finding:
    return Finding(
        Verdict.FAIL if fails else Verdict.NOT_MEASURED,
        BY_STATUS.get(row.status, Problem(Gravity.FAILED_CASE, "Benchmark error")),
        f"{row.case} {outcome(row.status)}. {row.message}".rstrip(),
        device_id=row.device_id,
        case=row.case,
        basis=Basis.FAULT if fails else None,
        measured=row.status,
        required=Status.OK,
        kind=f"status {row.status}",
    )


def _group_faults(faults: pd.DataFrame, rows: pd.DataFrame) -> Iterator[Finding]:
    """Judge the faults that no one rank can be blamed for. Those of pairs have a rule of their own."""
    for fault in faults.drop_duplicates(["group_id", "case"]).itertuples():
        is_wrong = fault.status == Status.WRONG_RESULT
        failed = replace(
            _failed_case(fault, fails=True),
            problem=WRONG_TOGETHER if is_wrong else FAILED_TOGETHER,
            kind=f"group's status {fault.status}",
        )
        if fault.group_scope == "node":
            sentence = f"On the GPUs of its node together, {failed.sentence}"
            for device_id in rows.loc[rows["group_id"] == fault.group_id, "device_id"].unique():
                yield replace(failed, sentence=sentence, device_id=device_id, cause="the node")
        elif fault.group_scope == "pool" and is_wrong:
            sentence = f"On {fault.host}, {failed.sentence} Any node of the group may be the cause."
            step = "run the suite `network`, whose pairs of hosts can show which one is at fault."
            yield replace(failed, sentence=sentence, device_id=None, pool=fault.pool, step=step)


def failed_pairs(fleet: FleetResults) -> Iterator[Finding]:
    """Yield the nodes that worked before, in a newer run where no pair did and so none can be blamed."""
    failures = fleet.record.unresolved_failures
    settled = set(zip(failures["host"], failures["case"], strict=True))
    for mesh in reversed(fleet.meshes):
        links = mesh.links.values()
        failed = {node: link.fault for link in links for node in link.pair if link.fault}
        for node, fault in failed.items() if not mesh.diagnosis.good else ():
            if (mesh.hosts[node], mesh.case) not in settled:
                sentence = f"{mesh.case} {outcome(fault)}, and no pair of nodes in that run worked."
                finding = Finding(Verdict.NOT_MEASURED, FAILED_TOGETHER, sentence, case=mesh.case)
                yield from (replace(finding, device_id=rank.device_id) for rank in mesh.devices[node])
        measured = (node for link in links if link.seconds or link.fault for node in link.pair)
        settled.update((mesh.hosts[node], mesh.case) for node in measured)


def implausible_values(fleet: FleetResults) -> Iterator[Finding]:
    """Yield each time or speed of 0 or less, of any run."""
    rows = fleet.record.rows
    for row in rows[(rows["status"] == Status.OK) & ~rows["plausible"]].itertuples():
        yield Finding(
            Verdict.FAIL,
            Problem(Gravity.FAILED_CASE, "Impossible value"),
            f"{row.case} gave {row.value:g} {row.unit}, which no working device can.",
            device_id=row.device_id,
            case=row.case,
            basis=Basis.FAULT,
            numbers=Numbers(row.value, None, row.unit),
        )


class _Sighting(NamedTuple):
    """One flag on one stored row."""

    device_id: str
    case: str
    message: str | None
    flag: str


def raised_flags(fleet: FleetResults) -> Iterator[Finding]:
    """Yield each flag that fails or warns, once for each device, unless it has since passed the same test."""
    record, flags = fleet.record, with_effect(*FLAG_VERDICTS)
    in_burn_ins = (
        sighting
        for number, run in enumerate(fleet.runs)
        for sighting in _in_burn_ins(run, flags)
        if sighting.flag in LASTING or not record.has_passed_since(sighting.device_id, sighting.case, number)
    )
    reported = set()
    for device_id, case, message, name in itertools.chain(_in_counted_rows(record), in_burn_ins):
        if (device_id, name) not in reported:
            reported.add((device_id, name))
            yield _raised_flag(device_id, case, message or "", Flag(name))


def _raised_flag(device_id: str, case: str, message: str, flag: Flag) -> Finding:
    remedy = REMEDIES.get(flag) if message else None
    # The node stores the remedy as part of its message.
    message = message.removesuffix(f" Next step: {remedy}")
    sentence = (
        f"In {case}: {message}" if flag.meaning in message else f"In {case}, it {flag.meaning}. {message}"
    )
    return Finding(
        FLAG_VERDICTS[flag.effect],
        BY_FLAG.get(flag, OTHER_FAULT),
        sentence.rstrip(),
        device_id=device_id,
        case=case,
        basis=Basis.FAULT,
        measured=flag.value,
        required="no health fault",
        cause=flag.value,
        remedy=remedy,
        kind=f"flag {flag}",
        may_be_of_site=flag in HEAT_FLAGS,
    )


def _in_counted_rows(record: Record) -> Iterator[_Sighting]:
    raised = record.standing_flags
    rows = record.rows.loc[raised.index, ["device_id", "case", "message"]].fillna("")
    for row, flag in zip(rows.itertuples(), raised, strict=True):
        yield _Sighting(row.device_id, row.case, row.message, flag)


def _in_burn_ins(run: Run, flags: list[Flag]) -> Iterator[_Sighting]:
    """Yield what every attempt at a burn-in showed, even one that was cut short or made again."""
    if run.flagged_windows is None:
        return
    labels = run.burn_ins
    attempts = run.measurements.filter(pc.field("case_id").isin(pa.array(list(labels), pa.string())))
    for table in (attempts, run.flagged_windows):
        for row in table.select(["device_id", "case_id", "warnings", "message"]).to_pylist():
            for flag in row["warnings"] or ():
                if flag in flags:
                    yield _Sighting(row["device_id"], labels[row["case_id"]], row["message"], flag)


def health_signals(fleet: FleetResults) -> Iterator[Finding]:
    """Yield each health signal's fault, unless a measurement of the device has a flag that says the same."""
    if not fleet.health.faults:
        return
    flags = fleet.record.standing_flags
    flagged = set(zip(fleet.record.rows.loc[flags.index, "stored_id"], flags, strict=True))
    for device_id, faults in fleet.health.faults.items():
        yield from (fault.finding() for fault in faults if (device_id, fault.same_as) not in flagged)


def slow_at_times(fleet: FleetResults) -> Iterator[Finding]:
    """Fail each device that was slow twice in one run, and is known to pass by luck."""
    slow_now = set(fleet.judged.loc[fleet.judged["is_certain"], "device_id"])
    for name, case, runs in fleet.record.recent_nights.intermittent():
        if runs < CLEAN_RUNS and name not in slow_now:
            sentence = (
                f"It was slow twice in a row in {case}, and has also been slow and then fast within one run. "
                f"It needs {CLEAN_RUNS} runs with no slow attempt, and has had {runs}."
            )
            problem = Problem(Gravity.HARDWARE, "Slow at times")
            yield Finding(Verdict.FAIL, problem, sentence, name, case, cause="an intermittent fault")


def relapses(fleet: FleetResults) -> Iterator[Finding]:
    """Warn of each device that has passed a re-test far more often than the rest of its pool."""
    counts = fleet.record.recent_nights.passed_retests().to_dict()
    sizes, totals = Counter[str](), Counter[str]()
    for name, device in fleet.devices.items():
        sizes[device.pool] += 1
        totals[device.pool] += counts.get(name, 0)
    for name, device in fleet.devices.items():
        times = counts.get(name, 0)
        usual = (totals[device.pool] - times) / max(sizes[device.pool] - 1, 1)
        if times >= max(MIN_RELAPSES, MIN_TIMES_USUAL * usual):
            yield Finding(
                Verdict.WARN,
                RELAPSING,
                f"It has been slow or has failed {times:,} times in the last month, and passed each re-test.",
                device_id=name,
                cause="an intermittent fault",
                step="run the suite `burn-in` on its host, and replace it if the relapses go on.",
            )

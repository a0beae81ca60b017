"""Judges the flags whose effect, in model/flags.py, is to fail or to warn."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from fleetmark.orchestrator.analysis.acceptance.findings import Finding, FlagRaised, Verdict
from fleetmark.orchestrator.analysis.acceptance.fleet_results import FleetResults
from fleetmark.orchestrator.analysis.record.record import Record
from fleetmark.orchestrator.model.flags import LASTING, Effect, Flag, with_effect
from fleetmark.orchestrator.model.run import Run

VERDICTS = {Effect.FAILS: Verdict.FAIL, Effect.WARNS: Verdict.WARN}


class _Sighting(NamedTuple):
    """One flag on one stored row."""

    device_id: str
    case: str
    message: str | None
    flag: str


def findings(fleet: FleetResults) -> Iterator[Finding]:
    """Yield each such flag once for each device, unless the device has since passed the same test."""
    record, flags = fleet.record, with_effect(*VERDICTS)
    in_burn_ins = (
        sighting
        for number, run in enumerate(fleet.runs)
        for sighting in _in_burn_ins(run, flags)
        if sighting.flag in LASTING or not record.has_passed_since(sighting.device_id, sighting.case, number)
    )
    sightings = itertools.chain(_in_counted_rows(record), in_burn_ins)
    reported = set()
    for device_id, case, message, name in sightings:
        if (device_id, name) not in reported:
            reported.add((device_id, name))
            flag = Flag(name)
            yield FlagRaised(
                verdict=VERDICTS[flag.effect], device_id=device_id, case=case, flag=flag, message=message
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

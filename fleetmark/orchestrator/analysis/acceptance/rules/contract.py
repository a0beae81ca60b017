"""Holds the devices to a criteria file."""

from collections.abc import Iterator
from dataclasses import replace

import pandas as pd

from fleetmark.orchestrator.analysis.acceptance import peers
from fleetmark.orchestrator.analysis.acceptance.findings import (
    MISSING_RESULT,
    UNCHECKED_CRITERION,
    Basis,
    Finding,
    Gravity,
    Numbers,
    Problem,
    Verdict,
)
from fleetmark.orchestrator.analysis.acceptance.fleet_results import FleetDevice, FleetResults
from fleetmark.orchestrator.analysis.acceptance.limits import Limit
from fleetmark.orchestrator.analysis.acceptance.published.bars import Origin
from fleetmark.orchestrator.analysis.acceptance.reference import speed_share
from fleetmark.orchestrator.analysis.acceptance.rules import stragglers, uplinks
from fleetmark.orchestrator.analysis.record.case_filter import matching_cases
from fleetmark.orchestrator.analysis.record.record import Record
from fleetmark.orchestrator.analysis.statistics.thresholds import MIN_PEERS
from fleetmark.orchestrator.inputs.criteria import Bound, Criterion, ShareOf
from fleetmark.orchestrator.model import name_matching, units
from fleetmark.orchestrator.model.device import MIN_POWER_LIMIT_SHARE
from fleetmark.orchestrator.model.errors import suggest
from fleetmark.orchestrator.model.flags import Effect, with_effect
from fleetmark.orchestrator.model.formatting import PROPERTY_NAMES
from fleetmark.orchestrator.model.measurement import IMPORTED
from fleetmark.orchestrator.model.pool_matching import fits_pool

# A bare share, such as `90%`, is of the first of these that a figure has.
DEFAULT_SHARES = (ShareOf.REFERENCE, ShareOf.PUBLISHED, ShareOf.MEDIAN)
LACKS_FIGURE = "no figure for the criteria"  # a `kind` of finding
DOUBTFUL_FLAGS = with_effect(Effect.DISPLACED, Effect.TIMES_THE_HOST)


def broken_terms(fleet: FleetResults) -> Iterator[Finding]:
    """Check each line's count, versions, link, power limit and bounds on the pools that it names."""
    pools = {device.pool for device in fleet.devices.values()}
    missing = {absence.card.device_id for absence in fleet.absences}
    for criterion in fleet.criteria:
        _refuse_pool_named_by_sheet(criterion, pools)
        devices = _named_devices(criterion, fleet)
        present = sum(not device.fault and device.device_id not in missing for device in devices)
        if criterion.count and present < criterion.count:
            yield _too_few_devices(criterion.pool, present, criterion.count)
        elif not devices:
            problem = Problem(Gravity.MISSING_EVIDENCE, "Criterion matches no pool")
            sentence = f"{criterion.record.location} matches no pool. {suggest(criterion.pool, pools)}"
            yield Finding(Verdict.NOT_MEASURED, problem, sentence, pool=criterion.pool, basis=Basis.CRITERIA)
        yield from _versions(criterion, devices)
        yield from _links(criterion, devices, fleet.record)
        if criterion.power_limit:
            yield from _power_limits(criterion.power_limit, devices, fleet)
        if criterion.case and devices:
            yield from _bounds(criterion, criterion.case, fleet, [device.device_id for device in devices])


def bounded_devices(fleet: FleetResults) -> set[str]:
    """Find the devices that have a figure which some line bounds."""
    figures = fleet.record.plausible_figures
    bounded: set[str] = set()
    for criterion in fleet.criteria:
        if criterion.case:
            named = {device.device_id for device in _named_devices(criterion, fleet)}
            measured = figures[figures["case"].isin(matching_cases(figures, criterion.case))]
            for bound in criterion.bounds:
                bounded |= named & set(_held_to(bound, measured, fleet)["device_id"])
    return bounded


def _held_to(bound: Bound, figures: pd.DataFrame, fleet: FleetResults) -> pd.DataFrame:
    """Keep the figures that a bound holds to more than their own pool's median."""
    if not bound.is_share:
        return figures
    held = _with_shares(fleet, bound, figures)
    return pd.concat([held[held["share_of"] != ShareOf.MEDIAN], figures[figures["unit"] == bound.unit_text]])


def _refuse_pool_named_by_sheet(criterion: Criterion, pools: set[str]) -> None:
    """Refuse a line without a pool on a sheet that is named after only some pools, as it may be for those."""
    record = criterion.record
    if record.sheet and criterion.pool == "*" and "pool" not in record.cells:
        named = {pool for pool in pools if fits_pool(record.sheet, pool)}
        if named and named != pools:
            raise record.error(f"say in a column `pool` whether this is for {record.sheet} or for all.")


def _named_devices(criterion: Criterion, fleet: FleetResults) -> list[FleetDevice]:
    """List the devices of the pools that a line names."""
    pools = {
        pool for pool in {device.pool for device in fleet.devices.values()} if fits_pool(criterion.pool, pool)
    }
    return [device for device in fleet.devices.values() if device.pool in pools]


def _too_few_devices(pool: str, present: int, required: int) -> Finding:
    return Finding(
        Verdict.FAIL,
        Problem(Gravity.HARDWARE, "Too few devices"),
        f"Only {present:,} of the {required:,} required devices are present and working.",
        pool=pool,
        basis=Basis.CRITERIA,
        measured=str(present),
        required=str(required),
        numbers=Numbers(present, required, "devices"),
        step="ask the vendor for the missing devices.",
    )


def _mismatch(device: FleetDevice, column: str, actual: str | None, wanted: str) -> Finding:
    """Fail a device for a property that is not the wanted one. One that is not known is not measured."""
    subject = f"Its {PROPERTY_NAMES.get(column, column)}"
    unknown = Finding(
        Verdict.NOT_MEASURED,
        UNCHECKED_CRITERION,
        f"{subject} is not known.",
        device_id=device.device_id,
        basis=Basis.CRITERIA,
        required=wanted,
        kind=f"property {column}",
    )
    if actual is None:
        return unknown
    return replace(
        unknown,
        verdict=Verdict.FAIL,
        problem=Problem(Gravity.SETTING, "Not configured as the criteria require"),
        sentence=f"{subject} is {actual}, not {wanted}.",
        measured=actual,
        step="have it changed to what the criteria require.",
    )


def _versions(criterion: Criterion, devices: list[FleetDevice]) -> Iterator[Finding]:
    for column, wanted in criterion.versions.items():
        # 570 stands for 570.86, and 2.5.1 for 2.5.1+cu124.
        patterns = (wanted, f"{wanted}.*", f"{wanted}+*")
        for device in devices:
            actual = device.versions[column]
            if actual is None or not any(name_matching.matches(pattern, actual) for pattern in patterns):
                yield _mismatch(device, column, actual, wanted)


def _links(criterion: Criterion, devices: list[FleetDevice], record: Record) -> Iterator[Finding]:
    """Yield each PCIe link that is under the wanted one, at its best in the device's newest run that read it.

    An idle link slows down to save power, so one low reading says nothing.
    """
    for column, wanted in criterion.link.items():
        rows = record.extend(record.rows[["device_id", "run_number"]], [column]).dropna()
        is_newest = rows["run_number"] == rows.groupby("device_id")["run_number"].transform("max")
        best = rows[is_newest].groupby("device_id")[column].max().to_dict()
        for device in devices:
            actual = best.get(device.device_id)
            if actual is None or actual < wanted:
                yield _mismatch(device, column, None if actual is None else f"{actual:g}", str(wanted))


def _power_limits(bound: Bound, devices: list[FleetDevice], fleet: FleetResults) -> Iterator[Finding]:
    for device in devices:
        health = fleet.health.devices.get(device.stored_id)
        limit = health.power_limit_w if health else None
        default = health.info.default_power_limit_w if health else None
        wanted = default and default * bound.number / 100 if bound.is_share else bound.number
        if not limit or not wanted or limit < MIN_POWER_LIMIT_SHARE * wanted:
            actual = f"{limit:g} W" if limit and wanted else None
            yield _mismatch(device, "power_limit", actual, f"{wanted:g} W" if wanted else bound.text)


def _bounds(
    criterion: Criterion, pattern: str, fleet: FleetResults, device_ids: list[str]
) -> Iterator[Finding]:
    """Hold the devices to a line's bounds in each case that fits. One without a figure does not pass."""
    record = fleet.record
    cases = matching_cases(record.rows, pattern)
    if not cases:
        hint = suggest(pattern, set(record.rows["workload"]))
        raise criterion.record.error(f"no case matches '{pattern}'. {hint}")
    figures = record.plausible_figures
    figures = figures[figures["case"].isin(cases) & figures["device_id"].isin(device_ids)]
    figures = record.extend(figures, ["flops", "bytes", "item_count", "item_name"], metrics=["busbw"])
    for case, case_figures in figures.groupby("case"):
        # A log's test on some of a host's GPUs is a result of the host.
        is_logged = case_figures["group_id"].notna() & (case_figures["implementation"] == IMPORTED)
        hosts = set(case_figures.loc[is_logged, "host"])
        owed = {name for name in device_ids if fleet.devices[name].host not in hosts}
        yield from _lacking(case, owed - set(case_figures["device_id"]))
    # A rank answers for its own compute time, and only its whole group for the step.
    own = figures.assign(value=fleet.judged["value"])[figures.index.isin(fleet.judged.index)]
    yield from _missed(criterion, fleet, own)
    if len(steps := figures[figures.index.isin(record.rank_times.index)]):
        yield from stragglers.of_groups(fleet, list(_missed(criterion, fleet, steps, are_steps=True)), steps)

    rows = record.expected_rows
    planned_cases = cases & set(rows.loc[rows["device_id"].isin(device_ids), "case"])
    if unmeasured := (planned_cases or cases) - set(figures["case"]):
        yield from _lacking(min(unmeasured), set(device_ids))


def _missed(
    criterion: Criterion, fleet: FleetResults, figures: pd.DataFrame, are_steps: bool = False
) -> Iterator[Finding]:
    for _, case_figures in figures.groupby("case"):
        for bound in criterion.bounds:
            # A case that is measured in percent is held to a bare percentage as to any other figure.
            if not bound.is_share or bound.unit_text == case_figures["unit"].iloc[0]:
                values = _in_unit_of(bound, case_figures, criterion)
                yield from _breaches(bound, bound.unit_text, case_figures, values, fleet.record)
                for row in uplinks.figures_between_racks(fleet, case_figures):
                    values = _in_unit_of(bound, row, criterion)
                    missed = _breaches(bound, bound.unit_text, row, values, fleet.record)
                    yield from (uplinks.of_uplinks(one, row["pool"].iloc[0]) for one in missed)
    for bound in criterion.bounds:
        if bound.is_share:
            yield from _share_breaches(fleet, bound, figures[figures["unit"] != bound.unit_text], are_steps)


def _lacking(case: str, device_ids: set[str]) -> Iterator[Finding]:
    sentence = f"It has no result for {case}, which the criteria cover."
    lacking = Finding(Verdict.NOT_MEASURED, MISSING_RESULT, sentence, other_cases=(case,), kind=LACKS_FIGURE)
    return (replace(lacking, device_id=device_id) for device_id in device_ids)


def _breaches(
    bound: Bound, unit: str, figures: pd.DataFrame, values: pd.Series, record: Record
) -> Iterator[Finding]:
    limit = Limit(basis=Basis.CRITERIA, unit=unit, is_min=bound.is_min, fail_at=bound.number)
    missed = figures[limit.is_missed_by(values)]
    flags = record.flags_by_row(missed, DOUBTFUL_FLAGS)
    for row in missed.itertuples():
        yield limit.finding(row, values[row.Index], [flag.meaning for flag in flags[row.Index]])


def _in_unit_of(bound: Bound, figures: pd.DataFrame, criterion: Criterion) -> pd.Series:
    """Express one case's figures in the unit that a bound is written in."""
    first = figures.iloc[0]
    size, unit = units.base(first["unit"])
    by_unit = {unit: figures["value"] * size}
    item = first["item_name"].lower() if isinstance(first["item_name"], str) else "items"
    work_by_unit = {"flop/s": "flops", "b/s": "bytes", "items/s": "item_count", f"{item}/s": "item_count"}
    for rate_unit, work in work_by_unit.items():
        if unit == "s" and figures[work].notna().all():
            by_unit[rate_unit] = figures[work] / figures["value"]
    # A network's contract states the bus bandwidth.
    is_collective = figures["group_scope"].notna() | figures["implementation"].isin([IMPORTED, "command"])
    if (is_collective & figures["busbw"].notna()).all():
        by_unit["b/s"] = figures["busbw"] * 1e9
    if bound.unit not in by_unit:
        raise criterion.record.error(
            f"{first['case']} can't be held to {bound.text}; it has figures in {', '.join(by_unit)}."
        )
    return by_unit[bound.unit] / bound.unit_size


def _share_breaches(
    fleet: FleetResults, bound: Bound, figures: pd.DataFrame, are_steps: bool
) -> Iterator[Finding]:
    """Yield the figures beyond a share such as `90% of reference`, and the devices that it can't be taken of.

    A `min` is a share of the speed, and a `max` of the value, so that both forbid a long time.
    """
    held = _with_shares(fleet, bound, figures, are_steps)
    for row in (
        figures[~figures["device_id"].isin(held["device_id"])].drop_duplicates("device_id").itertuples()
    ):
        sentence = (
            f"The criteria require {bound.text} in {row.case}, but there is no figure "
            "to take that share of. Give `--reference`, or a bound with a unit."
        )
        yield Finding(Verdict.NOT_MEASURED, UNCHECKED_CRITERION, sentence, row.device_id, row.case)
    for share_of, part in held.groupby("share_of", sort=False):
        percent = 100 * part["speed"].where(part["higher_is_better"] | bound.is_min, 1 / part["speed"])
        yield from _breaches(bound, f"% of {share_of}", part, percent, fleet.record)


def _with_shares(
    fleet: FleetResults, bound: Bound, figures: pd.DataFrame, are_steps: bool = False
) -> pd.DataFrame:
    """Keep the figures that have what the bound is a share of, with `speed` as that share, and `share_of`."""
    parts = []
    for share_of in [bound.share_of] if bound.share_of else DEFAULT_SHARES:
        speed = _speeds(fleet, share_of, are_steps).reindex(figures.index)
        parts.append(figures.assign(speed=speed, share_of=share_of.value)[speed.notna()])
        figures = figures[speed.isna()]
    return pd.concat(parts)


def _speeds(fleet: FleetResults, share_of: ShareOf, are_steps: bool) -> pd.Series:
    """Return each figure's speed as a share of one thing, by its row. A figure without that is absent."""
    if share_of == ShareOf.MEDIAN:
        judged = peers.judge(fleet.record) if are_steps else fleet.judged
        judged = judged[(judged["peers"] >= MIN_PEERS) & (judged["median"] >= 0)]
        return speed_share(judged, judged["median"])
    shares = []
    beside_reference = fleet.steps_beside_reference if are_steps else fleet.beside_reference
    if share_of == ShareOf.REFERENCE and beside_reference is not None:
        shares.append(beside_reference["speed"])
    for standing in fleet.published:
        rate = standing.figures["rate"]
        if share_of == ShareOf.PUBLISHED and standing.bar.origin == Origin.PUBLISHED:
            shares.append(rate / standing.bar.typical)
        elif share_of == ShareOf.DATASHEET and standing.peak:
            shares.append(rate / min(model.peaks[standing.case.task] for model in standing.models))
    return pd.concat(shares) if shares else pd.Series(dtype=float)

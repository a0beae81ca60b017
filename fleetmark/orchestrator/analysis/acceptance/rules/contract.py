"""Holds the devices to a criteria file."""

from collections.abc import Iterator

import pandas as pd

from fleetmark.orchestrator.analysis.acceptance import shares
from fleetmark.orchestrator.analysis.acceptance.findings import (
    BeyondLimit,
    Finding,
    LacksContractFigure,
    Mismatch,
    NoSuchPool,
    TooFewDevices,
    Verdict,
)
from fleetmark.orchestrator.analysis.acceptance.fleet_results import FleetDevice, FleetResults
from fleetmark.orchestrator.analysis.record.case_filter import matching_cases
from fleetmark.orchestrator.analysis.record.record import Record
from fleetmark.orchestrator.inputs.criteria import Bound, Criterion, ShareOf
from fleetmark.orchestrator.model import name_matching, units
from fleetmark.orchestrator.model.device import MIN_POWER_LIMIT_SHARE
from fleetmark.orchestrator.model.errors import suggest
from fleetmark.orchestrator.model.flags import Effect, with_effect
from fleetmark.orchestrator.model.measurement import IMPORTED
from fleetmark.orchestrator.model.pool_matching import fits_pool


def findings(fleet: FleetResults) -> Iterator[Finding]:
    """Check each line's count, versions, link, power limit and bounds on the pools that it names."""
    pools = {device.pool for device in fleet.devices.values()}
    missing = {absence.card.device_id for absence in fleet.absences}
    for criterion in fleet.criteria:
        _refuse_pool_named_by_sheet(criterion, pools)
        devices = _named_devices(criterion, fleet)
        present = sum(not device.fault and device.device_id not in missing for device in devices)
        if criterion.count and present < criterion.count:
            yield TooFewDevices(
                verdict=Verdict.FAIL, pool=criterion.pool, present=present, required=criterion.count
            )
        elif not devices:
            yield NoSuchPool(
                verdict=Verdict.NOT_MEASURED,
                pool=criterion.pool,
                line=criterion.record.location,
                known_pools=tuple(pools),
            )
        yield from _versions(criterion, devices)
        yield from _links(criterion, devices, fleet.record)
        if criterion.power_limit:
            yield from _power_limits(criterion.power_limit, devices, fleet)
        if criterion.case and devices:
            yield from _bounds(criterion, criterion.case, fleet, [device.device_id for device in devices])


def _refuse_pool_named_by_sheet(criterion: Criterion, pools: set[str]) -> None:
    """Refuse a line without a pool on a sheet that is named after only some pools, as it may be for those."""
    record = criterion.record
    if record.sheet and criterion.pool == "*" and "pool" not in record.cells:
        named = {pool for pool in pools if fits_pool(record.sheet, pool)}
        if named and named != pools:
            raise record.error(f"say in a column `pool` whether this is for {record.sheet} or for all.")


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
    held = shares.speeds(fleet, bound, figures)
    return pd.concat([held[held["share_of"] != ShareOf.MEDIAN], figures[figures["unit"] == bound.unit_text]])


def _named_devices(criterion: Criterion, fleet: FleetResults) -> list[FleetDevice]:
    """List the devices of the pools that a line names."""
    pools = {
        pool for pool in {device.pool for device in fleet.devices.values()} if fits_pool(criterion.pool, pool)
    }
    return [device for device in fleet.devices.values() if device.pool in pools]


def _versions(criterion: Criterion, devices: list[FleetDevice]) -> Iterator[Finding]:
    """Yield each version that is not the wanted one. One that is not known is not measured."""
    for column, wanted in criterion.versions.items():
        # 570 stands for 570.86, and 2.5.1 for 2.5.1+cu124.
        patterns = (wanted, f"{wanted}.*", f"{wanted}+*")
        for device in devices:
            actual = device.versions[column]
            if actual is None or not any(name_matching.matches(pattern, actual) for pattern in patterns):
                verdict = Verdict.NOT_MEASURED if actual is None else Verdict.FAIL
                yield Mismatch(
                    verdict=verdict, device_id=device.device_id, name=column, actual=actual, wanted=wanted
                )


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
                yield Mismatch(
                    verdict=Verdict.NOT_MEASURED if actual is None else Verdict.FAIL,
                    device_id=device.device_id,
                    name=column,
                    actual=None if actual is None else f"{actual:g}",
                    wanted=str(wanted),
                )


def _power_limits(bound: Bound, devices: list[FleetDevice], fleet: FleetResults) -> Iterator[Finding]:
    for device in devices:
        health = fleet.health.devices.get(device.stored_id)
        limit = health.power_limit_w if health else None
        default = health.info.default_power_limit_w if health else None
        wanted = default and default * bound.number / 100 if bound.is_share else bound.number
        if not limit or not wanted or limit < MIN_POWER_LIMIT_SHARE * wanted:
            is_known = bool(limit and wanted)
            yield Mismatch(
                verdict=Verdict.FAIL if is_known else Verdict.NOT_MEASURED,
                device_id=device.device_id,
                name="power_limit",
                actual=f"{limit:g} W" if is_known else None,
                wanted=f"{wanted:g} W" if wanted else bound.text,
            )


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
        yield from _lacking(case, set(device_ids) - set(case_figures["device_id"]))
        for bound in criterion.bounds:
            # A case that is measured in percent is held to a bare percentage as to any other figure.
            if not bound.is_share or bound.unit_text == case_figures["unit"].iloc[0]:
                yield from _breaches(criterion, bound, case_figures, record)
    for bound in criterion.bounds:
        if bound.is_share:
            yield from shares.breaches(fleet, bound, figures[figures["unit"] != bound.unit_text])

    rows = record.expected_rows
    planned_cases = cases & set(rows.loc[rows["device_id"].isin(device_ids), "case"])
    if unmeasured := (planned_cases or cases) - set(figures["case"]):
        yield from _lacking(min(unmeasured), set(device_ids))


def _lacking(case: str, device_ids: set[str]) -> Iterator[Finding]:
    for device_id in device_ids:
        yield LacksContractFigure(verdict=Verdict.NOT_MEASURED, device_id=device_id, missing_case=case)


def _breaches(criterion: Criterion, bound: Bound, figures: pd.DataFrame, record: Record) -> Iterator[Finding]:
    """Yield the figures of one case that are beyond a bound."""
    by_unit = _values_by_unit(figures)
    if bound.unit not in by_unit:
        case = figures["case"].iloc[0]
        raise criterion.record.error(
            f"{case} can't be held to {bound.text}; it has figures in {', '.join(by_unit)}."
        )
    values = by_unit[bound.unit]
    beyond = figures[values < bound.value if bound.is_min else values > bound.value]
    # With such a flag, a figure neither meets the contract nor shows that the device can't.
    doubts = record.flags_by_row(beyond, with_effect(Effect.DISPLACED, Effect.TIMES_THE_HOST))
    for row in beyond.itertuples():
        yield BeyondLimit(
            verdict=Verdict.NOT_MEASURED if doubts[row.Index] else Verdict.FAIL,
            device_id=row.device_id,
            case=row.case,
            value=values[row.Index] / bound.unit_size,
            limit=bound.number,
            unit=bound.unit_text,
            is_min=bound.is_min,
            is_contract=True,
            doubts=tuple(doubts[row.Index]),
        )


def _values_by_unit(figures: pd.DataFrame) -> dict[str, pd.Series]:
    """Express one case's figures in each base unit that a bound may have."""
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
    return by_unit

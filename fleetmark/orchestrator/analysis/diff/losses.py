"""Finds what the old run measured and the new one did not: pools, cases and devices."""

from collections import Counter
from typing import Any

import pandas as pd

from fleetmark.orchestrator.analysis.diff.case_change import (
    CaseLoss,
    CaseMissing,
    NoLongerMeasured,
    PoolMissing,
    UnmeasuredDevice,
)
from fleetmark.orchestrator.analysis.record.slots import Slots


class Losses:
    """Looks up what became of the old run's figures.

    A case is looked up by its label, so one that now has another version or implementation is not lost.
    """

    def __init__(self, slots: Slots, old_rows: pd.DataFrame, new_rows: pd.DataFrame) -> None:
        self._excused = _excused(slots)
        self._new_ids = {card.device_id for card in slots.rosters[1].cards}
        self._new_pools = set(new_rows["pool"])
        self._new_rows = new_rows[["device_id", "id_in_pool", "host", "status", "plausible"]]
        self._positions = new_rows.groupby(["pool", "case"]).indices
        without_figure = old_rows[~old_rows["plausible"]]
        self._old_gaps = {(row.case, row.device_id): _unmeasured(row) for row in without_figure.itertuples()}

    def of_case(self, old_figures: pd.DataFrame) -> CaseLoss | None:
        """Say how the new run lacks all of a pool's figures for a case, if it does."""
        pool, rows = old_figures["pool"].iloc[0], self._counterparts(old_figures)
        if len(rows):
            return None if rows["plausible"].any() else NoLongerMeasured(rows["status"].iloc[0])
        if pool in self._new_pools:
            return CaseMissing(pool)
        return None if self._excused.issuperset(old_figures["device_id"]) else PoolMissing(pool)

    def of_devices(self, old_figures: pd.DataFrame) -> list[UnmeasuredDevice]:
        """List the devices that newly fail a case, lack a figure for it, or are gone."""
        case, rows = old_figures["case"].iloc[0], self._counterparts(old_figures)
        measured = set(rows["device_id"][rows["plausible"]].tolist())
        unmeasured: dict[str, UnmeasuredDevice] = {}
        if not rows["plausible"].all():
            for row in rows[~rows["plausible"]].itertuples():
                device, before = _unmeasured(row), self._old_gaps.get((case, row.device_id))
                # A device of several groups may have both a failure and a figure.
                if device.has_failed:
                    is_new = before is None or not before.has_failed
                else:
                    is_new = before is None and row.device_id not in measured
                if is_new:
                    unmeasured.setdefault(row.device_id, device)
        has_row = old_figures["device_id"].isin(rows["device_id"])
        if not has_row.all():
            for row in old_figures[~has_row].itertuples():
                if row.device_id not in self._excused:
                    is_gone = row.device_id not in self._new_ids
                    unmeasured[row.device_id] = UnmeasuredDevice(
                        row.id_in_pool, host_of(row.host), None, is_gone
                    )
        return list(unmeasured.values())

    def _counterparts(self, old_figures: pd.DataFrame) -> pd.DataFrame:
        key = old_figures["pool"].iloc[0], old_figures["case"].iloc[0]
        return self._new_rows.iloc[self._positions.get(key, [])]


def host_of(cell: object) -> str | None:
    """Return a row's host, which pandas gives as NaN if there is none."""
    return cell if isinstance(cell, str) else None


def _unmeasured(row: Any) -> UnmeasuredDevice:
    return UnmeasuredDevice(row.id_in_pool, host_of(row.host), row.status)


def _excused(slots: Slots) -> set[str]:
    """Return the devices whose absence is no loss: those that are not missing, or whose pool was replaced."""
    old, new = slots.rosters
    missing = [absence.card for absence in slots.missing.values()]
    gone = [card for card in old.cards if not new.has(card) and not card.replaced_by]
    gone_by_pool = Counter(card.pool for card in gone)
    # A cloud gives other devices each time. That loses nothing if there are as many.
    new_sizes = Counter(card.pool for card in new.cards if not card.is_temporary and not card.replaced_by)
    lost = {
        card.device_id
        for card in missing
        if not 2 * gone_by_pool[card.pool] >= old.pool_sizes[card.pool] <= new_sizes[card.pool]
    }
    with_stand_in = {card.device_id for card in (*old.cards, *new.cards) if card.replaced_by}
    return with_stand_in | ({card.device_id for card in gone} - lost)

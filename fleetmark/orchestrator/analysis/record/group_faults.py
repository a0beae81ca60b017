"""Decides which failures of groups leave the fleet with a replaced card."""

from dataclasses import replace

from fleetmark.orchestrator.analysis.record import counting, numbering
from fleetmark.orchestrator.analysis.record.numbering import Mask
from fleetmark.orchestrator.analysis.record.reducer import Kept
from fleetmark.orchestrator.model.flags import Flag
from fleetmark.orchestrator.model.status import GOOD_STATUSES, Status


def without_faults_of(has_left: Mask, kept: Kept) -> Kept:
    """Drop the failures of the groups that a replaced card was in. `has_left` is by the card's number.

    A failure stays if another member's own result was wrong, or another member failed in more groups.
    """
    table = kept.run.measurements
    is_failed = table["group_id"].is_valid().to_numpy() & ~numbering.is_in(table["status"], GOOD_STATUSES)
    if not is_failed.any():
        return kept
    flags = counting.flags_of(table)
    ranks = table.select(["device_id", "group_id", "case_id", "status"]).to_pandas()
    ranks["attempt"] = numbering.row_numbers(table.select(["group_id", "case_id", "attempt"]))
    is_blamed = ranks["status"] == Status.WRONG_RESULT
    is_blamed &= ~ranks.index.isin(flags.index[flags == Flag.GROUP_FAULT])

    failed = ranks[ranks["attempt"].isin(ranks.loc[is_failed, "attempt"])]
    groups = failed.groupby(["device_id", "case_id"])["group_id"].transform("nunique")
    suspicion = groups.mask(is_blamed, len(ranks))  # a rank's own wrong result outweighs any count of groups
    is_suspect = suspicion == suspicion.groupby(failed["attempt"]).transform("max")
    excused = failed.loc[is_suspect & has_left[kept.cards[failed.index]], "attempt"]
    stays = ~ranks["attempt"].isin(excused).to_numpy()
    run = replace(kept.run, measurements=table.filter(stays))
    return Kept(run, kept.cards[stays], kept.series[stays], kept.counts[stays])

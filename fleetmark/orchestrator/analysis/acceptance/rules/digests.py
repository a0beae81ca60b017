"""Judges the devices that gave other bits than their peers for the same deterministic work."""

from collections.abc import Iterator

import pandas as pd

from fleetmark.orchestrator.analysis.acceptance.findings import (
    OUTPUTS_DIFFER,
    WRONG_RESULT,
    Basis,
    Finding,
    Verdict,
)
from fleetmark.orchestrator.analysis.acceptance.fleet_results import FleetResults
from fleetmark.orchestrator.model.formatting import count

# Outputs must be equal where all these are, and the software stack.
WORK_COLUMNS = ["case_id", "params", "implementation", "implementation_version"]
DEVICE_COLUMNS = ["name", "driver_version", "cuda_driver_version"]


def odd_outputs(fleet: FleetResults) -> Iterator[Finding]:
    """Compare the digests of every attempt, as a fault that comes and goes is still a fault."""
    reduced = fleet.record.reduced
    if reduced.outputs.empty:
        return
    facts = [
        (card.stored_id, card.name, *map(card.versions.get, DEVICE_COLUMNS[1:])) for card in reduced.cards
    ]
    outputs = reduced.outputs.join(pd.DataFrame(facts, columns=["device_id", *DEVICE_COLUMNS]), on="card")
    outputs = outputs.join(reduced.series[["case", *WORK_COLUMNS]], on="series")
    conditions = [*WORK_COLUMNS, "software_stack", *DEVICE_COLUMNS]
    outputs = outputs.drop_duplicates([*conditions, "device_id", "digest"])
    for _, comparable in outputs.groupby(conditions, dropna=False):
        if comparable["digest"].nunique() > 1:
            yield from _disagreement(comparable)


def _disagreement(outputs: pd.DataFrame) -> Iterator[Finding]:
    """Judge outputs that should be equal and are not, by majority."""
    case = outputs["case"].iloc[0]
    votes = outputs["digest"].value_counts()
    usual, majority = votes.index[0], int(votes.iloc[0])
    if majority <= outputs["device_id"].nunique() / 2 or majority == votes.iloc[1]:
        sentence = (
            f"The outputs of {case} differ between devices, and no majority shows which is right. "
            "Check that the workload is deterministic."
        )
        for device_id in outputs["device_id"].unique():
            yield Finding(Verdict.WARN, OUTPUTS_DIFFER, sentence, device_id, case)
        return
    for row in outputs[outputs["digest"] != usual].itertuples():
        sentence = (
            f"Its output of {case} differs from that of "
            f"{majority:,} devices with the same model and software."
        )
        # A fault does not strike two devices in the same bits.
        if twins := int(votes[row.digest]) - 1:
            sentence += (
                f" {count(twins, 'other device')} gave the same output as this one, "
                "so look for a difference in their set-up."
            )
        yield Finding(
            Verdict.WARN if twins else Verdict.FAIL,
            OUTPUTS_DIFFER if twins else WRONG_RESULT,
            sentence,
            device_id=row.device_id,
            case=case,
            basis=Basis.PEERS,
            measured=row.digest,
            required=usual,
            cause=None if twins else "silent data corruption",
            kind="odd digest",
        )

"""The conditions of a figure: how many of its neighbours were loaded, and the software."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fleetmark.orchestrator.analysis.record import numbering
from fleetmark.orchestrator.analysis.record.numbering import Indexes
from fleetmark.orchestrator.analysis.record.slots import Card

SOFTWARE = ["driver_version", "torch_version", "spconv_version"]
FULL_LOAD = np.iinfo(np.int16).max
# A device repeats its own figure to within this, so a smaller gap shows no effect of the load.
REPEAT_GAP = 0.02


def loads_of(measurements: pa.Table) -> Indexes:
    """Count each row's loaded neighbours. It is FULL_LOAD if that is not known, or the case sets it."""
    is_fixed = numbering.is_in(measurements["node_load"], ["alone"]) | numbering.is_in(
        measurements["group_scope"], ["gpu_pairs", "pairs", "pool"]
    )
    peers = pc.fill_null(measurements["node_peers"], int(FULL_LOAD)).to_numpy()
    return np.where(is_fixed, FULL_LOAD, peers).astype(np.int16)


def software_of(cards: Sequence[Card], card_numbers: Indexes, workloads: pa.ChunkedArray) -> Indexes:
    """Give each row a number for the versions that its case ran on. A row of no card has the number -1."""
    stacks = numbering.Numbering[object]()
    versions = [tuple(map(card.versions.get, SOFTWARE)) for card in cards]
    with_spconv = np.append(stacks.of(versions), -1)
    without = np.append(stacks.of(stack[:-1] for stack in versions), -1)
    uses_spconv = numbering.is_in(workloads, ["spconv_net"])
    return np.where(uses_spconv, with_spconv[card_numbers], without[card_numbers])


def slowness(figures: pd.DataFrame) -> pd.Series:
    """Return the values, signed so that more is worse."""
    return figures["value"].mask(figures["higher_is_better"], -figures["value"])


def is_flattered(figures: pd.DataFrame, is_lighter: pd.Series, groups: pd.Series) -> pd.Series:
    """Mark the figures under a lighter load that are better than their group's median under a full one.

    Load only ever slows a device. So these say nothing of their pool, while the other light figures do.
    """
    if not is_lighter.any():
        return is_lighter
    values = slowness(figures)
    usual = values.mask(is_lighter | figures["displaced"]).groupby(groups).transform("median")
    return is_lighter & (values < usual - REPEAT_GAP * usual.abs())

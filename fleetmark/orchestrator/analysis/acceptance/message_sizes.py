"""Reads the message sizes of a collective as one test, which only its largest sizes can fail.

A bad link slows every message that fills it. A hiccup of the host slows whichever size it falls on.
"""

import re

import pandas as pd

from fleetmark.orchestrator.analysis.statistics.thresholds import MIN_RELIABLE, NEAR_SIZE_RATIO
from fleetmark.orchestrator.model import identity

SPANS_GPUS = re.compile(r"\bgpus[=:]\d")


def one_per_test(slow: pd.DataFrame, judged: pd.DataFrame) -> pd.DataFrame:
    """Keep one of a device's slow sizes of each collective, and the other slow figures.

    A gap that the largest sizes do not share is marked `is_of_some_sizes`, and no longer `fails`.
    `slow` has the gravest first, and is part of `judged`, the figures that could have been found slow.
    """
    sizes = _sizes(judged[judged["device_id"].isin(slow["device_id"]) & ~judged["displaced"]])
    is_slow = pd.Series(sizes.index.isin(slow.index), sizes.index)
    # A size that few others ran can't speak for the device.
    peers = judged["peers"][sizes.index].clip(upper=MIN_RELIABLE) if "peers" in judged else 0 * sizes["test"]
    telling = sizes["bytes"].where(peers == peers.groupby(sizes["test"]).transform("max"))
    by_test = telling.groupby(sizes["test"])
    is_near_largest = NEAR_SIZE_RATIO * telling >= by_test.transform("max")
    decides = is_near_largest & (by_test.rank(method="first", ascending=False) <= 2)
    is_shared = (is_slow | ~decides).groupby(sizes["test"]).transform("all")

    candidates = sizes[is_slow & (decides | ~is_shared)]
    chosen = candidates.reindex(slow.index.intersection(candidates.index, sort=False)).drop_duplicates("test")
    kept = slow[~slow.index.isin(sizes.index) | slow.index.isin(chosen.index)]
    is_of_some_sizes = kept.index.isin(sizes.index[~is_shared])
    kept = kept.assign(is_of_some_sizes=is_of_some_sizes, fails=kept["fails"] & ~is_of_some_sizes)
    return kept.sort_values("fails", ascending=False, kind="stable")


def _sizes(figures: pd.DataFrame) -> pd.DataFrame:
    """Return the `bytes` of each figure of a collective, and a number for its device's `test`.

    They are read from the label, as a command's results and older imports have them nowhere else.
    """
    of_groups = set(figures.loc[figures["group_scope"].notna(), "case"].unique())
    tests, sizes = {}, {}
    for label in figures["case"].unique():
        if (size := identity.MESSAGE_SIZE.search(label)) and (label in of_groups or SPANS_GPUS.search(label)):
            tests[label] = identity.without_message_size(label)
            sizes[label] = float(size[2]) * (1024 if size[1] == "kib" else 1)
    sized = figures[figures["case"].isin(sizes)]
    key = [sized["case"].map(tests), sized["device_id"], sized["variant"], sized["implementation"]]
    return pd.DataFrame(
        {"test": sized.groupby(key).ngroup(), "bytes": sized["case"].map(sizes).astype(float)}
    )

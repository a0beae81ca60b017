"""Decides which measurements are of the same thing."""

import json

import pandas as pd

# `variant` tells apart what shares a case_id only because a workload's default was changed.
ALIKE = ["case_id", "variant", "implementation", "node_load"]


def mark_alike(frame: pd.DataFrame) -> pd.DataFrame:
    """Fill the ALIKE columns, so that rows may be pooled exactly when they agree on them."""
    frame = frame.assign(variant=_variants(frame), node_load=frame["node_load"].fillna(""))
    # A case that failed early has no implementation; it belongs with its pool's, or else with the case's.
    implementation = frame["implementation"]
    for keys in (["pool", "case_id"], ["case_id"]):
        known = implementation.groupby([frame[key] for key in keys], dropna=False).transform("first")
        implementation = implementation.where(implementation.notna(), known)
    return frame.assign(implementation=implementation.fillna(""))


def _variants(frame: pd.DataFrame) -> pd.Series:
    variants = pd.Series("", index=frame.index, dtype=object)
    distinct = frame[["case_id", "params"]].dropna().drop_duplicates()
    for case_id, texts in distinct[distinct.duplicated("case_id", keep=False)].groupby("case_id")["params"]:
        parsed = {text: json.loads(text) for text in texts}
        # A parameter that only some have was added later, and is at its default.
        names = sorted({name for params in parsed.values() for name in params})
        differing = [n for n in names if len({repr(p[n]) for p in parsed.values() if n in p}) > 1]
        shown = {text: ",".join(f"{n}={p.get(n)}" for n in differing) for text, p in parsed.items()}
        rows = frame["case_id"] == case_id
        variants[rows] = frame.loc[rows, "params"].map(shown)
    return variants

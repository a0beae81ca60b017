"""Applies the `--case` option."""

from collections.abc import Sequence

import pandas as pd

from fleetmark.orchestrator.model import name_matching
from fleetmark.orchestrator.model.errors import InputError, suggest


def matching_cases(frame: pd.DataFrame, pattern: str) -> set[str]:
    """Return the labels of the cases that a glob or a workload's name stands for."""
    known = frame[["case", "workload"]].drop_duplicates().to_numpy()
    return {case for case, workload in known if name_matching.fits_case(pattern, case, workload)}


def select(frame: pd.DataFrame, patterns: Sequence[str]) -> pd.DataFrame:
    """Keep the rows whose case fits a pattern, or all if there is none. Each pattern must fit some case."""
    if not patterns:
        return frame
    wanted = set()
    for pattern in patterns:
        cases = matching_cases(frame, pattern)
        if not cases:
            raise InputError(f"No case matches '{pattern}'. {suggest(pattern, set(frame['workload']))}")
        wanted |= cases
    return frame[frame["case"].isin(wanted)]

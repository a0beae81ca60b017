"""Which attempt counts."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

# The device never got to show what it can do.
NOT_ATTEMPTED = ("busy", "unavailable", "lost", "aborted", "not_run")
MEASUREMENT = ["run_id", "device_id", "case_id", "group_id"]


def counted(measurements: pa.Table, columns: Sequence[str]) -> pd.DataFrame:
    """The last clean attempt of each measurement, or else its last. The index is the row's number."""
    frame = measurements.select(list({*MEASUREMENT, "attempt", "status", *columns})).to_pandas()
    raised = flags(measurements)
    frame["contended"] = frame.index.isin(raised.index[raised == "contended"])
    frame["clean"] = ~frame["contended"] & ~frame["status"].isin(NOT_ATTEMPTED)
    ordered = frame.sort_values(["clean", "attempt"], kind="stable")
    return ordered.drop_duplicates(MEASUREMENT, keep="last").sort_index()


def flags(measurements: pa.Table) -> pd.Series:
    """Every flag, indexed by the number of its row."""
    warnings = measurements["warnings"].combine_chunks()
    rows = np.asarray(pc.list_parent_indices(warnings))
    return pd.Series(pc.list_flatten(warnings).to_pylist(), index=rows, dtype=object)

"""Relates the cases that differ only in their number of nodes, which changes as hosts come and go."""

import pandas as pd

from fleetmark.orchestrator.analysis.record.counting import shares
from fleetmark.orchestrator.model.status import Status
from fleetmark.workloads.api import NODES

IN_LABEL = rf"(?<=[\[,])group={NODES.pattern}(?=[,\]])"


def nodes_of(rows: pd.DataFrame) -> pd.Series:
    """Return N for each row whose group is `N_nodes`, and NaN for the others."""
    labels = rows.loc[rows["group_scope"] == "pool", "case"]
    return labels.astype(object).str.extract(IN_LABEL, expand=False).astype(float).reindex(rows.index)


def is_passed_at_like_size(results: pd.DataFrame, passes: pd.DataFrame) -> pd.Series:
    """Mark each result on N nodes whose device passed on over half as many in a newer run.

    A pool that has lost or gained a host never runs its old largest size again.
    """

    def sized(rows: pd.DataFrame) -> pd.DataFrame:
        rows = rows.assign(nodes=nodes_of(rows)).dropna(subset="nodes")
        work = rows["case"].astype(object).str.replace(IN_LABEL, "", regex=True)
        return rows[["device_id", "run_number", "nodes"]].assign(work=work)

    both = sized(results).reset_index(names="row").merge(sized(passes), on=["device_id", "work"])
    is_passed = (both["run_number_y"] > both["run_number_x"]) & (2 * both["nodes_y"] > both["nodes_x"])
    is_passed &= both["nodes_y"] != both["nodes_x"]
    return pd.Series(results.index.isin(both.loc[is_passed, "row"]), results.index)


def lacked_only_partners(rows: pd.DataFrame, answers: pd.DataFrame) -> pd.Series:
    """Mark the devices that found too few free hosts for a size, and did the same work in a smaller group.

    One busy host would otherwise leave its whole pool without a verdict.
    """
    is_alone = (rows["status"] == Status.ABORTED) & rows["group_id"].isna() & (rows["group_scope"] == "pool")
    if not is_alone.any():
        return is_alone
    return is_alone & shares(rows, answers, ["device_id", "work", "run_number"])

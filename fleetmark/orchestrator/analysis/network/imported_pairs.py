"""Turns the imported tests of two hosts into tests of two nodes, as the diagnosis of pairs needs them.

A batch system may give each test other GPUs of a host, and each test may have a file of its own.
"""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fleetmark.orchestrator.model import identity
from fleetmark.orchestrator.model.run import Run
from fleetmark.orchestrator.model.status import GOOD_STATUSES, Status

NIGHT = ["run", "attempt"]
LINK = ["pool", "case_id", "first", "second"]


def rows_of(runs: Sequence[Run], columns: Sequence[str]) -> pa.Table | None:
    """Return these columns of the imported pairs, with `run` as each one's place among the runs."""
    tables = [
        run.measurements.select(columns)
        .append_column("run", pa.repeat(number, run.measurements.num_rows))
        .filter(pc.field("group_scope") == "pairs")
        for number, run in enumerate(runs)
        if run.is_imported
    ]
    return pa.concat_tables(tables) if any(tables) else None


def rounds(ranks: pa.Table) -> Iterator[pa.Table]:
    """Yield each round of tests that still counts, the oldest first, as if each host were one device.

    Imports and their nights join one round until they repeat a pair, so a re-test is judged as a later run.
    """
    is_first_of_host = pc.multiply(pc.field("group_rank"), 2) == pc.field("group_size")
    table = ranks.filter((pc.field("group_rank") == 0) | is_first_of_host)
    rows = table.select(
        [*NIGHT, "pool", "case_id", "case", "group_id", "host", "status", "value"]
    ).to_pandas()
    hosts = rows.groupby([*NIGHT, "pool", "case_id", "group_id"])["host"]
    rows = rows.assign(first=hosts.transform("first"), second=hosts.transform("last"))
    rows["link"] = rows.groupby(LINK).ngroup()

    # Of one night's tests of two hosts on different GPUs, the worst counts. Each may have had another port.
    is_wrong = rows["status"] == Status.WRONG_RESULT
    rows = rows.assign(is_wrong=is_wrong, has_failed=~rows["status"].isin(GOOD_STATUSES))
    worst_first = rows.sort_values(["is_wrong", "has_failed", "value", "group_id"], ascending=False)
    rows = worst_first.drop_duplicates([*NIGHT, "link", "host"]).sort_index()

    rows["round"] = _round_numbers(rows)
    stands = rows["is_wrong"] | (rows["round"] == rows.groupby("link")["round"].transform("max"))
    tests = {label: identity.without_message_size(label) for label in rows["case"].unique()}
    for _, own in rows[stands.groupby(rows["round"]).transform("any")].groupby("round"):
        changed = {
            "run_id": pa.repeat("", len(own)),
            "device_id": pa.array(own["host"]),
            "workload": pa.array(own["case"].map(tests)),  # only the sizes of one test speak for each other
            "group_id": pa.array(own["link"].astype(str)),
            "group_size": pa.repeat(2, len(own)),
        }
        taken = table.take(own.index.to_numpy())
        yield pa.table({name: taken[name] for name in taken.column_names} | changed)


def _round_numbers(rows: pd.DataFrame) -> np.ndarray:
    numbers, links = np.zeros(len(rows), int), rows["link"].to_numpy()
    number, seen = 0, set[int]()
    for _, places in sorted(rows.groupby(NIGHT).indices.items()):
        if not seen.isdisjoint(links[places]):
            number, seen = number + 1, set()
        seen.update(links[places])
        numbers[places] = number
    return numbers

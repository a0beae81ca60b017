"""The public functions that read, compare and judge runs.

Each takes its runs one by one or in a list, and returns the rows of its command's `--format json`.
The DataFrame's `attrs` have the command's `exit_code` and `notes`.
"""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Literal

from fleetmark.orchestrator.api.arguments import (
    Assignments,
    Location,
    Runs,
    Texts,
    as_assignments,
    as_locations,
    as_path,
    as_text,
    as_tuple,
)
from fleetmark.orchestrator.model.errors import InputError

if TYPE_CHECKING:
    import pandas as pd


def load(*runs: Runs) -> pd.DataFrame:
    """Read every row of the runs' measurements.parquet, retries included. They may be unfinished.

    A damaged part, and rows or columns that an edit removed, give a `UserWarning`.
    """
    from fleetmark.orchestrator.store.reader import read_runs

    return read_runs(as_locations(*runs))[1].to_pandas(maps_as_pydicts="lossy")


def compare(
    *runs: Runs, baseline: str | None = None, case: Texts = (), published: bool = False
) -> pd.DataFrame:
    """Set the pools side by side, as `fleetmark compare` does. There is a row per pool and case."""
    from fleetmark.orchestrator.api.frames import with_outcome
    from fleetmark.orchestrator.report.data_rows import comparison_table
    from fleetmark.orchestrator.session.commands import comparing

    compared, notes, has_findings = comparing.compare(
        as_locations(*runs), baseline, as_tuple(case), published
    )
    return with_outcome(comparison_table(compared).to_pandas(), has_findings, notes)


def check(
    *runs: Runs,
    criteria: Location | None = None,
    reference: Runs | None = None,
    pool: Texts = (),
    rejects: bool = False,
    fail_on: Literal["fail", "warn"] = "fail",
    evidence: Location | None = None,
    max_age: str | None = None,
) -> pd.DataFrame:
    """Give each device a verdict, as `fleetmark check` does. A failing link or pool has a row too.

    `evidence` is a .zip file to write for the vendor, and such a file may be given as a run.
    `attrs["hosts"]` and `attrs["passing_hosts"]` have what the options of those names print.
    """
    from fleetmark.orchestrator.api.frames import frame, with_outcome
    from fleetmark.orchestrator.report import data_rows
    from fleetmark.orchestrator.report.exporters.host_list import failing_hosts, passing_hosts
    from fleetmark.orchestrator.report.wording import verdict_text
    from fleetmark.orchestrator.session.commands import checking

    checked = checking.check(
        as_locations(*runs),
        criteria=as_path(criteria),
        reference=[] if reference is None else as_locations(reference),
        pools=as_tuple(pool),
        fail_on=fail_on,
        evidence=as_path(evidence),
        max_age=as_text(max_age),
    )
    assessment = checked.assessment
    hosts, host_notes = failing_hosts(assessment, checked.fails_on_warning)
    notes = [verdict_text.tally(assessment), *verdict_text.notes(assessment), *checked.caveats, *host_notes]
    rows = frame(data_rows.verdict_rows(assessment, rejects), data_rows.VERDICT_COLUMNS)
    passing = passing_hosts(assessment, checked.fails_on_warning)[0]
    return with_outcome(rows, checked.has_failed, notes, hosts=hosts, passing_hosts=passing)


def diff(*runs: Runs, case: Texts = ()) -> pd.DataFrame:
    """Say what changed from an old run to a new one, as `fleetmark diff` does, by pool and case."""
    from fleetmark.orchestrator.api.frames import frame, with_outcome
    from fleetmark.orchestrator.report import data_rows
    from fleetmark.orchestrator.report.wording import change_text
    from fleetmark.orchestrator.session.commands import comparing

    locations = as_locations(*runs)
    if len(locations) != 2:
        raise InputError(f"diff takes two runs, the old and the new, not {len(locations)}.")
    changes = comparing.diff(locations[0], locations[1], as_tuple(case))
    rows = frame(map(data_rows.change_row, changes.rows), data_rows.CHANGE_COLUMNS)
    return with_outcome(
        rows, changes.has_findings, [*change_text.summary(changes), *change_text.notes(changes)]
    )


def layers(*runs: Runs, baseline: str | None = None, case: Texts = ()) -> pd.DataFrame:
    """Return the time of each layer in each pool, as `fleetmark layers` does."""
    from fleetmark.orchestrator.api.frames import frame, with_outcome
    from fleetmark.orchestrator.report import data_rows
    from fleetmark.orchestrator.session.commands import comparing

    results, caveats = comparing.layers(as_locations(*runs), baseline, as_tuple(case))
    return with_outcome(frame(map(data_rows.layer_row, results), data_rows.LAYER_COLUMNS), 0, caveats)


def import_results(
    file: Location,
    *,
    source: str | None = None,
    output: Location | None = None,
    column: Assignments = (),
    constants: Assignments = (),
    metric: Texts = (),
) -> pd.DataFrame:
    """Make a run folder of outside results, as `fleetmark import` does, and return its measurements.

    `source` and `constants` are the `--from` and `--set` options. `attrs["output"]` is the folder.
    """
    from fleetmark.orchestrator.api.frames import with_outcome
    from fleetmark.orchestrator.session.commands.importing import import_file

    run = import_file(
        Path(file).expanduser(),
        source,
        as_text(output),
        as_assignments(column),
        as_assignments(constants),
        as_tuple(metric),
    )
    return with_outcome(run.measurements.to_pandas(maps_as_pydicts="lossy"), 0, output=str(run.folder))

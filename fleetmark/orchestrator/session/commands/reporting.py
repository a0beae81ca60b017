"""The work of `report`."""

import functools
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from fleetmark.orchestrator.analysis.acceptance.assessment import check
from fleetmark.orchestrator.analysis.procurement.costs import Demand
from fleetmark.orchestrator.analysis.procurement.ranking import RankOptions
from fleetmark.orchestrator.analysis.record.record import Record
from fleetmark.orchestrator.inputs.criteria import read_criteria
from fleetmark.orchestrator.model.errors import InputError
from fleetmark.orchestrator.report.console import say
from fleetmark.orchestrator.report.html import page
from fleetmark.orchestrator.session import replacing
from fleetmark.orchestrator.session.judging import read_max_age, read_reference, refuse_doubtful
from fleetmark.orchestrator.session.reading import read_record, stored_runs
from fleetmark.orchestrator.store import warning
from fleetmark.orchestrator.store.folder import open_folder
from fleetmark.orchestrator.store.reader import Where


def write_report(
    runs: Sequence[Where],
    output: str,
    options: RankOptions,
    demand: Demand,
    *,
    criteria: Path | None,
    reference: Sequence[Where],
    baseline: str | None,
    cases: Sequence[str],
    pools: Sequence[str],
    max_age: str | None,
) -> Record:
    """Write the page to a path or a URI. Returns the record that it shows."""
    location, name = _folder_and_name(output)
    if not name.lower().endswith((".html", ".htm")):
        raise InputError(f"--output must be an .html file, not '{name}'.")
    if (demand.limits or demand.items_per_second) and options.prices is None:
        raise InputError("--limit and --demand need --prices.")
    age = read_max_age(max_age)
    record = read_record(runs, cases, pools)
    contract = read_criteria(criteria, warning.issue) if criteria else ()
    reference_runs, good_run = read_reference(reference)
    assess = functools.cache(lambda: check(replace(record, cases=()), contract, good_run, age))
    refuse_doubtful(stored_runs(record), reference_runs, assess)
    content = page.render(record, options, contract, baseline, good_run, demand, age)
    folder = open_folder(location)
    replacing.check_report(folder, name)
    folder.write(name, content)
    say(f"Wrote {name}" if location == "." else f"Wrote {name} in {folder}")
    return record


def _folder_and_name(output: str) -> tuple[str, str]:
    """Split a file's path or URI. A URI's query stays with the folder."""
    path, question_mark, query = output.partition("?") if "://" in output else (output, "", "")
    parent, slash, name = path.rpartition("/")
    return (parent or slash or ".") + question_mark + query, name

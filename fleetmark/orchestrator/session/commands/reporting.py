"""The work of `report`."""

import functools
from dataclasses import replace

from fleetmark.orchestrator.analysis.acceptance.assessment import check
from fleetmark.orchestrator.analysis.record.record import Record
from fleetmark.orchestrator.inputs.criteria import read_criteria
from fleetmark.orchestrator.model.errors import InputError
from fleetmark.orchestrator.report.console import say
from fleetmark.orchestrator.report.html import page
from fleetmark.orchestrator.session import replacing
from fleetmark.orchestrator.session.commands import buying, options
from fleetmark.orchestrator.session.judging import read_max_age, read_reference, refuse_doubtful
from fleetmark.orchestrator.session.reading import read_record, stored_runs
from fleetmark.orchestrator.store import warning
from fleetmark.orchestrator.store.folder import open_folder


def write_report(asked: options.Report) -> Record:
    """Write the page to a path or a URI. Returns the record that it shows."""
    location, name = _folder_and_name(asked.output)
    if not name.lower().endswith((".html", ".htm")):
        raise InputError(f"--output must be an .html file, not '{name}'.")
    terms, demand = buying.read_rank_options(asked), buying.read_demand(asked)
    age = read_max_age(asked.max_age)
    record = read_record(asked.runs, asked.case, asked.pool)
    contract = read_criteria(asked.criteria, warning.issue) if asked.criteria else ()
    reference_runs, good_run = read_reference(asked.reference)
    assess = functools.cache(lambda: check(replace(record, cases=()), contract, good_run, age))
    refuse_doubtful(stored_runs(record), reference_runs, assess)
    content = page.render(record, terms, contract, asked.baseline, good_run, demand, age)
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

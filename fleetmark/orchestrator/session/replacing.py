"""Decides whether a file may be replaced: only if it is Fleetmark's, and nothing is lost by that.

Each function raises InputError otherwise. A new run replaces nothing; `store/location.py` sees to that.
"""

import contextlib
import functools
import io
import json
import re
import zipfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from fleetmark.orchestrator.model.errors import InputError
from fleetmark.orchestrator.model.formatting import listed
from fleetmark.orchestrator.report.html import page, seal
from fleetmark.orchestrator.session.claim import archive, unpacking
from fleetmark.orchestrator.session.judging import Judged
from fleetmark.orchestrator.store import checksum, edits, location, reader, schema
from fleetmark.orchestrator.store.folder import Folder, LocalFolder
from fleetmark.orchestrator.store.table_file import open_table, unreadable

# The files of a claim that `check` does not unpack.
CLAIM_SHEETS = (
    *(archive.INDEX, page.NAME, "README.txt"),
    *("rejects.csv", "samples.csv", "conditions.csv", "health.csv", "published.csv"),
)


def check_report(folder: Folder, name: str) -> None:
    """Allow a report to replace any report that nobody has edited, since its runs give it again."""
    _check(
        folder, name, lambda old: None if seal.is_as_written(old) else "is not a report as Fleetmark wrote it"
    )


def check_claim(path: Path, judged: Judged) -> None:
    """Allow an evidence file to replace one that claims nothing, or one whose whole claim it repeats."""
    if re.match(r"\w+:/", str(path)):
        raise InputError("--evidence must be a local file, not a URI.")
    if path.suffix.lower() != ".zip":
        raise InputError(f"--evidence must be a .zip file, not '{path.name}'.")

    def objection(old: bytes) -> str | None:
        try:
            lost = _lost_from_claim(old, judged)
        except (*unpacking.ZIP_ERRORS, KeyError, TypeError, AttributeError):
            return "is not an evidence file"
        return f"has what the new one would lack: {listed(lost)}" if lost else None

    _check(LocalFolder(path.parent), path.name, objection)


def _lost_from_claim(old: bytes, judged: Judged) -> list[str]:
    """List what an evidence file has, and one made of `judged` would not."""
    with zipfile.ZipFile(io.BytesIO(old)) as zipped:

        def read_json(name: str) -> dict[str, Any]:
            with zipped.open(name) as file:
                return json.loads(file.read(archive.MAX_JSON_BYTES))

        index = read_json(archive.INDEX)
        names = (member.filename for member in zipped.infolist() if not member.is_dir())
        lost = [
            name for name in names if name not in CLAIM_SHEETS and not archive.UNPACKED_FILE.fullmatch(name)
        ]
        rejects = [subject for subject, verdicts in index["verdicts"].items() if "fail" in verdicts]
        if not rejects:
            return lost
        verdicts = archive.verdicts_of(judged.assessment)
        lost += [f"the claim for {subject}" for subject in rejects if "fail" not in verdicts.get(subject, ())]
        for kind, runs in (("runs", judged.runs), ("reference", judged.reference_runs)):
            packed = [
                read_json(f"{run['folder']}/{schema.MANIFEST}").get("run_id", "") for run in index[kind]
            ]
            kept = {run.run_id for run in runs}
            lost += [f"the run {run_id}" for run_id in packed if run_id not in kept]
        if index["has_criteria"] and not judged.assessment.fleet.criteria:
            lost.append("the criteria")
    return lost


def check_resume(run: reader.StoredRun) -> None:
    """Allow a resume, which writes the run's tables and report anew, unless that would hide an edit."""
    check_report(run.folder, page.NAME)
    for loss in run.losses:
        is_of_rows = loss.startswith("measurements.parquet") and edits.LOST_COLUMNS not in loss
        is_measured_again = is_of_rows and not run.progress.done[run.is_planned].all()
        if loss.endswith(edits.MAY_DIFFER) and not is_measured_again:
            raise InputError(f"{loss} A resume would hide that. Resume the original, or start a new run.")
    for table, declared in {**schema.GROWING, "devices": schema.DEVICES}.items():
        keeps_added_columns = table == "measurements"
        opened = None if keeps_added_columns else open_table(run.folder, f"{table}.parquet", declared)
        columns = opened.read().column_names if opened and not opened.is_verified else []
        if added := [name for name in columns if name not in declared.names]:
            raise InputError(
                f"A resume would drop {listed(added)} from {table}.parquet in {run.folder}. "
                "Keep the columns that you added in another file."
            )


def check_copy(folder: Folder, files: Mapping[str, bytes]) -> None:
    """Allow a run's files to replace only an earlier copy of the same run, with no changes of its own."""
    if not location.has_run(folder):
        location.require_free(folder)
        return
    ours, theirs = reader.read_manifest(folder), json.loads(files[schema.MANIFEST])
    was_resumed_here = not set(ours.get("resumed_at", ())) <= set(theirs.get("resumed_at", ()))
    if ours.get("run_id") != theirs["run_id"] or was_resumed_here:
        raise location.already_exists(folder)
    for name, content in files.items():
        if name == page.NAME:
            check_report(folder, name)
        elif name != schema.MANIFEST:
            _check(folder, name, functools.partial(_objection_to_table, content))


def _objection_to_table(new: bytes, old: bytes) -> str | None:
    """Object if another program saved the old table. A damaged one may be replaced."""
    with contextlib.suppress(ValueError):
        if old != new and old.endswith(b"PAR1") and not checksum.verify(old):
            return "was edited here"
    return None


def _check(folder: Folder, name: str, objection: Callable[[bytes], str | None]) -> None:
    """Raise InputError if the file exists, and `objection` finds a reason in its content to keep it."""
    try:
        old = folder.read(name)
    except (FileNotFoundError, NotADirectoryError):
        return
    except OSError as error:
        raise unreadable(folder, name, error) from error
    if old and (reason := objection(old)):  # an empty file, as from `mktemp`, has nothing to lose
        where = name if str(folder) == "." else f"{name} in {folder}"
        raise InputError(f"{where} already exists, and {reason}. Move it away, or write to another place.")

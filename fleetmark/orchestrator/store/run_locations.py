"""Turns RUN arguments into the folders of single runs. A folder or URI of runs stands for all of them."""

import functools
import os
import re
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple
from urllib.parse import unquote

from fleetmark.orchestrator.model.errors import InputError
from fleetmark.orchestrator.model.formatting import listed
from fleetmark.orchestrator.store import labels, schema, warning
from fleetmark.orchestrator.store.folder import Folder, LocalFolder, open_folder
from fleetmark.orchestrator.store.parts import READ_THREADS
from fleetmark.orchestrator.store.table_file import unreadable

Where = str | os.PathLike[str] | Folder
MAX_NAMED_ENTRIES = 10
# The group is the path of the run's folder, of which no part is hidden.
MEASUREMENTS_FILE = re.compile(rf"((?:[^./][^/]*/)*)(?:measurements|{schema.PARTS}/measurements-.*)\.parquet")


class RunLocation(NamedTuple):
    """Where one run is."""

    label: str  # from `LABEL=RUN`, or empty
    folder: Folder
    parent: Folder | None = None  # the folder of runs that was named, if it was one


def expand(arguments: Iterable[Where | RunLocation]) -> list[RunLocation]:
    """List the runs that the arguments stand for, those of a folder by name. No run is read yet.

    Raises InputError if a folder of runs has results that would be left out.
    """
    locations: list[RunLocation] = []
    others: list[Folder] = []
    for argument in arguments:
        if isinstance(argument, RunLocation):
            locations.append(argument)
            continue
        label, where = labels.split_label(argument) if isinstance(argument, str) else ("", argument)
        named = open_folder(where)
        runs, other_entries = _entries(named)
        locations += [RunLocation(label, folder, None if folder is named else named) for folder in runs]
        others += other_entries
    if not locations:
        raise InputError("Name at least one run folder.")
    if others:
        _refuse_unread_results(others, {_identity(location.folder) for location in locations})
    return locations


def only_run(argument: Where, command: str) -> Folder:
    """Return the one run that an argument stands for, or raise InputError if there are several."""
    first, *others = expand([argument])
    if others:
        raise InputError(
            f"`{command}` needs exactly one run on each side, and was given a folder of {len(others) + 1}. "
            f"Name one of them, such as {others[-1].folder}."
        )
    return first.folder


def no_run(folder: Folder) -> InputError:
    """Make the error for a location that has no manifest."""
    if isinstance(folder, LocalFolder) and not folder.path.exists():
        return InputError(f"{folder} does not exist.")
    return InputError(f"{folder} is not a run folder: it has no {schema.MANIFEST}.")


def _entries(folder: Folder) -> tuple[list[Folder], list[Folder]]:
    """Return the folder if it is a run. Otherwise return the runs directly in it, and its other entries."""
    if _is_run(folder):
        return [folder], []
    try:
        names = [name for name in folder.names() if not name.startswith(".")]
    except NotADirectoryError:
        names = []
    except OSError as error:
        raise unreadable(folder, "the list of runs", error) from error
    with ThreadPoolExecutor(READ_THREADS) as pool:
        is_run = dict(zip(names, pool.map(_is_run, map(folder.inside, names)), strict=True))
    if not any(is_run.values()):
        raise no_run(folder)
    if others := [name for name in names if not is_run[name]]:
        named = listed(others, MAX_NAMED_ENTRIES)
        warning.issue(f"These entries of {folder} have no {schema.MANIFEST}, and are left out: {named}.")
    return [folder.inside(name) for name in names if is_run[name]], [folder.inside(name) for name in others]


def _refuse_unread_results(entries: list[Folder], read: set[str]) -> None:
    """Raise InputError if one of the entries holds a run, or the remains of one, that is not being read."""
    with ThreadPoolExecutor(READ_THREADS) as pool:
        for entry, results in zip(entries, pool.map(_results_in, entries), strict=True):
            for folder in results:
                if _identity(folder) in read:
                    continue
                if _is_run(folder):
                    problem = "is a run, and lies too deep in its folder of runs to be read. Name it too"
                else:
                    problem = f"has measurements, but no {schema.MANIFEST}. Copy the whole run folder"
                raise InputError(f"{folder} {problem}, or move {entry} away to leave it out.")


def _results_in(entry: Folder) -> list[Folder]:
    """Find the folders that have a run's measurements, at any depth. A selftest's are no results."""
    try:
        files = set(entry.files())
    except NotADirectoryError:
        return []
    except OSError as error:
        raise unreadable(entry, "the list of files", error) from error
    places = sorted({match[1] for file in files if (match := MEASUREMENTS_FILE.fullmatch(file))})
    return [
        functools.reduce(lambda folder, name: folder.inside(name), place.split("/")[:-1], entry)
        for place in places
        if place + schema.SELFTEST not in files
    ]


def _identity(folder: Folder) -> str:
    """Return a text that is the same however the folder was named."""
    if isinstance(folder, LocalFolder):
        return os.path.realpath(folder.path)
    return unquote(str(folder).partition("?")[0]).rstrip("/")


def _is_run(folder: Folder) -> bool:
    try:
        return folder.has(schema.MANIFEST)
    except OSError as error:
        raise unreadable(folder, schema.MANIFEST, error) from error

"""Chooses where a run folder goes, and checks that it can go there."""

import os
import secrets
import tempfile
from datetime import datetime, timezone
from pathlib import Path

from fleetmark.orchestrator.model.errors import InputError, StorageError
from fleetmark.orchestrator.store import schema
from fleetmark.orchestrator.store.folder import Folder, LocalFolder, open_folder
from fleetmark.orchestrator.store.lease import LEASE

PROBE = ".probe-"
# What a driver leaves if it is killed before its plan is saved.
LEFTOVERS = (LEASE, PROBE, ".devices.parquet", f".{schema.MANIFEST}")


def new_run_id() -> str:
    """Make an id that sorts by time, and differs between runs of the same second."""
    return f"{datetime.now(timezone.utc):%Y%m%d-%H%M%S}-{secrets.token_hex(3)}"


def choose(output: str | None, run_id: str, resume: bool = False) -> Folder:
    """Return the folder for a run, after checking that it is writable, and free or a run to resume.

    Nothing is created yet.
    """
    folder = open_folder(Path("results", run_id) if output is None else output)
    if isinstance(folder, LocalFolder):
        folder = LocalFolder(folder.path.absolute())
        if _is_in_ray_working_dir(folder.path):
            if output is not None:
                raise InputError(
                    f"{output} is inside Ray's temporary copy of the working directory, which Ray deletes. "
                    "Give --output an absolute path or a URI."
                )
            folder = LocalFolder((Path.home() / "fleetmark" / "results" / run_id).resolve())
    try:
        is_file = isinstance(folder, LocalFolder) and folder.path.is_file()
        if is_file or not (is_free(folder) or (resume and has_run(folder))):
            raise already_exists(folder)
        _try_writing(folder)
    except OSError as error:
        raise StorageError(
            f"Can't write to {folder}: {folder.reason(error)}. Choose another --output."
        ) from error
    return folder


def has_run(folder: Folder) -> bool:
    return schema.MANIFEST in folder.names()


def is_free(folder: Folder) -> bool:
    """Say whether a new run may use the folder: it is empty, or holds only a killed driver's leftovers."""
    names = folder.names()
    return all(name.startswith(LEFTOVERS) or (name == "devices.parquet" and LEASE in names) for name in names)


def require_free(folder: Folder) -> None:
    """Raise InputError if the folder has been used since it was chosen."""
    if not is_free(folder):
        raise already_exists(folder)


def already_exists(folder: Folder) -> InputError:
    """Make the error for a folder that is not free."""
    return InputError(
        f"{folder} already exists, and Fleetmark never overwrites anything. "
        "Choose another --output, or complete a run that is there with `run --resume`."
    )


def _try_writing(folder: Folder) -> None:
    """Write and remove a small file, in the folder or in its nearest existing parent."""
    if isinstance(folder, LocalFolder):
        nearest = next(path for path in (folder.path, *folder.path.parents) if path.exists())
        with tempfile.TemporaryFile(dir=nearest, prefix=PROBE, buffering=0) as file:
            file.write(b"a full disk still takes an empty file")
        return
    name = PROBE + secrets.token_hex(4)
    folder.write(name, b"probe")
    folder.read(name)
    folder.remove(name)


def _is_in_ray_working_dir(path: Path) -> bool:
    """Say whether the path is inside Ray's copy of a job's working directory."""
    return "working_dir_files" in Path(os.path.realpath(path)).parts

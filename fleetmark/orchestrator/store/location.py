"""Where a run folder goes."""

import os
import secrets
import tempfile
from datetime import datetime, timezone
from pathlib import Path

from fleetmark.orchestrator.errors import InputError, StorageError


def new_run_id() -> str:
    return f"{datetime.now(timezone.utc):%Y%m%d-%H%M%S}-{secrets.token_hex(3)}"


def local_path(location: str | os.PathLike[str]) -> Path:
    text = os.fspath(location).removeprefix("file://")
    if "://" in text:
        raise InputError(f"{text} is a URI; a run folder must be on a local or mounted file system.")
    return Path(os.path.expanduser(text))


def choose(output: str | None, run_id: str) -> Path:
    """A folder that is free and can be written. Nothing is created yet."""
    folder = (Path("results", run_id) if output is None else local_path(output)).absolute()
    if _is_temporary(folder):
        if output is not None:
            raise InputError(
                f"{output} lies in Ray's temporary copy of the working directory, which Ray deletes. "
                "Give --output an absolute path."
            )
        folder = Path.home() / "fleetmark" / "results" / run_id
    try:
        if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
            raise taken(folder)
        tempfile.TemporaryFile(dir=next(path for path in (folder, *folder.parents) if path.exists())).close()
    except OSError as error:
        raise StorageError(f"Can't write to {folder}: {error.strerror}. Choose another --output.") from error
    return folder


def taken(folder: Path) -> InputError:
    return InputError(
        f"{folder} already exists, and a run never overwrites anything. Choose another --output."
    )


def _is_temporary(folder: Path) -> bool:
    return "working_dir_files" in Path(os.path.realpath(folder)).parts

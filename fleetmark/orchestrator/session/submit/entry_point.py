"""The cluster's side of the Jobs API. A job runs this module, with `run`, `devices` or `export RUN`."""

import base64
import hashlib
import importlib.resources
import io
import json
import pickle
import sys
import zipfile
from collections.abc import Callable, Iterable
from pathlib import Path, PurePath
from typing import Any

from fleetmark.orchestrator.inputs.sweeps.expand import Expansion
from fleetmark.orchestrator.model.errors import StorageError
from fleetmark.orchestrator.model.manifest import Launch
from fleetmark.orchestrator.model.options import RunOptions
from fleetmark.orchestrator.report.console import exit_on_error, say
from fleetmark.orchestrator.session import ending
from fleetmark.orchestrator.session.device_listing import list_devices
from fleetmark.orchestrator.session.run import Session
from fleetmark.orchestrator.store import reader, schema
from fleetmark.orchestrator.store.folder import files_in, open_folder

MODULE = "fleetmark.orchestrator.session.submit.entry_point"
JOB_PACKAGE = "fleetmark_job"  # holds the job file, so that it is found whatever the working directory
LISTING_FILE = "listing.json"
JOB_FILE = "job.pickle"
DATA_PREFIX = "fleetmark-data "
END_PREFIX = "fleetmark-end "
LINE_BYTES = 48 << 10


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        # pathlib's classes have moved between Pythons, and the cluster's may be another.
        return (as_path, (str(value),)) if isinstance(value, PurePath) else NotImplemented


def as_path(text: str) -> Path:
    """Rebuild a pickled path."""
    return Path(text)


def write_job_file(
    folder: Path, options: RunOptions, expansion: Expansion | None, launch: Launch | None
) -> None:
    """Save the options and the sweep, with its files. A pickle will do, as this same code travels with it."""
    package = folder / JOB_PACKAGE
    package.mkdir()
    (package / "__init__.py").touch()
    with (package / JOB_FILE).open("wb") as file:
        _Pickler(file, protocol=4).dump((options, expansion, launch))


def _read_job_file() -> tuple[RunOptions, Expansion | None, Launch | None]:
    return pickle.loads((importlib.resources.files(JOB_PACKAGE) / JOB_FILE).read_bytes())


def run() -> int:
    """Run the sweep in the job file, and return the exit code that `fleetmark run` would."""
    finished = Session(*_read_job_file()).run()
    say(f"Saved in {finished.folder}")
    return ending.exit_code(finished, ending.verdicts(finished))


def devices() -> int:
    """Check the devices that the job file selects, and print the listing as a file."""
    options, *_ = _read_job_file()
    _print_files([(LISTING_FILE, json.dumps(vars(list_devices(options))).encode())])
    return 0


def export(where: str) -> int:
    """Print the files of a run folder."""
    folder = open_folder(where)
    reader.read_manifest(folder)  # raises if there is no run
    _print_files(files_in(folder, schema.PARTS))
    return 0


def _print_files(named_contents: Iterable[tuple[str, bytes]]) -> None:
    """Print files as a zip in base64, since a job's log is all that the Jobs API brings back."""
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as files:
        for name, content in named_contents:
            files.writestr(name, content)
    content = archive.getvalue()
    for start in range(0, len(content), LINE_BYTES):
        print(DATA_PREFIX + base64.b64encode(content[start : start + LINE_BYTES]).decode())
    print(END_PREFIX + hashlib.sha256(content).hexdigest())


def files_in_log(log: str) -> dict[str, bytes]:
    """Read back the files that a job printed."""
    lines = log.splitlines()
    try:
        content = b"".join(
            base64.b64decode(line[len(DATA_PREFIX) :]) for line in lines if line.startswith(DATA_PREFIX)
        )
    except ValueError:
        content = b""
    if END_PREFIX + hashlib.sha256(content).hexdigest() not in lines:
        raise StorageError("The job's files were damaged on their way here.")
    with zipfile.ZipFile(io.BytesIO(content)) as files:
        names = [
            name for name in files.namelist() if not name.startswith("/") and ".." not in name.split("/")
        ]
        return {name: files.read(name) for name in names}


if __name__ == "__main__":
    with exit_on_error():
        commands: dict[str, Callable[..., int]] = {"run": run, "devices": devices, "export": export}
        sys.exit(commands[sys.argv[1]](*sys.argv[2:]))

"""Saves a simulated story's time, in ways that change no result."""

import contextlib
import sys
from unittest import mock

from fleetmark.orchestrator.store import reader
from fleetmark.orchestrator.store.folder import open_folder


@contextlib.contextmanager
def taken():
    """Read each finished run only once, and do not wait for the disk after a write."""
    read_run, finished = reader.read_run, {}

    def read_once(where, skipped=()):
        key = (str(open_folder(where)), frozenset(skipped))
        run = finished.get(key) or read_run(where, skipped)
        if run.manifest["state"] == "finished":
            finished[key] = run
        return run

    _rebind(read_run, read_once)
    try:
        with mock.patch("os.fsync", lambda _: None):
            yield
    finally:
        _rebind(read_once, read_run)


def _rebind(old, new):
    """Replace `read_run` in every module of Fleetmark that has it, as some import it by name."""
    for name, module in list(sys.modules.items()):
        if name.startswith("fleetmark.") and vars(module).get("read_run") is old:
            module.read_run = new

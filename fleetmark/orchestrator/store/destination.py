"""Writes to a leased run folder: directly, or through a spool on the driver's disk and an uploader."""

import contextlib
import itertools
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path

from fleetmark.orchestrator.model.errors import StorageError
from fleetmark.orchestrator.store import lease, schema
from fleetmark.orchestrator.store.folder import Folder, LocalFolder, RemoteFolder, files_in
from fleetmark.orchestrator.store.table_file import unreadable
from fleetmark.orchestrator.store.uploader import Uploader

Files = Mapping[str, bytes | None]  # contents by name, in the order to write them; None removes one
PATIENCE_SECONDS = 60.0  # how long a finished run waits for a failing store, while its GPUs may be billed
CLOSE_SECONDS = 15.0  # how long a driver that is giving up waits for its backlog


class Destination:
    """A run folder with its lease, and the spool: a local copy of the run, which is uploaded to it.

    A remote folder has a spool from the start. A local one gets it when a write fails.
    """

    def __init__(self, folder: Folder, warn: Callable[[str], None]) -> None:
        self.folder = folder
        self._warn = warn
        self._lease: lease.Lease | None = lease.acquire(folder)
        self._spool: LocalFolder | None = None
        self._uploader: Uploader | None = None

    @property
    def complete(self) -> Folder:
        """Return the copy that has everything written so far."""
        return self._spool or self.folder

    def begin(self, files: Files) -> None:
        """Write the run's plan. It is in the folder when this returns."""
        for name, content in files.items():
            self._write_to_folder(name, content)
        if isinstance(self.folder, RemoteFolder):
            self._move_to_new_spool({})

    def add(self, files: Files) -> None:
        """Save files on the driver's disk, and never wait for a remote folder."""
        try:
            for name, content in files.items():
                if self._spool:
                    _apply(self._spool, name, content)
                else:
                    self._write_to_folder(name, content)
        except StorageError as error:
            self._move_to_new_spool(files, error)
        if self._uploader:
            for name, content in files.items():
                self._uploader.send(name, content)

    def finish(self, files: Files, is_urgent: bool) -> None:
        """Write the final files, and only then remove the parts, so that a kill leaves every row readable."""
        self.add({**files, schema.PARTS: None})
        if not self._uploader:
            return
        self._uploader.skip_long_backlog()
        may_recover = isinstance(self.folder, RemoteFolder) and not is_urgent
        if error := self._end_upload(PATIENCE_SECONDS if may_recover else 0):
            raise StorageError(f"{error} The whole run is saved in {self._spool} instead.") from error

    def close(self) -> None:
        """Release the lease, after sending what can be sent of an unfinished run."""
        if error := self._end_upload(patience=0, timeout=CLOSE_SECONDS):
            self._warn(f"{error} All that was measured is saved in {self._spool}.")
        held, self._lease = self._lease, None
        if held:
            held.release()

    def _end_upload(self, patience: float, timeout: float | None = None) -> Exception | None:
        """End the uploader, and return its failure. The spool stays only if the folder lacks something."""
        uploader, self._uploader = self._uploader, None
        if not uploader or not self._spool:
            return None
        error = uploader.end(patience, timeout)
        if not error:
            self._spool.remove("")
            self._spool = None
        return error

    def _write_to_folder(self, name: str, content: bytes | None) -> None:
        held = self._lease
        if not held:  # stop an uploader thread that outlived `close`
            raise lease.LeaseLost(f"This driver has stopped writing to {self.folder}.")
        held.confirm()
        _apply(self.folder, name, content)

    def _move_to_new_spool(self, new_files: Files, cause: StorageError | None = None) -> None:
        """Copy the run and the new files to the first local disk that has room, and go on there."""
        for parent in (tempfile.gettempdir(), Path.home(), "/dev/shm"):
            if spool := self._copy_into(parent, new_files):
                break
        else:
            no_room = (
                "The driver has no room for a copy of the run in its temporary or home directory. "
                f"What was saved in {self.folder} is still readable; --resume completes it."
            )
            raise StorageError(f"{cause} {no_room}" if cause else no_room) from cause
        if self._spool:
            self._spool.remove("")
        self._spool = spool
        if not self._uploader:
            self._uploader = Uploader(self._write_to_folder, self._report_trouble, self._report_recovery)
        elif cause:
            self._warn(f"{cause} The driver's copy of the run has moved to {spool}.")

    def _copy_into(self, parent: str | Path, new_files: Files) -> LocalFolder | None:
        """Make a spool in this directory, or return None if it has no room."""
        try:
            spool = LocalFolder(Path(tempfile.mkdtemp(prefix="fleetmark-spool-", dir=parent)))
        except OSError:
            return None
        with contextlib.ExitStack() as unless_copied:
            unless_copied.callback(spool.remove, "")
            try:
                for name, content in itertools.chain(
                    files_in(self.complete, schema.PARTS), new_files.items()
                ):
                    _apply(spool, name, content)
            except StorageError:
                return None
            except OSError as error:
                raise unreadable(self.complete, "the run", error) from error
            unless_copied.pop_all()
        return spool

    def _report_trouble(self, error: Exception) -> None:
        if isinstance(error, lease.LeaseLost):
            self._warn(f"{error} This driver stops writing there, and continues in {self._spool}.")
        else:
            self._warn(f"{error} The run continues in {self._spool}, and the write is tried again.")

    def _report_recovery(self) -> None:
        self._warn(f"{self.folder} can be written again, and is up to date.")


def _apply(folder: Folder, name: str, content: bytes | None) -> None:
    if content is None:
        folder.remove(name)
    else:
        folder.write(name, content)

"""Reads and writes a run folder on a disk or behind a URI. No reader ever sees half a file."""

import contextlib
import copy
import io
import json
import os
import shutil
import threading
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import quote

import pyarrow as pa
import pyarrow.fs
import pyarrow.parquet as pq

from fleetmark.orchestrator.model.errors import InputError, StorageError
from fleetmark.orchestrator.model.masking import without_secrets
from fleetmark.orchestrator.store import checksum

OBJECT_STORES = ("s3", "gcs", "abfs")  # an object appears whole, when its upload ends


class _Folder:
    """What both kinds of folder share. `read`, `has` and `names` raise OSError, and `write` StorageError."""

    location: Path | str  # what opens it again; may hold a password, which `str` leaves out

    def write(self, name: str, content: bytes) -> None:
        """Write a file, which appears whole or not at all."""
        try:
            self._write(name, content)
        except OSError as error:
            raise StorageError(f"Can't write {name} in {self}: {self.reason(error)}.") from error

    def reason(self, error: Exception) -> str:
        """Describe an error in one line, without the URI's secrets."""
        text = getattr(error, "strerror", None) or str(error)
        return without_secrets(text.replace(str(self.location), str(self))).splitlines()[0].rstrip(". ")

    def _write(self, name: str, content: bytes) -> None:
        raise NotImplementedError


class LocalFolder(_Folder):
    """A folder on a mounted file system."""

    def __init__(self, path: Path) -> None:
        self.path = self.location = path

    def __str__(self) -> str:
        return str(self.path)

    def read(self, name: str) -> bytes:
        return (self.path / name).read_bytes()

    def has(self, name: str) -> bool:
        try:
            (self.path / name).stat()
        except (FileNotFoundError, NotADirectoryError):
            return False
        return True

    def inside(self, name: str) -> "LocalFolder":
        """Open a folder that lies in this one."""
        return LocalFolder(self.path / name)

    def names(self, inside: str = "") -> list[str]:
        """List the folder, or a folder inside it. One that does not exist is empty."""
        try:
            return sorted(os.listdir(self.path / inside))
        except FileNotFoundError:
            return []

    def files(self) -> Iterator[str]:
        """Yield the path of each file in the folder, at any depth."""
        for parent, _, names in os.walk(self.path):
            yield from (Path(parent, name).relative_to(self.path).as_posix() for name in names)

    def remove(self, name: str) -> None:
        """Remove a file or a folder, if that is possible."""
        path = self.path / name
        with contextlib.suppress(OSError):
            if path.is_dir():
                shutil.rmtree(path)
            else:
                path.unlink()

    def _write(self, name: str, content: bytes) -> None:
        path = self.path / name
        partial = path.with_name(f".{path.name}.partial")  # Parquet readers skip names with a leading dot
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with partial.open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        except BaseException:
            with contextlib.suppress(OSError):
                partial.unlink()
            raise


class RemoteFolder(_Folder):
    """A folder behind a URI that pyarrow can open, with the methods of LocalFolder."""

    def __init__(self, uri: str) -> None:
        self.location = uri
        self._public_uri = without_secrets(uri)
        try:
            self._file_system, path = pa.fs.FileSystem.from_uri(uri)
        except (pa.ArrowException, ValueError, ImportError) as error:
            raise InputError(f"{self} is not a URI that pyarrow can open: {self.reason(error)}.") from None
        except OSError as error:
            raise StorageError(f"Can't reach {self}: {self.reason(error)}.") from None
        self._path = path.rstrip("/")

    def __str__(self) -> str:
        return self._public_uri

    def read(self, name: str) -> bytes:
        with self._file_system.open_input_stream(f"{self._path}/{name}") as file:
            return file.read()

    def has(self, name: str) -> bool:
        return self._file_system.get_file_info(f"{self._path}/{name}").type != pa.fs.FileType.NotFound

    def inside(self, name: str) -> "RemoteFolder":
        address, question_mark, query = str(self.location).partition("?")
        inner = copy.copy(self)  # shares the connection
        inner.location = f"{address.rstrip('/')}/{quote(name, safe='=')}{question_mark}{query}"
        inner._public_uri = without_secrets(inner.location)
        inner._path = f"{self._path}/{name}"
        return inner

    def names(self, inside: str = "") -> list[str]:
        # On Google's storage, a listing that isn't recursive leaves out the folders (apache/arrow#35993).
        entries = self._list(inside, recursive=self._file_system.type_name == "gcs")
        return sorted({path.partition("/")[0] for path in entries})

    def files(self) -> Iterator[str]:
        return (path for path, info in self._list("", recursive=True).items() if info.is_file)

    def _list(self, inside: str, recursive: bool) -> dict[str, pa.fs.FileInfo]:
        """Return a folder's entries, by their paths in it."""
        base = f"{self._path}/{inside}".rstrip("/")
        selector = pa.fs.FileSelector(base, allow_not_found=True, recursive=recursive)
        entries = self._file_system.get_file_info(selector)
        return {path: info for info in entries if (path := info.path.removeprefix(base).strip("/"))}

    def remove(self, name: str) -> None:
        path = f"{self._path}/{name}"
        with contextlib.suppress(OSError):
            if self._file_system.get_file_info(path).is_file:
                self._file_system.delete_file(path)
            else:
                self._file_system.delete_dir(path)

    def _write(self, name: str, content: bytes) -> None:
        path = f"{self._path}/{name}"
        if self._file_system.type_name in OBJECT_STORES:
            self._upload(path, content)
            return
        parent, _, base_name = path.rpartition("/")
        partial = f"{parent}/.{base_name}.partial"
        self._file_system.create_dir(parent)
        self._upload(partial, content)
        self._file_system.move(partial, path)

    def _upload(self, path: str, content: bytes) -> None:
        """Send a file where no signal can interrupt it, since pyarrow commits a stream that is abandoned."""

        def send() -> None:
            with self._file_system.open_output_stream(path) as file:
                file.write(content)

        if threading.current_thread() is threading.main_thread():  # the only one that handles signals
            with ThreadPoolExecutor(1) as thread:
                thread.submit(send).result()
        else:
            send()


Folder = LocalFolder | RemoteFolder


def open_folder(where: "str | os.PathLike[str] | Folder") -> Folder:
    """Open a path or a URI. Nothing is created."""
    if isinstance(where, Folder):
        return where
    text = os.fspath(where).removeprefix("file://")
    if "://" in text:
        return RemoteFolder(text)
    return LocalFolder(Path(os.path.expanduser(text)))


def files_in(folder: Folder, parts: str) -> Iterator[tuple[str, bytes]]:
    """Yield the name and content of each file of a run. run.json comes last, as it makes a copy a run."""
    names = [f"{parts}/{name}" for name in folder.names(parts) if not name.startswith(".")]
    names += [name for name in folder.names() if name != parts and not name.startswith(".")]
    for name in sorted(names, key=lambda name: name.endswith(".json")):
        with contextlib.suppress(IsADirectoryError):
            yield name, folder.read(name)


def as_parquet(tables: Iterable[pa.Table]) -> bytes:
    """Encode tables of one schema as Parquet with checksums. Only one need be in memory at a time."""
    content = io.BytesIO()
    rest = iter(tables)
    first = next(rest)
    with pq.ParquetWriter(content, first.schema, compression="zstd", write_page_checksum=True) as writer:
        writer.write_table(first)
        for table in rest:
            writer.write_table(table)
    return checksum.add(content.getvalue())


def as_json(content: object) -> bytes:
    """Encode a value as the content of a JSON file."""
    return json.dumps(content, indent=1).encode() + b"\n"

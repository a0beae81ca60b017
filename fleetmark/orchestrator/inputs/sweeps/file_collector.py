"""Collects the files and folders that cases need, on the driver, so that they can be shipped to the nodes."""

import dataclasses
import hashlib
import http.client
import importlib
import io
import json
import os
import tempfile
import urllib.request
import zipfile
from collections.abc import Iterator
from pathlib import Path

from fleetmark.orchestrator.inputs.sweeps.source_scan import zip_local_imports
from fleetmark.orchestrator.inputs.text_file import read_bytes
from fleetmark.orchestrator.inputs.yaml_nodes import YamlNode
from fleetmark.orchestrator.model.case import ShippedFile, ShippedForm
from fleetmark.orchestrator.model.errors import InputError
from fleetmark.workloads.parameters import InputFile

MAX_BYTES = 512 << 20  # each device's actor holds a copy
MAX_SUBMITTED_FOLDER_BYTES = 64 << 20  # the Jobs API takes 100 MiB in all
DOWNLOAD_SECONDS = 30  # of silence; a machine without internet access may never be refused
# Tools keep their own state in these, and it differs between two copies of one model.
SKIPPED_FOLDERS = (".git", ".cache", "__pycache__")
MAX_FILES = 100_000
CHUNK_BYTES = 8 << 20


class FileCollector:
    """Reads each workload file and input file once, and keeps its content."""

    def __init__(self) -> None:
        self.contents: dict[ShippedFile, bytes] = {}
        self._by_path: dict[tuple[Path, str | None], ShippedFile] = {}
        # By the text as written, so that a look-up still works on a machine that lacks the file.
        self._by_text: dict[tuple[str, Path, str | None], ShippedFile] = {}

    def resolve(self, text: str, node: YamlNode, folder: Path, rules: InputFile) -> ShippedFile | None:
        """Return the file or folder that a value stands for, or None for the word that means "no file"."""
        if text == rules.absent:
            return None
        key = (text, folder, rules.reader)
        if key not in self._by_text:
            try:
                if text in rules.downloads:
                    path = download(*rules.downloads[text])
                else:
                    path = folder / os.path.expanduser(text)
                if os.path.isdir(path) and not rules.reader:
                    self._by_text[key] = self._add_folder(path, MAX_BYTES)
                else:
                    self._by_text[key] = self._add(path, rules.reader)
            except InputError as error:
                raise node.error(str(error)) from error
        return self._by_text[key]

    def add_if_file(self, text: str, folder: Path) -> None:
        """Collect the file that `text` names, if there is one, for a later `resolve`."""
        path = folder / os.path.expanduser(text)
        if os.path.isfile(path):
            self._by_text[text, folder, None] = self._add(path)

    def add_if_folder(self, text: str, folder: Path) -> None:
        """Collect the folder that `text` names, if there is one, for a `resolve` after `submit`."""
        path = folder / os.path.expanduser(text)
        if text.strip() and os.path.isdir(path):
            self._by_text[text, folder, None] = self._add_folder(path, MAX_SUBMITTED_FOLDER_BYTES)

    def add_source(self, path: Path) -> ShippedFile:
        """Collect a workload file, with the modules that it imports from its folder."""
        file = self._add(path)
        try:
            return dataclasses.replace(file, imports=zip_local_imports(path.absolute()))
        except OSError as error:
            raise InputError(f"Can't read {error.filename}: {error.strerror}.") from error

    def _add_folder(self, path: Path, max_shipped_bytes: int) -> ShippedFile:
        if (path, None) not in self._by_path:
            file, content = _read_folder(path, max_shipped_bytes)
            self._by_path[path, None] = file
            self.contents[file] = content
        return self._by_path[path, None]

    def _add(self, path: Path, reader: str | None = None) -> ShippedFile:
        """Read a file. `reader` names a `module:function` that raises ValueError if the file is unusable."""
        if (path, reader) not in self._by_path:
            content = read_bytes(path, MAX_BYTES)
            if reader:
                module, _, function = reader.partition(":")
                try:
                    getattr(importlib.import_module(module), function)(path)
                except ValueError as error:
                    raise InputError(f"Can't use {path}: {error}.") from error
            file = ShippedFile(path.name, hashlib.sha256(content).hexdigest(), str(path.absolute()))
            self._by_path[path, reader] = file
            self.contents[file] = content
        return self._by_path[path, reader]


def download(url: str, digest: str) -> Path:
    """Fetch a file with this SHA-256 into the user's cache, unless it is there, and return its path."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "fleetmark")
    path = cache / digest[:16] / url.rpartition("/")[2]
    if path.is_file() and hashlib.sha256(read_bytes(path, MAX_BYTES)).hexdigest() == digest:
        return path
    advice = "Download it on another machine and give its path instead."
    try:
        with urllib.request.urlopen(url, timeout=DOWNLOAD_SECONDS) as response:
            content = response.read(MAX_BYTES)
    except (OSError, http.client.HTTPException) as error:
        raise InputError(f"Can't fetch {url} ({getattr(error, 'reason', error)}). {advice}") from error
    if hashlib.sha256(content).hexdigest() != digest:
        raise InputError(f"What came from {url} has the wrong SHA-256. {advice}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as partial:
            partial.write(content)
        os.replace(partial.name, path)
    except OSError as error:
        raise InputError(f"Can't write to {cache}: {error.strerror}. Set XDG_CACHE_HOME.") from error
    return path


def _read_folder(folder: Path, max_shipped_bytes: int) -> tuple[ShippedFile, bytes]:
    """Identify a folder by its files' names and contents, and return what travels to the nodes.

    That is a zip of the files. Of a folder that is too large it is their sizes, by which a node knows
    its own copy at the same path.
    """
    folder = Path(os.path.abspath(folder))
    try:
        sizes = {}
        for path in _files_in(folder, ancestors=()):
            sizes[path.relative_to(folder).as_posix()] = path.stat().st_size
            if len(sizes) > MAX_FILES:
                raise InputError(f"{folder} has more than the limit of {MAX_FILES:,} files.")
        if not sizes:
            raise InputError(f"The folder {folder} has no file in it.")
        digests = {name: _digest(folder / name) for name in sizes}
        is_shipped = sum(sizes.values()) <= max_shipped_bytes
        content = _zip(folder, list(sizes)) if is_shipped else json.dumps(sizes).encode()
    except OSError as error:
        raise InputError(f"Can't read {error.filename}: {error.strerror}.") from error
    except UnicodeError as error:
        raise InputError(f"{folder} has a file whose name is not UTF-8.") from error
    digest = hashlib.sha256(json.dumps(digests, sort_keys=True).encode()).hexdigest()
    form: ShippedForm = "zipped folder" if is_shipped else "folder in place"
    return ShippedFile(folder.name, digest, str(folder), form=form), content


def _files_in(folder: Path, ancestors: tuple[Path, ...]) -> Iterator[Path]:
    """Yield the files under a folder. Links are followed, as Hugging Face's cache is made of them."""
    target = folder.resolve()
    if target in ancestors:
        raise InputError(f"{folder} is a link to a folder that contains it.")
    for path in sorted(folder.iterdir()):
        if path.is_dir():
            if path.name not in SKIPPED_FOLDERS:
                yield from _files_in(path, (*ancestors, target))
        elif path.is_file():
            yield path
        else:
            raise InputError(f"{path} is a broken link, or else neither a file nor a folder.")


def _digest(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while chunk := file.read(CHUNK_BYTES):
            digest.update(chunk)
    return digest.hexdigest()


def _zip(folder: Path, names: list[str]) -> bytes:
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w", strict_timestamps=False) as files:
        for name in names:
            files.write(folder / name, name)
    return archive.getvalue()

"""Opens an evidence file, which may come from anyone, and judges what is in it."""

import contextlib
import json
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from fleetmark.orchestrator import VERSION
from fleetmark.orchestrator.inputs.criteria import Criterion, read_criteria
from fleetmark.orchestrator.model.errors import InputError
from fleetmark.orchestrator.model.formatting import listed
from fleetmark.orchestrator.session import judging
from fleetmark.orchestrator.session.claim import archive
from fleetmark.orchestrator.store import warning
from fleetmark.orchestrator.store.folder import LocalFolder
from fleetmark.orchestrator.store.run_locations import RunLocation, Where

# zipfile raises RuntimeError for a password or an unknown compression, and the rest for damage.
ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError)


class _PackedFolder(LocalFolder):
    """A run in the temporary folder, which messages name by its place in the evidence file."""

    def __init__(self, path: Path, shown_as: str) -> None:
        super().__init__(path)
        self._shown_as = shown_as

    def __str__(self) -> str:
        return self._shown_as


@dataclass(frozen=True)
class Claim:
    """The content of an evidence file, in a temporary folder."""

    name: str  # of the file
    root: Path
    index: archive.Index

    def judge(
        self,
        other_runs: Sequence[Where] = (),
        criteria: Sequence[Criterion] = (),
        reference: Sequence[Where] = (),
        pools: Sequence[str] = (),
        max_age: timedelta | None = None,
    ) -> judging.Judged:
        """Judge the packed runs, with any others. The other arguments replace what was packed."""
        if criteria and self.index["has_criteria"]:
            warning.issue(f"--criteria replaces the criteria in {self.name}.")
        if reference and self.index["reference"]:
            warning.issue(f"--reference replaces the reference in {self.name}.")
        packed_age = f"{self.index['max_age_s']}s" if "max_age_s" in self.index else None
        judged = judging.judge(
            [*self.locations(self.index["runs"]), *other_runs],
            criteria or self._criteria(),
            reference or self.locations(self.index["reference"]),
            pools,
            judging.read_max_age(packed_age) if max_age is None else max_age,
        )
        if not (other_runs or criteria or reference or pools or max_age is not None):
            self._warn_if_changed(judged)
        return judged

    def locations(self, runs: list[archive.PackedRun]) -> list[RunLocation]:
        return [
            RunLocation(
                run["label"], _PackedFolder(self.root / run["folder"], f"{self.name}/{run['folder']}")
            )
            for run in runs
        ]

    def _criteria(self) -> list[Criterion]:
        if not self.index["has_criteria"]:
            return []
        folder = f"{self.root}/"
        try:
            criteria = read_criteria(self.root / archive.CRITERIA)
        except InputError as error:
            raise InputError(str(error).replace(folder, f"{self.name}/")) from None
        return [
            replace(one, record=replace(one.record, location=one.record.location.removeprefix(folder)))
            for one in criteria
        ]

    def _warn_if_changed(self, judged: judging.Judged) -> None:
        changed = archive.differing(archive.verdicts_of(judged.assessment), self.index["verdicts"])
        if not changed:
            return
        version = self.index["fleetmark_version"]
        if version == VERSION:
            cause = "Its content was changed, or it was made with other rules or published figures."
        else:
            cause = f"Fleetmark {version} made it, and this is {VERSION}."
        warning.issue(f"{self.name} records other verdicts for {listed(changed)}. {cause}")


@contextlib.contextmanager
def unpacked(path: Path) -> Iterator[Claim]:
    """Unpack an evidence file into a temporary folder, which lasts while this is entered."""
    with tempfile.TemporaryDirectory(prefix="fleetmark-evidence-") as folder:
        try:
            with zipfile.ZipFile(path) as zipped:
                index = _read_index(zipped, path)
                _extract(zipped, path, Path(folder))
        except FileNotFoundError:
            raise InputError(f"{path} does not exist.") from None
        except OSError as error:
            raise InputError(f"Can't unpack {path}: {error.strerror or error}.") from error
        except ZIP_ERRORS as error:
            raise InputError(f"Can't unpack {path}: {error}. Copy it again.") from error
        yield Claim(path.name, Path(folder), index)


def _read_index(zipped: zipfile.ZipFile, path: Path) -> archive.Index:
    if archive.INDEX not in zipped.namelist():
        raise InputError(
            f"{path} is not an evidence file: it has no {archive.INDEX}. "
            "`check --evidence` makes one. If it is a run folder, unzip it first."
        )
    _check_size(zipped.getinfo(archive.INDEX), path)
    with zipped.open(archive.INDEX) as file:
        content = file.read(archive.MAX_JSON_BYTES)
    damaged = InputError(f"{archive.INDEX} in {path} is damaged. Use the original file.")
    try:
        index = json.loads(content)
        if index["format_version"] > archive.FORMAT_VERSION:
            raise InputError(
                f"{path} has format version {index['format_version']}, and this Fleetmark reads up to "
                f"{archive.FORMAT_VERSION}. Upgrade Fleetmark."
            )
        is_whole = (
            index.keys() >= archive.Index.__required_keys__
            and isinstance(index["verdicts"], dict)
            and index["runs"]
            and all(
                archive.RUN_FOLDER.fullmatch(run["folder"]) and isinstance(run["label"], str)
                for run in [*index["runs"], *index["reference"]]
            )
        )
    except (ValueError, KeyError, TypeError, RecursionError):
        raise damaged from None
    if not is_whole:
        raise damaged
    return index


def _extract(zipped: zipfile.ZipFile, path: Path, folder: Path) -> None:
    members = [member for member in zipped.infolist() if archive.UNPACKED_FILE.fullmatch(member.filename)]
    if len(members) > archive.MAX_FILES:
        raise InputError(f"{path} has {len(members):,} files, and the limit is {archive.MAX_FILES:,}.")
    # zipfile gives no more of a file than the size that is declared for it.
    size = sum(member.file_size for member in members)
    if size > archive.MAX_UNPACKED_BYTES:
        raise InputError(
            f"{path} unpacks to {size >> 20:,} MiB, "
            f"and the limit is {archive.MAX_UNPACKED_BYTES >> 20:,} MiB."
        )
    for member in members:
        _check_size(member, path)
        target = folder / member.filename
        target.parent.mkdir(parents=True, exist_ok=True)
        with zipped.open(member) as source, target.open("wb") as copy:
            shutil.copyfileobj(source, copy)
        if target.suffix == ".parquet" and _is_too_large(target):
            raise InputError(f"{member.filename} in {path} holds a table that is too large to read.")


def _check_size(member: zipfile.ZipInfo, path: Path) -> None:
    """Refuse a file that unpacking or parsing would take much memory for."""
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):  # zipfile bounds only these
        raise InputError(
            f"{member.filename} in {path} is not compressed with Deflate. Use the original file."
        )
    if member.filename.endswith(".json") and member.file_size > archive.MAX_JSON_BYTES:
        raise InputError(
            f"{member.filename} in {path} is over the limit of {archive.MAX_JSON_BYTES >> 20} MiB."
        )


def _is_too_large(file: Path) -> bool:
    try:
        metadata = pq.read_metadata(file)
    except (OSError, pa.ArrowException):
        return False  # the reader of runs names the damage
    groups = [metadata.row_group(number) for number in range(metadata.num_row_groups)]
    values = sum(group.column(number).num_values for group in groups for number in range(group.num_columns))
    size = sum(group.total_byte_size for group in groups)
    return values > archive.MAX_TABLE_VALUES or size > archive.MAX_TABLE_BYTES

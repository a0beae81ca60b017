"""A folder or URI of runs stands for all of them."""

import json

import pyarrow.fs
import pytest

import fleetmark as library
from fleetmark.orchestrator.model.errors import InputError
from fleetmark.orchestrator.session.selftest import evidence
from fleetmark.orchestrator.store import location
from fleetmark.orchestrator.store.folder import RemoteFolder, open_folder
from fleetmark.orchestrator.store.reader import read_runs
from fleetmark.orchestrator.store.run_locations import expand
from fleetmark.orchestrator.store.warning import RunWarning
from tests.support.nights import write_nights
from tests.support.programs import fleetmark
from tests.support.runs import case, device, finish, result, start_run, write_run


@pytest.fixture
def nightly(tmp_path):
    write_nights(tmp_path / "nightly", 3, devices=2, cases=2)
    return tmp_path / "nightly"


def test_a_folder_gives_the_rows_of_all_its_runs_once(nightly):
    each = sorted(nightly.iterdir())
    assert len(library.load(nightly)) == 12
    assert library.load(nightly, each[0]).equals(library.load(*each))


def test_a_label_holds_for_every_run_of_the_folder(nightly):
    runs, measurements = read_runs([f"east={nightly}"])
    assert [run.label for run in runs] == ["east"] * 3
    assert set(measurements["pool"].to_pylist()) == {"east/A100"}


def test_entries_that_are_not_runs_are_named(nightly):
    for name in ("notes.txt", ".hidden"):
        (nightly / name).touch()
    (nightly / "half-copied").mkdir()
    with pytest.warns(RunWarning, match=r"left out: half-copied, notes\.txt\.$"):
        assert len(expand([nightly])) == 3


def test_a_folder_with_no_run_is_refused(nightly, tmp_path):
    for where in (tmp_path, next(nightly.glob("*/run.json"))):
        with pytest.raises(InputError, match="is not a run folder"):
            expand([where])


def test_a_damaged_run_in_the_folder_is_not_passed_over(nightly):
    manifest = next(nightly.glob("*/run.json"))
    manifest.write_text("{")
    assert f"{manifest.parent} is damaged" in fleetmark("check", nightly, expect=2).stderr.replace("\n", " ")


def test_the_runs_behind_a_uri_can_be_opened_again_whatever_their_names(nightly):
    min(nightly.iterdir()).rename(nightly / "first night #1")
    runs, measurements = read_runs([RemoteFolder(nightly.as_uri())])
    assert measurements.num_rows == 12
    assert json.loads(RemoteFolder(runs[0].folder.location).read("run.json"))["run_id"] == runs[0].run_id


def test_diff_needs_one_run_on_each_side(nightly, tmp_path):
    write_nights(tmp_path / "single", 1, devices=2, cases=2)
    fleetmark("diff", tmp_path / "single", min(nightly.iterdir()))
    assert "exactly one run on each side" in fleetmark("diff", tmp_path / "single", nightly, expect=2).stderr


@pytest.mark.parametrize("as_argument", [str, lambda path: RemoteFolder(path.as_uri())])
@pytest.mark.parametrize("has_ended", [True, False])
def test_a_run_that_lacks_its_manifest_is_not_passed_over(nightly, has_ended, as_argument):
    writer = start_run(nightly / "copied", [device("a")], [case()])
    writer.add([result(device("a"), status="wrong_result")], [])
    finish(writer) if has_ended else writer.close()
    (nightly / "copied" / "run.json").unlink()
    with pytest.warns(RunWarning), pytest.raises(InputError, match="copied has measurements"):
        expand([as_argument(nightly)])


def test_a_run_further_down_must_be_named_too_or_hidden(nightly):
    deeper = nightly / "repairs" / "node 2"
    write_run(deeper / "again", [device("a")], [result(device("a"), status="wrong_result")])
    assert str(deeper / "again") in fleetmark("check", nightly, expect=2).stderr
    fleetmark("check", nightly, deeper / ".." / "node 2", expect=1)
    deeper.rename(deeper.with_name(".node 2"))
    fleetmark("check", nightly)


def test_a_selftest_among_the_runs_is_no_result(nightly):
    evidence.save(open_folder(nightly / "selftest"), [], [])
    fleetmark("check", nightly)


class GoogleStorage:
    """A disk that lists as pyarrow lists gs://, with files only, and no folders."""

    type_name = "gcs"

    def __init__(self):
        self._disk = pyarrow.fs.LocalFileSystem()

    def get_file_info(self, what):
        found = self._disk.get_file_info(what)
        return [info for info in found if info.is_file] if isinstance(found, list) else found

    def __getattr__(self, name):
        return getattr(self._disk, name)


def test_a_folder_of_runs_on_google_storage_is_neither_empty_nor_free(nightly):
    folder = RemoteFolder(nightly.as_uri())
    folder._file_system = GoogleStorage()
    assert folder.names() == sorted(path.name for path in nightly.iterdir())
    assert read_runs([folder])[1].num_rows == 12
    assert not location.is_free(folder)

"""A file is replaced only if it is Fleetmark's, and nothing is lost by that."""

import os
import shutil
import zipfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import fleetmark as library
from fleetmark.orchestrator.model.errors import InputError
from fleetmark.orchestrator.session import replacing
from fleetmark.orchestrator.store import schema
from fleetmark.orchestrator.store.folder import files_in, open_folder
from fleetmark.orchestrator.store.reader import read_run
from tests.report.made_up import WRONG, saved, write
from tests.support.programs import fleetmark, write_sweep
from tests.support.without_ray import WithoutRay

POOLS = {"T4": (4, 1.0), "L4": (4, 0.5)}
UNSEALED_PAGE = '<!doctype html>\n<html lang="en">\n<head>\n<meta charset="utf-8">\n<title>{}</title>\n'


@pytest.fixture
def good(tmp_path):
    return write(tmp_path / "good", {"V100": (4, 1.0)}, run_id="good")


@pytest.fixture
def bad(tmp_path):
    return write(tmp_path / "bad", POOLS, changes={"GPU-T4-1": WRONG, "GPU-L4-1": WRONG}, run_id="bad")


def is_refused(path, *arguments):
    """Say whether a command that writes to the path exits with 2, and leaves the file as it was."""
    before = path.read_bytes()
    fleetmark(*arguments, path, expect=2)
    return path.read_bytes() == before


@pytest.mark.parametrize(
    "text", ["<h1>Mine</h1>", UNSEALED_PAGE.format("Notes") + "<title>Fleetmark report</title>"]
)
def test_a_page_of_someone_else_stays(good, tmp_path, text):
    page = saved(tmp_path / "report.html", text)
    assert is_refused(page, "report", good, "--output")
    with pytest.raises(library.FleetmarkError):
        library.report(good, output=page)


@pytest.mark.parametrize("title", ["Fleetmark report", "Fleetmark report: What should we send back?", None])
def test_a_report_of_an_earlier_release_or_an_empty_file_is_replaced(good, tmp_path, title):
    page = tmp_path / "report.html"
    page.write_text(UNSEALED_PAGE.format(title) if title else "")
    fleetmark("report", good, cwd=tmp_path)
    assert "V100" in page.read_text()


@pytest.mark.parametrize("after", ["<main>", "-->\n"])
def test_a_report_is_replaced_until_somebody_edits_it(good, bad, tmp_path, after):
    page = tmp_path / "page.html"
    for run in (bad, good):
        fleetmark("report", run, "--output", page)
    page.write_bytes(page.read_bytes().replace(after.encode(), f"{after}Approved".encode()))
    assert is_refused(page, "report", good, "--output")


@pytest.mark.parametrize(
    ("command", "option", "name"), [("report", "--output", "page.html"), ("check", "--evidence", "claim.zip")]
)
def test_a_write_that_fails_halfway_leaves_the_old_file_whole(
    good, bad, tmp_path, monkeypatch, command, option, name
):
    path = tmp_path / "outputs" / name

    def fill_the_disk(_):
        if list(path.parent.glob(".*.partial")):
            raise OSError("No space left on device")

    fleetmark(command, good, option, path)
    before = path.read_bytes()
    monkeypatch.setattr(os, "fsync", fill_the_disk)
    assert "No space left" in fleetmark(command, bad, option, path, expect=3).stderr
    assert path.read_bytes() == before and list(path.parent.iterdir()) == [path]


@pytest.mark.slow
def test_a_claim_is_replaced_only_by_one_that_repeats_it(good, bad, tmp_path):
    claim = tmp_path / "claim.zip"
    fleetmark("check", good, "--evidence", claim)
    for _ in range(2):
        fleetmark("check", bad, "--pool", "T4", "--evidence", claim, expect=1)
    fleetmark("check", bad, "--evidence", claim, expect=1)
    fleetmark("check", claim, "--evidence", claim, expect=1)

    other = write(tmp_path / "other", POOLS, changes={"GPU-T4-1": WRONG, "GPU-L4-1": WRONG}, run_id="other")
    for arguments in ([good], [bad, "--pool", "T4"], [other]):
        assert is_refused(claim, "check", *arguments, "--evidence")
    fleetmark("check", bad, other, "--evidence", claim, expect=1)


@pytest.mark.parametrize("option", ["--criteria", "--reference"])
def test_a_claim_keeps_what_it_was_judged_against(bad, tmp_path, option):
    claim = tmp_path / "claim.zip"
    criteria = saved(tmp_path / "terms.csv", "pool,count", "T4,4")
    basis = criteria if option == "--criteria" else write(tmp_path / "delivery", POOLS, run_id="delivery")
    for _ in range(2):
        fleetmark("check", bad, option, basis, "--evidence", claim, expect=1)
    assert is_refused(claim, "check", bad, "--evidence")


def test_a_zip_with_a_file_of_someone_else_stays(bad, tmp_path):
    claim, foreign = tmp_path / "claim.zip", tmp_path / "foreign.zip"
    fleetmark("check", bad, "--evidence", claim, expect=1)
    for path, name in [(claim, "invoice.pdf"), (foreign, "evidence.json")]:
        with zipfile.ZipFile(path, "a") as zipped:
            zipped.writestr(name, "[]")
        assert is_refused(path, "check", bad, "--evidence")


def add_column(path):
    table = pq.read_table(path)
    pq.write_table(table.append_column("note", pa.repeat("mine", table.num_rows)), path)


def test_a_fetched_run_replaces_a_damaged_copy_but_not_an_edited_one(good, tmp_path):
    files = dict(files_in(open_folder(good), schema.PARTS))
    copy = shutil.copytree(good, tmp_path / "copy")
    (copy / "devices.parquet").write_bytes(files["devices.parquet"][:-100])
    replacing.check_copy(open_folder(copy), files)
    add_column(copy / "measurements.parquet")
    with pytest.raises(InputError, match=r"measurements\.parquet"):
        replacing.check_copy(open_folder(copy), files)
    (copy / "run.json").unlink()
    with pytest.raises(InputError, match="already exists"):
        replacing.check_copy(open_folder(copy), files)


@pytest.mark.filterwarnings("ignore::fleetmark.orchestrator.store.warning.RunWarning")
def test_a_resume_makes_up_removed_rows_but_hides_no_other_edit(good):
    measurements = good / "measurements.parquet"
    add_column(measurements)
    table = pq.read_table(measurements)
    pq.write_table(table[1:], measurements)
    replacing.check_resume(read_run(good))
    pq.write_table(table.drop_columns("digest"), measurements)
    with pytest.raises(InputError, match="digest"):
        replacing.check_resume(read_run(good))
    pq.write_table(table, measurements)
    add_column(good / "devices.parquet")
    with pytest.raises(InputError, match=r"note from devices\.parquet"):
        replacing.check_resume(read_run(good))


@pytest.mark.slow
def test_a_resume_rewrites_the_runs_own_report_and_no_other(tmp_path):
    node = WithoutRay({"node": ""})
    sweep = write_sweep(tmp_path, {"name": "nap", "command": ["true"]})
    command = ("run", sweep, "--resume", "--output", tmp_path / "run")
    for _ in range(2):
        node.fleetmark(*command)
    manifest = (tmp_path / "run" / "run.json").read_bytes()
    page = saved(tmp_path / "run" / "report.html", "mine")
    node.fleetmark(*command, expect=2)
    assert page.read_text() == "mine\n" and (tmp_path / "run" / "run.json").read_bytes() == manifest

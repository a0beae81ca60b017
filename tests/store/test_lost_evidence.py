"""A run that has lost what could have failed a device does not pass."""

import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

from fleetmark.orchestrator.cli.run import show_ending
from fleetmark.orchestrator.model.errors import StorageError
from fleetmark.orchestrator.report.exporters import Format
from fleetmark.orchestrator.report.html import page
from fleetmark.orchestrator.store.folder import as_json, open_folder
from fleetmark.orchestrator.store.reader import read_run
from tests.report.made_up import WRONG, write
from tests.support.network_model import Network
from tests.support.programs import fleetmark
from tests.support.runs import case, device, finish, result, start_run

A = device("a")


def edit(path, change):
    pq.write_table(change(pq.read_table(path)), path)


def begun(folder):
    """A run whose device has passed its case, and had its health read."""
    writer = start_run(folder, [A], [case()])
    writer.add_health([{"run_id": "run", "device_id": "a", "signal": "xid", "part": ""}])
    writer.add([result(A, 1.0)], [])
    writer.flush()
    return writer


def test_removing_the_attempt_that_failed_gives_no_pass(tmp_path):
    writer = begun(tmp_path / "run")
    writer.add([result(A, attempt=2, status="wrong_result")], [])
    run = finish(writer)
    fleetmark("check", run, expect=1)
    edit(run / "measurements.parquet", lambda rows: rows.filter(pc.field("status") == "ok"))
    for command in (["check"], ["check", "--hosts"], ["check", "--format", "prometheus"], ["report"]):
        assert not fleetmark(*command, run, cwd=tmp_path, expect=2).stdout
    assert not (tmp_path / "report.html").exists()


def test_removing_the_device_that_failed_gives_no_pass_even_as_a_reference(tmp_path):
    run = write(tmp_path / "run", {"T4": (8, 1.0)}, changes={"GPU-T4-1": WRONG})
    for name in ("devices", "measurements"):
        edit(run / f"{name}.parquet", lambda rows: rows.filter(pc.field("device_id") != "GPU-T4-1"))
    fleetmark("check", run, expect=2)
    later = write(tmp_path / "later", {"T4": (8, 1.0)}, run_id="later")
    fleetmark("check", later)
    fleetmark("check", later, "--reference", run, expect=2)


def test_a_copy_without_its_health_readings_gives_no_pass(tmp_path):
    finish(begun(tmp_path))
    fleetmark("check", tmp_path)
    (tmp_path / "health.parquet").unlink()
    fleetmark("check", tmp_path, expect=2)


def test_damaged_health_readings_give_no_pass_even_after_they_were_set_aside(tmp_path):
    writer = begun(tmp_path)
    fleetmark("check", tmp_path)
    next(tmp_path.glob("parts/health-*")).write_bytes(b"")
    fleetmark("check", tmp_path, expect=2)
    finish(writer)
    fleetmark("check", tmp_path, expect=2)
    with pytest.raises(StorageError):
        show_ending(open_folder(tmp_path), Format.table)


@pytest.mark.parametrize(("column", "exit_codes"), [("samples", (0, 1)), ("node_load", (2, 2))])
def test_only_a_column_that_no_verdict_rests_on_may_be_dropped(tmp_path, column, exit_codes):
    for changes, exit_code in zip([{}, {"GPU-T4-1": WRONG}], exit_codes, strict=True):
        run = write(tmp_path / str(len(changes)), {"T4": (8, 1.0)}, changes=changes)
        edit(run / "measurements.parquet", lambda rows: rows.drop_columns(column))
        fleetmark("check", run, expect=exit_code)


def test_a_run_that_stopped_between_rounds_gives_no_pass_until_its_pairs_are_measured(tmp_path):
    network = Network(8)
    network.stop_after = 13  # in the fourth round of seven
    stopped = network.sweep(tmp_path / "stopped", pairing="exhaustive")
    assert stopped.progress.done.all()
    stopped.folder.write("run.json", as_json(stopped.manifest | {"state": "interrupted"}))
    fleetmark("check", tmp_path / "stopped", expect=2)
    with pytest.raises(StorageError) as refusal:
        show_ending(stopped.folder, Format.table)
    page.save(read_run(stopped.folder))
    assert str(refusal.value) in (tmp_path / "stopped" / page.NAME).read_text()
    Network(8, run_id="later").sweep(tmp_path / "later")
    fleetmark("check", tmp_path)
    Network(8).sweep(tmp_path / "stopped", pairing="exhaustive", resume=True)
    fleetmark("check", tmp_path / "stopped")

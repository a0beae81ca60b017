import os
import re
import shutil
import signal
import time

import pytest

import fleetmark as library
from fleetmark.orchestrator.model.errors import InputError, StorageError
from fleetmark.orchestrator.store import destination, lease, location, uploader
from fleetmark.orchestrator.store.folder import open_folder
from fleetmark.orchestrator.store.warning import RunWarning
from tests.support import s3
from tests.support.programs import end_tree, fleetmark, free_port, until, write_sweep
from tests.support.runs import case, device, finish, result, start_run, write_run
from tests.support.without_ray import WithoutRay

pytestmark = [s3.needs_s3, pytest.mark.slow]
A, B = device("a"), device("b")


@pytest.fixture(scope="module")
def _credentials():
    with pytest.MonkeyPatch.context() as patch:
        for name, value in s3.VARIABLES.items():
            patch.setenv(name, value)
        yield


@pytest.fixture(scope="module")
def server(tmp_path_factory, _credentials):
    with s3.Server(tmp_path_factory.mktemp("s3")) as started:
        yield started


@pytest.fixture(autouse=True)
def _quick_lease(monkeypatch):
    monkeypatch.setattr(lease, "BEAT_SECONDS", 0.2)
    monkeypatch.setattr(lease, "SETTLE_SECONDS", 0.1)


def test_a_sweep_goes_to_a_uri_is_read_from_it_and_shows_no_secret(server, tmp_path):
    uri = server.uri("runs/sweep", login=f"{s3.KEY}:{s3.SECRET}@")
    node = WithoutRay({"node": ""}, AWS_ACCESS_KEY_ID=None, AWS_SECRET_ACCESS_KEY=None)
    env = node.environment
    sweep = write_sweep(tmp_path, {"name": "nap", "command": ["true"]})
    done = node.fleetmark("run", sweep, "--output", uri, cwd=tmp_path)
    assert fleetmark("compare", uri, env=env).stdout == done.stdout
    assert "No case was profiled" in fleetmark("layers", uri, env=env, expect=2).stderr
    folder = open_folder(uri)
    assert folder.names() == [
        "comparison.parquet",
        "devices.parquet",
        "health.parquet",
        "measurements.parquet",
        "report.html",
        "run.json",
    ]
    assert (
        "s3://runs/sweep" in done.stderr and s3.SECRET not in done.stderr + folder.read("run.json").decode()
    )
    assert "already exists" in fleetmark("run", sweep, "--output", uri, env=env, expect=2).stderr


def test_a_destination_is_tried_first(server):
    nobody = f"s3://runs/x?endpoint_override=127.0.0.1:{free_port()}&scheme=http&region=us-east-1"
    for uri in (server.uri("runs/x", login=f"{s3.KEY}:wrong-secret@"), nobody):
        with pytest.raises(StorageError, match="Can't write to s3://runs/x") as refusal:
            location.choose(uri, "id")
        assert "wrong-secret" not in str(refusal.value)


def test_the_lease_keeps_a_second_driver_out_until_the_first_is_dead(server, monkeypatch):
    uri = server.uri("runs/leased")
    first = start_run(uri, [A, B], [case()])
    first.add([result(A, 1.0)], [])
    with pytest.raises(InputError, match="another driver"):
        start_run(uri, [A, B], [case()], resume=True)
    until(lambda: library.load(uri)["status"].tolist() == ["ok", "not_run"])

    first._destination._lease._stop.set()  # as if it were frozen
    first._destination._lease._thread.join()  # or its last beat could still land
    monkeypatch.setattr(lease, "STALE_SECONDS", 0.5)  # not before, or a slow beat would look like a death
    second = start_run(uri, [A, B], [case()], resume=True)
    second.add([result(B, 2.0)], [])
    finish(second)
    with pytest.raises(StorageError, match="taken over") as failure:
        finish(first)
    shutil.rmtree(re.search(r"saved in (\S+) instead", str(failure.value))[1])
    assert library.load(uri)["value"].tolist() == [1, 2]


def write_through_an_outage(server, monkeypatch, begin_outage):
    warnings = []
    writer = start_run(server.uri("runs/outage"), [A, B], [case()], warn=warnings.append)
    writer.add([result(A, 1.0)], [])
    until(lambda: library.load(server.uri("runs/outage"))["status"][0] == "ok")
    assert not warnings
    begin_outage()
    monkeypatch.setattr(uploader, "SILENT_SECONDS", 1)  # not before, or a slow write would look like one
    writer.add([result(B, 2.0)], [])
    writer.flush()
    until(lambda: warnings)
    assert "The run continues in" in warnings[0]
    return writer


def test_after_an_outage_the_backlog_arrives_while_the_run_goes_on(server, monkeypatch):
    def freeze():
        server.process.send_signal(signal.SIGSTOP)
        os.waitpid(server.process.pid, os.WUNTRACED)  # until every thread has stopped

    try:
        writer = write_through_an_outage(server, monkeypatch, freeze)
    finally:
        server.process.send_signal(signal.SIGCONT)
    until(lambda: library.load(server.uri("runs/outage"))["value"].tolist() == [1, 2])
    assert library.load(finish(writer))["value"].tolist() == [1, 2]


@pytest.mark.usefixtures("_credentials")
def test_an_outage_that_lasts_loses_nothing(tmp_path, monkeypatch):
    with s3.Server(tmp_path) as doomed:  # not the one that the other tests share
        writer = write_through_an_outage(doomed, monkeypatch, lambda: end_tree(doomed.process.pid))
    monkeypatch.setattr(destination, "PATIENCE_SECONDS", 1)
    with pytest.raises(StorageError) as failure:
        finish(writer)
    spool = re.search(r"saved in (\S+) instead", str(failure.value))[1]
    assert library.load(spool)["value"].tolist() == [1, 2]
    shutil.rmtree(spool)


def test_a_uri_of_runs_stands_for_all_of_them(server):
    login = f"{s3.KEY}:{s3.SECRET}@"
    for night in ("one", "two"):
        gpu = device("a", run_id=night)
        write_run(server.uri(f"nightly/{night}", login=login), [gpu], [result(gpu, 1.0)])
    open_folder(server.uri("nightly")).write("notes.txt", b"not a run")
    with pytest.warns(UserWarning, match="left out: notes.txt") as warned:
        rows = library.load(server.uri("nightly", login=login))
    assert sorted(rows["run_id"]) == ["one", "two"]
    assert s3.SECRET not in str(warned[0].message)


class SignalledOnOpening:
    """A file system at which a signal arrives just after a stream was opened, and before it has content."""

    def __init__(self, file_system):
        self._file_system = file_system

    def open_output_stream(self, path):
        stream = self._file_system.open_output_stream(path)
        os.kill(os.getpid(), signal.SIGINT)
        time.sleep(0.1)
        return stream

    def __getattr__(self, name):
        return getattr(self._file_system, name)


@pytest.fixture
def _interruptible():
    """Make SIGINT raise KeyboardInterrupt, which a shell's background job would ignore."""
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, inherited)


@pytest.mark.usefixtures("_interruptible")
def test_a_signal_during_a_write_leaves_the_object_whole(server):
    folder = open_folder(server.uri("runs/signalled"))
    folder.write("run.json", b"old")
    folder._file_system = SignalledOnOpening(folder._file_system)
    with pytest.raises(KeyboardInterrupt):
        folder.write("run.json", b"new")
    assert folder.read("run.json") == b"new"


def test_a_folder_of_runs_is_read_whole_or_refused(server):
    for name in ("monday", "tuesday"):
        one = device(name, run_id=name)
        write_run(server.uri(f"runs/nightly/{name}"), [one], [result(one, 1.0)])
    nightly = open_folder(server.uri("runs/nightly"))
    nightly.write("notes.txt", b"mine")
    with pytest.warns(RunWarning):
        assert library.load(nightly.location)["device_id"].tolist() == ["monday", "tuesday"]
    nightly.remove("tuesday/run.json")
    with pytest.warns(RunWarning), pytest.raises(InputError, match="tuesday"):
        library.load(nightly.location)


def test_a_report_replaces_only_a_report(server):
    run = write_run(server.uri("runs/reported"), [A], [result(A, 1.0)])
    pages = open_folder(server.uri("runs/pages"))
    pages.write("mine.html", b"mine")
    for name, code in [("new.html", 0), ("new.html", 0), ("mine.html", 2)]:
        fleetmark("report", run, "--output", server.uri(f"runs/pages/{name}"), expect=code)
    assert pages.read("mine.html") == b"mine"

"""The public functions give what their commands print."""

import inspect
import json
import os
import pickle
import signal
import subprocess
import sys

import pytest
import typer

import fleetmark
from fleetmark.orchestrator import cli
from tests.support import programs
from tests.support.deliveries import delivery, printed_rows
from tests.support.programs import environment


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("functions")
    pools = ["X1"] * 6 + ["X2"] * 3
    delivery(folder / "old", [1.0, 1.0, 1.01, 0.99, 1.02, 0.98, 0.5, 0.51, 0.49], run_id="a", pools=pools)
    delivery(folder / "new", [2.0, 1.0, 1.01, 0.99, 1.02, 0.98, 0.5, 0.51, 0.49], run_id="b", pools=pools)
    (folder / "prices.csv").write_text("pool,price_per_hour\nX1,1\nX2,3\n")
    return folder


def records(frame):
    """Return the rows as JSON has them."""
    rows = frame.astype(object).where(frame.notna(), None).to_dict("records")
    return json.loads(json.dumps(rows, default=list))


@pytest.mark.parametrize("command", ["check", "compare", "rank", "cost", "diff", "history"])
def test_a_function_returns_its_commands_rows_notes_and_exit_code(folder, command):
    runs = [folder / "old", str(folder / "new")]
    options = {"prices": folder / "prices.csv"} if command in ("rank", "cost") else {}
    frame = getattr(fleetmark, command)(runs, **options)
    flags = ["--prices", options["prices"]] if options else []
    done = programs.fleetmark(command, *runs, *flags, "--format", "json", expect=frame.attrs["exit_code"])
    assert records(frame) == json.loads(done.stdout)
    assert frame.equals(getattr(fleetmark, command)(*runs, **options))
    assert frame.attrs["notes"] == done.stderr.splitlines()
    assert b"orchestrator" not in pickle.dumps(frame)


@pytest.mark.parametrize(("name", "command"), typer.main.get_command(cli.app).commands.items())
def test_every_option_is_a_documented_parameter_with_the_same_default(name, command):
    function = getattr(fleetmark, {"import": "import_results", "workloads": "list_workloads"}.get(name, name))
    parameters = inspect.signature(function).parameters
    only_for_terminals = {"form", "details", "dry_run", *(("hosts", "passing_hosts") * (name == "check"))}
    keywords = {"pools": "pool", "hosts": "host", "device_ids": "device_id"}
    flags = {
        keywords.get(one.name, one.name): one for one in command.params if one.name not in only_for_terminals
    }
    assert set(parameters) == set(flags)
    for keyword, flag in flags.items():
        assert f"{keyword}: {flag.help}" in function.__doc__
        if not flag.required:
            assert (parameters[keyword].default or None) == (flag.default or None)


def test_a_wrong_call_is_a_type_error_that_names_the_function(folder):
    with pytest.raises(TypeError, match=r"rank\(\) .* 'price'"):
        fleetmark.rank(folder / "old", price="prices.csv")
    with pytest.raises(TypeError, match=r"cost\(\) .* 'prices'"):
        fleetmark.cost(folder / "old")


def test_none_stands_for_an_options_default_and_a_path_has_no_label(tmp_path):
    run = delivery(tmp_path / "a=b", [1.0] * 3)
    assert set(fleetmark.check(run, reference=None, pool=None, criteria=None)["pool"]) == {"X1"}


@pytest.mark.filterwarnings("ignore:.*also has the figures")
def test_check_takes_its_options(folder, tmp_path):
    rejects = fleetmark.check(
        folder / "new", reference=folder / "old", rejects=True, evidence=tmp_path / "c.zip"
    )
    assert rejects[["device_id", "measured_value"]].to_numpy().tolist() == [["GPU-0", 2.0]]
    assert (rejects.attrs["hosts"], rejects.attrs["exit_code"]) == (["node0"], 1)
    assert fleetmark.check(tmp_path / "c.zip", rejects=True).equals(rejects)

    nothing = fleetmark.check(folder / "old", rejects=True)
    assert nothing.empty
    assert list(nothing) == list(rejects)
    assert nothing["measured_value"].dtype == float


def test_load_and_compare_take_lists_and_generators(folder):
    runs = [folder / "old", folder / "new"]
    assert (
        len(fleetmark.load(runs))
        == len(fleetmark.load(run for run in runs))
        == len(fleetmark.load(*runs))
        == 18
    )
    assert set(fleetmark.compare(runs, baseline="X1")["pool"]) == {"X1", "X2"}


def test_cost_takes_a_demand(folder):
    costs = fleetmark.cost(folder / "old", prices=folder / "prices.csv", pool="X2", demand=1000)
    assert costs[["rate", "devices_needed"]].to_numpy().tolist() == [[pytest.approx(200, rel=0.01), 5]]


def test_report_writes_the_page(folder, tmp_path):
    frame = fleetmark.report([folder / "new"], output=tmp_path / "page.html", prices=folder / "prices.csv")
    assert "SN0" in (tmp_path / "page.html").read_text()
    assert frame.attrs["output"] == str(tmp_path / "page.html")
    assert set(frame["pool"]) == {"X1", "X2"}


def test_an_import_can_be_read_back(tmp_path):
    (tmp_path / "in.csv").write_text("card,case,value,unit\na,job,2,s")
    rows = fleetmark.import_results(
        tmp_path / "in.csv", output=tmp_path / "run", column={"device_id": "card"}, constants="pool=X1"
    )
    assert rows[["device_id", "pool", "value"]].to_numpy().tolist() == [["a", "X1", 2]]
    assert fleetmark.load(rows.attrs["output"])["value"].tolist() == [2]


def test_the_workloads_are_listed():
    listed = json.loads(fleetmark.list_workloads().to_json(orient="records"))
    assert listed == printed_rows("workloads", expect=0)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda run: fleetmark.check([]), "at least one run"),
        (lambda run: fleetmark.load([run, 3]), "type int"),
        (lambda run: fleetmark.check(fleetmark.load(run)), "type DataFrame"),
        (lambda run: fleetmark.check(run, fail_on="pass"), "fail or warn"),
        (lambda run: fleetmark.diff([run]), "two runs"),
        (lambda run: fleetmark.rank(run, electricity=float("nan")), "--electricity"),
        (lambda run: fleetmark.rank(run, equivalent_to=0), "--equivalent-to"),
        (lambda run: fleetmark.layers(run), "was profiled"),
        (lambda run: fleetmark.import_results(run, source="cvs"), "Did you mean 'csv'"),
        (lambda run: fleetmark.submit("quick", attach="job"), "takes no sweep"),
        (lambda run: fleetmark.devices(address="local", runtime_env=run), "--runtime-env is for a job"),
    ],
)
def test_bad_input_raises_the_public_error(folder, call, words):
    with pytest.raises(fleetmark.FleetmarkError, match=words) as raised:
        call(folder / "old")
    assert raised.value.exit_code == 2


def test_importing_the_package_and_the_command_line_loads_nothing_heavy():
    code = "import sys, fleetmark.orchestrator.cli; print({'pandas', 'ray', 'torch'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], env=environment(), text=True) == "set()\n"


@pytest.mark.slow
def test_devices_lists_this_machine_without_touching_the_callers_signals(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    handler = signal.getsignal(signal.SIGTERM)
    frame = fleetmark.devices(address="local", device="cpu")
    assert frame[["kind", "host"]].to_numpy().tolist() == [["cpu", os.uname().nodename]]
    assert signal.getsignal(signal.SIGTERM) is handler
    assert b"orchestrator" not in pickle.dumps(frame)

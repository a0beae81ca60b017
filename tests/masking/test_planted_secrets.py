"""Plants made-up secrets in real runs, and searches all that is stored or printed for them."""

import io
import json
import shlex
import sys
import zipfile

import pyarrow.parquet as pq
import pytest

import fleetmark as library
from fleetmark.orchestrator.inputs.sweeps import loader
from fleetmark.orchestrator.inputs.sweeps.expand import Expansion
from fleetmark.orchestrator.model.device import Fleet
from fleetmark.orchestrator.model.errors import InputError
from fleetmark.orchestrator.model.options import RunOptions
from fleetmark.orchestrator.session import plan
from fleetmark.orchestrator.store.reader import read_run
from tests.support.programs import fleetmark, running, until, write_sweep
from tests.support.without_ray import PROGRAM, WithoutRay

RATE = {"regex": r"rate (\S+)", "unit": "tokens/s"}
# Fleetmark as it was when it stored secrets, and made its ids with them.
UNMASKED = """
from fleetmark.orchestrator.model import masking
from tests.support import without_ray
masking.Secrets._replace = lambda self, text, spans: text
masking.of_cases = lambda cases, known: [masking.Secrets() for _ in cases]
masking.request = lambda options, *_: options
without_ray.main()
"""
WORKLOAD = """
from fleetmark import workload

@workload
def download(device, api_key: str, site: str = "", size: int = 1):
    raise ValueError(f"{len(api_key)} {len(site)}: nobody knows {api_key} or {site}")
"""


def texts_in(name, content):
    if name.endswith(".zip"):
        with zipfile.ZipFile(io.BytesIO(content)) as members:
            return " ".join(texts_in(member, members.read(member)) for member in members.namelist())
    if name.endswith(".parquet"):
        return str(pq.read_table(io.BytesIO(content)).to_pylist())
    return content.decode()


def stored_in(folder):
    return " ".join(texts_in(file.name, file.read_bytes()) for file in folder.rglob("*") if file.is_file())


def all_shown(run, folder):
    """Return what the commands print of a run in which a case failed, and the files that they write."""
    folder.mkdir()
    done = [
        fleetmark("check", run, "--evidence", folder / "claim.zip", expect=1),
        *(fleetmark("check", run, "--format", form, expect=1) for form in ("junit", "json")),
        fleetmark("compare", run, "--format", "csv", expect=1),
        fleetmark("report", run, "--output", folder / "report.html"),
    ]
    frames = library.load(run).to_csv() + library.history(run).to_csv()
    return " ".join(each.stdout + each.stderr for each in done) + stored_in(folder) + frames


def script(name, text, *arguments, **keys):
    return {"name": name, "command": ["sh", "-c", text, "sh", *arguments], "parse": RATE, **keys}


def test_the_program_gets_its_secrets_and_nothing_else_does(tmp_path):
    (tmp_path / "download.py").write_text(WORKLOAD)
    given = ("{t}", "--key", "FAKE-argument", "--max-tokens", "256", "{env:ON_NODE}")
    sweep = write_sweep(
        tmp_path,
        script("good", 'echo "$@" > seen; echo rate 5', "--hf-token", *given, params={"t": "x"}),
        script("bad", "echo denied $2 $3 $VENDOR_TOKEN; exit 1", "--pass", "FAKE2", "{env:ON_NODE}"),
        script("long", f"echo $2 {'x' * 390}; exit 1", "--pass", "FAKE" * 8),
        script("hung", "echo $2; sleep 60", "--auth", "FAKE3", timeout=1),
        script("wrong", "echo BAD $2", "--auth", "FAKE4") | {"parse": RATE | {"fail": "BAD"}},
        script("named", "echo rate 5 $2", "--auth", "FAKE5")
        | {"parse": RATE | {"regex": r"rate (\S+) (?P<benchmark>\S+)"}},
        script("unset", "echo rate 5", "{env:NOWHERE}"),
        {"name": "llm", "serve": ["sh", "-c", "echo $2; exit 1", "{port}", "--api-key", "FAKE6"]},
        {"file": "download.py", "params": {"api_key": "FAKE7", "site": "{env:ON_NODE}"}},
        retries=0,
    )
    node = WithoutRay({"node": ""}, VENDOR_TOKEN="FAKE-env", ON_NODE="FAKE-n")
    arguments = ("run", sweep, "--set", "t=FAKE-set", "--output", tmp_path / "run")
    done = [node.fleetmark(*arguments, "--dry-run"), node.fleetmark(*arguments, expect=1)]

    seen = "--hf-token FAKE-set --key FAKE-argument --max-tokens 256 FAKE-n"
    assert (tmp_path / "seen").read_text().strip() == seen
    rows = library.load(tmp_path / "run").set_index("workload")
    assert "5 6: nobody knows <secret> or <secret>" in rows["message"]["download"]
    assert "NOWHERE" in rows["message"]["unset"] and rows["status"]["unset"] == "error"
    assert '"--max-tokens","256"' in rows["params"]["good"]
    everything = " ".join(each.stdout + each.stderr for each in done) + stored_in(tmp_path / "run")
    assert "AKE" not in everything + all_shown(tmp_path / "run", tmp_path / "shown")


class Interrupted:
    """A run that was killed in its last case, which notes the token that it is given."""

    def __init__(self, folder, node, is_masked=True):
        self.run, self._seen = folder / "run", folder / "seen"
        token = {"params": {"token": "placeholder"}}
        self.sweep = write_sweep(
            folder,
            script("first", "echo rate 5 a", "{token}", **token)
            | {"parse": RATE | {"regex": r"rate (\S+) (?P<benchmark>\S+)"}},
            script("keyed", "echo rate 5", "{key}", params={"key": ["customer", "timestamp"]}),
            script("bad", "echo BAD $2", "--pass", "FAKE2") | {"parse": RATE | {"fail": "BAD"}},
            script("last", "echo $1 > seen; [ -e go ] || sleep 60; echo rate 5", "{token}", **token),
            retries=0,
        )
        arguments = [
            "run",
            self.sweep,
            "--set",
            "token=FAKE-one",
            "--set",
            "timeout=99",
            "--output",
            self.run,
        ]
        program = [sys.executable, "-c", UNMASKED] if not is_masked else PROGRAM
        with running([*program, *arguments], node.environment) as driver:
            until(self._seen.exists)
            driver.terminate()
            driver.wait()
        (folder / "go").touch()
        self._seen.unlink()
        if not is_masked:
            manifest = json.loads((self.run / "run.json").read_text())
            del manifest["is_masked"]
            (self.run / "run.json").write_text(json.dumps(manifest))
        self.resume = ("--resume", "--output", self.run)

    def token_seen(self):
        return self._seen.read_text().strip() if self._seen.exists() else None

    def check_complete(self):
        rows = library.load(self.run).query("status in ('ok', 'wrong_result', 'not_run')")
        assert sorted(rows["status"]) == [*["ok"] * 4, "wrong_result"] and rows["case_id"].is_unique


@pytest.mark.slow
def test_a_resume_asks_for_a_secret_that_it_cannot_find(tmp_path):
    node = WithoutRay({"node": ""})
    run = Interrupted(tmp_path, node)
    for sweep in ([], [run.sweep, "--set", "timeout=99"]):
        assert "--set token=" in node.fleetmark("run", *sweep, *run.resume, expect=2).stderr
    # A submitted resume brings its own cases, which have the sweep's placeholder.
    cases = Expansion(loader.load(str(run.sweep), overrides=["timeout=99"])).cases("cpu", {})
    with pytest.raises(InputError, match="--set token="):
        plan.for_resume(read_run(run.run), RunOptions(), Fleet(kind="cpu", devices=[], warnings=[]), cases)
    assert run.token_seen() is None
    node.fleetmark("run", *run.resume, "--set", "token=FAKE-two", expect=1)
    assert run.token_seen() == "FAKE-two" and "FAKE" not in stored_in(run.run)
    run.check_complete()


@pytest.mark.slow
def test_a_resume_and_a_retest_read_the_secret_from_its_variable_again(tmp_path):
    run = Interrupted(tmp_path, WithoutRay({"node": ""}, VENDOR_TOKEN="FAKE-one"))
    WithoutRay({"node": ""}, VENDOR_TOKEN="FAKE-two").fleetmark("run", *run.resume, expect=1)
    assert run.token_seen() == "FAKE-two"
    run.check_complete()
    retest = shlex.split(library.check(run.run)["retest"][0])[1:]
    WithoutRay({"node": ""}, VENDOR_TOKEN="FAKE-new").fleetmark(*retest, cwd=tmp_path, expect=1)
    assert run.token_seen() == "FAKE-new" and "FAKE" not in stored_in(tmp_path / "results")


@pytest.mark.slow
def test_a_run_that_has_its_secrets_is_shown_masked_and_resumes(tmp_path):
    node = WithoutRay({"node": ""})
    run = Interrupted(tmp_path, node, is_masked=False)
    assert "FAKE-one" in stored_in(run.run) and "BAD FAKE2" in stored_in(run.run)
    assert "FAKE" not in all_shown(run.run, tmp_path / "before")

    done = node.fleetmark("run", *run.resume, expect=1)
    assert run.token_seen() == "FAKE-one" and "with 1 to measure" in done.stderr
    run.check_complete()
    assert "FAKE" not in done.stdout + done.stderr + all_shown(run.run, tmp_path / "after")
    node.fleetmark("run", run.sweep, "--set", "token=FAKE-two", "--output", tmp_path / "new", expect=1)
    old, new = (library.load(each)[["case", "case_id", "params"]] for each in (run.run, tmp_path / "new"))
    assert set(map(tuple, old.to_numpy())) == set(map(tuple, new.to_numpy()))


def test_an_import_is_shown_masked_and_keeps_its_keys(tmp_path):
    rows = [f"gpu0,A,fetch https://me:FAKE1@host key={key},5,s" for key in ("Size2", "Size3")]
    (tmp_path / "in.csv").write_text("\n".join(["device_id,pool,case,value,unit", *rows]))
    fleetmark("import", tmp_path / "in.csv", "--output", tmp_path / "run")
    shown = library.load(tmp_path / "run")
    assert "FAKE" not in shown.to_csv() and shown["case"].str[-5:].tolist() == ["Size2", "Size3"]

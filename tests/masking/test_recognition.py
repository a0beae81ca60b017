"""What counts as a secret, and what masking does to the cases of a sweep. Every credential is made up."""

import json
import time

import pyarrow.compute as pc
import pytest

from fleetmark.orchestrator.inputs.sweeps import loader
from fleetmark.orchestrator.inputs.sweeps.expand import Expansion
from fleetmark.orchestrator.model import masking
from fleetmark.orchestrator.model.errors import InputError
from fleetmark.orchestrator.model.masking import Secrets
from fleetmark.orchestrator.model.secret_patterns import HINT
from tests.support.programs import write_sweep

BODY = "FAKE0123456789abcdefghijklmnopqrstuv"


def cases_of(folder, *workloads, overrides=()):
    return Expansion(loader.load(str(write_sweep(folder, *workloads)), overrides=overrides)).cases("cpu", {})


def command(*words, **params):
    return {"name": "job", "command": ["bench", *words], "params": params}


def names(case):
    return case.case_id, case.label, case.canonical_params


SECRET_ARGUMENTS = [
    *([option, "FAKE1"] for option in ("--key", "--pass", "--auth", "-token", "--hfToken", "--password")),
    ["--license-key=FAKE1"],
    ["--password=FAKE1 and, FAKE2"],
    ["--token", "-FAKE1x"],
    ["NGC_KEY=FAKE1"],
    ["PGPASSWORD=FAKE1"],
    ["--env=AWS_SECRET_ACCESS_KEY=a/FAKE1+c"],
    ["HF_TOKEN_PROD=FAKE1abcdefgh"],
    ["-H", "Authorization: Bearer FAKE1"],
    ["-H", "X-Api-Key: FAKE1"],
    ["-H", "Cookie: a=FAKE1; b=FAKE2"],
    ["-u", "me:FAKE1"],
    ["https://me:FAKE1@host/x"],
    ["postgres://me:a/FAKE1@b@db/x"],
    ["https://FAKE1@host/x.git"],
    ["https://host/x?n=1&X-Amz-Signature=FAKE1&sig=FAKE2"],
    ["--config", '{"api_key": "FAKE1 FAKE2", "n": 1}'],
    ["-c", "TOKEN=FAKE1 bench --secret 'FAKE1 FAKE2'"],
    ["-c", "main(['--api-key', 'FAKE1'])"],
    *([prefix + BODY] for prefix in ("hf_", "ghp_", "sk-proj-", "nvapi-", "xoxb-", "glpat-", "AIza")),
    ["AKIAFAKE0123456789AB"],
    ["eyJhbGciOiJI.FAKE1.FAKE2"],
    ["-----BEGIN PRIVATE KEY-----\nFAKE1\n-----END PRIVATE KEY-----"],
]


@pytest.mark.parametrize("words", SECRET_ARGUMENTS, ids=" ".join)
def test_a_secret_argument_reaches_only_the_program_and_makes_no_new_case(tmp_path, words):
    (case,) = cases_of(tmp_path, command(*words, "--n", "1"))
    assert "FAKE" not in str(names(case)) and list(case.command.argv[1:-2]) == words
    (renewed,) = cases_of(tmp_path, command(*(word.replace("FAKE", "MADE") for word in words), "--n", "1"))
    (other,) = cases_of(tmp_path, command(*words, "--n", "2"))
    assert names(renewed) == names(case) and other.case_id != case.case_id
    assert Secrets().params(case.params) == case.params


@pytest.mark.parametrize(
    "words",
    [
        ["--max-tokens", "256", "--tokenizer", "x", "--key-length", "128", "max_tokens=256", "--key", "256"],
        ["--pass", "forward", "--pass=2", "--auth", "none", "--sort-key", "name", "--eos-token", "</s>"],
        ["--token-file", "/run/token", "--kv-key-dtype", "fp8_e4m3", "--passes", "many", "--monkey", "x"],
        ["--use-auth-token", "--model", "m", "--no-auth", "model.bin", "ms_per_token=5.25"],
        ["--total-token", "131072", "--key", "name"],
        ["docker://image:1.2@sha256:abc", "http://host:8000/a@b", "ssh://git@host/x", "-u", "1000:1000"],
        ["-c", 'bench --token $HF_TOKEN --key "${KEY}" --password "$(cat x)"; echo per token: 5ms'],
        ["hf_transfer_benchmark_large", "sk-learn-random-forest-v2", "Key::compare"],
    ],
)
def test_ordinary_arguments_stay(tmp_path, words):
    parse = {"regex": r"token: took (\S+)", "unit": "tokens/s"}
    (case,) = cases_of(tmp_path, command(*words) | {"parse": parse})
    assert case.params["command"][1:] == words and not case.real_params


def test_a_script_keeps_what_follows_its_secret(tmp_path):
    (case,) = cases_of(tmp_path, command("-c", "TOKEN=FAKE1 bench large", "key=FAKE2,n=3"))
    assert case.params["command"][2:] == ["TOKEN=<secret> bench large", "key=<secret>,n=3"]


@pytest.mark.parametrize("words", [["--api-key", "{k}"], ["https://me:{k}@host"], ["--auth", "me+{k}"]])
def test_a_parameter_is_a_secret_by_where_it_is_filled_in(tmp_path, words):
    (case,) = cases_of(tmp_path, command(*words, k="x"), overrides=["k=FAKE1"])
    assert "FAKE" not in str(names(case)) + case.secrets.option("k=FAKE1", {})


def test_a_secret_of_one_entry_is_masked_in_the_others(tmp_path):
    entries = command("--token", "{t}", t="x"), command("{t}", "{n}", t="x", n=1024) | {"name": "other"}
    _, case = cases_of(tmp_path, *entries, overrides=["t=FAKE1024"])
    assert case.label == "other[n=1024,t=<secret>]" and "FAKE" not in case.canonical_params


def test_a_secret_of_the_environment_is_masked_under_any_name(tmp_path, monkeypatch):
    monkeypatch.setenv("VENDOR_TOKEN", "FAKE-value")
    monkeypatch.setenv("OTHER_TOKEN", "FAKE-other")
    monkeypatch.setenv("DB_PASSWORD", "large")
    (case,) = cases_of(tmp_path, command("x{a}", "{size}", a="FAKE-value", size="large"))
    assert case.label == "job[a=<secret>,size=large]" and "FAKE" not in case.canonical_params
    assert "OTHER_TOKEN" not in loader.load(str(tmp_path / "sweep.yaml")).variables


@pytest.mark.parametrize(
    ("values", "shown"),
    [(["customer", "timestamp"],) * 2, (["FAKE1", "FAKE2"], ["<secret-1>", "<secret-2>"])],
)
def test_cases_that_differ_only_under_a_secrets_name_stay_apart(tmp_path, values, shown):
    cases = cases_of(tmp_path, command("--key", "{key}", "{n}", "--password", "word", key=values, n=[1, 2]))
    assert [case.label for case in cases] == [f"job[key={key},n={n}]" for key in shown for n in (1, 2)]
    assert len({case.case_id for case in cases}) == 4
    assert {case.params["command"][-1] for case in cases} == {"<secret>"}


def test_a_servers_loads_are_masked(tmp_path):
    def server(secret):
        entry = {"name": "llm", "serve": ["serve", "{port}", "--hf-token={t}"], "params": {"t": secret}}
        (case,) = cases_of(tmp_path, entry | {"request": {"api_key": f"{secret}b", "top_k": 5}})
        assert secret in case.server.argv[-1] and case.server.request["api_key"] == f"{secret}b"
        return names(case), case.server.loads

    assert server("FAKE1") == server("MADE1") and "FAKE" not in str(server("FAKE1"))


@pytest.mark.parametrize(
    "options",
    [
        {"overrides": ["hf_tokn=FAKE1"]},
        {"overrides": ["token=FAKE1,timeout=soon"]},
        {"overrides": [f"timeout=hf_{BODY}"]},
        {"overrides": ["timeout=FAKE-value"]},
        {"workloads": ["gemmm:api_key=FAKE1"]},
    ],
)
def test_an_error_about_the_sweep_shows_no_secret(options, monkeypatch):
    monkeypatch.setenv("VENDOR_TOKEN", "FAKE-value")
    with pytest.raises(InputError) as refusal:
        Expansion(loader.load(None, **options))
    assert "FAKE" not in str(refusal.value)


def test_a_mask_is_filled_in_or_refused(tmp_path, monkeypatch):
    entry = command("{token}", token="x")
    for mask in ("<secret>", "https://<secret>@host", "<secret:VENDOR_TOKEN>"):
        with pytest.raises(InputError, match="--set token="):
            cases_of(tmp_path, entry, overrides=[f"token={mask}"])
    with pytest.raises(InputError, match="--set token="):
        loader.load(None, ["w.py:token=<secret>"])
    assert loader.load(None, ["w.py:token=<secret>"], ["token=FAKE1"]).overrides["token"].value == "FAKE1"
    monkeypatch.setenv("VENDOR_TOKEN", "FAKE,1")
    (case,) = cases_of(tmp_path, entry, overrides=["token=<secret:VENDOR_TOKEN>"])
    assert case.command.argv[1] == "FAKE,1"


def test_a_known_secret_is_masked_however_it_is_quoted():
    secret = 'FAKE/"1\\2'
    text = Secrets([secret]).text(f"{secret} {json.dumps(secret)} {secret!r} FAKE%2F%221%5C2")
    assert "FAKE" not in text


@pytest.mark.parametrize("words", SECRET_ARGUMENTS, ids=" ".join)
def test_the_quick_test_for_stored_runs_misses_nothing(words):
    assert pc.match_substring_regex(json.dumps(words), HINT, ignore_case=True).as_py()


@pytest.mark.parametrize(
    "piece", ["a", "key ", "://a:", "sk-", "token='", "--key=,", " ", "eyJ-", "key=", "key=a1"]
)
def test_a_flood_of_output_is_masked_in_time(piece):
    started = time.process_time()
    masking.output(piece * (100_000 // len(piece)))
    assert time.process_time() - started < 5


def test_a_sweep_that_is_too_large_is_not_parsed(tmp_path):
    (tmp_path / "sweep.yaml").write_text("]" * (loader.MAX_BYTES + 1))
    with pytest.raises(InputError, match="limit"):
        loader.load(str(tmp_path / "sweep.yaml"))

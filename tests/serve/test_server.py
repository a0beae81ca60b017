"""The real case process and client, against the mock server."""

import json
import os
import sys
from types import SimpleNamespace

import pytest

from fleetmark.orchestrator.node.modes.serve import server_process
from fleetmark.orchestrator.node.modes.serve.client import Client
from fleetmark.orchestrator.node.modes.serve.endpoint import wait_for_models
from fleetmark.orchestrator.node.runner import DeviceRunner, Settings
from tests.support import runs
from tests.support.serving import apply_load, case_of, entry, logged, survivors

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def runner():
    runner = DeviceRunner(runs.CPU, Settings(), {})
    yield runner
    runner.close()


@pytest.fixture
def log(tmp_path):
    return tmp_path / "log"


@pytest.fixture
def serve(runner, tmp_path, log):
    def rows(*options, **keys):
        return runner.run(case_of(tmp_path, entry("--log", log, *options, **keys))).measurements

    return rows


def test_one_server_gives_a_row_for_each_concurrency(serve, log):
    rows = serve("--loading", 0.3, "--worker", "--ttft", 0.2, "--tpot", 0.01, concurrency=[4, 1])
    assert [json.loads(row.params)["concurrency"] for row in rows] == [1, 4]
    for row, concurrency in zip(rows, (1, 4), strict=True):
        assert (row.status, row.unit, row.higher_is_better) == ("ok", "tokens/s", True)
        assert 0 < row.value <= 1.2 * concurrency * 6 / 0.25 and row.metrics["ttft_p50_s"] >= 0.2
        assert row.metrics["requests"] >= 2 * concurrency and not row.metrics["failed_requests"]
        assert row.implementation_version == 2
    requests = logged(log, "body")
    assert len(logged(log, "pids")) == 1 and not survivors(log)
    assert max(request["streams"] for request in requests) == 4
    assert len({request["body"]["prompt"] for request in requests}) == len(requests)
    assert all(request["body"]["ignore_eos"] and request["body"]["model"] == "mock" for request in requests)


def test_tokens_are_counted_by_the_server_and_not_by_its_events(serve):
    (row,) = serve("--tokens-per-event", 50, "--tpot", 0.004, concurrency=1, output_tokens=100)
    assert row.is_ok and row.metrics["tpot_p50_s"] == pytest.approx(0.004, rel=0.25)


@pytest.mark.parametrize("options", [["--tokens-per-word", 1.7], ["--chat-only", "--strict"]])
def test_prompts_are_fitted_to_the_servers_tokenizer_and_template(serve, options):
    (row,) = serve(*options, concurrency=1, prompt_tokens=500)
    assert row.is_ok and row.metrics["mean_prompt_tokens"] == pytest.approx(500, abs=1.5)


def test_of_several_models_none_is_guessed(serve, log):
    (row,) = serve("--models=a", concurrency=1, request={"model": "b", "top_k": 5, "temperature": None})
    body = logged(log, "body")[-1]["body"]
    assert row.is_ok and (body["model"], body["top_k"]) == ("b", 5) and "temperature" not in body
    hidden = entry()["serve"]
    (row,) = serve(concurrency=1, serve=["sh", "-c", " ".join([*hidden, "--models a b"])])
    assert row.status == "error" and "request: {model: NAME}" in row.message


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("short", "tokens, not"),
        ("midway", "a worker was lost"),
        ("inflated", "in only 1 bytes of text"),
        ("empty", "was empty"),
        ("cut", "was cut off"),
        ("event", "the engine is dead"),
        ("no-usage", "no `usage`"),
    ],
)
def test_a_bad_reply_fails_its_request(fault, words):
    with server_process.reserved_port() as port:
        argv = [word.format(port=port) for word in entry("--fault", fault)["serve"]]
        process, address = server_process.ServerProcess(argv, None, {}), (server_process.LOOPBACK, port)
        try:
            wait_for_models(address, process.check)
            record = apply_load(Client(address, 30, process.check), 2, 40, 6, seconds=0)
        finally:
            process.stop()
    assert record.has_too_many_failures and all(words in reply.problem for reply in record.replies)


def test_bad_replies_cost_their_load(serve):
    good, bad = serve("--fault", "refuse", "--from-concurrency", 2, "--ttft", 0.05)
    assert good.is_ok and (bad.status, bad.value) == ("error", None) and "the queue is full" in bad.message
    assert bad.metrics["requests"] >= bad.metrics["failed_requests"] >= 20


def test_a_prompt_that_the_server_cuts_short_gives_no_figure(serve):
    (row,) = serve("--context", 100, concurrency=1, prompt_tokens=500)
    assert row.status == "error" and "100 tokens in the prompt, not" in row.message


def test_a_few_failed_requests_are_counted_and_flagged(serve):
    (row,) = serve("--fault", "refuse", "--every", 100, concurrency=50)
    assert row.is_ok and "failed_requests" in row.warnings and row.metrics["failed_requests"] >= 1


@pytest.mark.parametrize(
    ("fault", "status", "words"),
    [
        ("die", "error", "exited with status 3. Its last output: the engine gave up"),
        ("segfault", "crashed", "died of SIGSEGV. Its last output: about to crash"),
        ("oom", "oom", "It had printed: torch.OutOfMemoryError"),
        ("hang", "timeout", "waiting for the GPU"),
        ("ping", "timeout", "no token for 2 s"),
        ("blank", "timeout", "no token for 2 s"),
    ],
)
def test_a_server_that_fails_costs_its_remaining_rows_and_leaves_no_process(serve, log, fault, status, words):
    options = ("--fault", fault, "--from-concurrency", 2, "--ttft", 0.05, "--worker")
    first, *others = serve(*options, concurrency=[1, 4, 8], stall_timeout=2)
    assert first.is_ok and [(row.status, row.value) for row in others] == [(status, None)] * 2
    assert {row.implementation_version for row in others} == {2}
    assert all(words in row.message for row in others) and not survivors(log)


@pytest.mark.parametrize(
    ("argv", "status", "words"),
    [
        (["no-such-server"], "error", "Can't run 'no-such-server'"),
        (["sh", "-c", "echo no such model; exit 1"], "error", "Its last output: no such model"),
        (["sh", "-c", "echo loading weights; sleep 3000"], "timeout", "Its last output: loading weights"),
        (["sh", "-c", "echo Not enough GPU memory; exit 1"], "oom", "Not enough GPU memory"),
        (["sh", "-c", "echo Loaded weights leave no GPU memory; exit 1"], "oom", "leave no GPU memory"),
    ],
)
def test_a_server_that_never_gets_ready_costs_every_row(serve, argv, status, words):
    rows = serve(serve=[*argv, "{port}"], timeout=3)
    assert len({row.case_id for row in rows}) == 2
    assert all(row.status == status and words in row.message for row in rows)


def test_a_server_does_not_inherit_the_launchers_variables(monkeypatch):
    for name in ("SLURM_JOB_ID", "PMIX_RANK", "KEPT"):
        monkeypatch.setenv(name, name)
    process = server_process.ServerProcess(["sh", "-c", "echo [$SLURM_JOB_ID$PMIX_RANK$KEPT]"], None, {})
    with pytest.raises(server_process.ServerFailed, match=r"\[KEPT\]"):
        process.check(10)


def test_a_port_is_reserved_until_its_server_ends(monkeypatch):
    with server_process.reserved_port() as first, server_process.reserved_port() as second:
        monkeypatch.setattr(server_process, "PORTS", [first, second])
        with pytest.raises(server_process.CannotRun), server_process.reserved_port():
            pass
    with server_process.reserved_port() as port:
        assert port in (first, second)


def test_the_listener_must_be_the_cases_own_and_is_named_if_it_is_exposed(monkeypatch):
    def listener(ip, pid):
        connection = SimpleNamespace(status="LISTEN", laddr=SimpleNamespace(ip=ip, port=20_000), pid=pid)
        monkeypatch.setattr(server_process.psutil, "net_connections", lambda _: [connection])
        return server_process.exposed_address(20_000)

    assert listener("127.0.0.1", os.getpid()) is None and listener("::", os.getpid()) == "::"
    with pytest.raises(server_process.CannotRun, match="did not start"):
        listener("127.0.0.1", None)


@pytest.mark.parametrize(
    ("argv", "is_added"),
    [
        (["/opt/bin/vllm", "serve", "m"], True),
        ([sys.executable, "-m", "vllm.entrypoints.openai.api_server"], True),
        (["vllm", "serve", "m", "--host=::1"], False),
        (["conda", "run", "-n", "vllm", "llama-server"], False),
    ],
)
def test_vllm_is_kept_on_loopback(argv, is_added):
    assert server_process.on_loopback(argv)[len(argv) :] == (["--host", "127.0.0.1"] if is_added else [])

"""Whether the serving client agrees with guidellm, against llama.cpp on the CPU.

Both load one server at the same time, with as many streams each, so that its drift hits both alike.

`llama-server` and `guidellm` are taken from PATH. SERVE_MODEL names a GGUF file, and SERVE_TOKENIZER the
folder of the same model's tokenizer, which guidellm needs. SERVE_SECONDS sets the length of a block.
"""

import itertools
import json
import os
import random
import shutil
import subprocess
import tempfile
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from fleetmark.orchestrator.model.serving import Load
from fleetmark.orchestrator.node.modes.serve.client import Client
from fleetmark.orchestrator.node.modes.serve.endpoint import WORDS, Endpoint, wait_for_models
from fleetmark.orchestrator.node.modes.serve.figures import measurement_of
from fleetmark.orchestrator.node.modes.serve.load import LENGTH_SPREAD, LoadGenerator
from tests.benchmarks.common import verdict
from tests.support import programs

CONCURRENCIES = (1, 4)
PROMPT_TOKENS, OUTPUT_TOKENS = 24, 24
SECONDS = float(os.environ.get("SERVE_SECONDS", 20))  # of a block
BLOCKS = 4
RAMP_SECONDS = 2
MAX_NOISE = 0.25  # beyond this, agreement would prove nothing
FIGURES = ("throughput", "TTFT", "TPOT")


def main():
    missing = [name for name in ("llama-server", "guidellm") if not shutil.which(name)]
    missing += [name for name in ("SERVE_MODEL", "SERVE_TOKENIZER") if name not in os.environ]
    if missing:
        print(f"Skipped, for lack of {', '.join(missing)}.")
        return
    started = time.monotonic()
    port = programs.free_port()
    address = ("127.0.0.1", port)
    # One server answers both clients, so that only they differ.
    with programs.running(engine(port), programs.environment()) as server:

        def check_server():
            assert server.poll() is None, "llama-server has ended"

        wait_for_models(address, check_server)
        client = Client(address, 60, check_server)
        endpoint = Endpoint(client, {})
        endpoint.negotiate()
        results = [side_by_side(client, endpoint, port, concurrency) for concurrency in CONCURRENCIES]
    for concurrency, (own, peer) in zip(CONCURRENCIES, results, strict=True):
        for column, name in enumerate(FIGURES):
            mine, its = own[:, column].mean(), peer[:, column].mean()
            noise = np.ptp(peer[:, column]) / its
            figure = f"{mine:.4g} against {its:.4g} ({mine / its - 1:+.1%})"
            target = f"within the {noise:.1%} that guidellm's {len(peer)} blocks span"
            what = f"{name}, concurrency {concurrency}"
            if noise > MAX_NOISE:
                print(f"{what}: {figure} (target: {target}) too noisy to tell")
            else:
                verdict(what, figure, target, abs(mine / its - 1) <= noise)
    print(f"Took {time.monotonic() - started:.0f} s.")


def on_cpu(choose):
    return ["taskset", "--cpu-list", str(choose(os.sched_getaffinity(0)))]


def engine(port):
    """On one core, so that neither client takes time from it. No prompt is answered from its cache."""
    options = f"--port {port} --threads 1 --parallel 8 --ctx-size 2048 --cache-ram 0 --no-cache-prompt"
    return [
        *on_cpu(max),
        "llama-server",
        "--model",
        os.path.abspath(os.environ["SERVE_MODEL"]),
        *options.split(),
    ]


def side_by_side(client, endpoint, port, concurrency):
    """The FIGURES of each block: from the client that a `serve:` entry uses, and from guidellm meanwhile."""
    load = Load(concurrency=concurrency, prompt_tokens=PROMPT_TOKENS, output_tokens=OUTPUT_TOKENS)
    # A block also has a ramp, a warm-up and a last round, each of about a second for each stream.
    seconds = BLOCKS * (SECONDS + 5 + 5 * concurrency)
    with ThreadPoolExecutor() as pool:
        peer = pool.submit(guidellm, port, concurrency, seconds)
        while not (peer.done() or is_busy(port)):
            time.sleep(0.5)
        runs = (LoadGenerator(client, endpoint, load, SECONDS) for _ in range(BLOCKS))
        records = [run.run(lambda: None, lambda: None) for run in runs]
        requests = peer.result()
    assert not any(record.failed for record in records)
    rows, offset = map(measurement_of, records), time.time() - time.perf_counter()
    ours = [(row.value, row.metrics["ttft_p50_s"], row.metrics["tpot_p50_s"]) for row in rows]
    theirs = [peer_block(requests, one.opened_at + offset, one.closed_at + offset) for one in records]
    return np.array(ours), np.array(theirs)


def is_busy(port):
    with urllib.request.urlopen(f"http://127.0.0.1:{port}/slots") as reply:
        return any(slot["is_processing"] for slot in json.load(reply))


def peer_block(requests, start, end):
    assert max(request["request_start_time"] for request in requests) > end, "guidellm ended too soon"
    block = [request for request in requests if start <= request["request_end_time"] < end]
    return (
        sum(tokens_within(request, start, end) for request in requests) / (end - start),
        np.median([request["time_to_first_token_ms"] for request in block]) / 1000,
        # This is Fleetmark's TPOT. What guidellm calls TPOT includes the first token.
        np.median([request["inter_token_latency_ms"] for request in block]) / 1000,
    )


def tokens_within(request, start, end):
    """guidellm keeps the times of a reply's first and last tokens, so the others are spread between them."""
    timings = request["info"]["timings"]
    span = timings["first_token_iteration"], timings["last_token_iteration"]
    return np.ptp(np.interp([start, end], span, [0, request["output_tokens"]]))


def write_requests(path):
    """Give guidellm lengths that vary as Fleetmark's do, which its own synthetic text can't."""
    generator = random.Random(1)
    most = round(LENGTH_SPREAD * min(PROMPT_TOKENS, OUTPUT_TOKENS))
    with path.open("w") as file:
        # Each shift comes with its opposite, as a minute's few requests would otherwise miss the means.
        for shift in (sign * size for size in generator.choices(range(most + 1), k=2500) for sign in (1, -1)):
            prompt = " ".join(generator.choices(WORDS, k=PROMPT_TOKENS - shift))
            print(json.dumps({"prompt": prompt, "output_tokens_count": OUTPUT_TOKENS + shift}), file=file)


def guidellm(port, concurrency, seconds):
    """Its records of its requests."""
    # By default it starts a new Python for each stream.
    environment = programs.environment(GUIDELLM__MAX_WORKER_PROCESSES=1, HF_HUB_OFFLINE=1)
    with tempfile.TemporaryDirectory() as folder:
        report, data = Path(folder, "report.json"), Path(folder, "requests.jsonl")
        write_requests(data)
        profile = {"kind": "concurrent", "streams": [concurrency], "rampup_duration": RAMP_SECONDS}
        options = {
            "--backend": f"kind=openai_http,target=http://127.0.0.1:{port},request_format=/v1/completions",
            "--profile": json.dumps(profile),
            "--constraint": f"kind=max_duration,seconds={seconds}",
            "--tokenizer": f"kind=huggingface_auto,model={os.path.abspath(os.environ['SERVE_TOKENIZER'])}",
            "--data": f"kind=json_file,path={data}",
            "--output": f"kind=json,path={report}",
        }
        command = [*on_cpu(min), "guidellm", "run", "--disable-console", *itertools.chain(*options.items())]
        done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        (run,) = json.loads(report.read_text())["benchmarks"]
    assert not run["requests"]["errored"]
    return run["requests"]["successful"]

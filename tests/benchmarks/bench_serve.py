"""Whether the serving client reads known delays and queues right, and how much it carries on one core."""

import json
import os

import numpy as np

from tests.benchmarks.common import sweep, verdict
from tests.support.engine_model import Engine, steady_state
from tests.support.serving import entry

TOLERANCE = 0.03
QUEUE_TOLERANCE = 0.10
# The slots, streams, prompt and output tokens, and seconds. In the first, requests wait only for each other's
# prompts, and the p99 needs many of them. In the second, they wait for a slot.
QUEUES = {"batching": (256, 32, 1024, 128, 120), "slots": (4, 16, 256, 32, 30)}
STREAMS, TOKENS_PER_SECOND = 256, 20_000


def main():
    # The client has one thread, so it has one core. The server is kept to another.
    last_cpu = max(os.sched_getaffinity(0))
    known_delays(last_cpu)
    known_queues(last_cpu)


def known_queues(cpu):
    for name, (slots, streams, prompt, output, seconds) in QUEUES.items():
        load = {"concurrency": streams, "prompt_tokens": prompt, "output_tokens": output}
        (row,) = sweep(
            on_cpu(cpu, entry("--slots", slots, time_budget=seconds, **load)), retries=0
        ).itertuples()
        assert row.status == "ok", row.message
        rate, waits = steady_state(Engine(slots), streams, prompt, output, requests=20_000)
        what = f"Known queue ({name}), {streams} streams"
        for percentile in (50, 99):
            read, true = dict(row.metrics)[f"ttft_p{percentile}_s"], np.percentile(waits, percentile)
            figure = f"{read * 1000:.1f} ms against {true * 1000:.1f} ({read / true - 1:+.1%})"
            verdict(
                f"{what}, TTFT p{percentile}", figure, "within 10%", abs(read / true - 1) <= QUEUE_TOLERANCE
            )
        error, is_noisy = row.value / rate - 1, "noisy" in row.warnings
        figure = f"{error:+.2%}{', noisy' if is_noisy else ''}"
        verdict(
            f"{what}, throughput",
            figure,
            "within 3%, and not noisy",
            abs(error) <= TOLERANCE and not is_noisy,
        )


def known_delays(last_cpu):
    rows = sweep(
        mock("known", 0.2, 0.02, last_cpu, concurrency=[1, 8, 64], output_tokens=64, time_budget=8),
        *(
            mock(f"{rate}", 0.05, tpot_for(rate), last_cpu, concurrency=STREAMS, output_tokens=256)
            for rate in (TOKENS_PER_SECOND, 2 * TOKENS_PER_SECOND)
        ),
        retries=0,
    )
    assert set(rows["status"]) == {"ok"}, list(rows["message"])
    for row in rows.query("workload == 'known'").itertuples():
        errors = errors_of(row, 0.2, 0.02)
        what = f"Known delays, concurrency {json.loads(row.params)['concurrency']}"
        verdict(what, shown(errors), "within 3%", max(map(abs, errors.values())) <= TOLERANCE)

    for row in rows.query("workload != 'known'").itertuples():
        offered = int(row.workload)
        error = errors_of(row, 0.05, tpot_for(offered))["throughput"]
        busy = dict(row.metrics)["client_busy_share"]
        figure = f"reads {row.value:,.0f} ({error:+.1%}), with the client busy {busy:.0%} of the time"
        what = f"{STREAMS} streams at {offered:,} tokens/s"
        if offered == TOKENS_PER_SECOND:
            met = abs(error) <= TOLERANCE and "client_bound" not in row.warnings
            verdict(what, figure, "within 3%, and not client_bound", met)
        else:
            print(f"{what}: {figure} (no target; the mock server may be the limit)")


def mock(name, ttft, tpot, cpu, time_budget=15, **keys):
    made = entry(
        "--ttft", ttft, "--tpot", tpot, name=name, prompt_tokens=1024, time_budget=time_budget, **keys
    )
    return on_cpu(cpu, made)


def on_cpu(cpu, made):
    return made | {"serve": ["taskset", "--cpu-list", str(cpu), *made["serve"]]}


def tpot_for(rate):
    """The TPOT that gives this rate, with replies of 256 tokens and a TTFT of 50 ms."""
    return (STREAMS * 256 / rate - 0.05) / 255


def errors_of(row, ttft, tpot):
    params, metrics = json.loads(row.params), dict(row.metrics)
    tokens = params["output_tokens"]
    rate = params["concurrency"] * tokens / (ttft + (tokens - 1) * tpot)
    return {
        "throughput": row.value / rate - 1,
        "TTFT": metrics["ttft_p50_s"] / ttft - 1,
        "TPOT": metrics["tpot_p50_s"] / tpot - 1,
    }


def shown(errors):
    return ", ".join(f"{name} {error:+.2%}" for name, error in errors.items())

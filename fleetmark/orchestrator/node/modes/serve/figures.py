"""Works out a load's throughput and latencies from its replies."""

import statistics
from collections import Counter
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from fleetmark.orchestrator.model import masking, serving
from fleetmark.orchestrator.model.flags import Flag, Flags
from fleetmark.orchestrator.model.measurement import Measurement
from fleetmark.orchestrator.model.samples import summarize
from fleetmark.orchestrator.node.modes.serve.load import LoadRecord

PERCENTILES = (50, 99)
# Tokens come in bursts, so they begin to wait for the client well before it is busy all the time.
MAX_CLIENT_BUSY_SHARE = 0.8
MAX_SAMPLES = 20
ROUNDS_PER_SAMPLE = 2  # or more, in a long window
STEPS_PER_SAMPLE = 500  # the times at which a sample may end


def request_counts(record: LoadRecord) -> dict[str, float]:
    """Return the metrics that a load has even if it failed."""
    return {"requests": float(len(record.replies)), "failed_requests": float(len(record.failed))}


def describe_failures(record: LoadRecord) -> str:
    """Say how many requests failed, and the commonest reason."""
    problem, _ = Counter(reply.problem for reply in record.failed).most_common(1)[0]
    counts = f"{len(record.failed)} of {len(record.replies)}"
    return f"{counts} requests failed. A typical reply {masking.output(str(problem))}."


def measurement_of(record: LoadRecord) -> Measurement:
    """Make the row of a load whose requests passed, or all but a few."""
    metrics = _latencies(record) | request_counts(record) | {"client_busy_share": record.client_busy_share}
    if counted := [reply.prompt_tokens for reply in record.passed if reply.prompt_tokens]:
        metrics["mean_prompt_tokens"] = statistics.fmean(counted)
    flags: Flags = {}
    if record.failed:
        flags[Flag.FAILED_REQUESTS] = describe_failures(record)
    if record.client_busy_share > MAX_CLIENT_BUSY_SHARE:
        flags[Flag.CLIENT_BOUND] = (
            f"The client ran or waited for a CPU {record.client_busy_share:.0%} of the time, "
            "so the server may be faster than this."
        )
    rate, samples = _rates(record)
    # The value is not the samples' median, which would hide a stall that the server's users do see.
    measurement = summarize(samples, serving.UNIT, higher_is_better=True)
    return replace(measurement, value=rate, metrics=metrics).with_flags(flags)


def _latencies(record: LoadRecord) -> dict[str, float]:
    """Return the percentiles of the time to the first token, and of the time for each later one.

    A request is chosen by one moment of its life, since slow ones are the likeliest to cross the window's
    edges. One that ends after the window has had a lighter load for its later tokens, but not for its first.
    """
    times: dict[str, list[float]] = {"ttft": [], "tpot": []}
    for reply in record.passed:
        first, last = reply.text_times[0], reply.text_times[-1]
        if reply.sent_at >= record.opened_at:
            times["ttft"].append(first - reply.sent_at)
        later_tokens = (reply.output_tokens or 0) - reply.first_tokens
        if reply.ended_at <= record.closed_at and later_tokens:
            times["tpot"].append((last - first) / later_tokens)
    return {
        f"{name}_p{percentile}_s": float(np.percentile(seconds, percentile))
        for name, seconds in times.items()
        if seconds
        for percentile in PERCENTILES
    }


def _rates(record: LoadRecord) -> tuple[float, list[float]]:
    """Return the tokens per second in the whole window, and in each of its parts.

    Prompts take time and give no tokens, so a part that happened to have more of them would look slow. Each
    part therefore ends where the prompts and the tokens so far are best in balance.
    """
    rounds = sum(reply.ended_at <= record.closed_at for reply in record.replies) // record.load.concurrency
    count = min(max(2, rounds // ROUNDS_PER_SAMPLE), MAX_SAMPLES)
    times = np.linspace(record.opened_at, record.closed_at, count * STEPS_PER_SAMPLE + 1)
    tokens, prompts = _progress(record, times)
    surplus = tokens - record.load.output_tokens * prompts
    imbalance = np.abs(surplus - np.median(surplus))
    reach = STEPS_PER_SAMPLE // 4
    cuts = []
    for middle in range(0, len(times), STEPS_PER_SAMPLE):
        first = max(0, middle - reach)
        cuts.append(first + np.argmin(imbalance[first : middle + reach]))
    samples = np.diff(tokens[cuts]) / np.diff(times[cuts])
    return float((tokens[-1] - tokens[0]) / (times[-1] - times[0])), samples.tolist()


def _progress(record: LoadRecord, times: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return the numbers of tokens generated, and of prompts read, by each of these times.

    Tokens are spread over the time since their stream's last event, as many streams' events come at once.
    """
    totals = np.zeros((2, len(times)))
    for reply in record.passed:
        first = reply.text_times[0]
        later = np.asarray(reply.text_times)[reply.text_times.count(first) :]
        counts = np.linspace(reply.first_tokens, reply.output_tokens or 0, len(later) + 1)
        totals[0] += np.interp(times, np.append([reply.sent_at, first], later), np.append(0, counts))
        # A much longer wait than the shortest was spent in a queue, and not on the prompt.
        read_from = max(reply.sent_at, first - 2 * record.shortest_ttft)
        totals[1] += np.interp(times, [read_from, first], [0, 1])
    return totals

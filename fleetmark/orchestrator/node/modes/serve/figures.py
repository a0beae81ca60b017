"""Works out a load's throughput and latencies from its replies."""

import statistics
from collections import Counter
from dataclasses import replace

import numpy as np

from fleetmark.orchestrator.model import masking, serving
from fleetmark.orchestrator.model.flags import Flag, Flags
from fleetmark.orchestrator.model.measurement import Measurement
from fleetmark.orchestrator.model.samples import summarize
from fleetmark.orchestrator.node.modes.serve.load import LoadRecord

PERCENTILES = (50, 99)
# Tokens come in bursts, so they begin to wait for the client well before it is busy all the time.
MAX_CLIENT_BUSY_SHARE = 0.8


def output_tokens(record: LoadRecord) -> int:
    """Count the tokens of the replies that passed their checks."""
    return sum(reply.output_tokens or 0 for reply in record.passed)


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
    seconds = record.replies[-1].ended_at - record.started_at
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
    # The value is not the rounds' median, which would hide a stall that the server's users do see.
    measurement = summarize(_round_rates(record), serving.UNIT, higher_is_better=True)
    return replace(measurement, value=output_tokens(record) / seconds, metrics=metrics).with_flags(flags)


def _latencies(record: LoadRecord) -> dict[str, float]:
    """Return the percentiles of the time to the first token, and of the time for each later one."""
    times: dict[str, list[float]] = {"ttft": [], "tpot": []}
    for reply in record.passed:
        assert reply.first_token_at is not None and reply.last_token_at is not None and reply.output_tokens
        times["ttft"].append(reply.first_token_at - reply.sent_at)
        if reply.output_tokens > 1:
            times["tpot"].append((reply.last_token_at - reply.first_token_at) / (reply.output_tokens - 1))
    return {
        f"{name}_p{percentile}_s": float(np.percentile(seconds, percentile))
        for name, seconds in times.items()
        if seconds
        for percentile in PERCENTILES
    }


def _round_rates(record: LoadRecord) -> list[float]:
    """Return the tokens per second of each run of as many replies as the concurrency."""
    size = record.load.concurrency
    rates = []
    started_at = record.started_at
    for start in range(0, len(record.replies), size):
        replies = record.replies[start : start + size]
        tokens = sum(reply.output_tokens or 0 for reply in replies if not reply.problem)
        rates.append(tokens / (replies[-1].ended_at - started_at))
        started_at = replies[-1].ended_at
    return rates

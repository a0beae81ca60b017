"""Loads and their figures, against a model of an engine in simulated time."""

from dataclasses import replace

import numpy as np
import pytest

from fleetmark.orchestrator.node.modes.serve.figures import measurement_of
from tests.support.engine_model import Engine, steady_state
from tests.support.serving import SimulatedClient, apply_load

STEP = Engine.step_seconds


def row(concurrency=8, prompt_tokens=256, output_tokens=32, seconds=5, engine=None, **keys):
    client = SimulatedClient(engine or Engine(), **keys)
    return measurement_of(apply_load(client, concurrency, prompt_tokens, output_tokens, seconds))


@pytest.mark.parametrize(("concurrency", "slots"), [(1, 256), (4, 256), (16, 256), (16, 4)])
def test_a_noiseless_engine_reads_as_its_steady_state_and_is_not_flagged(concurrency, slots):
    rate, waits = steady_state(Engine(slots), concurrency, 256, 32, requests=500)
    measured = row(concurrency, seconds=15, engine=Engine(slots))
    assert measured.value == pytest.approx(rate, rel=0.01) and set(measured.warnings) <= {"client_bound"}
    assert measured.metrics["ttft_p50_s"] == pytest.approx(np.median(waits), rel=0.02)
    # The waits come in steps of one prompt's time, and the percentile may lie at the edge of one.
    low, high = np.percentile(waits, [98, 99.8])
    assert 0.98 * low <= measured.metrics["ttft_p99_s"] <= 1.02 * high


@pytest.mark.parametrize(("prompt", "output"), [(200, 50), (50, 200)])
def test_lengths_vary_alike_on_every_device_with_the_mean_and_the_sum_that_were_asked(prompt, output):
    clients = SimulatedClient(Engine()), SimulatedClient(Engine(step_seconds=0.02))
    for client in clients:
        apply_load(client, 4, prompt, output, seconds=0)
    fast, slow = (np.array(client.sent)[:16, 1:] for client in clients)
    assert (fast == slow).all() and len(set(fast[:, 1])) > 6
    assert list(fast.mean(axis=0)) == [prompt, output] and set(fast.sum(axis=1)) == {prompt + output}


def test_streams_start_one_by_one_and_all_run_at_both_ends_of_the_window():
    client, marks = SimulatedClient(Engine(token_seconds=0)), []
    record = apply_load(client, 8, 64, 64, 2, mark=lambda: marks.append((client.now, len(client.sent))))
    starts = np.array(client.sent)[:, 0]
    assert np.diff(starts[:7]) == pytest.approx(8 * STEP, abs=2 * STEP)
    assert [at for at, _ in marks] == [record.opened_at, record.closed_at]
    assert marks[1][0] - marks[0][0] >= 2 and marks[1][1] == len(starts)
    assert measurement_of(record).value == pytest.approx(8 * 64 / (65 * STEP), rel=0.005)


@pytest.mark.parametrize("concurrency", [1, 8])
def test_replies_that_outlast_the_budget_give_the_same_figures(concurrency):
    brief, long = row(concurrency, seconds=0.01), row(concurrency, seconds=10)
    assert brief.value == pytest.approx(long.value, rel=0.015) and brief.metrics["requests"] >= 4
    for name in ("ttft_p50_s", "tpot_p50_s"):
        assert brief.metrics[name] == pytest.approx(long.metrics[name], rel=0.05)


@pytest.mark.parametrize("at", [1.0, 3.0, 5.5])
def test_a_stall_anywhere_in_the_window_lowers_the_throughput_and_shows_in_the_tail(at):
    pauses = [5]
    stalled, steady = row(pause=lambda now: pauses.pop() if pauses and now > at else 0), row()
    assert stalled.value < 0.55 * steady.value
    assert stalled.metrics["tpot_p99_s"] > 10 * steady.metrics["tpot_p99_s"]


def test_a_server_whose_speed_swings_is_flagged():
    assert "noisy" in row(pause=lambda now: STEP / 5 * (now % 3 > 1.5)).warnings


@pytest.mark.parametrize("tokens_per_event", [1, 4, 16])
def test_events_of_several_tokens_change_neither_the_rate_nor_the_time_per_token(tokens_per_event):
    measured = row(engine=Engine(token_seconds=0), tokens_per_event=tokens_per_event)
    assert measured.value == pytest.approx(8 * 32 / (33 * STEP), rel=0.01)
    assert [measured.metrics[name] for name in ("tpot_p50_s", "tpot_p99_s")] == pytest.approx([STEP] * 2)


@pytest.mark.parametrize("keys", [{"output_tokens": 1}, {"tokens_per_event": 100}])
def test_a_reply_in_one_piece_has_no_time_per_output_token(keys):
    measured = row(**keys)
    assert measured.value and measured.metrics["ttft_p50_s"] and "tpot_p50_s" not in measured.metrics


def test_a_failed_request_takes_time_and_gives_no_tokens():
    record = apply_load(SimulatedClient(Engine()), 1, 64, 4, seconds=0)
    first, *others = record.replies
    measured = measurement_of(replace(record, replies=[replace(first, problem="was empty"), *others]))
    tokens = sum(reply.output_tokens for reply in others)
    assert measured.value == pytest.approx(tokens / (record.closed_at - record.opened_at))
    assert "failed_requests" in measured.warnings and measured.metrics["failed_requests"] == 1


def test_a_busy_client_is_flagged():
    record = apply_load(SimulatedClient(Engine()), 1, 64, 4, seconds=0)
    assert "client_bound" in measurement_of(replace(record, client_busy_share=0.95)).warnings

"""Puts one load on a server, in rounds of as many requests as its concurrency, and checks each reply."""

import time
from dataclasses import dataclass, replace

from fleetmark.orchestrator.model.deadline import Deadline
from fleetmark.orchestrator.model.serving import Load
from fleetmark.orchestrator.node.hardware import host
from fleetmark.orchestrator.node.modes.serve.client import Client, Request
from fleetmark.orchestrator.node.modes.serve.endpoint import Endpoint
from fleetmark.orchestrator.node.modes.serve.reply import Reply

# Beyond this share of failed requests, the others no longer show what the server does under the load.
MAX_FAILED_SHARE = 0.05
MAX_FAILURES_IN_A_ROW = 20  # or the concurrency, if that is more; then the load is given up
# A server that cuts a prompt to fit its context does less work than was asked.
MIN_PROMPT_SHARE = 0.8


@dataclass(frozen=True)
class LoadRecord:
    """What came of the requests of one load."""

    load: Load
    replies: list[Reply]  # in the order in which they ended
    started_at: float
    client_busy_share: float  # of the time, in which the client ran or waited for a CPU
    was_given_up: bool = False

    @property
    def failed(self) -> list[Reply]:
        return [reply for reply in self.replies if reply.problem]

    @property
    def passed(self) -> list[Reply]:
        return [reply for reply in self.replies if not reply.problem]

    @property
    def has_too_many_failures(self) -> bool:
        return self.was_given_up or len(self.failed) > MAX_FAILED_SHARE * len(self.replies)


class LoadGenerator:
    """Sends the requests of one load."""

    def __init__(self, client: Client, endpoint: Endpoint, load: Load) -> None:
        self._client = client
        self._endpoint = endpoint
        self._load = load
        self._words = endpoint.words_for(load.prompt_tokens)

    def run(self, min_rounds: int, seconds: float) -> LoadRecord:
        """Send rounds until there have been enough and the time is up, and wait for their replies.

        Rounds do not wait for each other. They only make the number of requests a multiple of the
        concurrency, so that the server is as loaded at the end as before.
        """
        load = self._load
        replies: list[Reply] = []
        sent = 0
        failures_in_a_row = 0
        was_given_up = False
        deadline = Deadline(seconds)

        def next_request() -> Request | None:
            nonlocal sent, was_given_up
            rounds, rest = divmod(sent, load.concurrency)
            if not rest and rounds >= min_rounds and deadline.has_passed:
                return None
            if failures_in_a_row >= max(load.concurrency, MAX_FAILURES_IN_A_ROW):
                was_given_up = True
                return None
            sent += 1
            return self._endpoint.request(self._words, load.output_tokens)

        def on_reply(reply: Reply) -> None:
            nonlocal failures_in_a_row
            problem = reply.problem or _reply_problem(reply, load)
            failures_in_a_row = failures_in_a_row + 1 if problem else 0
            replies.append(replace(reply, problem=problem))

        busy_before = _busy_seconds()
        started_at = time.perf_counter()
        self._client.drive(load.concurrency, next_request, on_reply)
        busy_share = (_busy_seconds() - busy_before) / (time.perf_counter() - started_at)
        return LoadRecord(load, replies, started_at, min(1.0, busy_share), was_given_up)


def _reply_problem(reply: Reply, load: Load) -> str | None:
    """Say what is wrong with a reply that the server gave as a good one."""
    if reply.first_token_at is None or reply.last_token_at is None:
        return "was empty"
    if reply.output_tokens is None:
        return "had no `usage`, without which tokens can't be counted"
    if reply.output_tokens != load.output_tokens:
        return f"had {reply.output_tokens} tokens, not {load.output_tokens}"
    if reply.prompt_tokens and reply.prompt_tokens < MIN_PROMPT_SHARE * load.prompt_tokens:
        return f"counted {reply.prompt_tokens} tokens in the prompt, not {load.prompt_tokens}"
    return None


def _busy_seconds() -> float:
    """Return how long this thread has run, or stood in the kernel's run queue."""
    fields = host.read("/proc/thread-self/schedstat").split()
    return time.thread_time() + (int(fields[1]) / 1e9 if fields else 0.0)

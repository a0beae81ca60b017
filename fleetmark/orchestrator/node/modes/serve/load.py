"""Brings a server to a steady state under one load, keeps it there for a window, and checks each reply."""

import math
import random
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from fleetmark.orchestrator.model.serving import MAX_FAILED_SHARE, Load
from fleetmark.orchestrator.node.hardware import host
from fleetmark.orchestrator.node.modes.serve.client import Client, Request
from fleetmark.orchestrator.node.modes.serve.endpoint import Endpoint
from fleetmark.orchestrator.node.modes.serve.reply import Reply

MAX_FAILURES_IN_A_ROW = 20  # or the concurrency, if that is more; then the load is given up
# A server that cuts a prompt to fit its context does less work than was asked.
MIN_PROMPT_SHARE = 0.8
LENGTH_SPREAD = 0.2  # how far the lengths vary either way, as a share of the shorter of prompt and reply
SEED = 0
MIN_REPLIES = 4  # in a window, however long they take
MAX_IMBALANCE = 0.005  # between a window's tokens and those due for its number of requests


@dataclass(frozen=True)
class LoadRecord:
    """What came of the requests of one load."""

    load: Load
    replies: list[Reply]  # those that ended after the warm-up, in that order
    opened_at: float  # the window that is measured
    closed_at: float
    client_busy_share: float  # of the window, in which the client ran or waited for a CPU
    shortest_ttft: float = 0.0  # including the warm-up, which begins with a single stream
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


@dataclass(frozen=True)
class _Edge:
    """The running totals at one end of the window."""

    at: float
    tokens: float
    busy_seconds: float
    replies: int


class LoadGenerator:
    """Applies one load in a closed loop: a stream sends its next request as soon as its last has ended.

    The streams start one by one, and a round of warm-up follows: as many replies as the concurrency. The
    window then opens and closes with every stream running. The requests that are left are finished only so
    that they can be checked, and their tokens counted.
    """

    def __init__(self, client: Client, endpoint: Endpoint, load: Load, seconds: float) -> None:
        self._client = client
        self._endpoint = endpoint
        self._load = load
        self._seconds = seconds
        self._words, self._tokens_per_word = endpoint.words_for(load.prompt_tokens)
        self._shifts = _length_shifts(load)
        self._streams = 1
        self._warm_up_left = load.concurrency  # replies
        self._late_replies = 0  # those that have ended since the time was up
        self._failures_in_a_row = 0
        self._was_given_up = False
        self._replies: list[Reply] = []
        self._edges: list[_Edge] = []  # of the window, once it has opened and closed
        # The server counts tokens only at a reply's end. Until then, they are estimated from its events.
        self._tokens = 0.0
        self._events = client.text_events
        self._passed_tokens = self._passed_events = 0

    def run(self, on_open: Callable[[], object], on_close: Callable[[], object]) -> LoadRecord:
        """Apply the load. The callbacks mark the window, and must not block, as tokens keep arriving."""

        def on_reply(request: Request, reply: Reply) -> None:
            self._record(request, reply)
            if self._is_at_edge(reply.ended_at):
                self._edges.append(_Edge(reply.ended_at, self._tokens, _busy_seconds(), len(self._replies)))
                (on_open if len(self._edges) == 1 else on_close)()

        self._client.drive(self._next_request, on_reply)
        if self._was_given_up:
            return LoadRecord(self._load, self._replies, 0.0, 0.0, 0.0, was_given_up=True)
        start, end = self._edges
        busy_share = min(1.0, (end.busy_seconds - start.busy_seconds) / (end.at - start.at))
        waits = [reply.text_times[0] - reply.sent_at for reply in self._replies if reply.text_times]
        replies = self._replies[start.replies :]
        return LoadRecord(self._load, replies, start.at, end.at, busy_share, min(waits, default=0.0))

    def _next_request(self, open_streams: int) -> Request | None:
        load = self._load
        if self._streams < load.concurrency:
            # Start a stream each time that the running ones have advanced by 1/concurrency of a reply. That
            # spreads them evenly over a reply's length, however fast the server is.
            self._count_tokens()
            due = load.output_tokens / load.concurrency * self._streams * (self._streams + 1) / 2
            self._streams += self._tokens >= due
        if open_streams >= self._streams or self._was_given_up or len(self._edges) == 2:
            return None
        shift = next(self._shifts)
        words = max(1, self._words - math.ceil(shift / self._tokens_per_word))
        return self._endpoint.request(words, load.output_tokens + shift)

    def _count_tokens(self) -> None:
        tokens_per_event = self._passed_tokens / self._passed_events if self._passed_events else 1
        self._tokens += (self._client.text_events - self._events) * tokens_per_event
        self._events = self._client.text_events

    def _record(self, request: Request, reply: Reply) -> None:
        load = self._load
        self._count_tokens()
        output_tokens = request.body["max_tokens"]
        prompt_tokens = load.prompt_tokens + load.output_tokens - output_tokens
        problem = reply.problem or _reply_problem(reply, prompt_tokens, output_tokens)
        self._replies.append(replace(reply, problem=problem))
        self._failures_in_a_row = self._failures_in_a_row + 1 if problem else 0
        if self._failures_in_a_row >= max(load.concurrency, MAX_FAILURES_IN_A_ROW):
            self._was_given_up = True
        if not problem:
            self._passed_tokens += output_tokens
            self._passed_events += len(reply.text_times)
        if self._streams == load.concurrency:
            self._warm_up_left -= 1

    def _is_at_edge(self, now: float) -> bool:
        """Tell whether the window opens or closes with the reply that has just ended."""
        if len(self._edges) != 1:
            return self._warm_up_left == 0
        load, start = self._load, self._edges[0]
        replies = len(self._replies) - start.replies
        # Go on for a round after the time is up, or a stall that used it up would not show in the latencies.
        self._late_replies += now - start.at >= self._seconds and replies > load.concurrency
        if self._late_replies < load.concurrency or replies < MIN_REPLIES:
            return False
        # A window with more or fewer prompts than its tokens call for would bias the rate. So wait up to a
        # round for the two to balance.
        imbalance = (self._tokens - start.tokens) / (replies * load.output_tokens) - 1
        return abs(imbalance) <= MAX_IMBALANCE or self._late_replies >= max(2 * load.concurrency, MIN_REPLIES)


def _length_shifts(load: Load) -> Iterator[int]:
    """Yield the number of tokens to move from each request's prompt to its reply.

    Their sum is kept, so a request fits in any context that the mean lengths fit in. Every two rounds hold
    each shift and its opposite, which keeps the means. They are shuffled, as requests that meet in a
    batch would otherwise cancel, and shorten the tail of the TTFT.
    """
    generator = random.Random(SEED)
    most = round(LENGTH_SPREAD * min(load.prompt_tokens, load.output_tokens))
    while True:
        shifts = [generator.randint(-most, most) for _ in range(load.concurrency)]
        yield from generator.sample([*shifts, *(-shift for shift in shifts)], 2 * len(shifts))


def _reply_problem(reply: Reply, prompt_tokens: int, output_tokens: int) -> str | None:
    """Say what is wrong with a reply that the server gave as a good one."""
    if not reply.text_bytes:
        return "was empty"
    if reply.output_tokens is None:
        return "had no `usage`, without which tokens can't be counted"
    if reply.output_tokens != output_tokens:
        return f"had {reply.output_tokens} tokens, not {output_tokens}"
    if reply.output_tokens > reply.text_bytes:
        return f"claimed {reply.output_tokens} tokens in only {reply.text_bytes} bytes of text"
    if reply.prompt_tokens and reply.prompt_tokens < MIN_PROMPT_SHARE * prompt_tokens:
        return f"counted {reply.prompt_tokens} tokens in the prompt, not {prompt_tokens}"
    return None


def _busy_seconds() -> float:
    """Return how long this thread has run, or stood in the kernel's run queue."""
    fields = host.read("/proc/thread-self/schedstat").split()
    return time.thread_time() + (int(fields[1]) / 1e9 if fields else 0.0)

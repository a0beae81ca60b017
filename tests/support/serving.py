"""Sweep entries for the mock server, what it logged, and loads in simulated time."""

import json

import psutil

from fleetmark.orchestrator.model.serving import Load
from fleetmark.orchestrator.node.modes.serve.endpoint import Endpoint
from fleetmark.orchestrator.node.modes.serve.load import LoadGenerator
from fleetmark.orchestrator.node.modes.serve.reply import Reply
from tests.support import programs, runs
from tests.support.engine_model import Job
from tests.support.mock_server import PROGRAM


def entry(*options, concurrency=(1, 4), prompt_tokens=40, output_tokens=6, **keys):
    params = {"concurrency": concurrency, "prompt_tokens": prompt_tokens, "output_tokens": output_tokens}
    argv = [*PROGRAM, *map(str, options)]
    return {"name": "mock", "serve": argv, "params": params, "time_budget": 0.05} | keys


def case_of(folder, sweep_entry):
    (case,) = runs.expand(programs.write_sweep(folder, sweep_entry))[0]
    return case


def logged(path, key):
    """The lines of the server's log that have this key: `pids` for a start, `body` for a request."""
    return [line for line in map(json.loads, path.read_text().splitlines()) if key in line]


def survivors(path):
    return [pid for start in logged(path, "pids") for pid in start["pids"] if psutil.pid_exists(pid)]


class SimulatedClient:
    """Stands in for the client and its server. `pause(now)` gives the seconds that a step is held up."""

    def __init__(self, engine, tokens_per_event=1, pause=lambda now: 0):
        self.engine, self.tokens_per_event, self.pause = engine, tokens_per_event, pause
        self.now, self.text_events = 0.0, 0
        self.sent = []  # the time and the two lengths of each request

    def ask(self, request):
        return Reply(sent_at=0, ended_at=0, prompt_tokens=len(request.body["prompt"].split()))

    def drive(self, next_request, on_reply):
        jobs = self.engine.jobs
        while True:
            seconds, served = self.engine.step() if jobs else (0.0, [])
            ending = sum(job.generated == job.output_tokens for job in served)
            while request := next_request(len(jobs) + ending):
                lengths = len(request.body["prompt"].split()), request.body["max_tokens"]
                self.sent.append((self.now, *lengths))
                jobs.append(Job(*lengths, owner=(request, self.now, [])))
            if not jobs and not served:
                return
            self.now += seconds + self.pause(self.now) + 1e-9
            for job in served:
                self._deliver(job, on_reply)

    def _deliver(self, job, on_reply):
        request, sent_at, times = job.owner
        tokens = job.output_tokens
        if job.generated == tokens or not job.generated % self.tokens_per_event:
            times.append(self.now)
            self.text_events += 1
        if job.generated == tokens:
            sizes = {"text_bytes": 5 * tokens, "first_text_bytes": 5 * min(tokens, self.tokens_per_event)}
            reply = Reply(sent_at=sent_at, ended_at=self.now, text_times=times, output_tokens=tokens, **sizes)
            on_reply(request, reply)


def apply_load(client, concurrency, prompt_tokens, output_tokens, seconds, mark=lambda: None):
    """Return the record of one load. `mark` is called at both ends of its window."""
    load = Load(concurrency=concurrency, prompt_tokens=prompt_tokens, output_tokens=output_tokens)
    return LoadGenerator(client, Endpoint(client, {}), load, seconds).run(mark, mark)

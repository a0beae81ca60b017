"""A model of an engine that batches continuously, as vLLM's scheduler does. It has no noise, and no clock.

The mock server runs it in real time, and the tests in simulated time. It uses the standard library alone.
"""

import random
from collections import deque
from dataclasses import dataclass, field


@dataclass(eq=False)
class Job:
    prompt_left: int
    output_tokens: int
    owner: object = None
    generated: int = 0


@dataclass
class Engine:
    """Each step gives every running job a token, and spends the rest of its budget on prompts, in order."""

    slots: int = 256  # further jobs wait in a queue
    step_seconds: float = 0.008
    token_seconds: float = 0.00003  # added for each token of a step, read or generated
    budget: int = 2048  # tokens in a step
    jobs: deque = field(default_factory=deque)

    def step(self):
        """Return how long the next step takes, and the jobs that get a token at its end."""
        running = list(self.jobs)[: self.slots]
        tokens = sum(not job.prompt_left for job in running)
        for job in running:
            read = min(job.prompt_left, max(0, self.budget - tokens))
            job.prompt_left -= read
            tokens += read
        served = [job for job in running if not job.prompt_left]
        for job in served:
            job.generated += 1
            if job.generated == job.output_tokens:
                self.jobs.remove(job)
        return self.step_seconds + tokens * self.token_seconds, served


def steady_state(engine, concurrency, prompt_tokens, output_tokens, requests=5000):
    """Return the long-run tokens per second and the list of TTFTs, found without any of Fleetmark's code.

    The lengths vary as docs/serving.md says. All streams start at once, and the first half of the run is
    dropped. A stream's next request arrives just after the next step has begun, as over a network.
    """
    generator = random.Random(1)
    most = round(min(prompt_tokens, output_tokens) / 5)
    now, free, steps, waits = 0.0, concurrency, [], []
    while len(waits) < 2 * requests:
        seconds, served = engine.step() if engine.jobs else (0.0, [])
        for _ in range(free):
            shift = generator.randint(-most, most)
            engine.jobs.append(Job(prompt_tokens - shift, output_tokens + shift, owner=now))
        now += seconds
        free = sum(job.generated == job.output_tokens for job in served)
        waits += [now - job.owner for job in served if job.generated == 1]
        if len(waits) > requests:
            steps.append((len(served), seconds))
    tokens, seconds = map(sum, zip(*steps, strict=True))
    return tokens / seconds, waits[requests:]

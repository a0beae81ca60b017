"""Prints a job's log as it grows."""

import time
from collections.abc import Iterator
from typing import Any

from fleetmark.orchestrator.model.deadline import Deadline
from fleetmark.orchestrator.ray_backend.jobs import Jobs
from fleetmark.orchestrator.report.console import say
from fleetmark.orchestrator.session.submit.entry_point import DATA_PREFIX, END_PREFIX

POLL_SECONDS = 1.0
# Ray can send a log only from its start, so the pause before each new stream doubles up to this.
MAX_PAUSE_SECONDS = 60.0
HIDDEN_STARTS = ("Running entrypoint", DATA_PREFIX, END_PREFIX)


class LogPrinter:
    """Prints each line of a log once, however often its start is received again."""

    def __init__(self) -> None:
        self._received = 0  # characters
        self._half_written_line = ""

    def show(self, text: str, start: int = 0) -> None:
        """Print what is new in a piece of the log that begins `start` characters in."""
        new = text[self._received - start :]
        self._received += len(new)
        *lines, self._half_written_line = (self._half_written_line + new).split("\n")
        for line in lines:
            if "job_manager.py" not in line and not line.startswith(HIDDEN_STARTS):
                say(line)

    def finish(self, log: str) -> None:
        """Print the rest of the whole log of a job that has ended."""
        self.show(log if log.endswith("\n") or not log else log + "\n")


def follow(jobs: Jobs, job_id: str) -> Any:
    """Print a job's log until the job ends, and return Ray's description of it."""
    printer = LogPrinter()
    for _ in _print_for_ever(jobs, job_id, printer):
        # Poll the status separately, because the stream also ends when the connection drops.
        if (info := jobs.info(job_id)).status.is_terminal():
            break
    printer.finish(jobs.log(job_id))
    return info


def _print_for_ever(jobs: Jobs, job_id: str, printer: LogPrinter) -> Iterator[None]:
    """Stream the log to the printer, and again whenever the stream ends. Yields every POLL_SECONDS."""
    pause_seconds = POLL_SECONDS
    while True:
        streamed = 0
        for text in jobs.stream_log(job_id, POLL_SECONDS):
            printer.show(text, streamed)
            streamed += len(text)
            yield
        if not streamed:  # a proxy may block WebSockets
            printer.show(jobs.log(job_id))
        pause = Deadline(pause_seconds)
        while not pause.has_passed:
            time.sleep(POLL_SECONDS)
            yield
        pause_seconds = min(2 * pause_seconds, MAX_PAUSE_SECONDS)

"""Measures a `serve:` workload. Nothing here imports torch."""

import resource
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from fleetmark.orchestrator.model import masking, serving
from fleetmark.orchestrator.model.case import Case
from fleetmark.orchestrator.model.flags import Flag, Flags
from fleetmark.orchestrator.model.measurement import Measurement
from fleetmark.orchestrator.model.placeholders import fill
from fleetmark.orchestrator.model.serving import Load, Server
from fleetmark.orchestrator.model.status import Status
from fleetmark.orchestrator.node.checks.monitoring import Activity
from fleetmark.orchestrator.node.modes.interface import Mode
from fleetmark.orchestrator.node.modes.serve import figures, server_process
from fleetmark.orchestrator.node.modes.serve.client import Client, Stalled
from fleetmark.orchestrator.node.modes.serve.endpoint import Endpoint, choose_model, wait_for_models
from fleetmark.orchestrator.node.modes.serve.load import LoadGenerator, LoadRecord
from fleetmark.orchestrator.node.modes.serve.server_process import LOOPBACK, ServerFailed, ServerProcess
from fleetmark.orchestrator.node.process.protocol import (
    CaseJob,
    Columns,
    PartEnds,
    Ready,
    Reporter,
    Results,
    SamplingStarts,
    SamplingStops,
)

DYING_SECONDS = 1.0  # a server's connections fail a moment before its process ends


class ServeMode(Mode):
    """Starts a server once, and measures each of its loads as a part with a row of its own."""

    measures_child_processes = True

    def __init__(self, server: Server) -> None:
        self._server = server

    def measure(self, job: CaseJob, reporter: Reporter) -> None:
        columns = Measurement(
            implementation=serving.IMPLEMENTATION,
            implementation_version=serving.METHOD_VERSION,
            item_name="tokens",
            threads=job.threads,
        )
        reporter.send(Columns(columns))
        _allow_many_connections()
        variables = job.hardware.server_variables(job.devices)
        with server_process.reserved_port() as port:
            process = ServerProcess(self._argv(job, port), self._server.cwd, variables)
            try:
                _Session(self._server, process, port, reporter).run(job.case.limits.time_budget)
            except ServerFailed as failed:
                reporter.send(Results([failed.outcome]))
            except Stalled:
                why = f"The server sent no token for {self._server.stall_timeout:g} s (`stall_timeout`)."
                reporter.send(Results([process.failure(Status.TIMEOUT, why)]))
            finally:
                process.stop()

    def rows(self, case: Case, parts: list[Measurement], ending: list[Measurement]) -> list[Measurement]:
        """Give a failed attempt's status to the load that it cut short, and to all later loads."""
        loads = self._server.loads
        rows = [*parts, ending[0]][: len(loads)]
        while len(rows) < len(loads):
            rows.append(_never_reached(ending[0]))
        return [row.of_load(case, load) for row, load in zip(rows, loads, strict=True)]

    def _argv(self, job: CaseJob, port: int) -> list[str]:
        texts = {"port": str(port), "host": LOOPBACK, "devices": str(len(job.devices))}
        return server_process.on_loopback([fill(word, texts) for word in self._server.argv])


class _Session:
    """All that is asked of one running server."""

    def __init__(self, server: Server, process: ServerProcess, port: int, reporter: Reporter) -> None:
        self._server = server
        self._process = process
        self._port = port
        self._reporter = reporter
        self._client = Client((LOOPBACK, port), server.stall_timeout, process.check)

    def run(self, seconds_per_load: float) -> None:
        """Wait until the server is ready, then measure each load. Raises `ServerFailed` or `Stalled`."""
        models = wait_for_models((LOOPBACK, self._port), self._process.check)
        flags = self._exposure()
        endpoint = self._negotiate(models)
        self._reporter.send_and_wait(Ready())
        for load_case in self._server.loads:
            measurement, tokens = self._measure(endpoint, load_case.load, seconds_per_load)
            # A token stands for a call, so the watch gives the energy per token.
            activity = Activity(calls=tokens, timed_share=1.0, should_fill_device=False)
            self._reporter.send(PartEnds(measurement.with_flags(flags), activity))

    def _exposure(self) -> Flags:
        if address := server_process.exposed_address(self._port):
            return {Flag.OPEN_PORT: f'The server listened on {address}. Give it "{{host}}" as its address.'}
        return {}

    def _negotiate(self, models: list[str]) -> Endpoint:
        fields = self._server.request
        if "model" not in fields:
            fields = {"model": choose_model(models, self._server.argv), **fields}
        endpoint = Endpoint(self._client, fields)
        if problem := endpoint.negotiate().problem:
            self._process.check(DYING_SECONDS)
            why = f"The server's first reply {masking.output(problem)}."
            raise ServerFailed(self._process.failure(Status.ERROR, why))
        return endpoint

    def _measure(self, endpoint: Endpoint, load: Load, seconds: float) -> tuple[Measurement, int]:
        """Apply one load. Return its row, and the tokens of the window that the sensors covered."""
        # Another thread waits for the actor's readings, so that the client goes on timing tokens.
        with ThreadPoolExecutor(max_workers=1) as waiter:
            record = LoadGenerator(self._client, endpoint, load, seconds).run(
                on_open=lambda: waiter.submit(self._reporter.send_and_wait, SamplingStarts()),
                on_close=lambda: waiter.submit(self._reporter.send_and_wait, SamplingStops()),
            )
        if record.has_too_many_failures:
            self._process.check(DYING_SECONDS)
            return self._failure(endpoint, record), 0
        if record.replies[-1].problem:  # a server that died at the very end has failed only a few
            self._process.check(DYING_SECONDS)
        row = figures.measurement_of(record)
        return row, round((row.value or 0) * (record.closed_at - record.opened_at))

    def _failure(self, endpoint: Endpoint, record: LoadRecord) -> Measurement:
        why = figures.describe_failures(record)
        if not endpoint.sends_extensions:
            why += " The server refuses `ignore_eos`, so its replies may end early."
        return replace(self._process.failure(Status.ERROR, why), metrics=figures.request_counts(record))


def _never_reached(ending: Measurement) -> Measurement:
    """Make the row of a load that was not begun. The sensors' readings are of another, so it has none."""
    return Measurement(
        status=ending.status,
        message=ending.message,
        implementation=ending.implementation,
        implementation_version=ending.implementation_version,
        threads=ending.threads,
        isolation=ending.isolation,
    )


def _allow_many_connections() -> None:
    """Raise the limit on open files, which is often 1,024, for the client and the server."""
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))

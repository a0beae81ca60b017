"""Lets a node's devices start a case's load at the same moment, however long each took to build it."""

import threading
from concurrent.futures import Future, ThreadPoolExecutor

from fleetmark.orchestrator.node.runner import Attempt, DeviceRunner
from fleetmark.orchestrator.records import Case


class InStep:
    def __init__(self, runner: DeviceRunner) -> None:
        self._runner, self._thread = runner, ThreadPoolExecutor(1)
        self._prepared: Future[Attempt] | None = None
        self._go = threading.Event()

    def prepare(self, case: Case) -> None:
        """Returns once the case is verified and waits to warm up, or has ended without getting there."""
        ready = threading.Event()

        def gate() -> None:
            ready.set()
            self._go.wait()

        self._go.clear()
        self._prepared = self._thread.submit(self._runner.run, case, gate)
        self._prepared.add_done_callback(lambda _: ready.set())
        ready.wait()

    def run(self, case: Case) -> Attempt:
        prepared, self._prepared = self._prepared, None
        self._go.set()
        return prepared.result() if prepared else self._runner.run(case)

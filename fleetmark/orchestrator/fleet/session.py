"""A whole sweep, from the user's request to a finished run folder."""

import contextlib
import dataclasses
import platform
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import get_args

from fleetmark.orchestrator import VERSION
from fleetmark.orchestrator.analysis.comparison import compare
from fleetmark.orchestrator.errors import InputError, Interrupted, suggest
from fleetmark.orchestrator.fleet import connection
from fleetmark.orchestrator.fleet.driver import Driver
from fleetmark.orchestrator.fleet.signals import Signals
from fleetmark.orchestrator.node.process.workspace import Restored
from fleetmark.orchestrator.node.runner import Settings
from fleetmark.orchestrator.records import Case, Fleet, OnBusy, Row
from fleetmark.orchestrator.report import progress
from fleetmark.orchestrator.report.console import say, warn
from fleetmark.orchestrator.store import location, rows
from fleetmark.orchestrator.store.writer import RunWriter
from fleetmark.orchestrator.sweep import model
from fleetmark.orchestrator.sweep.expand import Expansion


@dataclass(frozen=True, kw_only=True)
class Request:
    sweep: str | None = None
    workloads: Sequence[str] = ()
    overrides: Sequence[str] = ()
    address: str | None = None
    output: str | None = None
    device: str = "auto"
    on_busy: OnBusy | None = None

    def __post_init__(self) -> None:
        for name, valid in (("device", ("auto", "gpu", "cpu")), ("on_busy", get_args(OnBusy))):
            if (value := getattr(self, name)) is not None and value not in valid:
                raise InputError(f"{name} can't be '{value}'. {suggest(str(value), valid)}")


class Session:
    """Making one checks all that can be checked without a cluster."""

    def __init__(self, request: Request) -> None:
        self._request, self._signals = request, Signals()
        self._sweep = model.load(request.sweep, request.workloads, request.overrides)
        self._expansion = Expansion(self._sweep)
        self._run_id = location.new_run_id()
        self.folder: Path = location.choose(request.output, self._run_id)

    def plan(self) -> tuple[Fleet, list[Case]]:
        with discovered(self._request.address, self._request.device, self._signals) as (fleet, restored):
            return fleet, self._cases(fleet, restored)

    def run(self) -> None:
        """An interrupted run is still completed with `not_run` rows before `Interrupted` is raised."""
        with discovered(self._request.address, self._request.device, self._signals) as (fleet, restored):
            self._measure(fleet, self._cases(fleet, restored), restored)
        if self._signals.received:
            raise Interrupted(self._signals.received)

    def _cases(self, fleet: Fleet, restored: Restored) -> list[Case]:
        from fleetmark.orchestrator.fleet import questions

        sources = {file: self._expansion.inputs.contents[file] for file in self._expansion.sources}
        described = questions.describe_files(sources, fleet.devices, restored) if sources else {}
        return self._expansion.cases(fleet.kind, described)

    def _measure(self, fleet: Fleet, cases: list[Case], restored: Restored) -> None:
        from fleetmark.orchestrator.fleet import remote
        from fleetmark.orchestrator.fleet.reservation import Reservation

        settings = Settings(
            on_busy=self._request.on_busy or ("wait" if fleet.kind == "gpu" else "run"),
            busy_wait=self._sweep.busy_wait,
            preload=tuple(dict.fromkeys(module for case in cases for module in case.preload)),
            family=remote.family(),
            restored=restored,
        )
        files = {file: self._expansion.inputs.contents[file] for case in cases for file in case.files()}
        devices = [dataclasses.asdict(device) | {"run_id": self._run_id} for device in fleet.devices]
        writer = RunWriter(self.folder, self._manifest(fleet, cases, settings), devices)
        say(f"{progress.plan_summary(fleet.devices, cases)}.")
        say(f"Results go to {self.folder} on {platform.node()}.")

        held = Reservation()
        with progress.display(len(devices) * len(cases)) as report:
            driver = Driver(devices, cases, writer, report)
            try:
                with contextlib.suppress(Interrupted):
                    held.acquire(fleet, settings, files, self._sweep.reserve_timeout)
                with self._signals.deferred():
                    if not self._signals.received:
                        driver.run(held, lambda: self._signals.received is not None)
                    driver.abandon()
                    state = "interrupted" if self._signals.received else "finished"
                    writer.finish(state, lambda measurements: compare(measurements).table)
            finally:
                held.release()

    def _manifest(self, fleet: Fleet, cases: list[Case], settings: Settings) -> Row:
        import ray

        return {
            "run_id": self._run_id,
            "versions": {"fleetmark": VERSION, "ray": ray.__version__, "python": platform.python_version()},
            "warnings": fleet.warnings,
            "sweep": {
                "name": self._sweep.name,
                "device": fleet.kind,
                "on_busy": settings.on_busy,
                "busy_wait": settings.busy_wait,
                "cases": [
                    rows.case_columns(case)
                    | {"limits": dataclasses.asdict(case.limits)}
                    | {"files": {file.name: file.digest for file in case.files()}}
                    for case in cases
                ],
            },
        }


@contextlib.contextmanager
def discovered(address: str | None, device: str, signals: Signals) -> Iterator[tuple[Fleet, Restored]]:
    with connection.connect(address) as restored:
        # Ray reads its settings as it is imported, so no module that imports it may load earlier.
        from fleetmark.orchestrator.fleet import discovery

        signals.install()
        fleet = discovery.choose_devices(discovery.probe_nodes(), device)
        for warning in fleet.warnings:
            warn(warning)
        yield fleet, restored

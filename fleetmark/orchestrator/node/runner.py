"""Runs cases on one device: wait for it, check it, isolate the case, and check again."""

import os
import time
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime, timezone

from fleetmark.orchestrator.model.case import Case, ShippedFile
from fleetmark.orchestrator.model.deadline import Deadline
from fleetmark.orchestrator.model.device import DeviceInfo
from fleetmark.orchestrator.model.measurement import Attempt, Measurement, failure
from fleetmark.orchestrator.model.options import OnBusy
from fleetmark.orchestrator.model.status import Status
from fleetmark.orchestrator.node.checks.health_recorder import HealthRecorder
from fleetmark.orchestrator.node.checks.monitoring import (
    Check,
    DeviceLost,
    Observations,
    OwnProcesses,
    WatchSeries,
)
from fleetmark.orchestrator.node.hardware.registry import hardware_of
from fleetmark.orchestrator.node.modes.registry import mode_of
from fleetmark.orchestrator.node.process import workspace
from fleetmark.orchestrator.node.process.launcher import Launcher, LaunchError
from fleetmark.orchestrator.node.process.protocol import CaseJob
from fleetmark.orchestrator.node.process.supervisor import CaseControl, Supervisor


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The settings that all of a device's cases share."""

    on_busy: OnBusy = "run"
    busy_wait: float = 60.0  # seconds, for the whole sweep
    preload: tuple[str, ...] = ()  # modules to import once, before any case process is forked
    own_processes: OwnProcesses = field(default_factory=OwnProcesses)
    original_variables: workspace.OriginalVariables = field(default_factory=dict)
    address: str = "127.0.0.1"  # of the node


class DeviceRunner:
    """Runs one case at a time on its device, each in a fresh process."""

    def __init__(self, device: DeviceInfo, settings: Settings, files: Mapping[ShippedFile, bytes]) -> None:
        self._device = device
        self._settings = settings
        self._hardware = hardware_of(device)
        self._monitor = self._hardware.monitor(device, settings.own_processes)
        self._health = HealthRecorder(self._monitor.health_readers())
        self._threads = self._hardware.default_threads(device)
        self._busy_wait_left = settings.busy_wait
        preload = settings.preload
        if preload:  # a sweep of commands alone has none, and must not load torch
            preload += (self._hardware.backend_module,)
        environment = workspace.environment(settings.original_variables, device, self._threads)
        self._launcher = Launcher(environment, files, preload)

    def run(self, case: Case, control: CaseControl | None = None) -> Attempt:
        """Make one attempt at the case. Whatever goes wrong becomes a measurement with that status."""
        try:
            self._launcher.ensure_server()  # first, so that the check is fresh when the case starts
        except LaunchError as error:
            return Attempt([failure(Status.ERROR, str(error))])
        started_at = datetime.now(timezone.utc)
        started = time.monotonic()
        refusal = self._refusal()
        self._health.begin()  # after the check, which gives a slow driver its time to start
        attempt = Attempt([refusal]) if refusal else self._measure(case, control)
        duration = time.monotonic() - started
        measurements = [replace(m, started_at=started_at, duration_s=duration) for m in attempt.measurements]
        return replace(attempt, measurements=measurements, health=self._health.end())

    def close(self) -> None:
        """End the case server, and remove the shipped files."""
        self._launcher.close()

    def _refusal(self) -> Measurement | None:
        """Check the device, and return a failure if the case must not start."""
        policy = self._settings.on_busy
        if policy == "run" and not self._monitor.checks_every_case:
            return None
        check = self._wait_until_free() if policy == "wait" else self._monitor.check()
        if check.state == "lost":
            return failure(Status.LOST, str(check.reason))
        if check.state == "busy" and policy != "run":
            waited = f" The wait of {self._settings.busy_wait:g} s is used up." if policy == "wait" else ""
            return failure(Status.BUSY, f"{check.reason}{waited} --on-busy run measures anyway.")
        return None

    def _wait_until_free(self) -> Check:
        """Check until the device is not busy, or the sweep's time for waiting is used up."""
        deadline = Deadline(self._busy_wait_left)
        check = self._monitor.check()
        if check.state == "busy":
            while check.state == "busy" and not deadline.has_passed:
                check = self._monitor.check()  # a busy check takes a moment, so this doesn't spin
            self._busy_wait_left = deadline.seconds_left
        return check

    def _measure(self, case: Case, control: CaseControl | None) -> Attempt:
        """Run the case process under a watch, and join what the two report."""
        mode = mode_of(case)
        job = self._job(case)
        watches = WatchSeries(lambda: mode.start_watch(self._monitor, job.threads))
        supervisor = Supervisor(
            self._launcher, mode.timeout(case), watches, control, mode.measures_child_processes
        )
        outcome = supervisor.run(job)
        common = replace(outcome.columns, isolation=self._launcher.method)

        parts, ending = outcome.parts, outcome.measurements
        observations = [Observations()]
        if ending[0].status == Status.LOST:
            parts = []  # a resume measures them all again
        else:
            try:
                observations = watches.finish_each([*(part.activity for part in parts), outcome.activity])
            except DeviceLost as lost:  # also the real cause of many a crash
                parts, ending = [], [failure(Status.LOST, str(lost))]
        *part_observations, last_observations = observations

        def joined(measurement: Measurement, observed: Observations) -> Measurement:
            columns = observed.columns.filled_from(common)
            return mode.conclude(measurement.filled_from(columns).with_flags(observed.flags))

        rows = mode.rows(
            case,
            [
                joined(part.measurement, observed)
                for part, observed in zip(parts, part_observations, strict=True)
            ],
            [joined(measurement, last_observations) for measurement in ending],
        )
        telemetry = [
            replace(point, case_id=row.case_id)
            for row, observed in zip(rows, part_observations, strict=False)
            for point in observed.telemetry
        ]
        return Attempt(rows, telemetry + last_observations.telemetry, outcome.layers, outcome.heartbeat)

    def _job(self, case: Case) -> CaseJob:
        return CaseJob(
            case=case,
            device=self._device,
            hardware=self._hardware,
            affinity=self._hardware.affinity(self._device),
            threads=case.limits.threads or self._threads,
            paths={file.digest: self._launcher.paths[file] for file in case.files()},
            source_folder=os.path.dirname(case.source.origin) if case.source else None,
            address=self._settings.address,
        )


def check_at_rest(device: DeviceInfo, own_processes: OwnProcesses) -> Check:
    """Check a device and read its health signals, without running anything on it."""
    monitor = hardware_of(device).monitor(device, own_processes)
    check = monitor.check_without_opening()
    return replace(check, health=HealthRecorder(monitor.health_readers()).end())

"""Follows a GPU through a burn-in, which may last for days."""

import math
from dataclasses import replace

import psutil

from fleetmark.orchestrator.model.flags import Flag, Flags
from fleetmark.orchestrator.model.measurement import TelemetryPoint
from fleetmark.orchestrator.node.checks.monitoring import Activity, Observations
from fleetmark.orchestrator.node.hardware.nvidia import fault_flags, sensors
from fleetmark.orchestrator.node.hardware.nvidia.case_watch import GpuWatch
from fleetmark.orchestrator.node.hardware.nvidia.nvml import Reading
from fleetmark.orchestrator.node.hardware.nvidia.tracker import GpuTracker
from fleetmark.orchestrator.node.timing.windows import INITIAL_SECONDS

MAX_HISTORY = 1024  # readings; beyond that, neighbours are merged, so that memory stays bounded
WEAR_COUNTERS = ("corrected_ecc", "uncorrected_ecc", "remapped_rows")
WEAR_SECONDS = 30  # between readings of the memory's counters
# Another program may use the GPU for this share of the time without moving the last third's median.
MAX_SHARED_SHARE = 0.05


class BurnInMonitor(GpuWatch):
    """Judges each window's readings as it ends, and keeps only a summary of them."""

    def __init__(self, tracker: GpuTracker) -> None:
        super().__init__(tracker)
        self._flags: Flags = {}
        self._metrics: dict[str, float] = {}
        self._first_wear: dict[str, int] | None = None
        self._next_wear_at = 0.0
        self._first_competitor: str | None = None
        self._shared_seconds = 0.0
        self._hot_seconds = 0.0  # in a software thermal slowdown
        self._shared_at_start = False  # while the initial speed was measured
        self._history: list[Reading] = []  # the first reading, then one for each window or run of them
        self._window_count = 0
        self._windows_per_entry = 1

    @property
    def _seconds(self) -> float:
        return self._history[-1].at - self._history[0].at if self._history else 0.0

    def tick(self, processes: list[psutil.Process]) -> None:
        if self._first_wear is None:
            self._first_wear = self._tracker.gpu.wear()
        super().tick(processes)

    def end_window(self, processes: list[psutil.Process]) -> TelemetryPoint:
        """Sum up the window, with any new flags, so that an interrupted run still has them."""
        self.tick(processes)
        known_flags = set(self._flags)
        window = self._close_window()
        if window.at >= self._next_wear_at:
            self._next_wear_at = window.at + WEAR_SECONDS
            self._note_wear()
        point = sensors.telemetry_point(window, seconds=0.0)
        if new := {flag: why for flag, why in self._flags.items() if flag not in known_flags}:
            return replace(point, warnings=tuple(new), message=" ".join(new.values()))
        return point

    def finish(self, activity: Activity) -> Observations:
        if len(self._snapshots) > 1:
            self._close_window()
        last = super().finish(activity)
        self._note_wear()
        flags = last.flags | self._flags
        if Flag.ECC_ERRORS in last.flags:  # the newest message has the final count
            flags[Flag.ECC_ERRORS] = last.flags[Flag.ECC_ERRORS]
        flags = fault_flags.lasting_heat(self._hot_seconds, self._seconds) | flags
        if Flag.THROTTLED in flags:
            flags.pop(Flag.BRIEF_THROTTLE, None)
        if self._first_competitor and Flag.CONTENDED not in flags:
            flags[Flag.VISITED] = (
                f"{self._first_competitor} That lasted at most {self._shared_seconds:,.1f} s."
            )
        columns = last.columns
        if self._history:
            overall = sensors.summarize(self._history, activity, not self._tracker.device.parent_id)
            columns = replace(overall, contention=columns.contention, gpu_busy_share=columns.gpu_busy_share)
        return Observations(replace(columns, metrics=self._metrics), flags)

    def _close_window(self) -> Reading:
        """Judge the readings since the last window, drop them, and return them merged into one."""
        readings = [snapshot.reading for snapshot in self._snapshots]
        self._history = self._history or readings[:1]
        self._note_faults(readings)
        self._note_competitor(readings)
        window = sensors.merged(readings[1:])
        self._add_to_history(window)
        self._snapshots = self._snapshots[-1:]  # some checks compare two readings in a row
        self._readings = [self._before]
        self._pids = frozenset(filter(psutil.pid_exists, self._pids))
        return window

    def _note_faults(self, readings: list[Reading]) -> None:
        faults = fault_flags.faults(self._tracker.device, [*self._readings, *readings], readings)
        self._hot_seconds += fault_flags.thermal_seconds(readings)
        causes = fault_flags.throttle_causes(readings)
        if causes == [fault_flags.THROTTLE_CAUSES[fault_flags.SOFTWARE_THERMAL]]:
            # Judge whether the slowdown lasts against the whole burn-in, not against this window.
            faults.pop(Flag.THROTTLED, None)
            faults |= fault_flags.brief_heat(readings)
            faults |= fault_flags.lasting_heat(self._hot_seconds, math.inf)
        if causes and "first_throttle_s" not in self._metrics:
            first = next(r for n, r in enumerate(readings, 1) if fault_flags.throttle_causes(readings[:n]))
            seconds = first.at - self._history[0].at
            self._metrics["first_throttle_s"] = seconds
            for flag in faults.keys() & {Flag.THROTTLED, Flag.BRIEF_THROTTLE}:
                faults[flag] += f" It began after {seconds:,.1f} s."
        self._flags = faults | self._flags

    def _note_competitor(self, readings: list[Reading]) -> None:
        if competitor := super()._competitor_while_sampling(None):
            self._first_competitor = self._first_competitor or competitor
            self._shared_seconds += readings[-1].at - readings[0].at
            self._shared_at_start |= readings[0].at - self._history[0].at < INITIAL_SECONDS

    def _note_wear(self) -> None:
        before = self._first_wear or {}
        now = self._tracker.gpu.wear()
        growth = {
            name: max(0, now[name] - before[name]) for name in WEAR_COUNTERS if name in now and name in before
        }
        self._metrics |= {f"new_{name}": count for name, count in growth.items()}
        self._flags |= fault_flags.wear(growth, now)

    def _add_to_history(self, window: Reading) -> None:
        if self._window_count % self._windows_per_entry:
            self._history[-1] = sensors.merged([self._history[-1], window])
        else:
            self._history.append(window)
        self._window_count += 1
        if len(self._history) > MAX_HISTORY:
            rest = self._history[1:]
            self._history[1:] = [sensors.merged(rest[n : n + 2]) for n in range(0, len(rest), 2)]
            self._windows_per_entry *= 2

    def _competitor_while_sampling(self, own_growth: int | None) -> str | None:
        """Name the competitor only if it could have moved the initial or the sustained speed."""
        if self._shared_at_start or self._shared_seconds > MAX_SHARED_SHARE * self._seconds:
            return self._first_competitor
        return None

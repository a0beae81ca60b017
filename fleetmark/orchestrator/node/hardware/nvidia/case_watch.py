"""Follows a GPU through one case: its faults, its other users and its sensors."""

import contextlib
import os
from dataclasses import replace
from pathlib import Path

import psutil

from fleetmark.orchestrator.model.flags import Flag
from fleetmark.orchestrator.model.measurement import SOFTWARE_POWER_CAP
from fleetmark.orchestrator.node.checks.monitoring import Activity, Observations, Watch
from fleetmark.orchestrator.node.checks.telemetry import settled_median
from fleetmark.orchestrator.node.hardware import host
from fleetmark.orchestrator.node.hardware.nvidia import fault_flags, sensors, sharing
from fleetmark.orchestrator.node.hardware.nvidia.nvml import Reading
from fleetmark.orchestrator.node.hardware.nvidia.tracker import GpuTracker
from fleetmark.orchestrator.node.timing import doubts

# At its power limit, a GPU regulates the last second's mean power. An H100's speed then swings by up to 25%
# within each second, while its mean over any whole one stays within about 1%.
POWER_PERIOD = 1.0


class GpuWatch(Watch):
    """Keeps every reading of a case, and judges them at its end."""

    def __init__(self, tracker: GpuTracker) -> None:
        self._tracker = tracker
        self._before = tracker.idle
        self._busy_before = tracker.busy_reason
        self._readings: list[Reading] = [tracker.idle]  # from before the case to its end
        self._snapshots: list[sharing.Snapshot] = []  # taken only while the case is timed
        self._pids: frozenset[int] = frozenset()
        self._is_sampling = False

    def tick(self, processes: list[psutil.Process]) -> None:
        reading = self._tracker.read()
        self._readings.append(reading)
        self._pids |= {process.pid for process in processes}
        self._tracker.own_pids |= self._pids & sharing.competitors(reading, set()).keys()
        if self._is_sampling:
            self._snapshots.append(sharing.Snapshot(reading, self._pids, _max_contexts(processes)))

    def start_sampling(self, processes: list[psutil.Process]) -> None:
        self._is_sampling = True
        self.tick(processes)

    def speed_period(self) -> float:
        since = self._readings[-1].at - POWER_PERIOD
        reasons = (reading.throttle_reasons or 0 for reading in self._readings[1:] if reading.at >= since)
        return POWER_PERIOD if any(reason & SOFTWARE_POWER_CAP for reason in reasons) else 0.0

    def stop_sampling(self, processes: list[psutil.Process], queued_seconds: float = 0.0) -> None:
        self.tick(processes)
        self._is_sampling = False

    def finish(self, activity: Activity) -> Observations:
        tracker = self._tracker
        tracker.settle(self._before)
        sampled = [snapshot.reading for snapshot in self._snapshots]
        flags = fault_flags.faults(tracker.device, [*self._readings, tracker.idle], sampled or None)
        flags |= tracker.conditions(self._before)
        if not sampled:
            return Observations(flags=flags)
        if any(reading.mps_clients for reading in sampled):
            flags.setdefault(Flag.MPS, "The case ran through MPS, which may limit its share of the GPU.")

        contention = "clean" if self._could_see_competitors(sampled) else "unknown"
        if competitor := self._competitor(activity):
            flags[Flag.CONTENDED] = competitor
            contention = "contended"
        columns = sensors.summarize(sampled, activity, is_whole_card=not tracker.device.parent_id)
        columns = replace(columns, contention=contention)

        telemetry = sensors.series(sampled)
        utilization = settled_median(telemetry, "utilization")
        if utilization is not None and _needs_busy_share(activity):
            columns = replace(columns, gpu_busy_share=utilization / 100)
            flags |= doubts.host_bound(utilization / 100)
        return Observations(columns, flags, telemetry)

    def _competitor(self, activity: Activity) -> str | None:
        """Describe any other user of the GPU during the case, or just before or after it."""
        tracker = self._tracker
        if during := self._competitor_while_sampling(activity.memory_growth):
            return during
        if self._busy_before:
            return f"Before the measurement: {self._busy_before}"
        if tracker.busy_reason:
            return f"Right after the measurement: {tracker.busy_reason}"
        if growth := sharing.memory_taken(self._before, tracker.idle):
            return f"A process that NVML does not list took {growth // sharing.MIB:,} MiB during the case."
        return None

    def _competitor_while_sampling(self, own_growth: int | None) -> str | None:
        servers = self._tracker.mps_servers
        return sharing.while_running(
            self._before, self._snapshots, servers, host.sees_all_processes(), own_growth
        )

    def _could_see_competitors(self, sampled: list[Reading]) -> bool:
        """Tell whether a competitor would have shown. In a container an empty list proves nothing."""
        list_works = any(reading.compute or reading.mps_clients for reading in sampled) or (
            host.sees_all_processes() and sampled[0].compute is not None
        )
        return list_works and not sharing.stray_memory(self._before)


def _needs_busy_share(activity: Activity) -> bool:
    """Tell whether NVML's utilisation should stand in for a busy share that the case could not measure."""
    return (
        activity.gpu_busy_share is None
        and activity.should_fill_device
        and activity.timed_share >= sensors.MIN_TIMED_SHARE
    )


def _max_contexts(processes: list[psutil.Process]) -> int:
    """Count how many of the case's processes can be on the GPU."""
    return max(1, sum(_has_driver_open(process.pid) for process in processes))


def _has_driver_open(pid: int) -> bool:
    with contextlib.suppress(OSError):
        for descriptor in Path(f"/proc/{pid}/fd").iterdir():
            with contextlib.suppress(OSError):
                if os.readlink(descriptor).startswith(("/dev/nvidia", "/dev/dxg")):
                    return True
    return False

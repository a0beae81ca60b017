"""Checks a GPU while no case runs on it."""

import time

from fleetmark.orchestrator.model.device import DeviceInfo
from fleetmark.orchestrator.model.flags import Flag
from fleetmark.orchestrator.node.checks.health_recorder import Reader
from fleetmark.orchestrator.node.checks.monitoring import Check, DeviceLost, Monitor, State
from fleetmark.orchestrator.node.hardware import host
from fleetmark.orchestrator.node.hardware.nvidia import fault_flags, gpu_signals
from fleetmark.orchestrator.node.hardware.nvidia.burn_in_monitor import BurnInMonitor
from fleetmark.orchestrator.node.hardware.nvidia.case_watch import GpuWatch
from fleetmark.orchestrator.node.hardware.nvidia.tracker import GpuTracker

# Utilisation is an average of up to a second, and an ended process leaves the list
# only once its memory is freed. Until then our own last case looks like a competitor.
SETTLE_SECONDS = 2.5
CLOCK_CHANGE_SECONDS = 0.25  # a change of clocks shows as a hardware slowdown for less than this
CANNOT_SEE_OTHERS = "NVML gives no utilisation and no full process list, so other users may go unseen."


class GpuMonitor(GpuTracker, Monitor):
    """Tells whether an idle GPU is ready, and starts the watch of each case."""

    def __init__(self, device: DeviceInfo) -> None:
        super().__init__(device, SETTLE_SECONDS)

    def check_without_opening(self) -> Check:
        self._may_open = False
        return self.check()

    def check(self) -> Check:
        try:
            self.settle()
            readings = [self.idle]
            if (self.idle.throttle_reasons or 0) & fault_flags.HARDWARE_SLOWDOWN:
                time.sleep(CLOCK_CHANGE_SECONDS)
                readings.append(self.gpu.read())
        except DeviceLost as lost:
            return Check("lost", str(lost))
        flags = fault_flags.faults(self.device, readings) | self.conditions(self.idle)
        state: State = "ready"
        caveat = None
        if Flag.MEMORY_IN_USE in flags:
            state = "unknown"
        elif self._cannot_see_others():
            state = "unknown"
            caveat = CANNOT_SEE_OTHERS
        return Check("busy" if self.busy_reason else state, self.busy_reason, flags, caveat)

    def health_readers(self) -> dict[str, Reader]:
        return gpu_signals.readers_for(self.device, self.gpu) | super().health_readers()

    def watch(self, threads: int) -> GpuWatch:
        return GpuWatch(self)

    def watch_burn_in(self, threads: int) -> BurnInMonitor:
        return BurnInMonitor(self)

    def _cannot_see_others(self) -> bool:
        """Tell whether another user of the idle GPU could go unseen."""
        has_full_list = self.idle.compute is not None and host.sees_all_processes()
        return not has_full_list and self.idle.utilization is None

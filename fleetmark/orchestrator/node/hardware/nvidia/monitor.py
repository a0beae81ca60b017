"""Checks a GPU while no case runs on it."""

import time

from fleetmark.orchestrator.model.deadline import Deadline
from fleetmark.orchestrator.model.device import DeviceInfo
from fleetmark.orchestrator.model.flags import Flag, Flags
from fleetmark.orchestrator.model.gpus.names import is_superchip
from fleetmark.orchestrator.node.checks.health_recorder import Reader
from fleetmark.orchestrator.node.checks.monitoring import Check, DeviceLost, Monitor, State
from fleetmark.orchestrator.node.hardware import host
from fleetmark.orchestrator.node.hardware.nvidia import cuda_driver, fault_flags, gpu_signals, nvml, sharing
from fleetmark.orchestrator.node.hardware.nvidia.burn_in_monitor import BurnInMonitor
from fleetmark.orchestrator.node.hardware.nvidia.case_watch import GpuWatch

# Utilisation is an average of up to a second, and an ended process leaves the list
# only once its memory is freed. Until then our own last case looks like a competitor.
SETTLE_SECONDS = 2.5
OWN_PROCESS_FACTOR = 8  # freeing tens of GB takes a while, so a process known to be ours gets longer
POLL_SECONDS = 0.05
CLOCK_CHANGE_SECONDS = 0.25  # a hardware slowdown that outlasts this is no change of clocks
BLIND = "NVML gives no utilisation and no full process list, so other users may go unseen."


class GpuMonitor(Monitor):
    """Reads one GPU, and remembers how it was when it was last idle."""

    def __init__(self, device: DeviceInfo) -> None:
        self.device = device
        self.gpu = nvml.Gpu(device.device_id, is_superchip(device.name))
        self.mps_servers: set[int] = set()
        self.idle = nvml.Reading()  # the last reading with no case running
        self.busy_reason: str | None = None  # what that reading showed of other users
        self.own_pids: set[int] = set()  # as NVML listed them during the last case
        self._may_open = True
        self._reset_failed = False  # for the utilisation that the GPU shows now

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
        elif self._is_blind():
            state = "unknown"
            caveat = BLIND
        return Check("busy" if self.busy_reason else state, self.busy_reason, flags, caveat)

    def health_readers(self) -> dict[str, Reader]:
        return gpu_signals.readers_for(self.device, self.gpu) | super().health_readers()

    def watch(self, threads: int) -> GpuWatch:
        return GpuWatch(self)

    def watch_burn_in(self, threads: int) -> BurnInMonitor:
        return BurnInMonitor(self)

    def read(self) -> nvml.Reading:
        """Take a reading, and note which of its processes are MPS servers."""
        reading = self.gpu.read()
        self.mps_servers = {
            pid
            for pid in reading.compute or ()
            if "nvidia-cuda-mps" in (nvml.query("nvmlSystemGetProcessName", pid) or "")
        }
        return reading

    def settle(self, before: nvml.Reading | None = None) -> None:
        """Wait for the traces of our last case to fade, and free a utilisation that has stuck."""
        self._wait_until_quiet(before)
        if self._should_reset_utilization():
            cuda_driver.reset_utilization(self.device)
            self._wait_until_quiet(before)
        self._reset_failed = sharing.may_be_stuck(self.idle, self.mps_servers)

    def _should_reset_utilization(self) -> bool:
        return self._may_open and not self._reset_failed and sharing.may_be_stuck(self.idle, self.mps_servers)

    def _wait_until_quiet(self, before: nvml.Reading | None) -> None:
        """Read until the GPU is quiet and its memory is as `before`, or for too long for that to be us."""
        usual_deadline = Deadline(SETTLE_SECONDS)
        own_process_deadline = Deadline(SETTLE_SECONDS * OWN_PROCESS_FACTOR)
        had_stray_memory = False
        while True:
            self.idle = self.read()
            self.busy_reason = sharing.while_idle(self.idle, self.mps_servers)
            ours_lingers = self.own_pids & sharing.competitors(self.idle, self.mps_servers).keys()
            deadline = own_process_deadline if ours_lingers else usual_deadline
            looks_used = self.busy_reason or self._should_reset_utilization()
            is_quiet = not looks_used and not (before and sharing.memory_taken(before, self.idle))
            # Memory and the process list are two calls, and a process may end between them.
            has_stray_memory = bool(sharing.stray_memory(self.idle))
            if (is_quiet or deadline.has_passed) and (had_stray_memory or not has_stray_memory):
                self.own_pids = set()
                return
            had_stray_memory = has_stray_memory
            time.sleep(POLL_SECONDS)

    def conditions(self, idle: nvml.Reading) -> Flags:
        """Flag what qualifies a figure without being a fault."""
        flags = {}
        if self.device.parent_id:
            flags[Flag.MIG] = "This is a MIG slice; clocks, temperature and power are the whole card's."
        if self.mps_servers or idle.mps_clients:
            flags[Flag.MPS] = "An MPS server runs on this GPU, and may limit a case's share of it."
        if stray := sharing.stray_memory(idle):
            flags[Flag.MEMORY_IN_USE] = (
                f"{stray // sharing.MIB:,} MiB are held by no process that NVML lists."
            )
        return flags

    def _is_blind(self) -> bool:
        """Tell whether another user of the idle GPU could go unseen."""
        has_full_list = self.idle.compute is not None and host.sees_all_processes()
        return not has_full_list and self.idle.utilization is None

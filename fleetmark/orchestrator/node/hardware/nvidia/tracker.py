"""Reads a GPU, and waits for it to become idle between cases."""

import time

from fleetmark.orchestrator.model.deadline import Deadline
from fleetmark.orchestrator.model.device import DeviceInfo
from fleetmark.orchestrator.model.flags import Flag, Flags
from fleetmark.orchestrator.model.gpus.names import is_superchip
from fleetmark.orchestrator.node.hardware.nvidia import cuda_driver, nvml, sharing

OWN_PROCESS_FACTOR = 8  # freeing tens of GB takes a while, so wait this many times longer for our own process
POLL_SECONDS = 0.05


class GpuTracker:
    """Reads one GPU, and keeps its last idle reading as the baseline for the next case."""

    def __init__(self, device: DeviceInfo, settle_seconds: float) -> None:
        """`settle_seconds` is how long our last case may still make the GPU look busy."""
        self.device = device
        self.gpu = nvml.Gpu(device.device_id, is_superchip(device.name))
        self.mps_servers: set[int] = set()
        self.idle = nvml.Reading()  # the last reading with no case running
        self.busy_reason: str | None = None  # what that reading showed of other users
        self.own_pids: set[int] = set()  # as NVML listed them during the last case
        self._settle_seconds = settle_seconds
        self._may_open = True  # whether we may create a CUDA context on the GPU
        self._reset_failed = False  # the utilisation stayed stuck, so another reset would not help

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
        """Wait until the GPU is idle, and reset its utilisation if a killed process left that stuck."""
        self._wait_until_quiet(before)
        if self._should_reset_utilization():
            cuda_driver.reset_utilization(self.device)
            self._wait_until_quiet(before)
        self._reset_failed = sharing.may_be_stuck(self.idle, self.mps_servers)

    def _should_reset_utilization(self) -> bool:
        return self._may_open and not self._reset_failed and sharing.may_be_stuck(self.idle, self.mps_servers)

    def _wait_until_quiet(self, before: nvml.Reading | None) -> None:
        """Poll until the GPU is idle and its memory is back to `before`, or the deadline passes."""
        usual_deadline = Deadline(self._settle_seconds)
        own_process_deadline = Deadline(self._settle_seconds * OWN_PROCESS_FACTOR)
        had_stray_memory = False
        while True:
            self.idle = self.read()
            self.busy_reason = sharing.while_idle(self.idle, self.mps_servers)
            own_process_remains = self.own_pids & sharing.competitors(self.idle, self.mps_servers).keys()
            deadline = own_process_deadline if own_process_remains else usual_deadline
            looks_used = self.busy_reason or self._should_reset_utilization()
            is_quiet = not looks_used and not (before and sharing.memory_taken(before, self.idle))
            # Believe stray memory only on a second reading: a process may end between NVML's two calls.
            has_stray_memory = bool(sharing.stray_memory(self.idle))
            if (is_quiet or deadline.has_passed) and (had_stray_memory or not has_stray_memory):
                self.own_pids = set()
                return
            had_stray_memory = has_stray_memory
            time.sleep(POLL_SECONDS)

    def conditions(self, idle: nvml.Reading) -> Flags:
        """Flag MIG, MPS and stray memory, which affect a figure but are not faults."""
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

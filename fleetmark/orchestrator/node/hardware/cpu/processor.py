"""The hardware interface for a node's CPUs."""

import contextlib
import os

from fleetmark.orchestrator.model.device import DeviceInfo
from fleetmark.orchestrator.node.checks.monitoring import OwnProcesses
from fleetmark.orchestrator.node.hardware.cpu.monitor import CpuMonitor
from fleetmark.orchestrator.node.hardware.interface import Backend, Hardware
from fleetmark.workloads.api import Device


class Cpu(Hardware):
    """All the cores that a node's job may use, as one device."""

    backend_module = f"{__package__}.backend"

    def default_threads(self, device: DeviceInfo) -> int:
        return device.host_cores or 1

    def monitor(self, device: DeviceInfo, own_processes: OwnProcesses) -> CpuMonitor:
        return CpuMonitor(own_processes, self.default_threads(device))

    def open(self, device: DeviceInfo, threads: int) -> Backend:
        from fleetmark.orchestrator.node.hardware.cpu.backend import CpuBackend

        return CpuBackend(Device(kind="cpu", name=device.name, threads=threads))

    def compete(self) -> None:
        """Spin on the first CPU."""
        # Undo Ray's niceness, as a case does, or this process would get almost no CPU time.
        with contextlib.suppress(OSError):
            os.setpriority(os.PRIO_PROCESS, 0, 0)
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
        print("running", flush=True)
        while True:
            pass

"""Detects contention on a CPU device: time that the case lost to programs other than Fleetmark and its Ray.

The loss is the smaller of two times: how long the case's threads waited in the kernel's run queue, and how
much CPU time other programs used meanwhile.
"""

import contextlib
import os
import time
from dataclasses import dataclass

import psutil

from fleetmark.orchestrator.model.flags import Flag
from fleetmark.orchestrator.model.measurement import Measurement
from fleetmark.orchestrator.node.checks.monitoring import (
    Activity,
    Check,
    Monitor,
    Observations,
    OwnProcesses,
    Watch,
)
from fleetmark.orchestrator.node.hardware import host
from fleetmark.orchestrator.node.process.lifetime import KEEPER_TITLE

MAX_LOST_SHARE = 0.1  # of the case's thread time; less hardly moves the median
MIN_LOST_SECONDS = 0.03  # the kernel counts CPU time in steps of 0.01 s
CHECK_SECONDS = 0.3  # thirty of those steps
MAX_TAKEN_CPUS = 0.5  # of those that the case needs; more rounds to a whole CPU
MAX_STAT_BYTES = 4096  # /proc/PID/stat is one line of about 50 numbers


class CpuMonitor(Monitor):
    """Tells how much other programs use the CPUs."""

    checks_every_case = False  # a check is slow, and the watch needs no baseline from it

    def __init__(self, own_processes: OwnProcesses, threads: int) -> None:
        self._times = ProcessTimes(own_processes)
        self._threads = threads

    def check(self) -> Check:
        started = time.monotonic()
        before = self.others_seconds()
        time.sleep(CHECK_SECONDS)
        used_cpus = (self.others_seconds() - before) / (time.monotonic() - started)
        cpus = os.cpu_count() or 1
        spare_cpus = cpus - self._threads
        if used_cpus - spare_cpus > MAX_TAKEN_CPUS:
            return Check("busy", f"Other programs are using {used_cpus:.1f} of the {cpus} CPUs.")
        return Check("ready")

    def watch(self, threads: int) -> "CpuWatch":
        return CpuWatch(self, threads)

    def others_seconds(self) -> float:
        """Return the CPU seconds that other programs have used, from an arbitrary start."""
        own_seconds = self._times.own_seconds()
        machine = psutil.cpu_times()
        return machine.user + machine.nice + machine.system - own_seconds


class CpuWatch(Watch):
    """Works out how much time one case lost to other programs while it was sampled."""

    def __init__(self, monitor: CpuMonitor, threads: int) -> None:
        self._monitor = monitor
        self._threads = threads
        self._waits_before: dict[str, int] = {}
        self._waits: dict[str, int] = {}
        self._others_before = 0.0
        self._started = 0.0
        self._is_sampling = False
        self._observations = Observations()

    def tick(self, processes: list[psutil.Process]) -> None:
        if self._is_sampling:  # read now, because a thread's counters vanish when it ends
            self._waits |= _run_queue_waits(processes)

    def start_sampling(self, processes: list[psutil.Process]) -> None:
        self._waits_before = _run_queue_waits(processes)
        self._is_sampling = True
        self._others_before = self._monitor.others_seconds()
        self._started = time.monotonic()

    def stop_sampling(self, processes: list[psutil.Process], queued_seconds: float = 0.0) -> None:
        seconds = time.monotonic() - self._started
        self.tick(processes)
        self._is_sampling = False
        self._observations = self._judge(seconds, queued_seconds)

    def finish(self, activity: Activity) -> Observations:
        return self._observations

    def _judge(self, seconds: float, queued_seconds: float) -> Observations:
        """Decide whether the sampling, which has just ended after `seconds`, was contended."""
        if not host.read("/proc/self/schedstat"):
            return Observations(Measurement(contention="unknown"))
        waits = [(wait - self._waits_before.get(task, 0)) / 1e9 for task, wait in self._waits.items()]
        # Threads of one call wait for each other, so the longest wait delays them all.
        lost = max(queued_seconds, *waits, sum(waits) / self._threads)
        tolerated = max(MIN_LOST_SECONDS, MAX_LOST_SHARE * seconds)
        if lost > tolerated:  # only then is it worth going through the host's processes
            lost = min(lost, self._monitor.others_seconds() - self._others_before)
        if lost > tolerated:
            why = f"Other programs took {lost / seconds:.0%} of the case's CPU time."
            return Observations(Measurement(contention="contended"), {Flag.CONTENDED: why})
        return Observations(Measurement(contention="clean"))


def _run_queue_waits(processes: list[psutil.Process]) -> dict[str, int]:
    """Return the nanoseconds that each thread has been ready to run without a CPU."""
    waits = {}
    for process in processes:
        with contextlib.suppress(OSError):
            for task in os.listdir(f"/proc/{process.pid}/task"):
                if fields := host.read(f"/proc/{process.pid}/task/{task}/schedstat").split():
                    waits[task] = int(fields[1])
    return waits


@dataclass(frozen=True)
class _Process:
    """What was last read of one process."""

    stat: bytes  # its line in /proc/PID/stat
    parent: int
    seconds: float  # with those of its ended children, so that none go missing when one of ours ends
    is_keeper: bool  # the keeper of the case processes, or a fork of it
    is_ours: bool


class ProcessTimes:
    """Adds up the CPU time of Fleetmark's and Ray's processes. Only those that changed are read again."""

    def __init__(self, own_processes: OwnProcesses) -> None:
        self._own_processes = own_processes
        self._processes: dict[int, _Process] = {}

    def own_seconds(self) -> float:
        """Return the CPU seconds of our live processes, and of the children that they have collected."""
        self._refresh()
        processes = self._processes
        cases = {pid for pid, process in processes.items() if process.is_keeper}
        while children := {pid for pid, process in processes.items() if process.parent in cases} - cases:
            cases |= children
        return sum(process.seconds for pid, process in processes.items() if process.is_ours or pid in cases)

    def _refresh(self) -> None:
        previous, self._processes = self._processes, {}
        for pid in psutil.pids():
            with contextlib.suppress(psutil.Error):
                stat = _read_stat(pid)
                # The line holds the name, the start time, the CPU time and the page faults, so a process
                # that has worked, or has become another program, has a new one.
                if stat and pid in previous and previous[pid].stat == stat:
                    self._processes[pid] = previous[pid]
                else:
                    self._processes[pid] = self._inspect(pid, stat)

    def _inspect(self, pid: int, stat: bytes) -> _Process:
        own = self._own_processes
        process = psutil.Process(pid)
        with process.oneshot():
            arguments = process.cmdline()
            command_line = " ".join(arguments)
            is_ours = (
                pid == os.getpid()
                or (pid, process.create_time()) == own.driver
                or command_line.startswith(own.worker_titles)
                or bool(own.ray_session and own.ray_session in command_line)
            )
            seconds = sum(process.cpu_times()[:4])
            return _Process(stat, process.ppid(), seconds, KEEPER_TITLE in arguments, is_ours)


def _read_stat(pid: int) -> bytes:
    """Read a process's status line without Python's buffered files, which cost more than the read."""
    try:
        descriptor = os.open(f"/proc/{pid}/stat", os.O_RDONLY)
        try:
            return os.read(descriptor, MAX_STAT_BYTES)
        finally:
            os.close(descriptor)
    except OSError:
        return b""

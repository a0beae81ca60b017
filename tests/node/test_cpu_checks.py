import contextlib
import os
import subprocess
import sys

import pytest

from fleetmark.orchestrator.model.case import Command
from fleetmark.orchestrator.node.checks.monitoring import OwnProcesses
from fleetmark.orchestrator.node.competitor import Competitor
from fleetmark.orchestrator.node.hardware import host
from fleetmark.orchestrator.node.hardware.cpu.monitor import CpuMonitor
from fleetmark.orchestrator.node.runner import DeviceRunner, Settings
from tests.support import runs

pytestmark = [
    pytest.mark.alone,
    pytest.mark.skipif(not host.read("/proc/self/schedstat"), reason="the kernel has no schedstat"),
]
WORK = "import time\nend = time.time() + 1\nwhile time.time() < end: pass"


@contextlib.contextmanager
def hogs(*marks):
    command = [sys.executable, "-S", "-c", "while True: pass", *marks]
    # The kernel may share the CPUs between sessions first, so each needs its own to compete.
    started = [subprocess.Popen(command, start_new_session=True) for _ in range(2 * os.cpu_count())]
    try:
        yield
    finally:
        for hog in started:
            hog.kill()
            hog.wait()


def measure(code, **settings):
    runner = DeviceRunner(runs.CPU, Settings(**settings), {})
    try:
        return runner.run(runs.case(command=Command(argv=(sys.executable, "-S", "-c", code)))).measurements[0]
    finally:
        runner.close()


def test_time_lost_to_other_programs_is_contention():
    with hogs():
        row = measure(WORK)
    assert row.status == "ok" and "contended" in row.warnings


@pytest.mark.slow
def test_a_case_that_lost_no_time_is_clean_however_busy_the_machine():
    with hogs():
        assert measure("import time; time.sleep(4)").contention == "clean"


def test_our_own_ray_is_not_another_program():
    def used_by_others(family):
        monitor = CpuMonitor(family, threads=1)
        before = monitor.others_seconds()
        subprocess.run(["sleep", "1"], check=True)
        return monitor.others_seconds() - before

    with hogs("session_2026"):
        assert used_by_others(OwnProcesses(ray_session="session_2026")) < used_by_others(OwnProcesses()) / 2


def test_a_busy_cpu_can_be_skipped():
    with hogs():
        row = measure(WORK, on_busy="skip")
    assert row.status == "busy" and "Other programs are using" in row.message


def test_the_selftests_competitor_takes_the_first_cpu_and_is_seen():
    pinned = f"import os; os.sched_setaffinity(0, {{min(os.sched_getaffinity(0))}})\n{WORK}"
    with contextlib.closing(Competitor(runs.CPU, {})) as competitor:
        assert competitor.problem is None and measure(pinned).contention == "contended"

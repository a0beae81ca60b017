"""Burn-ins in real case processes, and the long watch over the stand-in NVML."""

import contextlib
import textwrap
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from fleetmark import Device, WrongResult
from fleetmark.orchestrator.inputs.sweeps import loader
from fleetmark.orchestrator.inputs.sweeps.expand import Expansion
from fleetmark.orchestrator.model.case import ShippedFile
from fleetmark.orchestrator.node.checks import software_stack
from fleetmark.orchestrator.node.checks.monitoring import Activity
from fleetmark.orchestrator.node.checks.output_verifier import OutputVerifier
from fleetmark.orchestrator.node.hardware import inventory
from fleetmark.orchestrator.node.hardware.cpu.backend import CpuBackend
from fleetmark.orchestrator.node.hardware.nvidia import burn_in_monitor
from fleetmark.orchestrator.node.hardware.nvidia.monitor import GpuMonitor
from fleetmark.orchestrator.node.process.supervisor import CaseControl
from fleetmark.orchestrator.node.runner import DeviceRunner, Settings
from fleetmark.orchestrator.node.timing import windows
from fleetmark.workloads.extras import BuiltIn
from tests.support import runs
from tests.support.programs import until

pytestmark = pytest.mark.slow

SOURCE = """
    import itertools, time, torch
    from fleetmark import Benchmark, workload
    from fleetmark.workloads.memory_test.memory import Memory

    def flipping(bit, at, **fields):
        a, calls = torch.rand(32, 32) + 1, itertools.count()
        def run():
            out = a * a
            out.view(torch.int32)[1, 2] ^= (next(calls) == at) << bit
            return out
        return Benchmark(run=run, expected=lambda: a.double() ** 2, **fields)

    @workload
    def declared(device):
        return flipping(0, 1, deterministic=True)

    @workload
    def gross(device):
        return flipping(22, 100)

    @workload
    def slight(device):
        return flipping(0, 100)

    @workload
    def stuck(device):
        a, calls = torch.rand(32) + 1, itertools.count()
        run = lambda: (a.view(torch.int32) ^ int(next(calls) > 100)).view(torch.float32)
        return Benchmark(run=run, expected=lambda: a.double())

    @workload
    def counting(device):
        total = torch.zeros(1)
        return Benchmark(run=lambda: total.add_(1), expected=lambda: total + 1)

    @workload
    def first_only(device):
        total = torch.zeros(1)
        return Benchmark(run=lambda: total.add_(1), expected=lambda: torch.ones(1))

    @workload
    def unchecked(device):
        return Benchmark(run=lambda: None)

    @workload
    def naps(device):
        return Benchmark(run=lambda: time.sleep(0.01))

    @workload
    def stalls(device):
        calls = itertools.count()
        return Benchmark(run=lambda: time.sleep(3600 if next(calls) == 150 else 0.01))

    @workload
    def rotting(device):
        memory, calls = Memory(device, 8), itertools.count()
        def run():
            if next(calls) == 50:
                memory.blocks[2][1000] ^= 1 << 40
            memory.step()
        return Benchmark(run=run, verify=lambda _: memory.sweep())
"""


@pytest.fixture(scope="module")
def burn(tmp_path_factory):
    path = tmp_path_factory.mktemp("user") / "workloads.py"
    path.write_text(textwrap.dedent(SOURCE))
    files = Expansion(loader.load(None, [str(path)], [])).inputs.contents
    described = {file: runs.describe_file(file, content, {}) for file, content in files.items()}
    runner = DeviceRunner(runs.CPU, Settings(preload=("fleetmark.orchestrator.node.modes.harness",)), files)

    def burn(name, duration="1", timeout=120):
        asked = name if ":" in name else str(path)
        sweep = loader.load(None, [asked], [f"threads=1,timeout={timeout}"], duration)
        case = next(c for c in Expansion(sweep).cases("cpu", described) if name.startswith(c.workload))
        control = CaseControl()
        return runner.run(case, control).measurements[0], list(control.trace)

    yield burn
    runner.close()


@pytest.mark.parametrize(
    ("name", "status", "words"),
    [
        ("declared", "wrong_result", "in 1 bit, first at byte 136"),
        ("gross", "wrong_result", "off the reference"),
        ("slight", "ok", "differed, within the tolerance"),
        ("stuck", "ok", "differed, within the tolerance"),
        ("first_only", "error", "a check that holds for every call"),
        ("unchecked", "ok", "no way to check"),
        ("rotting", "wrong_result", "byte 4,202,304 of the tested memory, in the bits 0x10000000000"),
    ],
)
def test_calls_are_verified_throughout(burn, name, status, words):
    row, _ = burn(name, duration="1" if status == "ok" else "60")  # a failure ends it at once
    assert row.status == status and words in row.message


@pytest.mark.parametrize(
    "name",
    [
        "counting",
        "gemm:n=128",
        "memory_test:mib=16",
        "cnn_layers:network=mobilenet_v2,batch=1",
        "spconv_net:scene=small,implementation=torch",
    ],
)
def test_a_healthy_workload_lasts_its_duration_and_stays_verified(burn, name):
    row, trace = burn(name)
    assert row.status == "ok" and not {"unchecked", "stray_output"} & set(row.warnings), row.message
    assert row.metrics["checked_calls"] > 0 and trace[-1].seconds >= 1
    assert row.metrics["sustained_ratio"] == pytest.approx(row.metrics["initial_s"] / row.value)


@pytest.mark.slow
def test_the_timeout_is_for_a_burn_in_that_stalls_not_for_one_that_is_long(burn):
    assert burn("naps", duration="5", timeout=4)[0].status == "ok"
    row, trace = burn("stalls", duration="1d", timeout=4)
    assert row.status == "timeout" and trace


def test_a_month_keeps_few_samples_and_its_start():
    duration, elapsed, count = 30 * 86400, 0.0, 0
    curve = windows.Curve(duration)
    while elapsed < duration:
        elapsed, count = elapsed + windows.window_seconds(elapsed, duration), count + 1
        curve.add(elapsed, elapsed)
    assert 20 < len(curve.first) < 50 and 250 <= len(curve.last) <= 500 and count < 90_000
    assert curve.worst > 0.99 * duration
    assert curve.last[0] < 0.67 * duration and curve.last[-1] > 0.99 * duration


def test_a_models_rows_may_come_in_any_order_but_not_with_other_values():
    rows = torch.randn(300, 16)
    verifier = OutputVerifier(BuiltIn(run=lambda: rows, checks_once=True), rows)
    verifier.check(rows.flip(0))
    assert (verifier.checked_calls, verifier.stray_outputs) == (1, 0)
    with pytest.raises(WrongResult):
        verifier.check(rows.index_fill(0, torch.tensor([7]), 50))


def test_the_stack_changes_with_the_modules_that_a_workload_imports():
    sources = (ShippedFile("own.py", "digest", "", imports) for imports in (b"one", b"other"))
    assert (
        len({software_stack.describe(runs.case(source=source), CpuBackend(Device())) for source in sources})
        == 2
    )


@pytest.fixture
def watched(fake_node):
    (gpu,) = fake_node("A100").gpus
    gpu.set(corrected_ecc=7, remapped_rows=1)
    monitor = GpuMonitor(inventory.take_inventory({}).gpus[0])
    monitor.check()
    long = burn_in_monitor.BurnInMonitor(monitor)
    gpu.set(reasons=0x4)
    long.start_sampling([])
    return gpu, long


def test_what_a_gpu_did_in_one_window_outlasts_all_the_others(watched, monkeypatch):
    monkeypatch.setattr(burn_in_monitor, "MAX_HISTORY", 8)
    gpu, long = watched
    long.end_window([])
    time.sleep(0.3)
    gpu.set(reasons=0x40, temperature=91, sm_clock=900)
    gpu.add_process()
    long.tick([])
    hot = long.end_window([])
    gpu.set(reasons=0x4, temperature=60, sm_clock=1410, corrected_ecc=10, remapped_rows=2, compute="")
    assert [long.end_window([]) for _ in range(100)][-1].temperature_c == 60
    assert len(long._history) <= 8 and len(long._snapshots) == 1
    long.stop_sampling([])
    seen = long.finish(Activity())

    assert hot.warnings == ("throttled",) and "began after" in hot.message
    assert (hot.sm_clock_mhz, hot.throttle_reasons) == (900, 0x40)
    assert (seen.columns.temperature_c, seen.columns.sm_clock_mhz) == (91, 1410)
    assert {"throttled", "corrected_ecc", "remapped_rows"} <= set(seen.flags)
    assert seen.columns.metrics.pop("first_throttle_s") >= 0.3
    assert seen.columns.metrics == {"new_corrected_ecc": 3, "new_uncorrected_ecc": 0, "new_remapped_rows": 1}


@pytest.mark.parametrize(
    ("start", "share", "flag"), [(10, 1, "contended"), (0, 0, "contended"), (0, 1, "visited")]
)
def test_a_competitor_is_remembered_and_spoils_only_what_it_could_move(
    watched, monkeypatch, start, share, flag
):
    monkeypatch.setattr(burn_in_monitor, "INITIAL_SECONDS", start)
    monkeypatch.setattr(burn_in_monitor, "MAX_SHARED_SHARE", share)
    gpu, long = watched
    for pid in (4242, 4243):
        gpu.add_process(shown_as=pid)
    for _ in range(3):
        long.end_window([])
    gpu.set(compute="")
    for _ in range(3):
        long.end_window([])
    flags = long.finish(Activity()).flags
    assert list(flags) == [flag] and "4242" in flags[flag]


def test_the_power_cap_and_old_wear_raise_nothing_and_a_missing_counter_is_not_zero(watched):
    gpu, long = watched
    gpu.set(ecc=None)
    long.end_window([])
    seen = long.finish(Activity())
    assert seen.flags == {} and seen.columns.metrics == {"new_corrected_ecc": 0, "new_remapped_rows": 0}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "status", "flag"), [("reasons", "ok", "throttled"), ("lost", "lost", "fell_off")]
)
def test_a_real_burn_in_streams_the_readings_of_a_stand_in_gpu(fake_node, fault, status, flag):
    (gpu,) = fake_node("A100").gpus
    (case,) = Expansion(loader.load(None, ["gemm:n=64"], ["threads=1"], "2")).cases("cpu", {})
    control = CaseControl()
    with contextlib.closing(DeviceRunner(runs.CPU, Settings(), {})) as runner, ThreadPoolExecutor(1) as pool:
        runner._monitor = GpuMonitor(inventory.take_inventory({}).gpus[0])  # the work stays on the CPU
        running = pool.submit(runner.run, case, control)
        until(lambda: len(control.trace) > 3 or running.done())
        gpu.set(**{fault: 0x40})
        (row,) = running.result().measurements
    assert row.status == status and flag in row.warnings, row.message
    assert control.trace[0].sm_clock_mhz == 1410 and control.trace[0].throughput > 0
    if status == "ok":
        assert 0 < row.metrics["first_throttle_s"] < 3 and "sustained_ratio" in row.metrics

"""Real case processes and the real NVML binding, over the stand-in library."""

import json
import os
import threading
import time
from dataclasses import replace

import pytest

from fleetmark.orchestrator.model.case import Command
from fleetmark.orchestrator.node.checks.monitoring import OwnProcesses
from fleetmark.orchestrator.node.hardware import host
from fleetmark.orchestrator.node.hardware.inventory import take_inventory
from fleetmark.orchestrator.node.hardware.nvidia import monitor as gpu_checks
from fleetmark.orchestrator.node.hardware.nvidia import sharing
from fleetmark.orchestrator.node.hardware.nvidia.nvml import Reading
from fleetmark.orchestrator.node.runner import DeviceRunner, Settings, check_at_rest
from tests.support import runs
from tests.support.nvidia import MIB, PROGRAM, own_start
from tests.support.programs import until

pytestmark = pytest.mark.slow

ALWAYS = ("unverified", "noisy")  # for one wall time of a command


@pytest.fixture
def node(fake_node, monkeypatch):
    monkeypatch.setattr(gpu_checks, "SETTLE_SECONDS", 0.3)
    return fake_node("A100")


@pytest.fixture
def gpu(node):
    return node.gpus[0]


@pytest.fixture
def in_container(monkeypatch):
    monkeypatch.setattr(host, "sees_all_processes", lambda: False)


def check():
    return gpu_checks.GpuMonitor(take_inventory({}).gpus[0]).check()


def attempts(*cases, **settings):
    runner = DeviceRunner(take_inventory({}).gpus[0], Settings(**settings), {})
    try:
        return [runner.run(case) for case in cases]
    finally:
        runner.close()


def program(then=None, **options):
    options |= {"then": json.dumps(then)} if then else {}
    return runs.case(command=Command(argv=(*PROGRAM, *(f"{key}={value}" for key, value in options.items()))))


def measure(then=None, seconds=1, show="own", **settings):
    return attempts(program(then, seconds=seconds, show=show), **settings)[0].measurements[0]


@pytest.mark.parametrize(("ticks_earlier", "state"), [(0, "busy"), (1, "ready")])
def test_the_stand_in_lists_no_process_whose_pid_was_used_again(gpu, ticks_earlier, state):
    gpu.set(compute=f"{os.getpid()} 4242 {500 * MIB} {own_start() - ticks_earlier}")
    assert check().state == state


def test_healthy_states_raise_no_alarm(gpu):
    gpu.add_process("graphics", shown_as=900, mib=43)
    gpu.set(no_memory_v2=1, reserved=912 * MIB, utilization=2, ecc=None, corrected_ecc=12, pcie_gen=1)
    assert (check().state, check().findings) == ("ready", [])
    row = measure({"reasons": 0x4, "pcie_gen": 4, "temperature": 71})
    assert (row.status, row.warnings, row.contention) == ("ok", ALWAYS, "clean")
    assert (row.temperature_c, row.pcie_gen, row.throttle_reasons) == (71, 4, 0x5)
    assert row.uuid_confirmed is True


@pytest.mark.parametrize("trace", [{"utilization": 100}, {"compute": f"0 0 {9000 * MIB}"}])
def test_our_own_previous_case_is_no_competitor(gpu, monkeypatch, trace):
    monkeypatch.setattr(gpu_checks, "SETTLE_SECONDS", 10)

    def fade():
        until((gpu.folder / "done").exists)
        time.sleep(1.5)
        gpu.set(utilization=0, compute="")

    threading.Thread(target=fade, daemon=True).start()
    both = attempts(program(trace, seconds=0.4, show="hidden"), program(), on_busy="skip")
    assert [(a.measurements[0].status, a.measurements[0].warnings) for a in both] == [("ok", ALWAYS)] * 2


@pytest.mark.parametrize(
    ("fields", "state", "flag", "words"),
    [
        ({"reasons": 0x40, "temperature": 93}, "ready", "throttled", "thermal slowdown, at up to 93 °C"),
        ({"reasons": 0x80}, "ready", "throttled", "power brake"),
        ({"power_limit_mw": 250_000}, "ready", "power_limited", "250 W; the default is 400 W"),
        ({"ecc": 3}, "ready", "ecc_errors", ": 3."),
        ({"utilization": 97, "compute": f"0 0 {300 * MIB}"}, "busy", None, "97% busy"),
        ({"utilization": 97, "graphics": f"0 9 {60 * MIB}"}, "busy", None, "97% busy"),
        ({"utilization": 97, "no_memory_v2": 1}, "busy", None, "97% busy"),
        ({"compute": f"0 4242 {500 * MIB}"}, "busy", None, "PID 4242 (500 MiB)"),
        ({"mps": "0 77 0"}, "busy", "mps", "MPS"),
        ({"compute": f"0 0 {9000 * MIB}"}, "unknown", "memory_in_use", "9,000 MiB"),
        ({"compute": None, "utilization": None}, "unknown", None, "unseen"),
    ],
)
def test_an_idle_check_names_what_is_wrong(gpu, fields, state, flag, words):
    gpu.set(**fields)
    found = check()
    assert found.state == state
    sentence = found.flags[flag] if flag else found.reason or found.caveat
    assert words in sentence and sentence in found.findings


@pytest.mark.parametrize("fields", [{}, {"no_memory_v2": 1}, {"c2c": 1, "compute": f"0 0 {9000 * MIB}"}])
def test_a_utilisation_that_a_killed_process_left_stuck_is_freed(gpu, fields):
    gpu.set(stuck=100, **fields)
    row = measure({"stuck": 100}, seconds=0.2, on_busy="skip")
    assert (row.status, row.warnings) == ("ok", ALWAYS) and not (gpu.folder / "stuck").exists()


def test_an_empty_gpu_is_measured_even_if_its_utilisation_stays_stuck(gpu):
    gpu.set(utilization=100)
    row = measure(seconds=0, on_busy="skip")
    assert (row.status, row.warnings) == ("ok", ALWAYS)


def test_no_context_is_opened_beside_another_program_or_for_devices(gpu):
    gpu.set(stuck=100)
    assert check_at_rest(take_inventory({}).gpus[0], OwnProcesses()).state == "ready"
    gpu.add_process(shown_as=0)
    assert check().state == "busy" and (gpu.folder / "stuck").exists()


def test_an_idle_mps_server_is_flagged_but_is_no_competitor(node, gpu):
    gpu.add_process(shown_as=55, mib=30)
    node.set(process_55="nvidia-cuda-mps-server")
    assert (check().state, list(check().flags)) == ("ready", ["mps"])


def test_a_mig_slice_is_flagged_and_gets_no_energy(gpu):
    gpu.split(1)
    row = measure(seconds=2.2)
    assert "mig" in row.warnings and row.energy_j is None


@pytest.mark.parametrize(
    ("then", "flag"),
    [
        ({"reasons": 0x20, "temperature": 84}, "brief_throttle"),
        ({"reasons": 0x8}, "throttled"),
        ({"field_270": 200_000_000}, "throttled"),
        ({"ecc": 1}, "ecc_errors"),
        ({"power_limit_mw": 100_000}, "power_limited"),
    ],
)
def test_a_fault_that_begins_mid_case_is_flagged_and_the_figure_kept(node, gpu, then, flag):
    node.set(driver="580.105.08")
    gpu.set(field_270=0)
    row = measure(then)
    assert (row.status, row.warnings) == ("ok", (*ALWAYS, flag))


@pytest.mark.parametrize(("show", "verdict"), [("own", "clean"), ("host", "clean"), ("hidden", "unknown")])
def test_in_a_container_our_own_process_is_no_intruder(gpu, in_container, show, verdict):
    assert measure(show=show).contention == verdict


@pytest.mark.parametrize(("show", "shown_as"), [("own", 4242), ("host", 4242), ("own", 0)])
def test_in_a_container_an_intruder_is_caught_even_if_it_leaves_first(gpu, in_container, show, shown_as):
    def intrude():
        while not (gpu.folder / "compute").read_text():
            time.sleep(0.02)
        time.sleep(0.4)
        ours = (gpu.folder / "compute").read_text()
        gpu.add_process(shown_as=shown_as)
        time.sleep(0.8)
        gpu.set(compute=ours)

    threading.Thread(target=intrude, daemon=True).start()
    row = measure(show=show, seconds=2)
    assert "contended" in row.warnings and row.contention == "contended"


def test_with_an_empty_list_an_intruder_shows_by_its_memory(gpu, in_container):
    row = measure({"compute": f"0 0 {800 * MIB}"}, show="hidden")
    assert "contended" in row.warnings and "800 MiB" in row.message


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"memory_used": 20_500 * MIB}, "20,000 MiB"),
        ({"memory_used": 6_500 * MIB, "graphics": {9: 6_000 * MIB}}, "PID 9"),
        ({"memory_used": 560 * MIB, "graphics": {9: 50 * MIB}}, None),
    ],
    ids=["hidden", "renderer", "a window opens"],
)
def test_a_neighbour_that_came_during_warm_up_is_caught(fields, words):
    sightings = [sharing.Snapshot(Reading(compute={1: 500 * MIB}, **fields), frozenset({1}))] * 5
    found = sharing.while_running(Reading(compute={}, memory_used=0), sightings, set(), False, 0)
    assert words in found if words else found is None


def test_a_busy_gpu_is_skipped_or_run_anyway(gpu):
    gpu.add_process()
    skipped, forced = measure(on_busy="skip"), measure(on_busy="run", seconds=0)
    assert skipped.status == "busy" and "PID 4242" in skipped.message
    assert forced.status == "ok" and "contended" in forced.warnings


def test_a_busy_gpu_is_waited_for(gpu):
    gpu.add_process()
    threading.Timer(2, gpu.set, kwargs={"compute": ""}).start()
    row = measure(on_busy="wait", seconds=0)
    assert (row.status, row.warnings) == ("ok", ALWAYS)


def test_a_process_that_ends_in_the_middle_of_a_reading_leaves_no_memory_in_use(gpu, monkeypatch):
    monitor = gpu_checks.GpuMonitor(take_inventory({}).gpus[0])
    empty = monitor.gpu.read()
    readings = iter([replace(empty, memory_used=empty.memory_used + 9000 * MIB)])
    monkeypatch.setattr(monitor.gpu, "read", lambda: next(readings, empty))
    found = monitor.check()
    assert (found.state, found.flags) == ("ready", {})


def test_the_wait_is_bounded(gpu):
    gpu.add_process()
    rows = [
        attempt.measurements[0] for attempt in attempts(program(), program(), on_busy="wait", busy_wait=0.5)
    ]
    assert [row.status for row in rows] == ["busy", "busy"]


def test_a_gpu_lost_mid_case_ends_that_case_and_the_next(gpu):
    both = attempts(program({"lost": 1}, seconds=1), program())
    assert [attempt.measurements[0].status for attempt in both] == ["lost", "lost"]
    assert both[0].measurements[0].value is None


def test_energy_and_power_need_a_load_longer_than_nvml_averages(gpu):
    short, long = attempts(program(seconds=0.2), program(seconds=2.2))
    assert short.measurements[0].energy_j is None and short.measurements[0].power_w is None
    row = long.measurements[0]
    assert (row.energy_source, row.power_w, row.sm_clock_mhz) == ("counter", 60, 1410)
    assert row.energy_j == pytest.approx(50 * long.telemetry[-1].seconds, rel=0.1)


def test_without_a_counter_energy_comes_from_power(gpu):
    gpu.set(counted_mw=None)
    (attempt,) = attempts(program(seconds=2.2))
    assert attempt.measurements[0].energy_source == "power"
    assert attempt.measurements[0].energy_j == pytest.approx(60 * attempt.telemetry[-1].seconds)


def test_a_case_that_sees_another_gpu_is_refused(node):
    node.set(cuda_shows="GPU-00000000-1111-2222-3333-444444444444")
    row = measure()
    assert row.status == "error" and "00000000-1111" in row.message


def test_a_cuda_driver_that_does_not_start_is_named(node):
    node.set(cuda_error=802)
    message = measure().message
    assert "cuInit failed with CUDA error 802" in message and "nvidia-fabricmanager" in message
    node.set(cuda_error=999)
    assert "error 999. Check the driver" in measure().message


def test_a_torch_that_cannot_use_the_gpu_is_an_error_and_never_a_cpu_figure(node):
    (case,), _ = runs.expand(workloads=["gemm:n=8,dtype=f32"], kind="gpu")
    row = attempts(case)[0].measurements[0]
    assert row.status == "error" and "torch" in row.message and row.value is None

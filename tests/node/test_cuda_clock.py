"""The CUDA clock against a model of a GPU's queue. tests/gpu checks it on the real thing."""

import pytest

from fleetmark import Benchmark
from fleetmark.orchestrator.model.case import Limits
from fleetmark.orchestrator.node.hardware.nvidia.cuda_clock import CudaClock
from fleetmark.orchestrator.node.hardware.nvidia.torch_cuda import covered
from fleetmark.orchestrator.node.timing.sampler import Sampler
from tests.support.model_gpu import US, ModelGpu


def measure(work, setup=None, cache="warm"):
    gpu = ModelGpu()
    benchmark = Benchmark(run=lambda: work(gpu), setup=setup and (lambda: setup(gpu)), cache=cache)
    clock = CudaClock(benchmark, gpu, now=lambda: gpu.host)
    sampler = Sampler(clock, Limits(), now=lambda: gpu.host)
    seconds = sampler.sample(sampler.warm_up()).values[-1]
    return seconds, clock.busy_share(seconds), gpu


@pytest.mark.parametrize("kernel", [2 * US, 12 * US, 300 * US, 0.05])
@pytest.mark.parametrize("kernels", [1, 10])
def test_launch_gaps_do_not_count(kernel, kernels):
    seconds, share, _ = measure(lambda gpu: [gpu.launch(kernel) for _ in range(kernels)])
    assert seconds == pytest.approx(kernel * kernels, rel=1e-3)
    assert share == pytest.approx(min(1, kernel / (8 * US)), abs=0.02)


def test_a_gpu_that_speeds_up_between_the_trials_is_still_fully_busy():
    gpu = ModelGpu()
    benchmark = Benchmark(run=lambda: gpu.launch(0.0016 if clock.gated else 0.0019))
    clock = CudaClock(benchmark, gpu, now=lambda: gpu.host)
    clock.prepare(7)
    assert clock.gated and clock.busy_share(0.0016) > 0.99


def test_work_on_the_host_counts_and_shows_in_the_busy_share():
    seconds, share, _ = measure(lambda gpu: (gpu.compute_on_host(0.005), gpu.launch(500 * US)))
    assert seconds == pytest.approx(0.005, rel=0.06)
    assert share == pytest.approx(0.1, abs=0.01)


@pytest.mark.parametrize(("kernel", "host_bound"), [(3 * US, True), (0.01, False)])
def test_a_call_that_waits_for_the_gpu_is_timed_as_it_runs(kernel, host_bound):
    seconds, share, _ = measure(lambda gpu: (gpu.launch(kernel), gpu.synchronize()))
    assert seconds == pytest.approx(kernel + 13 * US, rel=0.01)
    assert (share < 0.5) == host_bound


def test_set_up_and_cache_clearing_are_not_timed():
    seconds, _, gpu = measure(
        lambda gpu: gpu.launch(20 * US), setup=lambda gpu: gpu.launch(0.003), cache="cold"
    )
    assert seconds == pytest.approx(20 * US, rel=1e-3)
    assert gpu.cleared > 10


@pytest.mark.parametrize(
    ("kernel", "cache"), [(0.002, "warm"), (25 * US, "warm"), (7 * US, "warm"), (150 * US, "cold")]
)
def test_work_on_another_stream_is_not_missed(kernel, cache):
    seconds, _, _ = measure(lambda gpu: gpu.launch_aside(kernel), cache=cache)
    assert kernel <= seconds <= kernel + 20 * US


def test_overlapping_kernels_count_once():
    assert covered([(5, 9), (0, 2), (1, 3), (6, 7)]) == 7


def saturating(gpu):
    """The host takes 23 ms to queue 50 ms of kernels."""
    for _ in range(100):
        gpu.launch(500 * US)
        gpu.compute_on_host(222 * US)


def test_a_saturated_gpu_is_fully_busy_however_long_the_host_takes_to_queue():
    seconds, share, _ = measure(saturating)
    assert (seconds, share) == (pytest.approx(0.05, rel=0.01), pytest.approx(1, abs=0.01))


@pytest.mark.parametrize("profiled", [None, 0.005], ids=["no profiler", "lost kernels"])
def test_without_a_whole_profile_the_busy_share_is_unknown_and_not_a_bound(monkeypatch, profiled):
    monkeypatch.setattr(ModelGpu, "busy_seconds", lambda *_: profiled)
    assert measure(saturating)[1] is None


@pytest.mark.parametrize("kernel", [20 * US, 0.002, 0.08])
def test_a_slow_first_half_second_is_not_measured(kernel):
    seconds, _, _ = measure(lambda gpu: gpu.launch(kernel * (1.3 if gpu.ends[-1] < 0.5 else 1)))
    assert seconds == pytest.approx(kernel, rel=1e-3)

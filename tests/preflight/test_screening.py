"""What the Ray Train check decides, from scripted measurements of stand-in GPUs. No Ray is started."""

import functools
import sys
from dataclasses import replace
from datetime import datetime, timezone

import pytest

import fleetmark
from fleetmark.orchestrator.model.health import HealthReading
from fleetmark.orchestrator.model.measurement import Attempt, Measurement, failure
from fleetmark.orchestrator.model.status import Status
from fleetmark.orchestrator.node.checks.monitoring import OwnProcesses
from fleetmark.orchestrator.node.hardware.inventory import take_inventory
from fleetmark.orchestrator.session import train_screening, worker_screening
from tests.support.nvidia import FakeNode

health = pytest.importorskip("ray.train.health")
from fleetmark.orchestrator.ray_backend import train_health  # noqa: E402

# Seconds that a healthy A100 needs, near its published figures.
HEALTHY = {"f16": 0.0043, "bf16": 0.0042, "device": 0.0016, "host_to_device": 0.011, "device_to_host": 0.011}


@pytest.fixture
def train(tmp_path, nvidia_libraries, monkeypatch):
    """Plays Ray Train for a check. Each worker is on a node of its own, with a GPU that does as it's told."""
    FakeNode(tmp_path / "node", nvidia_libraries, ["A100"] * 3).enter(monkeypatch)
    gpus = [
        replace(gpu, node_id=f"node{i}", host=f"node{i}") for i, gpu in enumerate(take_inventory({}).gpus)
    ]
    behaviours = {}

    class Runner:
        def __init__(self, device, *_):
            behaviour = behaviours[device.node_id]
            self.run = lambda case, _: Attempt([behaviour(case)], health=getattr(behaviour, "readings", []))

        def close(self):
            pass

    monkeypatch.setattr(worker_screening, "DeviceRunner", Runner)
    monkeypatch.setattr(train_health, "_occupy", lambda *_: [])
    monkeypatch.setattr(train_health, "QUEUE_SECONDS", 0)

    def attempt(check, *workers):
        [probe], [evaluator], results = check.probe_creator(), check.evaluator_creator(), {}
        for rank, (gpu, behaviour) in enumerate(zip(gpus, workers, strict=False)):
            if isinstance(behaviour, Exception):
                results[rank] = health.ProbeResult(error=behaviour)
            else:
                behaviours[gpu.node_id] = behaviour
                screened = probe._screen([gpu], OwnProcesses())
                results[rank] = train_health._Result(node_id=gpu.node_id, resources={}, screened=screened)
        return evaluator.evaluate(health.HealthState(probe_results={probe.probe_name(): results}))

    return attempt


def healthy(case, slowdown=1):
    params = case.params
    if case.workload == "gemm":
        seconds, work = HEALTHY[params["dtype"]], {"flops": 2 * params["n"] ** 3}
    else:
        passes = 2 if params["direction"] == "device" else 1
        seconds, work = HEALTHY[params["direction"]], {"bytes": passes * params["mib"] << 20}
    return Measurement(status=Status.OK, value=seconds * slowdown, unit="s", higher_is_better=False, **work)


def ends_as(status):
    return lambda _: failure(status, "It went badly.")


def test_healthy_gpus_train(train):
    assert train(fleetmark.preflight(), healthy, healthy) == health.Noop()


@pytest.mark.parametrize("status", [Status.WRONG_RESULT, Status.TIMEOUT, Status.LOST])
def test_only_the_node_of_a_bad_gpu_is_evicted(train, status):
    decision = train(fleetmark.preflight(), healthy, ends_as(status), healthy)
    assert decision.target_nodes == ["node1"] and "It went badly." in decision.reason


def with_rdma(access):
    signals = {
        ("port_state", "a:1"): "ACTIVE",
        ("port_layer", "a:1"): "InfiniBand",
        ("rdma_access", ""): access,
    }
    behaviour, now = functools.partial(healthy), datetime.now(timezone.utc)
    behaviour.readings = [
        HealthReading(signal=signal, part=part, text=text, read_at=now)
        for (signal, part), text in signals.items()
    ]
    return behaviour


def test_nodes_that_would_train_over_tcp_beside_infiniband_do_not_start(train):
    good, blocked = with_rdma("open"), with_rdma("libibverbs is not installed")
    decision = train(fleetmark.preflight(), blocked, blocked)
    assert isinstance(decision, health.Reattempt) and decision.reason.count("would use TCP") == 1
    assert train(fleetmark.preflight(), good, blocked).target_nodes == ["node1"]
    assert train(fleetmark.preflight(), blocked) == health.Noop()  # one node needs no network


def test_a_lone_gpu_is_held_to_published_figures(train):
    decision = train(fleetmark.preflight(), lambda case: healthy(case, slowdown=3))
    assert decision.target_nodes == ["node0"] and "a healthy A100 40GB SXM" in decision.reason


def test_an_evicted_node_is_never_trained_on_even_if_it_now_passes(train):
    check = fleetmark.preflight()
    assert isinstance(train(check, healthy, ends_as(Status.WRONG_RESULT)), health.Evict)
    again = health.Reattempt(reason="Ray put a worker on the evicted node node1 again.")
    assert train(check, healthy, healthy) == again
    assert train(check, healthy) == health.Noop()


@pytest.mark.parametrize(
    ("workers", "words"),
    [
        ([ends_as(Status.ERROR)] * 2, "It went badly."),
        ([healthy, TimeoutError("No answer.")], "rank 1 could not be screened: No answer."),
        ([TimeoutError("No answer.")], "rank 0 could not be screened: No answer."),
    ],
)
def test_what_was_not_measured_stops_the_attempt_and_evicts_nobody(train, workers, words):
    decision = train(fleetmark.preflight(), *workers)
    assert isinstance(decision, health.Reattempt) and words in decision.reason


def test_a_screening_that_runs_out_of_time_is_no_pass(train, monkeypatch):
    monkeypatch.setattr(train_screening, "MAX_SECONDS", 0)
    decision = train(fleetmark.preflight(), healthy)
    assert isinstance(decision, health.Reattempt) and "did not end within 0 s" in decision.reason


def test_an_error_while_judging_is_no_pass(train, tmp_path):
    check = fleetmark.preflight(output=tmp_path / "runs")
    (tmp_path / "runs").touch()
    decision = train(check, healthy)
    assert isinstance(decision, health.Reattempt) and "Can't write" in decision.reason


def test_workers_that_share_a_device_screen_it_once(train):
    seen = []

    def while_another_worker_asks(case):
        gpu = replace(take_inventory({}).gpus[0], node_id="node0")
        seen.append(worker_screening.screen("run", {}, 1, [gpu], OwnProcesses()).devices)
        return healthy(case)

    assert train(fleetmark.preflight(), while_another_worker_asks) == health.Noop()
    assert seen == [[]] * 5


def test_a_bad_setting_is_refused_at_once():
    with pytest.raises(fleetmark.FleetmarkError, match="min_time"):
        fleetmark.preflight(overrides="min_time=soon")


def test_a_ray_without_the_api_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "ray.train.health", None)
    with pytest.raises(fleetmark.FleetmarkError, match=r"needs ray\.train\.health.*ray\[train\]>=2\.61"):
        fleetmark.preflight()

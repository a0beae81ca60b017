"""`llm_train` and `reduce_scatter`: their counts, and what their checks catch among real ranks."""

import _thread
import json
import subprocess
import sys
import threading
import time
from types import SimpleNamespace

import pytest
import torch

from fleetmark.orchestrator.node.modes.group import rendezvous
from fleetmark.orchestrator.node.timing import training
from fleetmark.workloads.llm_train import benchmark
from fleetmark.workloads.llm_train.model import Llama
from fleetmark.workloads.llm_train.shape import MODELS
from fleetmark.workloads.training import TOLERANCES
from tests.support.programs import ROOT, environment

STRATEGIES = ["ddp", "fsdp"]
HEALTHY = [f"healthy {strategy} {dtype}" for strategy in STRATEGIES for dtype in ("f32", "f16", "bf16")]
AVERAGE, OWN, UPDATE, WEIGHTS = "averaged gradient", "This rank's", "optimiser's update", "ranks disagree"
# What each of the three ranks must find wrong. The fault of one rank is rank 1's.
FAULTS = {
    "first_step ddp no_sync": [AVERAGE] * 3,
    "first_step fsdp dropped": [AVERAGE] * 3,
    "first_step fsdp doubled": [AVERAGE] * 3,
    "first_step fsdp wrong_shard": [AVERAGE] * 3,
    "first_step fsdp wrong_weights": [OWN] * 3,
    **{f"first_step {strategy} corrupt": [None, OWN, None] for strategy in STRATEGIES},
    **{f"first_step {strategy} no_update": [None, UPDATE, None] for strategy in STRATEGIES},
    **{f"one_bit_later {strategy}": [WEIGHTS] * 3 for strategy in STRATEGIES},
}
MEMORY = ["memory ddp bf16", "memory fsdp f32"]
OTHERS = [
    "short_of_memory",
    "empty_shard",
    *MEMORY,
    *(f"{name} {strategy}" for name in ("spans", "stuck_in_backward") for strategy in STRATEGIES),
    *(f"reduce_scatter {fault}" for fault in ("none", "dropped", "wrong_shard")),
]


@pytest.fixture(scope="module")
def ranks(tmp_path_factory):
    """For each scenario, what each rank saw."""
    store = tmp_path_factory.mktemp("ranks") / "store"
    command = [sys.executable, "-m", "tests.support.training_ranks", store, *HEALTHY, *FAULTS, *OTHERS]
    variables = environment(GLOO_SOCKET_IFNAME="lo")
    done = subprocess.run(command, cwd=ROOT, env=variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


@pytest.mark.slow
class TestAmongThreeRanks:
    @pytest.mark.parametrize("scenario", HEALTHY)
    def test_healthy_ranks_pass_with_room_to_spare(self, ranks, scenario):
        assert 0 < max(ranks[scenario]) < TOLERANCES[scenario.split()[-1]] / 4

    @pytest.mark.parametrize("scenario", FAULTS)
    def test_a_planted_fault_is_a_wrong_result(self, ranks, scenario):
        for seen, wanted in zip(ranks[scenario], FAULTS[scenario], strict=True):
            assert (seen.startswith("WrongResult") and wanted in seen) if wanted else seen == "ok"

    @pytest.mark.parametrize("scenario", MEMORY)
    def test_the_estimate_of_memory_is_near_the_real_peak(self, ranks, scenario):
        assert 0.85 < max(ranks[scenario]) < 1.05

    def test_a_rank_may_hold_no_row_of_a_weight(self, ranks):
        assert ranks["empty_shard"] == ["ok"] * 3

    def test_one_rank_short_of_memory_makes_the_case_unsupported_on_all(self, ranks):
        (seen,) = set(ranks["short_of_memory"])
        assert seen.startswith("Unsupported") and "needs 1.0 GiB" in seen and "has 0.5 GiB" in seen

    @pytest.mark.parametrize("strategy", STRATEGIES)
    def test_compute_time_has_every_product_once_and_the_update_but_no_collective(self, ranks, strategy):
        for seen in ranks[f"spans {strategy}"]:
            inside, everything = (" ".join(name for name, _ in seen[part]) for part in ("inside", "all"))
            assert seen["stamps"] == sorted(seen["stamps"])
            assert seen["waits"] == (seen["stamps"] if strategy == "fsdp" else [])
            assert "c10d" not in inside and ("c10d" in everything) == (strategy == "fsdp")
            assert "_fused_adamw" in inside and "embedding_dense_backward" in inside
            multiplied, tokens = 2 * 32 * (32 + 16 + 16 + 32 + 3 * 40) + 32 * 100, 2 * 12
            for part in ("inside", "all"):
                assert sum(flops for _, flops in seen[part]) == 6 * multiplied * tokens

    @pytest.mark.parametrize("strategy", STRATEGIES)
    def test_ranks_inside_a_backward_pass_wait_for_the_one_that_hangs_in_it(self, ranks, strategy):
        assert ranks[f"stuck_in_backward {strategy}"] == [True, False, True]

    def test_reduce_scatter_is_verified_and_sized_by_its_input(self, ranks):
        size = 4096 // 3 // 16 * 16 * 3
        assert ranks["reduce_scatter none"] == [["ok", size, pytest.approx(size * 2 / 3)]] * 3
        for fault in ("dropped", "wrong_shard"):
            assert all(seen.startswith("WrongResult") for seen, *_ in ranks[f"reduce_scatter {fault}"])


def test_llama_3_8b_has_its_published_size_and_is_built_without_memory():
    shape = MODELS["llama3_8b"]
    weights = list(Llama(shape, torch.device("cpu")).parameters())
    assert all(weight.is_meta for weight in weights)
    assert sum(weight.numel() for weight in weights) == shape.parameters == 8_030_261_248
    assert round(shape.flops_per_token / 1e9, 1) == 57.9


@pytest.mark.parametrize(
    ("model", "strategy", "count", "gib", "fits"),
    [
        ("medium", "ddp", 2, 14.5, True),  # a T4
        ("medium", "fsdp", 1, 14.5, True),
        ("llama3_8b", "fsdp", 8, 79, True),  # an H100
        ("llama3_8b", "fsdp", 2, 79, False),
        ("llama3_8b", "ddp", 8, 79, False),
        ("llama3_8b", "fsdp", 512, 39.5, False),  # its activations alone are too much for the smaller A100
    ],
)
def test_what_fits_where(model, strategy, count, gib, fits):
    assert (benchmark.needed_bytes(MODELS[model], strategy, count) <= gib * 2**30) == fits


def test_the_dense_peak_is_known_only_for_a_listed_model_and_type():
    assert training._dense_peak("NVIDIA H100 80GB HBM3", "bf16") == pytest.approx(989e12, rel=0.001)
    assert training._dense_peak("Tesla T4", "bf16") is None
    assert training._dense_peak("Acme X1", "f16") is None


@pytest.mark.parametrize("hook_waits", [True, False])
def test_a_gpus_backward_pass_is_judged_by_the_thread_that_runs_its_hooks(hook_waits):
    gate, readings = threading.Lock(), []

    def hook():
        if hook_waits:
            work.wait()
        else:
            gate.acquire()
        gate.release()

    def backward():
        engine.run_backward()
        gate.release()

    work, engine = SimpleNamespace(wait=gate.acquire), SimpleNamespace(run_backward=gate.acquire)
    with gate:
        main = threading.Thread(target=backward)
        main.start()
        _thread.start_new_thread(hook, ())  # unknown to `threading`, as autograd's threads are
        deadline = time.monotonic() + 5
        while readings[-3:] != [hook_waits] * 3 and time.monotonic() < deadline:
            time.sleep(0.01)
            readings.append(rendezvous._stalled(0, 0, main.ident).is_waiting)
    assert readings[-3:] == [hook_waits] * 3

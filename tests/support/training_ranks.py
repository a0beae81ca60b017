"""Three ranks of a tiny `llm_train` on Gloo, which go through every scenario and print what each saw.

Three, so that FSDP's shards are unequal. They are forked, so that torch is imported once.
"""

import dataclasses
import functools
import json
import multiprocessing
import sys
import threading
import time
import weakref
from unittest import mock

import torch
import torch._dynamo
import torch.distributed as dist
import torch.distributed.fsdp
from torch.distributed.algorithms.ddp_comm_hooks.debugging_hooks import noop_hook
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from fleetmark import Device, Unsupported, WrongResult
from fleetmark.orchestrator.node.modes.group import rendezvous
from fleetmark.workloads import collectives, host_memory
from fleetmark.workloads.llm_train import benchmark
from fleetmark.workloads.llm_train.shape import Shape
from fleetmark.workloads.verification import run_and_verify

RANKS, FAULTY = 3, 1
TINY = Shape(
    layers=2, heads=4, kv_heads=2, head_size=8, hidden=40, vocabulary=100, context=12, batch=2, dtype="f32"
)
SCATTER, GATHER = "reduce_scatter_single", "all_gather_single"
FORK = multiprocessing.get_context("fork")


def outcome(work):
    try:
        work()
    except (WrongResult, Unsupported) as error:
        return f"{type(error).__name__}: {error}"
    return "ok"


def spoiled(collective, before=lambda sent: sent, after=lambda received: None):
    real = getattr(dist, collective)

    def call(*args, **options):
        received, sent = args or (options.pop("output"), options.pop("input"))
        real(received, before(sent), **options)
        after(received)

    return mock.patch.object(dist, collective, call)


def flip_a_bit(values):
    values.data.view(-1).view(torch.int32)[-1] ^= 1


class Operators(TorchDispatchMode):
    """Lists the operators that run, each with its FLOPs if it is a matrix product."""

    def __init__(self):
        super().__init__()
        self.seen = []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        flops = 2 * args[0].numel() * args[1].shape[1] if operator is torch.ops.aten.mm.default else 0
        self.seen.append((str(operator), flops))
        return operator(*args, **kwargs or {})


class Storages(TorchDispatchMode):
    """Follows the most bytes that tensors hold at once."""

    def __init__(self):
        super().__init__()
        self.alive, self.peak = weakref.WeakSet(), 0

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        result = operator(*args, **kwargs or {})
        for tensor in tree_leaves(result):
            if isinstance(tensor, torch.Tensor) and not tensor.is_meta:
                self.alive.add(getattr(tensor, "_local_tensor", tensor).untyped_storage())
        self.peak = max(self.peak, sum(storage.nbytes() for storage in list(self.alive)))
        return result


class Scenarios:
    def __init__(self, device, is_stuck, have_looked):
        self.device, self.is_faulty = device, device.rank == FAULTY
        self.is_stuck, self.have_looked = is_stuck, have_looked

    def build(self, strategy, dtype="f32"):
        made = benchmark.training(self.device, dataclasses.replace(TINY, dtype=dtype), strategy)
        return made, made.verify.__self__

    def healthy(self, strategy, dtype):
        made, _ = self.build(strategy, dtype)
        error = run_and_verify(made)
        made.own_work(time.perf_counter)
        made.recheck()
        return error

    def empty_shard(self):
        """The keys have four rows, so the last rank has none, as with `medium` on 48 GPUs."""
        made = benchmark.training(self.device, dataclasses.replace(TINY, kv_heads=1, head_size=4), "fsdp")
        return outcome(lambda: (run_and_verify(made), made.recheck()))

    def first_step(self, strategy, fault):
        made, rank = self.build(strategy)
        if fault == "no_sync":
            rank._parallel.register_comm_hook(None, noop_hook)
        if fault == "corrupt" and self.is_faulty:
            rank._model.stages[1].up.register_forward_hook(lambda layer, inputs, output: output * 1.01)
        if fault == "no_update" and self.is_faulty:
            rank.step.optimiser.param_groups[0]["lr"] = 0.0
        with {
            "dropped": spoiled(SCATTER, lambda sent: sent * (not self.is_faulty)),
            "doubled": spoiled(SCATTER, lambda sent: sent * (1 + self.is_faulty)),
            "wrong_shard": spoiled(SCATTER, lambda sent: sent.view(RANKS, -1).roll(1, 0).flatten()),
            "wrong_weights": spoiled(GATHER, after=lambda got: got.copy_(got.roll(len(got) // RANKS))),
        }.get(fault, spoiled(SCATTER)):
            return outcome(lambda: run_and_verify(made))

    def one_bit_later(self, strategy):
        made, rank = self.build(strategy)
        run_and_verify(made)
        if self.is_faulty and strategy == "ddp":
            flip_a_bit(rank._model.stages[2].key.weight)
        with spoiled(GATHER, after=lambda got: self.is_faulty and flip_a_bit(got[:1])):
            return outcome(made.recheck)

    def short_of_memory(self):
        with mock.patch.object(host_memory, "memory", lambda: (1 << (29 if self.is_faulty else 40), 1 << 40)):
            return outcome(lambda: self.build("fsdp"))

    def memory(self, strategy, dtype):
        """The peak from the build to the second step, over its estimate."""
        shape = dataclasses.replace(TINY, head_size=32, hidden=448, vocabulary=512, context=64, batch=4)
        shape = dataclasses.replace(shape, dtype=dtype)
        with Storages() as storages:
            made = benchmark.training(self.device, shape, strategy)
            run_and_verify(made)
            made.run()
        return storages.peak / shape.peak_bytes(strategy, RANKS)

    def spans(self, strategy):
        made, _ = self.build(strategy)
        run_and_verify(made)
        made.run()  # DDP regroups its buckets in the second step
        waits = []
        with (
            Operators() as operators,
            mock.patch.object(torch.cpu, "synchronize", lambda: waits.append(len(operators.seen))),
        ):
            stamps = made.own_work(lambda: len(operators.seen))
        spans = zip(stamps[::2], stamps[1::2], strict=True)
        inside = [item for start, end in spans for item in operators.seen[start:end]]
        return {"stamps": stamps, "waits": waits, "inside": inside, "all": operators.seen}

    def stuck_in_backward(self, strategy):
        """Whether this rank's heartbeat says that it waits, while the faulty rank's backward pass hangs."""
        made, rank = self.build(strategy)
        run_and_verify(made)
        made.run()
        readings, main = [], threading.get_ident()

        def hang(_):
            self.is_stuck.set()
            while self.is_stuck.is_set():
                time.sleep(0.01)

        def look():
            self.is_stuck.wait()
            deadline = time.monotonic() + 10
            while readings[-5:] != [not self.is_faulty] * 5 and time.monotonic() < deadline:
                time.sleep(0.02)
                readings.append(rendezvous._stalled(0, 0, main).is_waiting)
            if self.have_looked.wait() == 0:
                self.is_stuck.clear()

        def plant(layer, inputs, output):
            output.register_hook(hang)

        if self.is_faulty:
            rank._model.stages[1].up.register_forward_hook(plant)
        watcher = threading.Thread(target=look)
        watcher.start()
        made.run()
        watcher.join()
        return readings[-1]

    def reduce_scatter(self, fault):
        change = {
            "none": lambda sent: sent,
            "dropped": lambda sent: sent * (not self.is_faulty),
            "wrong_shard": lambda sent: sent.view(RANKS, -1).roll(1, 0).flatten(),
        }[fault]
        with spoiled(SCATTER, change):
            made = collectives.reduce_scatter(self.device, 4)
        return [outcome(lambda: (run_and_verify(made), made.recheck())), made.bytes, made.bus_bytes]


def play(rank, store, names, results, *shared):
    torch.set_num_threads(1)
    dist.init_process_group("gloo", init_method=f"file://{store}", rank=rank, world_size=RANKS)
    scenarios = Scenarios(Device(rank=rank, world_size=RANKS), *shared)
    seen = None
    try:
        seen = {name: getattr(scenarios, name.split()[0])(*name.split()[1:]) for name in names}
        dist.barrier()
    finally:  # so that a rank that raises ends the test at once
        results.put((rank, seen))


def main(store, *names):
    results = FORK.Queue()
    rank = functools.partial(FORK.Process, target=play, daemon=True)
    shared = FORK.Event(), FORK.Barrier(RANKS)
    for number in range(RANKS):
        rank(args=(number, store, names, results, *shared)).start()
    seen = dict(results.get(timeout=120) for _ in range(RANKS))
    print(json.dumps({name: [seen[number][name] for number in range(RANKS)] for name in names}))


if __name__ == "__main__":
    main(*sys.argv[1:])

"""One rank's training step, its checks, and the spans of it in which the rank computes.

Each rank holds its own loss and gradients to the reference, and the averaged gradients to the mean of all
ranks' own. Together that is agreement with one process that had every batch, at a cost that does not grow
with the group. Gradients are compared by their sketches, since no rank has room for a second set.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn

from fleetmark.workloads import bits, host_memory, verification
from fleetmark.workloads.api import Benchmark, Device, Unsupported, WrongResult
from fleetmark.workloads.extras import BuiltIn
from fleetmark.workloads.llm_train import reference
from fleetmark.workloads.llm_train.model import Llama, initial_weight, uniform
from fleetmark.workloads.llm_train.shape import Shape, Strategy
from fleetmark.workloads.training import TOLERANCES, Step, local
from fleetmark.workloads.verification import Verified, compare_one

SKETCH_COLUMNS = 32
LOSS_SCALE_PER_TOKEN = 4.0  # the loss is a mean, so this keeps f16's gradients in range at any batch size
# Gradients are averaged in float32 whatever the dtype. One rank missing among N is an error of 1/N or more.
AVERAGE_TOLERANCE = 1e-4
ALLOCATOR_SLACK, RUNTIME_BYTES = 1.1, 1 << 30  # beyond the tensors: fragments, and CUDA's and NCCL's own


def training(device: Device, shape: Shape, strategy: Strategy) -> Benchmark:
    device.dtype(shape.dtype)
    if torch.__version__ < "2.6":
        raise Unsupported(f"llm_train needs torch 2.6 or later, and this node has {torch.__version__}.")
    if not dist.is_initialized():  # one device runs the same code as a rank
        library = "nccl" if device.kind == "gpu" else "gloo"
        dist.init_process_group(library, store=dist.HashStore(), rank=0, world_size=1)
    _require_memory(device, shape, strategy)
    rank = Rank(device, shape, strategy)
    return BuiltIn(
        run=rank.step,
        verify=rank.verify,
        recheck=rank.recheck,
        own_work=rank.own_work,
        items=shape.tokens,
        item_name="tokens",
        flops=shape.tokens * shape.flops_per_token,
        dtype=shape.dtype,
        metrics={"batch": shape.batch, "parameters": shape.parameters},
        checks_once=True,
    )


def needed_bytes(shape: Shape, strategy: Strategy, ranks: int) -> float:
    """The memory that each rank's device must have."""
    return ALLOCATOR_SLACK * shape.peak_bytes(strategy, ranks) + RUNTIME_BYTES


def _require_memory(device: Device, shape: Shape, strategy: Strategy) -> None:
    """Raise `Unsupported` on every rank if the model would not fit on one of them."""
    own = torch.cuda.mem_get_info()[1] if device.kind == "gpu" else host_memory.memory()[0]
    least = torch.tensor([own], device=device.torch)
    dist.all_reduce(least, dist.ReduceOp.MIN)
    needed = needed_bytes(shape, strategy, device.world_size)
    if needed > int(least):
        ranks = f"each of {device.world_size} devices" if device.world_size > 1 else "one device"
        raise Unsupported(
            f"With {strategy}, this model needs {needed / 2**30:.1f} GiB on {ranks}, "
            f"and {device.name} has {int(least) / 2**30:.1f} GiB."
        )


class Rank:
    """One rank's share of the model, with its own batch."""

    def __init__(self, device: Device, shape: Shape, strategy: Strategy) -> None:
        self._device, self._shape, self._is_sharded = device, shape, strategy == "fsdp"
        words = bits.scrambled(shape.batch * (shape.context + 1), device.rank, device.torch)
        text = (words >> 32).remainder(shape.vocabulary).view(shape.batch, -1)
        batch = text[:, :-1].contiguous(), text[:, 1:].contiguous()
        self._model = Llama(shape, device.torch)
        # First, while the device's memory is free.
        self._wanted = {
            name: value if name == "loss" else _sketch(value)
            for name, value in reference.loss_and_gradients(shape, self._exact_weights, *batch)
        }
        torch.cuda.empty_cache()  # or the weights would pin the reference's large blocks, in fragments
        self._parallel = self._parallelise()
        self.step = Step(
            device,
            shape.dtype,
            self._model,
            lambda: self._parallel(*batch),
            "adamw",
            autocast=not self._is_sharded,
            initial=self._initial_weights(),
            loss_scale=LOSS_SCALE_PER_TOKEN * shape.tokens,
        )
        self._first_step = contextlib.ExitStack()
        self._first_step.enter_context(self._observed())

    def verify(self, loss: Tensor) -> Verified:
        """Check the first step."""
        self._first_step.close()
        mean = self._mean_gradients()
        limit = TOLERANCES[self._shape.dtype]
        errors = [compare_one("This rank's loss", loss, self._wanted.pop("loss"), limit)]
        for name, got in self._gradients.items():
            what, want = f"This rank's own gradient of {name}", self._wanted.pop(name)
            if "norm" in name:  # a vector counts as one row, since single values round too unevenly
                got, want = got.flatten(), want.flatten()
            errors.append(compare_one(what, got, want, limit, by_row=True))
        self._check_average(mean)
        self.step.check_first_update()
        return Verified(max(errors))

    def recheck(self) -> None:
        """Check that the ranks have the same weights after the update, and still average their gradients."""
        with self._observed():
            self.step()
        lowest = torch.stack(list(self._checksums.values()))
        highest = lowest.clone()
        dist.all_reduce(lowest, dist.ReduceOp.MIN)
        dist.all_reduce(highest, dist.ReduceOp.MAX)
        mean = self._mean_gradients()
        for name, differs in zip(self._checksums, (lowest != highest).tolist(), strict=True):
            if differs:
                raise WrongResult(f"The ranks disagree on {name} after the update.")
        self._check_average(mean)

    def own_work(self, stamp: Callable[[], Any]) -> list[Any]:
        """Make a step, and return the stamps at which each span of computing starts and ends.

        Nothing is sent during a span, since even a collective in the background takes cores from it.
        """
        stamps = []

        def settle() -> None:
            if self._is_sharded:  # its collectives run on streams of their own
                torch.get_device_module(self._device.torch).synchronize()

        def start(*_: object) -> None:
            settle()
            stamps.append(stamp())

        def stop(*_: object) -> None:
            stamps.append(stamp())
            settle()  # or the host would run ahead, and gather the next weights while the GPU computes

        def after_forward(stage: nn.Module, _: object, output: Tensor) -> None:
            stop()
            output.register_hook(start)

        def before_forward(stage: nn.Module, _: object) -> None:
            # The gradient of a stage's first weight is the last that it computes.
            hooks.enter_context(next(stage.parameters()).register_hook(stop))
            start()

        with contextlib.ExitStack() as hooks:
            for stage in self._model.stages:  # these hooks run after FSDP's, which wait for the weights
                hooks.enter_context(stage.register_forward_pre_hook(before_forward))
                hooks.enter_context(stage.register_forward_hook(after_forward))
            hooks.enter_context(self.step.optimiser.register_step_pre_hook(start))
            hooks.enter_context(self.step.optimiser.register_step_post_hook(stop))
            if not self._is_sharded:
                hooks.enter_context(self._parallel.no_sync())
            self.step()
        return stamps

    def _parallelise(self) -> Any:
        """Give the model its weights, or this rank's shards of them, and return what to call."""
        model, where = self._model, self._device.torch
        if self._is_sharded:
            from torch.distributed.device_mesh import init_device_mesh
            from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard

            mesh = init_device_mesh(where.type, (self._device.world_size,))
            policy = MixedPrecisionPolicy(self._device.dtype(self._shape.dtype), reduce_dtype=torch.float32)
            for unit in (*model.stages, model):
                # The backward pass begins with the last stage, which would be gathered again at once.
                reshard = unit is not model.stages[-1]
                fully_shard(unit, mesh=mesh, mp_policy=policy, reshard_after_forward=reshard)
        model.to_empty(device=where)
        with torch.no_grad():
            for weight, values in zip(model.parameters(), self._initial_weights(), strict=True):
                local(weight).copy_(values)
        if self._is_sharded:
            return model
        return nn.parallel.DistributedDataParallel(model, gradient_as_bucket_view=True)

    def _exact_weights(self, stage: int) -> dict[str, Tensor]:
        exact, where = verification.wider_than(self._device.dtype(self._shape.dtype)), self._device.torch
        return {
            name: initial_weight(self._shape, f"stages.{stage}.{name}", weight.shape, where).to(exact)
            for name, weight in self._model.stages[stage].named_parameters()
        }

    def _initial_weights(self) -> Iterator[Tensor]:
        for name, weight in self._model.named_parameters():
            yield self._own_rows(initial_weight(self._shape, name, weight.shape, self._device.torch))

    def _own_rows(self, whole: Tensor) -> Tensor:
        if not self._is_sharded:
            return whole
        rows = -(-len(whole) // self._device.world_size)
        return whole[self._device.rank * rows :][:rows]

    @contextlib.contextmanager
    def _observed(self) -> Iterator[None]:
        """Keep a checksum of each whole weight that a step uses, and a sketch of this rank's own gradient."""
        self._checksums: dict[str, Tensor] = {}
        self._gradients: dict[str, Tensor] = {}

        def keep(name: str, gradient: Tensor) -> None:
            self._gradients[name] = _sketch(gradient) / scale

        def before_forward(prefix: str, stage: nn.Module, _: object) -> None:
            for name, weight in stage.named_parameters(prefix):
                self._checksums[name] = bits.of(weight)[0].sum()
                hooks.enter_context(weight.register_hook(functools.partial(keep, name)))

        scale = self.step.scale
        with contextlib.ExitStack() as hooks:
            for name, stage in self._model.stages.named_children():
                hook = functools.partial(before_forward, f"stages.{name}")
                hooks.enter_context(stage.register_forward_pre_hook(hook))
            yield

    def _mean_gradients(self) -> tuple[Tensor, ...]:
        """Average the sketches of the ranks' own gradients."""
        own = [self._gradients[name] for name in self._checksums]
        total = torch.cat(own)
        dist.all_reduce(total)
        return (total / self._device.world_size).split([len(sketch) for sketch in own])

    def _check_average(self, mean: tuple[Tensor, ...]) -> None:
        for (name, gradient), want in zip(self.step.gradients(), mean, strict=True):
            got = want.clone()  # whole, since a shard may have too few rows to say how large one typically is
            self._own_rows(got).copy_(_sketch(gradient))
            compare_one(f"The averaged gradient of {name}", got, want, AVERAGE_TOLERANCE, by_row=True)


def _sketch(gradient: Tensor) -> Tensor:
    """Project each row on a few random directions, which keeps sums and, roughly, distances."""
    rows = gradient.float() if gradient.dim() == 2 else gradient.float()[:, None]
    return rows @ uniform("sketch", (rows.shape[1], SKETCH_COLUMNS), rows.device)

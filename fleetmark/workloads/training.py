"""A training step as people run it: float32 weights, autocast, f16's loss scale and a fused optimiser."""

from collections.abc import Callable, Iterable, Iterator
from typing import Literal

import torch
from torch import Tensor, nn

from fleetmark.workloads.api import Device, WrongResult

RATE = 1e-4
LOSS_SCALE = 1024.0
MOMENTUM, DECAY, EPSILON = 0.9, 0.01, 1e-8
TOLERANCES = {"f32": 2e-4, "tf32": 3e-2, "f16": 3e-2, "bf16": 0.2}  # of a transformer against its reference


def local(tensor: Tensor) -> Tensor:
    """This rank's shard of a tensor that FSDP holds, or all of any other."""
    return tensor.to_local() if hasattr(tensor, "to_local") else tensor


class Step:
    """Call it to make a step. `initial` yields the weights' first values, which spares a copy of them."""

    def __init__(
        self,
        device: Device,
        dtype: str,
        model: nn.Module,
        loss: Callable[[], Tensor],
        method: Literal["sgd", "adamw"],
        autocast: bool = True,
        initial: Iterable[Tensor] | None = None,
        loss_scale: float = LOSS_SCALE,
    ) -> None:
        element, kind = device.dtype(dtype), device.torch.type
        self._model, self._loss, self._method = model, loss, method
        casts = autocast and element.itemsize < 4
        self._autocast = lambda: torch.autocast(kind, element if casts else None, casts)
        # A scale that grew would overflow now and then, and those steps skip the optimiser.
        self._scaler = torch.amp.GradScaler(kind, loss_scale, growth_interval=1 << 30, enabled=dtype == "f16")
        fused = device.kind == "gpu" or torch.__version__ >= "2.4"
        weights = list(model.parameters())
        self.optimiser = (
            torch.optim.SGD(weights, RATE, momentum=MOMENTUM, fused=fused)
            if method == "sgd"
            else torch.optim.AdamW(weights, RATE, eps=EPSILON, weight_decay=DECAY, fused=fused)
        )
        self._before = initial or [weight.detach().to("cpu", copy=True) for weight in weights]

    @property
    def scale(self) -> float:
        return self._scaler.get_scale()

    def __call__(self) -> Tensor:
        self.optimiser.zero_grad()
        with self._autocast():
            loss = self._loss()
        self._scaler.scale(loss).backward()
        self._scaler.step(self.optimiser)
        self._scaler.update()
        return loss.detach()

    def gradients(self) -> Iterator[tuple[str, Tensor]]:
        """After a step, without the loss scale."""
        for name, weight in self._model.named_parameters():
            if weight.grad is None:
                raise WrongResult(f"{name} received no gradient.")
            yield name, local(weight.grad)

    @torch.no_grad()
    def check_first_update(self) -> None:
        for (name, gradient), weight, stored in zip(
            self.gradients(), map(local, self._model.parameters()), self._before, strict=True
        ):
            before = stored.to(weight.device)
            direction = gradient
            if self._method == "adamw":  # after one step, the moments are the gradient and its square
                direction = gradient / (gradient.abs() + EPSILON) + DECAY * before
            slack = 0.01 * RATE * direction.abs() + 4 * torch.finfo().eps * before.abs() + 1e-12
            if not ((weight - before + RATE * direction).abs() <= slack).all():
                raise WrongResult(f"The optimiser's update of {name} differs from its formula.")
        self._before = []
        # The same kernels run, but the model no longer learns its batch by heart. Its gradients would
        # round to zero, which a power-limited GPU multiplies faster, and sooner on a faster GPU.
        self.optimiser.param_groups[0]["lr"] = 0.0

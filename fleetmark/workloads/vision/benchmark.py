import torch
from torch import Tensor, nn

from fleetmark.workloads import verification
from fleetmark.workloads.api import Benchmark, Device
from fleetmark.workloads.extras import BuiltIn
from fleetmark.workloads.training import Step
from fleetmark.workloads.verification import Verified
from fleetmark.workloads.vision import reference
from fleetmark.workloads.vision.checks import TOLERANCES, LayerChecks
from fleetmark.workloads.vision.networks import CLASSES


def inference(device: Device, model: nn.Module, batch: int, side: int, dtype: str, layout: str) -> Benchmark:
    element, flops = device.dtype(dtype), batch * forward_flops(model, side)
    images = _place(device, model.eval(), batch, side, element, layout)
    checks = LayerChecks(model, dtype, element)
    return BuiltIn(
        run=torch.inference_mode()(lambda: model(images)),
        verify=lambda _: Verified(checks.finish()),
        items=batch,
        item_name="images",
        flops=flops,
        dtype=dtype,
        layers=model,
        checks_once=True,
    )


def training(device: Device, model: nn.Module, batch: int, side: int, dtype: str) -> Benchmark:
    element, flops = device.dtype(dtype), batch * forward_flops(model, side)
    images = _place(device, model.train(), batch, side, torch.float32, "channels_last")
    labels = torch.randint(CLASSES, (batch,), device=device.torch)
    first: list[Tensor] = []

    def loss() -> Tensor:
        logits = model(images)
        if not first:
            first.append(logits)
            logits.retain_grad()
        return nn.functional.cross_entropy(logits, labels)

    step, checks = Step(device, dtype, model, loss, "sgd"), LayerChecks(model, dtype, element)

    def verify(got: Tensor) -> Verified:
        worst, logits, tolerance = checks.finish(), first[0], TOLERANCES[dtype]
        chances = logits.detach().double().exp()
        chances /= chances.sum(dim=1, keepdim=True)
        right = nn.functional.one_hot(labels, CLASSES)
        verification.compare_one("The loss", got, -(chances.log() * right).sum() / batch, tolerance)
        assert logits.grad is not None
        slope = (chances - right) * step.scale / batch
        verification.compare_one("The gradient of the loss", logits.grad, slope, tolerance)
        step.check_first_update()
        first[0] = got  # lets go of the first pass's graph
        return Verified(worst)

    # Backward makes two products for each one of forward: for the input and for the weights.
    return BuiltIn(
        run=step,
        verify=verify,
        items=batch,
        item_name="images",
        flops=3 * flops,
        dtype=dtype,
        layers=model,
        checks_once=True,
    )


@torch.no_grad()
def forward_flops(model: nn.Module, side: int) -> int:
    counts: list[int] = []
    hooks = [
        layer.register_forward_hook(
            lambda layer, inputs, out: counts.append(reference.flops(layer, inputs[0], out))
        )
        for layer in model.modules()
    ]
    model.eval()(torch.zeros(1, 3, side, side))
    for hook in hooks:
        hook.remove()
    return sum(counts)


def _place(
    device: Device, model: nn.Module, batch: int, side: int, element: torch.dtype, layout: str
) -> Tensor:
    """Moves the model to the device, and returns its input."""
    torch.backends.cudnn.benchmark = True  # the first pass picks the fastest kernels, and is the verified one
    memory_format = torch.channels_last if layout == "channels_last" else torch.contiguous_format
    model.to(device.torch, element, memory_format=memory_format)  # type: ignore[call-overload]
    return torch.randn(batch, 3, side, side, device=device.torch).to(element, memory_format=memory_format)

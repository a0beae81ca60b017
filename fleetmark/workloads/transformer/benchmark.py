"""The three phases. The network is smooth, so each is verified end to end, a sequence at a time."""

import torch
from torch import Tensor, nn

from fleetmark.workloads import verification
from fleetmark.workloads.api import Benchmark, Device
from fleetmark.workloads.extras import BuiltIn
from fleetmark.workloads.training import TOLERANCES, Step
from fleetmark.workloads.transformer import reference
from fleetmark.workloads.transformer.model import Gpt
from fleetmark.workloads.transformer.shape import Shape
from fleetmark.workloads.verification import Verified, compare_one


def training(device: Device, shape: Shape, batch: int, dtype: str) -> Benchmark:
    exact = verification.wider_than(device.dtype(dtype))
    with device.torch:
        model, text = Gpt(shape), torch.randint(shape.vocabulary, (batch, shape.context + 1))
    tokens, targets = text[:, :-1].contiguous(), text[:, 1:].contiguous()

    # First, since the step changes the weights. The gradients wait on the host, to spare the device.
    weights = {name: weight.requires_grad_() for name, weight in _weights(model, exact).items()}
    total = torch.zeros((), dtype=exact)
    for sequence in zip(tokens, targets, strict=True):
        part = reference.loss(weights, shape, *sequence) / batch
        part.backward()
        total += part.detach().cpu()
    wanted = {name: weight.grad.float().cpu() for name, weight in weights.items() if weight.grad is not None}
    del weights, part

    def loss() -> Tensor:
        return nn.functional.cross_entropy(model.head(model(tokens)).flatten(0, 1), targets.flatten())

    step = Step(device, dtype, model, loss, "adamw")

    def verify(got: Tensor) -> Verified:
        errors = [compare_one("The loss", got, total, TOLERANCES[dtype])]
        for name, gradient in step.gradients():
            want = wanted.pop(name).to(gradient.device)
            # By row, since a token that occurs has a far larger gradient than one that doesn't.
            errors.append(
                compare_one(f"The gradient of {name}", gradient, want, TOLERANCES[dtype], by_row=True)
            )
        step.check_first_update()
        return Verified(max(errors))

    count = tokens.numel()
    return BuiltIn(
        run=step,
        verify=verify,
        items=count,
        item_name="tokens",
        flops=3 * shape.flops(count, (shape.context + 1) / 2, count),
        dtype=dtype,
        metrics=_metrics(model, batch),
        layers=model,
        checks_once=True,
    )


def prefill(device: Device, shape: Shape, batch: int, dtype: str) -> Benchmark:
    return _inference(device, shape, batch, dtype, start=0)


def decode(device: Device, shape: Shape, batch: int, dtype: str) -> Benchmark:
    return _inference(device, shape, batch, dtype, start=shape.context - 1)


def _inference(device: Device, shape: Shape, batch: int, dtype: str, start: int) -> Benchmark:
    """The tokens from `start` to the end of the context, and the scores of the next."""
    element = device.dtype(dtype)
    with device.torch:
        model = Gpt(shape).to(element).eval()
        tokens = torch.randint(shape.vocabulary, (batch, shape.context - start))
        # Real keys and values are about as large, and making them would take a prefill of the whole batch.
        cache = torch.randn(
            shape.layers, 2, batch, shape.heads, shape.context, shape.head_size, dtype=element
        )

    @torch.inference_mode()
    def run() -> tuple[Tensor, Tensor]:
        hidden = model(tokens, cache, start)
        return hidden, model.head(hidden[:, -1])

    def verify(output: tuple[Tensor, Tensor]) -> Verified:
        weights, errors = _weights(model, verification.wider_than(element)), []
        for index, sequence in enumerate(tokens):
            own = cache[:, :, index]
            hidden, entries = reference.forward(weights, shape, sequence, own[:, :, :, :start])
            for what, got, want in (
                ("KV cache", own[:, :, :, start:], entries),
                ("last hidden state", output[0][index], hidden),
                ("prediction", output[1][index], reference.logits(weights, hidden[-1])),
            ):
                errors.append(
                    compare_one(f"The {what} of sequence {index + 1}", got, want, TOLERANCES[dtype])
                )
        return Verified(max(errors))

    read = sum(weight.nbytes for name, weight in model.named_parameters() if name != "positions.weight")
    return BuiltIn(
        run=run,
        verify=verify,
        items=tokens.numel(),
        item_name="tokens",
        flops=shape.flops(tokens.numel(), (start + shape.context + 1) / 2, batch),
        bytes=read + cache.nbytes,
        dtype=dtype,
        metrics=_metrics(model, batch),
        layers=model,
        checks_once=True,
    )


def _weights(model: nn.Module, exact: torch.dtype) -> dict[str, Tensor]:
    return {name: weight.detach().to(exact) for name, weight in model.named_parameters()}


def _metrics(model: nn.Module, batch: int) -> dict[str, float]:
    return {"batch": batch, "parameters": sum(weight.numel() for weight in model.parameters())}

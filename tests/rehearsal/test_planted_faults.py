"""The workloads' checks, on a pretend GPU in this process: what they must catch, and what not."""

import functools
import itertools
import sys
from types import SimpleNamespace

import pytest
import torch
from torch import nn

from fleetmark import Device, Unsupported, WrongResult
from fleetmark.orchestrator.session.selftest import probes
from fleetmark.workloads.catalogue import BUILT_IN
from fleetmark.workloads.spconv_net import checks as spconv_checks
from fleetmark.workloads.spconv_net import torch_network
from fleetmark.workloads.verification import compare_one, run_and_verify
from fleetmark.workloads.vision.checks import LayerChecks
from tests.support import rounding
from tests.support.pretend import runtime, sizes
from tests.support.pretend.tensors import HALVES, PRODUCTS, PretendTensors, place

pytestmark = pytest.mark.slow

A100 = Device(kind="gpu", name="pretend", capability=(8, 0))
CASES = {
    "gemm": {"n": 256},
    "cnn_layers": {"network": "encoder_decoder", "batch": 2, "image": 33},
    "resnet50": {"phase": "train", "batch": 2, "image": 33},
    "transformer": {"phase": "prefill", "size": "small", "layers": 1, "context": 32},
    "transformer train": {"phase": "train", "size": "small", "layers": 1, "context": 32},
    "spconv_net": {"scene": "small", "phase": "backward", "implementation": "torch"},
}
# The factors on one product's output that must be caught, as docs/workloads.md gives them.
WRONG_SCALES = {"f16": 1.1, "bf16": 1.25}
HALF_CASES = [pair for pair in itertools.product(CASES, WRONG_SCALES) if pair != ("spconv_net", "bf16")]


@pytest.fixture
def verify(monkeypatch):
    gpu = runtime.PretendGpu()
    runtime.install(gpu, monkeypatch.setattr)
    sizes.shrink_constants(monkeypatch.setattr)

    def verify(name, spoil=None, **params):
        torch.manual_seed(0)
        with PretendTensors(gpu, spoil):
            return run_and_verify(BUILT_IN[name.split()[0]](A100, **CASES.get(name, {}) | params))

    return verify


def in_one_product(change):
    """Spoils the first product in 16 bits. The references are in wider types."""
    spoiled = []

    def spoil(name, result):
        if name in PRODUCTS and result.dtype in HALVES and not spoiled:
            spoiled.append(name)
            change(result.data)
        return result

    return spoil


def drop_tile(product):
    matrix = product[0].flatten(1) if product.dim() == 4 else product.flatten(0, -2)
    matrix[16:32, 16:32] = 0


@pytest.mark.parametrize(("name", "dtype"), HALF_CASES)
def test_healthy_rounding_passes_and_a_dropped_tile_or_a_wrong_scale_does_not(verify, name, dtype):
    assert verify(name, dtype=dtype) > 0
    for change in (drop_tile, lambda product: product.mul_(WRONG_SCALES[dtype])):
        with pytest.raises(WrongResult):
            verify(name, in_one_product(change), dtype=dtype)


@pytest.mark.parametrize(
    ("name", "params"),
    [
        *((name, {"dtype": "f32"}) for name in CASES),
        ("local", {"size": "standard"}),
        ("adjust_contrast", {"batch": 1}),
        ("requantize", {"variant": "per_channel", "length": 33, "rows": 4, "implementation": "torch"}),
    ],
)
def test_a_tensor_left_on_the_host_is_an_error(verify, name, params):
    stranded = []

    def strand(function, result):
        if function in ("randn", "randint", "to", "full_like") and not stranded:
            stranded.append(place(result, "cpu"))
        return result

    verify(name, **params)
    with pytest.raises((RuntimeError, TypeError), match=r"same device|cuda:0|CUDA error 700"):
        verify(name, strand, **params)


@pytest.mark.parametrize(("installed", "words"), [(False, "not installed"), (True, "no C compiler")])
def test_a_triton_that_is_missing_or_cannot_run_skips_its_selftest(verify, monkeypatch, installed, words):
    def do_bench(*_, **__):
        raise RuntimeError("There is no C compiler.")

    triton = SimpleNamespace(do_bench=do_bench) if installed else None
    monkeypatch.setitem(sys.modules, "triton.testing", triton)
    monkeypatch.setitem(BUILT_IN, "probe", probes.beside_do_bench)
    monkeypatch.setattr("fleetmark.orchestrator.node.timing.sampler.MIN_WARM_UP_SECONDS", 0)
    with pytest.raises(Unsupported, match=words):
        verify("probe", mib=1)


class Winograd(nn.Conv2d):
    def __init__(self, spoil):
        super().__init__(64, 64, 3, padding=1, bias=False, dtype=torch.float16)
        self.spoil = spoil

    def forward(self, x):
        return self.spoil(x, self.weight)


def check_winograd(convolve):
    torch.manual_seed(0)
    model = nn.Sequential(Winograd(convolve))
    checks = LayerChecks(model, "f16", torch.float16)
    with torch.no_grad():
        model(torch.randn(8, 64, 56, 56).relu().half())
    return checks.finish()


def test_winograds_rounding_passes_with_room_to_spare():
    assert 0.03 < check_winograd(rounding.winograd) < 0.2 / 3


@pytest.mark.parametrize(
    "convolve",
    [
        lambda x, weight: rounding.winograd(x, weight) * 1.04,
        lambda x, weight: rounding.winograd(x[:, 1:], weight[:, 1:]),
        lambda x, weight: rounding.winograd(x, weight).index_put(
            tuple(torch.tensor([[0]] * 4)), x.new_ones(1)
        ),
    ],
    ids=["wrong scale", "missing channel", "one wrong value"],
)
def test_the_room_for_winograd_hides_no_fault(convolve):
    with pytest.raises(WrongResult):
        check_winograd(convolve)


def test_spconvs_first_input_gradient_has_room_for_f16_sums_and_none_for_a_missing_neighbour(monkeypatch):
    errors, right = {}, torch_network._Convolution.backward

    def backward(ctx, grad, missing=0):
        x_grad, *rest = right(ctx, grad)
        if x_grad.shape[1] == 3:
            pairs = spconv_checks.reference.neighbours(ctx.stage.coords)
            pairs = [(source[missing:], target[missing:]) for target, source in pairs]
            x_grad = rounding.sparse_convolution(grad, ctx.saved_tensors[1].mT, pairs, step=1)
        return x_grad, *rest

    def recording(what, got, want, limit, by_row):
        errors[what] = compare_one(what, got, want, limit, by_row), limit
        return errors[what][0]

    def verify(missing):
        torch.manual_seed(0)
        coarse = staticmethod(functools.partial(backward, missing=missing))
        monkeypatch.setattr(torch_network._Convolution, "backward", coarse)
        run_and_verify(BUILT_IN["spconv_net"](Device(), "small", "f16", "backward", implementation="torch"))

    monkeypatch.setattr("fleetmark.workloads.spconv_net.scene.SMALL_VOXELS", 200)
    monkeypatch.setattr(spconv_checks, "compare_one", recording)
    verify(missing=0)
    error, limit = errors[spconv_checks.FIRST_INPUT_GRADIENT]
    assert 0.004 < error < limit / 6  # the real scan's 600 times as many voxels triple it
    with pytest.raises(WrongResult, match="stage 1's input gradient"):
        verify(missing=1)

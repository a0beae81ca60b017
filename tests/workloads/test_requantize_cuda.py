"""requantize's CUDA kernel and its launch on a pretend GPU, where g++ compiles the kernel's own text."""

import dataclasses
import gc
import mmap
from typing import get_args

import numpy as np
import pytest
import torch

from fleetmark import Device, Unsupported, WrongResult
from fleetmark.workloads.api import CannotRun
from fleetmark.workloads.requantize import Variant, gpu, problem, requantize
from fleetmark.workloads.requantize.benchmark import build
from fleetmark.workloads.verification import run_and_verify
from tests.support.pretend.kernels import HostKernel

GPU = Device(kind="gpu", name="pretend", capability=(8, 0))
each_variant = pytest.mark.parametrize("variant", get_args(Variant))


def assert_exact(drawn):
    """The pretend driver also refuses any access that is out of bounds or misaligned."""
    got = build(GPU, drawn, "cuda").run().cpu().numpy()
    assert np.array_equal(got, problem.reference(drawn)), drawn.x.shape


@each_variant
def test_every_length_is_exact_in_one_row_and_over_several_tiles(card, variant):
    for length in [*range(1, 258), 1023, 1024, 1028, 4099]:
        drawn = problem.draw(variant, 17_000 // length + 33, length)
        drawn.multiplier.mul_(2).round_().div_(2)  # so that there are ties
        assert_exact(drawn)
        assert_exact(dataclasses.replace(drawn, x=drawn.x[:1], row_offset=drawn.row_offset[:1]))


@each_variant
@pytest.mark.parametrize("length", [255, 256])
@pytest.mark.parametrize("scale", [8, 2**-10, 2**-26])
def test_sums_that_wrap_or_that_a_float_cannot_hold_are_exact(card, variant, length, scale):
    drawn = problem.draw(variant, 128, length)
    drawn.x.random_(-(2**31), 2**31).bitwise_right_shift_(torch.randint(0, 24, drawn.x.shape))
    drawn.x[:2] = torch.tensor([[2**31 - 1], [-(2**31)]])
    drawn.multiplier.mul_(scale)
    assert_exact(drawn)


def test_the_product_is_rounded_before_it_becomes_an_integer(card):
    drawn = problem.draw("bare_bone", 1, 1)
    drawn.x[:], drawn.multiplier[:] = 15, 0.3  # 4.5000002, which as a float is the tie 4.5
    assert build(GPU, drawn, "cuda").run().item() == 4 + problem.C_ZERO


@each_variant
def test_one_launch_reads_each_sum_once_and_writes_each_byte_once(card, variant):
    benchmark = requantize(GPU, variant, length=256, rows=1024)
    queued = len(card.ends)
    benchmark.run()
    assert (benchmark.implementation, len(card.ends) - queued) == ("cuda", 1)
    out, x, *operands = card.traffic
    assert (x.loaded, out.stored) == (4 * benchmark.items, benchmark.items)
    assert out.loaded == x.stored == sum(operand.stored for operand in operands) == 0
    # The other operands are read many times, but are small enough to stay in the cache.
    assert sum(operand.loaded for operand in operands) <= 3 * benchmark.items
    touched = sum(buffer.size for buffer in card.traffic if buffer.loaded or buffer.stored)
    assert touched == pytest.approx(benchmark.bytes, rel=1e-4)


def sparse(count, dtype):
    """An array that takes memory only where it is touched."""
    no_reserve = 0x4000  # Python names it from 3.13 on
    return np.frombuffer(mmap.mmap(-1, count * dtype().nbytes, mmap.MAP_PRIVATE | no_reserve), dtype)


@pytest.mark.parametrize("length", [1, 255, 256])
def test_indices_hold_beyond_32_bits(length):
    torch.manual_seed(0)
    rows = 2**34 // length + 99_999  # so that even the number of a vector needs 33 bits
    few = problem.draw("per_channel", 20_000 // length, length)
    constants, blocks = gpu.layout(dataclasses.replace(few, x=few.x[:1].expand(rows, length)))
    out, x = (sparse(rows * length + gpu.PADDING, dtype) for dtype in (np.uint8, np.int32))
    row_offset = sparse(rows + gpu.PADDING, np.int32)
    arrays = [out, x, *(t.numpy() for t in (few.multiplier, few.bias, few.col_offset)), row_offset]
    memory = [(array.ctypes.data, array.nbytes) for array in [*arrays, few.b_zero.numpy()]]
    kernel = HostKernel(gpu.SOURCE, "requantize", constants)
    for start in [*(2**power // length - len(few.x) // 2 for power in (31, 32, 33, 34)), rows - len(few.x)]:
        elements = slice(start * length, (start + len(few.x)) * length)
        x[elements], row_offset[start : start + len(few.x)] = few.x.flatten(), few.row_offset
        block = elements.start // (4 * gpu.STEPS * gpu.THREADS)
        assert kernel.run(memory, range(block - 3, min(block + 6, blocks)), gpu.THREADS)
        assert np.array_equal(out[elements], problem.reference(few).flatten()), start


def test_a_grid_that_is_one_block_short_is_a_wrong_result(card, monkeypatch):
    whole = gpu.layout
    monkeypatch.setattr(gpu, "layout", lambda p: (whole(p)[0], whole(p)[1] - 1))
    with pytest.raises(WrongResult):
        run_and_verify(requantize(GPU, "bias", length=256, rows=33))


def test_a_launch_that_fails_is_an_error_and_not_a_time(card, monkeypatch):
    monkeypatch.setattr(gpu, "THREADS", 2048)
    with pytest.raises(
        RuntimeError, match="cuLaunchKernel failed with CUDA error 1: an error of the pretend"
    ):
        requantize(GPU, "bias", length=4).run()


def test_a_graph_captures_the_launch_from_torchs_current_stream(card):
    benchmark = requantize(GPU, "per_channel", length=33, rows=9)
    gc.collect()  # the launch alone must keep its operands alive
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out = benchmark.run()
    assert (out.cpu().numpy() != benchmark.expected()).all()
    graph.replay()
    assert (out.cpu().numpy() == benchmark.expected()).all()


@pytest.mark.parametrize(
    ("field", "value", "words"),
    [("nvrtc_error", "No NVRTC.", "No NVRTC"), ("module_error", "209", "can't load the kernel.*error 209")],
)
def test_auto_falls_back_to_torch_and_cuda_says_why(card, field, value, words):
    (card.folder / field).write_text(value)
    benchmark = requantize(GPU, "per_channel", length=33, rows=9)
    assert (benchmark.implementation, run_and_verify(benchmark)) == ("torch", 0)
    with pytest.raises(CannotRun, match=words):
        requantize(GPU, "per_channel", length=33, implementation="cuda")


def test_a_cpu_refuses_the_kernel_and_a_torch_without_cuda_falls_back(card, monkeypatch):
    with pytest.raises(Unsupported):
        requantize(Device(), "bias", 4, implementation="cuda")
    monkeypatch.setattr(torch.version, "cuda", None)
    assert requantize(GPU, "bias", 4).implementation == "torch"

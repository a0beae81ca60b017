"""local, adjust_contrast and requantize, in both implementations."""

import itertools
import subprocess
import sys
from typing import get_args

import pytest
import torch
from hypothesis import assume, given
from hypothesis import strategies as st

from fleetmark import Device, Unsupported, WrongResult
from fleetmark.workloads.adjust_contrast import adjust_contrast
from fleetmark.workloads.adjust_contrast import benchmark as contrast
from fleetmark.workloads.api import CannotRun
from fleetmark.workloads.compiled import threads
from fleetmark.workloads.local import benchmark as locally
from fleetmark.workloads.local import local
from fleetmark.workloads.local.shape import Shape
from fleetmark.workloads.requantize import LENGTHS, Variant, problem, requantize
from fleetmark.workloads.requantize import benchmark as requantizing
from fleetmark.workloads.verification import run_and_verify
from tests.support.programs import environment

both = pytest.mark.parametrize("implementation", ["numba", "torch"])
VARIANTS = get_args(Variant)
devices = st.builds(Device, threads=st.integers(1, 3))


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.fixture
def eager_threads(monkeypatch):
    monkeypatch.setattr(threads, "BYTES_PER_THREAD", 1)


@st.composite
def shapes(draw):
    small = st.integers(1, 4)
    shape = Shape(
        batch=draw(small),
        in_channels=draw(small),
        out_channels=draw(st.sampled_from([1, 15, 17, 64, 100, 128])),
        image=(draw(st.integers(1, 7)), draw(st.integers(1, 7))),
        window=(draw(small), draw(small)),
        padding=draw(st.integers(0, 2)),
        stride=draw(st.integers(1, 3)),
        flipped=draw(st.booleans()),
    )
    assume(min(shape.positions) > 0)
    return shape


@both
@given(device=devices, shape=shapes())
def test_local_holds_over_shapes(eager_threads, implementation, device, shape):
    assert run_and_verify(locally.build(device, shape, implementation)) < 1e-5


@given(shape=shapes())
def test_locals_reference_is_a_convolution_when_all_positions_share_their_weights(shape):
    source = torch.randn(shape.batch, shape.in_channels, *shape.image).double()
    shared = torch.randn(shape.in_channels, *shape.window, shape.out_channels).double()
    kernel = (shared.flip(1, 2) if shape.flipped else shared).permute(3, 0, 1, 2)
    torch.testing.assert_close(
        locally.reference(source, shared.expand(*shape.positions, -1, -1, -1, -1), shape),
        torch.conv2d(source, kernel, stride=shape.stride, padding=shape.padding),
    )


def test_locals_standard_case_is_upstreams():
    benchmark = local(Device(), "standard")
    assert (benchmark.bytes, benchmark.yardstick.benchmark.bytes) == (3_724_288, 8_000_000)
    with pytest.raises(CannotRun, match="larger than the padded image"):
        local(Device(), "standard", height=2)


@both
@given(device=devices, batch=st.integers(1, 3), height=st.integers(1, 140), width=st.integers(1, 140))
def test_adjust_contrast_holds_over_shapes(eager_threads, implementation, device, batch, height, width):
    benchmark = adjust_contrast(device, batch, height, width, implementation)
    assert run_and_verify(benchmark) < contrast.TOLERANCE / 4
    assert benchmark.items == batch * height * width * 3


def test_adjust_contrast_takes_each_channels_own_mean_and_does_not_clamp():
    out = contrast.build(Device(), torch.tensor([[[[0.0, 0.5, 1.0], [1.0, 0.5, 0.5]]]]), "numba").run()
    torch.testing.assert_close(out, torch.tensor([[[[-0.1, 0.5, 1.05], [1.1, 0.5, 0.45]]]]))


def test_the_mean_of_all_channels_is_a_wrong_result(monkeypatch):
    monkeypatch.setattr(contrast, "_operators", lambda x, _: lambda: (x - x.mean()) * 1.2 + x.mean())
    with pytest.raises(WrongResult):
        run_and_verify(adjust_contrast(Device(), 1, implementation="torch"))


@both
def test_requantize_is_bit_exact_in_all_110_cases(implementation):
    cases = list(itertools.product(VARIANTS, LENGTHS))
    errors = [run_and_verify(requantize(Device(), *case, implementation=implementation)) for case in cases]
    assert errors == [0] * 110


@both
@given(device=devices, variant=st.sampled_from(VARIANTS), rows=st.integers(1, 9), length=st.integers(1, 99))
def test_requantize_rounds_ties_to_even_and_saturates(
    eager_threads, implementation, device, variant, rows, length
):
    drawn = problem.draw(variant, rows, length)
    drawn.multiplier.mul_(2).round_().div_(2)
    drawn.x[0, -1], drawn.x[-1, 0] = 2**30, -(2**30)
    assert run_and_verify(requantizing.build(device, drawn, implementation)) == 0


def test_requantizes_reference_follows_a_worked_example():
    def ints(*values):
        return torch.tensor(values, dtype=torch.int32)

    worked = problem.Problem(
        variant="per_channel",
        x=ints([8, 8, -8, 8]),
        col_offset=ints(1, 1, 0, 8),
        row_offset=ints(2),
        bias=ints(4, 4, 0, 8),
        a_zero=-3,
        b_zero=ints(1, 0, 0, -8),
        multiplier=torch.tensor([0.5, 0.5, 1, 7]),
    )
    assert problem.reference(worked).tolist() == [[6 - 3, 8 - 3, 0, 255]]  # 6.5, 7.5, −8 and 392
    assert all(problem.draw("b_asymmetric", 1, 1).b_zero for _ in range(100))


@given(seed=st.integers(0, 99), term=st.sampled_from(["x", "bias", "col_offset", "b_zero"]))
def test_every_term_shows_even_in_a_row_of_one(seed, term):
    torch.manual_seed(seed)
    drawn = problem.draw("per_channel", 1, 1)
    whole = problem.reference(drawn)
    getattr(drawn, term).zero_()
    assert problem.reference(drawn) != whole


@pytest.mark.parametrize(
    ("kernel", "build"),
    [
        ("local.cpu.forward", lambda: local(Device(), "standard")),
        ("adjust_contrast.cpu.adjust", lambda: adjust_contrast(Device(), 2)),
        ("requantize.cpu.repeated", lambda: requantize(Device(), "bare_bone", 1)),
    ],
)
def test_a_kernel_that_stops_one_short_is_a_wrong_result(monkeypatch, kernel, build):
    module, _, name = f"fleetmark.workloads.{kernel}".rpartition(".")
    whole = getattr(__import__(module, fromlist=[name]), name)
    monkeypatch.setattr(f"{module}.{name}", lambda *arguments: whole(*arguments[:-1], arguments[-1] - 1))
    with pytest.raises(WrongResult):
        run_and_verify(build())


def test_threads_are_used_only_where_the_size_pays():
    def used(workload, *arguments, **params):
        return workload(Device(threads=2), *arguments, **params).metrics["threads_used"]

    assert [used(adjust_contrast, 1), used(local, "standard"), used(requantize, "bias", 256)] == [1, 1, 1]
    large = [
        used(adjust_contrast, 1, 999, 999),
        used(local, "standard", 8),
        used(requantize, "bias", 256, 9999),
    ]
    assert large == [2, 2, 2]


def test_a_missing_numba_is_named_and_a_gpu_refuses_it(monkeypatch):
    with pytest.raises(Unsupported):
        requantize(Device(kind="gpu"), "bias", 4, implementation="numba")
    monkeypatch.setitem(sys.modules, "numba", None)
    with pytest.raises(CannotRun, match="implementation=torch"):
        local(Device(), "standard")


@pytest.mark.slow
@pytest.mark.parametrize("home_is_writable", [True, False])
def test_kernels_compile_in_a_read_only_install(tmp_path, home_is_writable):
    # A file where a folder should be stops even root.
    (tmp_path / "__pycache__").touch()
    (tmp_path / "home").mkdir() if home_is_writable else (tmp_path / "home").touch()
    (tmp_path / "small.py").write_text(
        "from fleetmark.workloads.compiled.jit import kernel\n"
        "@kernel('i8(i8)')\ndef double(x): return 2 * x\n"
        "print(double(4), sum(double.stats.cache_hits.values()))"
    )
    env = environment(HOME=tmp_path / "home", XDG_CACHE_HOME=None, NUMBA_CACHE_DIR=None)
    command = [sys.executable, "-c", "import small"]
    outputs = [subprocess.check_output(command, cwd=tmp_path, env=env, text=True) for _ in range(2)]
    assert outputs == ["8 0\n", f"8 {int(home_is_writable)}\n"]

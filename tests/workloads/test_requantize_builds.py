"""Each build of requantize's kernel, in a process of its own, between pages that it may not touch."""

import ctypes
import itertools
import mmap
import subprocess
import sys
from typing import get_args

import numpy as np
import pytest
import torch

from fleetmark import Device
from fleetmark.workloads.compiled import simd
from fleetmark.workloads.requantize import Variant, problem, requantize
from tests.support.numba_builds import BUILDS
from tests.support.programs import environment

LENGTHS = range(1, 258)
ROWS = 3
# With a multiplier of 8 these straddle each point where a sum, a conversion or a packing could wrap around.
EXTREMES = [
    sign * int(share * 2**power)
    for sign, share, power in itertools.product((1, -1), (0.75, 1, 1.5), (5, 12, 13, 19, 20, 21, 22, 28, 30))
]


class Guarded:
    """A page of memory. Reading or writing the one before or after it ends the process."""

    def __init__(self):
        self.pages = np.frombuffer(mmap.mmap(-1, 3 * mmap.PAGESIZE), np.uint8).reshape(3, -1)
        for page in self.pages[::2]:
            assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(page.ctypes.data), mmap.PAGESIZE, 0) == 0

    def holding(self, array, at_the_end):
        room = self.pages[1, -array.nbytes :] if at_the_end else self.pages[1, : array.nbytes]
        copy = room.view(array.dtype).reshape(array.shape)
        copy[:] = array
        return copy


def problems():
    for variant, length in itertools.product(get_args(Variant), LENGTHS):
        drawn = problem.draw(variant, ROWS, length)
        drawn.multiplier.mul_(2).round_().div_(2)  # so that there are ties
        yield drawn
    for variant, length, extreme in itertools.product(("bare_bone", "per_channel"), (3, 7, 41), EXTREMES):
        drawn = problem.draw(variant, ROWS, length)
        drawn.x.add_(extreme)
        drawn.multiplier.fill_(8)
        yield drawn


def check_this_build():
    from fleetmark.workloads.requantize.cpu import repeated

    torch.manual_seed(0)
    rooms = [Guarded() for _ in range(8)]
    for p in problems():
        expected = problem.reference(p)
        inputs = (p.x, p.col_offset, p.row_offset, p.bias, p.b_zero, p.multiplier)
        arrays = [~expected, *(tensor.numpy() for tensor in inputs), np.int32([p.a_zero, problem.C_ZERO])]
        for at_the_end in (False, True):
            out, *rest = (room.holding(array, at_the_end) for room, array in zip(rooms, arrays, strict=True))
            repeated(out, *rest, p.terms, 1, 1, 2)
            assert np.array_equal(out[::2], ~expected[::2]), f"another thread's rows were written: {p}"
            repeated(out, *rest, p.terms, 2, 0, ROWS)
            assert np.array_equal(out, expected), p
    print("masked" if simd.HAS_MASKED_BYTES else "unmasked")


@pytest.mark.slow
@pytest.mark.parametrize("build", BUILDS)
def test_every_length_and_variant_gives_the_references_bytes_and_stays_in_bounds(tmp_path, build):
    if build == "avx2" and "+avx2" not in simd.FEATURES:
        pytest.skip("this CPU has no AVX2")
    variables = environment(**BUILDS[build], NUMBA_CACHE_DIR=tmp_path)
    done = subprocess.run([sys.executable, __file__], env=variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert done.stdout == ("masked\n" if build == "native" and simd.HAS_MASKED_BYTES else "unmasked\n")


def test_only_the_tuned_implementation_is_kept_apart_from_its_earlier_times():
    built = [requantize(Device(), "bias", 4, implementation=name) for name in ("numba", "torch")]
    assert [benchmark.implementation_version for benchmark in built] == [2, 1]


if __name__ == "__main__":
    check_this_build()

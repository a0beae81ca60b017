"""The 110 cases beside FBGEMM's AVX2 kernel, and how long a sweep of them takes."""

import ctypes
import functools
import statistics
import subprocess
import tempfile
from pathlib import Path
from typing import get_args

import torch

from fleetmark import Device
from fleetmark.workloads.requantize import LENGTHS, Variant
from fleetmark.workloads.requantize.benchmark import build
from fleetmark.workloads.requantize.problem import C_ZERO, draw
from tests.benchmarks.common import seconds, side_by_side, speedup, verdict
from tests.support.programs import FLEETMARK


def load_fbgemm(folder):
    root, library = Path(torch.__file__).parent, f"{folder}/peer.so"
    source = Path(__file__).with_name("fbgemm_peer.cpp")
    flags = ["-O2", "-std=c++20", "-shared", "-fPIC", f"-I{root}/include", f"-L{root}/lib", "-ltorch_cpu"]
    subprocess.run(["g++", source, *flags, f"-Wl,-rpath,{root}/lib", "-o", library], check=True)
    function = ctypes.CDLL(library).requantize
    function.argtypes = [ctypes.c_int, ctypes.c_long, *[ctypes.c_int] * 3, *[ctypes.c_void_p] * 7]
    return function


def compare_with(fbgemm):
    ratios, equal = {}, 0
    for variant in get_args(Variant):
        for length in LENGTHS:
            p = draw(variant, 1, length)
            ours, out = build(Device(), p, "numba"), torch.zeros(1, length, dtype=torch.uint8)
            tensors = (out, p.x, p.col_offset, p.row_offset, p.bias, p.b_zero, p.multiplier)
            pointers = [tensor.data_ptr() for tensor in tensors]
            theirs = functools.partial(fbgemm, p.terms, ours.repeats, length, p.a_zero, C_ZERO, *pointers)
            times = side_by_side(ours.run, theirs)
            ratios[variant, length] = speedup(times)
            equal += torch.equal(ours.run(), out)
        print(variant, *(f"{length}: {ratios[variant, length]:.1f}×" for length in LENGTHS))
    mean, worst = statistics.geometric_mean(ratios.values()), min(ratios, key=ratios.get)
    verdict("geometric mean", f"{mean:.2f}× FBGEMM", "at least 1.25×", mean >= 1.25)
    verdict(f"worst case, {worst}", f"{ratios[worst]:.2f}×", "at least 0.8×", ratios[worst] >= 0.8)
    verdict("equal bytes", f"{equal} of {len(ratios)}", "all", equal == len(ratios))


def main():
    torch.manual_seed(0)
    with tempfile.TemporaryDirectory() as folder:
        compare_with(load_fbgemm(folder))
        command = [*FLEETMARK, "run", "--workload", "requantize", "--output"]
        for cache in ("empty", "filled"):
            took = seconds([*command, f"{folder}/{cache}"], NUMBA_CACHE_DIR=f"{folder}/cache")
            verdict(f"the sweep, numba's cache {cache}", f"{took:.0f} s", "under 60 s", took < 60)

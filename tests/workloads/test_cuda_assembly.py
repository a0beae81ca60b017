"""What the real NVRTC makes of the CUDA kernels, for each generation of GPU. None of it is run."""

import dataclasses
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path
from typing import get_args

import pytest

from fleetmark.workloads.adjust_contrast import gpu as contrast
from fleetmark.workloads.api import CannotRun
from fleetmark.workloads.compiled import nvrtc
from fleetmark.workloads.local import gpu as local
from fleetmark.workloads.local.shape import SIZES
from fleetmark.workloads.requantize import Variant, gpu, problem
from tests.support.programs import environment

FROM_TURING = [(7, 5), (8, 0), (8, 6), (8, 9), (9, 0), (10, 0), (12, 0)]
ELEMENTS = 4 * gpu.STEPS  # of one thread
SHAPES = [(262144, 256), (262144, 255), (1, 1), (2**34, 3)]


def for_each(capabilities):
    """Run a test for each compute capability, all but Hopper's among the slow tests."""
    each = [pytest.param(one, marks=[] if one == (9, 0) else pytest.mark.slow) for one in capabilities]
    return pytest.mark.parametrize("capability", each, ids=str)


def installed(pattern):
    """Files of the wheels on this Python's path."""
    found = [path for folder in sys.path for path in Path(folder).glob(pattern)]
    return found or pytest.skip(f"{pattern} is not installed")


@pytest.fixture(scope="module")
def compiler():
    installed("nvidia/cu13/lib/libnvrtc.so.13")
    return nvrtc.open_compiler("13.0")


def constants(variant="per_channel", rows=262144, length=256):
    """By default those of the case in `standard`."""
    drawn = problem.draw(variant, 1, length)
    return gpu.layout(dataclasses.replace(drawn, x=drawn.x.expand(rows, length)))[0]


def check_ptx(compiler, capability):
    for variant, (rows, length) in [
        (variant, shape) for variant in get_args(Variant) for shape in SHAPES[:2]
    ]:
        ptx = compiler.compile(gpu.SOURCE, constants(variant, rows, length), capability, "PTX").decode()
        assert f".target sm_{capability[0]}{capability[1]}\n" in ptx
        counts = Counter(re.findall(r"(?m)^\s*(?:@!?%p\d+ )?([a-z][\w.]+)\s", ptx))
        stores = {name: count for name, count in counts.items() if name.startswith("st.")}
        assert sum(stores.values()) == gpu.STEPS and all(
            re.fullmatch(r"st.global.[bsu]32", s) for s in stores
        )
        assert counts["ld.global.nc.v4.s32"] >= gpu.STEPS
        assert counts["mul.rn.f32"] == counts["add.rn.f32"] == ELEMENTS  # which the assembler may not fuse
        assert not [name for name in counts if name.startswith(("fma", "div", "rem", "call", "ld.local"))]
    for rows, length in SHAPES[2:]:
        assert compiler.compile(gpu.SOURCE, constants(rows=rows, length=length), capability)[:4] == b"\x7fELF"


def check_the_other_kernels(compiler, capability):
    for source, macros in [
        (local.SOURCE, local.layout(SIZES["large"])[0]),
        (contrast.SOURCE, contrast.layout(3 * 299**2, multiprocessors=40)),
    ]:
        assert compiler.compile(source, macros, capability)[:4] == b"\x7fELF"
        ptx = compiler.compile(source, macros, capability, "PTX").decode()
        assert re.search(r"ld\.global\.\w+\.v4\.[fb]32", ptx) and ".local" not in ptx


@for_each(FROM_TURING)
def test_local_and_adjust_contrast_compile_to_vector_loads_and_no_local_array(compiler, capability):
    check_the_other_kernels(compiler, capability)


@for_each([(7, 5), (9, 0), (10, 0)])
def test_every_variant_loads_vectors_packs_its_stores_and_never_fuses_or_divides(compiler, capability):
    check_ptx(compiler, capability)


@pytest.mark.slow
def test_so_it_does_for_a_v100_with_cuda_11_8_from_the_library_path(tmp_path):
    """CUDA 13 can't compile for a V100. spconv's wheel brings the oldest NVRTC that torch may have."""
    for library in installed("cumm_cu118.libs/libnvrtc*"):
        name = "libnvrtc-builtins.so.11.8" if "builtins" in library.name else "libnvrtc.so.11.2"
        (tmp_path / name).symlink_to(library)
    variables = environment(LD_LIBRARY_PATH=tmp_path)
    done = subprocess.run([sys.executable, __file__], env=variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@for_each(FROM_TURING)
def test_the_machine_code_of_the_standard_case_is_lean_and_loads_first(compiler, capability, tmp_path):
    (tmp_path / "cubin").write_bytes(compiler.compile(gpu.SOURCE, constants(), capability))
    listing = subprocess.check_output(
        [installed("nvidia/cu*/bin/nvdisasm")[0], tmp_path / "cubin"], text=True
    )
    code = re.findall(r"/\*[0-9a-f]{4}\*/\s+(?:@!?U?P\d+ )?([A-Z][\w.]*)", listing)
    code = code[: len(code) - code[::-1].index("EXIT")]  # what follows is padding
    counts = Counter(name.partition(".")[0] for name in code)
    assert not {"BRA", "CALL", "FFMA", "F2I", "MUFU", "LDL", "STL"} & set(counts)  # so each line runs once

    def widths(kind):
        bits = (re.search(r"\.[US]?(8|16|64|128)\b", name) for name in code if name.startswith(kind))
        return Counter(int(found[1]) // 8 if found else 4 for found in bits)

    # The sums and the four operands of the columns, then the rows' offsets.
    assert widths("LDG") == {16: gpu.STEPS + 4, 4: gpu.STEPS}
    assert widths("STG") == {4: gpu.STEPS}
    assert counts["I2F"] + counts["I2FP"] == ELEMENTS and len(code) < 12 * ELEMENTS
    first_conversion = next(index for index, name in enumerate(code) if name.startswith("I2F"))
    assert not [name for name in code[first_conversion:] if name.startswith("LDG")]


def test_a_gpu_that_nvrtc_does_not_know_gets_the_code_of_its_generation_or_none(compiler):
    assert [compiler.architecture(capability) for capability in [(8, 6), (8, 5), (9, 9)]] == [86, 80, 90]
    with pytest.raises(CannotRun, match=r"compute capability 7\.0"):
        compiler.architecture((7, 0))


def test_a_compiler_that_is_missing_or_refuses_says_why(compiler):
    with pytest.raises(CannotRun, match=r"libnvrtc\.so\.99"):
        nvrtc.open_compiler("99.0")
    with pytest.raises(CannotRun, match='identifier "LENGTH" is undefined'):
        compiler.compile(gpu.SOURCE, {}, (8, 0))


if __name__ == "__main__":
    for check in (check_ptx, check_the_other_kernels):
        check(nvrtc.open_compiler("11.8"), (7, 0))

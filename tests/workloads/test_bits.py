import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from fleetmark import Device, WrongResult
from fleetmark.workloads import bits, host_memory
from fleetmark.workloads.memory_test.memory import CONSTANTS, Memory

DTYPES = st.sampled_from([torch.bfloat16, torch.float16, torch.float32, torch.complex64, torch.int8])


@given(DTYPES, st.integers(1, 40), st.integers(0, 10_000))
def test_any_one_bit_changes_the_digest_and_is_found(dtype, length, place):
    good = (torch.arange(length) - 3).to(dtype)
    bad = good.clone()
    byte, bit = divmod(place % (8 * good.nbytes), 8)
    bad.view(torch.uint8)[byte] ^= 1 << bit
    assert bits.digest(good) == bits.digest(good.clone()) != bits.digest(bad)
    assert not bits.same(bits.of(good), bits.of(bad))
    assert bits.difference(bits.of(good), bits.of(bad)) == f"in 1 bit, first at byte {byte}"


@pytest.mark.parametrize(
    "make",
    [
        lambda: torch.tensor(float("nan")),
        lambda: torch.arange(24.0).view(4, 6).T[1:],
        lambda: torch.arange(9, dtype=torch.uint8)[1:],
        lambda: torch.eye(3).to_sparse(),
        lambda: {"a": (np.arange(6)[::2], 1.5, "text"), "b": [torch.ones(0), torch.tensor([True])]},
    ],
)
def test_every_kind_of_output_equals_itself(make):
    assert bits.digest(make()) == bits.digest(make()) is not None
    assert bits.same(bits.of(make()), bits.of(make()))


def test_an_output_with_nothing_to_compare_has_no_digest():
    assert bits.digest(None) is None and bits.digest(object()) is None


@pytest.mark.parametrize("constant", CONSTANTS)
def test_a_bit_that_one_pattern_alone_upsets_is_found(constant):
    class Weak(torch.Tensor):
        def fill_(self, value):
            super().fill_(value)
            self[7] ^= value == constant

    memory = Memory(Device(), 4)
    memory.blocks[1] = memory.blocks[1].as_subclass(Weak)
    with pytest.raises(WrongResult, match=r"byte 1,048,632 of the tested memory, in the bits 0x1\."):
        memory.sweep()


def test_two_addresses_of_the_same_cells_are_found():
    memory = Memory(Device(), 4)
    memory.blocks[3] = memory.blocks[0]
    with pytest.raises(WrongResult, match="address pattern"):
        memory.sweep()


def test_most_of_the_free_memory_is_covered_and_too_much_is_refused(monkeypatch):
    monkeypatch.setattr(host_memory, "memory", lambda: (90 << 20, 100 << 20))
    assert Memory(Device(), None).benchmark().metrics["covered_share"] == pytest.approx(0.63)
    with pytest.raises(MemoryError, match="91 MiB were asked for, and 90 are free"):
        Memory(Device(), 91)

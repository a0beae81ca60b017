"""A block is read back only after all the others have been written, so no cache can answer for it."""

import torch

from fleetmark.workloads import host_memory
from fleetmark.workloads.api import Benchmark, CannotRun, Device, WrongResult
from fleetmark.workloads.bits import scrambled, signed

BLOCK_BYTES = 256 << 20
LEAST_BLOCKS = 4
# Of the free memory. A host must keep room for Ray and the system.
SHARE = {"gpu": 0.9, "cpu": 0.7}
FIVES = 0x5555_5555_5555_5555
# Each bit takes both values, beside equal and beside opposite neighbours.
CONSTANTS = (0, -1, FIVES, ~FIVES)


class Memory:
    def __init__(self, device: Device, mib: int | None) -> None:
        self._device = device
        free, self._total = self._room()
        wanted = mib << 20 if mib else int(SHARE[device.kind] * free)
        if wanted > free:
            raise MemoryError(f"{mib:,} MiB were asked for, and {free >> 20:,} are free.")
        size = min(BLOCK_BYTES, wanted // LEAST_BLOCKS) // 8
        self._addresses = scrambled(size, 0, device.torch)
        self.blocks: list[torch.Tensor] = []
        # Looked at anew for each block, since Ray nodes of one machine draw on the same memory.
        while (len(self.blocks) + 1) * size * 8 <= wanted and (mib or self._room()[0] > free - wanted):
            self.blocks.append(torch.zeros_like(self._addresses))
        if not self.blocks:
            raise CannotRun("Other programs took the free memory before it could be tested.")
        self._steps = 0
        self._is_swept = False

    def benchmark(self) -> Benchmark:
        covered = sum(block.nbytes for block in self.blocks)
        return Benchmark(
            run=self.step,
            verify=lambda _: self.sweep(),
            items=self._addresses.nbytes,
            item_name="B",
            metrics={"covered_bytes": covered, "covered_share": covered / self._total},
        )

    def sweep(self) -> None:
        """Every pattern on every block, once. After that each `step` is its own check."""
        if self._is_swept:
            return
        for constant in CONSTANTS:
            for block in self.blocks:
                block.fill_(constant)
            for number in range(len(self.blocks)):
                self._expect(number, constant, f"the pattern {constant % 2**64:#018x}")
        for number in range(len(self.blocks)):
            self._write(number, 0)
        self._is_swept = True
        for _ in range(2 * len(self.blocks)):
            self.step()

    def step(self) -> None:
        """Check one block, whose every word differs by its address, and write its next pattern."""
        if not self._is_swept:
            return
        lap, number = divmod(self._steps, len(self.blocks))
        self.blocks[number].bitwise_xor_(self._addresses)
        self._expect(number, self._key(number, lap), "the address pattern")
        self._write(number, lap + 1)
        self._steps += 1

    def _write(self, number: int, lap: int) -> None:
        torch.bitwise_xor(self._addresses, self._key(number, lap), out=self.blocks[number])

    def _key(self, number: int, lap: int) -> int:
        """Every second lap inverts the one before."""
        key = signed((lap // 2 * len(self.blocks) + number + 1) * 0x2545_F491_4F6C_DD1D)
        return ~key if lap % 2 else key

    def _expect(self, number: int, word: int, pattern: str) -> None:
        block = self.blocks[number]
        if torch.stack(block.aminmax()).tolist() == [word, word]:
            return
        where = f"MiB {number * block.nbytes >> 20:,} of the tested memory"
        wrong = block != word
        if not (count := int(wrong.count_nonzero())):
            raise WrongResult(f"The block at {where} read back wrong once, and then right, under {pattern}.")
        first = int(wrong.byte().argmax())
        raise WrongResult(
            f"{count:,} of the words read back wrong under {pattern}. The first is at byte "
            f"{number * block.nbytes + 8 * first:,} of the tested memory, "
            f"in the bits {(int(block[first]) ^ word) % 2**64:#x}."
        )

    def _room(self) -> tuple[int, int]:
        return torch.cuda.mem_get_info() if self._device.kind == "gpu" else host_memory.memory()

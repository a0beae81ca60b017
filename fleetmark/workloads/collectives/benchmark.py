"""Each rank can work out what it must receive, so contents are verified exactly and without the network."""

from collections.abc import Callable

import torch
import torch.distributed as dist
from torch import Tensor

from fleetmark.workloads.api import Benchmark, Device, Unsupported, WrongResult
from fleetmark.workloads.bits import scrambled
from fleetmark.workloads.extras import BuiltIn

WORD = 4  # bytes
DISTINCT_RANKS = 251  # with addends below, sums stay exact in float32 up to 9,000 ranks
# Up to this size a link needs microseconds, less than torch takes to launch the collective on a GPU.
HOST_BOUND_BYTES = 1 << 20
Pieces = Callable[[int], tuple[Tensor, str]]  # what a piece of the output should be, and where it is from


def all_reduce(device: Device, size: int) -> Benchmark:
    n, (mine, total) = device.world_size, _addends(device, size // WORD)
    out = torch.empty_like(mine)

    def run() -> None:
        dist.all_reduce(out)

    # In place, as torch has no other: the timed calls sum what the last one left.
    return _benchmark(run, out, mine, 1, lambda _: (total, "The sum"), 2 * (n - 1) / n)


def all_gather(device: Device, size: int) -> Benchmark:
    n, count = device.world_size, _piece(device, size)
    mine, out = _words(device, count, device.rank), _words(device, count * n, -1)
    gather = getattr(dist, "all_gather_single", None) or dist.all_gather_into_tensor
    return _benchmark(
        lambda: gather(out, mine),
        out,
        out.clone(),
        n,
        lambda rank: (_words(device, count, rank), f"The piece from rank {rank}"),
        (n - 1) / n,
    )


def reduce_scatter(device: Device, size: int) -> Benchmark:
    n = device.world_size
    mine, total = _addends(device, _piece(device, size) * n)
    want = total.chunk(n)[device.rank].clone()
    out = torch.full_like(want, -1)
    scatter = getattr(dist, "reduce_scatter_single", None) or dist.reduce_scatter_tensor
    return _benchmark(
        lambda: scatter(out, mine),
        out,
        out.clone(),
        1,
        lambda _: (want, "This rank's piece of the sum"),
        (n - 1) / n,
        mine.nbytes,
    )


def all_to_all(device: Device, size: int) -> Benchmark:
    n, count = device.world_size, _piece(device, size)
    mine = torch.cat([_words(device, count, device.rank * n + rank) for rank in range(n)])
    out = _words(device, count * n, -1)
    return _benchmark(
        lambda: dist.all_to_all_single(out, mine),
        out,
        out.clone(),
        n,
        lambda rank: (_words(device, count, rank * n + device.rank), f"The piece from rank {rank}"),
        (n - 1) / n,
    )


def send_recv(device: Device, size: int) -> Benchmark:
    before, after = ((device.rank + step) % device.world_size for step in (-1, 1))
    mine, out, theirs = (_words(device, size // WORD, seed) for seed in (device.rank, -1, before))

    def run() -> None:
        both = [dist.P2POp(dist.isend, mine, after), dist.P2POp(dist.irecv, out, before)]
        for request in dist.batch_isend_irecv(both):
            request.wait()

    return _benchmark(run, out, out.clone(), 1, lambda _: (theirs, f"The message from rank {before}"), 1)


def _benchmark(
    run: Callable[[], object],
    out: Tensor,
    start: Tensor,
    pieces: int,
    expected: Pieces,
    bus_factor: float,
    size: int | None = None,
) -> Benchmark:
    """`start` is what `out` holds before a call that is verified. `size` is in bytes, by default `out`'s."""
    size = size or out.nbytes

    def verify(_: object) -> None:
        for number, got in enumerate(out.chunk(pieces)):
            want, what = expected(number)
            if wrong := int((got != want).sum()):
                raise WrongResult(f"{what} is wrong in {wrong:,} of {got.numel():,} words.")

    def recheck() -> None:
        out.copy_(start)
        verify(run())

    out.copy_(start)
    return BuiltIn(
        run=run,
        verify=verify,
        recheck=recheck,
        bytes=size,
        bus_bytes=size * bus_factor,
        implementation=dist.get_backend(),
        host_bound=out.is_cuda and size <= HOST_BOUND_BYTES,
    )


def _piece(device: Device, size: int) -> int:
    """Words for each rank: a multiple of 16 bytes, as in nccl-tests."""
    if not (count := size // device.world_size // 16 * 16 // WORD):
        raise Unsupported(f"{size >> 10} KiB is too little to share among {device.world_size} ranks.")
    return count


def _addends(device: Device, count: int) -> tuple[Tensor, Tensor]:
    """This rank's float32 buffer, and the sum of all ranks'."""
    n, words = device.world_size, _words(device, count, 0)
    base, step = (words & 1023).float(), ((words >> 10 & 1) + 1).float()
    total = n * base + sum(rank % DISTINCT_RANKS for rank in range(n)) * step
    return base + device.rank % DISTINCT_RANKS * step, total


def _words(device: Device, count: int, seed: int) -> Tensor:
    return (scrambled(count, seed, device.torch) >> 32).int()

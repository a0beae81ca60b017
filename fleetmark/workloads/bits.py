"""Outputs and patterns as bits, where no tolerance applies."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

HASHED_AT_ONCE = 1 << 24  # elements, so that the host needs no copy of a large output


def signed(number: int) -> int:
    """The low 64 bits, as int64 reads them."""
    return (number + 2**63) % 2**64 - 2**63


def scrambled(count: int, seed: int, where: torch.device) -> Tensor:
    """Distinct int64 words. Unlike torch's generators, they are the same on every model of device."""
    words = torch.arange(count, device=where).add_(signed(seed << 36)).mul_(signed(0x9E37_79B9_7F4A_7C15))
    return words.bitwise_xor_((words >> 29).bitwise_and_(2**35 - 1)).mul_(signed(0xBF58_476D_1CE4_E5B9))


def of(output: Any) -> list[Tensor]:
    """Each tensor, array, number and text of the output, as flat integers. They may share its memory."""
    return [_integers(leaf) for leaf in leaves(output)]


def digest(output: Any) -> str | None:
    hashed, pieces = hashlib.sha256(), of(output)
    for piece in pieces:
        for part in piece.split(HASHED_AT_ONCE):
            hashed.update(part.cpu().numpy().data)
    return hashed.hexdigest()[:32] if pieces else None


def same(a: Sequence[Tensor], b: Sequence[Tensor]) -> bool:
    return len(a) == len(b) and all(
        x.dtype == y.dtype and torch.equal(x, y) for x, y in zip(a, b, strict=True)
    )


def difference(a: Sequence[Tensor], b: Sequence[Tensor]) -> str:
    """Where two outputs that were found unequal differ."""
    if [(x.shape, x.dtype) for x in a] != [(y.shape, y.dtype) for y in b]:
        return "in its shape"
    for x, y in zip(a, b, strict=True):
        left, right = (side.cpu().numpy().view(np.uint8) for side in (x, y))
        if len(places := np.flatnonzero(left != right)):
            count = int(np.unpackbits(left[places] ^ right[places]).sum())
            return f"in {count:,} bit{'s' * (count > 1)}, first at byte {places[0]:,}"
    return "at one reading, and not at the next"


def leaves(output: Any) -> Iterator[Tensor]:
    if isinstance(output, Tensor):
        yield output.detach() if output.layout == torch.strided else output.detach().to_dense()
    elif isinstance(output, Mapping | list | tuple):
        for item in output.values() if isinstance(output, Mapping) else output:
            yield from leaves(item)
    elif isinstance(output, np.ndarray | np.generic) and not output.dtype.hasobject:
        yield torch.from_numpy(np.frombuffer(output.tobytes(), np.uint8).copy())
    elif isinstance(output, int | float | complex | str | bytes):
        yield torch.from_numpy(np.frombuffer(repr(output).encode(), np.uint8).copy())


def _integers(leaf: Tensor) -> Tensor:
    """As floats, NaN would differ from itself and -0 would not from 0. Wide words compare faster."""
    if not leaf.numel():
        return torch.empty(0, dtype=torch.uint8)
    flat = leaf.resolve_conj().resolve_neg().contiguous().view(-1)
    flat = flat.as_strided(flat.shape, (1,)).view(torch.uint8)
    if flat.numel() % 8:
        return flat
    return (flat.clone() if flat.storage_offset() % 8 else flat).view(torch.int64)

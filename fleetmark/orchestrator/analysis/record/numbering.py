"""Numbers the values of Arrow columns, so that millions of rows need no Python object each."""

from collections.abc import Hashable, Iterable
from typing import Any, Generic, TypeVar

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

Key = TypeVar("Key", bound=Hashable)
Indexes = NDArray[np.integer[Any]]
Mask = NDArray[np.bool_]


class Numbering(Generic[Key]):
    """Gives each distinct key a number, from 0."""

    def __init__(self) -> None:
        self._numbers: dict[Key, int] = {}

    def of(self, keys: Iterable[Key]) -> Indexes:
        numbers = self._numbers
        return np.array([numbers.setdefault(key, len(numbers)) for key in keys], np.int32)

    def of_rows(self, table: pa.Table) -> Indexes:
        """Return the number of each row, whose key is the tuple of its cells."""
        numbers, distinct = distinct_rows(table)
        return self.of(distinct)[numbers]

    @property
    def keys(self) -> list[Key]:
        return list(self._numbers)


def coded(column: pa.ChunkedArray | pa.Array) -> tuple[Indexes, pa.Array]:
    """Return each row's place among the column's distinct values, or -1 for null, and those values."""
    whole = pc.dictionary_encode(column)
    if isinstance(whole, pa.ChunkedArray):
        whole = whole.chunk(0) if whole.num_chunks == 1 else whole.combine_chunks()
    indexes = whole.indices.fill_null(-1) if whole.null_count else whole.indices
    return indexes.to_numpy(), whole.dictionary


def is_in(column: pa.ChunkedArray, wanted: Iterable[str]) -> Mask:
    """Mark the rows that have one of these texts."""
    return pc.is_in(column, pa.array(map(str, wanted), pa.string())).to_numpy()


def positions(column: pa.ChunkedArray, among: pa.ChunkedArray) -> Indexes:
    """Return where each row's text is in `among`, or -1."""
    return pc.index_in(column, among.combine_chunks()).fill_null(-1).to_numpy()


def row_numbers(table: pa.Table) -> Indexes:
    """Number the table's distinct rows from 0, in the order that they first appear."""
    numbers, count = np.zeros(table.num_rows, np.int64), 1
    for column in table.columns:
        if column.null_count == table.num_rows:
            continue
        codes, values = coded(column)
        if len(values) + bool(column.null_count) > 1:
            if count * (len(values) + 1) >= 2**62:
                numbers, count = pd.factorize(numbers)[0], table.num_rows
            numbers = numbers * (len(values) + 1) + codes + 1
            count *= len(values) + 1
    return pd.factorize(numbers)[0]


def distinct_rows(table: pa.Table) -> tuple[Indexes, list[Any]]:
    """Return `row_numbers`, and the distinct rows as tuples."""
    numbers = row_numbers(table)
    examples = np.zeros(numbers.max(initial=-1) + 1, np.int64)
    examples[numbers] = np.arange(table.num_rows)
    columns = [
        [None] * len(column) if column.null_count == len(column) else column.to_pylist()
        for column in table.take(examples).columns
    ]
    return numbers, list(zip(*columns, strict=True))


def paired(first: Indexes, second: Indexes) -> Indexes:
    """Return one number for each distinct pair of numbers under 2**31."""
    # A shift by 32 bits would do, but pandas hashes such numbers badly, and is then several times slower.
    return first.astype(np.int64) * 2_654_435_761 + second


class GrowingIndex:
    """Gives each distinct integer a place, from 0, with no Python object for any."""

    def __init__(self) -> None:
        # An index is hashed anew when it grows, so the keys that came lately have a small one of their own.
        self._keys = self._late_keys = pd.Index([], dtype=np.int64)

    def __len__(self) -> int:
        return len(self._keys) + len(self._late_keys)

    def places(self, keys: Indexes) -> Indexes:
        places = self._keys.get_indexer(keys)
        if (is_late := places < 0).any():
            new = pd.Index(keys[is_late]).difference(self._late_keys, sort=False)
            self._late_keys = self._late_keys.append(new)
            places[is_late] = len(self._keys) + self._late_keys.get_indexer(keys[is_late])
            if 8 * len(self._late_keys) > len(self._keys):
                self._keys, self._late_keys = self._keys.append(self._late_keys), self._late_keys[:0]
        return places

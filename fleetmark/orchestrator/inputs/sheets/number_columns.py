"""Parses a whole column of numbers at once. What is not a plain number goes to `numbers`, text by text."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from fleetmark.orchestrator.inputs.sheets import numbers

PLAIN = r"^-?[0-9]+([.,][0-9]+)?([eE][-+]?[0-9]{1,2})?$"
EITHER_MARK = r"^-?[1-9][0-9]{0,2}[.,][0-9]{3}([eE].*)?$"  # its mark may stand between thousands


@dataclass(frozen=True)
class NumberColumn:
    """The plain numbers of a column, and the other texts in it."""

    values: NDArray[np.float64]  # NaN where the cell is empty, or is among `others`
    others: list[str]  # the distinct texts that are not plain numbers
    other_rows: NDArray[np.intp]  # the rows that have one
    other_indexes: NDArray[np.int32]  # for each of those rows, its text's index in `others`


def parse_plain(column: pa.ChunkedArray, decimal_mark: str | None) -> NumberColumn:
    """Convert the cells that are digits with at most one decimal mark."""
    is_plain = _matches(column, PLAIN)
    for mark in {".", ","} - {decimal_mark}:
        rows = np.flatnonzero(is_plain & _has(column, mark))
        is_plain[rows] = ~_matches(column.take(rows), EITHER_MARK)
    values = np.full(len(column), np.nan)
    plain = column.filter(is_plain)
    if _has(plain, ",").any():
        plain = pc.replace_substring(plain, ",", ".")
    values[is_plain] = plain.cast(pa.float64())
    other_rows = np.flatnonzero(~is_plain & np.asarray(column.is_valid()))
    others = column.take(other_rows).combine_chunks().dictionary_encode()
    return NumberColumn(values, others.dictionary.to_pylist(), other_rows, np.asarray(others.indices))


def proven_decimal_marks(columns: Iterable[pa.ChunkedArray]) -> set[str]:
    """Find the decimal marks that some number proves: `4,10` proves the comma, and `1,200` neither."""
    proven: set[str] = set()
    for chunk in (chunk for column in columns for chunk in column.chunks):
        for mark in {".", ","} - proven:
            with_mark = chunk.filter(pc.match_substring(chunk, mark))
            for text in with_mark.filter(~_matches(with_mark, EITHER_MARK)).unique():
                proven.update(numbers.proven_decimal_marks([text.as_py()]))
                if mark in proven:
                    break
    return proven


def has_doubtful_point(column: pa.ChunkedArray) -> bool:
    """Say whether a column has a number such as `1.200`."""
    return bool((_matches(column, EITHER_MARK) & _has(column, ".")).any())


def are_row_numbers(column: pa.ChunkedArray) -> bool:
    """Say whether a column has only whole numbers or clauses such as `4.2.1`, as a table's margin does."""
    return bool(_matches(column.drop_null(), r"^#?[0-9]+(\.[0-9]*)*$").all())


def _matches(column: pa.ChunkedArray, pattern: str) -> NDArray[np.bool_]:
    return np.array(pc.match_substring_regex(column, pattern).fill_null(False))


def _has(column: pa.ChunkedArray, text: str) -> NDArray[np.bool_]:
    return np.asarray(pc.match_substring(column, text).fill_null(False))

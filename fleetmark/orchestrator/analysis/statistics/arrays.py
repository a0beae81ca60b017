"""Arithmetic on arrays in which NaN is a missing value."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

Values = NDArray[np.floating[Any]]
Indexes = NDArray[np.integer[Any]]
Mask = NDArray[np.bool_]

# Scales a median absolute deviation (MAD) so that, for normal data, it equals the standard deviation.
MAD_TO_SIGMA = 1.4826


def count(values: Values, axis: int = 0) -> Indexes:
    """Count the known values."""
    return np.asarray(np.count_nonzero(~np.isnan(values), axis=axis))


def median(values: Values, axis: int = 0, *, lower: bool = False) -> Values:
    """Return the median, or with `lower` the lower of two middle values. `np.nanmedian` is far slower."""
    if not values.shape[axis]:
        return mean(values, axis)
    ordered = np.moveaxis(values, axis, -1).copy()
    ordered.sort()  # NaN comes last
    known = count(ordered, -1)[..., None]
    low, high = (np.take_along_axis(ordered, middle, -1) for middle in ((known - 1) // 2, known // 2))
    return low[..., 0] if lower else (low + high)[..., 0] / 2


def mean(values: Values, axis: int = 0) -> Values:
    """Return the mean, or NaN with no warning if nothing is known."""
    is_known = ~np.isnan(values)
    with np.errstate(invalid="ignore"):
        return np.where(is_known, values, 0).sum(axis) / is_known.sum(axis, dtype=values.dtype)


def variance(values: Values, axis: int = 0) -> Values:
    """Return the sample variance, or 0 where fewer than two values are known."""
    squares = np.nansum(np.square(values - np.expand_dims(mean(values, axis), axis)), axis)
    return squares / np.maximum(count(values, axis) - 1, 1)


def scaled_mad(values: ArrayLike, axis: int = 0) -> Values:
    """Estimate the standard deviation from the median distance to the median, which faults barely move."""
    numbers = np.asarray(values, float)
    return MAD_TO_SIGMA * median(np.abs(numbers - np.expand_dims(median(numbers, axis), axis)), axis)


def slope(values: Values, along: Values) -> tuple[Values, Values]:
    """Fit a line to each column. Return its slope, and that slope's standard error for a noise of 1."""
    is_known = ~np.isnan(values)
    distance = np.where(is_known, along - mean(np.where(is_known, along, np.nan)), 0)
    reach = np.square(distance).sum(0)
    reach = np.where(reach > 0, reach, np.nan)
    return (distance * np.where(is_known, values, 0)).sum(0) / reach, 1 / np.sqrt(reach)


def host_numbers(hosts: ArrayLike) -> Indexes:
    """Number the devices' hosts from 0. A device whose host is not known is taken to be alone on one."""
    numbers = pd.factorize(np.asarray(hosts, object))[0]
    is_unknown = numbers < 0
    numbers[is_unknown] = numbers.max(initial=-1) + 1 + np.arange(is_unknown.sum())
    return numbers


class Grid:
    """Lays figures out by device and case, from their columns `device_id`, `pool_case` and `host`."""

    def __init__(self, figures: pd.DataFrame) -> None:
        self.cell = pd.factorize(figures["device_id"])[0], pd.factorize(figures["pool_case"])[0]
        self._first_rows = [np.unique(numbers, return_index=True)[1] for numbers in self.cell]
        self.hosts = host_numbers(figures["host"].iloc[self._first_rows[0]])

    def of(self, column: ArrayLike, rows: Mask | slice = slice(None)) -> Values:
        """Return a column, or some of its rows, as a matrix."""
        matrix = np.full(list(map(len, self._first_rows)), np.nan)
        matrix[self.cell[0][rows], self.cell[1][rows]] = np.asarray(column, float)[rows]
        return matrix

    def by_case(self, column: ArrayLike) -> Values:
        """Return one value of a column for each case."""
        return np.asarray(column, float)[self._first_rows[1]]


def by_host(values: Values, hosts: Indexes) -> Values:
    """Turn the last axis, of devices, into two: of hosts, and of the devices of each."""
    order = np.argsort(hosts, kind="stable")
    sizes = np.bincount(hosts)
    place = np.arange(len(hosts)) - np.repeat(sizes.cumsum() - sizes, sizes)
    grouped = np.full((*values.shape[:-1], len(sizes), sizes.max()), np.nan, values.dtype)
    grouped[..., hosts[order], place] = values[..., order]
    return grouped


def lower_quartile(values: list[float]) -> float:
    """Return the value that a quarter of them reach or better."""
    return sorted(values)[(len(values) - 1) // 4]

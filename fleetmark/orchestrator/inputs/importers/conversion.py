"""Converts outside results to the columns of a run's devices and measurements."""

from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from fleetmark.orchestrator.inputs.importers.outside_result import OutsideGroup
from fleetmark.orchestrator.inputs.importers.result_columns import (
    UNKNOWN,
    Floats,
    ResultColumns,
    combine,
    first_rows,
    texts_at,
)
from fleetmark.orchestrator.model import identity, median, nights, units
from fleetmark.orchestrator.model.flags import Flag
from fleetmark.orchestrator.model.measurement import IMPORTED
from fleetmark.orchestrator.model.status import AttemptReason, Status

Rows = NDArray[np.intp]
# The median of so many is slow only if a group was slow twice, which is what a re-test shows.
RETESTED_SAMPLES = 3


class Scale(NamedTuple):
    """The unit and direction that all the values of a case are stored in."""

    unit: str
    higher_is_better: bool

    @property
    def kind(self) -> tuple[str, bool]:
        """Return what two scales share if one can be converted to the other."""
        return units.base(self.unit).unit, self.higher_is_better


def _in_one_unit_per_case(results: ResultColumns) -> tuple[ResultColumns, list[Scale | None]]:
    """Convert each case's values to seconds if they are times, or else to its first unit.

    Return the scale of each case too, by its code. Refuse a figure that does not fit most of its case's.
    """
    is_figure = results.status == Status.OK
    # The direction, or none for a result without a figure.
    direction = pd.Categorical.from_codes(np.where(is_figure, results.higher_is_better, -1), [False, True])
    numbers, firsts = combine(results.case, results.unit, direction)
    sizes, cases = np.bincount(numbers), results.case.codes[firsts]
    written = {
        number: Scale(unit, bool(results.higher_is_better[firsts[number]]))
        for number, unit in enumerate(texts_at(results.unit, firsts))
        if unit and is_figure[firsts[number]]
    }
    votes: dict[int, Counter[tuple[str, bool]]] = defaultdict(Counter)
    for number, scale in written.items():
        votes[cases[number]][scale.kind] += sizes[number]

    scales: list[Scale | None] = [None] * len(results.case.categories)
    factors = np.ones(len(firsts))
    for number, scale in written.items():
        ((commonest, _),) = votes[cases[number]].most_common(1)
        if scale.kind != commonest:
            row = firsts[number]
            raise results.error(
                row,
                f"{results.case[row]} is in {scale.unit} here, which can't be compared with its other rows. "
                "Correct the unit or higher_is_better, or give the row a case of its own.",
            )
        stored = scales[cases[number]] or (scale._replace(unit="s") if scale.kind[0] == "s" else scale)
        scales[cases[number]] = stored
        factors[number] = units.base(scale.unit).size / units.base(stored.unit).size
    return replace(results, value=results.value * factors[numbers]), scales


def _case_id(label: str, scale: Scale | None) -> str:
    """Compute an imported case's id. Figures in another unit or direction are of another case."""
    if scale is None:  # no device has a figure
        return identity.case_id(label, 0, {"imported": False})
    size, base_unit = units.base(scale.unit)
    return identity.case_id(label, 0, {"imported": [size, base_unit, scale.higher_is_better]})


@dataclass(frozen=True)
class ImportedTables:
    """The columns that an import can fill."""

    devices: pa.Table
    measurements: pa.Table


def to_tables(results: ResultColumns, run_id: str, warn: Callable[[str], None]) -> ImportedTables:
    """Make one measurement of each device, case and night, whose samples are its results."""
    devices, device_rows = combine(results.device_id, results.host)  # one id on two hosts is two devices
    _refuse_unclear_devices(results, devices, device_rows)
    results, scales = _in_one_unit_per_case(results)
    cases = results.case.codes
    groups = pd.factorize(devices * len(results.case.categories) + cases)[0]
    times = _times(results, warn)
    night = np.zeros(len(groups), np.int8) if times is None else nights.numbers(times)
    if night.any():
        groups = pd.factorize(night * len(groups) + groups)[0]
    rows = first_rows(groups)

    columns = {
        **_device_columns(results, rows, run_id),
        **_case_columns(results, scales, cases[rows]),
        **_outcome_columns(results, scales, groups, rows),
        "implementation": pa.repeat(IMPORTED, len(rows)),
        "workload_version": pa.repeat(0, len(rows)),
        "attempt": pa.array(night[rows] + 1),  # the last attempt counts, and so the newest night does
        "attempt_reason": pa.repeat(str(AttemptReason.FIRST), len(rows)),
    }
    if times is not None:
        latest = pd.Series(times).groupby(groups).max()
        columns["started_at"] = pa.array(latest).cast(pa.timestamp("us", tz="UTC"))
    if results.bytes is not None:
        columns["bytes"] = _nullable(results.bytes[rows])
    listed, measurements = pa.table(_device_columns(results, device_rows, run_id)), pa.table(columns)
    if results.groups:
        listed, measurements = _by_rank(measurements, results.groups, run_id)
    return ImportedTables(listed.append_column("name", listed["pool"]), measurements)


def _by_rank(of_groups: pa.Table, groups: dict[str, OutsideGroup], run_id: str) -> tuple[pa.Table, pa.Table]:
    """Return the groups' devices, and a copy of each group's measurements for each of its ranks."""
    members = [
        {"run_id": run_id, **vars(rank)}
        | {"group_id": one.group_id, "group_rank": at, "group_size": len(one.ranks), "group_scope": one.scope}
        for one in groups.values()
        for at, rank in enumerate(one.ranks)
    ]
    ranks = pa.Table.from_pylist(members)
    devices = ranks.group_by(["run_id", "device_id", "host", "pool", "pci_address"], use_threads=False)

    is_repeated = pc.greater_equal(pc.list_value_length(of_groups["samples"]).fill_null(0), RETESTED_SAMPLES)
    reasons = pc.if_else(is_repeated, str(AttemptReason.RETEST), of_groups["attempt_reason"])
    of_groups = of_groups.drop_columns("attempt_reason").append_column("attempt_reason", reasons)

    sizes = np.array([len(one.ranks) for one in groups.values()])
    numbers = pc.index_in(of_groups["device_id"], pa.array(list(groups))).to_numpy()
    copied = np.repeat(np.arange(len(numbers)), sizes[numbers])
    places = np.arange(len(copied)) + (sizes.cumsum()[numbers] - sizes[numbers].cumsum())[copied]
    columns = {name: ranks[name].take(places) for name in ranks.column_names if name != "pci_address"}
    shared = {name: of_groups[name].take(copied) for name in of_groups.column_names if name not in columns}
    return devices.aggregate([]), pa.table(columns | shared)


def _times(results: ResultColumns, warn: Callable[[str], None]) -> NDArray[np.datetime64] | None:
    """Return each result's time, or None if none has one. Where some have, the rest must not be guessed."""
    if results.time is None or (is_undated := np.isnat(results.time)).all():
        return None
    if not is_undated.any():
        return results.time
    dated, row = results.time[~is_undated], int(is_undated.argmax())
    if nights.numbers(dated).any():
        raise results.error(row, "there is no date here, and the file has several nights. Add the date.")
    warn(f"{results.locate(row)}: there is no date here. Such rows are taken to be of the file's one night.")
    return np.where(is_undated, dated.max(), results.time)


def _refuse_unclear_devices(results: ResultColumns, devices: Rows, device_rows: Rows) -> None:
    """Refuse a device that is in two pools, or that has a host in only some of its results."""
    pools = results.pool.codes
    for row in np.flatnonzero(pools != pools[device_rows][devices])[:1]:
        here, above = results.pool[row], results.pool[device_rows[devices[row]]]
        raise results.error(row, f"{results.device_id[row]} has the pool '{here}' here, and '{above}' above.")
    has_host = pd.Series(results.host.codes[device_rows] >= 0)
    is_unlike = has_host != has_host.groupby(results.device_id.codes[device_rows]).transform("first")
    for row in device_rows[is_unlike][:1]:
        raise results.error(
            row, f"{results.device_id[row]} has a host in only some of its rows. Fill in the rest."
        )


def _device_columns(results: ResultColumns, rows: Rows, run_id: str) -> dict[str, pa.Array]:
    return {
        "run_id": pa.repeat(run_id, len(rows)),
        "device_id": _texts(results.device_id, rows),
        "host": _texts(results.host, rows),
        "pool": _texts(results.pool, rows),
    }


def _case_columns(results: ResultColumns, scales: list[Scale | None], cases: Rows) -> dict[str, pa.Array]:
    """Describe each measurement's case. The columns come from one result, so that all devices agree."""
    labels = results.case.categories.tolist()
    examples = np.zeros(len(labels), np.intp)
    examples[results.case.codes] = np.arange(len(results.case))
    workloads = texts_at(results.workload, examples)
    columns = {
        "case": labels,
        "case_id": [_case_id(label, scale) for label, scale in zip(labels, scales, strict=True)],
        "workload": [
            workload or label.partition("[")[0] or label
            for workload, label in zip(workloads, labels, strict=True)
        ],
        "params": texts_at(results.params, examples),
    }
    return {name: pa.array(texts, pa.string()).take(cases) for name, texts in columns.items()}


def _outcome_columns(
    results: ResultColumns, scales: list[Scale | None], groups: Rows, rows: Rows
) -> dict[str, pa.Array]:
    """Sum up each device's figures for a case, unless it has a wrong result, or half its tries failed."""
    count = len(rows)
    figures, errors, wrong = (
        np.flatnonzero(results.status == status) for status in (Status.OK, Status.ERROR, Status.WRONG_RESULT)
    )
    figure_counts, error_counts, wrong_counts = (
        np.bincount(groups[chosen], minlength=count) for chosen in (figures, errors, wrong)
    )
    has_failed = (wrong_counts > 0) | (error_counts >= figure_counts)
    counted = figures[~has_failed[groups[figures]]]
    sizes = np.bincount(groups[counted], minlength=count)
    has_figure = sizes > 0
    # The result whose status and message a measurement takes.
    representative = rows.copy()
    flagged = counted[:0] if results.flag is None else counted[results.flag.codes[counted] >= 0]
    for preferred in (errors, counted, flagged, wrong):
        representative[groups[preferred[::-1]]] = preferred[::-1]

    counted = counted[groups[counted].argsort(kind="stable")]
    samples, owners = results.value[counted], groups[counted]
    offsets = np.concatenate([[0], sizes.cumsum()]).astype(np.int32)
    values = _medians(samples, owners, count)
    cases = pa.array(results.case.codes[rows], mask=~has_figure)
    flags = pc.if_else(has_figure & (error_counts > 0), str(Flag.FAILED_TRIES), None)
    if results.flag is not None:
        flags = pc.coalesce(_texts(results.flag, representative), flags)
    is_mixed = (error_counts > 0) & (figure_counts > 0) & (wrong_counts == 0)
    tallies = [
        f"{failed} of its {failed + good} tries failed."
        for failed, good in zip(
            error_counts[is_mixed].tolist(), figure_counts[is_mixed].tolist(), strict=True
        )
    ]
    messages = _texts(results.message, representative)
    tallied = pc.binary_join_element_wise(
        pa.array(tallies, pa.string()), messages.filter(is_mixed), " ", null_handling="skip"
    )
    metrics = {name: _medians(column[counted], owners, count) for name, column in results.metrics.items()}
    for name, column in results.metrics.items():
        metrics[name] = np.where(np.bincount(groups, column == UNKNOWN, count), np.nan, metrics[name])
    columns = {
        "status": _texts(results.status, representative),
        "message": pc.replace_with_mask(messages, pa.array(is_mixed), tallied),
        # `noisy` and `drift` are about back-to-back calls. These results may be hours apart, in any order.
        "warnings": pa.ListArray.from_arrays(
            np.append(0, np.cumsum(flags.is_valid())).astype(np.int32), flags.drop_null()
        ),
        "value": _nullable(values),
        "unit": pa.array([scale and scale.unit for scale in scales], pa.string()).take(cases),
        "higher_is_better": pa.array([scale and scale.higher_is_better for scale in scales], pa.bool_()).take(
            cases
        ),
        "samples": pa.ListArray.from_arrays(offsets, samples, mask=pa.array(~has_figure)),
        "uncertainty": _nullable(_uncertainties(samples, offsets, values)),
        "metrics": _map_column(metrics, count),
    }
    for name, column in results.readings.items():
        columns[name] = _nullable(_medians(column[counted], owners, count))
    return columns


def _medians(values: Floats, groups: Rows, count: int) -> Floats:
    """Return the median of each of `count` groups, or NaN for one with no number."""
    by_group = pd.Categorical.from_codes(groups, pd.RangeIndex(count))
    return pd.Series(values).groupby(by_group, observed=False).median().to_numpy()


def _uncertainties(samples: Floats, offsets: NDArray[np.int32], medians: Floats) -> Floats:
    """Do as `median.uncertainty` does, for all the measurements with one number of samples at once."""
    sizes = np.diff(offsets)
    reach = np.full(len(sizes), np.nan)
    for size in np.unique(sizes[sizes >= median.MIN_SAMPLES]).tolist():
        alike = np.flatnonzero(sizes == size)
        ordered = np.sort(samples[offsets[alike, None] + np.arange(size)], axis=1)
        rank = median.interval_rank(size)
        reach[alike] = np.maximum(medians[alike] - ordered[:, rank - 1], ordered[:, -rank] - medians[alike])
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(reach == 0, 0, reach / np.abs(medians))


def _map_column(metrics: dict[str, Floats], count: int) -> pa.Array:
    figures = np.array(list(metrics.values())).reshape(len(metrics), count).T
    is_known = ~np.isnan(figures)
    offsets = np.concatenate([[0], is_known.sum(axis=1).cumsum()]).astype(np.int32)
    keys = pa.array(list(metrics), pa.string()).take(np.nonzero(is_known)[1])
    return pa.MapArray.from_arrays(offsets, keys, figures[is_known])


def _nullable(numbers: Floats) -> pa.Array:
    return pa.array(numbers, from_pandas=True)


def _texts(column: pd.Categorical, rows: Rows) -> pa.Array:
    codes = column.codes[rows]
    # A file's name may have bytes that are not UTF-8.
    texts = [text.encode(errors="replace") for text in column.categories.tolist()]
    return pa.array(texts, pa.string()).take(pa.array(codes, mask=codes < 0))

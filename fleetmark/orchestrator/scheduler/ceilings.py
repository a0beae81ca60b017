"""Gives each measurement its share of the device's ceilings: the copy bandwidth and the matmul rate.

A ceiling is `memcpy` or `gemm` at its default size. The sweep's own case is used if it ran earlier.
Otherwise the ceiling is scheduled as a case of its own, when a measurement first needs it.
"""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from typing import Any

from fleetmark.orchestrator.model import identity
from fleetmark.orchestrator.model.case import Case, Limits
from fleetmark.orchestrator.model.device import Kind
from fleetmark.orchestrator.model.flags import Flag
from fleetmark.orchestrator.model.measurement import Attempt, Measurement, failure
from fleetmark.orchestrator.model.status import NOT_ATTEMPTED, Status
from fleetmark.orchestrator.scheduler.device_state import DeviceState
from fleetmark.workloads.gemm import gemm
from fleetmark.workloads.memcpy import memcpy

# These stay short, since a sweep may need several ceilings that the user did not ask for.
MIN_SECONDS = {"cpu": 0.3, "gpu": 1.0}
TIMEOUT_SECONDS = 120
# A series is an attempt with its retries. A second follows if the first was contended or could not start.
MAX_SERIES = 2


@dataclass
class _Ceiling:
    case: Case
    measurement: Measurement | None = None
    series_run: int = 0

    def is_usable_for(self, measurement: Measurement) -> bool:
        """Return whether this ceiling has a value that the measurement may be divided by."""
        if self.measurement is None or not self.measurement.is_ok:
            return False
        return measurement.is_contended or not self.measurement.is_contended

    def is_worth_running(self, measurement: Measurement) -> bool:
        if self.measurement is None:
            return True
        if self.is_usable_for(measurement) or self.series_run >= MAX_SERIES:
            return False
        was_contended = self.measurement.is_ok and self.measurement.is_contended
        return was_contended or self.measurement.status in NOT_ATTEMPTED


class _DeviceLost(Exception):
    """The device was lost while it measured a ceiling. The argument says how."""


class Ceilings:
    """Keeps each device's ceilings, and has the missing ones measured."""

    def __init__(self, measure: Callable[[DeviceState, Case], Awaitable[Measurement]]) -> None:
        """`measure` runs a ceiling's case on a device and stores it."""
        self._measure = measure
        self._known: dict[tuple[str, str | None, int], _Ceiling] = {}  # by device id, dtype and threads

    async def add_shares(self, device: DeviceState, case: Case, attempt: Attempt) -> Attempt:
        """Fill in `copy_share` and `matmul_share`, for a workload that declares its bytes or flops."""
        measurement = attempt.measurements[0]
        if case.command or case.server or case.group or case.limits.duration or not measurement.value:
            return attempt
        try:
            if measurement.bytes:
                ceiling = await self._ceiling(device, None, case, measurement)
                measurement = _with_share(measurement, ceiling, "bytes", "copy_share")
            if measurement.flops and measurement.dtype:
                ceiling = await self._ceiling(device, measurement.dtype, case, measurement)
                measurement = _with_share(measurement, ceiling, "flops", "matmul_share")
        except _DeviceLost as lost:
            # This may be the device's last row, and so the only place to record the loss.
            return Attempt([failure(Status.LOST, str(lost))], health=attempt.health)
        return replace(attempt, measurements=[measurement])

    async def _ceiling(
        self, device: DeviceState, dtype: str | None, case: Case, measurement: Measurement
    ) -> _Ceiling:
        """Find or measure the matmul ceiling of `dtype`, or with no dtype, the copy ceiling."""
        threads = _threads_used(case, measurement)
        key = (device.id, dtype, threads)
        if key not in self._known:
            self._known[key] = _Ceiling(ceiling_case(device.info.kind, dtype, threads))
        ceiling = self._known[key]
        is_built_in = case.source is None
        is_the_ceiling = is_built_in and case.case_id == ceiling.case.case_id
        if is_the_ceiling and (ceiling.measurement is None or not measurement.is_contended):
            ceiling.measurement = measurement
        while ceiling.is_worth_running(measurement):
            ceiling.series_run += 1
            to_run = ceiling.case
            if measurement.is_contended:  # then a contended ceiling will do
                to_run = replace(to_run, limits=replace(to_run.limits, retries=0))
            ceiling.measurement = await self._measure(device, to_run)
            if ceiling.measurement.status == Status.LOST:
                ceiling.series_run = MAX_SERIES  # don't try again: the ceiling itself may be the cause
                raise _DeviceLost(
                    f"While measuring its peak rate with {to_run.label}: {ceiling.measurement.message}"
                )
            if ceiling.measurement.is_contended and to_run.limits.retries:  # its retries are used up
                ceiling.series_run = MAX_SERIES
        return ceiling


def ceiling_case(kind: Kind, dtype: str | None, threads: int) -> Case:
    """Make the case of `gemm` in `dtype`, or with no dtype of `memcpy`, with the id that a sweep gives it."""
    workload = gemm if dtype else memcpy
    axes = {**workload.axes, **workload.cpu_axes} if kind == "cpu" else workload.axes
    params: dict[str, Any] = {name: values[0] for name, values in axes.items()}
    if dtype:
        params["dtype"] = dtype
    seconds = MIN_SECONDS[kind]
    return Case(
        case_id=identity.case_id(workload.name, workload.version, params),
        label=identity.label(workload.name, params),
        workload=workload.name,
        version=workload.version,
        params=params if dtype else params | {"cache": "warm"},  # ids leave out a parameter at its default
        limits=Limits(min_time=seconds, time_budget=3 * seconds, timeout=TIMEOUT_SECONDS, threads=threads),
    )


def _threads_used(case: Case, measurement: Measurement) -> int:
    """Return the threads that did the work. A built-in kernel may use fewer than it was given."""
    if case.source is None and measurement.metrics.get("threads_used"):
        return int(measurement.metrics["threads_used"])
    return measurement.threads or 1


def _with_share(measurement: Measurement, ceiling: _Ceiling, work: str, column: str) -> Measurement:
    """Set `column` to the measurement's rate of `work` over the ceiling's, or flag that there is none."""
    best = ceiling.measurement
    assert best
    if not ceiling.is_usable_for(measurement):
        why = f"There is no percentage of the device's peak, because {best.workload} failed: {best.message}"
        return measurement.with_flags({Flag.NO_CEILING: why})
    rate = getattr(measurement, work) / measurement.value
    best_rate = getattr(best, work) / best.value
    return replace(measurement, **{column: rate / best_rate})

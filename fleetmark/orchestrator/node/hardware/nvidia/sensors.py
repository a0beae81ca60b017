"""Sums up a case's clocks, temperature, power and energy, from the readings taken while it was sampled."""

import dataclasses
import functools
import operator
import statistics
from collections.abc import Callable, Sequence
from typing import Any

from fleetmark.orchestrator.model.measurement import Measurement, TelemetryPoint
from fleetmark.orchestrator.node.checks.monitoring import Activity
from fleetmark.orchestrator.node.checks.telemetry import settled_median
from fleetmark.orchestrator.node.hardware.nvidia.nvml import Reading

MIN_ENERGY_SECONDS = 2.0  # A100s and H100s sample power only 25% of the time, so less is unreliable
MIN_TIMED_SHARE = 0.9  # below this, untimed set-up would distort the sensors' readings
Combine = Callable[[list[Any]], Any]


def _any_bit(masks: list[int]) -> int:
    return functools.reduce(operator.or_, masks)


# How several readings become one, field by field.
MERGING: dict[str, Combine] = {
    "sm_clock_mhz": statistics.median_low,
    "memory_clock_mhz": statistics.median_low,
    "power_w": statistics.median_low,
    "utilization": statistics.median_low,
    "temperature_c": max,
    "pcie_gen": max,
    "pcie_width": max,
    "power_limit_w": min,
    "throttle_reasons": _any_bit,
}


def summarize(readings: Sequence[Reading], activity: Activity, is_whole_card: bool) -> Measurement:
    """Return a measurement's sensor columns. A MIG slice gets no energy, as the sensor is the card's."""
    power = settled_median(series(readings), "power_w")
    energy, source = _energy_per_call(readings, activity, power) if is_whole_card else (None, None)
    return Measurement(
        sm_clock_mhz=_combined(readings, "sm_clock_mhz", statistics.median),
        memory_clock_mhz=_combined(readings, "memory_clock_mhz", statistics.median),
        temperature_c=_combined(readings, "temperature_c", max),
        power_w=power,
        power_limit_w=_combined(readings, "power_limit_w", min),
        throttle_reasons=_combined(readings, "throttle_reasons", _any_bit),
        # A link idles at Gen1 and retrains under load.
        pcie_gen=_combined(readings, "pcie_gen", max),
        pcie_width=_combined(readings, "pcie_width", max),
        energy_j=energy,
        energy_source=source,
    )


def merged(readings: Sequence[Reading]) -> Reading:
    """Make one reading of several. Its time and counters are the last one's."""
    sensors = {name: _combined(readings, name, combine) for name, combine in MERGING.items()}
    return dataclasses.replace(readings[-1], **sensors)


def series(readings: Sequence[Reading]) -> list[TelemetryPoint]:
    """Turn readings into telemetry, timed from the first."""
    return [telemetry_point(reading, reading.at - readings[0].at) for reading in readings]


def telemetry_point(reading: Reading, seconds: float) -> TelemetryPoint:
    """Keep the fields of a reading that are stored."""
    return TelemetryPoint(
        seconds=seconds,
        sm_clock_mhz=reading.sm_clock_mhz,
        memory_clock_mhz=reading.memory_clock_mhz,
        temperature_c=reading.temperature_c,
        power_w=reading.power_w,
        utilization=reading.utilization,
        throttle_reasons=reading.throttle_reasons,
    )


def _energy_per_call(
    readings: Sequence[Reading], activity: Activity, power: float | None
) -> tuple[float, str] | tuple[None, None]:
    """Return the joules of one call, and whether they come from the counter or from the power."""
    first, last = readings[0], readings[-1]
    seconds = last.at - first.at
    if seconds < MIN_ENERGY_SECONDS or not activity.calls or activity.timed_share < MIN_TIMED_SHARE:
        return None, None
    if first.energy_j is not None and last.energy_j is not None:
        joules = last.energy_j - first.energy_j
        source = "counter"
    else:
        joules = (power or 0) * seconds
        source = "power"
    return (joules / activity.calls, source) if joules > 0 else (None, None)


def _combined(readings: Sequence[Reading], name: str, combine: Combine) -> Any:
    """Combine one field over the readings that have it. None if none has."""
    values = [value for reading in readings if (value := getattr(reading, name)) is not None]
    return combine(values) if values else None

"""Flags the faults that affect a measurement. The software power cap is normal under load, so it is none."""

import itertools
from collections.abc import Sequence

from fleetmark.orchestrator.model.device import MIN_POWER_LIMIT_SHARE, DeviceInfo
from fleetmark.orchestrator.model.flags import REMEDIES, Flag, Flags
from fleetmark.orchestrator.node.hardware.nvidia.nvml import Reading

# The bits of NVML's reasons for lowered clocks.
IDLE = 0x1
HARDWARE_SLOWDOWN = 0x8  # also shows for a moment during any clock change
SOFTWARE_THERMAL = 0x20
THROTTLE_CAUSES = {
    SOFTWARE_THERMAL: "software thermal slowdown",
    0x40: "hardware thermal slowdown",
    0x80: "power brake",
}
# Ignore shorter throttling on a counter: at half the clock, it costs a one-second case under 3%.
MIN_COUNTED_SECONDS = 0.05
# Believe a software thermal slowdown only within this many °C of the card's limit.
NEAR_LIMIT_C = 10
# If the limit is unknown, believe it from this temperature. Memory with no sensor can be far hotter.
WARM_C = 65
# A software thermal slowdown counts as lasting once it takes half of the case, clamped to these seconds.
MIN_LASTING_SECONDS = 2.0
MAX_BRIEF_SECONDS = 60.0
COOLING_ADVICE = f"Next step: {REMEDIES[Flag.THROTTLED]}"


def faults(
    device: DeviceInfo, readings: Sequence[Reading], sampled: Sequence[Reading] | None = None
) -> Flags:
    """Flag the faults that the readings show.

    Throttling counts only in the `sampled` readings, if given: only those overlap the timed calls.
    """
    throttling = _throttling(readings, sampled or readings)
    return throttling | _lowered_power_limit(device, readings) | _uncorrected_ecc(readings)


def wear(growth: dict[str, int], counters: dict[str, int]) -> Flags:
    """Flag worn memory, from its counters after a burn-in and from how much they grew in it."""
    flags = {}
    if count := growth.get("corrected_ecc"):
        flags[Flag.CORRECTED_ECC] = f"ECC errors corrected during the burn-in: {count:,}."
    if counters.get("remap_failed"):
        flags[Flag.REMAPPED_ROWS] = "The GPU has failed to remap a faulty row of its memory."
    elif count := growth.get("remapped_rows"):
        flags[Flag.REMAPPED_ROWS] = f"Rows or pages of memory taken out of use during the burn-in: {count:,}."
    elif counters.get("remap_pending"):
        flags[Flag.REMAPPED_ROWS] = "A faulty row of memory stays in use until the GPU is reset."
    return flags


def throttle_causes(readings: Sequence[Reading]) -> list[str]:
    """Name each cause of throttling that the readings show, or that their counters show to have lasted."""
    masks = list(map(_reasons, readings))
    causes = [
        cause
        for bit, cause in THROTTLE_CAUSES.items()
        if any(mask & bit for mask in masks) or _counted_seconds(readings, bit) >= MIN_COUNTED_SECONDS
    ]
    if any(a & b & HARDWARE_SLOWDOWN for a, b in itertools.pairwise(masks)):
        has_hardware_cause = bool(set(causes) - {THROTTLE_CAUSES[SOFTWARE_THERMAL]})
        causes += [] if has_hardware_cause else ["hardware slowdown"]
    return causes


def thermal_seconds(readings: Sequence[Reading]) -> float:
    """Add up the time that the readings show in a software thermal slowdown."""
    seen = sum(b.at - a.at for a, b in itertools.pairwise(readings) if _reasons(b) & SOFTWARE_THERMAL)
    return max(seen, _counted_seconds(readings, SOFTWARE_THERMAL))


def lasting_heat(hot_seconds: float, seconds: float) -> Flags:
    """Flag a software thermal slowdown that took too much of `seconds` to be brief."""
    limit = min(max(seconds / 2, MIN_LASTING_SECONDS), MAX_BRIEF_SECONDS)
    if hot_seconds < limit:
        return {}
    duration = f"{hot_seconds:.1f} s" if hot_seconds < 120 else f"{hot_seconds / 60:,.0f} minutes"
    return {
        Flag.THROTTLED: f"The GPU was throttled: software thermal slowdown for {duration}; "
        f"Fleetmark allows {limit:.3g} s. {COOLING_ADVICE}"
    }


def brief_heat(readings: Sequence[Reading]) -> Flags:
    """Flag the software thermal slowdown of these readings as a brief one."""
    seen = f"It was in a software thermal slowdown{_heat(readings)}"
    return {Flag.BRIEF_THROTTLE: f"{seen}, for which DCGM only warns. Next step: check its cooling."}


def _reasons(reading: Reading) -> int:
    mask = reading.throttle_reasons or 0
    return mask if _can_be_held_back_by_heat(reading) else mask & ~SOFTWARE_THERMAL


def _can_be_held_back_by_heat(reading: Reading) -> bool:
    """Tell whether a card works near its thermal limit. Cool and idle ones show the software reason too."""
    if (reading.throttle_reasons or 0) & IDLE:
        return False
    if reading.thermal_margin_c is not None:
        return reading.thermal_margin_c <= NEAR_LIMIT_C
    return reading.temperature_c is None or reading.temperature_c >= WARM_C


def _counted_seconds(readings: Sequence[Reading], bit: int) -> float:
    """Add up the growth of a reason's counter, which catches what happened between two readings."""
    return sum(
        max(0.0, b.throttled_seconds[bit] - a.throttled_seconds[bit])
        for a, b in itertools.pairwise(readings)
        if bit in a.throttled_seconds and bit in b.throttled_seconds
        if bit != SOFTWARE_THERMAL or _can_be_held_back_by_heat(a) or _can_be_held_back_by_heat(b)
    )


def _throttling(readings: Sequence[Reading], sampled: Sequence[Reading]) -> Flags:
    causes = throttle_causes(sampled)
    if not causes:
        return {}
    if causes != [THROTTLE_CAUSES[SOFTWARE_THERMAL]]:
        seen = f"The GPU was throttled: {', '.join(causes)}{_heat(readings)}"
        return {Flag.THROTTLED: f"{seen}; DCGM allows no hardware slowdown. {COOLING_ADVICE}"}
    return lasting_heat(thermal_seconds(sampled), sampled[-1].at - sampled[0].at) or brief_heat(readings)


def _heat(readings: Sequence[Reading]) -> str:
    hottest = max((r.temperature_c for r in readings if r.temperature_c is not None), default=None)
    return "" if hottest is None else f", at up to {hottest} °C"


def _lowered_power_limit(device: DeviceInfo, readings: Sequence[Reading]) -> Flags:
    limit = min((r.power_limit_w for r in readings if r.power_limit_w is not None), default=None)
    default = device.default_power_limit_w
    if limit is not None and default is not None and limit < MIN_POWER_LIMIT_SHARE * default:
        return {Flag.POWER_LIMITED: f"The power limit is {limit:g} W; the default is {default:g} W."}
    return {}


def _uncorrected_ecc(readings: Sequence[Reading]) -> Flags:
    counts = [reading.uncorrected_ecc for reading in readings if reading.uncorrected_ecc is not None]
    if not counts or not counts[-1]:
        return {}
    new = f", {counts[-1] - counts[0]} of them during this case" if counts[-1] > counts[0] else ""
    return {
        Flag.ECC_ERRORS: f"Uncorrected ECC errors since the driver loaded: {counts[-1]}{new}. "
        f"DCGM allows none. Next step: {REMEDIES[Flag.ECC_ERRORS]}"
    }
